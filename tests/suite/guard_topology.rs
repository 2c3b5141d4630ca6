//! The guard while its replica's place changes: other connections, a restore, a new source, and a rewind.

use std::{
    fs::File,
    process::{Command, Stdio},
};

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

use crate::guard::orphan_on_c;

/// A -> B -> C, where C has B as its connection `a`, and the other primary as `o`. The orphan is on C.
async fn orphan_beside_another_connection() -> (Chain, MariaDb, Gate, Process) {
    let (mut chain, gate) = (Chain::start_with(2, &["--slave-parallel-threads=8"]).await, Gate::start().await);
    let (other, c) = (MariaDb::new(&["--server-id=9", "--gtid-domain-id=5"]).await, &chain.replicas[1]);
    c.run("STOP SLAVE; RESET SLAVE ALL; SET GLOBAL slave_domain_parallel_threads = 4").await;
    for (name, port) in [("a", chain.replicas[0].port), ("o", other.port)] {
        let source = format!("master_host = '127.0.0.1', master_port = {port}, master_user = 'root'");
        c.run(&format!("CHANGE MASTER '{name}' TO {source}, master_use_gtid = slave_pos; START SLAVE '{name}'")).await;
    }
    other.run("CREATE DATABASE o; CREATE TABLE o.t (id INT PRIMARY KEY)").await;
    c.until_caught_up_with(&other).await;
    let producer = gate.producer(&chain.primary, "").await;
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    (chain, other, gate, producer)
}

#[tokio::test]
async fn a_release_leaves_the_other_connections_alone() {
    let (chain, other, gate, _producer) = orphan_beside_another_connection().await;
    let c = &chain.replicas[1];
    assert_contains(&gate.spawn_guard(c, "").failure().await, &["several", r#"--connection the one of ["a", "o"]"#]);
    assert_contains(&gate.spawn_guard(c, "--connection x").failure().await, &[r#"no connection "x""#]);

    // The other connection waits for a backup's lock, just as ours does for the orphan's.
    let mut backup = c.connect().await;
    backup.query_drop("LOCK TABLES o.t READ").await.unwrap();
    other.run("INSERT INTO o.t VALUES (1)").await;
    Chain::until_stuck(c).await;
    let appliers = c.applier_thread().await;
    chain.write_on().await;
    c.until_threads(1, "state = 'Waiting for room in worker thread event queue'").await;

    let guard = gate.guard(c, "--connection A").await;
    c.until_caught_up_with(&chain.primary).await;
    assert_contains(&guard.log(), &["interrupting a worker", "may be another connection's"]);
    drop(backup);
    c.until_caught_up_with(&other).await;
    assert_eq!(c.applier_thread().await.iter().filter(|thread| appliers.contains(thread)).count(), 1);

    // The other connection's transactions are no part of the tier's position.
    let end = chain.primary.end_of_log().await;
    until("C to report", async || gate.status().await.tiers[0].consumers[0].source_position == end).await;
}

#[tokio::test]
async fn a_connection_that_is_stuck_behind_the_same_orphan_goes_on_too() {
    let (chain, other, gate, _producer) = orphan_beside_another_connection().await;
    let c = &chain.replicas[1];
    other.run("SET sql_log_bin = 0; CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v INT)").await;
    other.run("INSERT INTO d.t VALUES (100, 0)").await;
    Chain::until_stuck(c).await;
    chain.write_on().await;
    c.until_threads(1, "state = 'Waiting for room in worker thread event queue'").await;

    let _guard = gate.guard(c, "--connection a").await;
    c.until_caught_up_with(&chain.primary).await;
    c.until_caught_up_with(&other).await;
    assert_eq!(c.value("SELECT COUNT(*) FROM d.t").await, "4");
}

fn client_program(name: &str, server: &MariaDb) -> Command {
    let mut command = Command::new(tool(name));
    command.args(["--no-defaults", "--user=root", "--host=127.0.0.1", &format!("--port={}", server.port)]);
    command
}

#[tokio::test]
async fn a_replica_that_is_restored_from_before_the_orphan_heals_again() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let backup = tempfile::NamedTempFile::new().unwrap();
    let mut dump = client_program("mariadb-dump", &chain.replicas[1]);
    dump.args("--single-transaction --master-data --gtid --add-drop-database --databases d".split(' '));
    assert!(dump.stdout(backup.reopen().unwrap()).status().unwrap().success());

    let (_producer, guard) = (gate.producer(&chain.primary, "").await, gate.guard(&chain.replicas[1], "").await);
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    chain.write_on().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;

    let c = &chain.replicas[1];
    let restore = async || {
        c.run("STOP SLAVE; RESET MASTER").await;
        let mut load = client_program("mariadb", c);
        load.arg("--init-command=SET sql_log_bin = 0").stdin(Stdio::from(File::open(backup.path()).unwrap()));
        assert!(load.status().unwrap().success());
        assert!(c.rows("SHOW COLUMNS FROM d.t LIKE 'e'").await.is_empty());
    };
    restore().await;
    gate.until_owed_by(&["C"]).await;
    c.run("START SLAVE").await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    assert_eq!(guard.log().matches("started the applier again").count(), 2);

    // Once more, while no guard sees the position go back.
    drop(guard);
    restore().await;
    c.run("START SLAVE").await;
    Chain::until_stuck(c).await;
    let _guard = gate.guard(c, "").await;
    chain.assert_healed().await;
}

#[tokio::test]
async fn a_guard_outlives_a_rewind_a_reset_and_a_new_source() {
    let (chain, gate, producer) = orphan_on_c().await;
    let c = &chain.replicas[1];
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    chain.until_caught_up().await;
    gate.until_read(&chain.primary).await;
    drop(producer);
    // An observer reports the position, and leaves the abort owed.
    let orphan = Chain::alter_workers(c).await;
    let observer = gate.guard(c, "--observe").await;
    observer.until_logged("would stop and start").await;
    gate.run("feed rewind --feed main --to 0-1-5 --reason test");
    observer.until_logged("the tier is held").await;

    let mut guard = gate.guard(c, "").await;
    guard.until_logged("`ddlgate tier reset C --feed main --reason checked`").await;
    gate.run("feed rewind --feed main --to 0-1-5 --reason test");
    guard.until_logged("new incarnation; joining again").await;
    until("the guard to join", async || guard.log().matches("guarding the replica").count() == 2).await;
    let _producer = gate.producer(&chain.primary, "").await;
    gate.until_read(&chain.primary).await;
    assert_eq!(Chain::alter_workers(c).await, orphan);

    gate.run("tier reset C --feed main --reason test");
    guard.until_logged("the tier was reset; joining again").await;
    guard.until_logged("abort done").await;
    assert!(Chain::alter_workers(c).await.is_empty());

    c.run("STOP SLAVE; RESET SLAVE ALL").await;
    c.replicate_from(&chain.primary).await;
    chain.primary.run("INSERT INTO d.t VALUES (3, 3)").await;
    until("C to report", async || gate.status().await.tiers[0].checkpoint == 70).await;
    until("C to name its source", async || gate.status().await.tiers[0].source_server == "1").await;
    assert!(guard.is_running());
}
