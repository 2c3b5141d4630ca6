//! What a reader of a binary log must know of a DDL besides its claims: whether its names could be those of a
//! session's temporary tables, whether it writes rows, and what is left of it if it fails.

use super::head::{self, Object, Verb};
use super::names;
use super::syntaxes::syntaxes;
use crate::Session;
use crate::cursor::Cursor;
use crate::session::Syntax;

/// A database and a name in it, without quotes.
pub type QualifiedName = (String, String);

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableUse {
    CreatesTemporary(QualifiedName),
    DropsTemporary(Vec<QualifiedName>),
    /// RENAME TABLE. Each pair may be of either kind of table.
    Renames(Vec<(QualifiedName, QualifiedName)>),
    /// ALTER, TRUNCATE, or CREATE or DROP INDEX. A temporary table of that name hides the real one.
    Changes {
        table: QualifiedName,
        new_name: Option<QualifiedName>,
    },
    /// CREATE TABLE … LIKE, of a real table.
    Copies {
        table: QualifiedName,
        source: QualifiedName,
    },
    /// CREATE TABLE … SELECT, of a real table.
    FillsFromQuery,
}

/// `None` for every other statement.
pub fn table_use(sql: &str, session: &Session) -> Option<TableUse> {
    syntaxes(sql, session).into_iter().find_map(|syntax| read(&mut Cursor::new(sql, syntax), session))
}

fn read(cursor: &mut Cursor, session: &Session) -> Option<TableUse> {
    let name = |cursor: &mut Cursor| {
        let name = names::name(cursor)?;
        Some((name.database.as_deref().unwrap_or(session.database).to_owned(), name.name.into_owned()))
    };
    let head = head::read(cursor).ok()??;
    let _ = names::if_exists(cursor) || names::if_not_exists(cursor);
    Some(match (head.verb, head.object) {
        (Verb::Create, Object::Table | Object::Sequence) if head.temporary => TableUse::CreatesTemporary(name(cursor)?),
        (Verb::Drop, Object::Table | Object::Sequence) if head.temporary => {
            TableUse::DropsTemporary(names::list(cursor, |cursor| name(cursor))?)
        }
        (Verb::Create, Object::Table) => {
            let table = name(cursor)?;
            cursor.eat_symbol(b'(');
            if cursor.eat("LIKE") {
                return Some(TableUse::Copies { table, source: name(cursor)? });
            }
            // A partition's VALUES is followed by IN or LESS THAN.
            while !(cursor.is("SELECT") || cursor.is("VALUES") && cursor.ahead().is_symbol(b'(')) {
                cursor.kind()?;
                cursor.advance();
            }
            TableUse::FillsFromQuery
        }
        (Verb::Rename, Object::Table) => TableUse::Renames(names::list(cursor, |cursor| {
            let old = name(cursor)?;
            names::skip_lock_timeout(cursor);
            cursor.expect("TO")?;
            Some((old, name(cursor)?))
        })?),
        (Verb::Alter | Verb::Truncate, Object::Table | Object::Sequence) => {
            let (table, mut new_name) = (name(cursor)?, None);
            loop {
                cursor.take_until(|cursor| cursor.is("RENAME"));
                if !cursor.eat("RENAME") {
                    break TableUse::Changes { table, new_name };
                }
                if !cursor.is_any(&["COLUMN", "INDEX", "KEY"]) {
                    let _ = cursor.eat_any(&["TO", "AS"]) || cursor.eat_symbol(b'=');
                    new_name = name(cursor);
                }
            }
        }
        (Verb::Create | Verb::Drop, Object::Index) => {
            cursor.take_until(|cursor| cursor.is("ON"));
            cursor.expect("ON")?;
            TableUse::Changes { table: name(cursor)?, new_name: None }
        }
        _ => return None,
    })
}

/// MariaDB's CREATE OR REPLACE drops the old table first. If it then fails, it is logged as it was sent, with its error,
/// so that a replica drops the table and fails too. This gives that drop, and `None` for any other statement.
pub fn drop_in_place_of_failed(sql: &str, session: &Session) -> Option<String> {
    let mut cursor = Cursor::new(sql, Syntax::of(session));
    let head = head::read(&mut cursor).ok()??;
    (head.verb == Verb::Create && head.or_replace && matches!(head.object, Object::Table | Object::Sequence))
        .then_some(())?;
    let start = cursor.clone();
    names::name(&mut cursor)?;
    let temporary = if head.temporary { "TEMPORARY " } else { "" };
    Some(format!("DROP {temporary}TABLE IF EXISTS {}", start.up_to(&cursor).spelling()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_leaves_only_a_replaced_table_or_sequence_gone() {
        let session = Session { dialect: crate::Dialect::MariaDb, database: "d", sql_mode: "" };
        for (sql, left) in [
            ("create or replace table t(a int, a int)", Some("DROP TABLE IF EXISTS t")),
            ("/* x */ CREATE OR REPLACE SEQUENCE e./**/`s``1` ENGINE=CSV", Some("DROP TABLE IF EXISTS e. `s``1`")),
            ("CREATE OR REPLACE TEMPORARY TABLE t LIKE u", Some("DROP TEMPORARY TABLE IF EXISTS t")),
            ("SET STATEMENT sql_mode='' FOR CREATE OR REPLACE TABLE t (a INT)", Some("DROP TABLE IF EXISTS t")),
            ("CREATE OR REPLACE VIEW v AS SELECT 1", None),
            ("CREATE OR REPLACE TABLE d.", None),
            ("DROP VIEW v, missing", None),
        ] {
            assert_eq!(drop_in_place_of_failed(sql, &session).as_deref(), left, "{sql}");
        }
    }
}
