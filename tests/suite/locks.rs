//! DDL locks, and `ddlgate exec`.

use std::process::Command;

use ddlgate_client::{DdlLock, Dialect, FeedOptions, LockRequest, Reason, Statement};
use ddlgate_tests::*;
use mysql_async::{Conn, prelude::Queryable};
use serde_json::Value;

const RUNNING: &str = "info LIKE 'TRUNCATE%'";

async fn set_up() -> (Gate, MariaDb) {
    let (gate, server) = (Gate::start().await, MariaDb::new(&[]).await);
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    let admin = format!("CREATE USER admin IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON d.* TO admin");
    server.run(&format!("{admin}; CREATE DATABASE d; CREATE TABLE d.t (a INT); CREATE TABLE d.u (a INT)")).await;
    (gate, server)
}

fn exec(gate: &Gate, server: &MariaDb, flags: &str, sql: &str) -> Command {
    let mut command = gate.cli(&format!("exec --feed {FEED} --server {}/d {flags}", server.url("admin")));
    command.arg(sql).env("DDLGATE_PASSWORD", PASSWORD);
    command
}

/// While it lives, a TRUNCATE of `d.t` hangs in the server.
async fn reader_of_t(server: &MariaDb) -> Conn {
    let mut session = server.connect().await;
    session.query_drop("BEGIN; SELECT * FROM d.t").await.unwrap();
    session
}

async fn until_locks(gate: &Gate, count: usize) {
    until(&format!("{count} locks"), async || gate.client.locks(FEED).await.unwrap().len() == count).await;
}

async fn logged_truncates(server: &MariaDb) -> Vec<String> {
    let events = server.rows("SHOW BINLOG EVENTS").await;
    let texts = events.iter().map(|event| event.get::<String, _>("Info").unwrap());
    texts.filter_map(|text| Some(text.split_once("TRUNCATE ")?.1.to_owned())).collect()
}

async fn lock(gate: &Gate, sql: &str, request_id: &str) -> ddlgate_client::Result<Option<DdlLock>> {
    let mut request = LockRequest::new(Statement::new(sql).in_database("d"));
    request.request_id = request_id.into();
    gate.client.lock_ddl(FEED, &request, |_| {}).await
}

#[tokio::test]
async fn twenty_truncates_run_one_at_a_time_and_in_order_while_another_table_does_not_wait() {
    let (gate, server) = set_up().await;
    let _producer = gate.producer(&server, "--from earliest").await;
    gate.until_read(&server).await;
    let reader = reader_of_t(&server).await;
    let statements: Vec<String> = (0..20).map(|n| format!("/* {n} */ t")).collect();
    let mut execs = Vec::new();
    for statement in &statements {
        execs.push(Process::spawn(&mut exec(&gate, &server, "", &format!("TRUNCATE {statement}"))));
        until_locks(&gate, execs.len()).await;
    }
    execs[19].until_logged("waiting behind 19; first is").await;
    server.until_threads(1, RUNNING).await;

    let other = exec(&gate, &server, "--json", "ALTER TABLE u ADD b INT").output().unwrap();
    let other: Value = serde_json::from_slice(&other.stdout).unwrap();
    assert_eq!((&other["ran"], &other["tables"][0]["schema_version"]), (&true.into(), &"50".into()), "{other}");
    assert_eq!(server.threads(RUNNING).await.len(), 1);
    assert_contains(&gate.run("locks --feed main"), &["held", "TRUNCATE /* 0 */ t", "waiting", "TRUNCATE /* 19 */ t"]);

    reader.disconnect().await.unwrap();
    for exec in &mut execs {
        assert!(exec.exit_status().await.success(), "{}", exec.log());
    }
    assert_eq!(logged_truncates(&server).await, statements);
    until_locks(&gate, 0).await;
}

#[tokio::test]
async fn a_retry_does_not_run_twice_even_across_a_restart() {
    let (mut gate, server) = set_up().await;
    let run = |gate: &Gate, flags, sql| Process::spawn(&mut exec(gate, &server, flags, sql));
    assert!(run(&gate, "--request-id one", "TRUNCATE t").exit_status().await.success());
    gate.restart().await;
    let mut retry = run(&gate, "--request-id one", "TRUNCATE t");
    assert!(retry.exit_status().await.success());
    assert_contains(&retry.log(), &["has run before"]);
    assert_contains(&run(&gate, "--request-id one", "TRUNCATE u").failure().await, &["another statement"]);

    assert_contains(&run(&gate, "--request-id two", "TRUNCATE later").failure().await, &["error 1146"]);
    server.run("CREATE TABLE d.later (a INT)").await;
    assert!(run(&gate, "--request-id two", "TRUNCATE later").exit_status().await.success());

    // A holder that is killed frees the lock, and nobody knows whether its statement ran.
    let reader = reader_of_t(&server).await;
    let mut killed = run(&gate, "--request-id three", "TRUNCATE /* doubt */ t");
    server.until_threads(1, RUNNING).await;
    killed.kill();
    assert_contains(&run(&gate, "--request-id three", "TRUNCATE /* doubt */ t").failure().await, &["may or may not"]);
    assert_eq!(logged_truncates(&server).await, ["t", "later"]);
    drop(reader);

    let refusal = run(&gate, "", "CREATE USER x IDENTIFIED BY 'hunter2'").failure().await;
    assert!(refusal.contains("not a DDL") && !refusal.contains("hunter2"), "{refusal}");
}

#[tokio::test]
async fn a_stop_cancels_the_statement_and_a_holder_and_a_waiter_ride_out_a_restart() {
    let (mut gate, server) = set_up().await;
    let reader = reader_of_t(&server).await;
    let holder = Process::spawn(&mut exec(&gate, &server, "", "TRUNCATE /* cancelled */ t"));
    server.until_threads(1, RUNNING).await;
    let impatient = Process::spawn(&mut exec(&gate, &server, "--timeout 1", "TRUNCATE /* impatient */ t"));
    assert_contains(&impatient.failure().await, &["not granted in time", "did not run"]);
    let mut waiter = Process::spawn(&mut exec(&gate, &server, "", "TRUNCATE /* waiter */ t"));
    waiter.until_logged("waiting behind 1").await;

    gate.restart().await;
    until_locks(&gate, 2).await;
    assert!(gate.client.locks(FEED).await.unwrap().iter().all(|lock| lock.held == lock.sql.contains("cancelled")));
    holder.ask_to_stop();
    assert_contains(&holder.failure().await, &["error 1317"]);
    reader.disconnect().await.unwrap();
    assert!(waiter.exit_status().await.success(), "{}", waiter.log());
    assert_eq!(logged_truncates(&server).await, ["/* waiter */ t"]);
}

#[tokio::test]
async fn a_lock_lives_as_long_as_its_stream_and_the_queue_is_bounded() {
    let mut gate = Gate::start().await;
    assert_eq!(lock(&gate, "TRUNCATE t", "").await.unwrap_err().reason(), Some(Reason::FeedNotFound));
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Tidb)).await.unwrap();
    drop(lock(&gate, "TRUNCATE t", "r").await.unwrap());
    let again = lock(&gate, "TRUNCATE t", "r").await.unwrap().unwrap();
    assert!(again.grant().in_doubt);
    again.finish(true).await.unwrap();
    assert!(lock(&gate, "TRUNCATE t", "r").await.unwrap().is_none());
    until_locks(&gate, 0).await;

    let mut held = Vec::new();
    for n in 0..ddlgate_core::limits::LOCKS {
        held.push(lock(&gate, &format!("TRUNCATE t{n}"), "").await.unwrap().unwrap());
    }
    gate.client = gate.client.clone().with_patience(Default::default());
    assert_contains(&lock(&gate, "TRUNCATE u", "").await.unwrap_err().to_string(), &["queue of DDL locks is full"]);

    gate.server.ask_to_stop();
    held[0].lost().await;
    assert!(gate.server.exit_status().await.success());
}

#[tokio::test]
async fn the_reports_to_a_queue_grow_no_faster_than_the_queue() {
    const WAITERS: usize = 200;
    let gate = Gate::start().await;
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    let first = lock(&gate, "TRUNCATE t", "").await.unwrap();
    let take_turn = async |_| {
        let (request, mut reports) = (LockRequest::new(Statement::new("TRUNCATE d.t")), 0);
        gate.client.lock_ddl(FEED, &request, |_| reports += 1).await.unwrap();
        reports
    };
    let release = async {
        until_locks(&gate, 1 + WAITERS).await;
        drop(first);
    };
    let (reports, ()) = tokio::join!(futures_util::future::join_all((0..WAITERS).map(take_turn)), release);
    // A report of every departure would make 100 for each.
    assert!((WAITERS..10 * WAITERS).contains(&reports.iter().sum()), "{reports:?}");
}
