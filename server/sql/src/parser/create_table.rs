//! CREATE TABLE.

use super::{mentions, names};
use crate::ast::{CreateTable, Name, Passage, TableDefinition};
use crate::cursor::Cursor;

pub(super) fn parse<'a>(cursor: &mut Cursor<'a>, or_replace: bool) -> Option<CreateTable<'a>> {
    let if_not_exists = names::if_not_exists(cursor);
    let name = names::name(cursor)?;
    let definition = match cursor.attempt(like) {
        Some(source) => TableDefinition::Like { source, tail: cursor.clone() },
        None => {
            let elements = cursor.attempt(elements).unwrap_or_default();
            TableDefinition::Listed { elements, tail: mentions::in_definition(cursor.clone()) }
        }
    };
    Some(CreateTable { name, if_not_exists, or_replace, definition })
}

fn like<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    cursor.eat_symbol(b'(');
    cursor.expect("LIKE")?;
    names::name(cursor)
}

fn elements<'a>(cursor: &mut Cursor<'a>) -> Option<Vec<Passage<'a>>> {
    cursor.expect_symbol(b'(')?;
    let opens_a_query = cursor.is_any(&["SELECT", "WITH", "TABLE", "VALUES"]) || cursor.is_symbol(b'(');
    if opens_a_query {
        return None;
    }
    let elements = names::list(cursor, |cursor| Some(element(cursor)))?;
    cursor.expect_symbol(b')')?;
    Some(elements)
}

fn element<'a>(cursor: &mut Cursor<'a>) -> Passage<'a> {
    mentions::in_definition(cursor.take_until(|cursor| cursor.is_symbol(b',') || cursor.is_symbol(b')')))
}
