//! `ddlgate agent binlog`, on the logs that a real server writes.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use ddlgate_client::{
    AlterState::{Committed, Orphaned, RolledBack},
    Statement,
};
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

on_each_mariadb!(
    a_statement_comes_with_its_session,
    every_kind_of_transaction_moves_the_watermark_and_only_ddls_are_registered,
    the_ddl_of_a_create_select_goes_one_below_its_rows,
    it_waits_for_its_source_and_resumes_after_kill_9_whatever_from_says,
    a_ddl_that_failed_halfway_is_registered_as_what_it_did,
);

async fn ddls(gate: &Gate) -> Vec<(u64, Statement)> {
    let ddls = gate.client.ddls(FEED, 0).await.unwrap();
    ddls.into_iter().map(|ddl| (ddl.position, ddl.statement.unwrap().into())).collect()
}

async fn texts(gate: &Gate) -> Vec<String> {
    ddls(gate).await.into_iter().map(|(position, statement)| format!("{position} {}", statement.sql)).collect()
}

#[tokio::test]
async fn the_recorded_logs_give_one_rolled_back_one_committed_and_two_orphaned_alters() {
    let mut source = MariaDb::install(&[]);
    let mut index = String::new();
    for name in (1..=5).map(|n| format!("bin.00000{n}")) {
        let recorded = format!("{}/../client/agents/testdata/A-{name}", env!("CARGO_MANIFEST_DIR"));
        fs::write(source.data_dir().join(&name), fs::read(recorded).unwrap()).unwrap();
        index += &format!("./{name}\n");
    }
    fs::write(source.data_dir().join("bin.index"), index).unwrap();
    source.start().await;
    source.create_agent_users().await;

    let gate = Gate::start().await;
    let _producer = gate.producer(&source, "--from earliest").await;
    gate.until_read(&source).await;
    assert_eq!(gate.status().await.stable_watermark, 180);
    assert_eq!(gate.alter_states().await, [RolledBack, Committed, Orphaned, Orphaned]);
    assert_eq!(texts(&gate).await.last().unwrap(), "170 alter table d.t add column f int, algorithm=copy");
}

async fn a_statement_comes_with_its_session(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    let _producer = gate.producer(&source, "").await;
    source.run("CREATE DATABASE d").await;
    let mut session = source.connect().await;
    session
        .query_drop("USE d; SET sql_mode = 'ANSI,TRADITIONAL,TIME_ROUND_FRACTIONAL', time_zone = '+05:30'")
        .await
        .unwrap();
    session.query_drop(r#"SET timestamp = 1700000000.25; CREATE TABLE "名前" (a INT)"#).await.unwrap();
    session
        .query_drop(r#"INSERT INTO "名前" VALUES (1); ALTER TABLE "名前" ADD b DATETIME(6) DEFAULT NOW(6)"#)
        .await
        .unwrap();
    let sql_mode: String = session.query_first("SELECT @@sql_mode").await.unwrap().unwrap();
    source.run(b"SET NAMES latin1; CREATE TABLE d.caf\xE9 (a INT)").await;
    let mut session = source.connect().await;
    session.query_drop("SET NAMES gbk").await.unwrap();
    session.query_drop(&b"CREATE TABLE d.\xB1\xED (a INT)"[..]).await.unwrap();
    gate.until_read(&source).await;

    let mut expected = Statement::new(r#"ALTER TABLE "名前" ADD b DATETIME(6) DEFAULT NOW(6)"#).in_database("d");
    (expected.sql_mode, expected.time_zone, expected.source_position) = (sql_mode, "+05:30".into(), "0-1-5".into());
    expected.execute_time = Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1_700_000_000_250));
    expected.variables = ddls(&gate).await[2].1.variables.clone();
    assert_eq!(ddls(&gate).await[2], (50, expected));
    assert_eq!(texts(&gate).await[3..], ["60 CREATE TABLE d.café (a INT)", "70 CREATE TABLE d.表 (a INT)"]);
}

async fn every_kind_of_transaction_moves_the_watermark_and_only_ddls_are_registered(flavor: Flavor) {
    let variants: [&[&str]; 2] = [
        &["--log-bin-compress", "--log-bin-compress-min-len=10"],
        &["--binlog-format=STATEMENT", "--binlog-checksum=NONE"],
    ];
    for flags in variants {
        let (source, gate) = (MariaDb::new_as(flavor, flags).await, Gate::start_with(&["--log", "debug"]).await);
        let producer = gate.producer(&source, "--log debug").await;
        let rows = source.data_dir().join("rows.txt").display().to_string();
        fs::write(&rows, "7\tseven\n").unwrap();
        for sql in [
            "CREATE DATABASE d",
            "CREATE TABLE d.t (id INT AUTO_INCREMENT PRIMARY KEY, v LONGTEXT COMPRESSED)",
            "CREATE TABLE d.m (id INT) ENGINE=MyISAM",
            "SET @v = 'DROP TABLE d.t'; INSERT INTO d.t (v) VALUES (@v), (RAND())",
            "INSERT INTO d.m VALUES (1)",
            "BEGIN; UPDATE d.t SET v = 'a'; SAVEPOINT s; DELETE FROM d.t; ROLLBACK TO s; COMMIT",
            "XA START 'x'; DELETE FROM d.t; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x'",
            &format!("LOAD DATA INFILE '{rows}' INTO TABLE d.t"),
            "CREATE USER someone IDENTIFIED BY 'hunter2'; GRANT SELECT ON d.* TO someone; FLUSH PRIVILEGES",
            "SET gtid_domain_id = 3; CREATE INDEX i ON d.m (id)",
            "DROP DATABASE d",
        ] {
            source.run(sql).await;
        }
        gate.until_read(&source).await;
        let positions: Vec<u64> = ddls(&gate).await.iter().map(|(position, _)| *position).collect();
        assert_eq!(positions, [10, 20, 30, 140, 150], "{flags:?}");
        assert_eq!(gate.alter_states().await, [Committed]);
        assert_eq!(texts(&gate).await[4], "150 DROP DATABASE d");

        let stored = String::from_utf8_lossy(&fs::read(gate.data_dir().join("db")).unwrap()).into_owned();
        for text in [producer.log(), gate.server.log(), stored] {
            assert!(!text.contains("hunter2") && !text.contains(PASSWORD));
        }
    }
}

async fn the_ddl_of_a_create_select_goes_one_below_its_rows(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &["--max-allowed-packet=20M"]).await, Gate::start().await);
    let _producer = gate.producer(&source, "").await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t SELECT REPEAT('x', 19000000) AS v").await;
    // This event holds the row twice, and so is larger than any packet that the server takes.
    source.run("UPDATE d.t SET v = REPEAT('y', 19000000)").await;
    gate.until_read(&source).await;
    assert_eq!(ddls(&gate).await.iter().map(|(position, _)| *position).collect::<Vec<_>>(), [10, 19]);
}

async fn it_waits_for_its_source_and_resumes_after_kill_9_whatever_from_says(flavor: Flavor) {
    let (mut source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    source.shut_down().await;
    let producer = gate.spawn_producer(&source, "");
    producer.until_logged("no connection to").await;
    source.start().await;
    producer.until_logged("reading the binary log").await;

    // Even a feed that began on an empty log does not begin again at a later "now".
    drop(producer);
    source.run("CREATE DATABASE a").await;
    let mut producer = gate.producer(&source, "--from now").await;
    source.run("CREATE DATABASE b").await;
    source.run(&format!("KILL {}", source.threads("command = 'Binlog Dump'").await.iter().max().unwrap())).await;
    source.shut_down().await;
    source.start().await;
    source.run("CREATE DATABASE c").await;
    gate.until_read(&source).await;
    assert_eq!(texts(&gate).await, ["10 CREATE DATABASE a", "20 CREATE DATABASE b", "30 CREATE DATABASE c"]);

    producer.ask_to_stop();
    assert!(producer.exit_status().await.success());
}

#[tokio::test]
async fn from_says_where_a_new_feed_begins() {
    let source = MariaDb::new(&[]).await;
    source.run("CREATE DATABASE a; FLUSH LOCAL BINARY LOGS; CREATE DATABASE b; CREATE DATABASE c").await;
    until("the first file to go", async || {
        source.run("PURGE BINARY LOGS TO 'bin.000002'").await;
        source.rows("SHOW BINARY LOGS").await.len() == 1
    })
    .await;

    let cases = [("", "now", 0), ("", "earliest", 2), ("", "0-1-2", 1), ("--initial-watermark 0-1-2", "now", 1)];
    for (feed_made_by_hand, from, ddl_count) in cases {
        let gate = Gate::start().await;
        if !feed_made_by_hand.is_empty() {
            gate.run(&format!("feed create {FEED} --dialect mariadb {feed_made_by_hand}"));
        }
        let _producer = gate.producer(&source, &format!("--from {from}")).await;
        gate.until_read(&source).await;
        assert_eq!(ddls(&gate).await.len(), ddl_count, "{from}");
        assert_eq!(gate.status().await.initial_watermark, 30 - 10 * ddl_count as u64, "{from}");
    }

    let gate = Gate::start().await;
    assert_contains(&gate.spawn_producer(&source, "--from 0-1-9").failure().await, &["log ends at \"0-1-3\""]);
    assert_contains(
        &gate.spawn_producer(&source, "--from 0-1-0").failure().await,
        &["was purged", "begins after \"0-1-1\""],
    );
    assert_eq!(gate.client.feeds().await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_source_that_will_not_do_is_named() {
    let (source, gate) = (MariaDb::new(&[]).await, Gate::start().await);
    let wrong_password = format!("agent binlog --feed f --source {}", source.url("producer:wr0ng"));
    let log = Process::spawn(&mut gate.cli(&wrong_password)).failure().await;
    assert!(log.contains("check the user, the password") && !log.contains("wr0ng"), "{log}");

    // Two logs that are begun in one second start alike.
    let reset = "SET timestamp = 1700000000; RESET MASTER";
    source.run(reset).await;
    source.run("CREATE DATABASE d").await;
    let producer = gate.producer(&source, "").await;
    // For it to store where the file begins.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    drop(producer);
    source.run(reset).await;
    assert_contains(&gate.spawn_producer(&source, "").failure().await, &["lost transactions, was reset"]);

    let without_log = MariaDb::new(&["--skip-log-bin"]).await;
    assert_contains(&gate.spawn_producer(&without_log, "").failure().await, &["keeps no binary log"]);
}

async fn a_ddl_that_failed_halfway_is_registered_as_what_it_did(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    let _producer = gate.producer(&source, "").await;
    source
        .run("CREATE DATABASE d; USE d; CREATE TABLE t (a INT); CREATE TABLE u (a INT); CREATE TABLE w (a INT)")
        .await;
    for sql in
        ["CREATE OR REPLACE TABLE d.t (b INT, FOREIGN KEY (b) REFERENCES missing (b))", "DROP TABLE d.missing, d.u"]
    {
        assert!(!source.spawn(sql).await.await.unwrap(), "{sql}");
    }
    gate.until_read(&source).await;
    assert_eq!(ddls(&gate).await[4].1.sql, "DROP TABLE IF EXISTS d.t");
    assert_contains(&gate.verified(&source).await, &["1 table matches"]);
}
