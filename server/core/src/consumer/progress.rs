//! How far a tier has got.
//!
//! A stable DDL is pending in every gated tier, yet nothing is stored for that. A tier has a floor, at or below
//! which every DDL is applied, and a record for each DDL above it that it was released. Where it applied DDLs out
//! of order, a cursor in each of their queues keeps "the first unapplied DDL of this queue" a single look-up.
//! Records and cursors go once the floor has passed them.

use std::ops::Bound::{Excluded, Unbounded};

use super::Caller;
use crate::{
    DdlId, Name, Position, TableName, TierMode,
    claims::{Queue, Scope},
    state::{Cursor, DdlProgress, Override, State},
};

impl State {
    pub(crate) fn floor(&self, tier: &Name) -> DdlId {
        match self.cursors.get(&(tier.clone(), Queue::All)) {
            Some(cursor) => cursor.0,
            None => DdlId::last_at(self.tiers[tier].base),
        }
    }

    /// `None` while the DDL is not released.
    pub(crate) fn progress_of(&self, tier: &Name, id: DdlId) -> Option<&DdlProgress> {
        if id <= self.floor(tier) { Some(&DdlProgress::Applied) } else { self.ddl_progress.get(&(tier.clone(), id)) }
    }

    pub(super) fn next_in_queue(&self, queue: &Queue, after: DdlId) -> Option<DdlId> {
        let later = (Excluded(after), Unbounded);
        match queue {
            Queue::All => self.ddls.range(later).next().map(|(id, _)| *id),
            _ => self.index().ddl_queues.range(queue, later).next().copied(),
        }
    }

    /// The first stable DDL in any of the queues that the tier has not applied.
    pub(super) fn first_unapplied(&self, tier: &Name, queues: &[Queue]) -> Option<DdlId> {
        self.first_unapplied_above(self.floor(tier), tier, queues)
    }

    /// The first of them that may change a table.
    pub(super) fn next_ddl_of(&self, caller: &Caller, table: &TableName) -> Option<DdlId> {
        // Most of the time a tier has applied them all.
        self.ddls.last_key_value().filter(|(last, _)| **last > caller.floor)?;
        self.first_unapplied_above(caller.floor, &caller.tier, &Queue::changing(table))
    }

    fn first_unapplied_above(&self, floor: DdlId, tier: &Name, queues: &[Queue]) -> Option<DdlId> {
        let firsts = queues.iter().filter_map(|queue| self.next_in_queue(queue, self.cursor(tier, queue, floor)));
        firsts.min().filter(|id| id.position <= self.stable_watermark())
    }

    fn cursor(&self, tier: &Name, queue: &Queue, floor: DdlId) -> DdlId {
        self.cursors.get(&(tier.clone(), queue.clone())).map_or(floor, |cursor| cursor.0)
    }

    pub(super) fn is_skipped(&self, tier: &Name, id: DdlId) -> bool {
        self.overrides.get(&(tier.clone(), id)) == Some(&Override::Skipped)
    }

    pub(crate) fn record_applied(&mut self, tier: &Name, id: DdlId) {
        // A consumer that was away must be able to tell a skip from work that its target has lost.
        if !self.is_skipped(tier, id) {
            self.delete::<Override>((tier.clone(), id));
        }
        self.put((tier.clone(), id), DdlProgress::Applied);
        let floor = self.floor(tier);
        for queue in self.ddls[&id].claims.clone().queues() {
            if let Some(last) = self.applied_after(tier, &queue, self.cursor(tier, &queue, floor)).last() {
                self.put((tier.clone(), queue), Cursor(last));
            }
        }
        for passed in self.applied_after(tier, &Queue::All, floor).collect::<Vec<_>>() {
            self.raise_floor_to(tier, passed);
        }
    }

    /// The unbroken run of applied DDLs that follows `after` in a queue.
    fn applied_after(&self, tier: &Name, queue: &Queue, after: DdlId) -> impl Iterator<Item = DdlId> {
        std::iter::successors(self.next_in_queue(queue, after), |id| self.next_in_queue(queue, *id))
            .take_while(|id| self.ddl_progress.get(&(tier.clone(), *id)) == Some(&DdlProgress::Applied))
    }

    fn raise_floor_to(&mut self, tier: &Name, id: DdlId) {
        self.put((tier.clone(), Queue::All), Cursor(id));
        self.delete::<DdlProgress>((tier.clone(), id));
        for queue in self.ddls[&id].claims.clone().queues() {
            let key = (tier.clone(), queue);
            if self.cursors.get(&key) == Some(&Cursor(id)) {
                self.delete::<Cursor>(key);
            }
        }
    }

    /// The position up to which the tier has applied everything.
    ///
    /// A gated tier's goes back only by an operator's hand: whatever becomes pending holds it no lower than it is.
    pub(crate) fn checkpoint(&self, tier: &Name) -> Position {
        let index = self.index();
        let (seen_through, _) = index.seen_through.first(tier).expect("a tier has a consumer");
        if self.tiers[tier].mode == TierMode::Replica {
            return *seen_through;
        }
        let everything = (tier.clone(), Scope::Everything);
        let caps = [
            Some(self.stable_watermark()),
            self.tiers[tier].hold.map(|hold| hold.rewound_to),
            self.first_unapplied(tier, &[Queue::All]).map(|id| id.position.previous()),
            self.oldest_rows(tier, &Scope::Everything).map(|sort_key| sort_key.position.previous()),
            index.files_by_cap.first(&everything).map(|(cap, _)| *cap),
            index.alter_caps.first(tier).map(|(cap, _)| *cap),
        ];
        caps.into_iter().flatten().fold(*seen_through, Position::min)
    }
}
