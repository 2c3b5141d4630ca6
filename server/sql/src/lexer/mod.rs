//! Splits a statement into tokens, on demand, the way that the servers do.

pub(crate) mod comment;
pub(crate) mod literal;
#[cfg(test)]
mod tests;

use crate::Dialect;
use crate::session::Syntax;
use comment::Comment;
use literal::{dollar_quote_len, is_word_byte, number_len, quoted_len, word_len};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A keyword or a name. An introducer such as `_utf8mb4` is one too.
    Word,
    /// An unquoted part of a dotted name. It is never a keyword.
    NamePart,
    QuotedName,
    /// Includes the prefix of `N''`, `x''` and `b''`.
    String,
    Number,
    /// `@name`, `@@name`, or the `@host` of an account.
    Variable,
    Symbol(u8),
    /// A string, name or comment that is never closed. It reaches to the end of the text.
    Unterminated,
}

/// A kind and a span of bytes, whose end is excluded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
    /// Blanks or a comment stand right before it.
    pub follows_a_gap: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Lexer<'a> {
    pub sql: &'a str,
    pub syntax: Syntax,
    at: usize,
    previous: Option<Token>,
    in_versioned_comment: bool,
    /// `$$` quotes the body of a MySQL routine in a foreign LANGUAGE. Elsewhere it may be part of a name.
    saw_language: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(sql: &'a str, syntax: Syntax) -> Self {
        let at = if sql.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        Self { sql, syntax, at, previous: None, in_versioned_comment: false, saw_language: false }
    }

    fn rest(&self) -> &'a [u8] {
        &self.sql.as_bytes()[self.at..]
    }

    /// False if a comment is never closed.
    fn skip_blanks_and_comments(&mut self) -> bool {
        loop {
            self.at += match self.rest() {
                [] => return !self.in_versioned_comment,
                [b' ' | b'\t'..=b'\r', ..] => 1,
                [b'*', b'/', ..] if self.in_versioned_comment => {
                    self.in_versioned_comment = false;
                    2
                }
                text => match comment::read(text, self.syntax.dialect) {
                    None => return true,
                    Some(Comment::Unterminated) => return false,
                    Some(Comment::Ignored(len)) => len,
                    Some(Comment::OpensCode(len)) => {
                        self.in_versioned_comment = true;
                        len
                    }
                },
            };
        }
    }

    /// The kind and length of the token that starts here. None if it is never closed.
    fn measure(&self) -> Option<(Kind, usize)> {
        let text = self.rest();
        let touching = self.previous.filter(|token| token.end == self.at).map(|token| token.kind);
        Some(match *text {
            [b'`', ..] => (Kind::QuotedName, quoted_len(text, b'`', false)?),
            [b'"', ..] if self.syntax.ansi_quotes => (Kind::QuotedName, quoted_len(text, b'"', false)?),
            [b'[', ..] if self.syntax.bracket_quotes => (Kind::QuotedName, quoted_len(text, b']', false)?),
            [quote @ (b'\'' | b'"'), ..] => (Kind::String, quoted_len(text, quote, self.syntax.backslash_escapes)?),
            [b'@', ..] => (Kind::Variable, self.variable_len()?),
            [first, ..] if is_word_byte(first) && touching == Some(Kind::Symbol(b'.')) => {
                (Kind::NamePart, word_len(text))
            }
            [b'n' | b'N' | b'x' | b'X' | b'b' | b'B', b'\'', ..] => {
                (Kind::String, 1 + quoted_len(&text[1..], b'\'', self.syntax.backslash_escapes)?)
            }
            [b'.', ..] if matches!(touching, Some(Kind::NamePart | Kind::QuotedName)) => (Kind::Symbol(b'.'), 1),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                number_len(text).map_or_else(|| self.word(), |len| (Kind::Number, len))
            }
            [first, ..] if is_word_byte(first) => match self.dollar_quote() {
                Some(quote) => (Kind::String, 2 * quote.len() + self.sql[self.at + quote.len()..].find(quote)?),
                None => self.word(),
            },
            _ => (Kind::Symbol(*text.first()?), 1),
        })
    }

    fn word(&self) -> (Kind, usize) {
        let len = word_len(self.rest());
        let qualifies_a_name = matches!(self.rest()[len..], [b'.', next, ..] if is_word_byte(next));
        (if qualifies_a_name { Kind::NamePart } else { Kind::Word }, len)
    }

    fn variable_len(&self) -> Option<usize> {
        let signs = if self.rest().starts_with(b"@@") { 2 } else { 1 };
        let name = &self.rest()[signs..];
        let name_len = match *name {
            [b'`', ..] => quoted_len(name, b'`', false)?,
            [b'"', ..] if self.syntax.ansi_quotes => quoted_len(name, b'"', false)?,
            [quote @ (b'\'' | b'"'), ..] => quoted_len(name, quote, self.syntax.backslash_escapes)?,
            _ => name.iter().take_while(|&&byte| byte == b'.' || is_word_byte(byte)).count(),
        };
        Some(signs + name_len)
    }

    fn dollar_quote(&self) -> Option<&'a str> {
        if !(self.saw_language && self.previous_is("AS")) {
            return None;
        }
        Some(&self.sql[self.at..self.at + dollar_quote_len(self.rest())?])
    }

    fn previous_is(&self, keyword: &str) -> bool {
        self.previous.is_some_and(|token| {
            token.kind == Kind::Word && self.sql[token.start..token.end].eq_ignore_ascii_case(keyword)
        })
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let measured = match self.skip_blanks_and_comments() {
            true if self.rest().is_empty() => return None,
            true => self.measure(),
            false => None,
        };
        let (kind, len) = measured.unwrap_or_else(|| {
            self.in_versioned_comment = false;
            (Kind::Unterminated, self.rest().len())
        });
        let follows_a_gap = self.previous.is_some_and(|token| token.end < self.at);
        self.previous = Some(Token { kind, start: self.at, end: self.at + len, follows_a_gap });
        self.at += len;
        self.saw_language |= self.syntax.dialect == Dialect::MySql && self.previous_is("LANGUAGE");
        self.previous
    }
}
