//! The ways in which an expression names a sequence.

use crate::Dialect;
use crate::ast::Name;
use crate::cursor::Cursor;
use crate::parser::names;

pub(super) fn parse<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    if cursor.syntax().dialect == Dialect::MySql {
        None
    } else if cursor.eat_any(&["NEXTVAL", "LASTVAL", "SETVAL"]) {
        cursor.is_symbol(b'(').then_some(())?;
        // The parenthesis stays, for the caller to pair with its partner.
        names::name(&mut cursor.ahead())
    } else if cursor.eat_any(&["NEXT", "PREVIOUS"]) {
        cursor.eat_phrase(&["VALUE", "FOR"]).then_some(())?;
        names::name(cursor)
    } else if cursor.syntax().pl_sql {
        pseudo_column(cursor)
    } else {
        None
    }
}

/// Oracle mode's `[database.]sequence.NEXTVAL` and `.CURRVAL`.
fn pseudo_column<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    let is_pseudo_column = |name: &str| name.eq_ignore_ascii_case("NEXTVAL") || name.eq_ignore_ascii_case("CURRVAL");
    let name = names::name(cursor)?;
    if cursor.eat_symbol(b'.') {
        is_pseudo_column(&names::identifier(cursor)?).then_some(name)
    } else {
        is_pseudo_column(&name.name).then_some(Name { database: None, name: name.database? })
    }
}
