//! It goes on across a failover, and prints nothing of a history that is not the feed's.

use ddlgate_tests::*;

on_every_log!(mariadb, MariaDb: it_follows_a_failover_and_leaves_out_what_died_with_the_primary, a_lost_tail_stops_it_until_the_rewind_is_dealt_with);
on_every_log!(mysql_source, MySql: it_follows_a_failover_and_leaves_out_what_died_with_the_primary, a_lost_tail_stops_it_until_the_rewind_is_dealt_with);

/// A, which is the source, and its replica B.
async fn start(log: Log) -> (Tailed, MariaDb) {
    let mut source = log.server().await;
    source.shut_down().await;
    let mut replica = source.next_copy();
    tokio::join!(source.start(), replica.start());
    replica.replicate_from(&source).await;
    let gate = Gate::start().await;
    let producer = gate.producer(&source, &format!("--from earliest {}", or(&replica))).await;
    source
        .run("CREATE DATABASE d; CREATE TABLE d.t (a INT); INSERT INTO d.t VALUES (1); INSERT INTO d.t VALUES (2)")
        .await;
    replica.until_caught_up_with(&source).await;
    (Tailed { producer, source, gate }, replica)
}

fn or(other: &MariaDb) -> String {
    format!("--source {}", other.url("producer"))
}

fn inserts(values: &[u8]) -> Vec<String> {
    values.iter().map(|a| format!("insert t {{a:{a}}}")).collect()
}

async fn it_follows_a_failover_and_leaves_out_what_died_with_the_primary(log: Log) {
    let (mut tailed, b) = start(log).await;
    let end = tailed.end().await;
    tailed.gate.run(&format!("tier create early --feed {FEED} --initial-checkpoint {}", end - 10));
    let live = Process::spawn(&mut tailed.tail("live", &or(&b)));
    live.until_logged(r#"{"a":2}"#).await;
    tailed.catch_up("stays", "").await;
    tailed.catch_up("moves", "").await;

    // Only tail gets this row.
    tailed.producer.kill();
    b.run("STOP REPLICA; RESET REPLICA ALL").await;
    tailed.run("INSERT INTO t VALUES (-1)").await;
    live.until_logged("waiting for the feed's producer").await;
    tailed.source.kill();
    b.run("INSERT INTO d.t VALUES (3); ALTER TABLE d.t MODIFY a TINYINT UNSIGNED; INSERT INTO d.t VALUES (255)").await;
    tailed.producer = tailed.gate.producer(&tailed.source, &or(&b)).await;
    live.until_logged(r#"{"a":255}"#).await;
    assert_eq!(changes(&live.log()), inserts(&[1, 2, 3, 255]));

    // The old primary comes back with it, and is taken for the primary by some.
    tailed.source.start().await;
    tailed.run(&"INSERT INTO t VALUES (-2);".repeat(5)).await;
    tailed.source.run("SET GLOBAL read_only = ON").await;
    let said = Process::spawn(&mut tailed.tail("stays", "--until-caught-up")).failure().await;
    assert_contains(&said, &[&format!("before position {}", end + 10), "differs from the feed's", "old primary"]);
    assert_eq!(changes(&said), inserts(&[]));
    assert_eq!(changes(&tailed.catch_up("moves", &or(&b)).await), inserts(&[3, 255]));
    // This tier has only a number, and the last writer is not that of its next transaction.
    assert_eq!(changes(&tailed.catch_up("early", &or(&b)).await), inserts(&[2, 3, 255]));
}

async fn a_lost_tail_stops_it_until_the_rewind_is_dealt_with(log: Log) {
    let (mut tailed, b) = start(log).await;
    let (kept, kept_in_its_own_form) = (tailed.end().await, tailed.source.end_of_log().await);
    tailed.catch_up("behind", "").await;
    let past = Process::spawn(&mut tailed.tail("past", &or(&b)));
    b.run("STOP REPLICA; RESET REPLICA ALL").await;
    tailed.run("INSERT INTO t VALUES (3)").await;
    let lost = tailed.end().await;
    until("the lost row to be reported", async || tailed.checkpoint("past").await == lost).await;
    tailed.source.kill();
    b.run("INSERT INTO d.t VALUES (4); INSERT INTO d.t VALUES (5)").await;
    tailed.producer.exit_status().await;

    let said = Process::spawn(&mut tailed.tail("behind", &or(&b))).failure().await;
    assert!(said.contains("differs from the feed's") && changes(&said).is_empty(), "{said}");
    let behind = Process::spawn(&mut tailed.tail("behind", ""));
    behind.until_logged("no connection").await;
    tailed.gate.run(&format!("feed rewind --feed {FEED} --reason lost --to {kept_in_its_own_form}"));
    let (behind, past) = (behind.failure().await, past.failure().await);
    assert_contains(&behind, &[&format!("rewound to {kept}"), "start again"]);
    assert_contains(&past, &[&format!("rewound to {kept}"), "tier reset"]);
    assert_eq!((changes(&behind), changes(&past)), (inserts(&[]), inserts(&[1, 2, 3])));

    tailed.producer = tailed.gate.producer(&tailed.source, &or(&b)).await;
    tailed.gate.run(&format!("tier reset past --feed {FEED} --reason checked"));
    for tier in ["behind", "past"] {
        assert_eq!(changes(&tailed.catch_up(tier, &or(&b)).await), inserts(&[4, 5]));
    }
}

#[tokio::test]
async fn it_leaves_a_replica_that_has_stopped_for_a_server_that_goes_on() {
    let (tailed, b) = start(Log::MariaDb).await;
    let tail = Process::spawn(&mut tailed.tail_of(&b, "x", &format!("--log info {}", or(&tailed.source))));
    tail.until_logged(r#"{"a":2}"#).await;
    assert_contains(&tail.log(), &[&format!(":{}", b.port)]);
    b.run("STOP REPLICA").await;
    tailed.run("INSERT INTO t VALUES (3)").await;
    tail.until_logged(r#"{"a":3}"#).await;
    assert_eq!(changes(&tail.log()), inserts(&[1, 2, 3]));
}

#[tokio::test]
async fn mysql_source_without_gtids_is_read_on_one_server_only() {
    let (tailed, other) = tokio::join!(Tailed::start(Log::MySqlWithoutGtids), Log::MySqlWithoutGtids.server());
    tailed.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)").await;
    tailed.end().await;
    other
        .run("CREATE DATABASE d CHARACTER SET utf8mb4; USE d; CREATE TABLE t (a INT); INSERT INTO t VALUES (2), (3)")
        .await;
    assert_contains(&Process::spawn(&mut tailed.tail("x", &or(&other))).failure().await, &["give one --source"]);
    let said = Process::spawn(&mut tailed.tail_of(&other, "x", "")).failure().await;
    assert!(said.contains("another server") && changes(&said).is_empty(), "{said}");
}
