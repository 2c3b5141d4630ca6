//! When each agent of a feed last called. Only calls that were accepted are noted, so callers cannot make it grow.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use ddlgate_core::{Agent, AgentStatus, Name};

/// The time of each agent's last call, by tier. Producers are under the empty name, which no tier can have.
#[derive(Default)]
pub struct LastSeen(Mutex<BTreeMap<Name, TierAgents>>);

#[derive(Default)]
struct TierAgents {
    /// By the name that the call gave, which is empty for a group's only agent.
    agents: BTreeMap<Name, AgentCalls>,
    stale_verdicts: u64,
}

struct AgentCalls {
    last_heard: Instant,
    waiting_calls: usize,
}

/// Held while a call waits, during which its agent does not count as silent.
pub struct Waiting<'a> {
    last_seen: &'a LastSeen,
    agent: Agent,
}

impl LastSeen {
    pub fn note_call(&self, agent: &Agent) {
        self.update(agent, |_| {});
    }

    pub fn begin_waiting(&self, agent: Agent) -> Waiting<'_> {
        self.update(&agent, |waiting_calls| *waiting_calls += 1);
        Waiting { last_seen: self, agent }
    }

    pub fn count_stale_verdicts(&self, tier: &Name, count: usize) {
        self.groups().entry(tier.clone()).or_default().stale_verdicts += count as u64;
    }

    pub(super) fn stale_verdicts(&self, tier: &Name) -> u64 {
        self.groups().get(tier).map_or(0, |group| group.stale_verdicts)
    }

    /// An agent that has never called has been silent for as long as its group has been known.
    pub(super) fn silences(
        &self,
        tier: &Name,
        agents: &[AgentStatus],
        known_since: Instant,
        now: Instant,
    ) -> Vec<Duration> {
        let groups = self.groups();
        let heard = |name: &str| {
            let calls = groups.get(tier)?.agents.get(name)?;
            Some(if calls.waiting_calls > 0 { now } else { calls.last_heard })
        };
        let unnamed = heard("").filter(|_| agents.len() == 1);
        agents
            .iter()
            .map(|agent| now.saturating_duration_since(heard(&agent.name).max(unnamed).unwrap_or(known_since)))
            .collect()
    }

    pub(super) fn forget_groups_but(&self, exists: impl Fn(&Name) -> bool) {
        self.groups().retain(|tier, _| exists(tier));
    }

    fn update(&self, agent: &Agent, change: impl FnOnce(&mut usize)) {
        let (now, mut groups) = (Instant::now(), self.groups());
        let agents = &mut groups.entry(agent.tier.clone()).or_default().agents;
        let calls = agents.entry(agent.name.clone()).or_insert(AgentCalls { last_heard: now, waiting_calls: 0 });
        calls.last_heard = now;
        change(&mut calls.waiting_calls);
    }

    fn groups(&self) -> MutexGuard<'_, BTreeMap<Name, TierAgents>> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        // Its tier may have been forgotten meanwhile.
        self.last_seen.update(&self.agent, |waiting_calls| *waiting_calls = waiting_calls.saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_silent_from_its_last_call_and_never_while_one_waits() {
        let (last_seen, tier) = (LastSeen::default(), Name::from("x"));
        let agent = |name: &str| Agent { tier: tier.clone(), name: name.into() };
        let (known_since, hour) = (Instant::now(), Duration::from_secs(3_600));
        let hours_of_silence = |names: &[&str]| -> Vec<f64> {
            let status = |name: &&str| AgentStatus {
                name: (*name).into(),
                reached: Default::default(),
                source_position: "".into(),
            };
            let agents: Vec<_> = names.iter().map(status).collect();
            let silences = last_seen.silences(&tier, &agents, known_since + hour, known_since + 3 * hour);
            silences.iter().map(|silence| silence.div_duration_f64(hour).round()).collect()
        };
        last_seen.note_call(&agent("a"));
        let waiting = [last_seen.begin_waiting(agent("b")), last_seen.begin_waiting(agent(""))];
        assert_eq!(hours_of_silence(&["a", "b", "never"]), [3.0, 0.0, 2.0]);
        assert_eq!(hours_of_silence(&["only"]), [0.0]);
        drop(waiting);
        assert_eq!(hours_of_silence(&["a", "b"]), [3.0, 3.0]);
    }
}
