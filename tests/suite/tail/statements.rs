//! Row changes that were logged as statements stop it only if they can touch a table that it prints.

use ddlgate_tests::*;

on_every_flavor!(a_statement_stops_it_only_if_it_can_reach_a_printed_table, the_source_is_asked_about_older_tables);

async fn start(flavor: Flavor, before_the_feed: &str) -> Tailed {
    let source =
        MariaDb::new_as(flavor, &["--log-bin-trust-function-creators", "--character-set-server=utf8mb4"]).await;
    source
        .run(&format!("CREATE DATABASE d; CREATE DATABASE tools; CREATE TABLE d.t (id INT, n INT); {before_the_feed}"))
        .await;
    let gate = Gate::start().await;
    Tailed { producer: gate.producer(&source, "").await, source, gate }
}

/// `stop` is part of the message, or empty if it must go on.
async fn expect(tailed: &Tailed, sql: &str, stop: &str) {
    tailed.run(&format!("SET binlog_format = STATEMENT; {sql}")).await;
    let mut tail = Process::spawn(&mut tailed.tail("x", "--until-caught-up --exclude tools"));
    assert_eq!(tail.exit_status().await.success(), stop.is_empty(), "{sql}: {}", tail.log());
    if !stop.is_empty() {
        assert_contains(&tail.log(), &["as statements", stop, "--skip-statements"]);
        assert_eq!(tailed.catch_up("x", "--exclude tools --skip-statements").await, "");
    }
}

async fn a_statement_stops_it_only_if_it_can_reach_a_printed_table(flavor: Flavor) {
    let tailed = start(flavor, "CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)").await;
    tailed
        .run(
            "CREATE TABLE tools.a (id INT, n INT); CREATE TABLE tools.fires (id INT); \
             CREATE TRIGGER tools.g AFTER INSERT ON tools.fires FOR EACH ROW INSERT INTO d.t VALUES (1, 1); \
             CREATE FUNCTION f() RETURNS INT BEGIN INSERT INTO d.t VALUES (2, 2); RETURN 1; END; \
             CREATE VIEW tools.v AS SELECT id FROM d.t; CREATE VIEW tools.calls AS SELECT d.f() AS id; \
             CREATE TABLE tools.top (id INT PRIMARY KEY); \
             CREATE TABLE tools.middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES tools.top (id) ON DELETE CASCADE); \
             CREATE TABLE leaf (id INT, FOREIGN KEY (id) REFERENCES tools.middle (id) ON DELETE SET NULL)",
        )
        .await;
    let file = tailed.source.data_dir().join("rows.txt");
    std::fs::write(&file, "7\t7\n").unwrap();
    let load = format!("LOAD DATA INFILE '{}' INTO TABLE tools.a", file.display());
    let prefix = if flavor.is_mariadb() { "SET STATEMENT max_statement_time=60 FOR" } else { "" };
    let heartbeat =
        format!("{prefix} INSERT INTO mysql.rds_heartbeat2(id, value) values (1,7) ON DUPLICATE KEY UPDATE value = 7");
    let harmless = [
        &heartbeat,
        &load,
        "REPLACE INTO tools.a SELECT COUNT(*), COALESCE(BIT_XOR(CRC32(CONCAT_WS('#', id, n))) % 9, 0) FROM t",
        "UPDATE tools.a JOIN t USING (id) SET a.n = t.n",
        "DELETE b FROM tools.a b JOIN t USING (id)",
        "INSERT INTO tools.top VALUES (1)",
        "CREATE TABLE tools.copy SELECT * FROM t; INSERT INTO tools.copy VALUES (1, 1); DROP TABLE tools.copy",
        "CREATE TEMPORARY TABLE t SELECT 1 AS id; INSERT INTO t VALUES (2); ALTER TABLE t RENAME u; DELETE FROM u",
    ];
    expect(&tailed, &harmless.join("; "), "").await;
    for (sql, stop) in [
        ("UPDATE tools.a, t AS b SET b.n = 1", "writes d.t"),
        ("DELETE t FROM tools.a JOIN t USING (id)", "writes d.t"),
        ("CREATE TEMPORARY TABLE w (id INT); INSERT INTO t (id) SELECT id FROM w", "writes d.t"),
        ("INSERT INTO tools.v VALUES (1)", "tools.v, which is a view"),
        ("INSERT INTO tools.a (id) SELECT id FROM tools.calls", "reads tools.calls"),
        ("INSERT INTO tools.a (id) VALUES (f())", "stored function"),
        ("DO f()", "not understood"),
        ("DELETE FROM tools.top", "cascade to d.leaf"),
        ("INSERT INTO tools.fires VALUES (1); DROP TRIGGER tools.g", r#"trigger "g""#),
        ("INSERT INTO tools.fires VALUES (1)", ""),
        ("INSERT INTO tools.v VALUES (1); DROP VIEW tools.v; CREATE TABLE tools.v (id INT)", "a later DDL"),
    ] {
        expect(&tailed, sql, stop).await;
    }
}

async fn the_source_is_asked_about_older_tables(flavor: Flavor) {
    let older = "CREATE TABLE tools.a (id INT); CREATE TABLE tools.fires (id INT); \
                 CREATE TRIGGER tools.g AFTER INSERT ON tools.fires FOR EACH ROW INSERT INTO d.t VALUES (1, 1)";
    let tailed = start(flavor, older).await;
    expect(&tailed, "INSERT INTO tools.a VALUES (1)", "GRANT TRIGGER ON `tools`.*").await;
    tailed.run("GRANT TRIGGER ON tools.* TO producer").await;
    expect(&tailed, "INSERT INTO tools.a VALUES (1); ALTER TABLE tools.a ADD n INT", "").await;
    expect(&tailed, "INSERT INTO tools.fires VALUES (1)", r#"trigger "g""#).await;
    expect(&tailed, "INSERT INTO tools.fires VALUES (1); DROP TRIGGER tools.g", "a later DDL has dropped").await;
}

#[tokio::test]
async fn a_temporary_table_from_before_its_start_is_told_by_its_absence() {
    use mysql_async::prelude::Queryable;
    let tailed = Tailed::start(Log::MariaDb).await;
    let mut session = tailed.source.connect().await;
    session.query_drop("SET binlog_format = MIXED; CREATE TEMPORARY TABLE d.w (id INT)").await.unwrap();
    tailed.catch_up("x", "").await;
    session.query_drop("INSERT INTO d.w VALUES (1)").await.unwrap();
    assert_eq!(tailed.catch_up("x", "").await, "");
}
