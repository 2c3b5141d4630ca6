//! A disk that fills up or fails a sync ends the server with a message, and loses nothing that was acknowledged.

use std::{fs, time::Duration};

use ddlgate_client::{Client, Dialect, FeedOptions};
use ddlgate_tests::*;
use tokio::time::sleep;

use super::ledger::Ledger;
use crate::raw::{self, Raw};

async fn write_until_it_stops(gate: &mut Gate, ledger: &Ledger, cause: &str) {
    ledger.write(&Raw::to(gate), u64::MAX, u64::MAX).await;
    assert_eq!(gate.server.exit_status().await.code(), Some(1));
    assert_contains(&gate.server.log(), &["stopping, because the data directory", cause]);
}

#[tokio::test]
async fn a_full_disk_loses_nothing() {
    if !is_in_own_namespaces() {
        return;
    }
    let mut gate = Gate::start().await;
    gate.server.kill();
    let directory = gate.data_dir().display().to_string();
    let resize = |mib: u32| shell(&format!("mount -o remount,size={mib}m '{directory}'"));
    shell(&format!("mount -t tmpfs -o size=5m none '{directory}'"));
    assert_contains(&gate.spawn_server().failure().await, &["No space left", "the free space"]);

    resize(1_000);
    gate.restart().await;
    let ledger = Ledger::create(&gate.client).await;
    for spare_mib in [1, 5, 12] {
        let files = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap());
        let used: u64 = files.map(|file| std::os::unix::fs::MetadataExt::blocks(&file) * 512).sum();
        resize((used >> 20) as u32 + spare_mib);
        write_until_it_stops(&mut gate, &ledger, "No space left").await;
        // A start may fit or not, but must leave what the next one needs.
        let mut attempt = gate.spawn_server();
        until("its end or its start", async || !attempt.is_running() || attempt.log().contains("listening")).await;
        drop(attempt);
        resize(1_000);
        gate.restart().await;
        ledger.verify(&gate).await;
    }
    gate.server.kill();
    shell(&format!("umount '{directory}'"));
}

async fn restart_with_fault(gate: &mut Gate, file: &str, call: &str, fault: &str) {
    gate.server.ask_to_stop();
    gate.server.exit_status().await;
    gate.launcher = with_fault(&gate.data_dir().join(file), call, fault);
    gate.restart().await;
}

#[tokio::test]
async fn a_failed_sync_loses_nothing() {
    let mut gate = Gate::start().await;
    let ledger = Ledger::create(&gate.client).await;
    // The counts are of each thread's calls, and high enough for the start to pass.
    for (file, call, count) in [("journal.0", "fdatasync", 20), ("journal.1", "pwrite64", 9), ("db", "fdatasync", 12)] {
        restart_with_fault(&mut gate, file, call, &format!("error=EIO:when={count}")).await;
        write_until_it_stops(&mut gate, &ledger, "Input/output error").await;
        gate.launcher.clear();
        gate.restart().await;
        ledger.verify(&gate).await;
    }
}

/// A lone writer syncs on a thread of the runtime, which may be the one that reads the sockets.
#[tokio::test]
async fn a_sync_that_hangs_holds_up_no_read_of_another_feed() {
    let mut gate = Gate::start().await;
    raw::set_up(&gate).await;
    gate.client.create_feed("other", &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    restart_with_fault(&mut gate, "journal.0", "fdatasync", "delay_enter=8s:when=50").await;
    let raw = Raw::to(&gate);
    for watermark in 1..200 {
        let read_beside_it = async {
            sleep(Duration::from_secs(2)).await;
            Client::new([&gate.address]).unwrap().status("other").await.unwrap()
        };
        tokio::select! {
            biased;
            () = raw.advance(watermark) => {}
            status = read_beside_it => return assert_eq!(status.stable_watermark, 0),
        }
    }
    panic!("no read overtook the sync");
}
