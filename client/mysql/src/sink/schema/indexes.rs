//! The indexes that a large table gets only after its snapshot. A server builds an index from sorted rows in a fraction of
//! the time that it takes to keep it up row by row.
//!
//! Their definitions are stored with the table's origin before they are dropped, so a crash loses none. A DDL that names
//! the table has them built first. Unique keys are never deferred, since they are what notices a collision.

use std::collections::BTreeSet;

use ddlgate_change::Table;
use uuid::Uuid;

use super::{Schemas, Work, run_patiently};
use crate::{
    Session, code, literal, qualified,
    sink::{ApplyError, Result, definition},
};

const PLAIN_KEY: &str = "  KEY `";
/// A foreign key needs its index, and the others would end up before those that are added later.
const OBSTACLES: [&str; 4] = [" FOREIGN KEY ", "\n  FULLTEXT ", "\n  SPATIAL ", "\n  VECTOR "];

impl Work<'_> {
    /// Drops the plain indexes of a table that was just made, if that can be undone exactly. `table` is the source's name.
    pub(super) async fn defer_indexes(self, session: &mut Session, table: &Table) -> Result<()> {
        let name = self.route(table);
        let text = definition(session, &name).await?.unwrap_or_default();
        let keys = deferrable(&text);
        if keys.is_empty() {
            return Ok(());
        }
        // The first line tells this record from that of an earlier snapshot, whose build may still be running.
        let record = format!("{}\n{}", Uuid::new_v4(), keys.join("\n"));
        self.replace_record(session, table, ("", &record)).await?;
        let drops = Vec::from_iter(keys.iter().map(|key| format!("DROP {}", head(key)))).join(", ");
        match run_patiently(session, &format!("ALTER TABLE {} {drops}", qualified(&name))).await {
            // An AUTO_INCREMENT column needs its index, and so may another table's foreign key.
            Err(ApplyError::Refused { .. }) => self.replace_record(session, table, (&record, "")).await,
            dropped => dropped,
        }
    }

    /// Those of these tables of the source whose copies may lack indexes, each with its record.
    pub(super) async fn lacking_indexes<'t>(
        self,
        session: &mut Session,
        tables: impl IntoIterator<Item = &'t Table>,
    ) -> Result<Vec<(&'t Table, String)>> {
        let (origins, tier) = (self.progress.table(Schemas::ORIGINS.0), self.progress.tier_id());
        let sql = format!("SELECT name, deferred FROM {origins} WHERE tier = {tier} AND deferred <> ''");
        let all: Vec<(String, String)> = session.rows(&sql).await?;
        let with_keys = |table: &'t Table| {
            let own = qualified(&self.route(table));
            all.iter().find(|(name, _)| *name == own).map(|(_, keys)| (table, keys.clone()))
        };
        Ok(BTreeSet::from_iter(tables).into_iter().filter_map(with_keys).collect())
    }

    /// Builds what the copies of these tables lack, for as long as that takes.
    pub(super) async fn build_indexes<'t>(
        self,
        session: &mut Session,
        tables: impl IntoIterator<Item = &'t Table>,
    ) -> Result<()> {
        for (table, keys) in self.lacking_indexes(session, tables).await? {
            match self.add_missing(session, &self.route(table), &keys).await {
                // An earlier process's statement has ended meanwhile.
                Err(error) if error.code() == Some(code::DUPLICATE_KEY_NAME) => {
                    self.add_missing(session, &self.route(table), &keys).await?
                }
                added => added?,
            }
            self.replace_record(session, table, (&keys, "")).await?;
        }
        Ok(())
    }

    async fn add_missing(self, session: &mut Session, name: &Table, keys: &str) -> Result<()> {
        let Some(text) = definition(session, name).await? else { return Ok(()) };
        let missing = keys.lines().skip(1).filter(|key| !text.contains(&format!("\n  {} (", head(key))));
        let additions = Vec::from_iter(missing.map(|key| format!("ADD {key}"))).join(", ");
        if additions.is_empty() {
            return Ok(());
        }
        run_patiently(session, &format!("ALTER TABLE {} {additions}", qualified(name))).await
    }

    async fn replace_record(self, session: &mut Session, table: &Table, (old, new): (&str, &str)) -> Result<()> {
        let (origins, tier) = (self.progress.table(Schemas::ORIGINS.0), self.progress.tier_id());
        let [old, new, name] = [old, new, &qualified(&self.route(table))].map(literal);
        let own = format!("tier = {tier} AND name = {name} AND COALESCE(deferred, '') = {old}");
        Ok(session.run(&format!("UPDATE {origins} SET deferred = {new} WHERE {own}")).await?)
    }
}

/// The plain indexes in what `SHOW CREATE TABLE` says. They keep their order only together, so it gives none if one has
/// an expression, a comment or an odd name, which its text might not bring back exactly.
fn deferrable(definition: &str) -> Vec<&str> {
    let is_whole = |line: &str| line.matches('`').count().is_multiple_of(2);
    let is_simple = |key: &&str| !["((", ",(", "'", "``", "\r"].iter().any(|part| key.contains(part));
    let keys = definition.split('\n').filter(|line| line.starts_with(PLAIN_KEY));
    let keys = Vec::from_iter(keys.map(|line| line.trim_start().trim_end_matches(',')));
    let has_obstacle = OBSTACLES.iter().any(|part| definition.contains(part));
    if !has_obstacle && definition.split('\n').all(is_whole) && keys.iter().all(is_simple) { keys } else { Vec::new() }
}

/// A definition up to the end of its name.
fn head(key: &str) -> &str {
    key.match_indices('`').nth(1).map_or(key, |(end, _)| &key[..=end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_are_deferred_only_if_all_come_back_exactly() {
        let table = |last: &str| {
            format!(
                "CREATE TABLE `t` (\n  `a` int,\n  UNIQUE KEY `u` (`a`),\n  KEY `k (1)` (`a`,`b`(3) DESC),\n  {last}\n)"
            )
        };
        let plain = table("KEY `l` (`b`) USING BTREE");
        assert_eq!(deferrable(&plain), ["KEY `k (1)` (`a`,`b`(3) DESC)", "KEY `l` (`b`) USING BTREE"]);
        assert_eq!(head(deferrable(&plain)[0]), "KEY `k (1)`");
        for last in [
            "KEY `l` (`b`) COMMENT 'x'",
            "KEY `l` ((`b` + 1))",
            "KEY `l``m` (`b`)",
            "KEY `l` (`b\nc`)",
            "FULLTEXT KEY `l` (`b`)",
            "CONSTRAINT `f` FOREIGN KEY (`a`) REFERENCES `p` (`a`)",
        ] {
            assert!(deferrable(&table(last)).is_empty(), "{last}");
        }
    }
}
