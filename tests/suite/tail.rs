//! `ddlgate tail` gives each row the schema of its moment, and prints only what commits.

use ddlgate_client::Statement;
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

#[tokio::test]
async fn a_line_has_maxwells_shape_and_the_columns_of_its_moment_however_far_it_lags() {
    let tailed = Tailed::start(&[]).await;
    tailed
        .run("CREATE TABLE t (id INT PRIMARY KEY, gone INT, n TINYINT, e ENUM('a','b'), s VARCHAR(9) CHARSET latin1)")
        .await;
    tailed.run("SET timestamp = 1700000000; BEGIN; INSERT INTO t VALUES (1, 2, -1, 'b', 'é'); UPDATE t SET n = 3, s = NULL; COMMIT").await;
    let later = "ALTER TABLE t DROP gone, MODIFY n TINYINT UNSIGNED, MODIFY e ENUM('b','c'), CHANGE s text VARCHAR(9) FIRST; \
                 INSERT INTO t VALUES ('é', 2, 255, 'c'); CREATE TABLE copy SELECT id, n FROM t WHERE id = 2; \
                 CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho DROP text, DROP e, ADD added INT DEFAULT 5 AFTER id; \
                 INSERT INTO _t_gho (id, n) SELECT id, n FROM t WHERE id = 1; DELETE FROM t WHERE id = 2; \
                 RENAME TABLE t TO _t_del, _t_gho TO t; UPDATE t SET added = 6; DROP DATABASE d";
    tailed.run(later).await;

    let printed = tailed.catch_up("x", "").await;
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let update = json!({
        "database": "d", "table": "t", "type": "update", "ts": 1_700_000_000, "position": "30", "gtid": "0-1-3",
        "data": {"id": 1, "gone": 2, "n": 3, "e": "b", "s": null}, "old": {"n": -1, "s": "é"},
        "xid": lines[0]["xid"].as_u64().unwrap(), "xoffset": 1, "commit": true,
    });
    assert_eq!((&lines[1], lines[0].get("commit")), (&update, None));
    let expected = [
        "insert t {text:é,id:2,n:255,e:c}",
        "insert copy {id:2,n:255}",
        "insert _t_gho {id:1,added:5,n:3}",
        "delete t {text:é,id:2,n:255,e:c}",
        "update t {id:1,added:6,n:3} {added:5}",
    ];
    assert_eq!(changes(&printed)[2..], expected);
    assert_eq!(tailed.checkpoint("x").await, tailed.end().await);
    assert_eq!(tailed.catch_up("x", "").await, "");

    let filtered = tailed.catch_up("y", "--include d.*t*,other --exclude d._?_gho").await;
    assert_eq!(changes(&filtered).len(), 5);
    assert_eq!(tailed.catch_up("z", "--exclude d").await, "");
    assert_eq!(tailed.checkpoint("z").await, tailed.end().await);
}

#[tokio::test]
async fn a_table_id_that_a_crash_gives_to_another_table_of_the_same_shape_misleads_nothing() {
    let mut tailed = Tailed::start(&[]).await;
    tailed.run("CREATE TABLE t (a INT, b INT); CREATE TABLE u (x INT UNSIGNED, y INT)").await;
    let tail = Process::spawn(&mut tailed.tail("live", ""));
    let mut ids = Vec::new();
    for insert in ["INSERT INTO t VALUES (-1, 1)", "INSERT INTO u VALUES (4294967295, 2)"] {
        tailed.source.kill();
        tailed.source.start().await;
        tailed.run(insert).await;
        let file = tailed.source.value("SHOW MASTER STATUS").await;
        let events = tailed.source.rows(&format!("SHOW BINLOG EVENTS IN '{file}'")).await;
        let mut infos = events.iter().map(|event| event.get::<String, _>("Info").unwrap());
        ids.push(infos.find(|info| info.starts_with("table_id")).unwrap().split(' ').nth(1).unwrap().to_owned());
    }
    assert_eq!(ids[0], ids[1]);

    let expected = ["insert t {a:-1,b:1}", "insert u {x:4294967295,y:2}"];
    tail.until_logged("4294967295").await;
    assert_eq!(changes(&tail.log()), expected);
    assert_eq!(changes(&tailed.catch_up("late", "").await), expected);
}

#[tokio::test]
async fn rows_during_a_two_phase_alter_have_the_old_shape() {
    let tailed = Tailed::start(&[]).await;
    tailed.run("CREATE TABLE t (a INT PRIMARY KEY, b INT); INSERT INTO t SELECT seq, 0 FROM seq_1_to_2").await;
    assert!(!tailed.source.spawn("ALTER TABLE d.t ADD c INT, ADD UNIQUE (b)").await.await.unwrap());

    // The first lock holds the ALTER before its start. The second queues behind it, and then holds it before its commit.
    let (mut first, mut second) = (tailed.source.connect().await, tailed.source.connect().await);
    first.query_drop("BEGIN; SELECT 1 FROM d.t").await.unwrap();
    let alter = tailed.source.spawn("ALTER TABLE d.t ADD c INT DEFAULT 9 FIRST, FORCE, ALGORITHM=INPLACE").await;
    tailed.source.until_threads(1, "state LIKE '%metadata lock'").await;
    let write = tokio::spawn(async move { second.query_drop("INSERT INTO d.t VALUES (3, 0)").await });
    tailed.source.until_threads(2, "state LIKE '%metadata lock'").await;
    first.query_drop("COMMIT").await.unwrap();
    write.await.unwrap().unwrap();
    assert!(alter.await.unwrap());
    tailed.run("INSERT INTO t (a) VALUES (4)").await;

    let printed = tailed.catch_up("x", "").await;
    assert_eq!(changes(&printed)[2..], ["insert t {a:3,b:0}", "insert t {c:9,a:4,b:null}"]);
    let commit = tailed.gate.client.ddls(FEED, 0).await.unwrap().pop().unwrap();
    assert_contains(printed.lines().nth(2).unwrap(), &[&format!(r#""position":"{}""#, commit.position - 10)]);
    assert!(commit.start_position > 0);
    assert_eq!(tailed.checkpoint("x").await, tailed.end().await);
}

#[tokio::test]
async fn only_what_commits_is_printed() {
    let tailed = Tailed::start(&[]).await;
    let work = "CREATE TABLE t (a INT); CREATE TABLE m (a INT) ENGINE=MyISAM; CREATE TABLE both_kinds (a INT); \
                CREATE TRIGGER copy AFTER INSERT ON both_kinds FOR EACH ROW INSERT INTO m VALUES (NEW.a); \
                BEGIN; INSERT INTO t VALUES (1); SAVEPOINT `a b`; INSERT INTO t VALUES (-1); SAVEPOINT c; \
                INSERT INTO m VALUES (2); ROLLBACK TO `A B`; INSERT INTO t VALUES (3); COMMIT; \
                BEGIN; INSERT INTO t VALUES (-2); INSERT INTO both_kinds VALUES (4); ROLLBACK; \
                BEGIN; INSERT INTO t VALUES (-3); CREATE TEMPORARY TABLE x (a INT); ROLLBACK; \
                XA START 'no'; INSERT INTO t VALUES (-4); XA END 'no'; XA PREPARE 'no'; XA ROLLBACK 'no'; \
                XA START 'one'; INSERT INTO t VALUES (5); XA END 'one'; XA COMMIT 'one' ONE PHASE; \
                XA START 'two'; INSERT INTO t VALUES (6); XA END 'two'; XA PREPARE 'two'; XA COMMIT 'two'; \
                XA START 'late', 'b', 3; INSERT INTO t VALUES (8); XA END 'late', 'b', 3; XA PREPARE 'late', 'b', 3";
    tailed.run(work).await;
    tailed.run("FLUSH LOGS; INSERT INTO t VALUES (7)").await;
    let expected = [("m", 2), ("t", 1), ("t", 3), ("m", 4), ("t", 5), ("t", 6), ("t", 7)];
    assert_eq!(
        changes(&tailed.catch_up("x", "").await),
        expected.map(|(table, a)| format!("insert {table} {{a:{a}}}"))
    );

    // This run begins between the two halves.
    tailed.run("INSERT INTO m VALUES (9); XA COMMIT 'late', 'b', 3").await;
    let printed = tailed.catch_up("x", "").await;
    assert_eq!(changes(&printed), ["insert m {a:9}", "insert t {a:8}"]);
    assert_contains(&printed, &[&format!(r#""position":"{}""#, tailed.end().await)]);
}

#[tokio::test]
async fn columns_that_the_server_keeps_or_leaves_out_are_accounted_for() {
    let tailed = Tailed::start(&[]).await;
    let cases: [(&str, &[&str]); 6] = [
        (
            "CREATE TABLE g (a INT, v INT AS (a + 1) VIRTUAL, i INT INVISIBLE DEFAULT 3, s INT AS (a * 2) STORED); \
             INSERT INTO g (a) VALUES (1); UPDATE g SET a = 2",
            &["insert g {a:1,v:2,i:3,s:2}", "update g {a:2,v:3,i:3,s:4} {a:1,v:2,s:2}"],
        ),
        (
            "CREATE TABLE h (a INT, b TEXT, UNIQUE (b)) WITH SYSTEM VERSIONING; INSERT INTO h VALUES (1, 'x'); \
             UPDATE h SET a = 2; DELETE FROM h; DELETE HISTORY FROM h",
            &["insert h {a:1,b:x}", "update h {a:2,b:x} {a:1}", "delete h {a:2,b:x}"],
        ),
        (
            "CREATE SEQUENCE s MAXVALUE 99 CACHE 10; DO NEXTVAL(s)",
            &["insert s {next_not_cached_value:11,minimum_value:1,maximum_value:99,start_value:1,increment:1,\
               cache_size:10,cycle_option:0,cycle_count:0}"],
        ),
        (
            "CREATE TABLE t (id INT PRIMARY KEY DEFAULT 0, a INT, b TEXT); SET binlog_row_image = MINIMAL; \
             INSERT INTO t (id, b) VALUES (1, 'x'); UPDATE t SET a = 2; UPDATE t SET id = 3; DELETE FROM t",
            &["insert t {id:1,b:x}", "update t {id:1,a:2} {}", "update t {id:3} {id:1}", "delete t {id:3}"],
        ),
        (
            "SET binlog_row_image = NOBLOB; INSERT INTO t VALUES (1, 1, 'x'); UPDATE t SET a = 2; DELETE FROM t",
            &["insert t {id:1,a:1,b:x}", "update t {id:1,a:2} {a:1}", "delete t {id:1,a:2}"],
        ),
        (
            "CREATE TABLE `quo\"te` (`a\\b` INT); SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; \
             INSERT INTO t VALUES (1, 1, 'some text'); UPDATE t SET a = NULL; DELETE FROM t; INSERT INTO `quo\"te` VALUES (1); \
             INSERT INTO mysql.time_zone_name VALUES ('x', 1)",
            &[
                "insert t {id:1,a:1,b:some text}",
                "update t {id:1,a:null,b:some text} {a:1}",
                "delete t {id:1,a:null,b:some text}",
                r"insert quo\te {a\\b:1}",
            ],
        ),
    ];
    for (work, expected) in cases {
        tailed.run(work).await;
        assert_eq!(changes(&tailed.catch_up("x", "").await), expected, "{work}");
    }
}

#[tokio::test]
async fn what_cannot_be_decoded_stops_it_with_the_cure() {
    let tailed = Tailed::start(&[]).await;
    let stops = async |parts: &[&str]| {
        let log = Process::spawn(&mut tailed.tail("x", "--until-caught-up")).failure().await;
        assert_contains(&log, parts);
        changes(&log)
    };
    tailed
        .run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1); SET sql_log_bin = 0; CREATE TABLE secret (b INT)")
        .await;
    tailed.run("BEGIN; INSERT INTO t VALUES (2); INSERT INTO secret VALUES (3); COMMIT").await;
    let cure = format!("ddlgate schema import --feed {FEED} --position 39");
    assert_eq!(stops(&["d.secret", "position 40", &cure]).await, ["insert t {a:1}"]);
    let definition = Statement::new("CREATE TABLE d.secret (b INT)");
    tailed.gate.client.set_schema(FEED, 39, &[definition]).await.unwrap();
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:2}", "insert secret {b:3}"]);

    tailed.run("SET sql_log_bin = 0; CREATE DATABASE e; SET sql_log_bin = 1; CREATE TABLE e.t (s TEXT); INSERT INTO e.t VALUES ('é')").await;
    stops(&["e.t", r#"character set of its column "s" is unknown"#, "--position 59"]).await;
    let definition = Statement::new("CREATE TABLE e.t (s TEXT) CHARSET latin1");
    tailed.gate.client.set_schema(FEED, 59, &[definition]).await.unwrap();
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {s:é}"]);

    for (behind_its_back, problem) in [
        ("ADD c INT", "its rows have 2 columns, but its schema has 1"),
        ("MODIFY b BIGINT", r#"the column "b" as"#),
        ("MODIFY b VARCHAR(4) CHARSET latin1", "varchar(4) in utf8mb4"),
    ] {
        let change = format!("SET sql_log_bin = 0; ALTER TABLE u {behind_its_back}; SET sql_log_bin = 1");
        tailed.run(&format!("CREATE OR REPLACE TABLE u (b VARCHAR(4)); {change}; INSERT INTO u (b) VALUES (1)")).await;
        stops(&["d.u", problem, "--exclude"]).await;
        assert_eq!(tailed.catch_up("x", "--exclude d.u").await, "");
    }

    let file = tailed.source.data_dir().join("rows.txt");
    std::fs::write(&file, "7\n").unwrap();
    let load = format!("LOAD DATA INFILE '{}' INTO TABLE t", file.display());
    for statement in ["UPDATE t SET a = 5", "CREATE TABLE v SELECT 1 AS a", &load] {
        tailed.run(&format!("SET binlog_format = STATEMENT; {statement}")).await;
        stops(&["as statements", "binlog_format=ROW", "--skip-statements"]).await;
        assert_eq!(tailed.catch_up("x", "--skip-statements").await, "");
    }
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
