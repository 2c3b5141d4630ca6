//! Cuts a script into statements, as the `mysql` client does. It holds one statement in memory at a time.

use std::io::{self, BufRead, Read};

use crate::Session;
use crate::lexer::comment::{self, Comment};
use crate::lexer::literal::quoted_len;
use crate::session::Syntax;

/// How the messages begin that end up in a dump whose standard error was redirected too.
const TOOL_MESSAGES: [&str; 7] =
    ["mysqldump:", "mysqldump.exe:", "mariadb-dump:", "mariadb-dump.exe:", "mysqlpump:", "warning:", "info:"];
/// The second line of a warning about GTIDs.
const WARNING_GOES_ON: &[u8] = b"In order to ensure a consistent backup";
/// No server takes a longer statement.
const STATEMENT_BYTES: u64 = 1 << 30;
const PASSWORD_PROMPT: &[u8] = b"Enter password:";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Without its delimiter. It is bytes, since the script may change its character set and hold binary data.
    Statement(&'a [u8]),
    /// One between statements.
    Comment(&'a [u8]),
    /// A line from the tool that wrote the script.
    Message(&'a [u8]),
    /// A statement or comment that the script ends in.
    Unfinished,
}

pub struct Script<R> {
    input: R,
    /// Whole lines, so that only a literal or a block comment can be cut by its end.
    buffer: Vec<u8>,
    /// Where the next piece is looked for.
    at: usize,
    line: usize,
    delimiter: Vec<u8>,
    /// The end of the input ends a statement too.
    may_lack_last_delimiter: bool,
}

impl<R: BufRead> Script<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), at: 0, line: 1, delimiter: b";".into(), may_lack_last_delimiter: false }
    }

    /// For a script that a person wrote, whose last statement needs no delimiter. In a dump it would show a cut.
    pub fn handwritten(input: R) -> Self {
        Self { may_lack_last_delimiter: true, ..Self::new(input) }
    }

    /// Does what a `DELIMITER` line does.
    pub fn set_delimiter(&mut self, delimiter: &str) {
        self.delimiter = delimiter.into();
    }

    /// The next piece, and the line on which it begins. The session is as the earlier statements left it.
    pub fn next(&mut self, session: &Session) -> io::Result<Option<(usize, Piece<'_>)>> {
        let syntax = Syntax::of(session);
        loop {
            self.pass(self.rest().iter().take_while(|byte| byte.is_ascii_whitespace()).count());
            if self.rest().is_empty() {
                if self.read_more()? { continue } else { return Ok(None) }
            }
            let (line, rest) = (self.line, self.rest());
            let first_line = || rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
            if rest.starts_with(&self.delimiter) {
                self.pass(self.delimiter.len());
            } else if rest.starts_with(PASSWORD_PROMPT) {
                self.pass(PASSWORD_PROMPT.len());
            } else if starts_with_word(rest, "delimiter") {
                let (len, word) = (
                    first_line().len(),
                    first_line().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).nth(1),
                );
                self.delimiter = word.unwrap_or(b";").into();
                self.pass(len);
            } else if is_message(rest) {
                let len = first_line().len();
                return Ok(Some((line, Piece::Message(self.pass(len)))));
            } else if rest.starts_with(b"--") {
                // Here the client needs no space after the dashes.
                let len = first_line().len();
                return Ok(Some((line, Piece::Comment(self.pass(len)))));
            } else {
                let is_comment = !matches!(comment::read(rest, syntax.dialect), None | Some(Comment::OpensCode(_)));
                let piece = match self.measure(syntax, is_comment)? {
                    Some(len) if is_comment => Piece::Comment(self.pass(len)),
                    Some(len) => Piece::Statement(self.pass(len)),
                    None => {
                        self.pass(self.rest().len());
                        Piece::Unfinished
                    }
                };
                return Ok(Some((line, piece)));
            }
        }
    }

    /// The length of the comment or statement that begins here.
    fn measure(&mut self, syntax: Syntax, is_comment: bool) -> io::Result<Option<usize>> {
        let mut len = 0;
        loop {
            let text = &self.rest()[len..];
            if if is_comment { len > 0 } else { text.starts_with(&self.delimiter) } {
                return Ok(Some(len));
            }
            match unit_len(text, syntax) {
                Some(unit) => len += unit,
                None if self.read_more()? => {}
                None => return Ok((self.may_lack_last_delimiter && len == self.rest().len()).then_some(len)),
            }
        }
    }

    fn rest(&self) -> &[u8] {
        &self.buffer[self.at..]
    }

    fn pass(&mut self, len: usize) -> &[u8] {
        let passed = &self.buffer[self.at..self.at + len];
        self.line += passed.iter().filter(|byte| **byte == b'\n').count();
        self.at += len;
        passed
    }

    /// Doubles what is left, so that a long literal is scanned only a few times. False at the end.
    fn read_more(&mut self) -> io::Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let before = self.buffer.len();
        let mut input = self.input.by_ref().take(STATEMENT_BYTES.saturating_sub(before as u64));
        while input.read_until(b'\n', &mut self.buffer)? > 0 && self.buffer.len() <= 2 * before {}
        if input.limit() == 0 {
            let problem = format!("what begins on line {} is longer than 1 GiB, and so is no statement", self.line);
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        Ok(self.buffer.len() > before)
    }
}

/// A literal, a quoted name or a comment, in which a delimiter does not count, or else one byte. None if the text ends
/// first.
pub(super) fn unit_len(text: &[u8], syntax: Syntax) -> Option<usize> {
    match *text.first()? {
        b'`' => quoted_len(text, b'`', false),
        quote @ (b'\'' | b'"') => {
            quoted_len(text, quote, syntax.backslash_escapes && !(quote == b'"' && syntax.ansi_quotes))
        }
        _ => match comment::read(text, syntax.dialect) {
            Some(Comment::Ignored(len)) => Some(len),
            Some(Comment::Unterminated) => None,
            Some(Comment::OpensCode(_)) | None => Some(1),
        },
    }
}

fn starts_with_word(text: &[u8], word: &str) -> bool {
    text.split_at_checked(word.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(word.as_bytes()) && rest.first().is_some_and(u8::is_ascii_whitespace)
    })
}

/// A tool may name itself by its path.
fn is_message(text: &[u8]) -> bool {
    let first_word = text.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let name = first_word.rsplit(|byte| matches!(byte, b'/' | b'\\')).next().unwrap_or_default();
    text.starts_with(WARNING_GOES_ON)
        || !text.starts_with(b"/*") && TOOL_MESSAGES.iter().any(|start| name.eq_ignore_ascii_case(start.as_bytes()))
}
