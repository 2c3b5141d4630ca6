//! A deterministic simulation of the real core among producers, consumers, replicas and operators, under faults.
//!
//! `SIMULATION_SEEDS=A..B` runs other seeds, and so replays one exactly.

mod groups;
mod model;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ops::Range,
    panic,
};

/// A run of many seeds that misses one of these proves nothing about it.
const STATES: &str = "WATERMARK, CONSUMER_BEHIND, REPLICA_BEHIND, EARLIER_DDL, EARLIER_ROWS, ABORT_OWED, OTHER_OWNER, \
    ALTER_OPEN, TIER_HELD, APPROVAL_NEEDED, PARTLY_SAFE, IN_DOUBT, COMPACTED, applied rows, applied file, streamed rows, \
    in doubt and done, finished early start, abort in a gated tier, stuck replica, abort on a replica, restored replica, \
    new replica, zombie consumer, zombie producer, lost call, lost reply, late call, wrong crash report, named tables, \
    known schema, restart, restore, rewind, rebuilt tier";

fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_simulation_breaks_no_guarantee() {
    run_seeds(500, STATES, |seed| model::run(seed).0);
}

#[test]
fn the_simulation_of_groups_breaks_no_guarantee() {
    run_seeds(200, groups::STATES, groups::run);
}

fn run_seeds(usual: u64, states: &'static str, run: fn(u64) -> BTreeSet<&'static str>) {
    let mut runs_by_state: BTreeMap<&str, usize> = states.split(", ").map(|state| (state, 0)).collect();
    for seed in seeds(usual) {
        let Ok(reached) = panic::catch_unwind(|| run(seed)) else {
            panic!("replay it with SIMULATION_SEEDS={seed}..{}", seed + 1);
        };
        reached.into_iter().for_each(|state| *runs_by_state.entry(state).or_default() += 1);
    }
    println!("runs that reached each state: {runs_by_state:#?}");
    if seeds(usual).count() as u64 >= usual {
        runs_by_state.retain(|_, runs| *runs < seeds(usual).count() / 50);
        assert!(runs_by_state.is_empty(), "under 2% of the runs reached {runs_by_state:?}");
    }
}

/// Long runs found these. A change to what the model draws makes them ordinary seeds.
#[test]
fn the_simulation_passes_the_seeds_that_once_failed() {
    for seed in [5_883, 52_753] {
        assert!(model::run(seed).0.contains("restored replica"));
    }
}

#[test]
fn a_seed_of_the_simulation_replays_exactly() {
    let runs = || (0..10).map(model::run).collect::<Vec<_>>();
    let first = runs();
    assert_eq!(first, runs());
    assert!(first.windows(2).all(|pair| pair[0].1 != pair[1].1), "the checksum tells no two runs apart");
}
