//! A statement's tokens, for an agent that has to adapt it to another server.

use std::{borrow::Cow, ops::Range};

use crate::cursor::Cursor;
use crate::parser::names::identifier_or_keyword;
use crate::{Session, session::Syntax};

/// A word, name, literal or symbol.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token<'a> {
    /// As it is written, with its quotes.
    pub text: &'a str,
    /// Where it is in the statement, in bytes.
    pub span: Range<usize>,
    /// For a word or a quoted name, the name that it would give.
    pub name: Option<Cow<'a, str>>,
}

impl Token<'_> {
    /// Whether it is this keyword, in any case, or this symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }
}

/// Leaves out blanks, and the comments that the session's dialect does not run.
pub fn tokens<'a>(sql: &'a str, session: &Session) -> Vec<Token<'a>> {
    let (mut cursor, mut tokens) = (Cursor::new(sql, Syntax::of(session)), Vec::new());
    while !cursor.at_end() {
        let (text, start) = (cursor.text(), sql.len() - cursor.remaining_text().len());
        let name = identifier_or_keyword(&mut cursor);
        if name.is_none() {
            cursor.advance();
        }
        tokens.push(Token { text, span: start..start + text.len(), name });
    }
    tokens
}
