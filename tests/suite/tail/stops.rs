//! What it cannot print stops it, with a message that names the cure.

use ddlgate_client::Statement;
use ddlgate_tests::*;

on_every_log!(what_cannot_be_decoded_stops_it_with_the_cure);

/// A producer that imports nothing leaves it all to the operator.
async fn what_cannot_be_decoded_stops_it_with_the_cure(log: Log) {
    let (source, gate) = (log.server().await, Gate::start().await);
    let tailed = Tailed { producer: gate.producer(&source, "--from earliest --no-import").await, source, gate };
    tailed.source.run("CREATE DATABASE d CHARACTER SET utf8mb4").await;
    let stops = async |parts: &[&str]| {
        let log = Process::spawn(&mut tailed.tail("x", "--until-caught-up")).failure().await;
        assert_contains(&log, parts);
        changes(&log)
    };
    let cured_by_import = async |parts: &[&str], definition: &str| {
        let position = tailed.end().await;
        let cure = format!("ddlgate schema import --feed {FEED} --position {}", position - 1);
        let printed = stops(&[parts, &[&format!("before position {position}"), &cure]].concat()).await;
        tailed
            .gate
            .client
            .repair(FEED, "a test")
            .set_schema(position - 1, &[Statement::new(definition)])
            .await
            .unwrap();
        [printed, changes(&tailed.catch_up("x", "").await)]
    };
    tailed
        .run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1); SET sql_log_bin = 0; CREATE TABLE secret (b INT)")
        .await;
    tailed.run("BEGIN; INSERT INTO t VALUES (2); INSERT INTO secret VALUES (3); COMMIT").await;
    let [before, after] = cured_by_import(&["d.secret"], "CREATE TABLE d.secret (b INT)").await;
    assert_eq!(before, ["insert t {a:1}"]);
    assert_eq!(after, ["insert t {a:2}", "insert secret {b:3}"]);

    tailed.run("SET sql_log_bin = 0; CREATE DATABASE e CHARSET latin1; SET sql_log_bin = 1").await;
    tailed.run("CREATE TABLE e.t (s TEXT); INSERT INTO e.t VALUES ('é')").await;
    let problem = ["e.t", r#"character set of its column "s" is unknown"#];
    assert_eq!(cured_by_import(&problem, "CREATE TABLE e.t (s TEXT) CHARSET latin1").await[1], ["insert t {s:é}"]);

    for (metadata, behind_its_back, problem) in [
        ("DEFAULT", "ADD c INT", "its rows have 3 columns, but its schema has 2"),
        ("DEFAULT", "MODIFY b BIGINT", r#"the column "b" as"#),
        ("DEFAULT", "MODIFY b VARCHAR(4) CHARSET latin1", "varchar(4) in utf8mb4"),
        ("MINIMAL", "MODIFY n INT UNSIGNED", "signedness"),
        ("FULL", "CHANGE n m INT", r#"the column "n" where its rows have "m""#),
    ] {
        let change = format!("SET sql_log_bin = 0; ALTER TABLE u {behind_its_back}; SET sql_log_bin = 1");
        tailed.run(&format!("SET GLOBAL binlog_row_metadata = {metadata}; DROP TABLE IF EXISTS u")).await;
        tailed.run(&format!("CREATE TABLE u (b VARCHAR(4), n INT); {change}; INSERT INTO u (b) VALUES (1)")).await;
        stops(&["d.u", problem, "--exclude"]).await;
        assert_eq!(tailed.catch_up("x", "--exclude d.u").await, "");
    }

    let file = tailed.source.data_dir().join("rows.txt");
    std::fs::write(&file, "7\n").unwrap();
    let load = format!("LOAD DATA INFILE '{}' INTO TABLE t", file.display());
    for statement in ["UPDATE t SET a = 5", &load, "CREATE TABLE v SELECT 1 AS a"] {
        tailed.run(&format!("SET binlog_format = STATEMENT; {statement}")).await;
        stops(&["as statements", "binlog_format=ROW", "--skip-statements"]).await;
        assert_eq!(tailed.catch_up("x", "--skip-statements").await, "");
    }
}

#[tokio::test]
async fn a_running_tail_waits_at_an_unreadable_event_and_passes_a_gap_on_other_tables() {
    let (source, gate) = (
        MariaDb::new(&["--max-binlog-stmt-cache-size=4096", "--binlog-stmt-cache-size=4096"]).await,
        Gate::start().await,
    );
    let mut tailed = Tailed { producer: gate.producer(&source, "").await, source, gate };
    tailed.source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT); CREATE TABLE d.m (v TEXT) ENGINE=MyISAM").await;
    let watermark = tailed.end().await;
    let (of_others, of_all) =
        (Process::spawn(&mut tailed.tail("x", "--exclude d.m")), Process::spawn(&mut tailed.tail("y", "")));
    // The row is written and does not fit in the log's cache, so the server logs an incident.
    assert!(tailed.source.try_rows("INSERT INTO d.m VALUES (REPEAT('x', 60000))").await.is_err());
    let pass = format!("producer pass --feed {FEED} --watermark {watermark} --reason unreadable");
    of_others.until_logged(&pass).await;
    tailed.producer.exit_status().await;
    tailed.gate.run(&format!("{pass} d.m"));
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
    tailed.run("INSERT INTO t VALUES (1)").await;

    let end = tailed.end().await;
    until("the tier to pass the gap", async || tailed.checkpoint("x").await == end).await;
    assert_eq!(changes(&of_others.log()), ["insert t {id:1}"]);
    let log = of_all.failure().await;
    assert_contains(&log, &["d.m", &format!("ddlgate ddl skip {} ", watermark + 1)]);
    assert!(changes(&log).is_empty() && tailed.checkpoint("y").await == watermark);
}

#[tokio::test]
async fn a_replica_will_do_until_it_puts_a_ddl_in_another_place() {
    let (mut source, gate) = (MariaDb::new(&["--slave-parallel-threads=0"]).await, Gate::start().await);
    source.shut_down().await;
    let mut replica = source.next_copy();
    source.start().await;
    replica.start().await;
    let tailed = Tailed { producer: gate.producer(&source, "--from earliest").await, source, gate };
    // What a parallel replica's log could hold, written by hand so that the order is sure.
    let work = [
        (0, "CREATE DATABASE d"),
        (0, "CREATE TABLE d.t (a INT, b INT)"),
        (1, "INSERT INTO d.t VALUES (1, 1)"),
        (0, "INSERT INTO d.t VALUES (2, 2)"),
        (0, "INSERT INTO d.t VALUES (3, 3)"),
        (1, "ALTER TABLE d.t MODIFY b INT FIRST"),
    ];
    for (server, order) in [(&tailed.source, [0, 1, 2, 3, 4, 5]), (&replica, [0, 1, 3, 2, 5, 4])] {
        for (domain, sql) in order.map(|index| work[index]) {
            server
                .run(&format!("SET server_id = 1, gtid_domain_id = {domain}, binlog_alter_two_phase = OFF; {sql}"))
                .await;
        }
    }
    let log = Process::spawn(&mut tailed.tail_of(&replica, "x", "--until-caught-up")).failure().await;
    assert_contains(&log, &["position 50", "the feed has this DDL at 60", "domains"]);
    assert_eq!(changes(&log), ["insert t {a:2,b:2}", "insert t {a:1,b:1}"]);

    tailed.gate.run(&format!("tier create past --feed {FEED} --initial-checkpoint 50"));
    let log = Process::spawn(&mut tailed.tail_of(&replica, "past", "--until-caught-up")).failure().await;
    assert!(log.contains("the feed has the DDL 1-1-2 at 60") && changes(&log).is_empty(), "{log}");

    // With two domains a number does not say where to begin.
    tailed.gate.run(&format!("tier create y --feed {FEED} --mode gated --initial-checkpoint 40"));
    assert_eq!(changes(&tailed.catch_up("y", "").await), ["insert t {a:3,b:3}"]);
}
