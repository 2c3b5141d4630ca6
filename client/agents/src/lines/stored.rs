//! The values that the catalog keeps of a column, as a row of the log would have them.

use ddlgate_change::{Value, schema::Column};
use ddlgate_client::proto::{self, value::Kind};

/// What an INSERT that leaves the column out gets. `None` if there is no constant for that.
pub(super) fn default_of(column: &Column) -> Option<Value<'_>> {
    as_in_a_row(column.default_value.as_ref()?, column)
}

/// What the rows that predate the column read. `None` if the log does not fix it.
pub(super) fn origin_of(column: &Column) -> Option<Value<'_>> {
    match column.origin_float_bits {
        Some(bits) => Some(Value::Float(f32::from_bits(bits))),
        None => as_in_a_row(column.origin_default.as_ref()?, column),
    }
}

fn as_in_a_row<'a>(value: &'a proto::Value, column: &Column) -> Option<Value<'a>> {
    let data_type = column.data_type.as_str();
    Some(match value.kind.as_ref()? {
        Kind::Null(_) => Value::Null,
        Kind::Binary(bytes) if data_type == "bit" => {
            Value::Unsigned(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
        }
        // A geometry has no constant but the one without any bytes, which is printed alike.
        Kind::Binary(bytes) => Value::Binary(bytes.into()),
        Kind::Text(text) => match data_type {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => {
                text.parse().map(Value::Signed).or_else(|_| text.parse().map(Value::Unsigned)).ok()?
            }
            "float" => Value::Float(text.parse().ok()?),
            "double" => Value::Double(text.parse().ok()?),
            "decimal" => Value::Decimal(without_zero_fill(text).into()),
            "set" if text.is_empty() => Value::Set(Vec::new()),
            "set" => Value::Set(text.split(',').map(Into::into).collect()),
            _ if column.json => Value::Json(text.into()),
            _ => Value::Text(text.into()),
        },
        _ => return None,
    })
}

fn without_zero_fill(mut digits: &str) -> &str {
    while let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
        digits = &digits[1..];
    }
    digits
}
