//! Backups of a running server, and what follows a restore.

use std::{
    cell::Cell,
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use ddlgate_client::{Action, ConsumerName, Key, Reason, Rows, Statement, Table};
use ddlgate_tests::*;
use tempfile::TempDir;

fn spawn_restore(file: &Path, data_dir: &Path) -> Process {
    Process::spawn(program("ddlgate-server").arg("restore").arg(file).arg("--data-dir").arg(data_dir))
}

fn back_up(gate: &Gate, folder: &TempDir) -> PathBuf {
    let file = folder.path().join("backup");
    gate.run(&format!("backup {}", file.display()));
    file
}

/// Enough of these take a backup many pieces.
fn rows(table: u64, position: u64) -> Key {
    Rows::new(Table::new("d", format!("{table:0200}")), position, position).into()
}

async fn large_feed(tables: u64) -> Gate {
    let gate = Gate::start().await;
    gate.run("feed create main --dialect mysql --initial-watermark 0");
    gate.run("tier create lake --feed main");
    gate.client.join_producer(FEED, "").await.unwrap().advance_watermark(1 << 40, "").await.unwrap();
    let keys: Vec<Key> = (0..tables).map(|table| rows(table, 1)).collect();
    gate.client.unjoined_consumer(&ConsumerName::new(FEED, "lake")).check(&keys, 0).await.unwrap();
    gate
}

#[tokio::test]
async fn a_backup_that_is_read_slowly_among_writes_is_one_moment_of_the_feed() {
    const TABLES: u64 = 20_000;
    let (mut gate, folder) = (large_feed(TABLES).await, TempDir::new().unwrap());
    let name = ConsumerName::new(FEED, "lake");
    let mut consumer = gate.client.unjoined_consumer(&name);
    let (mut backup, mut bytes, steps) = (gate.client.backup().await.unwrap(), Vec::new(), Cell::new(0));
    while let Some(piece) = backup.next_piece().await.unwrap() {
        bytes.extend(piece);
        // Each call touches both ends of the feed's records.
        let step = steps.replace(steps.get() + 1);
        consumer.mark(&[rows(step, 1), rows(TABLES - 1 - step, 1)]).await.unwrap();
    }
    let file = folder.path().join("backup");
    fs::write(&file, bytes).unwrap();
    gate.restore(&file).await;

    let pending: BTreeSet<String> = (gate.client.pending_keys(&name, usize::MAX).await.unwrap().into_iter())
        .map(|key| if let Key::Rows(rows) = key { rows.table.name } else { panic!("{key:?}") })
        .collect();
    let steps_kept = (TABLES - pending.len() as u64) / 2;
    assert!(0 < steps_kept && steps_kept < steps.get(), "the backup did not overlap the writes");
    assert!(pending.into_iter().eq((steps_kept..TABLES - steps_kept).map(|table| format!("{table:0200}"))));
}

#[tokio::test]
async fn after_a_restore_agents_are_fenced_and_a_ddl_that_was_pending_is_in_doubt() {
    let (mut gate, folder) = (large_feed(0).await, TempDir::new().unwrap());
    let (at, name) = (1 << 41, ConsumerName::new(FEED, "lake"));
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    producer.register_ddl(at, &Statement::new("TRUNCATE d.t")).await.unwrap();
    producer.advance_watermark(at, "").await.unwrap();
    let file = back_up(&gate, &folder);
    let mut old = gate.client.join_consumer(&name).await.unwrap();
    old.check(&[Key::ddl(at)], at).await.unwrap();
    old.mark(&[Key::ddl(at)]).await.unwrap();

    gate.restore(&file).await;
    assert_eq!(old.check(&[], at).await.unwrap_err().reason(), Some(Reason::Fenced));
    assert_eq!(producer.advance_watermark(at + 1, "").await.unwrap_err().reason(), Some(Reason::Fenced));
    let mut new = gate.client.join_consumer(&name).await.unwrap();
    assert_ne!(new.incarnation(), old.incarnation());
    new.check(&[], at).await.unwrap();
    assert!(matches!(new.next_tasks(Duration::ZERO).await.unwrap()[0].action, Action::InDoubt(_)));
    assert_contains(&gate.run("audit --feed main"), &["Restore by ddlgate-server"]);
}

#[tokio::test]
async fn nothing_is_overwritten_and_a_bad_file_creates_nothing() {
    let (gate, folder) = (large_feed(10).await, TempDir::new().unwrap());
    let (file, new) = (back_up(&gate, &folder), folder.path().join("new"));
    let sound = fs::read(back_up(&gate, &folder)).unwrap();
    assert_eq!(gate.cli("backup -").output().unwrap().stdout, sound);
    assert_contains(&spawn_restore(&file, &gate.data_dir()).failure().await, &["in use"]);
    assert_contains(&spawn_restore(&file, folder.path()).failure().await, &["already holds", "never overwrites"]);

    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    let newer = [&b"ddlgate backup\nformat 999\n"[..], b"anything"].concat();
    for (bytes, message) in [
        (&sound[..sound.len() - 1], "cut short or damaged"),
        (&flipped, "cut short or damaged"),
        (&newer, "newer release"),
        (b"", "is no ddlgate backup"),
        (b"my notes", "is no ddlgate backup"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_contains(&spawn_restore(&file, &new).failure().await, &[message]);
        assert!(!new.exists());
    }
    let refused = gate.cli("backup").arg(&file).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&refused.stderr), &["is no ddlgate backup"]);
    assert_eq!(fs::read(&file).unwrap(), b"my notes");
}

#[tokio::test]
async fn no_server_starts_on_a_restore_that_was_killed_and_it_can_be_run_again() {
    let (mut gate, folder) = (large_feed(10_000).await, TempDir::new().unwrap());
    let (file, data_dir) = (back_up(&gate, &folder), gate.data_dir());
    gate.server.kill();
    fs::remove_dir_all(&data_dir).unwrap();
    let mut restore = spawn_restore(&file, &data_dir);
    until("the restore to write", async || fs::metadata(data_dir.join("db")).is_ok_and(|db| db.len() > 1 << 20)).await;
    restore.kill();
    assert_contains(&gate.spawn_server().failure().await, &["a restore that did not finish"]);

    assert!(spawn_restore(&file, &data_dir).exit_status().await.success());
    gate.restart().await;
    assert_eq!(gate.client.pending_keys(&ConsumerName::new(FEED, "lake"), usize::MAX).await.unwrap().len(), 10_000);
}
