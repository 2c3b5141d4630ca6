//! Takes over the tables of a sink that was seeded by other means.

use std::sync::Arc;

use ddlgate_change::{Fault, Origin, Presence, Sink, Snapshot, Table};
use ddlgate_mysql::dictionary::Dictionary;

use super::range::{create_statement, definition};
use crate::{
    error::Result,
    pipeline::{
        copies::Copy,
        delivery::{Delivery, failed},
        feed::Feed,
        reader::Reader,
    },
};

/// Each table that the pipeline has not met counts as complete. One that the sink lacks is created without rows.
pub(in crate::pipeline) async fn adopt<S: Sink>(reader: &Reader<'_>, delivery: &mut Delivery<'_, S>) -> Result<()> {
    let (feed, mut dictionary) = (&reader.feed, None);
    for table in take_over(feed, delivery).await? {
        let source = match &mut dictionary {
            Some(open) => open,
            None => dictionary.insert(Dictionary::open(&reader.decoder.decoders.source).await?),
        };
        match create(&table, feed, source, delivery).await? {
            true => delivery.copies.set(&table, Some(Copy::Complete)),
            false => give_up(&table, "it cannot be created as it was", delivery),
        }
    }
    Ok(())
}

/// Notes the tables that the sink has as complete, and returns those that it lacks.
pub(in crate::pipeline) async fn take_over<S: Sink>(feed: &Feed, delivery: &mut Delivery<'_, S>) -> Result<Vec<Table>> {
    let mut missing = Vec::new();
    for (table, _) in feed.catalog.tables() {
        if !feed.filter.admits(table) || delivery.copies.has_entry(table) || delivery.holds.has(table) {
            continue;
        }
        match delivery.sink.look_up(table).await.map_err(failed::<S>)? {
            Presence::Missing => missing.push(table.clone()),
            Presence::Empty | Presence::Filled => delivery.copies.set(table, Some(Copy::Complete)),
        }
    }
    Ok(missing)
}

/// For a table that the sink lacks, and that could not be created.
pub(in crate::pipeline) fn give_up<S: Sink>(table: &Table, why: &str, delivery: &mut Delivery<'_, S>) {
    tracing::warn!("the target lacks {table}, and {why}; it awaits a snapshot");
    delivery.copies.set(table, Some(Copy::Wanted));
}

/// Says whether it could.
async fn create<S: Sink>(
    table: &Table,
    feed: &Feed,
    source: &mut Dictionary,
    delivery: &mut Delivery<'_, S>,
) -> Result<bool> {
    let position = feed.catalog.position;
    let versions = feed.client.table_history(&feed.name, table).await?;
    let import =
        versions.into_iter().rfind(|version| version.schema_version <= position).filter(|version| version.imported);
    let snapshot = match import.and_then(|version| version.statement) {
        Some(statement) => {
            let database = create_statement(source, &table.database, "").await.ok();
            database.map(|database| Snapshot {
                dialect: feed.dialect,
                database,
                table: statement.into(),
                may_defer_indexes: false,
            })
        }
        None if feed.changes.last_schema_of(table) <= position => definition(source, table).await.ok(),
        None => None,
    };
    let (Some(snapshot), Ok(schema)) = (snapshot, feed.client.schema(&feed.name, table, position).await) else {
        return Ok(false);
    };
    let origin = Origin { table, schema: &Arc::new(schema), columns: &[], seconds: 0, position, gtid: None, xid: None };
    let _writing = delivery.begin_transaction().await;
    match delivery.sink.begin_snapshot(&origin, &snapshot).await {
        Err(error) if matches!(S::fault(&error), Fault::Hold { table: None, .. }) => Ok(false),
        begun => begun.and(delivery.sink.end_snapshot(&origin).await).map(|()| true).map_err(failed::<S>),
    }
}
