//! What becomes of a feed that is brought back from a backup.

use super::Action;
use crate::{
    Command, DdlId, Error, Name, Position, Statement, TierMode, Timestamp,
    command::sealed::Run,
    state::{Header, Producer, RestoreWindow, State, Tier},
};

/// Starts a new incarnation and fences every agent. Replies with the stable watermark.
#[derive(Debug, Clone)]
pub struct Restore {
    /// The feed's incarnation from now on. It must never have been used before.
    pub new_incarnation: Name,
    /// The time of the restore. A statement that ran upstream before it may have run in a tier too.
    pub now: Timestamp,
}

impl Command for Restore {
    type Reply = Position;
}

impl Run<Position> for Restore {
    fn run(&self, state: &mut State) -> Result<Position, Error> {
        let header = state.header().clone();
        state.put((), Header { incarnation: self.new_incarnation.clone(), last_rewind: None, ..header });
        for (name, producer) in state.producers.clone() {
            let epoch = state.new_epoch(self.now);
            state.put(name, Producer { epoch, ..producer });
        }
        let last_ddl = state.ddls.keys().next_back().map(|DdlId { position, .. }| *position);
        let through = last_ddl.max(state.alters.keys().next_back().copied()).unwrap_or_default();
        for (name, tier) in state.tiers.clone() {
            state.fence_consumers(&name, self.now, |consumer| consumer);
            // Since the backup it may have gone back, and begun an orphan again. The report of that is lost.
            if tier.mode == TierMode::Replica {
                state.owe_every_orphans_abort(&name);
            }
            state.put(name, Tier { restore_window: Some(RestoreWindow { through, executed_until: self.now }), ..tier });
        }
        Ok(state.stable_watermark())
    }
}

impl Action for Restore {
    fn name(&self) -> &'static str {
        "Restore"
    }

    fn summary(&self, stable: &Position) -> String {
        format!("The feed is restored at {stable}, and its agents are fenced.")
    }
}

impl State {
    /// Whether the tier may have run the statement between the backup and the restore.
    pub(crate) fn may_have_run(&self, tier: &Name, position: Position, statement: &Statement) -> bool {
        self.tiers[tier].restore_window.is_some_and(|restore_window| {
            position <= restore_window.through
                || statement.execute_time.is_some_and(|time| time <= restore_window.executed_until)
        })
    }
}
