//! What is the matter with a feed: what its agents say, and what the coordinator sees by itself.

use std::{sync::Arc, time::Duration};

use ddlgate_core::{Blocker, Key, Name};
use ddlgate_proto::v1::{AgentServer, Condition, ConditionKind as Kind, ListedCondition};

use super::{
    FeedHealth, SILENT_AFTER, TierHealth,
    reports::{CurrentReport, is_ending},
};

/// A tier whose oldest key has been the same for so long is stuck.
pub const STUCK_AFTER: Duration = Duration::from_secs(60);
/// When the alerts take a stuck tier to a person. Other keys may be long DDLs.
const ABORT_NEEDS_PERSON_AFTER: Duration = Duration::from_secs(120);
const KEY_NEEDS_PERSON_AFTER: Duration = Duration::from_secs(600);

/// A producer or a consumer at one moment.
pub struct AgentHealth {
    pub name: Name,
    pub silent_for: Duration,
    pub conditions: Vec<Condition>,
    pub source_uuid: String,
    pub server: Option<Arc<AgentServer>>,
}

/// An agent with such a condition tells the coordinator no positions.
fn keeps_from_calling(condition: &Condition) -> bool {
    is_ending(condition)
        || matches!(
            condition.kind(),
            Kind::Silent
                | Kind::SourceUnreachable
                | Kind::ReplicaUnreachable
                | Kind::TargetUnreachable
                | Kind::OtherChain
                | Kind::Retrying
        )
}

fn for_a_person(kind: Kind, cause: String, cure: &str) -> Condition {
    Condition { kind: kind.into(), cause, cure: cure.into(), needs_person: true, ..Condition::default() }
}

impl AgentHealth {
    /// The first server that any of these has reported.
    pub fn server_among(agents: &[Self]) -> Option<&AgentServer> {
        agents.iter().find_map(|agent| agent.server.as_deref())
    }

    pub(super) fn new(name: Name, silent_for: Duration, current: Option<CurrentReport>) -> Self {
        let CurrentReport { mut conditions, source_uuid, server, has_lapsed } = current.unwrap_or_default();
        // Whoever was to start it again has had their time.
        for ending in conditions.iter_mut().filter(|one| is_ending(one)) {
            ending.needs_person |= ending.age.is_some_and(|age| age.seconds >= SILENT_AFTER.as_secs() as i64);
        }
        // An agent that reports is known to call often, so its silence shows sooner.
        let is_silent = silent_for >= if has_lapsed { ddlgate_core::limits::REPORT_LIFE / 2 } else { SILENT_AFTER };
        if is_silent && !conditions.iter().any(keeps_from_calling) {
            let cure = "Check that it runs and reaches the coordinator, and read its log.";
            let silent = for_a_person(Kind::Silent, "It has stopped calling the coordinator.".into(), cure);
            conditions.push(Condition { age: silent_for.try_into().ok(), ..silent });
        }
        conditions.sort_by_key(|one| !one.needs_person);
        Self { name, silent_for, conditions, source_uuid, server }
    }

    pub fn is_heard(&self) -> bool {
        !self.conditions.iter().any(keeps_from_calling)
    }
}

impl TierHealth {
    pub fn agents_conditions(&self) -> impl Iterator<Item = &Condition> {
        self.consumers.iter().flat_map(|consumer| &consumer.conditions)
    }

    /// By how much it is set to stay behind.
    pub fn delay(&self) -> Duration {
        let delays = self.agents_conditions().filter(|one| one.kind() == Kind::Delay);
        delays.filter_map(|one| one.delay?.try_into().ok()).max().unwrap_or_default()
    }

    /// Its oldest key waits for nothing but a replica or consumer that is no further behind than it is set to be.
    pub fn waits_out_its_delay(&self) -> bool {
        let is_behind = |one: &Blocker| matches!(one, Blocker::ReplicaBehind { .. } | Blocker::ConsumerBehind { .. });
        let blockers = self.blockers();
        let is_on_time = !self.delay().is_zero() && self.lag.saturating_sub(self.delay()) < STUCK_AFTER;
        is_on_time && !blockers.is_empty() && blockers.iter().all(is_behind)
    }

    /// The gap at which it waits for nothing else. Until it is there, its consumer may yet pass the gap by itself.
    pub fn gap(&self) -> Option<&Blocker> {
        if let [gap @ Blocker::Gap { .. }] = self.blockers() { Some(gap) } else { None }
    }

    fn blockers(&self) -> &[Blocker] {
        self.metrics.blocking_key.as_ref().map_or(&[], |blocking_key| &blocking_key.decision.blockers)
    }

    /// A blocker's text has its cure in it.
    fn own_conditions(&self) -> Vec<Condition> {
        const EXPLAIN: &str = "`ddlgate explain` has the details.";
        if let Some(hold) = self.status.hold {
            return vec![for_a_person(Kind::TierHeld, Blocker::TierHeld(hold).to_string(), "")];
        }
        let approval = self.metrics.awaiting_approval.first().map(|(.., blocker)| blocker.to_string());
        let mut conditions = Vec::from_iter(approval.map(|cause| for_a_person(Kind::ApprovalAwaited, cause, "")));
        if let Some(gap) = self.gap() {
            conditions.push(for_a_person(Kind::Gap, gap.to_string(), ""));
        }
        if self.metrics.stale_files > 0 {
            let cause =
                format!("Files came after the tier had passed them, and {} await a review.", self.metrics.stale_files);
            conditions.push(for_a_person(Kind::StaleFiles, cause, EXPLAIN));
        }
        if let Some(blocking_key) = &self.metrics.blocking_key
            && conditions.is_empty()
            && self.oldest_wait >= STUCK_AFTER
            && !self.waits_out_its_delay()
        {
            let is_abort = matches!(blocking_key.key, Key::AlterAbort(_));
            let patience = if is_abort { ABORT_NEEDS_PERSON_AFTER } else { KEY_NEEDS_PERSON_AFTER };
            let blocker = self.blockers().first().map_or(String::new(), |blocker| format!(" {blocker}"));
            conditions.push(Condition {
                needs_person: self.oldest_wait >= patience,
                age: self.oldest_wait.try_into().ok(),
                ..for_a_person(
                    Kind::Stuck,
                    format!("Its oldest pending key is still {}.{blocker}", blocking_key.key),
                    EXPLAIN,
                )
            });
        }
        conditions
    }
}

impl FeedHealth {
    /// A checkpoint at the watermark says nothing while either of the two is out of date.
    pub fn knows_lag_of(&self, tier: &TierHealth) -> bool {
        self.hears_its_producers && tier.consumers.iter().all(AgentHealth::is_heard)
    }

    /// The feed's own, the producers', and then each tier's.
    pub fn conditions(&self) -> Vec<ListedCondition> {
        let mut all = Vec::new();
        let mut list = |tier: &str, own: Vec<Condition>, agents: &[AgentHealth]| {
            let of_agents =
                agents.iter().flat_map(|agent| agent.conditions.iter().map(|one| (&*agent.name, one.clone())));
            all.extend(own.into_iter().map(|one| ("", one)).chain(of_agents).map(|(agent, condition)| {
                ListedCondition { tier: tier.into(), agent: agent.into(), condition: Some(condition) }
            }));
        };
        list("", self.own_conditions(), &self.producers);
        for tier in &self.tiers {
            list(&tier.status.name, tier.own_conditions(), &tier.consumers);
        }
        all
    }

    fn own_conditions(&self) -> Vec<Condition> {
        let quota = self.is_at_quota.then(|| {
            let cure = "Let the tier that pins its history catch up, delete what is unused, or raise the quota.";
            for_a_person(Kind::QuotaReached, "Its new DDLs are refused for the quota.".into(), cure)
        });
        let unclear = self.status.ddls_not_understood.items.first().map(|ddl| {
            let cause = format!("The DDL at {} was not understood, so it holds back every table.", ddl.id.position);
            for_a_person(Kind::DdlNotUnderstood, cause, "Name its tables with `ddlgate ddl tables`.")
        });
        quota.into_iter().chain(unclear).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_silent_only_if_it_has_not_said_why_and_an_ending_comes_to_need_a_person() {
        let seen = |seconds, said: Option<Kind>, has_lapsed| {
            let silence = Duration::from_secs(seconds);
            let condition =
                |kind: Kind| Condition { kind: kind.into(), age: silence.try_into().ok(), ..Default::default() };
            let current = CurrentReport {
                conditions: Vec::from_iter(said.map(condition)),
                has_lapsed,
                ..CurrentReport::default()
            };
            let agent = AgentHealth::new("a".into(), silence, Some(current));
            (Vec::from_iter(agent.conditions.iter().map(|one| (one.kind(), one.needs_person))), agent.is_heard())
        };
        assert_eq!([seen(59, None, false), seen(1, None, true)], [(vec![], true), (vec![], true)]);
        for silent in [seen(60, None, false), seen(20, None, true)] {
            assert_eq!(silent, (vec![(Kind::Silent, true)], false));
        }
        assert_eq!(seen(60, Some(Kind::Delay), false), (vec![(Kind::Silent, true), (Kind::Delay, false)], false));
        assert_eq!(seen(60, Some(Kind::Retrying), false), (vec![(Kind::Retrying, false)], false));
        assert_eq!(seen(1, Some(Kind::Stopped), false), (vec![(Kind::Stopped, false)], false));
        assert_eq!(seen(60, Some(Kind::Stopped), false), (vec![(Kind::Stopped, true)], false));
    }
}
