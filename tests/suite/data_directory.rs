//! What is acknowledged survives, and a directory that cannot be trusted is refused.

use std::{cell::RefCell, collections::BTreeSet, fs, path::Path};

use ddlgate_client::ConsumerName;
use ddlgate_tests::*;
use futures_util::future::join_all;

use crate::raw::{self, TIER, check, rows};

#[tokio::test]
async fn kill_9_among_concurrent_writers_loses_nothing_acknowledged_and_tears_no_call() {
    const WRITERS: u64 = 16;
    let mut gate = Gate::start().await;
    let acknowledged = RefCell::new(BTreeSet::new());
    // Every seventh call has enough keys to be staged.
    let keys_of = |call: u64| if call.is_multiple_of(7) { 4_000 } else { 3 };
    for round in 0..4 {
        let raw = raw::set_up(&gate).await;
        let write = async |writer: u64| {
            for call in (0..1_000).map(|n| round * 100_000 + n * WRITERS + writer + 1) {
                let keys = (0..keys_of(call)).map(|n| rows(&format!("{call}-{n:0230}"), call)).collect();
                if raw.check(check(keys, 0, Default::default())).await.is_err() {
                    return;
                }
                acknowledged.borrow_mut().insert(call);
            }
        };
        let enough = acknowledged.borrow().len() + 30 + 17 * round as usize;
        let kill = async {
            until("some writes", async || acknowledged.borrow().len() >= enough).await;
            gate.server.kill();
        };
        tokio::join!(join_all((0..WRITERS).map(write)), kill);
        gate.restart().await;
    }

    let mut counts = std::collections::BTreeMap::new();
    for key in gate.client.pending_keys(&ConsumerName::new(FEED, TIER), usize::MAX).await.unwrap() {
        let ddlgate_client::Key::Rows(rows) = key else { panic!("{key:?}") };
        *counts.entry(rows.first_position).or_insert(0) += 1;
    }
    assert!(acknowledged.borrow().iter().all(|call| counts.contains_key(call)));
    assert!(counts.iter().all(|(call, count)| *count == keys_of(*call)));
    assert!(counts.values().any(|count| *count > 3));
}

#[tokio::test]
async fn a_directory_in_use_is_refused() {
    let gate = Gate::start().await;
    assert_contains(&gate.spawn_server().failure().await, &["in use by another process"]);
    raw::set_up(&gate).await.register(1, "TRUNCATE t").await.unwrap();
}

/// A directory that has been through a restart, so that sled has a snapshot in it too.
async fn refusal_after(damage: impl FnOnce(&Path)) -> String {
    let mut gate = Gate::start().await;
    for position in 1..=2 {
        gate.restart().await;
        raw::set_up(&gate).await.register(position, "TRUNCATE t").await.unwrap();
    }
    gate.server.kill();
    damage(&gate.data_dir());
    // The first attempt must not leave something that the second takes for a new directory.
    gate.spawn_server().failure().await;
    gate.spawn_server().failure().await
}

fn files_in(directory: &Path) -> impl Iterator<Item = std::path::PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

#[tokio::test]
async fn a_directory_from_a_newer_release_is_refused() {
    let message =
        refusal_after(|directory| fs::write(directory.join("ddlgate.marker"), "format 999\nanything\n").unwrap());
    assert_contains(&message.await, &["newer release", "format 999", "upgrade"]);
}

#[tokio::test]
async fn a_directory_that_has_lost_its_contents_is_refused() {
    let losses: [fn(&Path); 6] = [
        |directory| {
            files_in(directory).filter(|file| !file.ends_with("conf")).for_each(|file| fs::remove_file(file).unwrap())
        },
        |directory| fs::remove_file(directory.join("db")).unwrap(),
        |directory| fs::write(directory.join("db"), "").unwrap(),
        |directory| fs::write(directory.join("db"), vec![0; 1 << 20]).unwrap(),
        |directory| files_in(directory).for_each(|file| fs::write(file, "").unwrap()),
        |directory| {
            files_in(directory)
                .filter(|file| !file.ends_with("ddlgate.marker"))
                .for_each(|file| fs::remove_file(file).unwrap())
        },
    ];
    for loss in losses {
        assert_contains(&refusal_after(loss).await, &["has lost its contents", "restore a backup"]);
    }
}
