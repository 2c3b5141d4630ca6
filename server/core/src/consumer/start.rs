//! `alter_start` keys: a gated tier begins a two-phase ALTER ahead of its commit.

use std::sync::Arc;

use super::{Caller, Marked};
use crate::{
    AlterState, DdlId, Decision, Key, Name, Position, Verdict,
    claims::Claims,
    state::{Alter, Override, SortKey, Stage, State, TierAlter, Work},
};

impl State {
    pub(crate) fn stage_of(&self, tier: &Name, start: Position) -> Option<&Stage> {
        self.tier_alters.get(&(start, tier.clone())).map(|tier_alter| &tier_alter.stage)
    }

    pub(crate) fn set_stage(&mut self, tier: &Name, start: Position, stage: Stage) {
        let key = (start, tier.clone());
        let tier_alter = TierAlter { stage, ..self.tier_alters[&key].clone() };
        self.put(key, tier_alter);
    }

    /// Makes the start or the abort of an ALTER pending in a tier.
    pub(super) fn make_pending(&mut self, tier: &Name, start: Position, stage: Stage, claims: Arc<Claims>) {
        let checkpoint_cap = start.previous().max(self.checkpoint(tier));
        self.put((start, tier.clone()), TierAlter { stage, claims, checkpoint_cap });
    }

    /// The consumer that began the ALTER in this tier, unless it was called off since.
    pub(super) fn early_start_owner(&self, tier: &Name, start: Position) -> Option<&Name> {
        self.stage_of(tier, start)
            .filter(|stage| matches!(stage, Stage::StartReleased(_) | Stage::Started { .. }))?
            .owner()
    }

    /// A tier that was released the start owes the abort, and then this is true. One that only asked has nothing to do.
    pub(crate) fn call_off_early_start(&mut self, tier: &Name, start: Position) -> bool {
        if self.stage_of(tier, start) == Some(&Stage::Asked) {
            self.delete::<TierAlter>((start, tier.clone()));
        }
        let Some(owner) = self.early_start_owner(tier, start).cloned() else { return false };
        self.owe_abort(tier, start, Some(owner));
        true
    }

    pub(super) fn declare_start(&mut self, caller: &Caller, start: Position) {
        if self.stage_of(&caller.tier, start).is_some() {
            return;
        }
        let claims = match self.alters.get(&start) {
            _ if start > self.stable_watermark() => Arc::default(),
            Some(alter) if !self.skips_start(&caller.tier, start, alter) => alter.claims.clone(),
            _ => return,
        };
        self.make_pending(&caller.tier, start, Stage::Asked, claims);
    }

    pub(super) fn judge_start(&self, caller: &Caller, start: Position) -> Decision {
        let Some(alter) = self.alters.get(&start) else { return self.judge_unregistered(caller, start) };
        let decision = match self.stage_of(&caller.tier, start) {
            Some(Stage::StartReleased(holder)) => caller.judge_released(Key::AlterStart(start), holder),
            Some(Stage::Started { .. }) => Verdict::AlreadyApplied.into(),
            Some(Stage::AbortOwed { .. } | Stage::AbortReleased(_) | Stage::Aborted) => Verdict::Skip.into(),
            _ if self.skips_start(&caller.tier, start, alter) => Verdict::Skip.into(),
            _ => {
                let sort_key = SortKey { position: start, work: Work::Start };
                Decision::safe_unless(self.statement_blockers(&caller.tier, &sort_key, &alter.claims))
            }
        };
        decision.about(&alter.statement, &alter.claims, self.header().dialect)
    }

    fn skips_start(&self, tier: &Name, start: Position, alter: &Alter) -> bool {
        let commit = self.index().commits.first(&start);
        let is_overridden = |commit: &DdlId| {
            matches!(self.overrides.get(&(tier.clone(), *commit)), Some(Override::Skipped | Override::Replaced(_)))
        };
        alter.state == AlterState::RolledBack
            || alter.orphaned_at.is_some()
            || start <= self.tiers[tier].base
            || commit.is_some_and(|commit| self.progress_of(tier, *commit).is_some() || is_overridden(commit))
            // Its commit is compacted.
|| (alter.state == AlterState::Committed && commit.is_none())
    }

    pub(super) fn release_start(&mut self, caller: &Caller, start: Position) -> Verdict {
        let holder = self.holder_of(caller, start, &self.alters[&start].statement);
        let verdict = caller.judge_released(Key::AlterStart(start), &holder).verdict;
        self.set_stage(&caller.tier, start, Stage::StartReleased(holder));
        verdict
    }

    pub(super) fn mark_start(&mut self, caller: &Caller, start: Position) -> Marked {
        let decision = self.judge_start(caller, start);
        match (self.stage_of(&caller.tier, start), decision.verdict) {
            (Some(Stage::StartReleased(_)), Verdict::Safe | Verdict::InDoubt) => {
                self.set_stage(&caller.tier, start, Stage::Started { owner: caller.consumer.clone() });
            }
            // The ALTER may die while its start is being applied. The abort stays owed.
            (_, Verdict::AlreadyApplied | Verdict::Skip) => {}
            _ => return Err(decision.into()),
        }
        Ok(())
    }
}
