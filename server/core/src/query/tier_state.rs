//! What the watchers of a tier see, above all how far its rows are clear without a call for each table.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
};

use crate::{
    DdlId, Error, Feed, Name, Position, TableName, TierMode,
    claims::{Claims, Queue, Scope},
    limits,
    state::{DdlProgress, State},
};

/// A tier at one moment, as its watches get it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TierState {
    /// The feed's current incarnation.
    pub incarnation: Name,
    /// Whether the names in `clearance` are in lower case.
    pub ignore_name_case: bool,
    /// The lowest watermark of the producers.
    pub stable_watermark: Position,
    /// When this changes, the tier has a new pending key.
    pub last_stable_ddl: Option<DdlId>,
    /// The tier has applied everything at or below this.
    pub checkpoint: Position,
    /// How many dead ALTERs it has yet to abort.
    pub owed_aborts: usize,
    /// Whether it gets nothing until an operator resets it.
    pub is_held: bool,
    /// How far its rows may be applied without asking.
    pub clearance: Clearance,
}

/// The position up to which no DDL holds back each table. It is never above the `clear_through` that `CheckKeys` gives.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Clearance {
    /// For every table that is not listed.
    pub clear_through: Position,
    /// By their folded names. An empty table name stands for every table of the database.
    pub held_tables: BTreeMap<TableName, Position>,
}

impl Feed {
    /// The state of one tier. The work is bounded, however far behind the tier is.
    pub fn tier_state(&self, tier: &Name) -> Result<TierState, Error> {
        let state = &self.state;
        let (record, stable_watermark) = (state.tier(tier)?, state.stable_watermark());
        let takes_rows = record.mode == TierMode::Gated && record.hold.is_none();
        Ok(TierState {
            incarnation: state.header().incarnation.clone(),
            ignore_name_case: state.header().ignore_name_case,
            stable_watermark,
            last_stable_ddl: state.ddls.range(..=DdlId::last_at(stable_watermark)).next_back().map(|(id, _)| *id),
            checkpoint: state.checkpoint(tier),
            owed_aborts: state.index().owed_aborts.count(&(tier.clone(), Queue::All)),
            is_held: record.hold.is_some(),
            clearance: if takes_rows { state.clearance(tier) } else { Clearance::default() },
        })
    }
}

impl State {
    /// Walks the tier's statements oldest first. It may stop at any of them, since the rows at a DDL's own position
    /// come before it, and so it does a bounded amount of work however far behind the tier is.
    fn clearance(&self, tier: &Name) -> Clearance {
        let stable = self.stable_watermark();
        let mut walk = Walk { held_tables: BTreeMap::new(), names_left: limits::HELD_TABLES };
        for start in self.index().owed_aborts.all(&(tier.clone(), Queue::All)) {
            if !walk.hold(&self.tier_alters[&(*start, tier.clone())].claims, Position::ZERO) {
                return Clearance::default();
            }
        }

        let floor = self.floor(tier);
        let progress = self.ddl_progress.range((Excluded((tier.clone(), floor)), Unbounded));
        let mut progress = progress.take_while(|((of, _), _)| of == tier).peekable();
        let above_floor = self.ddls.range((Excluded(floor), Unbounded)).take_while(|(id, _)| id.position <= stable);
        for (step, (id, ddl)) in above_floor.enumerate() {
            let own = progress.next_if(|((_, of), _)| of == id);
            let is_applied = own.is_some_and(|(_, progress)| *progress == DdlProgress::Applied);
            if step == limits::CLEARANCE_DDLS || !(is_applied || walk.hold(&ddl.claims, id.position)) {
                return Clearance { clear_through: id.position, held_tables: walk.held_tables };
            }
        }
        Clearance { clear_through: stable, held_tables: walk.held_tables }
    }
}

struct Walk {
    held_tables: BTreeMap<TableName, Position>,
    names_left: usize,
}

impl Walk {
    /// Lists all the tables that a statement changes, or none of them and returns false.
    fn hold(&mut self, claims: &Claims, position: Position) -> bool {
        // A statement without tables is charged too, or a run of them would be walked for nothing.
        let names = claims.named_scopes().take(self.names_left + 1).count().max(1);
        if claims.not_understood || names > self.names_left {
            return false;
        }
        self.names_left -= names;
        for scope in claims.named_scopes() {
            let name = match scope {
                Scope::Table(table) => table,
                Scope::Database(database) => TableName { database, name: Name::default() },
                Scope::Everything => return false,
            };
            self.held_tables.entry(name).or_insert(position);
        }
        true
    }
}
