use std::time::SystemTime;

use ddlgate_proto::v1::Value;
use ddlgate_sql::Dialect;

use super::*;
use crate::OldRows::{Changed, Converted, Gone, Same};

const NAMING: Naming = Naming { dialect: Dialect::MariaDb, ignores_case: false };

fn statement(sql: &str) -> Statement {
    let statement = Statement::new(sql).in_database("d");
    Statement { sql_mode: "STRICT_TRANS_TABLES".into(), execute_time: Some(SystemTime::now()), ..statement }
}

/// From a type, and after a slash its character set.
fn column(text: &str) -> Column {
    let (r#type, charset) = text.split_once('/').unwrap_or((text, ""));
    let mut numbers = r#type.split(['(', ',', ')']).filter_map(|part| part.parse().ok());
    Column {
        id: 1,
        length: numbers.next(),
        scale: numbers.next(),
        data_type: r#type.split(['(', ' ']).next().unwrap().into(),
        unsigned: r#type.contains("unsigned"),
        labels: r#type.split('\'').skip(1).step_by(2).map(Into::into).collect(),
        r#type: r#type.into(),
        charset: charset.into(),
        ..Column::default()
    }
}

fn of_columns(before: &[Column], after: &[Column]) -> OldRows {
    let table = |columns: &[Column]| TableSchema { columns: columns.into(), ..TableSchema::default() };
    old_rows(NAMING, &statement("ALTER TABLE t FORCE"), &table(before), &table(after))
}

#[test]
fn a_statement_keeps_empties_or_changes_the_rows() {
    let same = "RENAME TABLE t TO u; OPTIMIZE TABLE t; ANALYZE TABLE t; CREATE UNIQUE INDEX i ON t (a); \
        CREATE TABLE IF NOT EXISTS t (a INT); ALTER TABLE t COMMENT 'IGNORE', ENGINE=MyISAM; \
        ALTER TABLE t PARTITION BY HASH (a) PARTITIONS 3; ALTER TABLE t COALESCE PARTITION 1; \
        ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION q VALUES LESS THAN (9)); \
        ALTER TABLE t ADD f FLOAT DEFAULT 0.250; ALTER TABLE t ADD repair INT; \
        SET STATEMENT sql_mode = '' FOR ALTER TABLE t ADD a INT";
    let gone = "TRUNCATE t; CREATE OR REPLACE TABLE t (a INT); ALTER TABLE t TRUNCATE PARTITION ALL";
    let converted = "ALTER TABLE t DROP PARTITION p, q; ALTER TABLE t TRUNCATE PARTITION p; \
        ALTER TABLE u EXCHANGE PARTITION p WITH TABLE t; ALTER TABLE t CONVERT TABLE u TO PARTITION p VALUES IN (1); \
        ALTER TABLE t REORGANIZE PARTITION p INTO (PARTITION q VALUES IN (1)); \
        ALTER TABLE t ADD f FLOAT DEFAULT 1.2345678";
    let changed = "ALTER IGNORE TABLE t ADD UNIQUE (a); ALTER TABLE t IMPORT TABLESPACE; REPAIR TABLE t; \
        ALTER TABLE t DISCARD PARTITION p TABLESPACE; ALTER TABLE t REPAIR PARTITION p; ALTER TABLE t ENGINE=BLACKHOLE; \
        ALTER TABLE t UNION=(a); ALTER SEQUENCE t RESTART; ALTER TABLE t FROBNICATE; FROBNICATE t; \
        SET STATEMENT sql_mode = '' FOR ALTER TABLE t ADD \"a\" INT; ";
    let table = TableSchema::default();
    for (statements, expected) in [(same, Same), (gone, Gone), (converted, Converted), (changed, Changed)] {
        for sql in statements.split("; ") {
            assert_eq!(old_rows(NAMING, &statement(sql), &table, &table), expected, "{sql}");
        }
    }
    let versioned = TableSchema { system_versioned: true, ..TableSchema::default() };
    assert_eq!(old_rows(NAMING, &statement("ALTER TABLE t ADD SYSTEM VERSIONING"), &table, &versioned), Changed);
    let created = ["CREATE TABLE t LIKE u", "ALTER TABLE u CONVERT PARTITION p TO TABLE t", "CREATE SEQUENCE t"];
    assert_eq!(created.map(|sql| first_rows(NAMING, &statement(sql), &table)), [Gone, Converted, Changed]);
    let (perhaps_created, left) = ("CREATE TABLE IF NOT EXISTS t (a INT)", "DROP TABLE u, t");
    assert_eq!([perhaps_created, left].map(|sql| first_rows(NAMING, &statement(sql), &table)), [Gone, Changed]);
}

#[test]
fn only_a_type_that_holds_and_prints_each_value_alike_keeps_the_rows() {
    let same = "int>bigint; int unsigned>bigint; int(11)>int(5); decimal(5,2)>decimal(9,2); bit(1)>bit(9); \
        char(3)>varchar(3); varchar(63)>tinytext; text>longtext; varbinary(255)>tinyblob; enum('a')>enum('a','b'); \
        text/utf8mb3>text/utf8mb4; varchar(9)/latin1>varchar(9)/utf8mb4; text/latin1>mediumtext/utf8mb4";
    let converted = "bigint>int; int>bigint unsigned; int unsigned>int; int>varchar(20); decimal(5,2)>decimal(9,3); \
        float>double; datetime>datetime(3); datetime>timestamp; varchar(9)>char(9); varchar(9)>varchar(8); \
        varchar(64)>tinytext; binary(3)>binary(4); text>blob; longtext>text; set('a','b')>set('b','a'); \
        text/latin1>text/utf8mb4; char(1)/utf8mb4>char(1)/utf8mb3; text>json";
    for (changes, expected) in [(same, Same), (converted, Converted)] {
        for (old, new) in changes.split("; ").map(|change| change.split_once('>').unwrap()) {
            assert_eq!(of_columns(&[column(old)], &[column(new)]), expected, "{old} to {new}");
        }
    }
}

#[test]
fn a_value_that_the_server_computes_is_converted_only_if_it_can_be_repeated() {
    let filled = |kind| Column { origin_default: Some(Value { kind: Some(kind) }), ..column("int") };
    assert_eq!(of_columns(&[], &[filled(Kind::Text("7".into()))]), Same);
    for (expressions, expected) in [
        ("(a + 1); concat(a, 'uuid()'); (now() + INTERVAL 1 DAY)", Converted),
        ("uuid(); (1 + rand ()); (@x); current_user; NEXT VALUE FOR s; s.nextval; sysdate(); `f`(1)", Changed),
    ] {
        for expression in expressions.split("; ") {
            assert_eq!(of_columns(&[], &[filled(Kind::Expression(expression.into()))]), expected, "{expression}");
        }
    }
    let int = || column("int");
    assert_eq!(of_columns(&[int()], &[Column { auto_increment: true, ..int() }]), Changed);
    assert_eq!(of_columns(&[Column { nullable: true, ..int() }], &[int()]), Converted);
    assert_eq!(of_columns(&[int()], &[Column { nullable: true, name: "renamed".into(), ..int() }]), Same);
    let stored = |text: &str| Column {
        id: 2,
        generation: Generation::Stored.into(),
        generation_expression: text.into(),
        ..int()
    };
    assert_eq!(of_columns(&[stored("a")], &[stored("a")]), Same);
    assert_eq!(of_columns(&[stored("a")], &[Column { id: 2, ..int() }]), Same);
    assert_eq!(of_columns(&[stored("a")], &[stored("a + 1")]), Converted);
    assert_eq!(of_columns(&[int(), stored("~a")], &[column("bigint"), stored("~a")]), Converted);
}
