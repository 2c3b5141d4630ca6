//! `alter_abort` keys: make sure that an ALTER is not running in a tier.

use std::ops::Bound::{Excluded, Unbounded};

use super::{Caller, Marked};
use crate::{
    AlterState, Blocker, Decision, Key, Name, Position, TierMode, Verdict,
    claims::Queue,
    state::{Stage, State},
};

impl State {
    pub(crate) fn owe_abort(&mut self, tier: &Name, start: Position, owner: Option<Name>) {
        self.make_pending(tier, start, Stage::AbortOwed { owner }, self.alters[&start].claims.clone());
    }

    pub(crate) fn owe_every_orphans_abort(&mut self, replica: &Name) {
        for start in self.index().ever_orphaned.all(&()).copied().collect::<Vec<_>>() {
            self.owe_abort(replica, start, None);
        }
    }

    /// A replica that went back will run these starts again.
    pub(super) fn owe_aborts_again_above(&mut self, tier: &Name, position: Position) {
        let above = (Excluded(position), Unbounded);
        let unfinished = self.index().owed_aborts.range(&(tier.clone(), Queue::All), above);
        let starts: Vec<Position> = self.index().aborted.range(tier, above).chain(unfinished).copied().collect();
        for start in starts {
            self.set_stage(tier, start, Stage::AbortOwed { owner: None });
        }
    }

    pub(super) fn judge_abort(&self, caller: &Caller, start: Position) -> Decision {
        let key = Key::AlterAbort(start);
        let lagging_producers = self.lagging_producers(start);
        let Some(alter) = self.alters.get(&start) else {
            return if lagging_producers.is_empty() {
                Verdict::UnknownKey.into()
            } else {
                Decision::safe_unless(lagging_producers)
            };
        };
        let decision = match self.stage_of(&caller.tier, start) {
            _ if !lagging_producers.is_empty() => Decision::safe_unless(lagging_producers),
            _ if alter.state == AlterState::Open => {
                Decision::wait_for(Blocker::AlterOpen { start, origin_server: alter.origin_server.clone() })
            }
            Some(Stage::Aborted) => Verdict::AlreadyApplied.into(),
            Some(Stage::AbortReleased(holder)) => caller.judge_released(key, holder),
            // An abort that comes before the replica has begun the ALTER would be lost.
            Some(Stage::AbortOwed { .. }) if caller.mode == TierMode::Replica && caller.seen_through < start => {
                let consumer = caller.consumer.clone();
                Decision::wait_for(Blocker::ReplicaBehind { consumer, applied: caller.seen_through, needed: start })
            }
            Some(Stage::AbortOwed { owner }) => {
                Decision::safe_unless(caller.other_owner(key, owner.as_ref()).into_iter().collect())
            }
            _ => Verdict::Skip.into(),
        };
        decision.about(&alter.statement, &alter.claims, self.header().dialect)
    }

    pub(super) fn release_abort(&mut self, caller: &Caller, start: Position) {
        self.set_stage(&caller.tier, start, Stage::AbortReleased(caller.as_holder()));
    }

    /// Needs no release: a consumer that finds nothing running has nothing to take in hand.
    pub(super) fn mark_abort(&mut self, caller: &Caller, start: Position) -> Marked {
        let decision = self.judge_abort(caller, start);
        match decision.verdict {
            Verdict::Safe | Verdict::InDoubt => self.set_stage(&caller.tier, start, Stage::Aborted),
            Verdict::AlreadyApplied | Verdict::Skip => {}
            _ => return Err(decision.into()),
        }
        Ok(())
    }
}
