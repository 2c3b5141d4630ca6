//! The short statements on tables, indexes, views and sequences.

use super::head::Head;
use super::{mentions, names};
use crate::ast::{IndexStatement, Statement};
use crate::cursor::Cursor;
use crate::lexer::Kind;

pub(super) fn rename<'a>(cursor: &mut Cursor<'a>) -> Option<Statement<'a>> {
    let if_exists = names::if_exists(cursor);
    let pairs = names::list(cursor, |cursor| {
        let old = names::name(cursor)?;
        names::skip_lock_timeout(cursor);
        cursor.expect("TO")?;
        Some((old, names::name(cursor)?))
    })?;
    names::no_more_items(cursor)?;
    Some(Statement::RenameTables { pairs, if_exists })
}

pub(super) fn index<'a>(cursor: &mut Cursor<'a>, head: Head) -> Option<Statement<'a>> {
    let before_table = cursor.take_until(|cursor| cursor.is("ON"));
    cursor.expect("ON")?;
    let table = names::name(cursor)?;
    Some(Statement::Index(IndexStatement { head, before_table, table, after_table: cursor.clone() }))
}

/// Commas after any clause but PERSISTENT FOR separate columns, indexes or partitions, and not tables.
pub(super) fn analyze<'a>(cursor: &mut Cursor<'a>) -> Option<Statement<'a>> {
    let tables = names::list(cursor, |cursor| {
        let table = names::name(cursor)?;
        if cursor.eat("PERSISTENT") {
            cursor.take_until(|cursor| cursor.is_symbol(b','));
        }
        Some(table)
    })?;
    Some(Statement::MaintainTables(tables))
}

pub(super) fn restore<'a>(cursor: &mut Cursor<'a>) -> Option<Statement<'a>> {
    let tables = names::list(cursor, names::name)?;
    if to_point_in_time(cursor) {
        return Some(Statement::RewindTables(tables));
    }
    let [table] = tables.try_into().ok()?;
    let new_name = if cursor.eat("TO") { Some(names::identifier(cursor)?) } else { None };
    Some(Statement::RestoreTable { table, new_name })
}

/// Without a value after it, TIMESTAMP or TSO is a new name.
pub(super) fn to_point_in_time(cursor: &mut Cursor) -> bool {
    let point = |cursor: &mut Cursor| {
        let keywords = cursor.eat("TO") && cursor.eat_any(&["TIMESTAMP", "TSO"]);
        (keywords && (cursor.eat_kind(Kind::String) || cursor.eat_kind(Kind::Number))).then_some(())
    };
    cursor.attempt(point).is_some()
}

pub(super) fn view_or_sequence<'a>(cursor: &mut Cursor<'a>, head: Head) -> Option<Statement<'a>> {
    let if_not_exists = names::if_not_exists(cursor);
    let optional = names::if_exists(cursor);
    let name = names::name(cursor)?;
    Some(Statement::ViewOrSequence {
        head,
        name,
        optional,
        if_not_exists,
        body: mentions::in_definition(cursor.clone()),
    })
}
