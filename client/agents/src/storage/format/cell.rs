//! From the text of a field to a value that can be bound.

use mysql_async::Value;

use crate::storage::{
    directory::Column,
    trouble::{Result, Trouble, excerpt, held},
};

/// `None` if the row says nothing about the column, which is not the same as NULL.
pub(in crate::storage) type Cell = Option<Value>;

/// About what a row takes in memory.
pub(in crate::storage) fn weight(row: &[Cell]) -> usize {
    let heap = |cell: &Cell| if let Some(Value::Bytes(bytes)) = cell { bytes.len() + 16 } else { 0 };
    row.iter().map(heap).sum::<usize>() + size_of_val(row) + 128
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum Kind {
    /// Also YEAR and BIT.
    Integer,
    Float,
    Double,
    Decimal,
    Date,
    Time,
    Enum,
    Set,
    /// With its length, if that is fixed.
    Binary(Option<usize>),
    Text,
}

#[derive(Debug, Clone)]
pub(in crate::storage) struct Field {
    pub name: String,
    pub kind: Kind,
    pub is_nullable: bool,
    /// For an ENUM or SET whose members may have moved since: those that it had.
    pub members: Vec<String>,
    /// Its column in the target. `None` if that has been dropped.
    pub slot: Option<usize>,
}

impl Kind {
    pub fn of(bare_type: &str, length: Option<&str>) -> Self {
        match bare_type.to_ascii_uppercase().as_str() {
            "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "INTEGER" | "BIGINT" | "YEAR" | "BIT" => Self::Integer,
            "FLOAT" => Self::Float,
            "DOUBLE" => Self::Double,
            "DECIMAL" => Self::Decimal,
            "DATE" | "DATETIME" | "TIMESTAMP" => Self::Date,
            "TIME" => Self::Time,
            "ENUM" => Self::Enum,
            "SET" => Self::Set,
            "BINARY" => Self::Binary(length.and_then(|length| length.parse().ok())),
            "VARBINARY" | "TINYBLOB" | "BLOB" | "MEDIUMBLOB" | "LONGBLOB" => Self::Binary(None),
            _ => Self::Text,
        }
    }

    /// `None` unless it is a kind that is bound as a number, and the text is one.
    pub fn number(self, text: &str) -> Option<Value> {
        match self {
            Self::Integer => text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok(),
            // Widening is exact, so a search finds the stored FLOAT, and the largest one does not overflow.
            Self::Float => finite(text.parse::<f32>().map(f64::from)),
            Self::Double => finite(text.parse()),
            _ => None,
        }
    }

    /// Whether CSV writes it without quotes.
    pub(super) fn is_bare(self) -> bool {
        matches!(self, Self::Integer | Self::Float | Self::Double)
    }
}

impl Field {
    pub fn new(column: &Column, slot: Option<usize>) -> Self {
        let (name, is_nullable) = (column.name.clone(), column.is_nullable());
        let kind = Kind::of(&column.bare_type(), column.precision.as_deref());
        Self { name, kind, is_nullable, members: Vec::new(), slot }
    }

    /// For all that both formats write alike. A server would read a date or a number in some other form as it
    /// pleases, so only TiCDC's own forms pass.
    pub(super) fn value(&self, text: &[u8]) -> Result<Value> {
        let text = str::from_utf8(text).map_err(|_| self.unfit(text, "UTF-8"))?;
        let as_text = |is_fit: bool| is_fit.then(|| Value::Bytes(text.into()));
        let (value, expected) = match self.kind {
            Kind::Integer => (self.kind.number(text), "an integer"),
            Kind::Float | Kind::Double => (self.kind.number(text), "a number"),
            Kind::Decimal => (as_text(has_form(text, |whole| is_digits(unsigned(whole)))), "a decimal number"),
            Kind::Date => (as_text(has_form(text, is_date)), "a date such as 2031-04-09 or 2031-04-09 17:05:00"),
            Kind::Time => (as_text(has_form(text, is_time)), "a time such as 17:05:00"),
            Kind::Enum | Kind::Set | Kind::Binary(_) | Kind::Text => (as_text(true), "text"),
        };
        value.ok_or_else(|| self.unfit(text.as_bytes(), expected))
    }

    pub(super) fn unfit(&self, text: &[u8], expected: &str) -> Trouble {
        held!("the value {} of column {:?} is not {expected}", excerpt(text), self.name)
    }
}

fn finite(number: std::result::Result<f64, std::num::ParseFloatError>) -> Option<Value> {
    number.ok().filter(|number| number.is_finite()).map(Value::Double)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix('-').unwrap_or(text)
}

/// Whether it is a whole part, and perhaps a fraction.
fn has_form(text: &str, is_whole: impl Fn(&str) -> bool) -> bool {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    is_whole(whole) && is_digits(fraction)
}

fn fits(text: &str, pattern: &str) -> bool {
    let matches = |(byte, wanted): (u8, u8)| if wanted == b'9' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() == pattern.len() && text.bytes().zip(pattern.bytes()).all(matches)
}

fn is_date(text: &str) -> bool {
    fits(text, "9999-99-99 99:99:99") || fits(text, "9999-99-99")
}

fn is_time(text: &str) -> bool {
    fits(unsigned(text), "99:99:99") || fits(unsigned(text), "999:99:99")
}
