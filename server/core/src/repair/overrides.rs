//! Skipping, replacing and approving one DDL in one tier, and the policy that asks for approval.

use std::sync::Arc;

use crate::{
    DdlId, Error, Key, Name, Statement, TierMode,
    claims::Claims,
    schema::compatibility::Compatibility,
    state::{Ddl, DdlProgress, Demand, Override, State, Tier},
    validate,
};

impl State {
    pub(crate) fn gated_tier(&self, name: &Name) -> Result<Tier, Error> {
        match self.tier(name)? {
            tier if tier.mode == TierMode::Gated => Ok(tier.clone()),
            _ => Err(Error::invalid("tier", "is a replica, which applies its source's log by itself; repair it there")),
        }
    }

    /// What is not stable may yet be taken back, and another statement take its place.
    pub(super) fn stable_ddl(&self, id: DdlId) -> Result<Ddl, Error> {
        validate::position("ddl.position", id.position)?;
        self.ensure_stable("ddl.position", id.position)?;
        self.ensure_event_kept("ddl.position", id.position)?;
        let ddl = self.ddls.get(&id).cloned();
        ddl.ok_or_else(|| Error::invalid("ddl.position", "holds no DDL with this ordinal; look it up with ListDdls"))
    }

    /// Lets `rule` decide, unless the tier has applied the DDL.
    fn override_ddl(
        &mut self,
        tier: &Name,
        id: DdlId,
        rule: impl FnOnce(&mut Self, &Ddl, String) -> Result<String, Error>,
    ) -> Result<String, Error> {
        self.gated_tier(tier)?;
        let ddl = self.stable_ddl(id)?;
        let subject = format!("{} ({})", Key::Ddl(id), ddl.preview());
        if self.progress_of(tier, id) == Some(&DdlProgress::Applied) {
            return Ok(format!("Tier {tier:?} is past {subject}."));
        }
        rule(self, &ddl, subject)
    }

    /// The DDL keeps its turn, so that what comes before it and what comes after stay in order.
    pub(super) fn skip_ddl(&mut self, tier: &Name, id: DdlId) -> Result<String, Error> {
        self.override_ddl(tier, id, |state, ddl, subject| {
            let was_released = state.progress_of(tier, id).is_some();
            state.put((tier.clone(), id), Override::Skipped);
            let abort = state.call_off_start_of(tier, ddl);
            if was_released {
                state.record_applied(tier, id);
                return Ok(format!("Tier {tier:?} skips {subject}, which a consumer may have run in part.{abort}"));
            }
            if state.tiers[tier].hold.is_none() && state.statement_blockers(tier, &id.into(), &ddl.claims).is_empty() {
                state.record_applied(tier, id);
                return Ok(format!("Tier {tier:?} skips {subject}."));
            }
            Ok(format!("Tier {tier:?} skips {subject} when its turn comes.{abort}"))
        })
    }

    /// The replacement is ordered as the original is, so it may change nothing else.
    pub(super) fn replace_ddl(&mut self, tier: &Name, id: DdlId, sql: &str) -> Result<String, Error> {
        self.override_ddl(tier, id, |state, ddl, subject| {
            let statement = Statement { sql: sql.into(), ..Statement::clone(&ddl.statement.unpack()) };
            let claims = statement.validate().and_then(|()| Claims::of(&statement, &[], state.header()));
            let claims = claims.map_err(|error| error.of_field("sql"))?;
            if !claims.not_understood && !ddl.claims.covers(&claims) {
                return Err(Error::invalid("sql", "changes something that the DDL does not; run that by hand"));
            }
            let caveat =
                if claims.not_understood { " It was not understood, so its tables are unchecked." } else { "" };
            let replacement = statement.preview();
            state.put((tier.clone(), id), Override::Replaced(Arc::new(statement)));
            let abort = state.call_off_start_of(tier, ddl);
            Ok(format!("In the place of {subject}, tier {tier:?} runs: {replacement}.{caveat}{abort}"))
        })
    }

    /// The ALTER that the tier began early is not the one that it is to finish.
    fn call_off_start_of(&mut self, tier: &Name, ddl: &Ddl) -> &'static str {
        match ddl.commits() {
            Some(start) if self.call_off_early_start(tier, start) => " It first aborts the ALTER that it began.",
            _ => "",
        }
    }

    pub(super) fn approve_ddl(&mut self, tier: &Name, id: DdlId) -> Result<String, Error> {
        self.override_ddl(tier, id, |state, ddl, subject| {
            if state.approval_blocker(tier, id, ddl).is_none() {
                return Ok(format!("Tier {tier:?} awaits no approval of {subject}."));
            }
            state.put((tier.clone(), id), Override::Approved);
            Ok(format!("Tier {tier:?} may run {subject}."))
        })
    }

    pub(super) fn revert_ddl(&mut self, tier: &Name, id: DdlId) -> Result<String, Error> {
        self.override_ddl(tier, id, |state, _, subject| {
            let key = (tier.clone(), id);
            if state.progress_of(tier, id).is_some() && state.overrides.contains_key(&key) {
                return Err(Error::invalid("ddl.position", "was released, and may be running; skip or replace it"));
            }
            state.delete::<Override>(key);
            Ok(format!("Tier {tier:?} treats {subject} as if nobody had skipped, replaced or approved it."))
        })
    }

    pub(super) fn set_policy(
        &mut self,
        name: &Name,
        needs_approval: Option<bool>,
        compatibility: Option<Compatibility>,
    ) -> Result<String, Error> {
        let (tier, mut sentences) = (self.gated_tier(name)?, Vec::new());
        if let Some(needs_approval) = needs_approval {
            self.put(name.clone(), Tier { needs_approval, ..tier });
            let verb = if needs_approval { "waits" } else { "does not wait" };
            sentences.push(format!("Tier {name:?} {verb} for approval of statements that discard data."));
        }
        match compatibility {
            Some(Compatibility::None) => {
                self.delete::<Demand>(name.clone());
                sentences.push(format!("Tier {name:?} demands no level of compatibility."));
            }
            Some(level) => {
                self.put(name.clone(), Demand(level));
                sentences
                    .push(format!("Tier {name:?} waits for approval of statements that break {level} compatibility."));
            }
            None if sentences.is_empty() => return Err(Error::invalid("compatibility", validate::REQUIRED)),
            None => {}
        }
        Ok(sentences.join(" "))
    }
}
