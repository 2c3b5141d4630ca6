//! Runs the steps of a batch, and finds the row at fault when one fails.

use std::sync::atomic::Ordering::Relaxed;

use ddlgate_change::{RowChange, Value};
use ddlgate_sql::Dialect;

use super::{
    batch::{Entry, Net, Step},
    error::{Result, SinkError},
    packed::Cells,
    shape::Shape,
};
use crate::sink::{ApplyError, Manner, NetEffect, Row, TargetSession};

/// So few rows take no more statements one by one.
const FEW_ROWS: usize = 2;
/// A run of rows that fails is cut into so many parts, or into parts of so many rows.
const PARTS: usize = 16;

/// The caller has begun a transaction, and drops the session if this fails.
pub(super) async fn apply(session: &mut TargetSession, dialect: Dialect, step: Step) -> Result<()> {
    match step {
        Step::Net(net) => apply_net(session, &net).await,
        Step::Change(shape, RowChange { before, after }, position) => {
            // A sequence has one row, which each insert replaces. MariaDB sees to that by itself.
            if shape.schema.sequence && dialect != Dialect::MariaDb {
                let emptied = session.run(&format!("DELETE FROM {}", shape.target.name)).await;
                emptied.map_err(|error| SinkError::of_rows(error.into(), &shape.name, position, None))?;
            }
            apply_one(session, &shape, (before.as_deref(), after.as_deref()), position).await
        }
        Step::Cascade(cascading) => {
            let failed = |error| SinkError::of_rows(error, &cascading.child.name, Some(cascading.position), None);
            cascading.apply(session).await.map_err(failed)
        }
    }
}

/// The values of all its rows. An update has none that it can do without, since a statement takes about as long as it has
/// values.
fn values_of(Net { shape, entries, rows, changed, .. }: &Net) -> Vec<Option<Value<'_>>> {
    let unchanged = Vec::from_iter((0..changed.len()).filter(|slot| !changed[*slot] && shape.may_leave_out(*slot)));
    let mut values = rows.unpack();
    for (cells, _) in entries.iter().filter(|entry| entry.is_in_place).filter_map(|entry| entry.after.as_ref()) {
        unchanged.iter().for_each(|slot| values[cells.start + slot] = None);
    }
    values
}

/// What an entry's row is before and afterwards, or one half of that, with the position of the change.
type Write<'r, 'v> = (Option<&'r Row<'v>>, Option<&'r Row<'v>>, Option<u64>);

async fn apply_net(session: &mut TargetSession, net @ Net { shape, entries, .. }: &Net) -> Result<()> {
    let values = &values_of(net)[..];
    let row = |(cells, _): &(Cells, _)| &values[cells.clone()];
    let of_old_rows = entries.iter().filter_map(|Entry { before, after, is_in_place }| {
        let before = before.as_ref()?;
        Some((Some(row(before)), after.as_ref().filter(|_| *is_in_place).map(row), before.1))
    });
    let new_rows = entries.iter().filter(|entry| !entry.is_in_place).filter_map(|entry| entry.after.as_ref());
    let writes: Vec<Write> = of_old_rows.chain(new_rows.map(|after| (None, Some(row(after)), after.1))).collect();

    // A run that fails is written in parts, so that few statements lead to the row at fault.
    let mut runs = vec![&writes[..]];
    while let Some(run) = runs.pop() {
        if run.len() > FEW_ROWS && write_together(session, net, run).await? {
            continue;
        }
        if run.len() > PARTS {
            runs.extend(run.chunks(run.len().div_ceil(PARTS).max(PARTS)).rev());
            continue;
        }
        for &(before, after, position) in run {
            apply_one(session, shape, (before, after), position).await?;
        }
    }
    Ok(())
}

/// Says whether the target took them all. If not, it has taken none.
async fn write_together(
    session: &mut TargetSession,
    Net { shape, changed, .. }: &Net,
    run: &[Write<'_, '_>],
) -> Result<bool> {
    let first = run.iter().filter_map(|(.., position)| *position).min();
    let failed = |error| SinkError::of_rows(error, &shape.name, first, None);
    let manners = [Manner::Cheapest, Manner::Plain];
    for &manner in &manners[usize::from(shape.needs_plain_statements.load(Relaxed))..] {
        let mut effect = NetEffect { key: shape.key(), changed, ..NetEffect::default() };
        for write in run {
            match *write {
                (Some(_), Some(after), _) => effect.updated.push(after),
                (Some(before), None, _) => effect.deleted.push(before),
                (None, after, _) => effect.inserted.extend(after),
            }
        }
        if session.try_net(&shape.target, effect, manner).await.map_err(failed)? {
            shape.needs_plain_statements.fetch_or(manner == Manner::Plain, Relaxed);
            return Ok(true);
        }
    }
    Ok(false)
}

async fn apply_one(
    session: &mut TargetSession,
    shape: &Shape,
    (before, after): (Option<&Row<'_>>, Option<&Row<'_>>),
    position: Option<u64>,
) -> Result<()> {
    let (table, Some(row)) = (&shape.target, before.or(after)) else { return Ok(()) };
    if before.is_some() && shape.may_mistake(row) {
        let failed = |error| SinkError::of_rows(error, &shape.name, position, Some((shape, row)));
        if session.is_ambiguous(table, row).await.map_err(failed)? {
            return Err(failed(ApplyError::held(
                "several rows of the merged table have its values, and without a shard column it cannot be told from \
                 another shard's. It goes on once the shards agree on their columns and keys",
            )));
        }
    }
    let was_there = match (before, after) {
        (Some(before), Some(after)) => session.update(table, shape.key_within(before), before, after).await,
        (Some(before), None) => session.delete_one(table, shape.key_within(before), before).await,
        (None, _) => session.insert(table, &[row]).await.map(|()| true).map_err(ApplyError::from),
    };
    match was_there {
        Ok(true) => Ok(()),
        Ok(false) => Err(SinkError::of_missing(shape, position, row)),
        Err(error) => Err(SinkError::of_rows(error, &shape.name, position, Some((shape, row)))),
    }
}
