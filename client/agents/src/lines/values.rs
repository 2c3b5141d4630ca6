//! Values as JSON, and objects of them by column.

use std::io::{self, Write};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use ddlgate_change::{Document, Value, json_string};
use serde::de::IgnoredAny;
use serde_json::to_writer;

/// A column's name as a JSON string, between a comma and a colon.
pub(super) struct Key(String);

impl Key {
    pub fn new(name: &str) -> Self {
        Self(format!(",{}:", json_string(name)))
    }

    fn string(&self) -> &str {
        &self.0[1..self.0.len() - 1]
    }
}

/// Why a value's JSON could be taken for another value.
#[derive(Clone, Copy, PartialEq)]
enum Ambiguity {
    /// It is JSON's null, and not SQL's.
    JsonNull,
    /// It is a JSON column's text, which is no JSON, and not a JSON string.
    InvalidJson,
}

/// Adds fields that hold values by column to a JSON object, and at last the fields that settle the ambiguities among them.
pub(super) struct Objects<'a> {
    out: &'a mut Vec<u8>,
    ambiguities: Vec<(Ambiguity, &'static str, &'a Key)>,
}

impl<'a> Objects<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, ambiguities: Vec::new() }
    }

    pub fn write<'v>(
        &mut self,
        field: &'static str,
        members: impl Iterator<Item = (&'a Key, &'v Value<'v>)>,
    ) -> io::Result<()> {
        [",\"", field, "\":{"].iter().for_each(|part| self.out.extend_from_slice(part.as_bytes()));
        for (index, (key, value)) in members.enumerate() {
            self.out.extend_from_slice(&key.0.as_bytes()[usize::from(index == 0)..]);
            if let Some(ambiguity) = write_value(self.out, value)? {
                self.ambiguities.push((ambiguity, field, key));
            }
        }
        self.out.write_all(b"}")
    }

    pub fn write_unless_empty<'v>(
        &mut self,
        field: &'static str,
        members: impl Iterator<Item = (&'a Key, &'v Value<'v>)>,
    ) -> io::Result<()> {
        let mut members = members.peekable();
        if members.peek().is_some() { self.write(field, members) } else { Ok(()) }
    }

    pub fn finish(self) -> io::Result<()> {
        if self.ambiguities.is_empty() {
            return Ok(());
        }
        for (ambiguity, name) in [(Ambiguity::JsonNull, "json_nulls"), (Ambiguity::InvalidJson, "invalid_json")] {
            let such = Vec::from_iter(self.ambiguities.iter().filter(|(own, ..)| *own == ambiguity));
            let lists = Vec::from_iter(such.chunk_by(|one, other| one.1 == other.1).map(|of_field| {
                let columns = Vec::from_iter(of_field.iter().map(|(.., key)| key.string()));
                format!(r#""{}":[{}]"#, of_field[0].1, columns.join(","))
            }));
            if !lists.is_empty() {
                write!(self.out, r#","{name}":{{{}}}"#, lists.join(","))?;
            }
        }
        Ok(())
    }
}

/// Unlike `==`, it tells 0 from -0.
pub(super) fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Float(one), Value::Float(other)) => one.to_bits() == other.to_bits(),
        (Value::Double(one), Value::Double(other)) => one.to_bits() == other.to_bits(),
        _ => one == other,
    }
}

/// Most text has nothing to escape. The compiler tests many bytes for that at once, where serde_json takes them one by one.
fn write_text(out: &mut Vec<u8>, text: &str) -> io::Result<()> {
    if text.bytes().fold(false, |has_any, byte| has_any | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        return Ok(to_writer(out, text)?);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
    Ok(())
}

fn write_value(out: &mut Vec<u8>, value: &Value) -> io::Result<Option<Ambiguity>> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Signed(number) => to_writer(out, number)?,
        Value::Unsigned(number) => to_writer(out, number)?,
        Value::Float(number) => to_writer(out, number)?,
        Value::Double(number) => to_writer(out, number)?,
        Value::Decimal(digits) => out.extend_from_slice(digits.as_bytes()),
        Value::Text(text) => write_text(out, text)?,
        // As it was written, so that no number loses a digit. In valid JSON a line break can only be white space.
        Value::Json(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            out.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            return Ok((text.trim() == "null").then_some(Ambiguity::JsonNull));
        }
        Value::Json(text) => {
            to_writer(out, text)?;
            return Ok(Some(Ambiguity::InvalidJson));
        }
        Value::Document(document) => {
            write!(out, "{document}")?;
            return Ok(matches!(document, Document::Scalar(text) if text == "null").then_some(Ambiguity::JsonNull));
        }
        Value::Edits(edits) => {
            write!(out, "[{}]", edits.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))?
        }
        Value::Vector(numbers) => to_writer(out, numbers)?,
        Value::Binary(bytes) => write!(out, "\"{}\"", Base64Display::new(bytes, &BASE64_STANDARD))?,
        Value::Set(members) => to_writer(out, members)?,
    }
    Ok(None)
}
