//! `ddlgate verify --rows`, on a guarded replica and across flavours.

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

fn verify(gate: &Gate, tier: &str, source: &MariaDb, target: &MariaDb, flags: &str) -> Process {
    let (source, target) = (source.url("root"), target.url("root"));
    let words = format!("verify --rows --feed {FEED} --tier {tier} --source {source} --target {target} {flags}");
    Process::spawn(&mut gate.cli(&words))
}

#[tokio::test]
async fn wrong_rows_are_named_by_key_and_rows_that_only_lag_are_not() {
    let mut primary = MariaDb::install(&["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0"]);
    let mut replica = primary.next_copy();
    for server in [&mut primary, &mut replica] {
        server.start().await;
        server.create_agent_users().await;
    }
    replica.replicate_from(&primary).await;
    let gate = Gate::start().await;
    let (_producer, _guard) = (gate.producer(&primary, "").await, gate.guard(&replica, "").await);
    let tables = "CREATE DATABASE d; USE d;
        CREATE TABLE big (a INT, b VARCHAR(9), v INT, PRIMARY KEY (a, b));
        INSERT INTO big SELECT seq DIV 3, CONCAT('k''', seq % 3), seq FROM seq_0_to_20999;
        CREATE TABLE bare (n INT, note TEXT); INSERT INTO bare VALUES (1, 'x'), (1, 'x'), (NULL, NULL);
        CREATE TABLE hot (id INT PRIMARY KEY, n INT, still INT); INSERT INTO hot VALUES (1, 0, 0), (2, 0, 0);
        CREATE TABLE many (id INT PRIMARY KEY); CREATE TABLE gone (id INT); CREATE VIEW seen AS SELECT 1";
    primary.run(tables).await;

    // A counter, a flag, a queue and a log never stand still.
    let mut session = primary.connect().await;
    session.query_drop("SET binlog_row_image = MINIMAL").await.unwrap();
    let writer = tokio::spawn(async move {
        for turn in 100.. {
            let writes = format!(
                "UPDATE d.hot SET n = IF(id = 1, n + 1, 1 - n); INSERT INTO d.hot VALUES ({turn}, 0, 0);
                 DELETE FROM d.hot WHERE id = {turn} - 1; INSERT INTO d.bare VALUES ({turn}, 'logged')"
            );
            session.query_drop(writes).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    });
    let patient = "--timeout 80";
    assert_contains(&verify(&gate, "B", &primary, &replica, patient).success().await, &["5 tables match the source"]);

    let drift = "SET sql_log_bin = 0; USE d; UPDATE big SET v = NULL WHERE v = 10000; DELETE FROM big WHERE v = 20999;
        INSERT INTO big VALUES (-1, '', 0); DELETE FROM bare WHERE n = 1 LIMIT 1; UPDATE hot SET still = 1 WHERE id = 1;
        INSERT INTO many SELECT seq FROM seq_1_to_150; DROP TABLE gone";
    replica.run(drift).await;
    let printed = verify(&gate, "B", &primary, &replica, &format!("{patient} --exclude d.many")).failure().await;
    let findings = [
        "d.bare: row n = 1, note = 'x': missing",
        r"d.big: row a = 3333, b = 'k\'1': differs in v",
        r"d.big: row a = 6999, b = 'k\'2': missing",
        "d.big: row a = -1, b = '': extra",
        "d.gone: the tier has no table d.gone",
        "d.hot: row id = 1: differs in still\n",
    ];
    assert_contains(&printed, &findings);
    assert_eq!(printed.matches(": row ").count(), 5, "{printed}");
    writer.abort();

    let report = verify(&gate, "B", &primary, &replica, &format!("{patient} --include d.many --json")).failure().await;
    let differences = &serde_json::from_str::<Value>(&report).unwrap()["tables"][0]["differences"];
    assert_eq!(differences.as_array().unwrap().len(), 100);
    assert_eq!(differences[0], json!({"key": {"id": "1"}, "problem": "extra", "columns": []}));

    replica.run("STOP SLAVE").await;
    primary.run("INSERT INTO d.hot VALUES (3, 0, 0)").await;
    let stalled = verify(&gate, "B", &primary, &replica, "--include d.hot --timeout 1").failure().await;
    assert_contains(&stalled, &["d.hot: not settled: the tier stands at"]);
    assert_contains(&verify(&gate, "C", &primary, &replica, "").failure().await, &["has no tier \"C\""]);
    assert_contains(
        &verify(&gate, "B", &primary, &replica, "--include typo").failure().await,
        &["nothing was compared"],
    );
}

#[tokio::test]
async fn equal_values_match_across_flavours_whatever_their_order_and_spelling() {
    let (source, target) =
        tokio::join!(MariaDb::new_as(Flavor::MySql, &[]), MariaDb::new(&["--default-time-zone=+05:00"]));
    let tables = |database: &str, collation: &str, document: &str| {
        format!(
            "SET time_zone = '+00:00', sql_log_bin = 0; CREATE DATABASE {database} CHARSET utf8mb4; USE {database};
            CREATE TABLE typed (id BINARY(2) PRIMARY KEY, f FLOAT, d DOUBLE, n DECIMAL(9,3), z INT(5) ZEROFILL, b BIT(64),
                y YEAR, e ENUM('b','a'), s SET('x','y'), t TIME(3), at TIMESTAMP(6) NULL, l TEXT CHARSET latin1, g GEOMETRY, j JSON);
            INSERT INTO typed VALUES (x'00ff', 1.2345678, 1e300, -1.5, 7, 0xFFFFFFFFFFFFFFFF, 2155, 'a', 'x,y', '-1:02:03.4',
                '2020-01-02 03:04:05.6', 'é', ST_GeomFromText('POINT(1 2)', 3857), '{document}');
            INSERT INTO typed (id) VALUES ('');
            CREATE TABLE bare SELECT f, j FROM typed;
            CREATE TABLE sorted (name VARCHAR(9) COLLATE {collation} PRIMARY KEY);
            CREATE TABLE digits (n INT); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10);
            INSERT INTO sorted SELECT CONCAT(ELT(1 + a.n % 3, 'a', 'B', 'c'), HEX(a.n), HEX(b.n), HEX(c.n), HEX(d.n))
                FROM digits a, digits b, digits c, digits d"
        )
    };
    let tables_of_source = tables("d", "utf8mb4_0900_ai_ci", r#"{"a": [1.5, "é", null], "bb": 100.0}"#);
    source
        .run(
            &tables_of_source
                .replace("CREATE TABLE bare SELECT", "CREATE TABLE bare (f FLOAT, j JSON); INSERT INTO bare SELECT"),
        )
        .await;
    target.run(&tables("mirror", "utf8mb4_bin", r#"{"bb":1e2,"a":[1.5,"\\u00e9",null]}"#)).await;
    let gate = Gate::start().await;
    let _producer = gate.producer(&source, "").await;
    // Any tier that keeps up will do, since nothing is written.
    let _tier = Process::spawn(&mut gate.cli(&format!("tail --feed {FEED} --tier t --source {}", source.url("root"))));
    until("the tier to exist", async || !gate.status().await.tiers.is_empty()).await;
    let flags = "--timeout 80 --route d=mirror";
    assert_contains(
        &verify(&gate, "t", &source, &target, flags).success().await,
        &["4 tables match the source (14656 rows"],
    );

    target.run("UPDATE mirror.typed SET f = 1.234568, j = JSON_SET(j, '$.bb', 101) WHERE y = 2155").await;
    let printed = verify(&gate, "t", &source, &target, &format!("{flags} --include d.typed")).failure().await;
    assert_contains(&printed, &["d.typed: row id = x'00ff': differs in f, j\n"]);
}
