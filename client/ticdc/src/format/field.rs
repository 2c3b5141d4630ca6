//! From the text of a field to a value.

use ddlgate_change::{Value, excerpt};

use crate::{
    error::{Error, ErrorKind, Result},
    schema::Column,
};

/// How the values of a column are written in a data file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// An integer, a YEAR or a BIT.
    Integer,
    /// A FLOAT.
    Float,
    /// A DOUBLE.
    Double,
    /// A DECIMAL.
    Decimal,
    /// A DATE, a DATETIME or a TIMESTAMP.
    Date,
    /// A TIME.
    Time,
    /// An ENUM, which CSV writes as its label and canal-json as its number.
    Enum,
    /// A SET, which is written in the same two ways.
    Set,
    /// A binary string, with its length if that is fixed.
    Binary(Option<usize>),
    /// Any other type.
    Text,
}

/// One column of a record, and where its value goes.
#[derive(Debug, Clone)]
pub struct Field {
    /// The column's name.
    pub name: String,
    /// How its values are written.
    pub kind: Kind,
    /// Whether it takes NULL.
    pub is_nullable: bool,
    /// For an ENUM or SET whose members may have moved since: those that it had.
    pub members: Vec<String>,
    /// The index of its entry in the row that is made. It is `None` if the value is dropped.
    pub slot: Option<usize>,
}

impl Kind {
    /// The kind of a type such as `VARCHAR`, in any letter case.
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

    /// The value of an integer, a FLOAT or a DOUBLE. It is `None` for any other kind, or if the text is no such number.
    pub fn number(self, text: &str) -> Option<Value<'static>> {
        match self {
            Self::Integer => text.parse().map(Value::Signed).or_else(|_| text.parse().map(Value::Unsigned)).ok(),
            Self::Float => text.parse().ok().filter(|number: &f32| number.is_finite()).map(Value::Float),
            Self::Double => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Double),
            _ => None,
        }
    }

    /// Whether CSV writes it without quotes.
    pub(super) fn is_bare(self) -> bool {
        matches!(self, Self::Integer | Self::Float | Self::Double)
    }
}

impl Field {
    /// The field for a column of a schema file.
    pub fn new(column: &Column, slot: Option<usize>) -> Self {
        let (name, is_nullable) = (column.name.clone(), column.is_nullable());
        let kind = Kind::of(&column.bare_type(), column.precision.as_deref());
        Self { name, kind, is_nullable, members: Vec::new(), slot }
    }

    /// For all that both formats write alike. A server would read a date or a number in some other form as it
    /// pleases, so only TiCDC's own forms pass.
    pub(super) fn value(&self, text: &[u8]) -> Result<Value<'static>> {
        let text = str::from_utf8(text).map_err(|_| self.unfit(text, "UTF-8"))?;
        let as_text = |is_fit: bool| is_fit.then(|| Value::Text(text.to_owned().into()));
        let (value, expected) = match self.kind {
            Kind::Integer => (self.kind.number(text), "an integer"),
            Kind::Float | Kind::Double => (self.kind.number(text), "a number"),
            Kind::Decimal => (is_decimal(text).then(|| Value::Decimal(text.to_owned().into())), "a decimal number"),
            Kind::Date => (as_text(has_form(text, is_date)), "a date such as 2031-04-09 or 2031-04-09 17:05:00"),
            Kind::Time => (as_text(has_form(text, is_time)), "a time such as 17:05:00"),
            Kind::Enum | Kind::Set | Kind::Binary(_) | Kind::Text => (as_text(true), "text"),
        };
        value.ok_or_else(|| self.unfit(text.as_bytes(), expected))
    }

    pub(super) fn unfit(&self, text: &[u8], expected: &str) -> Error {
        ErrorKind::UnfitValue { column: self.name.clone(), value: excerpt(text), expected: expected.into() }.into()
    }
}

pub(super) fn is_decimal(text: &str) -> bool {
    has_form(text, |whole| is_digits(unsigned(whole)))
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
