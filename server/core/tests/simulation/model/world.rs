//! One run: a time of faults, and then a calm in which every tier must drain.

use std::collections::BTreeSet;

use ddlgate_core::*;
use fastrand::Rng;

use super::{
    network::{Network, Records},
    producer::Producer,
    remote::Remote,
    replica::Replica,
    target::Target,
    tier::Tier,
    upstream::Upstream,
};

const STEPS_WITH_FAULTS: usize = 1_500;
/// Far more than any sound run needs.
const STEPS_TO_DRAIN: usize = 200_000;
/// Of each mode.
const MOST_TIERS: usize = 3;

/// How often each fault happens. A seed turns some off, since a run with all of them reaches little.
#[derive(Debug, Default)]
struct Rates {
    agent_crash: f64,
    primary_crash: f64,
    restart: f64,
    wrong_report: f64,
    compaction: f64,
    restore: f64,
    replica_restore: f64,
    lost_tail: f64,
    new_tier: f64,
}

type Fault = fn(&mut World);

pub struct World {
    pub network: Network,
    pub upstream: Upstream,
    producers: Vec<Producer>,
    zombie_producer: Option<Producer>,
    pub tiers: Vec<Tier>,
    pub replicas: Vec<Replica>,
    pub backup: Option<Records>,
    pub was_restored: bool,
    rates: Rates,
}

/// Gives the states that the run reached, and a checksum of all that it wrote.
#[allow(dead_code, reason = "the cluster's tests do not use it")]
pub fn run(seed: u64) -> (BTreeSet<&'static str>, u32) {
    World::new(seed, None).run()
}

/// The same agents and judge on a real coordinator, whose own faults take the place of restarts and restores.
#[allow(dead_code, reason = "the core's tests do not use it")]
pub fn run_on(seed: u64, remote: Box<dyn Remote>) -> BTreeSet<&'static str> {
    let mut world = World::new(seed, Some(remote));
    world.rates = Rates { restart: 0.0, compaction: 0.0, restore: 0.0, lost_tail: 0.0, ..world.rates };
    world.run().0
}

impl World {
    fn run(mut self) -> (BTreeSet<&'static str>, u32) {
        for _ in 0..STEPS_WITH_FAULTS {
            if self.network.rng.u8(..25) == 0 {
                self.upstream.write(&mut self.network.rng, self.rates.primary_crash);
            }
            self.step();
        }
        self.drain();
        (self.network.reached, self.network.trace.finalize())
    }

    fn new(seed: u64, remote: Option<Box<dyn Remote>>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut rate = |most: f64| if rng.bool() { rng.f64() * most } else { 0.0 };
        let rates = Rates {
            agent_crash: rate(0.06),
            primary_crash: rate(0.1) + 0.02,
            restart: rate(0.005),
            wrong_report: rate(0.005),
            compaction: rate(0.1),
            restore: rate(0.006),
            replica_restore: rate(0.003),
            lost_tail: rate(0.002),
            new_tier: rate(0.002),
        };
        let (loss_rate, repeat_rate) = (rate(0.2), rate(0.2));
        // Two producers split the events between them, or both report them all.
        let shares: &[(&str, (u64, u64))] = match rng.u8(..3) {
            0 => &[("p", (0, 1))],
            1 => &[("p", (0, 2)), ("q", (1, 2))],
            _ => &[("p", (0, 1)), ("q", (0, 1))],
        };
        let names = shares.iter().map(|(name, _)| Name::from(*name)).collect();
        let (ignore_name_case, initial_watermark) = Default::default();
        let settings =
            FeedSettings { dialect: Dialect::MariaDb, producers: names, ignore_name_case, initial_watermark };
        let mut network = Network::new(rng, &settings);
        (network.loss_rate, network.repeat_rate, network.remote) = (loss_rate, repeat_rate, remote);
        network.execute(&CreateFeed { settings, incarnation: "first".into() }).unwrap();

        let mut world = Self {
            replicas: vec![Replica::create("r0", &mut network)],
            network,
            upstream: Upstream::default(),
            producers: shares.iter().map(|(name, share)| Producer::new(name, *share)).collect(),
            zombie_producer: None,
            tiers: Vec::new(),
            backup: None,
            was_restored: false,
            rates,
        };
        world.add_tier();
        world
    }

    fn step(&mut self) {
        let Self { network, upstream, rates, .. } = self;
        match network.rng.u8(..24) {
            0 => network.deliver_a_late_call(),
            1 => self.attend(),
            2..7 => self.step_a_producer(),
            7..10 => {
                let chosen = network.rng.usize(..self.replicas.len());
                self.replicas[chosen].step(network, upstream, rates.agent_crash);
            }
            _ => {
                let chosen = network.rng.usize(..self.tiers.len());
                self.tiers[chosen].step(network, upstream, rates.agent_crash);
            }
        }
        let faults: [(f64, Fault); 9] = [
            (self.rates.restart, |world| world.network.restart()),
            (self.rates.wrong_report, Self::report_a_crash_wrongly),
            (self.rates.compaction, Self::compact),
            (self.rates.restore, Self::back_up_or_restore),
            (self.rates.replica_restore, Self::restore_a_replica),
            (self.rates.lost_tail, Self::lose_a_tail),
            (if self.tiers.len() < MOST_TIERS { self.rates.new_tier } else { 0.0 }, Self::add_tier),
            (if self.replicas.len() < MOST_TIERS { self.rates.new_tier } else { 0.0 }, Self::add_replica),
            (0.05, Self::judge_what_the_feed_says),
        ];
        for (rate, fault) in faults {
            if self.network.happens(rate) {
                fault(self);
            }
        }
    }

    pub fn step_a_producer(&mut self) {
        let Self { network, upstream, producers, zombie_producer, rates, .. } = self;
        if let Some(zombie) = zombie_producer.as_mut().filter(|zombie| !zombie.is_fenced && network.rng.bool()) {
            zombie.step(network, upstream);
            network.reached.extend(zombie.is_fenced.then_some("zombie producer"));
            return;
        }
        let chosen = network.rng.usize(..producers.len());
        let producer = &mut producers[chosen];
        if producer.is_fenced || network.happens(rates.agent_crash) {
            *zombie_producer = Some(std::mem::replace(producer, producer.successor())).filter(Producer::has_joined);
        } else {
            producer.step(network, upstream);
        }
    }

    fn judge_what_the_feed_says(&mut self) {
        for tier in &self.tiers {
            tier.site.target.assert_has_all_through(&self.upstream, self.network.tier_state(&tier.name).0);
        }
        let Some(event) = self.network.rng.choice(&self.upstream.log) else { return };
        for row in &event.rows {
            match self.network.columns(&row.table, Position(event.position.0 - 1)) {
                Ok(columns) => {
                    assert_eq!(columns, row.columns, "a_schema_is_the_upstreams: {row:?}");
                    self.network.reached.insert("known schema");
                }
                Err(Error::NotStable { .. } | Error::SchemaUnknown { .. } | Error::Compacted { .. }) => {}
                Err(error) => panic!("a_schema_is_the_upstreams: {row:?}, {error}"),
            }
        }
    }

    fn drain(&mut self) {
        self.rates = Rates { compaction: self.rates.compaction, ..Rates::default() };
        (self.network.loss_rate, self.network.repeat_rate) = (0.0, 0.0);
        self.upstream.commit_all();
        for _ in 0..STEPS_TO_DRAIN / 100 {
            (0..100).for_each(|_| self.step());
            let (status, head) = (self.network.progress(), self.upstream.head());
            if status.tiers.iter().all(|tier| *tier == (head, 0))
                && self.targets().all(|target| target.running.is_empty())
                && self.replicas.iter().all(|replica| replica.applied == head)
            {
                assert!(
                    self.targets().all(|target| target.database == self.upstream.database),
                    "every_tier_equals_the_upstream"
                );
                return self.network.restart();
            }
        }
        let (head, status) = (self.upstream.head(), self.network.progress());
        let running: Vec<_> = self.targets().map(|target| &target.running).collect();
        panic!("every_tier_drains: head {head}, running {running:?}, {status:#?}");
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.tiers.iter().map(|tier| &tier.site.target).chain(self.replicas.iter().map(|replica| &replica.target))
    }
}
