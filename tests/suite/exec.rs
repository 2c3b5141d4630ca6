//! What `ddlgate exec` does before and after it runs a statement. `locks` has its turn in the queue.

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

fn exec(gate: &Gate, server: &MariaDb, flags: &str, sql: &str) -> Process {
    Process::spawn(gate.cli(&format!("exec --feed {FEED} --server {}/d {flags}", server.url("root"))).arg(sql))
}

async fn has_column(server: &MariaDb, name: &str) -> bool {
    !server.rows(&format!("SHOW COLUMNS FROM d.t LIKE '{name}'")).await.is_empty()
}

async fn a_statement_is_checked_kept_from_a_replica_and_followed_to_every_tier(flavor: Flavor) {
    let (chain, gate) = tokio::join!(Chain::start_as(flavor, 1, &[]), Gate::start());
    let (primary, replica) = (&chain.primary, &chain.replicas[0]);
    let _producer = gate.producer(primary, "").await;
    assert_contains(
        &exec(&gate, replica, "", "ALTER TABLE t ADD c INT").failure().await,
        &["is a replica", "did not run"],
    );
    assert!(!has_column(replica, "c").await);

    let _guard = gate.guard(replica, "").await;
    gate.until_read(primary).await;
    let misfit = exec(&gate, primary, "", "ALTER TABLE t DROP c").failure().await;
    assert_contains(&misfit, &["does not fit the catalog: d.t has no column \"c\"", "did not run"]);
    assert_contains(
        &exec(&gate, primary, "--force", "ALTER TABLE t DROP c").failure().await,
        &["warning", "error 1091"],
    );
    assert_contains(&exec(&gate, primary, "", "CREATE TABLE q SELECT 1 AS a").success().await, &["cannot be judged"]);

    replica.run("STOP REPLICA SQL_THREAD").await;
    let impatient = exec(&gate, primary, "--wait --wait-timeout 1", "ALTER TABLE t ADD c INT").failure().await;
    assert_contains(&impatient, &["the statement ran", "These tiers lack it: B"]);
    let mut following = exec(&gate, primary, "--wait", "ALTER TABLE t ADD e INT");
    following.until_logged("waiting for tier B").await;
    assert!(following.is_running());
    replica.run("START REPLICA").await;
    assert_contains(&following.success().await, &["tier B has it", "Done, in every tier."]);
    assert!(has_column(replica, "e").await);

    replica.run("SET sql_log_bin = 0; ALTER TABLE d.t ADD f INT").await;
    let drifted = exec(&gate, primary, "--compare-replicas", "ALTER TABLE t ADD f INT").failure().await;
    assert_contains(&drifted, &["tier B would break on it", "column f"]);
    assert!(!has_column(primary, "f").await);
}

async fn the_holder_of_a_table_is_named_and_nobody_waits_past_the_timeout(flavor: Flavor) {
    let (chain, gate) = tokio::join!(Chain::start_as(flavor, 0, &[]), Gate::start());
    let (primary, _producer) = (&chain.primary, gate.producer(&chain.primary, "").await);
    let mut reader = primary.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.t").await.unwrap();
    let holder = format!("held by connection {} (root@", reader.id());

    let patient = exec(&gate, primary, "", "ALTER TABLE t ADD c INT");
    patient.until_logged(&holder).await;
    patient.ask_to_stop();
    patient.failure().await;
    let impatient = exec(&gate, primary, "--timeout 5", "ALTER TABLE t ADD c INT").failure().await;
    assert_contains(&impatient, &["error: the statement waited for a table metadata lock", &holder, "did not run"]);
    primary.run("INSERT INTO d.t VALUES (3, 3)").await;
    assert!(!has_column(primary, "c").await);
    reader.query_drop("COMMIT").await.unwrap();

    // A statement that has its lock blocks writers for as long as it copies the table, which here is minutes.
    let rows = "INSERT INTO d.t SELECT id + (SELECT MAX(id) FROM d.t), v FROM d.t;".repeat(11);
    primary.run(&rows).await;
    let slow = "ALTER TABLE t ADD c CHAR(32) AS (MD5(REPEAT(v, 8000000))) STORED, ALGORITHM=COPY";
    let copying = exec(&gate, primary, "--timeout 5", slow);
    primary.until_threads(1, "state = 'copy to tmp table'").await;
    primary.run("DELETE FROM d.t WHERE id = 1").await;
    assert_contains(&copying.failure().await, &["waited behind the statement", "did not run"]);
}

mod mariadb {
    use super::*;

    on_flavor!(
        Flavor::MariaDb,
        a_statement_is_checked_kept_from_a_replica_and_followed_to_every_tier,
        the_holder_of_a_table_is_named_and_nobody_waits_past_the_timeout,
    );
}

mod mysql {
    use super::*;

    on_flavor!(
        Flavor::MySql,
        a_statement_is_checked_kept_from_a_replica_and_followed_to_every_tier,
        the_holder_of_a_table_is_named_and_nobody_waits_past_the_timeout,
    );
}
