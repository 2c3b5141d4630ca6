//! `ResolvePosition` places the transactions of real logs between their DDLs.

use std::{num::NonZeroUsize, time::Duration};

use ddlgate_client::{
    Client, ConsumerName, Key, PositionCache, Reason, Rows, Table, Verdict, proto::ResolvePositionResponse,
};
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use serde_json::Value;

const OTHER: &str = "11111111-2222-3333-4444-555555555555";

/// Runs statements in `d` on MariaDB, and gives the GTID of the last.
async fn gtid_of(server: &MariaDb, domain: u32, sql: &str) -> String {
    let mut session = server.connect().await;
    session.query_drop(format!("USE d; SET gtid_domain_id = {domain}; {sql}")).await.unwrap();
    session.query_first("SELECT @@last_gtid").await.unwrap().unwrap()
}

/// The columns that `d.t` has for the rows of an interval.
async fn columns_in(gate: &Gate, interval: &ResolvePositionResponse) -> String {
    let schema = gate.client.schema(FEED, &Table::new("d", "t"), interval.position - 1).await.unwrap();
    Vec::from_iter(schema.columns.into_iter().map(|column| column.name)).join(",")
}

async fn columns_for(gate: &Gate, transaction: &str) -> String {
    columns_in(gate, &gate.client.resolve_position(FEED, transaction).await.unwrap()).await
}

async fn assert_refused(gate: &Gate, transaction: &str, reason: Reason, cause: &str) {
    let refusal = gate.client.resolve_position(FEED, transaction).await.unwrap_err();
    assert_eq!(refusal.reason(), Some(reason), "{transaction}: {refusal}");
    assert_contains(&refusal.to_string(), &[cause]);
}

fn cache(capacity: usize) -> PositionCache {
    PositionCache::new(FEED, NonZeroUsize::new(capacity).unwrap())
}

#[tokio::test]
async fn mariadb_domains_are_placed_across_a_failover_and_a_lost_transaction_is_refused() {
    let (mut chain, gate) = (Chain::start(1).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, &(chain.standbys() + "--auto-rewind")).await;
    let mut rows = Vec::new();
    // Each DDL is in another domain than some of the rows on either side of it. The first runs in two phases.
    for (domain, sql, columns) in [
        (1, "INSERT INTO t (id) VALUES (10)", "id,v"),
        (0, "INSERT INTO t (id) VALUES (11)", "id,v"),
        (2, "ALTER TABLE t ADD a INT", "id,v"),
        (1, "INSERT INTO t (id) VALUES (12)", "id,v,a"),
        (0, "SET binlog_alter_two_phase = OFF; ALTER TABLE t ADD b INT", "id,v,a"),
        (1, "INSERT INTO t (id) VALUES (13)", "id,v,a,b"),
    ] {
        rows.push((gtid_of(&chain.primary, domain, sql).await, columns));
        chain.until_caught_up().await;
    }
    chain.replicas[0].run("STOP SLAVE IO_THREAD").await;
    let lost = gtid_of(&chain.primary, 1, "INSERT INTO t (id) VALUES (14)").await;
    gate.until_read(&chain.primary).await;
    let mut cache = cache(8);
    assert_eq!(columns_in(&gate, cache.resolve(&gate.client, &lost).await.unwrap()).await, "id,v,a,b");

    chain.primary.kill();
    let _old = chain.promote().await;
    for (domain, sql, columns) in [
        (1, "INSERT INTO t (id) VALUES (15)", "id,v,a,b"),
        (1, "INSERT INTO t (id) VALUES (16)", "id,v,a,b"),
        (0, "ALTER TABLE t DROP a", "id,v,a,b"),
        (1, "INSERT INTO t (id) VALUES (17)", "id,v,b"),
        (3, "DROP TABLE t; CREATE TABLE t SELECT 1 AS fresh", "fresh"),
    ] {
        rows.push((gtid_of(&chain.primary, domain, sql).await, columns));
    }
    gate.until_read(&chain.primary).await;
    // The newest is asked for first, and its answer shows the cache that the feed was rewound.
    for (gtid, columns) in rows.iter().rev() {
        let interval = gate.client.resolve_position(FEED, gtid).await.unwrap();
        assert_eq!(columns_in(&gate, &interval).await, *columns, "{gtid}");
        assert_eq!(*cache.resolve(&gate.client, gtid).await.unwrap(), interval, "{gtid}");
    }
    assert_eq!(cache.resolve(&gate.client, &lost).await.unwrap_err().reason(), Some(Reason::PositionUnknown));
    assert_refused(&gate, &lost, Reason::PositionUnknown, "a failover lost it").await;
    assert_refused(&gate, "0-1-4", Reason::PositionUnknown, "is older than the feed, which begins at 40").await;
    assert_refused(&gate, "1-2-900", Reason::NotStable, "ask again").await;
    assert_refused(&gate, "bin.000001:400", Reason::InvalidField, "give the transaction's GTID").await;
    assert_refused(&gate, "0-1-5,1-1-1", Reason::InvalidField, "one transaction").await;

    let around = format!("ddl around --feed {FEED} {}", rows[3].0);
    assert_contains(&gate.run(&around), &["ALTER TABLE t ADD a INT", "ALTER TABLE t ADD b INT"]);
    let json: Value = serde_json::from_str(&gate.run(&format!("{around} --json"))).unwrap();
    assert_eq!([&json["position"], &json["previous_ddl"]["source_position"]], ["81", "2-1-2"]);
}

#[tokio::test]
async fn mysql_servers_and_tags_are_placed_across_a_failover_and_their_rows_wait_for_the_ddl_before() {
    let (mut chain, gate) = (Chain::start_as(Flavor::MySql, 1, &[]).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, &chain.standbys()).await;
    gate.run(&format!("tier create x --feed {FEED} --initial-checkpoint 40"));
    let first = chain.primary.value("SELECT @@server_uuid").await;
    let second = chain.replicas[0].value("SELECT @@server_uuid").await;
    let run = async |server: &MariaDb, gtid: &str, sql: &str| {
        server.run(&format!("USE d; SET gtid_next = '{gtid}'; {sql}")).await;
    };
    run(&chain.primary, "AUTOMATIC", "INSERT INTO t (id) VALUES (10)").await;
    run(&chain.primary, &format!("{OTHER}:9"), "INSERT INTO t (id) VALUES (11)").await;
    run(&chain.primary, "AUTOMATIC:admin", "ALTER TABLE t ADD a INT").await;
    run(&chain.primary, &format!("{OTHER}:7"), "INSERT INTO t (id) VALUES (12)").await;
    run(&chain.primary, "AUTOMATIC:admin", "INSERT INTO t (id) VALUES (13)").await;
    chain.until_caught_up().await;
    chain.primary.kill();
    let _old = chain.promote().await;
    let sql = "INSERT INTO t (id) VALUES (14); ALTER TABLE t ADD b INT; INSERT INTO t (id) VALUES (15)";
    run(&chain.primary, "AUTOMATIC", sql).await;
    gate.until_read(&chain.primary).await;

    for (gtid, columns) in [
        (format!("{first}:5"), "id,v"),
        (format!("{OTHER}:9"), "id,v"),
        (format!("{OTHER}:7"), "id,v,a"),
        (format!("{first}:admin:2"), "id,v,a"),
        (format!("{second}:1"), "id,v,a"),
        (format!("{second}:3"), "id,v,a,b"),
    ] {
        assert_eq!(columns_for(&gate, &gtid).await, columns, "{gtid}");
    }
    assert_refused(&gate, &format!("{OTHER}:8"), Reason::NotStable, "another source's").await;
    assert_refused(&gate, "0-1-5", Reason::InvalidField, "is no MySQL GTID").await;

    let interval = gate.client.resolve_position(FEED, &format!("{second}:1")).await.unwrap();
    let (previous, next) = (interval.previous_ddl.unwrap().position, interval.next_ddl.unwrap().position);
    assert_eq!((previous, interval.position, next), (70, 71, 110));
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "x")).await.unwrap();
    let keys = [Key::Rows(Rows::new(Table::new("d", "t"), 71, 71)), Key::ddl(previous)];
    let decisions = consumer.check(&keys, 71).await.unwrap();
    assert_eq!([decisions[0].verdict, decisions[1].verdict], [Verdict::Wait, Verdict::Safe]);
    consumer.mark(&keys[1..]).await.unwrap();
    let decision = consumer.check(&keys[..1], 71).await.unwrap().remove(0);
    assert_eq!((decision.verdict, decision.clear_through), (Verdict::Safe, next));
}

#[tokio::test]
async fn offsets_are_placed_on_a_mysql_without_gtids_and_a_cache_answers_for_its_intervals() {
    let tailed = Tailed::start(Log::MySqlWithoutGtids).await;
    let (gate, mut offsets) = (&tailed.gate, Vec::new());
    for sql in ["CREATE TABLE t (id INT)", "FLUSH BINARY LOGS", "ALTER TABLE t ADD a INT", "ALTER TABLE t ADD b INT"] {
        tailed.run(&format!("{sql}; INSERT INTO t (id) VALUES (1)")).await;
        let end = tailed.source.end_of_log().await;
        let file = end.split_once(':').unwrap().0;
        let events = tailed.source.rows(&format!("SHOW BINLOG EVENTS IN '{file}'")).await;
        let rows = events.iter().rfind(|event| event.get::<String, _>("Event_type").unwrap() == "Write_rows").unwrap();
        offsets.push(format!("{file}:{}", rows.get::<u32, _>("Pos").unwrap()));
    }
    tailed.end().await;
    for (offset, columns) in offsets.iter().zip(["id", "id", "id,a", "id,a,b"]) {
        assert_eq!(columns_for(gate, offset).await, columns, "{offset}");
    }
    assert_refused(gate, &format!("{OTHER}:7"), Reason::InvalidField, "give FILE:OFFSET").await;
    assert_refused(gate, "other.000001:400", Reason::InvalidField, "give FILE:OFFSET").await;

    let (mut cache, mut stopped) = (cache(2), Gate::start().await);
    stopped.server.kill();
    let nobody: Client = stopped.client.clone().with_patience(Duration::ZERO);
    for n in [2, 0, 3] {
        cache.resolve(&gate.client, &offsets[n]).await.unwrap();
    }
    assert_eq!(columns_in(gate, cache.resolve(&nobody, &offsets[1]).await.unwrap()).await, "id");
    assert!(cache.resolve(&nobody, &offsets[2]).await.is_err());
    cache.set_incarnation("another");
    assert!(cache.resolve(&nobody, &offsets[1]).await.is_err());

    let through = gate.client.resolve_position(FEED, &offsets[3]).await.unwrap().previous_ddl.unwrap().position;
    gate.run(&format!("feed compact --feed {FEED} --reason test --through {through}"));
    assert_refused(gate, &offsets[2], Reason::Compacted, "drop it as a replay").await;
    assert_eq!(columns_for(gate, &offsets[3]).await, "id,a,b");
}

#[tokio::test]
async fn a_feed_without_anchors_places_what_follows_the_start_of_its_new_producer() {
    let (source, gate) = (Log::MariaDb.server().await, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT); INSERT INTO d.t VALUES (1)").await;
    gate.run(&format!("feed create {FEED} --dialect mariadb"));
    let mut earlier = gate.client.join_producer(FEED, "").await.unwrap();
    earlier.register_ddl(20, &ddlgate_client::Statement::new("CREATE TABLE d.t (id INT)")).await.unwrap();
    earlier.advance_watermark_to(30, "at=0-1-3", "0-1-3").await.unwrap();
    assert_refused(&gate, "0-1-3", Reason::NotStable, "upgrade one of an earlier release").await;
    earlier.anchor(30, "no position".into());
    assert!(!earlier.has_many_anchors());
    earlier.anchor(40, "0-1-4,".repeat(200_000));
    assert!(earlier.has_many_anchors());
    assert_eq!(earlier.advance_watermark(30, "").await.unwrap_err().reason(), Some(Reason::InvalidField));

    let _producer = gate.producer(&source, "").await;
    until("the first anchor, on an idle source", async || {
        gate.client.resolve_position(FEED, "0-1-3").await.unwrap_err().reason() != Some(Reason::NotStable)
    })
    .await;
    assert_refused(&gate, "0-1-3", Reason::PositionUnknown, "was read by an earlier release").await;
    let gtid = gtid_of(&source, 1, "INSERT INTO t VALUES (2)").await;
    gate.until_read(&source).await;
    assert_eq!(columns_for(&gate, &gtid).await, "id");
}

#[tokio::test]
async fn rows_lie_on_their_own_side_of_a_gap_that_no_statement_marks() {
    let tailed = Tailed::start(Log::MariaDb).await;
    let before = gtid_of(&tailed.source, 1, "CREATE TABLE t (id INT); INSERT INTO t VALUES (1)").await;
    tailed.end().await;
    let unlogged = "SET sql_log_bin = 0; ALTER TABLE t ADD a INT; SET sql_log_bin = 1; INSERT INTO t VALUES (2, 2)";
    let after = gtid_of(&tailed.source, 2, unlogged).await;
    let (gate, gap) = (&tailed.gate, tailed.end().await / 10 * 10 - 1);
    let resolve = async |gtid| gate.client.resolve_position(FEED, gtid).await.unwrap();
    assert_eq!(resolve(&before).await.next_ddl.unwrap().position, gap);
    assert_eq!(resolve(&after).await.previous_ddl.unwrap().position, gap);
}
