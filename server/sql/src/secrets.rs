//! Masks the passwords in a statement, for whatever people read.
//!
//! It does not use the lexer, since it must also work on a statement that is cut short, quoted in a server's message, or
//! of an unknown `sql_mode`, and must look into strings and comments. Where it is in doubt, it masks too much.

use std::{borrow::Cow, ops::Range};

use crate::lexer::literal::{is_word_byte, quoted_len};

const MASK: &str = "***";
/// Of strings within strings: a routine may execute a CREATE TABLE whose COMMENT has a quoted password.
const DEEPEST: usize = 4;

/// The text with `***` for each password in it. The result is for reading, and must never be executed.
///
/// ```
/// let masked = ddlgate_sql::mask_passwords("CREATE TABLE t CONNECTION='mysql://app:sesame@db/d/t'");
/// assert_eq!(masked, "CREATE TABLE t CONNECTION='mysql://app:***@db/d/t'");
/// ```
pub fn mask_passwords(text: &str) -> Cow<'_, str> {
    let read = |backslash_escapes| Reader::secrets_in(text.as_bytes(), backslash_escapes, 0).secrets;
    let mut secrets = read(true);
    if text.contains('\\') {
        secrets.extend(read(false));
    }
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut masked, mut end) = (String::new(), 0);
    for secret in secrets {
        // Every secret begins and ends beside an ASCII character, or at an end of the text.
        if secret.start > end {
            masked.extend([&text[end..secret.start], MASK]);
        }
        end = end.max(secret.end);
    }
    (masked + &text[end..]).into()
}

/// What the words so far say of the next literal.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    Harmless,
    SecretIfQuoted,
    /// An engine's option may also have a bare word or a quoted name for its value.
    SecretAfterEquals,
    Secret,
}

/// Reads one level: the statement, or what a string or comment of the level above holds.
struct Reader<'a> {
    text: &'a [u8],
    backslash_escapes: bool,
    depth: usize,
    at: usize,
    next: Next,
    previous_word: &'a [u8],
    /// Since IDENTIFIED or SET PASSWORD, until the statement's end.
    is_in_login: bool,
    /// The text ends with the opening quote of a password, so the next argument of a CONCAT goes on with it.
    ends_within_secret: bool,
    secrets: Vec<Range<usize>>,
}

impl<'a> Reader<'a> {
    fn secrets_in(text: &'a [u8], backslash_escapes: bool, depth: usize) -> Self {
        let secrets = if depth > 0 { in_url(text).into_iter().chain(in_options(text)).collect() } else { Vec::new() };
        let (next, previous_word, is_in_login, ends_within_secret) = (Next::Harmless, &[], false, false);
        let mut reader = Self {
            text,
            backslash_escapes,
            depth,
            at: 0,
            next,
            previous_word,
            is_in_login,
            ends_within_secret,
            secrets,
        };
        while depth <= DEEPEST && reader.at < text.len() {
            reader.at += reader.step();
        }
        reader
    }

    /// Reads a token, and gives its length.
    fn step(&mut self) -> usize {
        let rest = &self.text[self.at..];
        let len_before = |end: &[u8]| rest.windows(end.len()).position(|next| next == end).unwrap_or(rest.len());
        match rest {
            [first, ..] if first.is_ascii_whitespace() => 1,
            // A versioned comment holds code.
            [b'/', b'*', b'!', after @ ..] | [b'/', b'*', b'M' | b'T', b'!', after @ ..] => {
                rest.len() - after.len() + after.iter().take_while(|byte| byte.is_ascii_digit()).count()
            }
            [b'*', b'/', ..] => 2,
            [b'/', b'*', ..] => self.comment(len_before(b"*/").max(2), 2),
            [b'#', ..] | [b'-', b'-', b' ' | b'\t', ..] => self.comment(len_before(b"\n"), 1),
            // In a server's message: "Can't", and the quote of "near '...'", within which quotes are not escaped.
            [b'\'', b't' | b's', b' ', ..] if self.text[..self.at].last().is_some_and(u8::is_ascii_lowercase) => 2,
            [b'\'' | b'"', ..] if self.depth == 0 && self.text[..self.at].ends_with(b" near ") => 1,
            [quote @ (b'\'' | b'"' | b'`'), ..] => self.quoted(*quote),
            [first, ..] if is_word_byte(*first) => {
                let len = rest.iter().take_while(|byte| is_word_byte(**byte)).count();
                self.word(self.at..self.at + len);
                len
            }
            _ => {
                self.symbol(rest[0]);
                1
            }
        }
    }

    fn comment(&mut self, len: usize, opening_len: usize) -> usize {
        let start = self.at + opening_len;
        let inner = Self::secrets_in(&self.text[start..self.at + len], self.backslash_escapes, self.depth + 1);
        self.secrets.extend(inner.secrets.iter().map(|secret| start + secret.start..start + secret.end));
        len
    }

    fn quoted(&mut self, quote: u8) -> usize {
        let (rest, backslash_escapes) = (&self.text[self.at..], self.backslash_escapes && quote != b'`');
        let len = quoted_len(rest, quote, backslash_escapes);
        let content = self.at + 1..self.at + len.map_or(rest.len(), |len| len - 1);
        if quote == b'`' {
            self.word(content);
        } else if self.next != Next::Harmless && !(quote == b'"' && self.is_name_of_option(content.end + 1)) {
            // Strings that follow each other are one.
            (self.next, self.ends_within_secret) = (Next::SecretIfQuoted, len.is_none());
            self.secrets.push(content);
        } else {
            let (unescaped, offsets) = unescape(self.text, content.clone(), quote, backslash_escapes);
            let inner = Reader::secrets_in(&unescaped, self.backslash_escapes, self.depth + 1);
            self.secrets.extend(inner.secrets.iter().map(|secret| offsets[secret.start]..offsets[secret.end]));
            self.ends_within_secret = inner.ends_within_secret;
            if quote == b'"' && self.is_name_of_option(content.end + 1) {
                self.word(content);
            }
        }
        len.unwrap_or(rest.len())
    }

    /// Under ANSI_QUOTES, the name of an engine's option is in double quotes.
    fn is_name_of_option(&self, end: usize) -> bool {
        self.text.get(end..).is_some_and(|rest| rest.trim_ascii_start().starts_with(b"="))
    }

    fn word(&mut self, span: Range<usize>) {
        let word = &self.text[span.clone()];
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        let is_introducer = word.starts_with(b"_") || is("N") || is("X");
        if is_introducer && matches!(self.text[span.end..].trim_ascii_start(), [b'\'' | b'"', ..]) {
            return;
        }
        if self.next == Next::Secret || (self.next != Next::Harmless && word.starts_with(b"0x")) {
            self.secrets.push(span);
            self.next = Next::Harmless;
            return;
        }
        self.is_in_login |= is("IDENTIFIED") || (is("FOR") && self.previous_word.eq_ignore_ascii_case(b"PASSWORD"));
        self.is_in_login |= is("PASSWORD") && self.previous_word.eq_ignore_ascii_case(b"SET");
        self.next = if is("REMOTE_PASSWORD") {
            Next::SecretAfterEquals
        } else if names_a_password(word) || (self.is_in_login && ["BY", "AS", "USING", "REPLACE"].into_iter().any(is)) {
            Next::SecretIfQuoted
        } else {
            Next::Harmless
        };
        (self.previous_word, self.ends_within_secret) = (word, false);
    }

    fn symbol(&mut self, symbol: u8) {
        self.is_in_login &= symbol != b';';
        self.next = match (symbol, self.next) {
            (b',' | b'|', _) if self.ends_within_secret => Next::SecretIfQuoted,
            (b'=', Next::SecretAfterEquals) => Next::Secret,
            (b'=', Next::Harmless) if self.is_in_login => Next::SecretIfQuoted,
            (b'=' | b':' | b'(', next) => next,
            _ => Next::Harmless,
        };
    }
}

fn find(text: &[u8], wanted: &str) -> Option<usize> {
    text.windows(wanted.len()).position(|next| next.eq_ignore_ascii_case(wanted.as_bytes()))
}

fn names_a_password(word: &[u8]) -> bool {
    ["password", "passwd", "pwd", "secret"].iter().any(|part| find(word, part).is_some())
        || word.eq_ignore_ascii_case(b"pass")
}

/// What a string holds, and where in `text` each of its bytes, and then its end, are.
fn unescape(text: &[u8], content: Range<usize>, quote: u8, backslash_escapes: bool) -> (Vec<u8>, Vec<usize>) {
    let (mut bytes, mut offsets, mut at) = (Vec::new(), Vec::new(), content.start);
    while at < content.end {
        let (byte, len) = match text[at..content.end] {
            [b'\\', b'n' | b'r' | b't', ..] if backslash_escapes => (b' ', 2),
            [b'\\', escaped, ..] if backslash_escapes => (escaped, 2),
            [first, second, ..] if first == quote && second == quote => (quote, 2),
            _ => (text[at], 1),
        };
        bytes.push(byte);
        offsets.push(at);
        at += len;
    }
    offsets.push(content.end);
    (bytes, offsets)
}

/// In `scheme://user:password@host`, or Oracle's `jdbc:oracle:thin:user/password@host`. The password may hold anything.
fn in_url(text: &[u8]) -> Option<Range<usize>> {
    let mut forms = [(":thin:", b'/'), (":oci:", b'/'), ("://", b':')].into_iter();
    let (user, separator) = forms.find_map(|(lead, separator)| Some((find(text, lead)? + lead.len(), separator)))?;
    let start = user + text[user..].iter().position(|byte| *byte == separator || *byte == b'@')? + 1;
    if text[start - 1] == b'@' {
        return None;
    }
    let rest = &text[start..];
    let is_port = rest.iter().find(|byte| !byte.is_ascii_digit()).is_none_or(|byte| b"/;,? ".contains(byte));
    // After a host and its port, an "@" may belong to an option.
    let searched = if is_port { rest.split(|byte| *byte == b'=').next()? } else { rest };
    match searched.iter().rposition(|byte| *byte == b'@') {
        Some(len) => Some(start..start + len),
        None if is_port || text[user..start - 1].iter().any(|byte| b"/ ".contains(byte)) => None,
        // The text was cut short.
        None => Some(start..text.len()),
    }
}

/// In a list such as `user=app,password=sesame`, `UID=app;PWD=sesame` or `?user=app&password=sesame`.
fn in_options(text: &[u8]) -> Vec<Range<usize>> {
    let (mut secrets, mut at) = (Vec::new(), 0);
    while let Some(equals) = text[at..].iter().position(|byte| *byte == b'=').map(|offset| at + offset) {
        let before = text[..equals].trim_ascii_end();
        let (before, name) =
            before.split_at(before.len() - before.iter().rev().take_while(|b| is_word_byte(**b)).count());
        at = equals + 1;
        // A value in quotes is left to the reader of strings.
        if names_a_password(name) && !matches!(text[at..].trim_ascii_start(), [b'\'' | b'"', ..]) {
            let end = at + value_len(&text[at..], before.trim_ascii_end().last().copied());
            secrets.push(at..end);
            at = end;
        }
    }
    secrets
}

/// A value may hold the list's delimiter, so it ends only where the next option begins.
fn value_len(text: &[u8], delimiter_before: Option<u8>) -> usize {
    let delimiters: &[u8] = match delimiter_before {
        Some(b';') => b";",
        Some(b',') => b",",
        Some(b'?' | b'&') => b"&",
        _ => b";,&",
    };
    // ODBC puts braces around one that does.
    let braced = if text.starts_with(b"{") { quoted_len(text, b'}', false).unwrap_or(text.len()) } else { 0 };
    let begins_option = |rest: &[u8]| {
        let name_len = rest.iter().take_while(|byte| is_word_byte(**byte) || **byte == b' ').count();
        name_len > 0 && rest.get(name_len) == Some(&b'=')
    };
    (braced..text.len())
        .find(|at| delimiters.contains(&text[*at]) && begins_option(&text[at + 1..]))
        .unwrap_or(text.len())
}
