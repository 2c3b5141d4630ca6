//! `ddl` keys, which include the commits of two-phase ALTERs, and gaps.

use super::{Caller, Marked};
use crate::{
    Blocker, DdlId, Decision, Key, Verdict,
    state::{Ddl, DdlKind, DdlProgress, Override, State},
};

impl State {
    pub(crate) fn judge_ddl(&self, caller: &Caller, id: DdlId) -> Decision {
        let Some(ddl) = self.ddls.get(&id) else { return self.judge_unregistered(caller, id.position) };
        let decision = match self.progress_of(&caller.tier, id) {
            Some(DdlProgress::Applied) if self.is_skipped(&caller.tier, id) => Verdict::Skip.into(),
            Some(DdlProgress::Applied) => Verdict::AlreadyApplied.into(),
            Some(DdlProgress::Released(holder)) => caller.judge_released(Key::Ddl(id), holder),
            None => self.judge_unreleased_ddl(caller, id, ddl),
        };
        let finishes_started_alter =
            ddl.commits().and_then(|start| self.early_start_owner(&caller.tier, start)).is_some();
        let statement = match self.overrides.get(&(caller.tier.clone(), id)) {
            Some(Override::Replaced(replacement)) => replacement,
            _ if matches!(ddl.kind, DdlKind::Gap(_)) => return decision,
            _ => &ddl.statement.unpack(),
        };
        Decision { finishes_started_alter, ..decision.about(statement, &ddl.claims, self.header().dialect) }
    }

    fn judge_unreleased_ddl(&self, caller: &Caller, id: DdlId, ddl: &Ddl) -> Decision {
        let tier = &caller.tier;
        let mut blockers = self.statement_blockers(tier, &id.into(), &ddl.claims);
        blockers.extend(caller.other_owner(Key::Ddl(id), self.owner_of_ddl(tier, id)));
        blockers.extend(self.approval_blocker(tier, id, ddl));
        if let DdlKind::Gap(cause) = &ddl.kind
            && !self.overrides.contains_key(&(tier.clone(), id))
        {
            blockers.push(Blocker::Gap { id, cause: cause.clone() });
        }
        Decision::safe_unless(blockers)
    }

    /// A DDL that an operator skipped ends here, without any consumer's doing.
    pub(super) fn release_ddl(&mut self, caller: &Caller, id: DdlId) -> Verdict {
        let key = (caller.tier.clone(), id);
        if self.is_skipped(&caller.tier, id) {
            self.record_applied(&caller.tier, id);
            return Verdict::Skip;
        }
        let holder = self.holder_of(caller, id.position, &self.ddls[&id].statement.unpack());
        let verdict = caller.judge_released(Key::Ddl(id), &holder).verdict;
        self.put(key, DdlProgress::Released(holder));
        verdict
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
