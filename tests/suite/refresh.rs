//! The producer asks its source about the schemas that the log does not settle.

use ddlgate_client::{Reason, Table};
use ddlgate_tests::*;

on_every_flavor!(
    a_setting_of_the_session_is_made_up_for_even_after_kill_9,
    a_table_that_the_log_never_created_is_known_from_its_first_row,
    an_unknown_table_is_listed_until_the_producer_may_read_it,
    a_table_that_a_latin1_client_drops_is_gone,
    a_filter_that_can_hide_an_alter_is_refused,
);

async fn tailed(flavor: Flavor, flags: &[&str]) -> Tailed {
    let (source, gate) = (MariaDb::new_as(flavor, flags).await, Gate::start().await);
    let producer = gate.producer(&source, "").await;
    source.run("CREATE DATABASE d").await;
    Tailed { producer, source, gate }
}

async fn until_verified(Tailed { gate, source, .. }: &Tailed) {
    let is_verified = async || Process::spawn(&mut gate.verify(FEED, source, "")).exit_status().await.success();
    until("the catalog to match the source", is_verified).await;
}

async fn has_a_gap(gate: &Gate) -> bool {
    gate.client.ddls(FEED, 0).await.unwrap().iter().any(|ddl| ddl.gap.is_some())
}

async fn a_setting_of_the_session_is_made_up_for_even_after_kill_9(flavor: Flavor) {
    let mut tailed = tailed(flavor, &[]).await;
    let columns = "id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES node (id)";
    tailed.run(&format!("SET default_storage_engine = MyISAM; CREATE TABLE node ({columns})")).await;
    let created_at = tailed.end().await;
    tailed.producer.kill();
    let foreign_keys =
        async |at| tailed.gate.client.schema(FEED, &Table::new("d", "node"), at).await.unwrap().foreign_keys;
    assert_eq!(foreign_keys(created_at - created_at % 10).await.len(), 1);

    let _producer = tailed.gate.producer(&tailed.source, "").await;
    until_verified(&tailed).await;
    assert_eq!(foreign_keys(0).await, []);
    assert!(!has_a_gap(&tailed.gate).await);
}

async fn a_table_that_the_log_never_created_is_known_from_its_first_row(flavor: Flavor) {
    let tailed = tailed(flavor, &[]).await;
    tailed.run("SET sql_log_bin = 0; CREATE TABLE t (a TEXT) CHARSET latin1; SET sql_log_bin = 1; INSERT INTO t VALUES ('é')").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:é}"]);
    assert!(!has_a_gap(&tailed.gate).await);
}

async fn an_unknown_table_is_listed_until_the_producer_may_read_it(flavor: Flavor) {
    let tailed = tailed(flavor, &[]).await;
    tailed.run("SET sql_log_bin = 0; REVOKE REFERENCES ON *.* FROM producer").await;
    tailed
        .run(
            "CREATE TEMPORARY TABLE w (a TEXT) CHARSET latin1; CREATE TABLE copy LIKE w; INSERT INTO copy VALUES ('é')",
        )
        .await;
    tailed.producer.until_logged("cannot read the schema of d.copy").await;
    assert_contains(&tailed.gate.run("status"), &["d.copy", "left out its character set"]);

    tailed.run("SET sql_log_bin = 0; GRANT REFERENCES ON *.* TO producer").await;
    until_verified(&tailed).await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert copy {a:é}"]);
}

async fn a_table_that_a_latin1_client_drops_is_gone(flavor: Flavor) {
    let mut tailed = tailed(flavor, &[]).await;
    tailed.producer.kill();
    let _producer = tailed.gate.producer(&tailed.source, "--no-import").await;
    tailed.run("CREATE TABLE größe (a INT)").await;
    tailed.source.run(b"SET NAMES latin1; DROP TABLE d.gr\xF6\xDFe").await;
    tailed.end().await;
    let refusal = tailed.gate.client.schema(FEED, &Table::new("d", "größe"), 0).await.unwrap_err();
    assert_eq!(refusal.reason(), Some(Reason::TableNotFound));
}

async fn a_filter_that_can_hide_an_alter_is_refused(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &["--binlog-do-db=d"]).await, Gate::start().await);
    source.run("SET sql_log_bin = 0; GRANT REPLICATION CLIENT ON *.* TO producer").await;
    assert_contains(&gate.spawn_producer(&source, "").failure().await, &["binlog_do_db", "binlog_row_metadata=FULL"]);
    source.run("SET GLOBAL binlog_row_metadata = FULL").await;
    gate.producer(&source, "").await;
}

/// One of the cases in which MariaDB's result depends on the algorithm that it picks.
#[tokio::test]
async fn a_foreign_key_is_as_the_source_has_it_after_its_parent_was_renamed_and_rebuilt() {
    let tailed = tailed(Flavor::MariaDb, &[]).await;
    tailed.run("CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (p INT, CONSTRAINT f FOREIGN KEY (p) REFERENCES p (id))").await;
    tailed.run("ALTER TABLE p RENAME TO q, ADD a INT, ALGORITHM=COPY; ALTER TABLE c DROP CONSTRAINT f, ADD b INT, ALGORITHM=COPY").await;
    until_verified(&tailed).await;
    assert!(!has_a_gap(&tailed.gate).await);
}

#[tokio::test]
async fn a_database_that_was_created_if_missing_needs_no_source_once_all_is_imported() {
    let mut tailed = tailed(Flavor::MariaDb, &[]).await;
    tailed.end().await;
    tailed.producer.kill();
    tailed
        .run("CREATE DATABASE IF NOT EXISTS e CHARSET latin1; CREATE TABLE e.t (a TEXT); INSERT INTO e.t VALUES ('é')")
        .await;
    tailed.run("DROP DATABASE e").await;
    let _producer = tailed.gate.producer(&tailed.source, "").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:é}"]);
}

#[tokio::test]
async fn temporary_tables_are_not_stored() {
    let tailed = tailed(Flavor::MariaDb, &["--binlog-format=MIXED"]).await;
    tailed.run("CREATE TEMPORARY TABLE w (a INT); ALTER TABLE w ADD b INT; DROP TABLE w; CREATE TEMPORARY TABLE w SELECT 1").await;
    tailed.run("CREATE TABLE t (a INT)").await;
    tailed.end().await;
    assert_eq!(tailed.gate.client.ddls(FEED, 0).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_gtid_set_of_two_thousand_servers_is_followed_and_resumed() {
    let (source, gate) = (MariaDb::new_as(Flavor::MySql, &[]).await, Gate::start().await);
    let former = Vec::from_iter((0..2_000).map(|n| format!("00000000-0000-0000-0000-{n:012}:1-12345678")));
    source.run(&format!("SET GLOBAL gtid_purged = '+{}'", former.join(","))).await;
    for name in ["a", "b"] {
        let _producer = gate.producer(&source, "").await;
        source.run(&format!("CREATE DATABASE {name}")).await;
        gate.until_read(&source).await;
    }
    assert_eq!(gate.client.ddls(FEED, 0).await.unwrap().len(), 2);
}
