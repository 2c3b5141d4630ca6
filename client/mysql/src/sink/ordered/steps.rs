//! Runs the steps of a batch, and finds the row at fault when one fails.

use std::sync::atomic::Ordering::Relaxed;

use ddlgate_change::{Image, RowChange};
use ddlgate_sql::Dialect;

use super::{
    batch::{Entry, Net, Step},
    error::{Result, SinkError},
    shape::Shape,
};
use crate::sink::{ApplyError, Manner, NetEffect, TargetSession};

/// So few rows take no more statements one by one.
const FEW_ROWS: usize = 2;

/// The caller has begun a transaction, and drops the session if this fails.
pub(super) async fn apply(session: &mut TargetSession, dialect: Dialect, step: Step) -> Result<()> {
    match step {
        Step::Net(mut net) => {
            leave_out_unchanged(&mut net);
            apply_net(session, &net).await
        }
        Step::Change(shape, RowChange { before, after }, position) => {
            // A sequence has one row, which each insert replaces. MariaDB sees to that by itself.
            if shape.schema.sequence && dialect != Dialect::MariaDb {
                let emptied = session.run(&format!("DELETE FROM {}", shape.target.name)).await;
                emptied.map_err(|error| SinkError::of_rows(error.into(), &shape.name, position, None))?;
            }
            apply_one(session, &shape, (before.as_ref(), after.as_ref()), position).await
        }
        Step::Cascade(cascading) => {
            let failed = |error| SinkError::of_rows(error, &cascading.child.name, Some(cascading.position), None);
            cascading.apply(session).await.map_err(failed)
        }
    }
}

/// A statement takes about as long as it has values.
fn leave_out_unchanged(Net { shape, entries, changed, .. }: &mut Net) {
    let unchanged = Vec::from_iter((0..changed.len()).filter(|slot| !changed[*slot] && shape.may_leave_out(*slot)));
    for (row, _) in entries.iter_mut().filter(|entry| entry.is_in_place).filter_map(|entry| entry.after.as_mut()) {
        unchanged.iter().for_each(|slot| row[*slot] = None);
    }
}

async fn apply_net(session: &mut TargetSession, net @ Net { shape, entries, .. }: &Net) -> Result<()> {
    if entries.len() > FEW_ROWS {
        let first = entries
            .iter()
            .find_map(|entry| entry.before.as_ref().or(entry.after.as_ref()))
            .and_then(|(_, position)| *position);
        let failed = |error| SinkError::of_rows(error, &shape.name, first, None);
        session.run("SAVEPOINT net").await.map_err(|error| failed(error.into()))?;
        let manners = [Manner::Cheapest, Manner::Plain];
        for &manner in &manners[usize::from(shape.needs_plain_statements.load(Relaxed))..] {
            match session.write_net(&shape.target, effect(net), manner).await {
                Ok(true) => {
                    shape.needs_plain_statements.fetch_or(manner == Manner::Plain, Relaxed);
                    return Ok(());
                }
                Err(error) if error.is_lock_conflict() || matches!(error, ApplyError::Disconnected(_)) => {
                    return Err(failed(error));
                }
                Ok(false) | Err(_) => session.run("ROLLBACK TO net").await.map_err(|error| failed(error.into()))?,
            }
        }
    }
    for Entry { before, after, is_in_place } in entries {
        if let Some((row, position)) = before {
            let after = after.as_ref().filter(|_| *is_in_place).map(|(row, _)| row);
            apply_one(session, shape, (Some(row), after), *position).await?;
        }
    }
    for (row, position) in entries.iter().filter(|entry| !entry.is_in_place).filter_map(|entry| entry.after.as_ref()) {
        apply_one(session, shape, (None, Some(row)), *position).await?;
    }
    Ok(())
}

fn effect(Net { shape, entries, changed, .. }: &Net) -> NetEffect<'_, 'static> {
    let mut effect = NetEffect { key: shape.key(), changed, ..NetEffect::default() };
    for Entry { before, after, is_in_place } in entries {
        effect.deleted.extend(before.as_ref().filter(|_| !is_in_place).map(|(row, _)| &row[..]));
        let written = if *is_in_place { &mut effect.updated } else { &mut effect.inserted };
        written.extend(after.as_ref().map(|(row, _)| &row[..]));
    }
    effect
}

async fn apply_one(
    session: &mut TargetSession,
    shape: &Shape,
    (before, after): (Option<&Image<'_>>, Option<&Image<'_>>),
    position: Option<u64>,
) -> Result<()> {
    let (table, Some(row)) = (&shape.target, before.or(after)) else { return Ok(()) };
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
