//! The binlog producer, the replica guard and `tail`.

use ddlgate_tests::*;

use super::{KEEP_NOTHING, back_up, paste, repair, until_at, until_compacted};

async fn until_printed(tail: &Process, change: &str) {
    until(change, async || changes(&tail.log()).iter().any(|one| one == change)).await;
}

#[tokio::test]
async fn a_chain_heals_after_a_restore_and_with_all_history_compacted() {
    let (mut chain, mut gate) = (Chain::start(2).await, Gate::start_with(KEEP_NOTHING).await);
    let (mut producer, mut guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas[..1]).await);
    let backup = back_up(&gate);
    guards.push(gate.guard(&chain.replicas[1], "").await);
    chain.primary.run("USE d; RENAME TABLE t TO x, u TO t, x TO u; RENAME TABLE t TO x, u TO t, x TO u").await;
    gate.until_read(&chain.primary).await;
    until_compacted(&gate, gate.status().await.stable_watermark).await;

    gate.restore(&backup).await;
    chain.begin_alter(Window::Copy).await;
    gate.until_read(&chain.primary).await;
    until_compacted(&gate, gate.status().await.stable_watermark).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    chain.write_on().await;
    chain.assert_healed().await;

    // The aborts are owed once more, and find nothing to do.
    gate.restore(&backup).await;
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    gate.until_read(&chain.primary).await;
    gate.until_owed_by(&[]).await;
    until_at(&gate, "C", gate.status().await.stable_watermark).await;
    assert_eq!(guards[1].log().matches("stop and start the applier").count(), 1);
    assert!(producer.is_running() && guards.iter_mut().all(Process::is_running));
}

#[tokio::test]
async fn tail_goes_on_after_a_restore_and_a_new_one_begins_at_the_horizon() {
    let mut tailed = Tailed::start_at(Gate::start_with(KEEP_NOTHING).await, Log::MariaDb).await;
    let tail = Process::spawn(&mut tailed.tail("x", ""));
    until_at(&tailed.gate, "x", tailed.end().await).await;
    tailed.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)").await;
    until_at(&tailed.gate, "x", tailed.end().await).await;
    let backup = back_up(&tailed.gate);
    tailed.run("INSERT INTO t VALUES (2); RENAME TABLE t TO u; ALTER TABLE u CHANGE a b INT; TRUNCATE u").await;
    until_compacted(&tailed.gate, tailed.end().await).await;

    tailed.gate.restore(&backup).await;
    tailed.run("INSERT INTO u VALUES (3)").await;
    until_printed(&tail, "insert u {b:3}").await;
    assert_eq!(changes(&tail.log()), ["insert t {a:1}", "insert t {a:2}", "insert t {a:2}", "insert u {b:3}"]);

    let end = tailed.end().await;
    until_compacted(&tailed.gate, end).await;
    let new = Process::spawn(&mut tailed.tail("y", ""));
    new.until_logged(&format!("the new tier begins after {end}")).await;
    tailed.run("INSERT INTO u VALUES (4)").await;
    until_printed(&new, "insert u {b:4}").await;
    assert_eq!(changes(&new.log()).len(), 1);
    // It connects again after compaction has passed the place where it began.
    until_compacted(&tailed.gate, tailed.end().await).await;
    tailed.source.run("KILL USER producer; INSERT INTO d.u VALUES (41)").await;
    until_printed(&new, "insert u {b:41}").await;
    repair(&tailed.gate, "tier delete y");
    assert_contains(&new.failure().await, &["TIER_NOT_FOUND"]);

    // A feed that begins later would leave a gap.
    tail.signal("STOP");
    tailed.gate.run("feed delete main --reason test");
    tailed.run("INSERT INTO u VALUES (5)").await;
    assert_contains(&tailed.producer.log(), &["new incarnation"]);
    assert!(!tailed.producer.exit_status().await.success());
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
    tail.signal("CONT");
    assert_contains(&tail.failure().await, &["was made anew", "without the rows in between"]);
}

#[tokio::test]
async fn tail_waits_at_a_ddl_that_its_policy_holds() {
    let tailed = Tailed::start(Log::MariaDb).await;
    tailed.gate.run("tier create x --feed main");
    repair(&tailed.gate, "tier policy x --approval on");
    tailed.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1); TRUNCATE t; INSERT INTO t VALUES (2)").await;
    tailed.run("TRUNCATE t; INSERT INTO t VALUES (3)").await;
    for printed in [1, 0] {
        let mut tail = Process::spawn(&mut tailed.tail("x", ""));
        tail.until_logged("holds the DDL at 40").await;
        tail.ask_to_stop();
        assert!(tail.exit_status().await.success());
        assert_eq!(changes(&tail.log()).len(), printed);
    }

    let tail = Process::spawn(&mut tailed.tail("x", ""));
    tail.until_logged("holds the DDL at 40").await;
    paste(&tailed.gate, &tail.log(), "ddl approve");
    tail.until_logged("holds the DDL at 60").await;
    assert_eq!(changes(&tail.log()), ["insert t {a:2}"]);
    tail.signal("STOP");
    repair(&tailed.gate, "ddl skip 60 --tier x");
    repair(&tailed.gate, "feed compact");
    tail.signal("CONT");
    until_printed(&tail, "insert t {a:3}").await;

    until_at(&tailed.gate, "x", 70).await;
    let rewound = repair(&tailed.gate, "feed rewind --to 0-1-6");
    let reset = "`ddlgate tier reset x --feed main --reason checked`";
    for text in [rewound, tailed.gate.run("explain --feed main --tier x"), tail.failure().await] {
        assert_contains(&text, &[reset]);
    }
    paste(&tailed.gate, reset, "tier reset");
}

#[tokio::test]
async fn at_the_quota_the_producer_waits_until_tail_has_drained() {
    let tailed =
        Tailed::start_at(Gate::start_with(&["--quota", "200KiB", "--retention", "0s"]).await, Log::MariaDb).await;
    tailed.catch_up("x", "").await;
    let (padding, mut sql) = ("x".repeat(120_000), "CREATE TABLE t (a INT);".to_owned());
    for n in 0..6 {
        sql += &format!("TRUNCATE t /* {padding} */; INSERT INTO t VALUES ({n});");
    }
    // It finds them all at once.
    tailed.producer.signal("STOP");
    tailed.run(&sql).await;
    tailed.producer.signal("CONT");
    tailed.producer.until_logged("QUOTA_REACHED").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await).len(), 6);
}

#[tokio::test]
async fn tail_goes_on_once_the_tables_of_a_strange_ddl_are_named() {
    let mut tailed = Tailed::start(Log::MariaDb).await;
    tailed.run("CREATE TABLE t (a INT)").await;
    // No server has a DDL that the grammar is known to lack, so one is put between two transactions.
    let position = tailed.end().await + 5;
    tailed.producer.kill();
    let mut producer = tailed.gate.client.join_producer(FEED, "").await.unwrap();
    producer.register_ddl(position, &ddlgate_client::Statement::new("CREATE GADGET g")).await.unwrap();
    let token = producer.resume_token().to_owned();
    producer.advance_watermark(position, &token).await.unwrap();
    tailed.producer = tailed.gate.producer(&tailed.source, "--no-import").await;
    tailed.run("INSERT INTO t VALUES (1)").await;

    let log = Process::spawn(&mut tailed.tail("x", "--until-caught-up")).failure().await;
    paste(&tailed.gate, &log.replace("DB.TABLE", "d.g"), "ddl tables");
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:1}"]);
}
