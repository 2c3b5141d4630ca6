//! A real connector, with the settings and accidents that keep its topics from giving a right copy.

use ddlgate_tests::*;

use super::Stage;
use crate::copies::{
    judge::{self, Form},
    way::KEEPS_NULLS,
    writers::HARD_CASES,
};

const FORMAT: &str = "--format debezium";

#[tokio::test]
async fn what_a_connector_loses_holds_only_that_table_until_a_new_snapshot() {
    let stage = Stage::new(Flavor::MariaDb, &[]).await;
    let (Stage { gate, source, target, broker }, connect) = (&stage, Connect::start(&stage.broker).await);
    source.run("CREATE DATABASE d; CREATE TABLE d.defaults (id INT PRIMARY KEY, n INT DEFAULT 5)").await;
    for table in ["filled", "empty", "unsent", "large", "garbled", "xa"] {
        source.run(&format!("CREATE TABLE d.{table} (id INT PRIMARY KEY, body LONGTEXT)")).await;
    }
    source.run("INSERT INTO d.defaults VALUES (1, NULL); INSERT INTO d.filled VALUES (1, 'a')").await;
    source.run("INSERT INTO d.unsent VALUES (1, 'a'); INSERT INTO d.garbled VALUES (1, 'a')").await;
    // Only the source can tell an empty table from one that the connector leaves out.
    source.run("SET sql_log_bin = 0; GRANT SELECT ON d.* TO producer").await;
    let _producer = gate.producer(source, "").await;
    let mut agent = stage.apply("db.*", FORMAT);
    agent.until_logged("It waits for a topic").await;

    let lenient = ("errors.tolerance", "all");
    connect.add_source("db", source, &[lenient, ("table.exclude.list", "d.unsent")]).await;
    stage.until_equal(&["d.filled", "d.empty", "d.garbled"]).await;
    stage.until_held(&["d.defaults", "value.converter.replace.null.with.default=false"]).await;
    stage.until_held(&["d.unsent", "--connect"]).await;

    // The connector leaves out a record of more than 1 MiB, and sends the rows of an XA transaction that is rolled back.
    source.run("INSERT INTO d.large VALUES (1, 'a'), (2, REPEAT('b', 2000000)), (3, 'c')").await;
    let prepare = |id| format!("XA START 'x'; INSERT INTO d.xa VALUES ({id}, 'a'); XA END 'x'; XA PREPARE 'x'");
    source.run(&format!("{}; XA ROLLBACK 'x'", prepare(1))).await;
    let mut prepared = source.connect().await;
    mysql_async::prelude::Queryable::query_drop(&mut prepared, prepare(2)).await.unwrap();
    source.run("INSERT INTO d.filled VALUES (2, 'b')").await;
    stage.until_held(&["d.large", "the log has 3 of its rows", "the topics 2"]).await;
    stage.until_held(&["d.xa", "is prepared"]).await;
    stage.until_equal(&["d.filled"]).await;
    assert_eq!(target.value("SELECT (SELECT COUNT(*) FROM d.xa) + COUNT(*) FROM d.large").await, "0");
    mysql_async::prelude::Queryable::query_drop(&mut prepared, "XA COMMIT 'x'").await.unwrap();
    stage.until_equal(&["d.xa"]).await;

    let mut skipped = Vec::new();
    for partition in 0..3 {
        let offset = broker.send("db.d.garbled", partition, None, Some("{not JSON")).await;
        skipped.push(format!("db.d.garbled:{partition}:{offset}"));
    }
    source.run("INSERT INTO d.garbled VALUES (2, 'b'); RENAME TABLE d.filled TO d.moved").await;
    source.run("INSERT INTO d.moved VALUES (3, 'c')").await;
    stage.until_held(&["topic db.d.garbled, partition 1, offset", &format!("--skip-record {}", skipped[1])]).await;
    stage.until_equal(&["d.moved"]).await;
    agent.kill();
    let flags = format!("{FORMAT} --skip-record {}", skipped.join(","));
    let failure = stage.apply("db.*", &format!("{flags} --until-caught-up")).failure().await;
    assert_contains(&failure, &["it has not caught up", "d.large"]);
    stage.until_equal(&["d.garbled"]).await;

    source.run("DELETE FROM d.large WHERE id = 2").await;
    let mut agent = stage.apply("db.*", &flags);
    connect.remove("db").await;
    connect.add_source("db", source, &[&KEEPS_NULLS[..], &[lenient]].concat()).await;
    connect.snapshot_again("db").await;
    source.run("INSERT INTO d.empty VALUES (1, 'a')").await;
    stage.until_equal(&["d.large", "d.unsent", "d.empty"]).await;
    source.run("INSERT INTO d.defaults VALUES (2, NULL)").await;
    stage.until_equal(&["d.defaults"]).await;
    agent.kill();
    stage.catch_up("db.*", &flags).await;
}

#[tokio::test]
async fn records_older_than_the_feed_need_a_seeded_target_or_a_snapshot_that_is_finished() {
    let stage = Stage::new(Flavor::MySql, &["--gtid-mode=OFF"]).await;
    let (Stage { gate, source, target, broker }, mut connect) = (&stage, Connect::start(&stage.broker).await);
    let seed = "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1), (2)";
    source.run(seed).await;
    connect.add_source("db", source, &[]).await;
    source.run("INSERT INTO d.t VALUES (3)").await;
    let _producer = gate.producer(source, "").await;
    source.run("ALTER TABLE d.t ADD n INT; INSERT INTO d.t VALUES (4, 4)").await;
    let mut agent = stage.apply("db.*", FORMAT);
    stage.until_held(&["d.t", "no snapshot of it", "--no-snapshot"]).await;

    target.run("CREATE DATABASE s; CREATE TABLE s.t (id INT PRIMARY KEY); INSERT INTO s.t VALUES (1), (2), (3)").await;
    let mut seeded =
        stage.apply("db.*", &format!("{FORMAT} --tier seeded --route d=s --no-snapshot --until-caught-up"));
    assert!(seeded.exit_status().await.success(), "{}", seeded.log());
    assert_eq!(target.value("SELECT CONCAT(COUNT(*), ' ', SUM(n)) FROM s.t").await, "4 4");
    target.run("DROP DATABASE s").await;

    // Nothing takes back the rows that a killed snapshot has sent.
    connect.remove("db").await;
    let numbers =
        "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 199) SELECT 200 * a.i + b.i";
    source.run(&format!("CREATE TABLE d.many (id INT PRIMARY KEY); INSERT INTO d.many {numbers} FROM n a, n b")).await;
    let slow = [("snapshot.mode", "always"), ("max.batch.size", "100"), ("max.queue.size", "200")];
    tokio::select! {
        () = connect.add_source("db", source, &slow) => panic!("the snapshot is over too soon"),
        () = until("its first row", async || broker.partitions("db.d.many").await > 0 && !broker.records("db.d.many").await.is_empty()) => {}
    }
    connect.kill();
    let sent = broker.records("db.d.many").await.len();
    assert!(sent < 40_000, "the snapshot is over too soon");
    source.run("DELETE FROM d.many WHERE id % 100 > 0").await;
    connect.start_again().await;
    stage.until_equal(&["d.t", "d.many"]).await;
    source.run("UPDATE d.many SET id = id + 1").await;
    stage.until_equal(&["d.many"]).await;
    agent.kill();
    stage.catch_up("db.*", FORMAT).await;
}

#[tokio::test]
async fn settings_that_rule_out_a_copy_are_named() {
    let stage = Stage::new(Flavor::MariaDb11, &[]).await;
    let (Stage { gate, source, broker, .. }, connect) = (&stage, Connect::start(&stage.broker).await);
    let _producer = gate.producer(source, "").await;
    broker.create_topic("db.d.compacted", 1, &[("cleanup.policy", "compact")]).await;
    connect.add_source("db", source, &[]).await;
    let flattens = [("transforms", "flat"), ("transforms.flat.type", "io.debezium.transforms.ExtractNewRecordState")];
    connect.add_source("flat", source, &flattens).await;
    source
        .run("CREATE DATABASE d; USE d; CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE compacted LIKE t")
        .await;
    source.run("USE d; BEGIN; INSERT INTO t VALUES (1, 1); UPDATE t SET n = 2; UPDATE t SET n = 3; COMMIT").await;
    source.run("INSERT INTO d.compacted VALUES (1, 1)").await;

    let _agents = [stage.apply("db.*", FORMAT), stage.apply("flat.*", &format!("{FORMAT} --tier flat --route d=flat"))];
    stage.until_held(&["d.t is held", "binlog_legacy_event_pos"]).await;
    stage.until_held(&["db.d.compacted", "cleanup.policy=compact"]).await;
    stage.until_held(&["topic flat.d.t", "ExtractNewRecordState"]).await;
    let told = stage.apply("flat.*", &format!("{FORMAT} --tier told --connect {}/connectors/flat", connect.url));
    assert_contains(&told.failure().await, &["ExtractNewRecordState"]);
}

/// That shows that the judge of the seeds can fail.
#[tokio::test]
async fn the_jdbc_sink_ends_wrong_where_apply_ends_right() {
    let stage = Stage::new(Flavor::MariaDb, &[]).await;
    let (Stage { gate, source, .. }, other) = (&stage, MariaDb::new(&["--server-id=3"]));
    let (connect, other) = tokio::join!(Connect::start(&stage.broker), other);
    let _producer = gate.producer(source, "").await;
    connect.add_source("db", source, &[]).await;
    other.run("CREATE DATABASE hard").await;
    // It takes no table without a key.
    connect.add_jdbc_sink("sink", r"db\.hard\.(?!keyless).*", &other, "hard", &[]).await;
    let mut agent = stage.apply("db.*", FORMAT);
    source.run(HARD_CASES).await;
    stage.until_equal(&["hard.one", "hard.other", "hard.child", "hard.keyless"]).await;
    agent.kill();
    stage.catch_up("db.*", FORMAT).await;

    let has = async |sql: &str| other.try_rows(sql).await.is_ok_and(|rows| !rows.is_empty());
    until("the sink's last rows", async || {
        has("SELECT 1 FROM hard.one WHERE id = 13").await
            && has("SELECT 1 FROM hard.away WHERE id = 7").await
            && has("SELECT 1 FROM hard.child HAVING COUNT(*) = 4").await
    })
    .await;
    assert_eq!(connect.failure("sink").await, "");
    let (wanted, found) = (judge::read(source, Form::Bytes).await, judge::read(&other, Form::Bytes).await);
    for name in ["one", "other", "child"].map(|name| ("hard".to_string(), name.to_string())) {
        let [wanted, found] =
            [&wanted, &found].map(|tables| std::collections::BTreeSet::from_iter(&tables[&name].rows));
        assert_ne!(wanted, found, "{name:?}");
    }
}
