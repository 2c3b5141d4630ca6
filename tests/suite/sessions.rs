//! What `ddlgate agent binlog` tells the catalog of a statement's session: its settings, its time zone, and its
//! temporary tables.

use std::collections::BTreeMap;

use ddlgate_client::Statement;
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

async fn statements(gate: &Gate, source: &MariaDb) -> Vec<Statement> {
    gate.until_read(source).await;
    gate.client.ddls(FEED, 0).await.unwrap().into_iter().map(|ddl| ddl.statement.unwrap().into()).collect()
}

#[tokio::test]
async fn a_statement_comes_with_its_settings_and_the_offset_of_the_system_zone() {
    let (mut source, gate) = (MariaDb::install(&[]), Gate::start().await);
    // Half an hour of summer time, from 02:00 on the first Sunday of October.
    source.time_zone = "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0".into();
    source.start().await;
    source.create_agent_users().await;
    let _producer = gate.producer(&source, "").await;

    source.run("CREATE DATABASE d; CREATE TABLE d.t (a INT); INSERT INTO d.t VALUES (1)").await;
    let summer_begins = 1_728_142_200;
    let cases = [
        (summer_begins - 1, "DATETIME DEFAULT NOW()", "+10:30"),
        (summer_begins, "DATETIME DEFAULT NOW()", "+11:00"),
        (summer_begins, "TIMESTAMP DEFAULT '2024-07-01 00:00:00'", "SYSTEM"),
    ];
    for (n, (time, column, zone)) in cases.into_iter().enumerate() {
        source.run(&format!("SET timestamp = {time}; ALTER TABLE d.t ADD c{n} {column}")).await;
        assert_eq!(statements(&gate, &source).await.pop().unwrap().time_zone, zone, "{time} {column}");
    }
    source.run("SET server_id = 9; ALTER TABLE d.t ADD elsewhere DATETIME DEFAULT NOW()").await;
    assert_eq!(statements(&gate, &source).await.pop().unwrap().time_zone, "SYSTEM");

    for (server, connection, switch) in
        [("utf8mb4_uca1400_ai_ci", "latin1_bin", "OFF"), ("koi8r_general_ci", "utf8mb4_bin", "ON")]
    {
        let settings = [
            ("collation_server", server),
            ("collation_connection", connection),
            ("explicit_defaults_for_timestamp", switch),
            ("foreign_key_checks", switch),
        ];
        let set = settings.map(|(name, value)| format!("{name} = '{value}'")).join(", ");
        source.run(&format!("SET {set}; CREATE OR REPLACE TABLE d.u (a TIMESTAMP)")).await;
        let mut expected = BTreeMap::from(settings.map(|(name, value)| (name.to_owned(), value.to_owned())));
        expected.insert("character_set_client".into(), "utf8mb4".into());
        expected.insert("version".into(), source.value("SELECT VERSION()").await);
        assert_eq!(statements(&gate, &source).await.pop().unwrap().variables, expected);
    }
}

#[tokio::test]
async fn a_ddl_on_a_temporary_table_is_not_taken_for_one_on_the_table_that_it_hides() {
    let (mut source, gate) = (MariaDb::new(&["--binlog-format=MIXED"]).await, Gate::start().await);
    let producer = gate.producer(&source, "").await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (a INT); CREATE TABLE d.u (a INT)").await;
    let mut session = source.connect().await;
    let prepare =
        "USE d; CREATE TEMPORARY TABLE t (b INT); CREATE TEMPORARY TABLE x (b INT); RENAME TABLE t TO u, x TO t";
    session.query_drop(prepare).await.unwrap();
    let before = statements(&gate, &source).await.len();

    drop(producer);
    let _producer = gate.producer(&source, "").await;
    source.run("ALTER TABLE d.t ADD by_another_session INT").await;
    let work = "ALTER TABLE t ADD c INT; CREATE INDEX i ON u (b); TRUNCATE d.t; ALTER TABLE u ADD c INT, RENAME TO v; \
                CREATE TABLE copy LIKE t; RENAME TABLE v TO w, u TO real_u; ALTER TABLE w DROP c; DROP TABLE t; \
                BEGIN NOT ATOMIC TRUNCATE w; ALTER TABLE t ADD flagged INT DEFAULT (CONNECTION_ID()); END";
    session.query_drop(work).await.unwrap();

    // After a crash another session gets the thread id of the one that had `w`.
    let thread = session.id();
    source.kill();
    source.start().await;
    source.run(&format!("SET pseudo_thread_id = {thread}; CREATE TABLE d.w (a INT); RENAME TABLE d.w TO d.z")).await;
    let texts: Vec<_> = statements(&gate, &source).await.into_iter().skip(before).map(|one| one.sql).collect();
    let expected = [
        "ALTER TABLE d.t ADD by_another_session INT",
        "CREATE TABLE `d`.`copy` LIKE `d`.`#temporary table `",
        "RENAME TABLE `d`.`u` TO `d`.`real_u`",
        "ALTER TABLE t ADD flagged INT DEFAULT (CONNECTION_ID())",
        "CREATE TABLE d.w (a INT)",
        "RENAME TABLE d.w TO d.z",
    ];
    assert_eq!(texts, expected);
}
