//! Resetting a tier, by which an operator says what it holds.

use super::Action;
use crate::{
    AuditEntry, Command, Error, Name, Position, TierMode, Timestamp,
    command::sealed::Run,
    state::{
        AppliedFiles, Consumer, Cursor, DdlProgress, HighestMark, Override, PendingFile, PendingRows, State, Tier,
        TierAlter,
    },
};

/// Ends a tier's hold and fences its consumers. Replies with its checkpoint.
#[derive(Debug, Clone, Default)]
pub struct ResetTier {
    /// The tier's name.
    pub tier: Name,
    /// The tier was rebuilt, and holds exactly what lies at or below this. `None`: it keeps its progress, and the call
    /// does nothing unless the tier is held.
    pub checkpoint: Option<Position>,
    /// Tells a repeat from a new reset, which would make the tier apply again what it has done since.
    pub request_id: Name,
    /// The time, from which the consumers' new epochs are made.
    pub now: Timestamp,
}

impl Command for ResetTier {
    type Reply = Position;
}

impl Run<Position> for ResetTier {
    fn reply_to_repeat(&self, state: &State, _: &AuditEntry) -> Option<Position> {
        Some(if state.tiers.contains_key(&self.tier) { state.checkpoint(&self.tier) } else { Position::ZERO })
    }

    fn run(&self, state: &mut State) -> Result<Position, Error> {
        crate::validate::optional_name("request_id", &self.request_id)?;
        let (name, tier) = (&self.tier, state.tier(&self.tier)?.clone());
        let is_repeat = !self.request_id.is_empty() && self.request_id == tier.last_reset;
        if is_repeat || (self.checkpoint.is_none() && tier.hold.is_none()) {
            return Ok(state.checkpoint(name));
        }
        let tier = Tier { hold: None, last_reset: self.request_id.clone(), ..tier };
        match (tier.mode, self.checkpoint) {
            (TierMode::Gated, None) => {
                state.put(name.clone(), tier);
                state.fence_consumers(name, self.now, |consumer| consumer);
            }
            (TierMode::Gated, Some(checkpoint)) => {
                state.ensure_feed_had_begun("checkpoint", checkpoint)?;
                state.ensure_stable("checkpoint", checkpoint)?;
                let base = checkpoint.max(state.header().initial_watermark);
                state.ensure_state_kept("checkpoint", base)?;
                state.begin_again(name, Tier { base, ..tier }, self.now);
            }
            // It reports its own position, and may have been rebuilt from before any orphan.
            (TierMode::Replica, _) => {
                state.begin_again(name, tier, self.now);
                state.owe_every_orphans_abort(name);
            }
        }
        Ok(state.checkpoint(name))
    }
}

impl Action for ResetTier {
    fn name(&self) -> &'static str {
        "ResetTier"
    }

    fn summary(&self, checkpoint: &Position) -> String {
        format!("Tier {:?} is reset, and stands at {checkpoint}.", self.tier)
    }
}

impl State {
    fn begin_again(&mut self, name: &Name, tier: Tier, now: Timestamp) {
        self.fence_consumers(name, now, |_| Consumer { seen_through: tier.base, ..Consumer::default() });
        self.forget_snapshots_above(tier.base, |of| of == name);
        self.put(name.clone(), Tier { restore_window: None, ..tier });
        self.forget_progress_of(name);
    }

    pub(super) fn forget_progress_of(&mut self, name: &Name) {
        self.forget_row_counts(|tier| tier == name);
        self.delete_where::<Override>(|(tier, _), _| tier == name);
        self.delete_where::<DdlProgress>(|(tier, _), _| tier == name);
        self.delete_where::<Cursor>(|(tier, _), _| tier == name);
        self.delete_where::<TierAlter>(|(_, tier), _| tier == name);
        self.delete_where::<PendingRows>(|(lane, _), _| lane.tier == *name);
        self.delete_where::<HighestMark>(|lane, _| lane.tier == *name);
        self.delete_where::<PendingFile>(|(lane, _), _| lane.tier == *name);
        self.delete_where::<AppliedFiles>(|(lane, _), _| lane.tier == *name);
    }
}
