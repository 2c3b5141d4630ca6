//! What the guard does to an applier, and what it must not.

use ddlgate_client::AlterState::{Committed, Open};
use ddlgate_tests::*;
use mysql_async::{Conn, prelude::Queryable};

/// A -> B -> C with an orphan on C, whose crash the coordinator knows. No guard runs yet.
pub async fn orphan_on_c() -> (Chain, Gate, Process) {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let producer = gate.producer(&chain.primary, "").await;
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    gate.until_owed_by(&[]).await;
    (chain, gate, producer)
}

/// Waits until a guard has been through whole rounds since now, by making it report new positions.
async fn let_guards_go_round(chain: &Chain, gate: &Gate, first_id: u32) {
    for id in first_id..first_id + 8 {
        chain.primary.run(&format!("INSERT INTO d.u VALUES ({id})")).await;
        gate.until_read(&chain.primary).await;
        until("the guards to report", async || {
            let status = gate.status().await;
            status.tiers.iter().all(|tier| tier.checkpoint == status.stable_watermark)
        })
        .await;
    }
}

#[tokio::test]
async fn a_long_healthy_alter_is_left_alone() {
    let (mut chain, mut gate) = (Chain::start(3).await, Gate::start().await);
    let (producer, _guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    let alter = chain.begin_alter(Window::Copy).await;
    let threads = async |chain: &Chain| {
        let [_, c, d] = &chain.replicas[..] else { unreachable!() };
        [
            c.applier_thread().await,
            Chain::alter_workers(c).await,
            d.applier_thread().await,
            Chain::alter_workers(d).await,
        ]
    };
    let before = threads(&chain).await;

    // None of this is a crash of the ALTER's server.
    chain.primary.run("FLUSH LOCAL BINARY LOGS").await;
    drop(producer);
    gate.restart().await;
    let _producer = gate.producer(&chain.primary, "").await;
    gate.until_read(&chain.primary).await;
    assert_contains(
        &gate.run("report-crash --feed main --origin-server 2 --last-position 0-1-5"),
        &["no ALTER open", "OPEN"],
    );
    let_guards_go_round(&chain, &gate, 1).await;
    assert_eq!(gate.alter_states().await, [Open]);
    assert_eq!(threads(&chain).await, before);

    chain.unpause().await;
    assert!(alter.await.unwrap());
    chain.assert_healed().await;
    gate.until_read(&chain.primary).await;
    assert_eq!(gate.alter_states().await, [Committed]);
    assert_eq!(chain.replicas[1].applier_thread().await, before[0]);
}

#[tokio::test]
async fn a_live_alter_that_looks_like_the_orphan_is_left_alone() {
    let (mut chain, gate, _producer) = orphan_on_c().await;
    let second_try = chain.pause_alter_of("d.t", &ALTER.replace("d.t", " `d`.`t`"), Window::Copy).await;
    let b = &chain.replicas[0];
    chain.until_altering(b).await;
    let before = (b.applier_thread().await, Chain::alter_workers(b).await);

    let guard = gate.guard(b, "").await;
    guard.until_logged("abort done").await;
    // Not even while a backup's lock on another table makes the replica look stuck behind it.
    let mut backup = b.connect().await;
    backup.query_drop("LOCK TABLES d.u READ").await.unwrap();
    chain.primary.run("INSERT INTO d.u VALUES (0)").await;
    guard.until_logged("no orphan that the feed knows explains it").await;
    drop(backup);
    let_guards_go_round(&chain, &gate, 1).await;
    assert_eq!((b.applier_thread().await, Chain::alter_workers(b).await), before);

    chain.unpause().await;
    assert!(second_try.await.unwrap());
    chain.replicas[0].until_caught_up_with(&chain.primary).await;
    assert_eq!(chain.replicas[0].applier_thread().await, before.0);
}

/// A transaction on C that keeps a worker waiting for a row, which the guard does not interrupt. So a stop stays pending.
async fn hold_up_stops(chain: &Chain) -> Conn {
    let c = &chain.replicas[1];
    let mut blocker = c.connect().await;
    blocker.query_drop("SET sql_log_bin = 0; BEGIN; INSERT INTO d.u VALUES (1)").await.unwrap();
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    c.until_threads(1, "command = 'Slave_worker' AND state LIKE 'Write_rows%'").await;
    blocker
}

const BACKED_UP: &str = "state = 'Waiting for room in worker thread event queue'";
const STOPPING: &str = "info LIKE 'STOP SLAVE%'";

#[tokio::test]
async fn a_successor_starts_the_applier_that_a_dead_guard_stopped() {
    for stop_is_still_pending in [false, true] {
        let (chain, gate, _producer) = orphan_on_c().await;
        let (c, mut blocker) = (&chain.replicas[1], hold_up_stops(&chain).await);
        let mut guard = gate.guard(c, "").await;
        c.until_threads(1, STOPPING).await;
        guard.kill();

        if !stop_is_still_pending {
            blocker.query_drop("ROLLBACK").await.unwrap();
            until("the applier to stop", async || c.replication("Slave_SQL_Running").await == "No").await;
        }
        let successor = gate.guard(c, "").await;
        successor.until_logged("finish a release that was cut off").await;
        drop(blocker);
        chain.write_on().await;
        chain.assert_healed().await;
        gate.until_owed_by(&[]).await;
    }
}

#[tokio::test]
async fn a_guard_that_is_asked_to_stop_first_starts_the_applier_again() {
    let (chain, gate, _producer) = orphan_on_c().await;
    let (c, blocker) = (&chain.replicas[1], hold_up_stops(&chain).await);
    let mut guard = gate.guard(c, "").await;
    c.until_threads(1, STOPPING).await;
    guard.ask_to_stop();
    drop(blocker);
    assert!(guard.exit_status().await.success());
    chain.assert_healed().await;
}

#[tokio::test]
async fn an_applier_that_fails_during_the_stop_is_not_started() {
    let (chain, gate, _producer) = orphan_on_c().await;
    let (c, mut blocker) = (&chain.replicas[1], hold_up_stops(&chain).await);
    let guard = gate.guard(c, "").await;
    c.until_threads(1, STOPPING).await;
    blocker.query_drop("COMMIT").await.unwrap();
    guard.until_logged("abort done").await;
    assert_contains(&guard.log(), &["the applier failed by itself", "1062"]);
    assert_eq!([c.replication("Slave_SQL_Running").await, c.replication("Last_SQL_Errno").await], ["No", "1062"]);
}

#[tokio::test]
async fn an_applier_that_stopped_on_its_own_error_is_not_started() {
    let (chain, gate, _producer) = orphan_on_c().await;
    let c = &chain.replicas[1];
    c.run("SET sql_log_bin = 0; INSERT INTO d.u VALUES (1)").await;
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    until("the applier to fail", async || c.replication("Slave_SQL_Running").await == "No").await;
    // With the cause gone, a wrong start would succeed and show.
    c.run("SET sql_log_bin = 0; DELETE FROM d.u").await;

    gate.guard(c, "").await.until_logged("abort done").await;
    assert_eq!([c.replication("Slave_SQL_Running").await, c.replication("Last_SQL_Errno").await], ["No", "1062"]);
}

#[tokio::test]
async fn an_operators_stop_is_helped_through_and_not_undone() {
    let (chain, gate, _producer) = orphan_on_c().await;
    let c = &chain.replicas[1];
    chain.write_on().await;
    c.until_threads(1, BACKED_UP).await;
    let stop = c.spawn("STOP SLAVE SQL_THREAD").await;
    c.until_threads(1, STOPPING).await;

    gate.guard(c, "").await.until_logged("abort done").await;
    assert!(stop.await.unwrap());
    assert_eq!(c.replication("Slave_SQL_Running").await, "No");
    c.run("START SLAVE").await;
    chain.assert_healed().await;
}

#[tokio::test]
async fn a_relay_log_that_a_start_would_discard_is_kept() {
    let (mut chain, gate, _producer) = orphan_on_c().await;
    chain.write_on().await;
    let end = chain.primary.value("SELECT @@gtid_binlog_pos").await;
    until("C to receive it all", async || chain.replicas[1].replication("Gtid_IO_Pos").await == end).await;
    chain.replicas[0].kill();
    let c = &chain.replicas[1];
    c.run("STOP SLAVE IO_THREAD").await;

    let guard = gate.guard(c, "").await;
    guard.until_logged("would discard the relay log").await;
    c.run("START SLAVE IO_THREAD").await;
    c.until_caught_up_with(&chain.primary).await;
}

#[tokio::test]
async fn a_transaction_that_may_have_changed_a_myisam_table_is_not_interrupted() {
    let (mut chain, gate) = (Chain::start_with(2, &["--binlog-format=STATEMENT"]).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, "").await;
    chain.primary.run("CREATE TABLE d.m (n INT) ENGINE=MyISAM; CREATE TABLE d.big (b LONGTEXT)").await;
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    let backlog = format!("INSERT INTO big VALUES ('{}');", "x".repeat(50_000)).repeat(40);
    let mixed = "BEGIN; INSERT INTO u VALUES (1); INSERT INTO m VALUES (1); INSERT INTO t VALUES (3, 3); COMMIT";
    chain.primary.run(&format!("USE d; {mixed}; {backlog}")).await;
    let c = &chain.replicas[1];
    c.until_threads(1, BACKED_UP).await;
    Chain::until_stuck(c).await;

    let guard = gate.guard(c, "").await;
    guard.until_logged("changed twice").await;
    assert!(!guard.log().contains("going to"));
}

#[tokio::test]
async fn a_stop_that_hangs_behind_a_databases_lock_is_helped_through_whatever_the_servers_defaults() {
    let (chain, gate, _producer) = orphan_on_c().await;
    let c = &chain.replicas[1];
    c.run("SET GLOBAL sql_mode = 'EMPTY_STRING_IS_NULL', max_prepared_stmt_count = 0").await;
    chain.primary.run("ALTER DATABASE d COMMENT 'blocked'").await;
    chain.write_on().await;
    c.until_threads(1, "state = 'Waiting for schema metadata lock'").await;
    c.until_threads(1, BACKED_UP).await;
    let _guard = gate.guard(c, "").await;
    chain.assert_healed().await;
}

#[tokio::test]
async fn an_orphan_from_a_latin1_client_is_found() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let _agents = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    let mut reader = chain.primary.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.t").await.unwrap();
    let mut session = chain.primary.connect().await;
    session.query_drop("SET NAMES latin1").await.unwrap();
    tokio::spawn(async move { session.query_drop(&b"ALTER TABLE d.t COMMENT 'caf\xE9', ALGORITHM=COPY"[..]).await });
    chain.until_altering(&chain.replicas[1]).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    chain.write_on().await;
    chain.assert_healed().await;
}

#[tokio::test]
async fn an_observer_only_says_what_it_would_do() {
    let (chain, gate, _producer) = orphan_on_c().await;
    let c = &chain.replicas[1];
    let before = (c.applier_thread().await, Chain::alter_workers(c).await);
    let mut observer = gate.guard(c, "--observe").await;
    observer.until_logged("observing only; would stop and start the applier").await;
    let_guards_go_round(&chain, &gate, 1).await;
    assert_eq!((c.applier_thread().await, Chain::alter_workers(c).await), before);
    gate.until_owed_by(&["C"]).await;

    // It gets along with a real guard, whereas two real ones do not.
    let guard = gate.guard(c, "").await;
    gate.until_owed_by(&[]).await;
    let _second = gate.guard(c, "").await;
    assert_contains(&guard.failure().await, &["FENCED"]);
    assert!(observer.is_running());
}

#[tokio::test]
async fn it_waits_for_its_replica_and_names_what_is_wrong_at_the_start() {
    let (mut server, gate) = (MariaDb::new(&[]).await, Gate::start().await);
    gate.run("feed create main --dialect mariadb");
    server.shut_down().await;
    let guard = gate.spawn_guard(&server, "");
    guard.until_logged("no connection to").await;
    server.start().await;
    guard.until_logged("guarding the replica").await;

    let gate = Gate::start().await;
    for privilege in ["PROCESS", "CONNECTION ADMIN", "REPLICATION SLAVE ADMIN", "SLAVE MONITOR"] {
        server.run(&format!("REVOKE {privilege} ON *.* FROM guard")).await;
        assert_contains(&gate.spawn_guard(&server, "").failure().await, &[privilege]);
        server.run(&format!("GRANT {privilege} ON *.* TO guard")).await;
    }
    gate.run("feed create main --dialect mariadb");
    gate.run("tier create A --feed main");
    assert_contains(&gate.spawn_guard(&server, "").failure().await, &["is gated"]);
}
