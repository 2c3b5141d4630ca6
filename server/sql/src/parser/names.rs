//! Identifiers, qualified names, and the small phrases that surround them.

use std::borrow::Cow;

use crate::ast::{Identifier, Name};
use crate::cursor::Cursor;
use crate::lexer::Kind;

/// Words that can stand where a name is looked for, and that every dialect reserves.
#[rustfmt::skip]
const RESERVED: &[&str] = &[
    "ADD", "ALTER", "AS", "BY", "CHANGE", "COLUMN", "DROP", "DUAL", "EXISTS", "FROM", "IF", "INDEX", "INTO", "KEY",
    "LIKE", "NOT", "ON", "RENAME", "SELECT", "SET", "TABLE", "TO", "VALUES", "WHERE", "WITH",
];

pub(super) fn identifier<'a>(cursor: &mut Cursor<'a>) -> Option<Identifier<'a>> {
    if cursor.is_any(RESERVED) { None } else { identifier_or_keyword(cursor) }
}

pub(crate) fn identifier_or_keyword<'a>(cursor: &mut Cursor<'a>) -> Option<Identifier<'a>> {
    let identifier = match cursor.kind()? {
        Kind::Word | Kind::NamePart => Cow::Borrowed(cursor.text()),
        Kind::QuotedName => Some(unquote(cursor.text())).filter(|name| !name.is_empty())?,
        _ => return None,
    };
    cursor.advance();
    Some(identifier)
}

fn unquote(quoted: &str) -> Identifier<'_> {
    let (inner, closing) = quoted[1..].split_at(quoted.len() - 2);
    if inner.contains(closing) { Cow::Owned(inner.replace(&closing.repeat(2), closing)) } else { Cow::Borrowed(inner) }
}

/// `name`, `database.name` or `.name`.
pub(crate) fn name<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    if cursor.eat_symbol(b'.') {
        return Some(Name { database: None, name: identifier_or_keyword(cursor)? });
    }
    let first = identifier(cursor)?;
    if cursor.eat_symbol(b'.') {
        Some(Name { database: Some(first), name: identifier_or_keyword(cursor)? })
    } else {
        Some(Name { database: None, name: first })
    }
}

/// A name in one of the few places where the servers also take a string.
pub(super) fn name_or_string<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    let text = cursor.text();
    if text.starts_with(['\'', '"']) && cursor.eat_kind(Kind::String) {
        return Some(Name { database: None, name: unquote(text) }).filter(|name| !name.name.is_empty());
    }
    name(cursor)
}

/// The names between commas that end a statement, and any options after them.
pub(super) fn final_list<'a>(cursor: &mut Cursor<'a>) -> Option<Vec<Name<'a>>> {
    let names = list(cursor, name)?;
    no_more_items(cursor)?;
    Some(names)
}

/// One or more items between commas.
pub(crate) fn list<'a, T>(cursor: &mut Cursor<'a>, item: impl Fn(&mut Cursor<'a>) -> Option<T>) -> Option<Vec<T>> {
    let mut items = vec![item(cursor)?];
    while cursor.eat_symbol(b',') {
        items.push(item(cursor)?);
    }
    Some(items)
}

/// A comma after an unknown clause means that the list goes on, in a way that is not understood.
pub(super) fn no_more_items(cursor: &mut Cursor) -> Option<()> {
    cursor.take_until(|cursor| cursor.is_symbol(b','));
    cursor.at_end().then_some(())
}

pub(crate) fn if_exists(cursor: &mut Cursor) -> bool {
    cursor.eat_phrase(&["IF", "EXISTS"])
}

pub(crate) fn if_not_exists(cursor: &mut Cursor) -> bool {
    cursor.eat_phrase(&["IF", "NOT", "EXISTS"])
}

/// MariaDB's `WAIT n` or `NOWAIT`.
pub(crate) fn skip_lock_timeout(cursor: &mut Cursor) {
    if cursor.eat("WAIT") {
        cursor.eat_symbol(b'+');
        cursor.eat_kind(Kind::Number);
    } else {
        cursor.eat("NOWAIT");
    }
}
