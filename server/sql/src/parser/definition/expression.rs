//! Literals and default values. Any other expression stays text.

use smol_str::SmolStr;

use crate::Dialect;
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::names;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Expression {
    pub text: SmolStr,
    /// Set if the statement and its session fix the value.
    pub constant: Option<Constant>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Constant {
    Null,
    /// With its sign.
    Number(String),
    String {
        text: String,
        introducer: Option<SmolStr>,
    },
    /// A hexadecimal or bit literal. A `numeric` one is a number where a number is wanted.
    Bytes {
        bytes: Vec<u8>,
        introducer: Option<SmolStr>,
        numeric: bool,
    },
    /// `JSON_ARRAY()` or `JSON_OBJECT()`, as its text.
    EmptyJson(&'static str),
    /// Such as `DATE '2020-01-01'`.
    Temporal(Clock, String),
    Now {
        clock: Clock,
        utc: bool,
        precision: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clock {
    Date,
    Time,
    DateTime,
    UnixSeconds,
}

const CLOCK_FUNCTIONS: &[(&str, (Clock, bool))] = &[
    ("CURRENT_TIMESTAMP", (Clock::DateTime, false)),
    ("NOW", (Clock::DateTime, false)),
    ("LOCALTIME", (Clock::DateTime, false)),
    ("LOCALTIMESTAMP", (Clock::DateTime, false)),
    ("CURRENT_DATE", (Clock::Date, false)),
    ("CURDATE", (Clock::Date, false)),
    ("CURRENT_TIME", (Clock::Time, false)),
    ("CURTIME", (Clock::Time, false)),
    ("UTC_TIMESTAMP", (Clock::DateTime, true)),
    ("UTC_DATE", (Clock::Date, true)),
    ("UTC_TIME", (Clock::Time, true)),
    ("UNIX_TIMESTAMP", (Clock::UnixSeconds, true)),
];

const TEMPORAL_TYPES: &[(&str, Clock)] =
    &[("DATE", Clock::Date), ("TIME", Clock::Time), ("TIMESTAMP", Clock::DateTime)];
const ODBC_TYPES: &[(&str, Clock)] = &[("D", Clock::Date), ("T", Clock::Time), ("TS", Clock::DateTime)];

/// What follows DEFAULT: one operand, without an operator outside parentheses.
pub(super) fn default_value(cursor: &mut Cursor) -> Option<Expression> {
    let start = cursor.clone();
    let constant = cursor.attempt(constant);
    if constant.is_none() {
        skip_operand(cursor)?;
    }
    Some(Expression { text: start.up_to(cursor).spelling().into(), constant })
}

/// The text inside a pair of parentheses.
pub(super) fn parenthesised(cursor: &mut Cursor) -> Option<SmolStr> {
    cursor.group().filter(|inside| !inside.at_end()).map(|inside| inside.spelling().into())
}

fn skip_operand(cursor: &mut Cursor) -> Option<()> {
    while cursor.eat_symbol(b'-') || cursor.eat_symbol(b'+') {}
    if cursor.is("CASE") {
        let mut open = 0_usize;
        loop {
            cursor.kind()?;
            open = open + usize::from(cursor.is("CASE")) - usize::from(cursor.is("END"));
            cursor.skip_balanced();
            if open == 0 {
                return Some(());
            }
        }
    }
    if cursor.eat_symbol(b'{') {
        cursor.take_until(|cursor| cursor.is_symbol(b'}'));
        return cursor.expect_symbol(b'}');
    }
    if cursor.eat_one_of(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR"]) {
        return names::name(cursor).map(drop);
    }
    if cursor.eat_kind(Kind::Variable) || cursor.eat_kind(Kind::String) {
        return Some(());
    }
    if !cursor.is_symbol(b'(') {
        names::identifier_or_keyword(cursor)?;
        while cursor.eat_symbol(b'.') {
            names::identifier_or_keyword(cursor)?;
        }
    }
    if cursor.is_symbol(b'(') {
        cursor.group()?;
    }
    Some(())
}

fn constant(cursor: &mut Cursor) -> Option<Constant> {
    let (mut open, mut minus_signs) = (0_usize, 0_usize);
    loop {
        if cursor.eat_symbol(b'(') {
            open += 1;
        } else if cursor.eat_symbol(b'-') {
            minus_signs += 1;
        } else if !cursor.eat_symbol(b'+') {
            break;
        }
    }
    let constant = cursor.attempt(literal).or_else(|| cursor.attempt(now)).or_else(|| empty_json(cursor))?;
    (0..open).try_for_each(|_| cursor.expect_symbol(b')'))?;
    match constant {
        Constant::Number(digits) if minus_signs % 2 == 1 => Some(Constant::Number(format!("-{digits}"))),
        Constant::Number(_) | Constant::Null => Some(constant),
        _ => (minus_signs == 0).then_some(constant),
    }
}

/// CURRENT_TIMESTAMP and its kin.
pub(super) fn now(cursor: &mut Cursor) -> Option<Constant> {
    // Without parentheses these are names of columns.
    let needs_parentheses = cursor.is_any(&["NOW", "CURDATE", "CURTIME", "UNIX_TIMESTAMP"]);
    let (clock, utc) = cursor.one_of(CLOCK_FUNCTIONS)?;
    let mut precision = 0;
    if cursor.eat_symbol(b'(') {
        if clock != Clock::UnixSeconds && !cursor.is_symbol(b')') {
            precision = unsigned(cursor).filter(|&precision| precision <= 6)?;
        }
        cursor.expect_symbol(b')')?;
    } else if needs_parentheses {
        return None;
    }
    Some(Constant::Now { clock, utc, precision })
}

fn empty_json(cursor: &mut Cursor) -> Option<Constant> {
    let text = cursor.one_of(&[("JSON_ARRAY", "[]"), ("JSON_OBJECT", "{}")])?;
    cursor.group()?.at_end().then_some(Constant::EmptyJson(text))
}

pub(super) fn literal(cursor: &mut Cursor) -> Option<Constant> {
    if cursor.eat("NULL") {
        return Some(Constant::Null);
    }
    if cursor.is_symbol(b'\\') && cursor.ahead().text() == "N" {
        *cursor = cursor.ahead().ahead();
        return Some(Constant::Null);
    }
    if let Some(digit) = cursor.one_of(&[("TRUE", "1"), ("FALSE", "0")]) {
        return Some(Constant::Number(digit.into()));
    }
    if let Some(clock) = cursor.one_of(TEMPORAL_TYPES) {
        return Some(Constant::Temporal(clock, string(cursor)?));
    }
    if cursor.eat_symbol(b'{') {
        let constant = Constant::Temporal(cursor.one_of(ODBC_TYPES)?, string(cursor)?);
        return cursor.expect_symbol(b'}').map(|()| constant);
    }
    let mut introducer = None;
    if cursor.kind() == Some(Kind::Word) {
        introducer = Some(SmolStr::from(cursor.text().strip_prefix('_')?.to_ascii_lowercase()));
        cursor.advance();
    }
    let text = cursor.text();
    let (bytes, numeric) = match (cursor.kind()?, text.as_bytes()) {
        (Kind::Number, [b'0', b'x', ..]) => (pack(&text[2..], 4)?, true),
        (Kind::Number, [b'0', b'b', ..]) => (pack(&text[2..], 1)?, true),
        (Kind::Number, _) if introducer.is_none() => {
            cursor.advance();
            return Some(Constant::Number(text.into()));
        }
        (Kind::String, [b'x' | b'X', ..]) => {
            (pack(&text[2..text.len() - 1], 4)?, cursor.syntax().dialect != Dialect::MariaDb)
        }
        (Kind::String, [b'b' | b'B', ..]) => (pack(&text[2..text.len() - 1], 1)?, true),
        (_, [first, ..]) => {
            let introducer = introducer.or_else(|| first.eq_ignore_ascii_case(&b'n').then(|| "utf8mb3".into()));
            let mut text = string(cursor)?;
            while let Some(more) = cursor.attempt(string) {
                text.push_str(&more);
            }
            return Some(Constant::String { text, introducer });
        }
        _ => return None,
    };
    cursor.advance();
    Some(Constant::Bytes { bytes, numeric: numeric && introducer.is_none(), introducer })
}

/// Digits of so many bits each. The first byte is padded on the left.
fn pack(digits: &str, bits: u32) -> Option<Vec<u8>> {
    let bytes = digits.as_bytes().rchunks(8 / bits as usize).rev();
    bytes.map(|chunk| u8::from_str_radix(str::from_utf8(chunk).ok()?, 1 << bits).ok()).collect()
}

pub(super) fn unsigned(cursor: &mut Cursor) -> Option<u32> {
    // The servers take a fraction in a length, and cut it off.
    let number = cursor.text().split('.').next()?.parse().ok()?;
    cursor.eat_kind(Kind::Number).then_some(number)
}

/// The text of one quoted string.
pub(crate) fn string(cursor: &mut Cursor) -> Option<String> {
    let quoted = cursor.text().trim_start_matches(['n', 'N']);
    let quote = quoted.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
    cursor.eat_kind(Kind::String).then_some(())?;
    let mut letters = quoted[1..quoted.len() - 1].chars();
    let mut text = String::with_capacity(quoted.len());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if cursor.syntax().backslash_escapes => match letters.next()? {
                '0' => text.push('\0'),
                'b' => text.push('\x08'),
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                'Z' => text.push('\x1a'),
                wildcard @ ('%' | '_') => text.extend(['\\', wildcard]),
                other => text.push(other),
            },
            _ if letter == quote => text.push(letters.next()?),
            _ => text.push(letter),
        }
    }
    Some(text)
}
