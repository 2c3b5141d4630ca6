//! `ddl` keys, which include the commits of two-phase ALTERs.

use super::{Caller, Marked};
use crate::{
    DdlId, Decision, Key, Verdict,
    state::{Ddl, DdlProgress, State},
};

impl State {
    pub(super) fn judge_ddl(&self, caller: &Caller, id: DdlId) -> Decision {
        let Some(ddl) = self.ddls.get(&id) else { return self.judge_unregistered(caller, id.position) };
        let decision = match self.progress_of(&caller.tier, id) {
            Some(DdlProgress::Applied) => Verdict::AlreadyApplied.into(),
            Some(DdlProgress::Released(holder)) => caller.judge_released(Key::Ddl(id), holder),
            None => self.judge_unreleased_ddl(caller, id, ddl),
        };
        let finishes_started_alter =
            ddl.commits.and_then(|start| self.early_start_owner(&caller.tier, start)).is_some();
        Decision { finishes_started_alter, ..decision.about(&ddl.statement) }
    }

    fn judge_unreleased_ddl(&self, caller: &Caller, id: DdlId, ddl: &Ddl) -> Decision {
        let tier = &caller.tier;
        let mut blockers = self.statement_blockers(tier, &id.into(), &ddl.claims);
        blockers.extend(caller.other_owner(Key::Ddl(id), self.owner_of_ddl(tier, id)));
        Decision::safe_unless(blockers)
    }

    pub(super) fn release_ddl(&mut self, caller: &Caller, id: DdlId) {
        self.put((caller.tier.clone(), id), DdlProgress::Released(caller.as_holder()));
    }

    pub(super) fn mark_ddl(&mut self, caller: &Caller, id: DdlId) -> Marked {
        match self.progress_of(&caller.tier, id) {
            Some(DdlProgress::Applied) if self.ddls.contains_key(&id) => {}
            Some(DdlProgress::Released(holder)) if holder.consumer == caller.consumer => {
                self.record_applied(&caller.tier, id);
            }
            _ => return Err(self.judge_ddl(caller, id).into()),
        }
        Ok(())
    }
}
