//! After a crash of the primary, each guard compares the ALTER's table with the catalog.

use ddlgate_client::ConditionKind;
use ddlgate_tests::*;

use crate::monitoring::Onlooker;

const MATCHES: &str = "the table matches the catalog";
/// InnoDB's dictionary has a way of its own for most of this, and for the name.
const TABLE: &str = "d.`wide-one`";
const DEFINITION: &str = "(id INT PRIMARY KEY, a TINYINT UNSIGNED NOT NULL DEFAULT 0, b BIGINT, c CHAR(3) CHARSET utf8mb3,
    d VARCHAR(10) CHARSET utf8mb4, e BINARY(4), f VARBINARY(9), g DECIMAL(21, 4), h TINYTEXT, i LONGBLOB, j JSON,
    k ENUM('x'), l SET('y'), m BIT(9), n DATE, o TIME(3), p DATETIME, q TIMESTAMP NULL, r YEAR, s FLOAT, t UUID, u INET6,
    v INT AS (id + 1), w INT AS (id + 2) STORED, x VARCHAR(9) COMPRESSED, y TEXT, z POINT, gone INT, zero CHAR(0),
    hid MEDIUMINT INVISIBLE, KEY (b), UNIQUE (i), FULLTEXT (y))";

/// The causes of the conditions of one kind, each after its tier's name.
async fn shown(gate: &Gate, kind: ConditionKind) -> Vec<String> {
    gate.conditions(kind).await.into_iter().map(|(tier, one)| format!("{tier}: {}", one.cause)).collect()
}

async fn until_drift(gate: &Gate, part: &str) {
    until(part, async || matches!(&shown(gate, ConditionKind::SchemaDrift).await[..], [one] if one.contains(part)))
        .await;
}

async fn until_no_drift(gate: &Gate) {
    until("the drift to end", async || shown(gate, ConditionKind::SchemaDrift).await.is_empty()).await;
}

async fn a_replica_that_lacks_a_recovered_alter_shows_it_until_it_is_mended(flavor: Flavor) {
    // Without two phases there is no orphan, and only the recovered statement tells of the crash.
    let (mut chain, gate) = (Chain::start_as(flavor, 2, &["--binlog-alter-two-phase=OFF"]).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, "").await;
    chain.pause_alter(Window::Recovered).await;
    chain.crash_primary().await;
    chain.until_caught_up().await;
    let c = &chain.replicas[1];
    c.run("SET sql_log_bin = 0; ALTER TABLE d.t DROP c").await;

    let mut guards = gate.guards(&chain.replicas).await;
    guards[0].until_logged(MATCHES).await;
    until_drift(&gate, "column c: the catalog has int").await;
    assert_contains(&shown(&gate, ConditionKind::SchemaDrift).await[0], &["C: ", "d.t"]);

    // A new guard finds it again, and with a grant it sees what InnoDB does not show.
    guards[1].kill();
    c.run("SET sql_log_bin = 0; ALTER TABLE d.t ADD c INT DEFAULT 8; GRANT REFERENCES ON d.* TO guard").await;
    let _guard = gate.guard(c, "").await;
    until_drift(&gate, "default of column c").await;
    c.run("SET sql_log_bin = 0; ALTER TABLE d.t ALTER c SET DEFAULT 7").await;
    until_no_drift(&gate).await;
}

#[tokio::test]
async fn a_collation_that_crash_recovery_does_not_log_is_drift() {
    let (mut chain, onlooker) = tokio::join!(Chain::start_as(Flavor::MariaDb11, 1, &[]), Onlooker::start(&[]));
    let gate = &onlooker.gate;
    let _agents = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.pause_alter_of("d.t", "ALTER TABLE d.t ADD s VARCHAR(9) CHARSET utf8mb4", Window::Recovered).await;
    chain.crash_primary().await;
    let cause = "collation of column s: the catalog has utf8mb4_uca1400_ai_ci";
    onlooker.until_shown("B", "", &["SCHEMA_DRIFT", cause]).await;
    gate.verified(&chain.primary).await;
    chain.replicas[0].run("SET sql_log_bin = 0; ALTER TABLE d.t MODIFY s VARCHAR(9) CHARSET utf8mb4").await;
    until_no_drift(gate).await;
}

async fn the_documented_grants_show_any_table_of_innodb_and_raise_no_false_alarm(flavor: Flavor) {
    let (mut chain, gate) = (Chain::start_as(flavor, 1, &["--slave-parallel-threads=0"]).await, Gate::start().await);
    let (_producer, guard) = (gate.producer(&chain.primary, "").await, gate.guard(&chain.replicas[0], "").await);
    let tables = [
        (TABLE, DEFINITION),
        ("d.parts", "(id INT, a INT) WITH SYSTEM VERSIONING PARTITION BY HASH (id) PARTITIONS 2"),
        ("d.aria", "(id INT) ENGINE=Aria"),
    ];
    let mut readers = Vec::new();
    for (table, definition) in tables {
        chain.primary.run(&format!("CREATE TABLE {table} {definition}")).await;
        readers.push(chain.primary.connect().await);
        let read = format!("BEGIN; SELECT * FROM {table}");
        mysql_async::prelude::Queryable::query_drop(readers.last_mut().unwrap(), read).await.unwrap();
        let alter = format!("ALTER TABLE {table} ADD new INT, ALGORITHM=COPY, LOCK=SHARED");
        chain.primary.spawn(&format!("SET system_versioning_alter_history = KEEP; {alter}")).await;
        chain.primary.until_threads(readers.len(), "state = 'Waiting for table metadata lock'").await;
    }
    chain.replicas[0].run("STOP SLAVE").await;
    chain.crash_primary().await;
    // The replica lags, and then applies DDLs of the table while it is checked.
    let churn: String = (0..30).map(|n| format!("ALTER TABLE {TABLE} ADD n{n} INT AFTER id;")).collect();
    chain.primary.run(&format!("ALTER TABLE {TABLE} DROP gone; {churn}")).await;
    gate.until_read(&chain.primary).await;
    let b = &chain.replicas[0];
    b.run("START SLAVE").await;
    chain.until_caught_up().await;
    until("both tables to match", async || {
        let log = guard.log();
        ["d.parts", "d.wide-one"]
            .iter()
            .all(|name| log.lines().any(|line| line.contains(MATCHES) && line.contains(name)))
    })
    .await;
    until("the table of Aria", async || shown(&gate, ConditionKind::Other).await.len() == 1).await;
    assert_contains(&shown(&gate, ConditionKind::Other).await[0], &["d.aria", "could not check", "REFERENCES"]);
    assert!(!guard.log().contains("differs from the catalog"), "{}", guard.log());

    drop(guard);
    let changes = "MODIFY a TINYINT NOT NULL, MODIFY b BIGINT NOT NULL, MODIFY d VARCHAR(11) CHARSET utf8mb4, \
        MODIFY h TEXT, MODIFY g DECIMAL(30, 4), ADD extra INT, DROP KEY b, MODIFY e BINARY(4) FIRST";
    b.run(&format!("SET sql_log_bin = 0; ALTER TABLE {TABLE} {changes}")).await;
    let _guard = gate.guard(b, "").await;
    until_drift(&gate, "wide-one").await;
    let parts =
        ["type of column a", "nullability of column b", "up to 44 bytes", "type of column h", "type of column g"];
    let cause = shown(&gate, ConditionKind::SchemaDrift).await.remove(0);
    assert_contains(&cause, &parts);
    assert_contains(&cause, &["column extra", "index b", "column order"]);
}

on_each_mariadb!(
    a_replica_that_lacks_a_recovered_alter_shows_it_until_it_is_mended,
    the_documented_grants_show_any_table_of_innodb_and_raise_no_false_alarm,
);
