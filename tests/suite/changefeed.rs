//! `ddlgate agent storage` against the test producer.
//!
//! `CHANGEFEED_SEEDS` is how many workloads run, and `CHANGEFEED_FIRST_SEED` is where they begin.

use std::{
    collections::{BTreeMap, HashSet},
    env,
    time::Duration,
};

use ddlgate_tests::{changefeed::*, *};
use fastrand::Rng;
use futures_util::FutureExt;
use mysql_async::{Conn, prelude::Queryable};

use crate::changefeed_producer::RENAME_AND_BACK;

/// One tier's agent and target.
struct Tier<'a> {
    target: &'a MariaDb,
    agent: Process,
}

impl<'a> Tier<'a> {
    fn start(gate: &Gate, directory: &Directory, target: &'a MariaDb, flags: &[String]) -> Self {
        let mut agent = directory.agent(gate, &Self::name_of(target), target);
        Self { target, agent: Process::spawn(agent.args(flags)) }
    }

    fn name_of(target: &MariaDb) -> String {
        format!("port-{}", target.port)
    }

    /// Whether it has applied everything below the checkpoint.
    async fn has_reached(&mut self, gate: &Gate, checkpoint: u64) -> bool {
        assert!(self.agent.is_running(), "the agent has ended");
        let (name, status) = (Self::name_of(self.target), gate.client.status(FEED).await);
        status
            .is_ok_and(|status| status.tiers.iter().any(|tier| tier.tier == name && tier.checkpoint + 1 >= checkpoint))
    }

    async fn until_reached(&mut self, gate: &Gate, checkpoint: u64) {
        until(&format!("the tier to reach {checkpoint}"), async || self.has_reached(gate, checkpoint).await).await;
    }

    /// Lets it send that many statements, so that a kill lands amid its work however busy the machine is.
    async fn let_work(&mut self, gate: &Gate, checkpoint: u64, statements: u64) {
        let mut session = self.target.connect().await;
        let goal = statements_of_others(&mut session).await + statements;
        until(&format!("the tier to work towards {checkpoint}"), async || {
            for _ in 0..10 {
                if statements_of_others(&mut session).await >= goal {
                    return true;
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            self.has_reached(gate, checkpoint).await
        })
        .await;
        session.disconnect().await.unwrap();
    }
}

async fn statements_of_others(session: &mut Conn) -> u64 {
    let of =
        |scope| format!("(SELECT variable_value FROM information_schema.{scope} WHERE variable_name = 'QUESTIONS')");
    let sql = format!("SELECT CAST({} - {} AS UNSIGNED)", of("global_status"), of("session_status"));
    session.query_first(sql).await.unwrap().unwrap()
}

#[tokio::test]
async fn rename_and_back_across_scan_rounds_completes() {
    let (target, gate, directory) = (fast_server().await, Gate::start().await, Directory::new(Options::default()));
    let mut tier = Tier::start(&gate, &directory, &target, &[]);
    for (write, checkpoint) in RENAME_AND_BACK.iter().zip([31, 51]) {
        write(&directory);
        tier.until_reached(&gate, checkpoint).await;
    }
    assert_eq!(target.value("SELECT GROUP_CONCAT(id) FROM d.a").await, "7");
    assert_eq!(target.rows("SHOW TABLES FROM d").await.len(), 1);
}

async fn assert_equal(history: &History, checkpoint: u64, target: &MariaDb) {
    let differences = history.differences(checkpoint, target).await;
    assert!(differences.is_empty(), "below the checkpoint {checkpoint}:\n{}", differences.join("\n"));
}

/// Each file's last contents.
fn files(steps: &[Step]) -> BTreeMap<&str, &[u8]> {
    let writes = steps.iter().filter_map(|step| match step {
        Step::Write { path, bytes } if !path.ends_with(".index") => Some((path.as_str(), &bytes[..])),
        _ => None,
    });
    writes.collect()
}

/// A crash can leave an empty file for good, and only an operator can tell that from a damaged one.
pub fn skip_empty_files(steps: &[Step]) -> Vec<String> {
    files(steps).iter().filter(|(_, bytes)| bytes.is_empty()).map(|(path, _)| format!("--skip-file={path}")).collect()
}

/// A table's folder with each line of its data files. canal-json's lines come without what differs in a replay.
fn lines(steps: &[Step]) -> Vec<(&str, String)> {
    let mut all = Vec::new();
    for (path, bytes) in files(steps).into_iter().filter(|(path, _)| path.contains("/CDC")) {
        // The version is the first long number.
        let table = path.split("/47").next().unwrap();
        for line in String::from_utf8_lossy(bytes).lines().filter(|line| !line.starts_with("ticdc-meta")) {
            let parts =
                line.split_once(r#","ts":"#).and_then(|(head, rest)| Some([head, rest.split_once(r#","old":"#)?.1]));
            all.push((table, parts.map_or(line.into(), |parts| parts.concat())));
        }
    }
    all
}

/// Without commit-ts, the first part of a replay can hold its table until the rest has come.
fn is_amid_replay(taken: &[Step], later: &[Step]) -> bool {
    let (mut seen, mut replayed) = (HashSet::new(), HashSet::new());
    for line in lines(taken) {
        replayed.extend(seen.replace(line).map(|(table, _)| table));
    }
    lines(later).iter().any(|line| replayed.contains(line.0) && seen.contains(line))
}

/// Whether a tier can reach the last checkpoint that was taken. Each file so far must be as it will stay. One without
/// commit-ts cannot be seen to lie above the checkpoint, so it needs its schema file too. After a switch of commit-ts,
/// files may wait for a later checkpoint.
pub fn is_whole((taken, later): (&[Step], &[Step]), options: &Options) -> bool {
    let has_commit_ts = options.commit_ts;
    if (options.switches_commit_ts && !later.is_empty()) || (!has_commit_ts && is_amid_replay(taken, later)) {
        return false;
    }
    let so_far = files(taken);
    files(later).iter().all(|(path, bytes)| match (so_far.get(path), path.split_once("/meta/schema_")) {
        (Some(now), _) => now == bytes,
        (None, Some((table, name))) if !has_commit_ts => {
            let folder = format!("{table}/{}/", name.split('_').next().unwrap());
            !so_far.keys().any(|path| path.starts_with(&folder))
        }
        (None, _) => true,
    })
}

/// Reveals the directory to agents that follow it. They and the coordinator are killed along the way.
async fn follow(history: &History, directory: &Directory, targets: &[MariaDb]) {
    let (mut gate, mut rng) = (Gate::start().await, Rng::with_seed(history.seed));
    let mut tiers = Vec::new();
    for target in targets {
        history.seed_target(target).await;
    }
    let (steps, mut highest) = (history.steps(), 0);
    let mut flags = skip_empty_files(&steps);
    for (taken, step) in (1..).zip(&steps) {
        // The second tier begins later, with a backlog.
        if tiers.is_empty() || (tiers.len() < targets.len() && rng.u8(..100) == 0) {
            tiers.push(Tier::start(&gate, directory, &targets[tiers.len()], &flags));
        }
        directory.take(step);
        match *step {
            Step::Checkpoint(checkpoint) if checkpoint >= highest => highest = checkpoint,
            _ => {
                // Some rounds then find the directory between two checkpoints.
                tokio::time::sleep(Duration::from_millis(rng.u64(..2) * rng.u64(..8))).await;
                continue;
            }
        }
        // A file that is half written holds its table.
        if !is_whole(steps.split_at(taken), &history.options) {
            if history.options.switches_commit_ts {
                // Time for a few rounds, and sometimes a kill amid them.
                tokio::time::sleep(Duration::from_millis(rng.u64(..200))).await;
                if rng.u8(..100) < 20 {
                    tiers[0].agent.kill();
                    tiers[0] = Tier::start(&gate, directory, &targets[0], &flags);
                }
            }
            continue;
        }
        let at = rng.usize(..tiers.len());
        let tier = &mut tiers[at];
        while rng.u8(..100) < 35 {
            tier.let_work(&gate, highest, rng.u64(1..40)).await;
            let victims = rng.u8(..6);
            if victims > 0 {
                tier.agent.kill();
            }
            if victims < 2 {
                gate.restart().await;
            }
            if victims > 0 {
                *tier = Tier::start(&gate, directory, tier.target, &flags);
            }
        }
        if rng.u8(..100) < 40 {
            tier.until_reached(&gate, highest).await;
            // Only commit-ts make the target a snapshot of the upstream.
            if history.options.commit_ts {
                assert_equal(history, highest, tier.target).await;
            }
        }
    }
    // Half of the time the agent that has seen the directory grow finishes the job.
    if rng.bool() {
        tiers[0].until_reached(&gate, highest).await;
    }
    tiers.clear();
    flags.push("--until-caught-up".into());
    for target in targets {
        let mut tier = Tier::start(&gate, directory, target, &flags);
        assert!(tier.agent.exit_status().await.success());
        assert_equal(history, highest, target).await;
    }
}

#[tokio::test]
async fn seeded_workloads_end_equal_to_the_upstream_despite_kills() {
    let setting = |name, default: u64| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (first, count) = (setting("CHANGEFEED_FIRST_SEED", 0), setting("CHANGEFEED_SEEDS", 8));
    let (a, b) = tokio::join!(fast_server(), fast_server());
    let (servers, mut failed) = ([a, b], Vec::new());
    for seed in first..first + count {
        // The history holds all that is needed of the upstream, so its server can then be a target.
        let history = History::run(&servers[0], seed, Options::draw(seed)).await;
        let directory = Directory::new(history.options.clone());
        let targets = if seed % 5 == 0 { &servers[..] } else { &servers[..1] };
        if std::panic::AssertUnwindSafe(follow(&history, &directory, targets)).catch_unwind().await.is_err() {
            eprintln!(
                "seed {seed} failed with {:?}\nIts files are in {}. Run it again with\n  \
                 CHANGEFEED_FIRST_SEED={seed} CHANGEFEED_SEEDS=1 tests/run seeded_workloads\n",
                history.options,
                directory.keep().display()
            );
            failed.push(seed);
        }
        eprintln!("seed {seed} is done, and {} have failed", failed.len());
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
