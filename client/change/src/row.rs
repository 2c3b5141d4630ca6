//! A change of one row, and the values in it.

use std::borrow::Cow;

use crate::{Document, Edit};

/// One value of a row. It borrows from the event that it came in, where it can.
#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    /// SQL NULL.
    Null,
    /// An integer of a signed type.
    Signed(i64),
    /// An integer of an unsigned type, a YEAR or a BIT.
    Unsigned(u64),
    /// A FLOAT.
    Float(f32),
    /// A DOUBLE.
    Double(f64),
    /// A DECIMAL's digits, with a sign and a point if need be.
    Decimal(Cow<'a, str>),
    /// Text, an ENUM's member, or a time, address or geometry as a SELECT prints it. A TIMESTAMP is in UTC.
    Text(Cow<'a, str>),
    /// What a JSON column holds in MariaDB, which is not always valid.
    Json(Cow<'a, str>),
    /// What it holds in MySQL.
    Document(Document),
    /// What an update did to a document that the log leaves out.
    Edits(Vec<Edit>),
    /// A VECTOR's numbers.
    Vector(Vec<f32>),
    /// A binary string.
    Binary(Cow<'a, [u8]>),
    /// A SET's members.
    Set(Vec<Cow<'a, str>>),
}

impl Value<'_> {
    /// The same value, which borrows its text or bytes from this one.
    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Decimal(digits) => Value::Decimal(Cow::Borrowed(digits)),
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Json(text) => Value::Json(Cow::Borrowed(text)),
            Self::Binary(bytes) => Value::Binary(Cow::Borrowed(bytes)),
            other => other.clone(),
        }
    }

    /// The same value, which borrows nothing.
    pub fn into_owned(self) -> Value<'static> {
        let owned = |text: Cow<str>| Cow::Owned(text.into_owned());
        match self {
            Self::Null => Value::Null,
            Self::Signed(number) => Value::Signed(number),
            Self::Unsigned(number) => Value::Unsigned(number),
            Self::Float(number) => Value::Float(number),
            Self::Double(number) => Value::Double(number),
            Self::Decimal(digits) => Value::Decimal(owned(digits)),
            Self::Text(text) => Value::Text(owned(text)),
            Self::Json(text) => Value::Json(owned(text)),
            Self::Document(document) => Value::Document(document),
            Self::Edits(edits) => Value::Edits(edits),
            Self::Vector(numbers) => Value::Vector(numbers),
            Self::Binary(bytes) => Value::Binary(bytes.into_owned().into()),
            Self::Set(members) => Value::Set(members.into_iter().map(owned).collect()),
        }
    }
}

/// One entry for each column. It is `None` where the source says nothing of the column, which is not the same as NULL.
pub type Image<'a> = Vec<Option<Value<'a>>>;

/// A change of one row. An insert has no image before, and a delete none after.
#[derive(Debug, Clone, PartialEq)]
pub struct RowChange<'a> {
    /// The row as it was.
    pub before: Option<Image<'a>>,
    /// The row as it is now.
    pub after: Option<Image<'a>>,
}

/// Bytes that are equal for two lists of values exactly if the values are, to serve as the key of a map.
pub fn identity<'a, 'v: 'a>(values: impl IntoIterator<Item = &'a Option<Value<'v>>>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(24);
    let mut add = |tag: u8, number: u64, text: &[u8]| {
        bytes.push(tag);
        bytes.extend(number.to_le_bytes());
        bytes.extend(text);
    };
    for value in values {
        match value {
            None => add(0, 0, &[]),
            Some(Value::Null) => add(1, 0, &[]),
            Some(Value::Signed(number)) => add(2, number.cast_unsigned(), &[]),
            Some(Value::Unsigned(number)) => add(3, *number, &[]),
            Some(Value::Float(number)) => add(4, number.to_bits().into(), &[]),
            Some(Value::Double(number)) => add(5, number.to_bits(), &[]),
            Some(Value::Decimal(text)) => add(6, text.len() as u64, text.as_bytes()),
            Some(Value::Text(text) | Value::Json(text)) => add(7, text.len() as u64, text.as_bytes()),
            Some(Value::Binary(bytes)) => add(8, bytes.len() as u64, bytes),
            Some(composite) => {
                let text = format!("{composite:?}");
                add(9, text.len() as u64, text.as_bytes());
            }
        }
    }
    bytes
}
