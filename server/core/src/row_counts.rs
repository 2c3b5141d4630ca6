//! The marks by which a producer tells a tier how many rows the log has.
//!
//! The coordinator only passes them on. A mark is bytes to it, and no verdict depends on one.

use std::sync::Arc;

use crate::{
    Agent, Command, ConsumerId, Error, Feed, Fullness, Name, Position, ProducerId, TierMode,
    command::sealed::Run,
    limits,
    query::Paging,
    state::{CountRequest, Mark, PlacedOffset, State},
    validate,
};

/// A consumer asks the producer to count rows for its tier, and to place these files and offsets.
#[derive(Debug, Clone)]
pub struct RequestRowCounts {
    /// The caller.
    pub consumer: ConsumerId,
    /// They join those that it has asked for before, of which the oldest may be forgotten.
    pub offsets: Vec<Name>,
}

impl Command for RequestRowCounts {
    type Reply = ();

    fn agent(&self) -> Option<Agent> {
        Some(self.consumer.agent())
    }
}

impl Run<()> for RequestRowCounts {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::at_most("offsets", self.offsets.len(), limits::PLACED_OFFSETS, "offsets", "ask for the newest")?;
        let caller = state.caller(&self.consumer.tier, &self.consumer.name)?;
        caller.ensure_epoch(self.consumer.epoch)?;
        if state.tier(&caller.tier)?.mode != TierMode::Gated {
            return Err(Error::invalid("tier", "is a replica, which needs no row counts; name a gated tier"));
        }
        let CountRequest(mut offsets) = state.count_requests.get(&caller.tier).cloned().unwrap_or_default();
        for offset in &self.offsets {
            validate::text("offsets", offset, limits::OFFSET_BYTES)?;
            if offsets.iter().all(|known| known.offset != *offset) {
                offsets.push(PlacedOffset { offset: offset.clone(), answer: None });
            }
        }
        offsets.drain(..offsets.len().saturating_sub(limits::PLACED_OFFSETS));
        state.put(caller.tier.clone(), CountRequest(offsets));
        Ok(())
    }
}

/// A producer stores marks for a tier, and answers its offsets. Replies with the number of marks that the tier has.
#[derive(Debug, Clone)]
pub struct ReportRowCounts {
    /// The caller.
    pub producer: ProducerId,
    /// Nothing is stored if it has not asked for counts, as after a reset.
    pub tier: Name,
    /// Each replaces any mark of its position.
    pub marks: Vec<(Position, Arc<[u8]>)>,
    /// Those that the tier has not asked for are left out.
    pub offsets: Vec<PlacedOffset>,
}

impl Command for ReportRowCounts {
    type Reply = usize;
}

impl Run<usize> for ReportRowCounts {
    fn run(&self, state: &mut State) -> Result<usize, Error> {
        validate::at_most("marks", self.marks.len(), limits::KEYS_PER_CALL, "marks", "split the call")?;
        state.current_producer(&self.producer)?;
        let tier = &self.tier;
        let Some(CountRequest(mut offsets)) = state.count_requests.get(tier).cloned() else { return Ok(0) };
        for (position, mark) in &self.marks {
            if *position > state.stable_watermark() {
                return Err(Error::invalid("marks", "has one above the stable watermark; advance that first"));
            }
            state.put((tier.clone(), *position), Mark(mark.clone()));
        }
        for answered in &self.offsets {
            if let Some(Err(problem)) = &answered.answer {
                validate::text("offsets", problem, limits::CONDITION_TEXT_BYTES)?;
            }
            offsets
                .iter_mut()
                .filter(|asked| asked.offset == answered.offset)
                .for_each(|asked| asked.clone_from(answered));
        }
        state.put(tier.clone(), CountRequest(offsets));

        // A tier that waits for the DDL at a mark has its checkpoint just below that, and needs the mark before.
        let passed = state.marks.range((tier.clone(), Position::ZERO)..=(tier.clone(), state.checkpoint(tier)));
        let passed = Vec::from_iter(passed.take(limits::COMPACTION_STEP_RECORDS).map(|(key, _)| key.clone()));
        passed.into_iter().rev().skip(1).for_each(|key| state.delete::<Mark>(key));
        Ok(state.index().marks.count(tier))
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Overfull)
    }
}

/// The reply of [`Feed::list_row_counts`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RowCounts {
    /// Oldest first.
    pub marks: Vec<Arc<[u8]>>,
    /// All that the tier has asked for, oldest first.
    pub offsets: Vec<PlacedOffset>,
}

impl Feed {
    /// One page of a tier's marks, from the last one at or below a position on, or else from the first.
    pub fn list_row_counts(&self, tier: &Name, from: Position, page_size: usize) -> Result<RowCounts, Error> {
        let (state, key) = (&self.state, |position| (tier.clone(), position));
        state.tier(tier)?;
        let first = state.marks.range(key(Position::ZERO)..=key(from)).next_back().map_or(from, |((_, at), _)| *at);
        let positions = state.marks.range(key(first)..=key(Position(u64::MAX))).map(|((_, at), _)| *at);
        let page = Paging { size: page_size, after: None }.fill(positions, |&at| {
            let Mark(mark) = &state.marks[&key(at)];
            (mark.clone(), mark.len())
        });
        let CountRequest(offsets) = state.count_requests.get(tier).cloned().unwrap_or_default();
        Ok(RowCounts { marks: page.items, offsets })
    }
}

impl State {
    /// Forgets what the tiers that `concerns` chooses have asked for and been told. Their consumers ask again.
    pub(crate) fn forget_row_counts(&mut self, concerns: impl Fn(&Name) -> bool) {
        self.delete_where::<CountRequest>(|tier, _| concerns(tier));
        self.delete_where::<Mark>(|(tier, _), _| concerns(tier));
    }
}
