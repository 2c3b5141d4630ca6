//! Each row gets the schema of its moment.

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

on_every_log!(
    a_line_has_maxwells_shape_and_the_columns_of_its_moment_however_far_it_lags,
    a_table_id_that_a_crash_gives_to_another_table_of_the_same_shape_misleads_nothing,
    neither_rows_nor_transactions_take_a_call_each,
);

async fn a_line_has_maxwells_shape_and_the_columns_of_its_moment_however_far_it_lags(log: Log) {
    let tailed = Tailed::start(log).await;
    tailed
        .run("CREATE TABLE t (id INT PRIMARY KEY, gone INT, n TINYINT, e ENUM('a','b'), s VARCHAR(9) CHARSET latin1)")
        .await;
    tailed.run("SET timestamp = 1700000000; BEGIN; INSERT INTO t VALUES (1, 2, -1, 'b', 'é'); UPDATE t SET n = 3, s = NULL; COMMIT").await;
    let (position, gtid) = (tailed.end().await.to_string(), tailed.source.end_of_log().await.replace(":1-", ":"));
    let later = "ALTER TABLE t DROP gone, MODIFY n TINYINT UNSIGNED, MODIFY e ENUM('b','c'), CHANGE s text VARCHAR(9) FIRST; \
                 INSERT INTO t VALUES ('é', 2, 255, 'c'); CREATE TABLE copy SELECT id, n FROM t WHERE id = 2; \
                 CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho DROP text, DROP e, ADD added INT DEFAULT 5 AFTER id; \
                 INSERT INTO _t_gho (id, n) SELECT id, n FROM t WHERE id = 1; DELETE FROM t WHERE id = 2; \
                 RENAME TABLE t TO _t_del, _t_gho TO t; UPDATE t SET added = 6; DROP DATABASE d";
    tailed.run(later).await;

    let printed = tailed.catch_up("x", "").await;
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut update = json!({
        "database": "d", "table": "t", "type": "update", "ts": 1_700_000_000, "position": position, "gtid": gtid,
        "primary_key_columns": ["id"],
        "data": {"id": 1, "gone": 2, "n": 3, "e": "b", "s": null}, "old": {"n": -1, "s": "é"},
        "xid": lines[0]["xid"].as_u64().unwrap(), "xoffset": 1, "commit": true,
    });
    if log == Log::MySqlWithoutGtids {
        update.as_object_mut().unwrap().remove("gtid");
    }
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

    let filtered = tailed.catch_up("y", "--include d.*t*,other* --exclude d._?_gho").await;
    assert_eq!(changes(&filtered).len(), 5);
    assert_eq!(tailed.catch_up("z", "--exclude d").await, "");
    assert_eq!(tailed.checkpoint("z").await, tailed.end().await);
}

async fn a_table_id_that_a_crash_gives_to_another_table_of_the_same_shape_misleads_nothing(log: Log) {
    let mut tailed = Tailed::start(log).await;
    tailed.run("CREATE TABLE t (a INT, b INT); CREATE TABLE u (x INT UNSIGNED, y INT)").await;
    let tail = Process::spawn(&mut tailed.tail("live", ""));
    let mut ids = Vec::new();
    for insert in ["INSERT INTO t VALUES (-1, 1)", "INSERT INTO u VALUES (4294967295, 2)"] {
        // Their own queries would use up ids.
        [&tail, &tailed.producer].iter().for_each(|process| process.signal("STOP"));
        tailed.source.kill();
        tailed.source.start().await;
        tailed.run(insert).await;
        [&tail, &tailed.producer].iter().for_each(|process| process.signal("CONT"));
        tailed.end().await;
        let file: String = tailed.source.rows("SHOW BINARY LOGS").await.pop().unwrap().get(0).unwrap();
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

async fn neither_rows_nor_transactions_take_a_call_each(log: Log) {
    const TRANSACTIONS: usize = 1_000;
    let gate = Gate::start_with(&["--log", "debug"]).await;
    let mut tailed = Tailed::start_at(gate, log).await;
    let inserts = "INSERT INTO t VALUES (1), (2); INSERT INTO u VALUES (3);".repeat(TRANSACTIONS / 2);
    tailed
        .run(&format!("CREATE TABLE t (a INT); CREATE TABLE u (a INT); {inserts} ALTER TABLE t DROP a, ADD b INT"))
        .await;
    tailed.end().await;
    tailed.producer.kill();
    let calls = |method: &str| {
        let log = tailed.gate.server.log();
        log.lines().filter(|line| line.contains("started processing") && line.contains(method)).count()
    };
    let (before, of_producer) = (calls(""), calls("/GetSchema"));
    assert_eq!(tailed.catch_up("x", "").await.lines().count(), TRANSACTIONS / 2 * 3);
    // One for the rows of each table, and up to three for each DDL.
    assert!(calls("/GetSchema") - of_producer <= 2 + 3 * 3);
    assert!(calls("") - before < TRANSACTIONS / 10);
}

#[tokio::test]
async fn rows_during_a_two_phase_alter_have_the_old_shape() {
    let tailed = Tailed::start(Log::MariaDb).await;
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
