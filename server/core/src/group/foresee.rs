//! What statements that have not run would do to the groups of their feed.

use std::sync::Arc;

use super::{ChangeShards, Changed, MemberId, ShardChange, ShardEvent, ShardReport};
use crate::{
    CheckedStatement, CheckedTable, Command, DdlId, Dialect, Epoch, Error, Name, Position, Statement, TableShape,
    Timestamp,
    command::sealed::Run,
    state::{Destination, MergedKey, Ruling, State},
};

/// Asks what [checked](crate::CheckDdl) statements would do to the shards as they stand now. It changes nothing.
#[derive(Debug, Clone)]
pub struct Foresee<'a> {
    /// The feed on whose source they would run.
    pub feed: &'a Name,
    /// That feed's.
    pub dialect: Dialect,
    /// In their order.
    pub statements: &'a [Arc<Statement>],
    /// One for each statement.
    pub checked: &'a [CheckedStatement],
}

/// What one statement would do to one merged table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Foreseen {
    /// The tier that writes the shard.
    pub tier: Name,
    /// Whether the shard would stand still.
    pub is_held: bool,
    /// A clause that says what would happen.
    pub note: String,
}

impl Command for Foresee<'_> {
    /// One list for each statement.
    type Reply = Vec<Vec<Foreseen>>;
}

impl Run<Vec<Vec<Foreseen>>> for Foresee<'_> {
    fn is_dry_run(&self) -> bool {
        true
    }

    fn run(&self, state: &mut State) -> Result<Vec<Vec<Foreseen>>, Error> {
        let groups = state.groups.keys().filter(|group| state.member(group, self.feed).is_ok());
        let keys = Vec::from_iter(groups.flat_map(|group| state.tables_of(group)).map(|(key, _)| key.clone()));
        let mut all = Vec::new();
        for (number, (statement, checked)) in (1..).zip(self.statements.iter().zip(self.checked)) {
            let mut foreseen = Vec::new();
            for key in &keys {
                let is_shard =
                    |table: &&CheckedTable| state.shard(key, &(self.feed.clone(), table.name.clone())).is_some();
                let changes =
                    checked.tables.iter().filter(is_shard).map(|table| self.change(table, statement, checked));
                let changes = Vec::from_iter(changes);
                if !changes.is_empty() {
                    foreseen.push(self.try_on(state, key, changes, number)?);
                }
            }
            all.push(foreseen);
        }
        Ok(all)
    }
}

impl Foresee<'_> {
    /// The coordinator does not know an agent's routes, so it takes a shard that is renamed to stay one.
    fn change(&self, table: &CheckedTable, statement: &Statement, checked: &CheckedStatement) -> ShardChange {
        let (before, dialect) = (table.before.schema(), self.dialect);
        let mut others = checked.tables.iter().filter_map(|other| other.after.schema());
        let after = others.find(|after| before.is_some_and(|before| before.uid == after.uid)).or(table.after.schema());
        let name_after =
            after.map(|after| &after.name).or(Some(&table.name).filter(|_| table.after != TableShape::Gone));
        let (event, is_empty) = (ShardEvent::Ddl, false);
        let report = ShardReport { event, before: Some(table.name.clone()), after: name_after.cloned(), is_empty };
        let to = match (before, after) {
            (Some(before), Some(after)) => return ShardChange::altered(report, dialect, [before, after], statement),
            _ if report.after.is_none() => Destination::Left { keeps_rows: false },
            _ => Destination::Void("its columns are not known".into()),
        };
        ShardChange { report, dialect, uids: [0, 0], to, has_later_ddl: false }
    }

    fn try_on(
        &self,
        state: &mut State,
        key: &MergedKey,
        changes: Vec<ShardChange>,
        number: u64,
    ) -> Result<Foreseen, Error> {
        let (group, now) = (key.0.clone(), Timestamp::default());
        let finish_steps = |state: &mut State| {
            let mut changes_rows = false;
            while let Some(step) = state.next_step(key) {
                changes_rows |= !matches!(step.work, super::Work::Reshape { .. });
                state.end_step(key, None, now);
            }
            changes_rows
        };
        finish_steps(state);
        let (before, tier) = (state.merged_tables[key].layout.clone(), state.member(&group, self.feed)?.tier.clone());
        let change = ChangeShards {
            member: MemberId { group: group.clone(), feed: self.feed.clone(), tier: tier.clone() },
            epoch: Epoch(u64::MAX),
            call: number,
            attempt: number,
            table: key.1.clone(),
            ddl: Some(DdlId::first_at(Position(u64::MAX - number))),
            changes,
            ruling: Ruling::None,
            target_dialect: Some(self.dialect),
            now,
        };
        if let Changed::Held { cause, .. } = change.take(state, key)? {
            return Ok(Foreseen { tier, is_held: true, note: format!("in group {group:?}, {cause}") });
        }
        let changes_rows = finish_steps(state);
        let is_void = matches!(change.take(state, key)?, Changed::Done { void, .. } if !void.is_empty());
        let differences = state.merged_tables[key].layout.differences_from(&before);
        let mut note = match differences.is_empty() {
            true => format!("in group {group:?}, {} keeps its definition", key.1),
            false => format!("in group {group:?}, {} then {}", key.1, differences.join(", ")),
        };
        note += match (is_void, changes_rows) {
            (true, _) => ", and the shard is snapshotted again",
            (_, true) => ", and the shard's rows there change",
            _ => "",
        };
        Ok(Foreseen { tier, is_held: false, note })
    }
}
