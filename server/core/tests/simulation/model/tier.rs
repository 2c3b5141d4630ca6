//! A gated tier: its target, and the processes that write to it.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::*;

use super::{
    consumer::{Consumer, Style},
    network::Network,
    target::Target,
    upstream::{Act, Event, Upstream},
};

/// The target, and what its agents keep there.
#[derive(Default)]
pub struct Site {
    pub target: Target,
    /// Fencing stops calls and not SQL, so agents take a lock on the target too.
    locks: BTreeMap<Name, u64>,
    locks_taken: u64,
    incarnation: Option<Name>,
    /// The coordinator may then take an ALTER for running that is not.
    has_met_new_incarnation: bool,
    /// The ids of the events that an operator approved. `None`: the tier has no policy.
    pub approved: Option<BTreeSet<u64>>,
}

impl Site {
    /// In a new incarnation the coordinator may not know of an early start, so the agent gives those up.
    pub fn take_lock(&mut self, consumer: &Name, incarnation: &Name) -> u64 {
        if self.incarnation.replace(incarnation.clone()).is_some_and(|old| old != *incarnation) {
            self.has_met_new_incarnation = true;
            self.target.running.clear();
            self.drop_locks();
        }
        self.locks_taken += 1;
        self.locks.insert(consumer.clone(), self.locks_taken);
        self.locks_taken
    }

    pub fn holds_lock(&self, consumer: &Name, lock: Option<u64>) -> bool {
        self.locks.get(consumer).copied() == lock
    }

    pub fn drop_locks(&mut self) {
        self.locks.clear();
    }

    pub fn run(&mut self, event: &Event, decision: &Decision) {
        if let Some(Act::Ddl { ddl, commits, .. }) = &event.act {
            let is_approved = self.approved.as_ref().is_none_or(|approved| approved.contains(&event.id));
            assert!(is_approved || !ddl.discards_rows(), "a_policy_holds: {event:?}");
            let is_running = commits.is_some_and(|start| self.target.running.contains_key(&start));
            let agrees = is_running == decision.finishes_started_alter;
            assert!(agrees || self.has_met_new_incarnation, "a_started_alter_is_finished: {event:?}");
        }
        self.target.run(event);
    }
}

pub struct Tier {
    pub name: Name,
    pub site: Site,
    consumers: Vec<Consumer>,
    /// Processes that were replaced and do not know it yet.
    zombies: Vec<Consumer>,
}

impl Tier {
    pub fn create(name: &str, network: &mut Network, upstream: &Upstream, initial_checkpoint: Position) -> Self {
        let (name, count) = (Name::from(name), network.rng.u64(1..4));
        let style = [Style::Rows, Style::Rows, Style::Files, Style::Stream][network.rng.usize(..4)];
        let consumers = (0..count).map(|n| Consumer::new(&name, (n, count), style, network.rng.bool())).collect();
        let names = (0..count).map(|n| format!("c{n}").into()).collect();
        let create = CreateTier { tier: name.clone(), mode: TierMode::Gated, consumers: names, initial_checkpoint };
        network.execute(&create).unwrap();
        let site = Site { target: Target::seeded(upstream, initial_checkpoint), ..Site::default() };
        Self { name, site, consumers, zombies: Vec::new() }
    }

    /// Whether the coordinator hears of all that the tier does, before it is done.
    pub fn declares_positions(&self) -> bool {
        self.consumers[0].style == Style::Rows
    }

    pub fn step(&mut self, network: &mut Network, upstream: &mut Upstream, crash_rate: f64) {
        self.zombies.retain(|zombie| !zombie.is_fenced);
        if let Some(zombie) = self.zombies.last_mut().filter(|_| network.rng.u8(..3) == 0) {
            zombie.step(network, upstream, &mut self.site);
            network.reached.extend(zombie.is_fenced.then_some("zombie consumer"));
            return;
        }
        let chosen = network.rng.usize(..self.consumers.len());
        let consumer = &mut self.consumers[chosen];
        if consumer.is_fenced || network.happens(crash_rate) {
            let old = std::mem::replace(consumer, consumer.successor());
            self.zombies.extend((old.has_joined() && network.rng.bool()).then_some(old));
        } else {
            consumer.step(network, upstream, &mut self.site);
        }
    }
}
