//! A chain A -> B -> C -> D with its producer, its guards and a `tail`, under random DDLs and rows, while every process
//! is killed again and again. The suite runs a slice; `tests/soak` runs it for minutes.
//!
//! The seed fixes what is drawn. It cannot fix when a kill lands, so a run does not replay exactly.

mod crashes;
mod judge;
mod programs;
mod servers;
mod workload;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use fastrand::Rng;

use self::{programs::Programs, servers::Servers, workload::Rows};

const SLICE_SECONDS: u64 = 15;
/// A slow machine may take this much longer to reach the states.
const OVERTIME: Duration = Duration::from_secs(300);

/// A run that has not been in each of these proves too little.
const STATES: &[&str] = &[
    "kill -9 of A",
    "kill -9 of B",
    "kill -9 of C",
    "kill -9 of D",
    "kill -9 of the coordinator",
    "kill -9 of the producer",
    "kill -9 of tail",
    "kill -9 of B's guard",
    "kill -9 of C's guard",
    "kill -9 of D's guard",
    "ALTER committed",
    "ALTER rolled back",
    "ALTER orphaned",
    "replica released by its guard",
];
const LONG_RUN: Duration = Duration::from_secs(600);
const STATES_OF_A_LONG_RUN: &[&str] = &[
    "ALTER completed by crash recovery",
    "ALTER orphaned while a replica was down",
    "ALTER run again after its crash",
    "guard killed in a release",
    "replica killed in an ALTER",
    "replica stuck behind an orphan",
    "history compacted",
];

/// What has happened so far.
struct Run {
    began: Instant,
    length: Duration,
    counts: RefCell<BTreeMap<String, usize>>,
    is_over: Cell<bool>,
}

impl Run {
    fn new(length: Duration) -> Self {
        Self { began: Instant::now(), length, counts: RefCell::default(), is_over: Cell::new(false) }
    }

    fn say(&self, text: &str) {
        println!("{:8.2} {text}", self.began.elapsed().as_secs_f64());
    }

    fn count(&self, state: &str, times: usize) {
        if times > 0 {
            *self.counts.borrow_mut().entry(state.into()).or_default() += times;
        }
    }

    fn reach(&self, state: &str) {
        self.say(state);
        self.count(state, 1);
    }

    fn needs_more(&self) -> bool {
        let rare = if self.length >= LONG_RUN { STATES_OF_A_LONG_RUN } else { &[] };
        let counts = self.counts.borrow();
        let missing: Vec<_> = STATES.iter().chain(rare).filter(|state| !counts.contains_key(**state)).collect();
        let is_late = self.began.elapsed() > self.length + OVERTIME;
        assert!(missing.is_empty() || !is_late, "the run never reached {missing:?}");
        self.began.elapsed() < self.length || !missing.is_empty()
    }
}

pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

pub async fn pause(random: &mut Rng, most_ms: u64) {
    tokio::time::sleep(Duration::from_millis(random.u64(..=most_ms))).await;
}

#[tokio::test]
async fn tiers_converge() {
    let (seed, length) = (setting("SOAK_SEED", 1), Duration::from_secs(setting("SOAK_SECONDS", SLICE_SECONDS)));
    println!("SOAK_SEED={seed}");
    let mut random = Rng::with_seed(seed);
    let (chain, mut gate) = (Servers::start_chain().await, Gate::start_with(&["--retention", "10s"]).await);
    let (programs, rows) = (Programs::start(&gate, &chain), Rows::new(&chain.primary));
    let run = Run::new(length);

    let mut servers = Servers::new(chain, &run, &rows, &programs, random.fork());
    tokio::join!(servers.play(), rows.write(&run, random.fork()), programs.kill(&mut gate, &run, random.fork()));
    servers.heal().await;
    servers.until_aborts_are_done(&gate).await;

    let chain = servers.into_chain();
    chain.until_settings_are_back().await;
    judge::replicas_equal_the_primary(&chain, &gate).await;
    let end = gate.status().await.stable_watermark;
    until("every tier to report the end of the feed", async || {
        programs.look_after(&run);
        gate.status().await.tiers.iter().all(|tier| tier.checkpoint == end)
    })
    .await;
    judge::tail_rebuilds_the_primary(&chain.primary, &programs.printed(), &run).await;

    run.say("every tier equals the primary");
    for (state, count) in run.counts.borrow().iter() {
        println!("{count:8} {state}");
    }
}
