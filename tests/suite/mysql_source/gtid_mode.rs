//! A source whose `gtid_mode` changes under a feed.

use super::*;

const TO_ON: [&str; 3] = ["OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];

async fn set_modes(server: &MariaDb, modes: &[&str]) {
    server.run("SET GLOBAL enforce_gtid_consistency = ON").await;
    for mode in modes {
        server.run(&format!("SET GLOBAL gtid_mode = {mode}")).await;
    }
}

async fn until_read_by_offsets(tailed: &Tailed) -> u64 {
    let end = tailed.source.end_of_last_file().await;
    until(&end, async || tailed.gate.status().await.producers[0].source_position == end).await;
    tailed.gate.status().await.stable_watermark
}

#[tokio::test]
async fn a_feed_that_began_without_gtids_goes_on_when_they_are_turned_on() {
    let mut replica = MariaDb::install_as(Flavor::MySql, &WITHOUT_GTIDS);
    replica.name = 'B';
    let (mut tailed, ()) = tokio::join!(Tailed::start(Log::MySqlWithoutGtids), replica.start());
    replica.create_agent_users().await;
    let link = format!("source_host = '127.0.0.1', source_port = {}, source_user = 'root'", tailed.source.port);
    replica.run(&format!("CHANGE REPLICATION SOURCE TO {link}; START REPLICA")).await;
    let (mut guard, tail) = (tailed.gate.guard(&replica, "").await, Process::spawn(&mut tailed.tail("live", "")));
    tailed.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (0)").await;
    tailed.catch_up("late", "").await;

    // As MySQL's manual has it, every reader passes each step before the next is taken.
    for (n, mode) in (1..).zip(TO_ON) {
        set_modes(&replica, &[mode]).await;
        set_modes(&tailed.source, &[mode]).await;
        tailed.run(&format!("INSERT INTO t VALUES ({n}); RENAME TABLE t TO u{n}, u{n} TO t")).await;
        let end = until_read_by_offsets(&tailed).await;
        until("the readers", async || tailed.checkpoint("live").await == end && tailed.checkpoint("B").await == end)
            .await;
    }
    tailed.producer.kill();
    tailed.run("ALTER TABLE t CHANGE a b INT; INSERT INTO t VALUES (4)").await;
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
    let end = until_read_by_offsets(&tailed).await;
    until("the readers", async || tailed.checkpoint("live").await == end && tailed.checkpoint("B").await == end).await;
    let all = ["insert t {a:0}", "insert t {a:1}", "insert t {a:2}", "insert t {a:3}", "insert t {b:4}"];
    assert_eq!(changes(&tail.log()), all);
    assert_contains(&tailed.gate.verified(&tailed.source).await, &["1 table match"]);
    assert!(guard.is_running());

    // The server withholds what a reader that stayed behind still needs.
    assert_contains(&Process::spawn(&mut tailed.tail("late", "")).failure().await, &["ON_PERMISSIVE"]);
    tailed.source.run("SET GLOBAL gtid_mode = ON_PERMISSIVE").await;
    assert_eq!(changes(&tailed.catch_up("late", "").await), all[1..]);
}

#[tokio::test]
async fn a_producer_that_was_stopped_while_gtids_were_turned_on_resumes() {
    let mut tailed = Tailed::start(Log::MySqlWithoutGtids).await;
    tailed.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (0)").await;
    tailed.catch_up("x", "").await;
    tailed.producer.kill();
    set_modes(&tailed.source, &TO_ON).await;
    tailed.run("ALTER TABLE t CHANGE a b INT; INSERT INTO t VALUES (1)").await;
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {b:1}"]);
}

#[tokio::test]
async fn a_feed_that_counts_by_gtids_stops_when_they_are_turned_off() {
    let Tailed { producer, source, gate } = Tailed::start(Log::MySql).await;
    gate.until_read(&source).await;
    set_modes(&source, &["ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF"]).await;
    source.run("CREATE DATABASE later").await;
    assert_contains(&producer.failure().await, &["gtid_mode", "start a new feed"]);
    assert_contains(&gate.spawn_producer(&source, "").failure().await, &["gtid_mode is not ON"]);
    assert_eq!(ddls(&gate).await.len(), 1);
}
