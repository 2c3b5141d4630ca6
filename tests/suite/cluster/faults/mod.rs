//! The simulation's workload and judge on three nodes in network namespaces, through kills, pauses and partitions.
//!
//! `CLUSTER_FAULTS=100` makes a long run. The seeds fix what is drawn, but not when a fault lands.

mod hosts;
mod ledger;
#[path = "../../../../server/core/tests/simulation/model/mod.rs"]
mod model;
mod remote;

use std::{
    collections::BTreeSet,
    env,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
};

use ddlgate_tests::*;

use self::{
    hosts::{FAULTS, Hosts},
    ledger::Ledger,
    remote::Nodes,
};

const WORLDS_AT_ONCE: u64 = 2;

/// Ends the workers, also if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_cluster_keeps_the_guarantees() {
    if !is_in_own_namespaces() {
        return;
    }
    let count = env::var("CLUSTER_FAULTS").map_or(FAULTS.len(), |text| text.parse().unwrap());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut hosts = runtime.block_on(Hosts::start());
    let (addresses, is_over, seeds) = (hosts.cluster.addresses.clone(), AtomicBool::new(false), AtomicU64::new(0));
    let ledger = Ledger::default();
    let run_worlds = || {
        let mut reached = BTreeSet::new();
        while !is_over.load(SeqCst) {
            let seed = seeds.fetch_add(1, SeqCst);
            reached.extend(model::run_on(seed, Box::new(Nodes::new(runtime.handle(), &addresses, seed))));
        }
        reached
    };
    let (reached, terms) = thread::scope(|scope| {
        let ending = SetOnDrop(&is_over);
        let worlds: Vec<_> = (0..WORLDS_AT_ONCE).map(|_| scope.spawn(run_worlds)).collect();
        let keeper = scope.spawn(|| runtime.block_on(ledger.keep(&addresses, &is_over)));
        let terms = runtime.block_on(async {
            let mut random = fastrand::Rng::with_seed(1);
            for fault in FAULTS.iter().cycle().take(count) {
                hosts.suffer(*fault, &mut random).await;
                ledger.until_it_grows().await;
                assert!(!keeper.is_finished() && !worlds.iter().any(|world| world.is_finished()), "after {fault:?}");
            }
            hosts.cluster.led(|_| true).await.term
        });
        drop(ending);
        (worlds.into_iter().flat_map(|world| world.join().unwrap()).collect::<BTreeSet<_>>(), terms)
    });
    assert!(reached.is_superset(&["unanswered call", "applied rows"].into()) && terms > 3, "{terms}, {reached:?}");
    println!("{count} faults, {terms} terms, {} seeds drained, {ledger}", seeds.load(SeqCst));
}
