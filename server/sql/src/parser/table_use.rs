//! What a reader of a binary log must know of a DDL besides its claims: whether its names could be those of a
//! session's temporary tables, and whether it writes rows.

use super::head::{self, Object, Verb};
use super::names;
use crate::cursor::Cursor;
use crate::{Session, readings};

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
    readings::syntaxes(sql, session).into_iter().find_map(|syntax| read(&mut Cursor::new(sql, syntax), session))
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
