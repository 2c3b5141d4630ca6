//! A deterministic simulation of the real core among producers, consumers, replicas and operators, under faults.
//!
//! `SIMULATION_SEEDS=A..B` runs other seeds, and so replays one exactly.

mod consumer;
mod database;
mod network;
mod operator;
mod producer;
mod replica;
mod target;
mod tier;
mod upstream;
mod world;

use std::{collections::BTreeMap, env, ops::Range, panic};

/// A run of many seeds that misses one of these proves nothing about it.
const STATES: &str = "WATERMARK, CONSUMER_BEHIND, EARLIER_DDL, EARLIER_ROWS, ABORT_OWED, OTHER_OWNER, APPROVAL_NEEDED, \
    PARTLY_SAFE, IN_DOUBT, COMPACTED, in doubt and done, finished early start, abort in a gated tier, stuck replica, \
    abort on a replica, restored replica, zombie consumer, zombie producer, late call, wrong crash report, named tables, \
    known schema, restart, restore, rewind, rebuilt tier";
const USUAL_SEEDS: Range<u64> = 0..500;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else { return USUAL_SEEDS };
    let (first, end) = text.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_simulation_breaks_no_guarantee() {
    let mut runs_by_state: BTreeMap<&str, u64> = STATES.split(", ").map(|state| (state, 0)).collect();
    for seed in seeds() {
        let Ok((reached, _)) = panic::catch_unwind(|| world::run(seed)) else {
            panic!("replay it with SIMULATION_SEEDS={seed}..{}", seed + 1);
        };
        reached.into_iter().for_each(|state| *runs_by_state.entry(state).or_default() += 1);
    }
    println!("runs that reached each state: {runs_by_state:#?}");
    if seeds().count() >= USUAL_SEEDS.count() {
        assert!(runs_by_state.values().all(|runs| *runs >= 10), "too few runs reached some state");
    }
}

#[test]
fn a_seed_of_the_simulation_replays_exactly() {
    assert_eq!(world::run(7), world::run(7));
    assert_ne!(world::run(7).1, world::run(8).1);
}
