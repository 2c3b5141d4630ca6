//! Seeded workloads for the storage agent, while history is compacted at once and old backups are restored.
//!
//! `OPERATIONS_SEEDS` is how many run, and `OPERATIONS_FIRST_SEED` is where they begin.

use std::env;

use ddlgate_tests::{changefeed::*, *};
use fastrand::Rng;

use super::{KEEP_NOTHING, back_up, repair};
use crate::changefeed::{is_whole, skip_empty_files};

async fn follow(history: &History, target: &MariaDb) {
    let (mut gate, mut rng) = (Gate::start_with(KEEP_NOTHING).await, Rng::with_seed(history.seed));
    let (directory, steps) = (Directory::new(history.options.clone()), history.steps());
    history.seed_target(target).await;
    let spawn = |gate: &Gate| Process::spawn(directory.agent(gate, "lake", target).args(skip_empty_files(&steps)));
    // The first backup lacks even the feed.
    let (backup, mut highest) = (back_up(&gate), 0);
    let mut agent = spawn(&gate);
    let until_reached = async |gate: &Gate, agent: &mut Process, checkpoint: u64| {
        until(&format!("the tier to reach {checkpoint}"), async || {
            assert!(agent.is_running(), "the agent has ended");
            let status = gate.client.status(FEED).await;
            status.is_ok_and(|status| status.tiers.iter().any(|tier| tier.checkpoint + 1 >= checkpoint))
        })
        .await;
    };
    for (taken, step) in (1..).zip(&steps) {
        directory.take(step);
        match *step {
            Step::Checkpoint(checkpoint) if checkpoint >= highest => highest = checkpoint,
            _ => continue,
        }
        if !is_whole(steps.split_at(taken), &history.options) {
            continue;
        }
        if rng.u8(..4) > 0 {
            until_reached(&gate, &mut agent, highest).await;
            repair(&gate, "feed compact");
        }
        match rng.u8(..10) {
            0 | 1 => drop(back_up(&gate)),
            2 => gate.restore(&backup).await,
            3 => {
                agent.kill();
                agent = spawn(&gate);
            }
            _ => {}
        }
    }
    for _ in 0..2 {
        until_reached(&gate, &mut agent, highest).await;
        let differences = history.differences(highest, target).await;
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        gate.restore(&backup).await;
    }
}

#[tokio::test]
async fn the_target_ends_equal_to_the_upstream_despite_restores_and_compaction() {
    let setting = |name, default: u64| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (first, count) = (setting("OPERATIONS_FIRST_SEED", 0), setting("OPERATIONS_SEEDS", 2));
    let server = fast_server().await;
    for seed in first..first + count {
        let history = History::run(&server, seed, Options::draw(seed)).await;
        eprintln!("seed {seed}: {:?}", history.options);
        follow(&history, &server).await;
    }
}
