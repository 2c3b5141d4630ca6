//! What the agents of a feed have last said about themselves.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use ddlgate_core::{Agent, Error, Name, limits};
use ddlgate_proto::v1::{AgentServer, Condition, ConditionKind};
use prost::Message;

/// How long an agent's last failure is shown once it runs again.
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(3_600);

/// The latest `ReportConditions` of each agent of a feed.
#[derive(Default)]
pub struct Reports(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// By tier and agent. Producers stand under the empty name.
    by_agent: BTreeMap<(Name, Name), Report>,
    bytes: usize,
}

struct Report {
    conditions: Vec<Condition>,
    source_uuid: String,
    server: Option<Arc<AgentServer>>,
    received: Instant,
    last_failure: Option<(Condition, Instant)>,
}

/// The part of an agent's reports that still holds.
#[derive(Default)]
pub struct CurrentReport {
    /// With their ages as of now.
    pub conditions: Vec<Condition>,
    pub source_uuid: String,
    pub server: Option<Arc<AgentServer>>,
    /// It has neither repeated its report nor said that it ends.
    pub has_lapsed: bool,
}

impl Report {
    fn bytes(&self) -> usize {
        let failure = self.last_failure.iter().map(|(failure, _)| failure);
        let server = self.server.as_ref().map_or(0, |server| server.encoded_len());
        server + self.conditions.iter().chain(failure).map(Message::encoded_len).sum::<usize>()
    }

    fn current(&self, now: Instant) -> CurrentReport {
        let aged = |one: &Condition, received: Instant| {
            let age = one.age.and_then(|age| Duration::try_from(age).ok()).unwrap_or_default();
            let age = age.saturating_add(now.saturating_duration_since(received));
            Condition { age: age.try_into().ok(), ..one.clone() }
        };
        let has_ended = self.conditions.iter().any(is_ending);
        let has_lapsed = !has_ended && now >= self.received + limits::REPORT_LIFE;
        let reported = self.conditions.iter().filter(|_| !has_lapsed).map(|one| aged(one, self.received));
        let failure =
            self.last_failure.iter().filter(|(_, at)| !has_ended && !has_lapsed && now < *at + FAILURE_SHOWN_FOR);
        let restarted = failure.map(|(failure, at)| Condition {
            kind: ConditionKind::Restarted.into(),
            cause: format!("It runs again. {}", failure.cause),
            cure: String::new(),
            needs_person: false,
            ..aged(failure, *at)
        });
        CurrentReport {
            conditions: reported.chain(restarted).collect(),
            source_uuid: self.source_uuid.clone(),
            server: self.server.clone(),
            has_lapsed,
        }
    }
}

pub fn is_ending(condition: &Condition) -> bool {
    matches!(condition.kind(), ConditionKind::Exited | ConditionKind::Stopped)
}

impl Reports {
    /// The agent must be a declared one, under its full name.
    pub fn put(
        &self,
        agent: Agent,
        conditions: Vec<Condition>,
        (source_uuid, server): (String, Option<AgentServer>),
        now: Instant,
    ) -> Result<(), Error> {
        let (mut kept, name) = (self.kept(), (agent.tier, agent.name));
        let before = kept.by_agent.get(&name);
        let failure = conditions.iter().find(|one| one.kind() == ConditionKind::Exited).map(|one| (one.clone(), now));
        let last_failure = failure.or_else(|| before?.last_failure.clone());
        // A producer that has ended, or is connecting, has not changed the log that the feed counts in.
        let source_uuid = before.filter(|_| source_uuid.is_empty()).map_or(source_uuid, |one| one.source_uuid.clone());
        let server = server.map(Arc::new).or_else(|| before?.server.clone());
        let report = Report { conditions, source_uuid, server, received: now, last_failure };
        let bytes = kept.bytes - before.map_or(0, Report::bytes) + report.bytes();
        if bytes > limits::FEED_CONDITION_BYTES {
            let (limit, advice) = (limits::FEED_CONDITION_BYTES, "let the feed's agents report less");
            return Err(Error::LimitExceeded { field: "conditions".into(), limit, unit: "bytes for a feed", advice });
        }
        kept.bytes = bytes;
        kept.by_agent.insert(name, report);
        Ok(())
    }

    /// Says whether a standby may take the agent's place, because the agent has ended or has been silent for so long.
    /// That counts as a report, so only one of several standbys is told yes.
    pub fn claim(&self, agent: Agent, has_joined: bool, silence: Duration, now: Instant) -> bool {
        let (conditions, source_uuid, server, last_failure) = Default::default();
        let empty = Report { conditions, source_uuid, server, received: now, last_failure };
        let Kept { by_agent, bytes } = &mut *self.kept();
        match by_agent.entry((agent.tier, agent.name)) {
            // After a restart of the coordinator, an agent that runs needs time to be heard again.
            Entry::Vacant(unknown) => {
                unknown.insert(empty);
                !has_joined
            }
            Entry::Occupied(known) => {
                let report = known.into_mut();
                let is_free = report.conditions.iter().any(is_ending)
                    || now.saturating_duration_since(report.received) >= silence;
                if is_free {
                    *bytes -= report.conditions.drain(..).map(|one| one.encoded_len()).sum::<usize>();
                    report.received = now;
                }
                is_free
            }
        }
    }

    /// `None` if it has never reported.
    pub fn of(&self, tier: &Name, agent: &Name, now: Instant) -> Option<CurrentReport> {
        self.kept().by_agent.get(&(tier.clone(), agent.clone())).map(|report| report.current(now))
    }

    pub(super) fn forget_groups_but(&self, exists: impl Fn(&Name) -> bool) {
        let Kept { by_agent, bytes } = &mut *self.kept();
        by_agent.retain(|(tier, _), report| {
            let stays = exists(tier);
            *bytes -= if stays { 0 } else { report.bytes() };
            stays
        });
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().expect("a panic ends the process")
    }
}

#[cfg(test)]
mod tests {
    use ConditionKind::*;

    use super::*;

    #[test]
    fn one_standby_takes_the_place_of_an_agent_that_is_silent_or_has_ended() {
        let (reports, began) = (Reports::default(), Instant::now());
        let (agent, at) = (Agent { tier: "x".into(), name: "a".into() }, |second| began + Duration::from_secs(second));
        let claim = |second| reports.claim(agent.clone(), true, Duration::from_secs(10), at(second));
        assert_eq!([0, 9, 10, 10, 19].map(claim), [false, false, true, false, false]);
        let stopped = Condition { kind: Stopped.into(), ..Condition::default() };
        reports.put(agent.clone(), vec![stopped], Default::default(), at(19)).unwrap();
        assert_eq!([19, 19].map(claim), [true, false]);
        assert_eq!(reports.kept().bytes, 0);
    }

    #[test]
    fn a_report_lapses_but_an_exit_stands_and_is_remembered_after_a_restart() {
        let (reports, began) = (Reports::default(), Instant::now());
        let (agent, at) = (Agent { tier: "x".into(), name: "a".into() }, |second| began + Duration::from_secs(second));
        let put = |kinds: &[ConditionKind], second| {
            let conditions = kinds.iter().map(|kind| Condition { kind: (*kind).into(), ..Condition::default() });
            reports.put(agent.clone(), conditions.collect(), Default::default(), at(second)).unwrap();
        };
        let seen = |second| {
            let current = reports.of(&agent.tier, &agent.name, at(second)).unwrap();
            let conditions = current.conditions.iter().map(|one| (one.kind(), one.age.unwrap().seconds));
            (conditions.collect::<Vec<_>>(), current.has_lapsed)
        };
        put(&[LockWait], 0);
        assert_eq!([seen(19), seen(20)], [(vec![(LockWait, 19)], false), (vec![], true)]);
        put(&[Exited], 30);
        assert_eq!(seen(100), (vec![(Exited, 70)], false));
        put(&[], 200);
        assert_eq!(seen(201), (vec![(Restarted, 171)], false));
        put(&[], 4_000);
        assert_eq!(seen(4_000), (vec![], false));
        reports.forget_groups_but(|_| false);
        assert_eq!(reports.kept().bytes, 0);
    }
}
