//! The images of a row, as values.

use std::{borrow::Cow, sync::Arc};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use bigdecimal::{BigDecimal, ToPrimitive, num_bigint::BigInt};
use ddlgate_change::{
    Image, JsonText, Members, Value,
    schema::{Column, Generation, TableSchema, ValueKind},
};
use serde::Deserialize;

use crate::{
    Fields, Modes,
    fields::Field,
    modes::{self, BinaryMode, DecimalMode, Unread},
    temporal,
};

/// A double has this many decimal digits for certain.
const DIGITS_OF_A_DOUBLE: u32 = 15;

/// Reads the rows of one version of a table.
pub struct Decoder {
    schema: Arc<TableSchema>,
}

#[derive(Deserialize)]
struct Geometry<'a> {
    #[serde(borrow)]
    wkb: JsonText<'a>,
    srid: Option<u32>,
}

impl Decoder {
    /// For the schema that the table had when the rows were written.
    pub fn new(schema: Arc<TableSchema>) -> Self {
        Self { schema }
    }

    /// A column whose NULL reads as its default, unless the converter [keeps NULLs](crate::Row::keeps_nulls).
    pub fn column_that_hides_nulls(&self) -> Option<&str> {
        let has_default = |column: &Column| {
            column
                .default_value
                .as_ref()
                .is_some_and(|default| !matches!(default.kind, None | Some(ValueKind::Null(_))))
        };
        self.schema.columns.iter().find(|column| column.nullable && has_default(column)).map(|column| &*column.name)
    }

    /// Reads one image, and learns of the modes from it. It fails with a phrase that quotes no value.
    pub fn image<'a>(&self, json: &'a str, fields: Option<&Fields>, modes: &mut Modes) -> Result<Image<'a>, String> {
        let columns = &self.schema.columns;
        let members = Members::parse(json).ok_or("a row is no JSON object")?;
        let mut image = members.by_column(&self.schema, |column, name, json| {
            value(json, column, fields.and_then(|fields| fields.get(name)), modes).map_err(|unread| {
                let Column { name, r#type, .. } = column;
                match unread {
                    Unread::Unfit => {
                        format!("the value of the column {name:?} is none that Debezium writes for {type:.80}")
                    }
                    Unread::Lossy(setting) => format!("the connector has {setting}, which rounds the column {name:?}"),
                    Unread::Ambiguous(setting) => format!(
                        "a value of the column {name:?} depends on the connector's {setting}, which the records do not \
                         tell; give --connect"
                    ),
                }
            })
        })?;
        for (column, value) in columns.iter().zip(&mut image) {
            match (column.generation(), &value) {
                // A snapshot may give it another type than the log does, and no target stores it.
                (Generation::Virtual, _) => *value = None,
                (Generation::Unspecified, None) => {
                    return Err(format!(
                        "a row lacks the column {:?}; check the connector's column.include.list and column.exclude.list",
                        column.name
                    ));
                }
                _ => {}
            }
        }
        Ok(image)
    }
}

fn value<'a>(json: &'a str, column: &Column, field: Option<&Field>, modes: &mut Modes) -> Result<Value<'a>, Unread> {
    if json == "null" || column.generation() == Generation::Virtual {
        return Ok(Value::Null);
    }
    let text = json.starts_with('"').then(|| serde_json::from_str(json).ok().map(|JsonText(text)| text)).flatten();
    let integer = || json.parse::<i64>().ok().or_else(|| json.parse::<bool>().ok().map(i64::from));
    let value =
        match (column.data_type.as_str(), text) {
            ("tinyint" | "smallint" | "mediumint" | "int" | "bigint", None) => match column.unsigned {
                // The upper half of a BIGINT UNSIGNED comes as negative numbers.
                true => integer().map(|number| Value::Unsigned(number.cast_unsigned())),
                false => integer().map(Value::Signed),
            },
            ("bigint", Some(text)) => unscaled(&text).and_then(|number| number.to_u64()).map(Value::Unsigned),
            ("year", None) => json.parse().ok().map(|year| Value::Unsigned(if year == 1900 { 0 } else { year })),
            ("bit", None) => integer().map(|bit| Value::Unsigned(bit.cast_unsigned())),
            ("bit", Some(text)) => BASE64_STANDARD.decode(&*text).ok().filter(|bytes| bytes.len() <= 8).map(|bytes| {
                Value::Unsigned(bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
            }),
            ("float", None) => json.parse().ok().map(Value::Float),
            ("double", None) => json.parse().ok().map(Value::Double),
            ("decimal", text) => Some(Value::Decimal(decimal(json, text, column, field, modes)?.into())),
            ("date" | "time" | "datetime", None) => {
                let number = json.parse().map_err(|_| Unread::Unfit)?;
                Some(Value::Text(temporal::of_number(number, column, field, &mut modes.time)?.into()))
            }
            ("date" | "time" | "datetime" | "timestamp", Some(text)) => {
                temporal::of_text(&text, column).map(|text| Value::Text(text.into()))
            }
            (name, Some(text)) if name.ends_with("binary") || name.ends_with("blob") => {
                Some(Value::Binary(binary(&text, column, field, modes)?.into()))
            }
            ("vector", None) => serde_json::from_str(json).ok().map(Value::Vector),
            ("vector", Some(_)) => None,
            (_, Some(text)) if column.json => Some(Value::Json(text)),
            (_, Some(text)) => Some(Value::Text(text)),
            // A server stores the SRID in front of the well-known bytes.
            (_, None) => serde_json::from_str(json).ok().and_then(|Geometry { wkb, srid }| {
                let wkb = BASE64_STANDARD.decode(&*wkb.0).ok()?;
                Some(Value::Binary([&srid.unwrap_or(0).to_le_bytes()[..], &wkb].concat().into()))
            }),
        };
    value.ok_or(Unread::Unfit)
}

fn unscaled(base64: &str) -> Option<BigInt> {
    BASE64_STANDARD.decode(base64).ok().filter(|bytes| !bytes.is_empty()).map(|it| BigInt::from_signed_bytes_be(&it))
}

fn decimal(
    json: &str,
    text: Option<Cow<str>>,
    column: &Column,
    field: Option<&Field>,
    modes: &mut Modes,
) -> Result<String, Unread> {
    let (precision, scale) = (column.length.unwrap_or(10), i64::from(column.scale()));
    let spelled = |number: BigDecimal| {
        // An exponent from a record must not make a huge number.
        let is_short = number.fractional_digit_count().abs() < 400;
        let scaled = is_short.then(|| number.with_scale(scale)).filter(|scaled| *scaled == number)?;
        (scaled.digits() <= precision.into()).then(|| scaled.to_plain_string())
    };
    let Some(text) = text else {
        // With `decimal.format=NUMERIC` the converter writes a precise one as a number too.
        if precision > DIGITS_OF_A_DOUBLE && field.is_none_or(|field| field.r#type != "bytes") {
            return Err(Unread::Lossy("decimal.handling.mode=double"));
        }
        return json.parse().ok().and_then(spelled).ok_or(Unread::Unfit);
    };
    let mut named = field.map(|it| if it.r#type == "bytes" { DecimalMode::Precise } else { DecimalMode::String });
    let known = if named.is_some() { &mut named } else { &mut modes.decimal };
    modes::read(("decimal.handling.mode", known), [DecimalMode::Precise, DecimalMode::String], |mode| match mode {
        DecimalMode::Precise => spelled(BigDecimal::new(unscaled(&text)?, scale)),
        DecimalMode::String => {
            let is_plain = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
            spelled(text.parse().ok().filter(|_| is_plain && (scale == 0 || text.contains('.')))?)
        }
    })
}

fn binary(text: &str, column: &Column, field: Option<&Field>, modes: &mut Modes) -> Result<Vec<u8>, Unread> {
    let longest = column.length.filter(|_| column.data_type.ends_with("binary")).map_or(usize::MAX, |it| it as usize);
    let mut named = field.filter(|field| field.r#type == "bytes").map(|_| BinaryMode::Base64);
    let known = if named.is_some() { &mut named } else { &mut modes.binary };
    modes::read(("binary.handling.mode", known), [BinaryMode::Base64, BinaryMode::Hex], |mode| {
        let bytes = match mode {
            BinaryMode::Base64 => BASE64_STANDARD.decode(text).or_else(|_| BASE64_URL_SAFE.decode(text)).ok()?,
            BinaryMode::Hex => hex::decode(text).ok().filter(|_| !text.bytes().any(|it| it.is_ascii_uppercase()))?,
        };
        // Debezium pads a BINARY to its length.
        (bytes.len() == longest || bytes.len() < longest && column.data_type != "binary").then_some(bytes)
    })
}
