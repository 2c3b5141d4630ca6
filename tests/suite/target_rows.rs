//! The rows of `ddlgate_mysql::sink` on real servers: each value is stored exactly, and found by no other.

use ddlgate_change::{Document, Edit, Image, Operation, Table, Value};
use ddlgate_mysql::{
    Database,
    sink::{ApplyError, Cause, Manner, NetEffect, Target, TargetSession, TargetTable},
};
use ddlgate_tests::*;

/// No setting here may change what is stored or found.
const HOSTILE_GLOBALS: &str = "SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,NO_ZERO_DATE,PAD_CHAR_TO_FULL_LENGTH', \
    GLOBAL time_zone = '+05:30', GLOBAL sql_safe_updates = 1, GLOBAL sql_auto_is_null = 1, GLOBAL max_join_size = 1, \
    GLOBAL max_allowed_packet = 65536";

#[tokio::test]
async fn mariadb() {
    check(Flavor::MariaDb11).await;
}

#[tokio::test]
async fn mysql() {
    check(Flavor::MySql).await;
}

async fn check(flavor: Flavor) {
    let server = MariaDb::new_as(flavor, &[]).await;
    server.run(&format!("CREATE DATABASE d; {HOSTILE_GLOBALS}")).await;
    let target = Target::open(&Database::new(&server.url("root"), None).unwrap(), "+00:00").await.unwrap();
    let mut rig = Rig { session: target.connect().await.unwrap(), target };
    for (column, values) in cases(flavor) {
        rig.writes_net_effects(&column, &values).await;
        rig.tells_apart(&column, values).await;
    }
    rig.writes_many_rows_and_names_those_that_fail().await;
    rig.misses_no_row_of_a_span_and_touches_no_other().await;
    rig.sends_a_row_that_is_larger_than_a_packet().await;
    rig.edits_and_finds_documents().await;
    rig.keeps_an_enum_of_no_member_and_nothing_else_that_is_lax().await;
}

fn text(text: &str) -> Value<'static> {
    Value::Text(text.to_owned().into())
}

fn bytes(hex: &str) -> Value<'static> {
    Value::Binary(hex::decode(hex).unwrap().into())
}

fn scalar(text: &str) -> Document {
    Document::Scalar(text.into())
}

fn row<const N: usize>(values: [Value<'static>; N]) -> Image<'static> {
    values.map(Some).into()
}

/// Two values, each with SQL for it that is written in another way.
type Pair = [(Value<'static>, &'static str); 2];

/// Column types, each with two values that a loose comparison would take for equal, or that are hard to write.
#[rustfmt::skip]
fn cases(flavor: Flavor) -> Vec<(String, Pair)> {
    use Value::*;
    let set = format!("SET({})", Vec::from_iter((0..64).map(|bit| format!("'m{bit}'"))).join(","));
    let document = |number| Document(ddlgate_change::Document::Object(vec![("a".into(), scalar(number))]));
    let point = "0101000000000000000000F03F0000000000000040";
    let mut cases: Vec<(&str, Pair)> = vec![
        ("INT", [(Null, "NULL"), (Signed(0), "0")]),
        ("BIGINT", [(Signed(i64::MIN), "-9223372036854775808"), (Signed(i64::MIN + 1), "-9223372036854775807")]),
        ("BIGINT UNSIGNED", [(Unsigned(u64::MAX), "~0"), (Unsigned(u64::MAX - 1), "~1")]),
        ("BIT(64)", [(Unsigned(u64::MAX), "~0"), (Unsigned(u64::MAX - 1), "~1")]),
        ("YEAR", [(Unsigned(0), "'0000'"), (Unsigned(2000), "'0'")]),
        ("FLOAT", [(Float(0.1), "0.1"), (Float(0.1_f32.next_up()), "0.10000001")]),
        ("FLOAT", [(Float(f32::MAX), "3.402823466e38"), (Float(1e-45), "1.4e-45")]),
        ("FLOAT(7,3)", [(Float(1234.567), "1234.567"), (Float(1234.568), "1234.568")]),
        ("DOUBLE", [(Double(0.1 + 0.2), "0.1e0 + 0.2e0"), (Double(0.3), "0.3")]),
        ("DOUBLE", [(Double(f64::MAX), "'1.7976931348623157e308'"), (Double(5e-324), "'4.9e-324'")]),
        ("DECIMAL(65,30)", [(Decimal(format!("-1.{:030}", 1).into()), "'-1.000000000000000000000000000001'"), (text("-1"), "-1")]),
        ("VARCHAR(9)", [(text("a"), "X'61'"), (text("A "), "X'4120'")]),
        ("VARCHAR(9)", [(text("'\\\0\u{1a}😀"), "X'275C001AF09F9880'"), (text("'\\\0\u{1a}😁"), "X'275C001AF09F9881'")]),
        ("CHAR(9) CHARSET latin1", [(text("é"), "X'E9'"), (bytes("C9"), "X'C9'")]),
        ("VARCHAR(9) CHARSET sjis", [(bytes("835C"), "X'835C'"), (bytes("835C20"), "X'835C20'")]),
        ("TEXT CHARSET utf16", [(bytes("0061"), "X'0061'"), (bytes("00410027"), "X'00410027'")]),
        ("CHAR(3) CHARSET ucs2", [(bytes("0061"), "X'0061'"), (text("A"), "X'0041'")]),
        ("CHAR(9) CHARSET latin1", [(text("ab"), "X'6162'"), (bytes("C9"), "X'C9'")]),
        ("CHAR(3) CHARSET utf16", [(bytes("0061"), "X'0061'"), (text("AB"), "X'00410042'")]),
        ("DECIMAL(65,30)", [(Decimal(format!("{}.{:030}", "9".repeat(35), 1).into()), "CONCAT(REPEAT(9, 35), '.', REPEAT(0, 29), 1)"), (Decimal("-0.5".into()), "-.5")]),
        ("ENUM('2','1')", [(Unsigned(1), "'2'"), (Unsigned(2), "'1'")]),
        ("BINARY(3)", [(bytes("61"), "X'610000'"), (bytes("6120"), "X'612000'")]),
        ("BLOB", [(bytes("FF5C27C3"), "X'FF5C27C3'"), (bytes("E0275CF0"), "X'E0275CF0'")]),
        ("ENUM('2','1')", [(Unsigned(1), "'2'"), (text("1"), "2")]),
        ("SET('a','b')", [(Set(vec!["a".into(), "b".into()]), "3"), (Unsigned(0), "''")]),
        (&set, [(Unsigned(1 << 63), "'m63'"), (Unsigned(1 << 63 | 1), "'m0,m63'")]),
        ("DATE", [(text("0000-00-00"), "0"), (text("2031-02-30"), "20310230")]),
        ("DATETIME(6)", [(text("2031-00-00 00:00:00.000001"), "'2031-0-0 0:0:0.000001'"), (text("2031-00-00 00:00:00"), "'2031-0-0'")]),
        ("TIMESTAMP NULL", [(text("1970-01-01 00:00:01"), "FROM_UNIXTIME(1)"), (text("0000-00-00 00:00:00"), "0")]),
        ("TIME(1)", [(text("-838:59:59.0"), "-8385959"), (text("-00:00:00.1"), "-0.1")]),
        ("JSON", [(document("1"), "JSON_OBJECT('a', 1)"), (document("1.0"), r#"'{"a": 1.0}'"#)]),
        ("JSON", [(Json("null".into()), "'null'"), (Null, "NULL")]),
        ("LONGTEXT", [(document("1"), r#"'{"a": 1}'"#), (Json(r#"{"A": 1}"#.into()), r#"'{"A": 1}'"#)]),
        ("GEOMETRY", [(bytes(&format!("00000000{point}")), "POINT(1, 2)"), (text("POINT (2 1)"), "POINT(2, 1)")]),
        ("GEOMETRY", [
            (text("MULTIPOINT ((1 2), (3 4))"), "MULTIPOINT(POINT(1, 2), POINT(3, 4))"),
            (text("GEOMETRYCOLLECTION (MULTIPOINT ((1 2)), POINT (3 4))"), "GEOMETRYCOLLECTION(MULTIPOINT(POINT(1, 2)), POINT(3, 4))"),
        ]),
        ("POINT", [
            (text("SRID=4326;POINT (1 2)"), "X'E61000000101000000000000000000F03F0000000000000040'"),
            (bytes(&format!("00000000{point}")), "POINT(1, 2)"),
        ]),
    ];
    if flavor.is_mariadb() {
        cases.extend([
            ("VECTOR(2)", [(Vector(vec![1.0, 0.1]), "VEC_FromText('[1,0.1]')"), (bytes("0000803F00000040"), "VEC_FromText('[1,2]')")]),
            ("VECTOR(1)", [(text("[1]"), "X'0000803F'"), (text("[2]"), "X'00000040'")]),
            ("INET6", [(text("::1"), "'0::1'"), (bytes(&format!("{:032}", 2)), "'::2'")]),
        ]);
    }
    cases.into_iter().map(|(column, pair)| (column.into(), pair)).collect()
}

struct Rig {
    target: Target,
    session: TargetSession,
}

impl Rig {
    async fn create(&mut self, columns: &str) -> TargetTable {
        self.session.run("DROP TABLE IF EXISTS d.t").await.unwrap();
        self.session.run(&format!("CREATE TABLE d.t ({columns})")).await.unwrap();
        self.session.run("BEGIN").await.unwrap();
        TargetTable::describe(&mut self.session, self.target.dialect, &Table::new("d", "t")).await.unwrap()
    }

    async fn all(&mut self, expression: &str) -> Vec<String> {
        self.session.rows(&format!("SELECT IFNULL({expression}, 'NULL') FROM d.t")).await.unwrap()
    }

    async fn tells_apart(&mut self, column: &str, [(one, one_sql), (other, other_sql)]: Pair) {
        let table = self.create(&format!("v {column}")).await;
        let shown = if column == "FLOAT" { "CAST(v AS DOUBLE)" } else { "HEX(CAST(v AS BINARY))" };
        self.session.run(&format!("INSERT INTO d.t VALUES ({one_sql}), ({other_sql})")).await.unwrap();
        let (expected, rows) = (self.all(shown).await, [row([one]), row([other])]);
        let case = format!("{column:.20} {rows:?}");
        assert_ne!(expected[0], expected[1], "{case}");
        for (own, other) in [(0, 1), (1, 0)] {
            let rows = [&rows[other], &rows[own]];
            self.session.run("DELETE FROM d.t").await.unwrap();
            self.session.insert(&table, &rows).await.expect(&case);
            assert_eq!(self.all(shown).await, [&*expected[other], &expected[own]], "{case}");
            assert!(self.session.delete_one(&table, &[], rows[1]).await.expect(&case), "{case}");
            assert_eq!(self.all(shown).await, [&*expected[other]], "{case}");
            assert_eq!(self.session.delete(&table, &[0], &rows[1..]).await.expect(&case), 0, "{case}");
            for after in rows {
                assert!(self.session.update(&table, &[], rows[0], after).await.expect(&case), "{case}");
            }
            assert_eq!(self.all(shown).await, [&*expected[own]], "{case}");
            assert_eq!(self.session.delete(&table, &[0], &rows).await.expect(&case), 1, "{case}");
        }
    }

    /// Rows in a span and apart, with each value alone, beside the other, and beside NULL.
    async fn writes_net_effects(&mut self, column: &str, [(one, one_sql), (other, other_sql)]: &Pair) {
        let table = self.create(&format!("id INT PRIMARY KEY, v {column}, n INT")).await;
        let shown = if column == "FLOAT" { "CAST(v AS DOUBLE)" } else { "HEX(CAST(v AS BINARY))" };
        let rows = format!("(0, {one_sql}, 0), (1, {other_sql}, 0), (2, NULL, 0)");
        self.session.run(&format!("INSERT INTO d.t VALUES {rows}")).await.unwrap();
        let (values, expected) = ([one, other, &Value::Null], self.all(shown).await);
        self.session.run("DELETE FROM d.t").await.unwrap();
        let ids = Vec::from_iter((-30..40).chain((50..90).step_by(2)));
        let patterns: [&[usize]; 6] = [&[2, 0], &[1, 2], &[0, 1], &[0], &[1], &[2, 1, 0]];
        for (round, pattern) in (0..).step_by(2).zip(patterns) {
            for is_update in [false, true] {
                let (picks, n) = (pattern.iter().cycle().skip(is_update.into()), round + i64::from(is_update));
                let row =
                    |(id, pick): (&i64, &usize)| row([Value::Signed(*id), values[*pick].clone(), Value::Signed(n)]);
                let rows = Vec::from_iter(ids.iter().zip(picks.clone()).map(row));
                let rows = Vec::from_iter(rows.iter().map(Vec::as_slice));
                let effect = NetEffect { key: &[0], changed: &[false, true, true], ..NetEffect::default() };
                let effect = match is_update {
                    true => NetEffect { updated: rows, ..effect },
                    false if round == 0 => NetEffect { inserted: rows, ..effect },
                    false => NetEffect { deleted: rows.clone(), inserted: rows, ..effect },
                };
                let case = format!("{column:.20} {values:?} {pattern:?} {is_update}");
                assert!(self.session.write_net(&table, effect, Manner::Cheapest).await.expect(&case), "{case}");
                let wanted = Vec::from_iter(picks.take(ids.len()).map(|pick| &*expected[*pick]));
                assert_eq!(self.all(shown).await, wanted, "{case}");
            }
        }
    }

    async fn misses_no_row_of_a_span_and_touches_no_other(&mut self) {
        let table =
            self.create("id BIGINT UNSIGNED PRIMARY KEY, v INT, at TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP").await;
        let rows = |plus: i64| {
            let row = |n: u64| row([Value::Unsigned(u64::MAX - n), Value::Signed(n as i64 + plus), Value::Null]);
            Vec::from_iter((0..102).map(row))
        };
        let (old, new) = (rows(0), rows(1000));
        self.session.insert(&table, &old).await.unwrap();
        self.session.run("COMMIT; BEGIN").await.unwrap();
        let span = Vec::from_iter(new[1..101].iter().map(Vec::as_slice));
        let effect = NetEffect { key: &[0], changed: &[false, true, false], ..NetEffect::default() };
        let (update, delete) =
            (NetEffect { updated: span.clone(), ..effect.clone() }, NetEffect { deleted: span, ..effect });

        assert!(self.session.write_net(&table, update.clone(), Manner::Cheapest).await.unwrap());
        assert_eq!(self.all("CONCAT_WS(' ', SUM(v = ~id + 1000), SUM(v = ~id), COUNT(at))").await, ["100 2 0"]);
        let neighbours =
            "SELECT v FROM d.t WHERE id = ~0 FOR UPDATE NOWAIT; SELECT v FROM d.t WHERE id = ~101 FOR UPDATE NOWAIT";
        self.target.connect().await.unwrap().run(neighbours).await.unwrap();
        assert!(self.session.write_net(&table, delete.clone(), Manner::Cheapest).await.unwrap());
        assert_eq!(self.all("v").await, ["101", "0"]);

        for effect in [update, delete] {
            self.session.run("ROLLBACK; BEGIN; DELETE FROM d.t WHERE id = ~50").await.unwrap();
            assert!(!self.session.write_net(&table, effect, Manner::Cheapest).await.unwrap());
        }
    }

    async fn writes_many_rows_and_names_those_that_fail(&mut self) {
        let table =
            self.create("id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(99) DEFAULT 'none', g INT AS (LENGTH(v))").await;
        let mut rows: Vec<_> =
            (0..3000).map(|id| row([Value::Signed(id), text(&"v".repeat(99)), Value::Null])).collect();
        rows[1][1] = None;
        self.session.insert(&table, &rows).await.unwrap();
        assert_eq!(self.all("CONCAT_WS(' ', COUNT(*), MIN(id), MIN(v))").await, ["3000 0 none"]);
        assert_eq!(self.session.delete(&table, &[0], &rows[..2999]).await.unwrap(), 2999);
        let failure = self.session.insert(&table, &rows).await.unwrap_err();
        assert!(failure.error.is_duplicate() && failure.rows.end == 3000, "{failure:?}");
        assert_eq!(self.session.delete(&table, &[1, 0], &rows[2..]).await.unwrap(), failure.rows.start as u64 - 1);

        rows[5][1] = Some(Value::Double(f64::NAN));
        let failure = self.session.insert(&table, &rows[2..]).await.unwrap_err();
        assert_eq!(failure.rows, 3..4);
        assert!(matches!(failure.error, ApplyError::Held(hold) if matches!(hold.cause, Cause::UnwritableValue { .. })));
    }

    async fn sends_a_row_that_is_larger_than_a_packet(&mut self) {
        let table = self.create("b LONGBLOB, t LONGTEXT CHARSET latin1, j JSON").await;
        let json = Value::Json(format!("\"{}\"", "\\\\".repeat(30_000)).into());
        let mut large = row([bytes(&"5C27".repeat(32_000)), text(&"é".repeat(30_000)), json]);
        self.session.insert(&table, &[&large]).await.unwrap();
        let is_whole = "CONCAT(b = REPEAT(X'5C27', 32000), HEX(t) = REPEAT('E9', 30000), LENGTH(JSON_UNQUOTE(j)))";
        assert_eq!(self.all(is_whole).await, ["1130000"]);
        assert!(self.session.delete_one(&table, &[], &large).await.unwrap());
        large[0] = Some(bytes(&"00".repeat(65_537)));
        let error = self.session.insert(&table, &[&large]).await.unwrap_err().error;
        assert!(matches!(error, ApplyError::Held(hold) if matches!(hold.cause, Cause::PacketTooLarge { .. })));
    }

    async fn edits_and_finds_documents(&mut self) {
        let table = self.create("j JSON, at TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP").await;
        self.session.run(r#"INSERT INTO d.t VALUES ('{"a":[1],"b":2,  "c":3}', NULL)"#).await.unwrap();
        let members = [("a", Document::Array(vec![scalar("1")])), ("b", scalar("2")), ("c", scalar("3"))];
        let before = Value::Document(Document::Object(members.map(|(key, value)| (key.into(), value)).into()));
        let edits = [
            ("$.a[0]", Operation::Insert(scalar("\"x\""))),
            ("$.b", Operation::Remove),
            ("$.c", Operation::Replace(scalar("null"))),
            ("$.d", Operation::Insert(Document::Array(vec![scalar("true")]))),
        ];
        let after = Value::Edits(edits.map(|(path, operation)| Edit { path: path.into(), operation }).into());
        assert!(self.session.update(&table, &[], &[Some(before), None], &[Some(after), None]).await.unwrap());
        assert_eq!(self.all("CONCAT(j, at IS NULL)").await, [r#"{"a": ["x", 1], "c": null, "d": [true]}1"#]);
    }

    async fn keeps_an_enum_of_no_member_and_nothing_else_that_is_lax(&mut self) {
        let table = self.create("e ENUM('a'), v VARCHAR(1)").await;
        let rows = [row([Value::Unsigned(0), text("x")]), row([text(""), text("y")])];
        self.session.insert(&table, &rows).await.unwrap();
        assert!(self.session.update(&table, &[], &rows[0], &row([text(""), text("z")])).await.unwrap());
        self.session.insert(&table, &[row([text(""), text("too long")])]).await.unwrap_err();
        assert_eq!(self.all("CONCAT(e + 0, v)").await, ["0z", "0y"]);
        assert!(self.session.delete_one(&table, &[], &rows[1]).await.unwrap());
    }
}
