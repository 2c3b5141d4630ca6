//! Tells people which tables stand still, and why.

use ddlgate_client::{Condition, ConditionKind};

use super::{
    holds::{Cause, Holds},
    snapshot::Snapshotter,
};
use crate::conditions::PATIENCE;

const MOST_SHOWN: usize = 32;
const TABLES_NAMED: usize = 5;
const INDEXING: &str = "its snapshot has ended, and the target builds its indexes.";

/// The kinds that [`conditions`] gives, and that a source's obstacles have.
pub(super) const KINDS: [ConditionKind; 3] =
    [ConditionKind::TableHeld, ConditionKind::LockWait, ConditionKind::Retrying];

/// Those of the kind [`ConditionKind::TableHeld`] do not pass by themselves.
pub(super) fn conditions(holds: &Holds, snapshots: &Snapshotter) -> Vec<Condition> {
    const GOES_ON: &str = "The agent tries again by itself, and all other tables go on.";
    let of_holds = holds.all().filter_map(|(id, hold)| {
        let mut tables = holds.tables_of(id);
        let first = match &hold.cause {
            Cause::Refused(Some(table), _) => tables.take(table).unwrap_or_else(|| table.clone()),
            _ => tables.pop_first()?,
        };
        let mut others =
            Vec::from_iter(tables.iter().take(TABLES_NAMED).map(|table| format!(", with {table}"))).concat();
        others.extend((tables.len() > TABLES_NAMED).then(|| format!(" and {} more", tables.len() - TABLES_NAMED)));
        let held = |kind, why: &str| {
            let cause = format!("{first} is held after position {}{others}: {}.", hold.at.0, why.trim_end_matches('.'));
            Condition::new(kind, cause, GOES_ON).about(first.to_string())
        };
        match &hold.cause {
            Cause::Behind => None,
            Cause::Running(position, _) => {
                Some(held(ConditionKind::LockWait, &format!("the DDL at {position} is running, or waits for a lock")))
            }
            Cause::Indexing => Some(held(ConditionKind::LockWait, INDEXING)),
            Cause::Unreleased(.., why) => Some(held(ConditionKind::TableHeld, why)),
            Cause::Refused(_, why) => Some(held(ConditionKind::TableHeld, why).needing_person()),
        }
    });
    let lasting = snapshots.failures.all().filter(|(table, _)| snapshots.pending().contains(table));
    let of_snapshots = lasting.map(|(table, failure)| {
        let cause = format!("The snapshot of {table} is held: {}.", failure.cause.trim_end_matches('.'));
        let condition = |kind| Condition::new(kind, &cause, GOES_ON).about(table.to_string());
        match failure.passes {
            true => condition(ConditionKind::LockWait).needing_person_after(PATIENCE),
            false => condition(ConditionKind::TableHeld).needing_person(),
        }
    });
    of_holds.chain(of_snapshots).take(MOST_SHOWN).collect()
}

/// Says in the log that a table has come to stand still.
pub(super) fn log(Condition { cause, .. }: &Condition) {
    if cause.ends_with(INDEXING) { tracing::info!("{cause}") } else { tracing::warn!("{cause}") }
}
