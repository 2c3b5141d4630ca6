//! Each way in which real agents and servers get stuck shows in `status`, in `explain` and on the page.

use std::fs;

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

use super::{Onlooker, check_looks, scrape, value};

on_every_flavor!(a_replica_says_what_has_stopped_or_holds_it, a_guard_waits_for_its_feed_and_refuses_another_chain,);

async fn a_replica_says_what_has_stopped_or_holds_it(flavor: Flavor) {
    let (mut primary, mut replica, onlooker) =
        tokio::join!(MariaDb::new_as(flavor, &[]), named(flavor, 'B', &[]), Onlooker::start(&[]));
    replica.replicate_from(&primary).await;
    let gate = &onlooker.gate;
    let _producer = gate.producer(&primary, "").await;
    primary.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v VARCHAR(20) UNIQUE)").await;
    primary.run("INSERT INTO d.t VALUES (1, 'one')").await;
    let _guard = gate.guard(&replica, "").await;
    replica.until_caught_up_with(&primary).await;
    onlooker.until_well("B").await;

    replica.run("SET sql_log_bin = 0; INSERT INTO d.t VALUES (9, 'private')").await;
    primary.run("INSERT INTO d.t VALUES (2, 'private')").await;
    let shown = onlooker.until_shown("B", "Stopped", &["APPLIER_STOPPED", "error 1062 (a duplicate key)"]).await;
    assert!(!shown.contains("private") && onlooker.needs_person(), "{shown}");
    replica.run("SET sql_log_bin = 0; DELETE FROM d.t WHERE id = 9; START REPLICA").await;
    onlooker.until_well("B").await;

    for (thread, kind) in [("IO_THREAD", "RECEIVER_STOPPED"), ("SQL_THREAD", "APPLIER_STOPPED")] {
        replica.run(&format!("STOP REPLICA {thread}")).await;
        onlooker.until_shown("B", "Stopped", &[kind, "without an error"]).await;
        replica.run("START REPLICA").await;
    }

    // A source stops the receiver of a replica that has its own server id.
    let (own, of_source) = (replica.value("SELECT @@server_id").await, primary.value("SELECT @@server_id").await);
    replica.run(&format!("STOP REPLICA; SET GLOBAL server_id = {of_source}; START REPLICA")).await;
    onlooker.until_shown("B", "Stopped", &["RECEIVER_STOPPED", "has stopped with error", "Last_IO_Error"]).await;
    assert!(onlooker.needs_person());
    replica.run(&format!("STOP REPLICA; SET GLOBAL server_id = {own}; START REPLICA")).await;

    let mut reader = replica.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.t").await.unwrap();
    let (holder, kill) = (format!("connection {} (root@", reader.id()), format!("KILL {}", reader.id()));
    primary.run("ALTER TABLE d.t COMMENT 'private', ADD w INT").await;
    if flavor == Flavor::MySql {
        replica.run("SET sql_log_bin = 0; REVOKE PROCESS ON *.* FROM guard").await;
        reconnect_guard(&replica).await;
        onlooker.until_shown("B", "", &["APPLIER_BUSY", "GRANT PROCESS"]).await;
        replica.run("SET sql_log_bin = 0; GRANT PROCESS ON *.* TO guard").await;
        reconnect_guard(&replica).await;
    }
    let shown = onlooker.until_shown("B", "", &["LOCK_WAIT", "table metadata lock", &holder, &kill]).await;
    assert!(!shown.contains("private"), "{shown}");
    // MySQL does not always show the statement of a worker.
    assert!(flavor == Flavor::MySql || shown.contains("to alter `d`.`t`"), "{shown}");
    check_looks(&onlooker.browser, &format!("lock-{flavor:?}")).await;
    reader.query_drop("COMMIT").await.unwrap();
    onlooker.until_well("B").await;

    reader.query_drop("BEGIN; SELECT * FROM d.t WHERE id = 1 FOR UPDATE").await.unwrap();
    primary.run("UPDATE d.t SET w = 1 WHERE id = 1").await;
    onlooker.until_shown("B", "", &["LOCK_WAIT", "row lock", &holder]).await;
    reader.disconnect().await.unwrap();
    onlooker.until_well("B").await;

    let change = if flavor.is_mariadb() { "MASTER TO master_delay" } else { "REPLICATION SOURCE TO source_delay" };
    replica.run(&format!("STOP REPLICA; CHANGE {change} = 3600; START REPLICA")).await;
    primary.run("DELETE FROM d.t").await;
    onlooker.until_shown("B", "Delayed", &["DELAY", "delay of 3600 s"]).await;
    assert_eq!(value(&scrape(&onlooker.url).await, r#"delay_seconds{feed="main",tier="B"}"#), 3_600.0);
    assert!(!onlooker.needs_person());
    replica.run(&format!("STOP REPLICA; CHANGE {change} = 0; START REPLICA")).await;
    onlooker.until_well("B").await;

    primary.kill();
    onlooker.until_shown("B", "No source", &["SOURCE_UNREACHABLE", "RECEIVER_CONNECTING", "error 2003"]).await;
    replica.kill();
    let port = format!("no connection to 127.0.0.1:{}", replica.port);
    let shown = onlooker.until_shown("B", "Unreachable", &["REPLICA_UNREACHABLE", &port]).await;
    assert_contains(&shown, &["lag unknown"]);
}

/// A global privilege counts from the next connection.
async fn reconnect_guard(replica: &MariaDb) {
    for id in replica.threads("user = 'guard'").await {
        // A guard that has lost one connection may have closed the other by now.
        let _ = replica.try_rows(&format!("KILL {id}")).await;
    }
}

/// A new server with this name, and the id that goes with it.
async fn named(flavor: Flavor, name: char, flags: &[&str]) -> MariaDb {
    let mut server = MariaDb::install_as(flavor, flags);
    server.name = name;
    server.start().await;
    server.create_agent_users().await;
    server
}

async fn a_guard_waits_for_its_feed_and_refuses_another_chain(flavor: Flavor) {
    let (primary, replica, other, onlooker) =
        tokio::join!(named(flavor, 'A', &[]), named(flavor, 'B', &[]), named(flavor, 'X', &[]), Onlooker::start(&[]));
    let gate = &onlooker.gate;
    primary.run("CREATE DATABASE d").await;
    other.run("CREATE DATABASE x; CREATE DATABASE y; CREATE DATABASE z").await;
    replica.replicate_from(&other).await;
    replica.until_caught_up_with(&other).await;
    let mut guard = gate.spawn_guard(&replica, "");
    guard.until_logged("there is no feed \"main\"").await;
    assert!(gate.client.feeds().await.unwrap().is_empty());

    // Until the producer has reported, nothing tells whose log the feed follows.
    let (dialect, end) = (if flavor.is_mariadb() { "mariadb" } else { "mysql" }, primary.end_of_log().await);
    gate.run(&format!("feed create {FEED} --dialect {dialect} --initial-watermark {end}"));
    until("the guard's first round", async || gate.status().await.tiers.iter().any(|tier| !tier.server.is_empty()))
        .await;
    let _producer = gate.producer(&primary, "").await;
    onlooker.until_shown("B", "Other chain", &["OTHER_CHAIN", "does not follow the feed's source"]).await;
    assert!(onlooker.needs_person());
    assert_eq!(gate.status().await.tiers[0].checkpoint, 0);

    let forget = if flavor.is_mariadb() {
        "RESET MASTER; SET GLOBAL gtid_slave_pos = ''"
    } else {
        "RESET BINARY LOGS AND GTIDS"
    };
    replica.run(&format!("STOP REPLICA; RESET REPLICA ALL; {forget}")).await;
    replica.replicate_from(&primary).await;
    onlooker.until_well("B").await;
    assert!(guard.is_running());
}

#[tokio::test]
async fn offsets_in_the_log_of_a_mysql_relay_are_not_taken_for_the_feeds() {
    let server = |name| named(Flavor::MySql, name, &["--gtid-mode=OFF"]);
    let (a, b, c, onlooker) = tokio::join!(server('A'), server('B'), server('C'), Onlooker::start(&[]));
    b.run("FLUSH LOGS; FLUSH LOGS").await;
    for (replica, source) in [(&b, &a), (&c, &b)] {
        let end = source.end_of_log().await;
        let ((file, offset), port) = (end.split_once(':').unwrap(), source.port);
        let link = format!("source_host = '127.0.0.1', source_port = {port}, source_user = 'root'");
        let place = format!("source_log_file = '{file}', source_log_pos = {offset}");
        replica.run(&format!("CHANGE REPLICATION SOURCE TO {link}, {place}; START REPLICA")).await;
    }
    let gate = &onlooker.gate;
    let _agents = [gate.spawn_guard(&b, ""), gate.spawn_guard(&c, ""), gate.producer(&a, "").await];
    a.run("CREATE DATABASE d").await;
    gate.until_read(&a).await;
    onlooker.until_shown("B", "Current", &[]).await;
    onlooker.until_shown("C", "Other chain", &["OTHER_CHAIN", "needs GTIDs"]).await;
    assert_eq!(gate.status().await.tiers[1].checkpoint, 0);

    // The replica is idle, and its guard is heard all the same.
    let mut longest = 0.0;
    until("the guard to call again", async || {
        let silence = value(&scrape(&onlooker.url).await, r#"consumer_silence_seconds{feed="main",tier="B"}"#);
        longest = silence.max(longest);
        longest > 2.0 && silence < longest
    })
    .await;
}

#[tokio::test]
async fn an_agent_that_has_died_or_ended_leaves_no_tier_current_and_says_why_it_ended() {
    let (chain, onlooker) = tokio::join!(Chain::start(2), Onlooker::start(&[]));
    let (gate, [b, c]) = (&onlooker.gate, &chain.replicas[..]) else { panic!() };
    let mut producer = gate.producer(&chain.primary, "").await;
    let mut guards = gate.guards(&chain.replicas).await;
    onlooker.until_well("C").await;

    // What holds a relay is the cause for the tiers below it too.
    b.run("STOP SLAVE SQL_THREAD").await;
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    let is_explained = async || gate.run("explain --feed main --tier C").contains("Tier B, its guard: APPLIER_STOPPED");
    until("explain to name the relay", is_explained).await;
    b.run("START SLAVE").await;
    onlooker.until_well("C").await;

    guards[0].ask_to_stop();
    assert!(guards[0].exit_status().await.success());
    assert_contains(&onlooker.until_shown("B", "Exited", &["STOPPED", "told to stop"]).await, &["lag unknown"]);

    c.run("SET sql_log_bin = 0; ALTER USER guard ACCOUNT LOCK; KILL USER guard").await;
    assert_eq!(guards[1].exit_status().await.code(), Some(1));
    onlooker.until_shown("C", "Exited", &["EXITED", "error 4151"]).await;
    assert!(onlooker.needs_person());
    c.run("SET sql_log_bin = 0; ALTER USER guard ACCOUNT UNLOCK").await;
    guards = gate.guards(&chain.replicas).await;
    onlooker.until_shown("C", "Current", &["RESTARTED", "error 4151"]).await;

    producer.kill();
    guards[1].kill();
    let shown = onlooker.until_shown("B", "Unknown", &["SILENT", "stopped calling"]).await;
    assert!(shown.contains("lag unknown") && !shown.contains("no lag") && !shown.contains("Nothing waits"), "{shown}");
    onlooker.until_shown("C", "Silent", &["SILENT"]).await;
    assert!(onlooker.needs_person());
    check_looks(&onlooker.browser, "silent").await;
}

#[tokio::test]
async fn a_guard_outlives_a_lost_tmpdir() {
    let folder = tempfile::TempDir::new().unwrap();
    let (tmp, away) = (folder.path().join("tmp"), folder.path().join("away"));
    fs::create_dir(&tmp).unwrap();
    let flag = format!("--tmpdir={}", tmp.display());
    let flags = [flag.as_str()];
    let (primary, replica, onlooker) =
        tokio::join!(MariaDb::new(&[]), named(Flavor::MariaDb, 'B', &flags), Onlooker::start(&[]));
    replica.replicate_from(&primary).await;
    primary.run("CREATE DATABASE d").await;
    let _producer = onlooker.gate.producer(&primary, "").await;
    let mut guard = onlooker.gate.guard(&replica, "").await;

    fs::rename(&tmp, &away).unwrap();
    onlooker.until_shown("B", "Retrying", &["RETRYING", "tries again"]).await;
    fs::rename(&away, &tmp).unwrap();
    primary.run("CREATE DATABASE e").await;
    onlooker.until_well("B").await;
    assert!(guard.is_running());
}

#[tokio::test]
async fn the_exit_status_says_whether_a_restart_can_help() {
    let (gate, source) = tokio::join!(Gate::start(), MariaDb::new(&[]));
    let proxy = Proxy::before(&source);
    for (code, status) in [(1021, 75), (1045, 1)] {
        proxy.set_outage(Some(Outage { after_packets: 3, answer: error_packet(1, code, "#HY000") }));
        let words = format!("agent binlog --feed main --source {}?ssl-mode=DISABLED", proxy.url("producer"));
        let mut producer = Process::spawn(gate.cli(&words).env("DDLGATE_PASSWORD", PASSWORD));
        assert_eq!(producer.exit_status().await.code(), Some(status));
    }
}

#[tokio::test]
async fn tail_says_when_it_has_lost_its_source() {
    let (chain, onlooker) = tokio::join!(Chain::start(1), Onlooker::start(&[]));
    let (mut chain, gate) = (chain, &onlooker.gate);
    let _producer = gate.producer(&chain.primary, "").await;
    let words = format!("tail --feed main --tier rows --source {}", chain.replicas[0].url("producer"));
    let _tail = Process::spawn(gate.cli(&words).env("DDLGATE_PASSWORD", PASSWORD));
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    onlooker.until_well("rows").await;
    chain.replicas[0].kill();
    onlooker.until_shown("rows", "No source", &["SOURCE_UNREACHABLE"]).await;
    chain.replicas[0].start().await;
    onlooker.until_well("rows").await;
}

#[tokio::test]
async fn a_replica_without_a_source_and_a_tail_without_its_table_say_so() {
    let (chain, onlooker) = tokio::join!(Chain::start(1), Onlooker::start(&[]));
    let (gate, replica) = (&onlooker.gate, &chain.replicas[0]);
    let _agents = [gate.producer(&chain.primary, "").await, gate.guard(replica, "").await];
    replica.run("STOP SLAVE; RESET SLAVE ALL").await;
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    onlooker.until_shown("B", "Trouble", &["replicates from nothing"]).await;
    replica.replicate_from(&chain.primary).await;
    onlooker.until_well("B").await;

    let words = format!("tail --feed main --tier rows --include d.later --source {}", chain.primary.url("producer"));
    let _tail = Process::spawn(gate.cli(&words).env("DDLGATE_PASSWORD", PASSWORD));
    onlooker.until_shown("rows", "Trouble", &["names no table"]).await;
    chain.primary.run("CREATE TABLE d.later (id INT)").await;
    onlooker.until_well("rows").await;
}
