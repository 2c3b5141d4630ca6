//! Which statements a tier holds for an operator's approval.

use crate::{
    Blocker, DdlId, Name, Objection,
    schema::compatibility::{Compatibility, Evolution},
    state::{Ddl, State},
};

/// A gated tier's policy. The default holds nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Policy {
    /// It holds statements that discard data.
    pub needs_approval: bool,
    /// It holds statements that break this level, or cannot be shown to keep it.
    pub compatibility: Compatibility,
}

impl Policy {
    /// Why it holds a statement, if it does.
    pub fn objection(&self, discards_data: bool, evolution: &Evolution) -> Option<Objection> {
        let level = self.compatibility;
        match evolution.first_break_of(level) {
            _ if self.needs_approval && discards_data => Some(Objection::DiscardsData),
            Some(why) => Some(Objection::Breaks(level, why.into())),
            None => (evolution.is_incomplete && level != Compatibility::None).then_some(Objection::MayBreak(level)),
        }
    }
}

impl State {
    pub(crate) fn policy(&self, tier: &Name) -> Policy {
        let compatibility = self.demands.get(tier).map(|demand| demand.0).unwrap_or_default();
        Policy { needs_approval: self.tiers[tier].needs_approval, compatibility }
    }

    /// `None` unless the tier's policy holds the DDL now.
    pub(crate) fn approval_blocker(&self, tier: &Name, id: DdlId, ddl: &Ddl) -> Option<Blocker> {
        let policy = self.policy(tier);
        if policy == Policy::default()
            || self.overrides.contains_key(&(tier.clone(), id))
            || self.progress_of(tier, id).is_some()
        {
            return None;
        }
        // A gap waits for an operator anyway, and a DDL that is not stable has no versions yet.
        let has_versions = ddl.gap().is_none() && id.position <= self.stable_watermark();
        let evolution = (has_versions && policy.compatibility != Compatibility::None).then(|| self.evolution(id, ddl));
        let objection = policy.objection(ddl.claims.discards_data, &evolution.unwrap_or_default())?;
        Some(Blocker::ApprovalNeeded(id, objection))
    }
}
