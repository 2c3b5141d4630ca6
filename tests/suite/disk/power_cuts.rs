//! `kill -9` keeps the page cache, and so cannot show a missing sync. A cut of the power does not.

use std::{collections::BTreeMap, env, fs, os::unix::fs::symlink, sync::Arc, time::Duration};

use ddlgate_tests::*;
use tempfile::TempDir;
use tokio::time::sleep;

use super::ledger::Ledger;
use crate::raw::Raw;

struct Disk(TempDir);

impl Disk {
    fn run(&self, verb: &str) {
        shell(&format!("'{}/loop-disk' {verb} '{}'", env!("CARGO_MANIFEST_DIR"), self.0.path().display()));
    }

    /// Returns whether it lost a write that was not synced, as it should.
    fn cut(&self) -> bool {
        let canary = self.0.path().join("mounted/canary");
        fs::write(&canary, "unsynced").unwrap();
        self.run("cut");
        let is_lost = fs::read(&canary).unwrap_or_default().is_empty();
        let _ = fs::remove_file(canary);
        is_lost
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.run("remove");
    }
}

/// What the server logs as something begins and as it ends, and the most milliseconds from the first to the cut.
type Moment = (&'static str, &'static str, u64);

const ANY: Moment = ("listening", "never", 300);
const STAGING: Moment = ("staging a change set", "the change set is staged", 2);
const CHECKPOINT: Moment = ("a checkpoint begins", "the checkpoint is done", 40);
const COMPACTION: Moment = ("compacting", "the compaction is done", 2);
const RECOVERY: Moment = ("opening the data directory", "the data directory is open", 150);
const DDLS_TO_COMPACT: u64 = 1_000;

/// Returns whether the kill came before the end of what had begun.
async fn kill_in(server: &mut Process, (begins, ends, within_ms): Moment, random: &mut fastrand::Rng) -> bool {
    let before = if [ANY, RECOVERY].iter().any(|moment| moment.0 == begins) { 0 } else { server.log().len() };
    for tries in 0.. {
        if server.log()[before..].contains(begins) {
            break;
        }
        assert!(tries < 60_000 && server.is_running(), "it never logged {begins:?}");
        sleep(Duration::from_millis(1)).await;
    }
    let delay = Duration::from_micros(random.u64(..within_ms * 1_000));
    if within_ms > 2 {
        sleep(delay).await
    } else {
        std::thread::sleep(delay)
    }
    server.kill();
    let log = server.log();
    log.rfind(begins) > log.rfind(ends)
}

#[tokio::test]
#[ignore = "it needs root; tests/power-cuts runs it"]
async fn acknowledged_writes_are_durable_and_change_sets_are_atomic() {
    let cuts: usize = env::var("POWER_CUTS").expect("tests/power-cuts sets it").parse().unwrap();
    let (disk, mut random) = (Arc::new(Disk(TempDir::new().unwrap())), fastrand::Rng::with_seed(1));
    disk.run("create");
    let mut gate = Gate::start_with(&["--log", "info,ddlgate_server=debug", "--retention", "forever"]).await;
    gate.server.kill();
    fs::remove_dir_all(gate.data_dir()).unwrap();
    symlink(disk.0.path().join("mounted"), gate.data_dir()).unwrap();
    gate.restart().await;
    let ledger = Ledger::create(&gate.client).await;

    let (mut hits, mut canaries, mut compacted) = (BTreeMap::<&str, usize>::new(), 0, 0);
    // `None`: the power goes while the server runs, and it has to notice.
    let moments = [Some(STAGING), Some(RECOVERY), Some(CHECKPOINT), Some(RECOVERY), None, Some(COMPACTION), Some(ANY)];
    for (cut, moment) in moments.into_iter().cycle().take(cuts).enumerate() {
        if moment == Some(RECOVERY) {
            gate.server = gate.spawn_server();
            *hits.entry(RECOVERY.0).or_default() += usize::from(kill_in(&mut gate.server, RECOVERY, &mut random).await);
            canaries += usize::from(disk.cut());
            continue;
        }
        if cut > 0 {
            gate.restart().await;
        }
        ledger.verify(&gate).await;
        gate.client.repair("large", "to save room").compact(0).await.unwrap();
        let (raw, large_steps) = (Raw::to(&gate), if moment == Some(COMPACTION) { 2 } else { u64::MAX });
        let cut = async {
            let Some(moment) = moment else {
                sleep(Duration::from_millis(random.u64(..ANY.2))).await;
                let disk = disk.clone();
                let is_lost = tokio::task::spawn_blocking(move || disk.cut()).await.unwrap();
                assert_eq!(gate.server.exit_status().await.code(), Some(1));
                assert_contains(&gate.server.log(), &["stopping, because the data directory"]);
                *hits.entry("running").or_default() += 1;
                return is_lost;
            };
            if moment == COMPACTION {
                until("history", async || ledger.small_ddls() > compacted + DDLS_TO_COMPACT).await;
                compacted = ledger.small_ddls();
                gate.client.repair("small", "a test").compact(0).await.unwrap();
            }
            *hits.entry(moment.0).or_default() += usize::from(kill_in(&mut gate.server, moment, &mut random).await);
            disk.cut()
        };
        canaries += usize::from(tokio::join!(cut, ledger.write(&raw, u64::MAX, large_steps)).0);
    }
    gate.restart().await;
    ledger.verify(&gate).await;

    println!("{cuts} cuts, {} acknowledged writes, {canaries} unsynced files lost", ledger.acknowledged.get());
    println!("cuts that came in the middle of: {hits:#?}");
    assert!(canaries > cuts / 2, "the cuts lose nothing, and so show nothing");
    assert!(cuts < 100 || hits.values().all(|count| *count >= 5));
}
