//! The runs of pending rows in the order of their positions. They are most of what comes and goes, so their index takes
//! no copies of names.

use std::{
    iter::successors,
    ops::Bound::{self, Excluded, Included, Unbounded},
};

use super::{Edit, Grouped, RowLane, SortKey, State, Table, TierTable, Work};
use crate::{Name, Position, claims::Scope};

type Run = (Position, RowLane);

/// By tier.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct RowIndex {
    tiers: foldhash::HashMap<Name, TierRows>,
    /// Of all tiers. To add it up would cost every command a step for each of them.
    memory_bytes: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct TierRows {
    count: usize,
    by_consumer: Grouped<Name, Run>,
    by_database: Grouped<Name, Run>,
    /// Only lanes with a name, of which a table may have any number. Of the others it has one for each consumer.
    by_table: Grouped<TierTable, Run>,
}

impl TierRows {
    fn memory_bytes(&self) -> usize {
        self.by_consumer.memory_bytes() + self.by_database.memory_bytes() + self.by_table.memory_bytes()
    }
}

impl RowIndex {
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn edit(&mut self, edit: Edit, lane: &RowLane, first: Position) {
        let rows = match self.tiers.get_mut(&lane.tier) {
            Some(rows) => rows,
            None => self.tiers.entry(lane.tier.clone()).or_default(),
        };
        self.memory_bytes -= rows.memory_bytes();
        let run = (first, lane.clone());
        rows.by_consumer.edit_by_reference(edit, &lane.consumer, &run);
        rows.by_database.edit_by_reference(edit, &lane.table.database, &run);
        if !lane.lane.is_empty() {
            rows.by_table.edit(edit, TierTable::of(lane), run);
        }
        match edit {
            Edit::Add => rows.count += 1,
            Edit::Remove => rows.count -= 1,
        }
        self.memory_bytes += rows.memory_bytes();
        if rows.count == 0 {
            self.tiers.remove(&lane.tier);
        }
    }

    pub fn count(&self, tier: &Name) -> usize {
        self.tiers.get(tier).map_or(0, |rows| rows.count)
    }

    /// Oldest first.
    pub fn of_consumer(&self, tier: &Name, consumer: &Name, after: Option<&SortKey>) -> impl Iterator<Item = SortKey> {
        let runs = self.tiers.get(tier).zip(after.map_or(Some(Unbounded), start_after));
        runs.into_iter().flat_map(|(rows, start)| rows.by_consumer.range(consumer, (start, Unbounded))).map(sort_key)
    }
}

impl State {
    /// The first of a tier's pending runs in a set of tables.
    pub(crate) fn oldest_rows(&self, tier: &Name, scope: &Scope) -> Option<SortKey> {
        let rows = self.index().rows.tiers.get(tier)?;
        match scope {
            // One of the two is most often a single group, and the consumers have a limit.
            Scope::Everything if rows.by_database.groups() < rows.by_consumer.groups() => {
                rows.by_database.least().map(sort_key)
            }
            Scope::Everything => rows.by_consumer.least().map(sort_key),
            Scope::Database(database) => rows.by_database.first(database).map(sort_key),
            Scope::Table(table) => {
                let lowest = (RowLane::lowest_of(tier, table), 0);
                let named = rows.by_table.first(&TierTable::of(&lowest.0)).cloned();
                let runs = self.pending_rows.near(&lowest);
                let first_from = |start| {
                    let ((lane, first), _) = runs.range((start, Unbounded)).next()?;
                    (lane.is_of(tier, table) && lane.lane.is_empty()).then(|| (Position(*first), lane.clone()))
                };
                let of_next_consumer = |(_, lane): &Run| first_from(Excluded((lane.clone(), u64::MAX)));
                successors(first_from(Included(lowest)), of_next_consumer).chain(named).min().as_ref().map(sort_key)
            }
        }
    }
}

fn sort_key((position, lane): &Run) -> SortKey {
    SortKey { position: *position, work: Work::Rows(lane.clone()) }
}

/// `None` if no rows can follow the sort key.
fn start_after(SortKey { position, work }: &SortKey) -> Option<Bound<Run>> {
    Some(match work {
        Work::Rows(lane) => Excluded((*position, lane.clone())),
        _ => Included((Position(position.0.checked_add(1)?), RowLane::lowest())),
    })
}
