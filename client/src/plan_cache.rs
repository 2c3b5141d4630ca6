//! Whatever a consumer works out from a schema, kept under the binlog's table id.

use std::{num::NonZeroUsize, ops::RangeInclusive};

use ddlgate_proto::v1::TableSchema;
use lru::LruCache;

use crate::{Client, Error, Table};

/// Holds a plan of the caller's own type for each of the table ids that were used last.
///
/// An id alone means nothing: a restart of the source gives it to another table, perhaps one of the same shape. So a
/// plan is used only for the name that it was made for, and at the positions where its schema is known to hold.
#[derive(Debug)]
pub struct PlanCache<Plan> {
    feed: String,
    incarnation: String,
    entries: LruCache<u64, Entry<Plan>>,
}

#[derive(Debug)]
struct Entry<Plan> {
    /// As the event spells it.
    table: Table,
    table_uid: u64,
    /// From the schema's version on.
    valid: RangeInclusive<u64>,
    plan: Plan,
}

impl<Plan> PlanCache<Plan> {
    /// Beyond `capacity` plans, the one that was not used for longest goes.
    pub fn new(feed: impl Into<String>, capacity: NonZeroUsize) -> Self {
        Self { feed: feed.into(), incarnation: String::new(), entries: LruCache::sparse(capacity) }
    }

    /// Call it after each join, with [`crate::Consumer::incarnation`]. Another incarnation voids every plan.
    pub fn set_incarnation(&mut self, incarnation: &str) {
        if self.incarnation != incarnation {
            self.incarnation = incarnation.into();
            self.entries.clear();
        }
    }

    /// Tells it that no DDL or import changed the table above the first of these positions and at or below the last.
    /// A plan that is known to hold at one of them then holds at all, and saves a call.
    pub fn extend(&mut self, table_id: u64, table: &Table, unchanged: RangeInclusive<u64>) {
        let entry = self.entries.peek_mut(&table_id).filter(|entry| entry.table == *table);
        if let Some(Entry { valid, .. }) = entry.filter(|entry| unchanged.contains(entry.valid.end())) {
            *valid = *valid.start()..=*unchanged.end();
        }
    }

    /// The plan for the schema that `table` has after every DDL at or below `position`, which must be stable. Rows come
    /// before the DDLs of their own position, so for a row give its position less one.
    ///
    /// It asks the coordinator only where no plan is known to hold, and calls `make` only if the schema is another.
    pub async fn plan<E: From<Error>>(
        &mut self,
        client: &Client,
        table_id: u64,
        table: &Table,
        position: u64,
        make: impl AsyncFnOnce(&TableSchema) -> Result<Plan, E>,
    ) -> Result<&Plan, E> {
        let Self { feed, entries, .. } = self;
        let look_up = async || Ok(client.schema(feed, table, position).await?);
        find(entries, table_id, table, position, look_up, make).await
    }
}

async fn find<'a, Plan, E>(
    entries: &'a mut LruCache<u64, Entry<Plan>>,
    table_id: u64,
    table: &Table,
    position: u64,
    look_up: impl AsyncFnOnce() -> Result<TableSchema, E>,
    make: impl AsyncFnOnce(&TableSchema) -> Result<Plan, E>,
) -> Result<&'a Plan, E> {
    let mut cached = entries.peek_mut(&table_id).filter(|entry| entry.table == *table);
    // Position 0 means the stable watermark, wherever that is by now.
    if position == 0 || !cached.as_ref().is_some_and(|entry| entry.valid.contains(&position)) {
        let schema = look_up().await?;
        let (table_uid, valid) = (schema.table_uid, schema.schema_version..=schema.valid_through);
        match cached.take().filter(|entry| entry.table_uid == table_uid && entry.valid.start() == valid.start()) {
            Some(unchanged) => unchanged.valid = valid,
            None => drop(
                entries.put(table_id, Entry { table: table.clone(), table_uid, valid, plan: make(&schema).await? }),
            ),
        }
    }
    Ok(&entries.get(&table_id).expect("it was found or put there").plan)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every table changes at each multiple of 100. Gives the plan, and what it took to get it.
    async fn ask(cache: &mut PlanCache<String>, id: u64, name: &str, position: u64, stable: u64) -> String {
        let (version, table) = (position / 100 * 100, Table::new("d", name));
        let (mut asked, mut made) = ("", "");
        let look_up = async || {
            asked = " asked";
            Ok::<_, Error>(TableSchema {
                schema_version: version,
                valid_through: stable.min(version + 99),
                ..Default::default()
            })
        };
        let make = async |schema: &TableSchema| {
            made = " made";
            Ok(format!("{name}@{}", schema.schema_version))
        };
        let plan = find(&mut cache.entries, id, &table, position, look_up, make).await.unwrap();
        format!("{plan}{asked}{made}")
    }

    #[tokio::test]
    async fn a_plan_holds_for_one_name_between_both_bounds_of_its_schema() {
        let cache = &mut PlanCache::new("f", NonZeroUsize::new(2).unwrap());
        for (id, name, position, stable, expected) in [
            (18, "t", 110, 120, "t@100 asked made"),
            (18, "t", 100, 120, "t@100"),
            (18, "t", 120, 120, "t@100"),
            (18, "t", 121, 500, "t@100 asked"),
            (18, "t", 199, 500, "t@100"),
            (18, "t", 200, 500, "t@200 asked made"),
            (18, "t", 199, 500, "t@100 asked made"),
            (18, "u", 199, 500, "u@100 asked made"),
            (19, "v", 199, 500, "v@100 asked made"),
            (18, "u", 199, 500, "u@100"),
            (20, "w", 199, 500, "w@100 asked made"),
            (18, "u", 199, 500, "u@100"),
            (19, "v", 199, 500, "v@100 asked made"),
        ] {
            assert_eq!(ask(cache, id, name, position, stable).await, expected, "{id} {name} at {position}");
        }
    }

    #[tokio::test]
    async fn a_plan_is_extended_only_over_positions_without_a_change() {
        let (cache, table) = (&mut PlanCache::new("f", NonZeroUsize::MAX), Table::new("d", "t"));
        ask(cache, 18, "t", 110, 120).await;
        cache.extend(18, &table, 100..=150);
        assert_eq!(ask(cache, 18, "t", 150, 150).await, "t@100");
        cache.extend(18, &table, 200..=250);
        assert_eq!(ask(cache, 18, "t", 250, 250).await, "t@200 asked made");
    }

    #[tokio::test]
    async fn only_another_incarnation_voids_the_plans() {
        let cache = &mut PlanCache::new("f", NonZeroUsize::MAX);
        for (incarnation, expected) in [("a", "t@100 asked made"), ("a", "t@100"), ("b", "t@100 asked made")] {
            cache.set_incarnation(incarnation);
            assert_eq!(ask(cache, 18, "t", 110, 120).await, expected);
        }
    }
}
