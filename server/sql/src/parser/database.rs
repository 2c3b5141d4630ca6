//! Statements on whole databases.

use super::{names, table};
use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::lexer::Kind;

const RESERVED_OPTIONS: &[&str] = &["DEFAULT", "CHARACTER", "CHAR", "COLLATE", "READ", "SET"];

/// A database may be named like one of these.
const UNRESERVED_OPTIONS: &[&str] = &["CHARSET", "COMMENT", "ENCRYPTION", "PLACEMENT"];

pub(super) fn create<'a>(cursor: &mut Cursor<'a>, or_replace: bool) -> Option<Statement<'a>> {
    let if_not_exists = names::if_not_exists(cursor);
    let name = names::identifier(cursor)?;
    Some(Statement::CreateDatabase { name, or_replace, if_not_exists, options: cursor.clone() })
}

pub(super) fn alter<'a>(cursor: &mut Cursor<'a>) -> Option<Statement<'a>> {
    let name = if at_option(cursor) { None } else { Some(names::identifier(cursor)?) };
    Some(Statement::AlterDatabase { name, options: cursor.clone() })
}

fn at_option(cursor: &Cursor) -> bool {
    let next = cursor.ahead();
    let option_follows = (next.is_any(RESERVED_OPTIONS) || next.is_any(UNRESERVED_OPTIONS)) && !next.ahead().at_end();
    let value_follows = matches!(next.kind(), Some(Kind::String | Kind::Symbol(b'=')))
        || (cursor.is_any(&["CHARSET", "PLACEMENT"]) && !option_follows);
    cursor.is_any(RESERVED_OPTIONS) || (cursor.is_any(UNRESERVED_OPTIONS) && value_follows)
}

pub(super) fn drop<'a>(cursor: &mut Cursor<'a>) -> Option<Statement<'a>> {
    let if_exists = names::if_exists(cursor);
    let name = names::identifier(cursor)?;
    names::no_more_items(cursor)?;
    Some(Statement::DropDatabase { name, if_exists })
}

pub(super) fn restore<'a>(cursor: &mut Cursor<'a>) -> Option<Statement<'a>> {
    let name = names::identifier(cursor)?;
    if table::to_point_in_time(cursor) {
        return Some(Statement::RewindDatabase(name));
    }
    let new_name = if cursor.eat("TO") { Some(names::identifier(cursor)?) } else { None };
    Some(Statement::RestoreDatabase { name, new_name })
}
