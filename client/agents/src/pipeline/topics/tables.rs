//! The tables whose rows come from topics: their schemas where a reader stands, and their creation in the sink.

use std::{collections::BTreeSet, sync::Arc};

use ddlgate_change::{Fault, Origin, Sink, Table, schema::TableSchema};
use ddlgate_mysql::create_table;

use crate::{
    error::Result,
    pipeline::{
        catalog::is_unknown,
        copies::Copy,
        delivery::{Delivery, failed, fault_of},
        feed::Feed,
        holds::Lane,
        snapshot::why_not_replaced,
    },
};

/// A result, or else why a table is to be held.
pub(super) type OrHold<T> = std::result::Result<T, String>;

/// One version of a table.
pub(super) struct Version {
    pub table: Table,
    pub schema: Arc<TableSchema>,
    columns: Vec<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Tables {
    /// Each with its uid and version in the catalog.
    versions: foldhash::HashMap<Table, ((u64, u64), Arc<Version>)>,
    /// Those that await a snapshot, as of these revisions of the catalog and of the copies.
    awaited: BTreeSet<Table>,
    listed_at: Option<(u64, u64)>,
}

impl Version {
    pub fn origin(&self, position: u64, seconds: u32) -> Origin<'_> {
        let Self { table, schema, columns } = self;
        Origin { table, schema, columns, seconds, position, gtid: None, xid: None }
    }

    /// Gives the sink the table without rows, in place of what it has. The table then counts as void.
    pub async fn replace<S: Sink>(&self, feed: &Feed, delivery: &mut Delivery<'_, S>) -> Result<OrHold<()>> {
        if *delivery.copies.of(&self.table) == Copy::Wanted
            && let Some(why) = why_not_replaced(&self.table, delivery).await?
        {
            return Ok(Err(why));
        }
        delivery.copies.set(&self.table, Some(Copy::Void));
        delivery.sync().await?;
        let definition = create_table::of(&self.table, &self.schema, feed.dialect);
        let _writing = delivery.begin_transaction().await;
        let begun = delivery.sink.begin_snapshot(&self.origin(feed.catalog.position, 0), &definition).await;
        match begun.map_err(failed::<S>) {
            Ok(()) => Ok(Ok(())),
            Err(error) => match fault_of(&error) {
                Some((Fault::Hold { table: None, cause, .. }, _)) => Ok(Err(cause)),
                _ => Err(error),
            },
        }
    }

    /// Ends its snapshot. That counts from the next commit on.
    pub async fn complete<S: Sink>(&self, position: u64, delivery: &mut Delivery<'_, S>) -> Result<()> {
        delivery.sink.end_snapshot(&self.origin(position, 0)).await.map_err(failed::<S>)?;
        delivery.copies.set(&self.table, Some(Copy::Complete));
        Ok(())
    }
}

impl Tables {
    /// The table as it is where the catalog stands.
    pub async fn version(&mut self, table: &Table, feed: &mut Feed) -> Result<OrHold<Arc<Version>>> {
        let position = feed.catalog.position;
        let Some(id) = feed.catalog.version(table) else {
            return Ok(Err(format!("the feed has no such table at position {position}; import its schema")));
        };
        if let Some((_, version)) = self.versions.get(table).filter(|(known, _)| *known == id) {
            return Ok(Ok(version.clone()));
        }
        let schema = match feed.client.schema(&feed.name, table, position).await {
            Err(error) if is_unknown(&error) => return Ok(Err(error.to_string())),
            schema => Arc::new(schema?),
        };
        feed.catalog.learn(table, &schema);
        if self.versions.len() >= 2 * feed.catalog.len() {
            self.versions.retain(|table, _| feed.catalog.uid(table).is_some());
        }
        let columns = schema.columns.iter().chain(&schema.hidden_columns).map(|it| it.name.as_str().into()).collect();
        let version = Arc::new(Version { table: table.clone(), schema, columns });
        self.versions.insert(table.clone(), (id, version.clone()));
        Ok(Ok(version))
    }

    /// The tables that the sink lacks, and that are this reader's to deliver after where the catalog stands.
    pub fn awaited<S: Sink>(&mut self, feed: &Feed, lane: Lane, delivery: &Delivery<'_, S>) -> Vec<Table> {
        let (revisions, Delivery { copies, holds, .. }) = ((feed.catalog.revision, delivery.copies.revision), delivery);
        if self.listed_at.replace(revisions) != Some(revisions) {
            let tables = feed.catalog.tables().map(|(table, _)| table);
            self.awaited = tables.filter(|table| !copies.has(table) && feed.filter.admits(table)).cloned().collect();
        }
        self.awaited.retain(|table| !copies.has(table));
        let next = (delivery.point(lane).0 + 1, 0);
        self.awaited.iter().filter(|table| lane.has(holds, table, next)).cloned().collect()
    }
}
