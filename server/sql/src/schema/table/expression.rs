//! The expressions that a table keeps as text: the conditions of its checks, and what it is partitioned by.

use std::collections::HashMap;

use smol_str::SmolStr;

use super::fold;
use crate::Session;
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::names::identifier_or_keyword;
use crate::schema::context::Context;
use crate::session::Syntax;

/// Spells an expression of the running statement so that it reads the same under an empty `sql_mode`.
pub(super) fn to_keep(text: &str, context: &Context) -> SmolStr {
    respell(Cursor::new(text, Syntax::of(context.session)), &HashMap::new())
}

/// A kept expression after the renames of columns. `renamed` has new names by folded old ones.
pub(super) fn follow(text: &SmolStr, renamed: &HashMap<SmolStr, SmolStr>, context: &Context) -> SmolStr {
    if renamed.is_empty() { text.clone() } else { respell(kept(text, context), renamed) }
}

/// The folded words and names in a kept expression that may stand for columns.
pub(super) fn names_in(text: &str, context: &Context) -> Vec<SmolStr> {
    let (mut cursor, mut names) = (kept(text, context), Vec::new());
    while !cursor.at_end() {
        names.extend(column_at(&cursor));
        cursor.advance();
    }
    names
}

pub(super) fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn kept<'a>(text: &'a str, context: &Context) -> Cursor<'a> {
    Cursor::new(text, Syntax::of(&Session { sql_mode: "", ..*context.session }))
}

/// The name of a function or a qualifier is no column, and neither is a word that introduces a string.
fn column_at(cursor: &Cursor) -> Option<SmolStr> {
    let mut next = cursor.clone();
    let name = identifier_or_keyword(&mut next)?;
    (!next.is_symbol(b'(') && !next.is_symbol(b'.') && next.kind() != Some(Kind::String)).then(|| fold(&name))
}

fn respell(mut cursor: Cursor, renamed: &HashMap<SmolStr, SmolStr>) -> SmolStr {
    let mut text = String::new();
    while let Some(kind) = cursor.kind() {
        if cursor.follows_a_gap() && !text.is_empty() {
            text.push(' ');
        }
        match (column_at(&cursor).and_then(|name| renamed.get(&name)), kind) {
            (Some(new_name), _) => text += &backticked(new_name),
            (_, Kind::QuotedName) => {
                text += &backticked(&identifier_or_keyword(&mut cursor.clone()).unwrap_or_default())
            }
            (_, Kind::String) if !cursor.syntax().backslash_escapes => text += &cursor.text().replace('\\', "\\\\"),
            _ => text += cursor.text(),
        }
        cursor.advance();
    }
    text.into()
}
