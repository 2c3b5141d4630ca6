//! Which rows and which columns are printed.

use ddlgate_tests::*;
use fastrand::Rng;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

on_every_log!(only_what_commits_is_printed, columns_that_the_server_keeps_or_leaves_out_are_accounted_for);

async fn only_what_commits_is_printed(log: Log) {
    let tailed = Tailed::start(log).await;
    let prints = async |work: &str, expected: &[(&str, u8)]| {
        tailed.run(work).await;
        let printed = tailed.catch_up("x", "").await;
        let expected: Vec<_> = expected.iter().map(|(table, a)| format!("insert {table} {{a:{a}}}")).collect();
        assert_eq!(changes(&printed), expected, "{work}");
        printed
    };
    let work = "CREATE TABLE t (a INT); CREATE TABLE m (a INT) ENGINE=MyISAM; \
                BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (-1); ROLLBACK TO s; COMMIT; \
                BEGIN; INSERT INTO t VALUES (-2); CREATE TEMPORARY TABLE x (a INT); ROLLBACK; \
                XA START 'no'; INSERT INTO t VALUES (-3); XA END 'no'; XA PREPARE 'no'; XA ROLLBACK 'no'; \
                XA START 'one'; INSERT INTO t VALUES (2); XA END 'one'; XA COMMIT 'one' ONE PHASE; \
                XA START 'two'; INSERT INTO t VALUES (3); XA END 'two'; XA PREPARE 'two'; XA COMMIT 'two'; \
                XA START 'idle'; XA END 'idle'; XA PREPARE 'idle'; XA COMMIT 'idle'; \
                CREATE USER u; GRANT SELECT ON d.* TO u; ANALYZE TABLE t; FLUSH PRIVILEGES; \
                XA START 'late', 'b', 3; INSERT INTO t VALUES (6); XA END 'late', 'b', 3; XA PREPARE 'late', 'b', 3";
    prints(work, &[("t", 1), ("t", 2), ("t", 3)]).await;
    prints("FLUSH LOGS; INSERT INTO t VALUES (4)", &[("t", 4)]).await;

    // This run begins between the two halves.
    let printed = prints("INSERT INTO m VALUES (5); XA COMMIT 'late', 'b', 3", &[("m", 5), ("t", 6)]).await;
    assert_contains(&printed, &[&format!(r#""position":"{}""#, tailed.end().await)]);

    // A table that cannot roll back makes the server log what the others do roll back. MySQL with GTIDs refuses that.
    if log == Log::MySql {
        return;
    }
    let work = "CREATE TABLE both_kinds (a INT); \
                CREATE TRIGGER copy AFTER INSERT ON both_kinds FOR EACH ROW INSERT INTO m VALUES (NEW.a); \
                BEGIN; INSERT INTO t VALUES (1); SAVEPOINT `a b`; INSERT INTO t VALUES (-1); SAVEPOINT c; \
                INSERT INTO m VALUES (2); ROLLBACK TO `A B`; INSERT INTO t VALUES (3); COMMIT";
    prints(work, &[("m", 2), ("t", 1), ("t", 3)]).await;
    prints("BEGIN; INSERT INTO t VALUES (-2); INSERT INTO both_kinds VALUES (4); ROLLBACK", &[("m", 4)]).await;
}

#[tokio::test]
async fn values_that_print_alike_are_told_apart() {
    for log in [Log::MariaDb, Log::MySql] {
        let tailed = Tailed::start(log).await;
        let work = "CREATE TABLE t (a JSON, b JSON, c JSON); INSERT INTO t VALUES (' null ', NULL, '[null]'); \
                    UPDATE t SET a = NULL, b = 'null'";
        let invalid = r#"; SET check_constraint_checks = 0; INSERT INTO t VALUES ('x', '"x"', NULL)"#;
        tailed.run(&format!("{work}{}", log.either(invalid, ""))).await;
        let printed = tailed.catch_up("x", "").await;
        let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines[0]["data"], json!({"a": null, "b": null, "c": [null]}));
        assert_eq!(lines[0]["json_nulls"], json!({"data": ["a"]}));
        assert_eq!(lines[1]["old"], json!({"a": null, "b": null}));
        assert_eq!(lines[1]["json_nulls"], json!({"data": ["b"], "old": ["a"]}));
        if log == Log::MariaDb {
            assert_eq!(lines[2]["data"], json!({"a": "x", "b": "x", "c": null}));
            assert_eq!((&lines[2]["invalid_json"], lines[2].get("json_nulls")), (&json!({"data": ["a"]}), None));
        }
    }
}

type Case = (&'static str, &'static [&'static str]);

const ON_BOTH: [Case; 3] = [
    (
        "CREATE TABLE t (id INT PRIMARY KEY DEFAULT 0, a INT, b TEXT); SET binlog_row_image = MINIMAL; \
         INSERT INTO t (id, b) VALUES (1, 'x'); UPDATE t SET a = 2; UPDATE t SET id = 3; DELETE FROM t",
        &["insert t {id:1,b:x}", "update t {id:1,a:2}", "update t {id:3} {id:1}", "delete t {id:3}"],
    ),
    (
        "SET binlog_row_image = NOBLOB; INSERT INTO t VALUES (1, 1, 'x'); UPDATE t SET a = 2; DELETE FROM t",
        &["insert t {id:1,a:1,b:x}", "update t {id:1,a:2} {a:1}", "delete t {id:1,a:2}"],
    ),
    (
        "CREATE TABLE `quo\"te` (`a\\b` INT) PARTITION BY HASH (`a\\b`) PARTITIONS 2; INSERT INTO `quo\"te` VALUES (1); \
         UPDATE `quo\"te` SET `a\\b` = 2; INSERT INTO mysql.time_zone_name VALUES ('x', 1)",
        &[r"insert quo\te {a\\b:1}", r"update quo\te {a\\b:2} {a\\b:1}"],
    ),
];

const ON_MARIADB: [Case; 5] = [
    (
        "CREATE TABLE n (id INT AUTO_INCREMENT PRIMARY KEY, a INT, late INT AS (`ID` + a), later INT AS (late * 2), \
         sound INT AS (a + 1)); INSERT INTO n (a) VALUES (10)",
        &["insert n {id:1,a:10,sound:11}"],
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
        "CREATE TABLE r (a INT) ENGINE=Aria; BEGIN; INSERT INTO t (id) VALUES (9); INSERT INTO r VALUES (1); ROLLBACK",
        &["insert r {a:1}"],
    ),
    (
        "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10; \
         INSERT INTO t VALUES (1, 1, 'some text'); UPDATE t SET a = NULL; DELETE FROM t",
        &[
            "insert t {id:1,a:1,b:some text}",
            "update t {id:1,a:null,b:some text} {a:1}",
            "delete t {id:1,a:null,b:some text}",
        ],
    ),
];

const ON_MYSQL: [Case; 5] = [
    (
        "SET sql_generate_invisible_primary_key = ON; CREATE TABLE k (a INT); INSERT INTO k VALUES (7); \
         CREATE TABLE c SELECT a FROM k",
        &["insert k {my_row_id:1,a:7}", "insert c {my_row_id:1,a:7}"],
    ),
    (
        "CREATE TABLE f (a INT, j JSON, KEY ((a + 1)), KEY ((CAST(j->'$.x' AS UNSIGNED ARRAY)))); \
         ALTER TABLE f ADD k JSON; INSERT INTO f VALUES (1, '{\"x\": [1]}', '[\"long enough\", 1]'); \
         SET binlog_row_value_options = PARTIAL_JSON; UPDATE f SET a = 2, k = JSON_SET(k, '$[1]', 2)",
        &[
            "insert f {a:1,j:{x:[1]},k:[long enough,1]}",
            "update f {a:2,j:{x:[1]},k:[long enough,2]} {a:1,k:[long enough,1]}",
        ],
    ),
    (
        "CREATE TABLE p (id INT PRIMARY KEY, i JSON, j JSON); INSERT INTO p VALUES (1, '1', '[\"long enough to edit\", 1, 2]'); \
         SET binlog_row_value_options = PARTIAL_JSON, binlog_row_image = MINIMAL; \
         UPDATE p SET j = JSON_REMOVE(JSON_SET(j, '$[1]', 5), '$[2]'); UPDATE p SET j = '[]'",
        &[
            "insert p {id:1,i:1,j:[long enough to edit,1,2]}",
            "update p {id:1} {j:[{op:replace,path:$[1],value:5},{op:remove,path:$[2]}]}",
            "update p {id:1,j:[]}",
        ],
    ),
    (
        "SET binlog_transaction_compression = ON, binlog_rows_query_log_events = ON; \
         BEGIN; INSERT INTO t VALUES (1, 1, 'some text'); UPDATE t SET a = NULL; COMMIT; DELETE FROM t",
        &[
            "insert t {id:1,a:1,b:some text}",
            "update t {id:1,a:null,b:some text} {a:1}",
            "delete t {id:1,a:null,b:some text}",
        ],
    ),
    (
        "CREATE TABLE l (a VARCHAR(3) COLLATE utf8mb4_ja_0900_as_cs_ks, b CHAR(2) COLLATE gb18030_unicode_520_ci, \
         c NCHAR(2), d CHAR(2) COLLATE utf8_bin); INSERT INTO l VALUES ('あ', '中😀', 'é', 'ü')",
        &["insert l {a:あ,b:中😀,c:é,d:ü}"],
    ),
];

async fn columns_that_the_server_keeps_or_leaves_out_are_accounted_for(log: Log) {
    let tailed = Tailed::start(log).await;
    let generated =
        "CREATE TABLE g (a INT, v INT AS (a + 1) VIRTUAL, i INT DEFAULT 3 INVISIBLE, s INT AS (a * 2) STORED)";
    tailed.run(&format!("{generated}; INSERT INTO g (a) VALUES (1); UPDATE g SET a = 2")).await;
    let update = match log.flavor() {
        // It logs generated columns only with an insert.
        Flavor::MariaDb11 => "update g {a:2,i:3} {a:1}",
        _ => "update g {a:2,v:3,i:3,s:4} {a:1,v:2,s:2}",
    };
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert g {a:1,v:2,i:3,s:2}", update]);
    for (work, expected) in ON_BOTH.iter().chain(log.either(&ON_MARIADB[..], &ON_MYSQL)) {
        tailed.run(work).await;
        assert_eq!(changes(&tailed.catch_up("x", "").await), *expected, "{work}");
    }
}

fn any_json(random: &mut Rng, depth: u32) -> Value {
    let count = random.usize(2..5);
    match random.u8(if depth > 0 { 0..2 } else { 2..5 }) {
        0 => (0..count).map(|_| any_json(random, depth - 1)).collect(),
        1 => (0..count).map(|_| (any_key(random), any_json(random, depth - 1))).collect(),
        2 => json!("x".repeat(random.usize(..200))),
        3 => json!(random.i64(..) >> random.u32(..64)),
        _ => json!(random.bool()),
    }
}

fn any_key(random: &mut Rng) -> &'static str {
    random.choice(["a", "b", "", "é", "a.b", "[0]", "\"", "\\", "1 2", "\n"]).unwrap()
}

#[tokio::test]
async fn mysql_source_partial_updates_give_the_documents_that_are_selected() {
    let (tailed, mut random) = (Tailed::start(Log::MySql).await, Rng::with_seed(1));
    let mut session = tailed.source.connect().await;
    let unchanged: String = (0..8).map(|n| format!("j{n} JSON, ")).collect();
    let setup = "USE d; SET binlog_row_value_options = PARTIAL_JSON, sql_mode = NO_BACKSLASH_ESCAPES";
    session.query_drop(format!("{setup}; CREATE TABLE t (n INT, {unchanged}j JSON, z INT); BEGIN")).await.unwrap();
    let mut selected = Vec::new();
    for n in 0..600 {
        let mut value = "j".to_owned();
        for _ in 0..random.usize(1..6) {
            let step = |random: &mut Rng| match random.bool() {
                true => format!(".{}", json!(any_key(random))),
                false => format!("[{}]", random.choice(["0", "1", "9", "last", "last-1", "last-9"]).unwrap()),
            };
            let path: String = (0..random.usize(1..4)).map(|_| step(&mut random)).collect();
            let depth = random.u32(..2);
            value = match random.choice(["SET", "SET", "REPLACE", "REMOVE"]).unwrap() {
                "REMOVE" => format!("JSON_REMOVE({value}, '${path}')"),
                verb => format!("JSON_{verb}({value}, '${path}', CAST('{}' AS JSON))", any_json(&mut random, depth)),
            };
        }
        let sql = match n % 10 {
            0 if n == 0 => format!("INSERT INTO t (j3, j) VALUES ('[1]', '{}')", any_json(&mut random, 3)),
            0 => format!("UPDATE t SET n = {n}, j = '{}'", any_json(&mut random, 3)),
            _ => format!("UPDATE t SET n = {n}, j = {value}"),
        };
        session.query_drop(sql).await.unwrap();
        selected.push(session.query_first::<String, _>("SELECT j FROM t").await.unwrap().unwrap());
    }
    session.query_drop("COMMIT").await.unwrap();
    let events = tailed.source.rows("SHOW BINLOG EVENTS").await;
    let is_partial = |event: &&mysql_async::Row| event.get::<String, _>("Event_type").unwrap() == "Update_rows_partial";
    assert!(events.iter().filter(is_partial).count() > 100);

    let printed = tailed.catch_up("x", "").await;
    assert_eq!(printed.lines().count(), selected.len());
    for (line, selected) in printed.lines().zip(selected) {
        let [line, selected] = [line, &selected].map(|text| serde_json::from_str::<Value>(text).unwrap());
        // As text, so that the order of the keys counts.
        assert_eq!(line["data"]["j"].to_string(), selected.to_string());
        assert_eq!(line["data"]["j3"], json!([1]));
    }
}
