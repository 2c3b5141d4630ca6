//! Which tables a statement about rows may write.

use ddlgate_sql::{Dialect, QualifiedName, Session, trigger_table, writes};

const SESSION: Session = Session { dialect: Dialect::MariaDb, database: "d", sql_mode: "" };

/// The written tables, `!` if old rows change, `<` before each table that is read, and a stored function.
fn summary(sql: &str) -> Option<String> {
    let writes = writes(sql, &SESSION)?;
    let shown = |(database, name): &QualifiedName| format!("{database}.{name}");
    let words = writes.tables.iter().map(shown).chain(writes.changes_old_rows.then(|| "!".into()));
    let words = words.chain(writes.reads.iter().map(|name| format!("<{}", shown(name))));
    Some(words.chain(writes.stored_function.map(|name| name + "()")).collect::<Vec<_>>().join(" "))
}

#[test]
fn each_form_gives_its_tables() {
    for (sql, expected) in [
        ("INSERT t (a, b) VALUES (1, now()), (2, 'f(')", "d.t"),
        ("insert low_priority ignore into x.`t` partition (p) (a) value (1);", "x.t"),
        (
            "SET STATEMENT max_statement_time=60 FOR INSERT INTO x.t(id) VALUES (1) ON DUPLICATE KEY UPDATE v = 1",
            "x.t !",
        ),
        (
            "REPLACE INTO x.sums (n, crc) SELECT COUNT(*), COALESCE(LOWER(CONV(BIT_XOR(CAST(CRC32(CONCAT_WS('#', a, \
             ISNULL(b))) AS UNSIGNED)), 10, 16)), 0) FROM t FORCE INDEX(`PRIMARY`) WHERE ((id >= 1)) /*checksum*/",
            "x.sums ! <d.t",
        ),
        ("INSERT INTO t SELECT REPLACE(a, 'x', 'y') FROM u", "d.t <d.u"),
        ("INSERT INTO t VALUES (f(1))", "d.t f()"),
        ("INSERT INTO t VALUES (x.now())", "d.t now()"),
        ("INSERT INTO t VALUES (/*!50000 `f` */ ())", "d.t `f`()"),
        ("LOAD DATA INFILE 'TABLE' REPLACE INTO TABLE `t` LINES TERMINATED BY ';' (`a`) SET b = f(a)", "d.t ! f()"),
        ("UPDATE t SET a = (SELECT 1 FROM u) WHERE b IN (1)", "d.t ! <d.u"),
        ("UPDATE x.a JOIN t ON (a.id = t.id) SET a.n = t.n, x.a.m = 1", "x.a ! <d.t"),
        ("UPDATE x.a JOIN t USING (id) SET a.n = 1, m = 2", "d.t x.a !"),
        ("UPDATE t AS a, x.a b SET A.n = 1", "d.t x.a !"),
        ("UPDATE x.a, (t PARTITION (p) u JOIN v w) SET u.n = 1", "d.t ! <d.v <x.a"),
        ("UPDATE x.a, t SET nobody.n = 1", "d.t x.a !"),
        ("WITH c AS (SELECT 1 FROM u) UPDATE t, c SET t.a = 1", "d.t ! <d.u"),
        ("DELETE FROM `x`.`t`", "x.t !"),
        ("DELETE QUICK FROM t WHERE a IN (SELECT a FROM u) ORDER BY a, b", "d.t ! <d.u"),
        ("DELETE HISTORY FROM t BEFORE SYSTEM_TIME NOW()", "d.t !"),
        ("DELETE b FROM x.a b JOIN t ON b.id = t.id", "x.a ! <d.t"),
        ("DELETE b.*, d.t.* FROM x.a b, t, u", "d.t x.a ! <d.u"),
        ("DELETE FROM t USING x.a JOIN t USING (id)", "d.t ! <x.a"),
        ("CREATE TABLE t (a VARCHAR(3), KEY k (a)) SELECT f(a) FROM u", "d.t <d.u f()"),
        ("CREATE TEMPORARY TABLE IF NOT EXISTS t AS TABLE u", "d.t <d.u"),
        ("CREATE TABLE t AS VALUES ROW(1)", "d.t"),
    ] {
        assert_eq!(summary(sql).as_deref(), Some(expected), "{sql}");
    }
}

#[test]
fn what_is_not_understood_gives_nothing() {
    for sql in [
        "",
        "SELECT `d`.`f`()",
        "WITH c AS (SELECT 1) SELECT f()",
        "UPDATE t",
        "DELETE",
        "INSERT INTO t VALUES ('",
        "DELETE FROM t; DELETE FROM u",
        r#"SET STATEMENT sql_mode = '' FOR UPDATE t, "u" SET a = 1"#,
        "CREATE TABLE t (a INT) PARTITION BY LIST (a) (PARTITION p VALUES IN (1))",
        "CREATE VIEW v AS SELECT 1",
    ] {
        assert_eq!(summary(sql), None, "{sql}");
    }
}

#[test]
fn a_triggers_table_is_in_its_database() {
    let table = |sql| trigger_table(sql, &SESSION);
    let sql = "CREATE DEFINER=a@b TRIGGER x.g AFTER INSERT ON t FOR EACH ROW DELETE FROM u";
    assert_eq!((table(sql), table("DROP TRIGGER g")), (Some(("x".into(), "t".into())), None));
}
