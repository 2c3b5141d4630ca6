//! Runs the steps of a batch, and finds the row at fault when one fails.

use ddlgate_change::{Image, RowChange};
use ddlgate_sql::Dialect;

use super::{
    batch::{Entry, Net, Step},
    error::{Result, SinkError},
    shape::Shape,
};
use crate::sink::{self, ApplyError, TargetSession};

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

async fn apply_net(session: &mut TargetSession, Net { shape, entries, .. }: &Net) -> Result<()> {
    if entries.len() > FEW_ROWS {
        let first = entries
            .iter()
            .find_map(|entry| entry.before.as_ref().or(entry.after.as_ref()))
            .and_then(|(_, position)| *position);
        let failed = |error| SinkError::of_rows(error, &shape.name, first, None);
        session.run("SAVEPOINT net").await.map_err(|error| failed(error.into()))?;
        match apply_together(session, shape, entries).await {
            Ok(true) => return Ok(()),
            Err(error) if error.is_lock_conflict() || matches!(error, ApplyError::Disconnected(_)) => {
                return Err(failed(error));
            }
            Ok(false) | Err(_) => session.run("ROLLBACK TO net").await.map_err(|error| failed(error.into()))?,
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

/// Says whether the target had every row that it should.
async fn apply_together(session: &mut TargetSession, shape: &Shape, entries: &[Entry]) -> sink::Result<bool> {
    let (mut deleted, mut updated, mut inserted) = (Vec::new(), Vec::new(), Vec::new());
    for Entry { before, after, is_in_place } in entries {
        deleted.extend(before.as_ref().filter(|_| !is_in_place).map(|(row, _)| row));
        if *is_in_place { &mut updated } else { &mut inserted }.extend(after.as_ref().map(|(row, _)| row));
    }
    let (table, key) = (&shape.target, shape.key());
    if session.delete(table, key, &deleted).await? != deleted.len() as u64
        || !session.update_all(table, key, &updated).await?
    {
        return Ok(false);
    }
    Ok(session.insert(table, &inserted).await.map(|()| true)?)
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
