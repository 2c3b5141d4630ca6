//! Writes the rows that one table has in a stretch of commit-ts.
//!
//! A transaction's changes are net, and lie in several partitions in no common order. So all rows that it takes away go
//! before any that it adds. With a key, a change that was sent twice then does nothing the second time.

use std::{collections::HashSet, rc::Rc};

use ddlgate_change::{RowChange, Table};
use ddlgate_mysql::{
    quoted,
    sink::{ApplyError, Cause, Result, TargetTable},
};
use ddlgate_ticdc::{Layout, RowMessage};

use super::{
    EqualChanges,
    replica::Replica,
    stream::{Event, Stream},
};
use crate::storage::sink::{Batch, Part, Rules, Writer};

pub(super) const NEEDS_ZONE: &str =
    "depends on the time zone of the TiCDC server, which no record names; give it with --time-zone";

/// A row's record, with its commit-ts.
pub(super) type Row<'a> = (u64, &'a Event, &'a RowMessage);

/// The rows are in the order of their commit-ts. The caller commits, or rolls back if this fails.
pub(super) async fn write(
    replica: &mut Replica<'_>,
    stream: &Stream<'_>,
    name: &Table,
    rows: &[Row<'_>],
) -> Result<()> {
    let Some((commit_ts, first, row)) = rows.first() else { return Ok(()) };
    let (changefeed, routed) = (&replica.job.topics.changefeed, replica.job.route(name));
    let table = TargetTable::describe(&mut replica.session, replica.target.dialect, &routed).await;
    let table = table.map_err(|error| error.at(stream.origin(first, *commit_ts)))?;
    let timestamp = table.columns.iter().find(|column| column.type_name.starts_with("timestamp"));
    if let Some(column) = timestamp.filter(|_| changefeed.time_zone.is_empty()) {
        return Err(ApplyError::held(format!("the TIMESTAMP column {} {NEEDS_ZONE}", quoted(&column.name))));
    }
    let rules = Rc::new(rules(&table, &row.columns().map(|(key, _)| key).unwrap_or_default()));
    let (mut batch, mut writer) = (Batch::new(rules.clone()), Writer::new(&mut replica.session, &table));
    let mut layout = None;
    for transaction in rows.chunk_by(|one, other| one.0 == other.0) {
        let (mut changes, mut seen) = (Vec::new(), HashSet::new());
        for (commit_ts, event, row) in transaction {
            let origin = stream.origin(event, *commit_ts);
            let mut read = || match rules.key.is_empty() && is_replay(row, &mut seen, changefeed.equal_changes)? {
                true => Ok(Vec::new()),
                false => decode(row, name, &table, &mut layout),
            };
            let skip = |error: ApplyError| {
                format!("{error}. To go on without the record, give --skip-record {}", stream.name_of(event))
            };
            let own = read().map_err(|error| ApplyError::held(skip(error)).at(&origin))?;
            changes.extend(own.into_iter().map(|change| (change, origin.clone())));
        }
        let mut new = Vec::new();
        for (mut change, origin) in changes {
            if change.before.is_some() {
                // An update that lacks its old row takes the place of the row with its key.
                let is_whole = change.before.iter().flatten().all(Option::is_none);
                let old = RowChange { before: change.before.take(), after: change.after.take_if(|_| is_whole) };
                batch.add(old, Part::Whole, &origin)?;
            }
            new.extend(change.after.is_some().then_some((change, origin)));
        }
        for (change, origin) in new {
            if batch.is_full() {
                writer.write(&batch.take()).await?;
            }
            batch.add(change, Part::Whole, &origin)?;
        }
    }
    writer.write(&batch).await
}

/// The key is the upstream's primary key if it has one. Under a looser key of the target's own, one row would take
/// another's place.
fn rules(table: &TargetTable, primary_key: &[String]) -> Rules {
    let primary: Option<Vec<usize>> = primary_key.iter().map(|name| table.slot(name)).collect();
    let key = primary.filter(|key| !key.is_empty()).or_else(|| table.keys.first().cloned()).unwrap_or_default();
    let is_key_unenforced = !table.keys.iter().any(|own| own.iter().all(|slot| key.contains(slot)));
    Rules { key, is_key_unenforced, ..Rules::default() }
}

/// For a table without a key. `seen` has the changes of the same transaction so far.
fn is_replay(row: &RowMessage, seen: &mut HashSet<(u128, Option<String>)>, told: Option<EqualChanges>) -> Result<bool> {
    let identity = row.identity().map_err(unreadable)?;
    let has_row_key = identity.1.is_some();
    match (seen.insert(identity), told) {
        (true, _) => Ok(false),
        (false, _) if has_row_key => Ok(true),
        (false, Some(told)) => Ok(told == EqualChanges::Replays),
        (false, None) => Err(ApplyError::held(
            "the table has no key, and the transaction has this change twice, which may be a replay or two equal rows. \
             The changefeed needs output-row-key=true; for the records that it has sent, say which with --equal-changes",
        )),
    }
}

/// Most rows have the columns of the one before, whose layout is given.
fn decode(
    row: &RowMessage,
    name: &Table,
    table: &TargetTable,
    layout: &mut Option<Layout>,
) -> Result<Vec<RowChange<'static>>> {
    if let Some(Ok(changes)) = layout.as_ref().map(|layout| row.changes(layout)) {
        return Ok(changes);
    }
    let (_, mut fields) = row.columns().map_err(unreadable)?;
    for field in &mut fields {
        let missing = || Cause::MissingColumn { table: table.name.clone(), column: field.name.clone() };
        field.slot = Some(table.slot(&field.name).ok_or_else(missing)?);
    }
    row.changes(layout.insert(Layout { table: name.clone(), fields, template: vec![None; table.columns.len()] }))
        .map_err(unreadable)
}

fn unreadable(error: ddlgate_ticdc::Error) -> ApplyError {
    ApplyError::held(error.to_string())
}
