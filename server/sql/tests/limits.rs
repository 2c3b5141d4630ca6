//! A statement at a limit works, one past it is refused, and size alone is no obstacle.

use ddlgate_sql::{Claims, Dialect, Error, Limits, Session, claims};

const LIMITS: Limits = Limits { nesting: 200, name_bytes: 256 };
const SESSION: Session = Session { dialect: Dialect::MariaDb, database: "app", sql_mode: "" };

fn run(sql: &str) -> Result<Claims, Error> {
    claims(sql, &SESSION, &LIMITS)
}

fn nested(head: &str, depth: usize) -> String {
    format!("{head} {}t{}", "(SELECT 1 FROM ".repeat(depth), ")".repeat(depth))
}

#[test]
fn nesting() {
    for head in ["CREATE VIEW v AS", "CREATE TABLE c", "ALTER TABLE c ADD CHECK", "CREATE PROCEDURE p() DO"] {
        assert_eq!(run(&nested(head, 200)).unwrap().reads[0].name, "t", "{head}");
        assert_eq!(run(&nested(head, 201)), Err(Error::TooDeep), "{head}");
    }
}

#[test]
fn name_length() {
    let templates = [
        "DROP TABLE ?",
        "DROP TABLE `?`.t",
        "CREATE TABLE t LIKE ?",
        "ALTER TABLE t RENAME TO ?",
        "CREATE DATABASE ?",
        "DROP DATABASE ?",
        "DROP TRIGGER ?",
    ];
    let longest = "é".repeat(128);
    for template in templates {
        assert!(!run(&template.replace('?', &longest)).unwrap().everything, "{template}");
        assert_eq!(run(&template.replace('?', &format!("{longest}a"))), Err(Error::NameTooLong), "{template}");
    }
}

#[test]
fn a_name_is_measured_without_its_quoting() {
    assert_eq!(run(&format!("DROP TABLE `{}`", "``".repeat(256))).unwrap().changes[0].name, "`".repeat(256));
}

#[test]
fn the_default_database_is_a_name_too() {
    let database = "d".repeat(257);
    assert_eq!(claims("DROP TABLE t", &Session { database: &database, ..SESSION }, &LIMITS), Err(Error::NameTooLong));
}

#[test]
fn not_ddl_wins_over_the_limits() {
    assert_eq!(run(&nested("INSERT INTO c", 201)), Err(Error::NotDdl));
    assert_eq!(run(&format!("CREATE USER {}", "u".repeat(257))), Err(Error::NotDdl));
}

#[test]
fn fifty_thousand_names() {
    let names: Vec<_> = (0..50_000).map(|number| format!("t{number}")).collect();
    assert_eq!(run(&format!("DROP TABLE {}", names.join(", "))).unwrap().changes.len(), 50_000);
}

#[test]
fn nothing_recurses() {
    let unlimited = Limits { nesting: usize::MAX, ..LIMITS };
    let statements = [
        nested("CREATE VIEW v AS", 30_000),
        format!("CREATE PROCEDURE p() {}{}", "BEGIN ".repeat(30_000), "END; ".repeat(30_000)),
        format!("{}DROP TABLE t", "SET STATEMENT a=1 FOR ".repeat(30_000)),
        format!("{}DROP TABLE t", "/*!*/ /**/ #\n".repeat(30_000)),
    ];
    for sql in statements {
        assert_eq!(claims(&sql, &SESSION, &unlimited).unwrap().changes.len(), 1);
    }
}
