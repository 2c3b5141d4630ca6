//! A DDL that is logged although it failed.

use ddlgate_sql::{Session, tokens};

/// MariaDB's CREATE OR REPLACE drops the old table first. If it then fails, it is logged as it was sent, with its error,
/// so that a replica drops the table and fails too. This gives that drop, and `None` for any other statement.
pub(super) fn drop_in_place_of(sql: &str, session: &Session) -> Option<String> {
    let tokens = tokens(sql, session);
    let after = |at: usize, words: &[&str]| {
        let is_there = |(n, word): (usize, &&str)| tokens.get(at + n).is_some_and(|token| token.is(word));
        words.iter().enumerate().all(is_there).then_some(at + words.len())
    };
    let start = match after(0, &["SET", "STATEMENT"]) {
        Some(_) => tokens.iter().position(|token| token.is("FOR"))? + 1,
        None => 0,
    };
    let verb_end = after(start, &["CREATE", "OR", "REPLACE"])?;
    let (kind, temporary) = after(verb_end, &["TEMPORARY"]).map_or((verb_end, ""), |at| (at, "TEMPORARY "));
    let name = after(kind, &["TABLE"]).or(after(kind, &["SEQUENCE"]))?;
    let end = after(name + 1, &["."]).unwrap_or(name);
    let name: String = tokens.get(name..=end)?.iter().map(|token| token.text).collect();
    Some(format!("DROP {temporary}TABLE IF EXISTS {name}"))
}

#[cfg(test)]
mod tests {
    use ddlgate_sql::Dialect;

    use super::*;

    #[test]
    fn only_a_replaced_table_or_sequence_is_gone() {
        let session = Session { dialect: Dialect::MariaDb, database: "d", sql_mode: "" };
        for (sql, left) in [
            ("create or replace table t(a int, a int)", Some("DROP TABLE IF EXISTS t")),
            ("/* x */ CREATE OR REPLACE SEQUENCE e . `s``1` ENGINE=CSV", Some("DROP TABLE IF EXISTS e.`s``1`")),
            ("CREATE OR REPLACE TEMPORARY TABLE t LIKE u", Some("DROP TEMPORARY TABLE IF EXISTS t")),
            ("SET STATEMENT sql_mode='' FOR CREATE OR REPLACE TABLE t (a INT)", Some("DROP TABLE IF EXISTS t")),
            ("CREATE OR REPLACE VIEW v AS SELECT 1", None),
            ("CREATE OR REPLACE TABLE d.", None),
            ("DROP VIEW v, missing", None),
        ] {
            assert_eq!(drop_in_place_of(sql, &session).as_deref(), left, "{sql}");
        }
    }
}
