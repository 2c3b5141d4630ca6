//! Checks on the whole text, which tell whether the grammar's view of it can be trusted.

use super::head::{Head, Object, Verb};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::{Error, Limits};

/// A table's definition cannot name a second table without one of these.
const WORDS_THAT_NAME_TABLES: &[&str] =
    &["RENAME", "TABLE", "REFERENCES", "LIKE", "SELECT", "UNION", "FOR", "NEXTVAL", "LASTVAL", "SETVAL", "CURRVAL"];

pub(super) struct Outline {
    /// Every parenthesis has its partner.
    pub balanced: bool,
    /// A string, name or comment is never closed.
    pub unterminated: bool,
}

pub(super) fn outline(mut cursor: Cursor, limits: &Limits) -> Result<Outline, Error> {
    let mut outline = Outline { balanced: true, unterminated: false };
    let mut depth = 0;
    while let Some(kind) = cursor.kind() {
        match kind {
            Kind::Symbol(b'(') if depth == limits.nesting => return Err(Error::TooDeep),
            Kind::Symbol(b'(') => depth += 1,
            Kind::Symbol(b')') if depth == 0 => outline.balanced = false,
            Kind::Symbol(b')') => depth -= 1,
            Kind::Unterminated => outline.unterminated = true,
            _ => {}
        }
        cursor.advance();
    }
    outline.balanced &= depth == 0;
    Ok(outline)
}

/// Whether the text after `head` could name more than one object, however its quotes were meant to pair up.
///
/// A wrong `sql_mode` turns strings into code and code into strings well before the quote that is left over, so
/// this looks at the raw text.
pub(super) fn may_hide_names(head: Head, text: &str) -> bool {
    let names_a_table = |word: &str| WORDS_THAT_NAME_TABLES.iter().any(|known| word.eq_ignore_ascii_case(known));
    text.contains(';')
        || match (head.verb, head.object) {
            (Verb::Create | Verb::Alter, Object::Table) => {
                text.split(|letter: char| !letter.is_ascii_alphabetic()).any(names_a_table)
            }
            (Verb::Create | Verb::Alter, Object::Sequence) | (Verb::Truncate, _) => false,
            (Verb::Create | Verb::Alter | Verb::Drop, Object::Index | Object::Database | Object::ServerLevel) => false,
            _ => true,
        }
}
