//! What becomes of a stored value when its column's type changes.

use smol_str::format_smolstr;

use super::{Datum, Stored, clock, number, store, temporal, zero};
use crate::model::quote;
use crate::parser::definition::Clock;
use crate::schema::context::Context;
use crate::schema::types::Family;
use crate::schema::{Column, Value};

/// Where the result cannot be computed, it is the old value as an expression.
pub(in crate::schema) fn retype(stored: Stored, old: &Column, new: &Column, context: &Context) -> Stored {
    let literal = match &stored.value {
        Value::Null if new.nullable => return stored,
        Value::Null if new.data_type.family() == Family::Timestamp => {
            let now = clock::store_now(Clock::DateTime, false, new.data_type.length.unwrap_or(0), new, context);
            return now.unwrap_or(Value::Expression(super::current_timestamp(0)).into());
        }
        Value::Null if new.data_type.family() == Family::Enum => return Value::Text("".into()).into(),
        Value::Null => return zero(new, context).into(),
        Value::Expression(_) => return stored,
        _ if old.data_type == new.data_type && old.collation.charset == new.collation.charset => return stored,
        Value::Text(text) => quote(text).into(),
        Value::Binary(bytes) => format_smolstr!("x'{}'", hex::encode(bytes)),
    };
    converted(&stored, old, new, context).unwrap_or_else(|| Value::Expression(literal).into())
}

fn converted(stored: &Stored, old: &Column, new: &Column, context: &Context) -> Option<Stored> {
    let (from, to) = (old.data_type.family(), new.data_type.family());
    let to_number = matches!(to, Family::Integer { .. } | Family::Decimal | Family::Float | Family::Double);
    let to_members = matches!(to, Family::Enum | Family::Set);
    let to_string = new.data_type.is_string();
    // MariaDB reads a DECIMAL from the compressed bytes, and cuts off a fraction that it would otherwise round.
    if old.data_type.compressed && to_number {
        return None;
    }
    let text = match &stored.value {
        Value::Binary(bytes) if from == Family::Bit && (to_number || to == Family::Bit) => {
            let number =
                number::big_endian(bytes).filter(|&number| to == Family::Bit || i64::try_from(number).is_ok())?;
            return store(Datum::Exact(number.into()), new, context);
        }
        Value::Binary(bytes) if from == Family::Binary && to_string => {
            return store(Datum::Bytes { bytes: bytes.clone(), numeric: false }, new, context);
        }
        Value::Text(text) => text.as_str(),
        _ => return None,
    };
    let charset = if old.data_type.has_charset() { old.collation.charset.clone() } else { "ascii".into() };
    let as_text = || Datum::Text { text: text.into(), charset: charset.clone() };
    let datum = match from {
        Family::Text if to != Family::Bit => as_text(),
        Family::Integer { .. } | Family::Decimal | Family::Year if to_string => as_text(),
        Family::Integer { .. } if to_members || matches!(to, Family::Bit | Family::Year) => {
            Datum::Exact(number::parse(text)?)
        }
        Family::Integer { .. } | Family::Decimal if to_number => Datum::Exact(number::parse(text)?),
        Family::Year if to_number && text.len() == 4 => Datum::Exact(number::parse(text)?),
        Family::Float if to_number => Datum::Double(stored.float.map_or(0.0, f32::from_bits).into()),
        Family::Double if to_number => Datum::Double(text.parse().ok()?),
        Family::Enum | Family::Set if to_string || to_members => as_text(),
        Family::Enum if to_number => {
            let position = old.data_type.labels.iter().position(|label| label == text);
            Datum::Exact(position.map_or(0, |position| position as u64 + 1).into())
        }
        Family::Uuid | Family::Inet4 | Family::Inet6 | Family::Json if to == Family::Text => as_text(),
        Family::Timestamp if to == Family::Timestamp => {
            let precision = new.data_type.length.unwrap_or(0);
            let instant = temporal::date_time(text)?.with_precision(precision, context.rounds_fractions)?;
            return Some(Value::Text(instant.to_string().into()).into());
        }
        _ if to_members || matches!(to, Family::Bit | Family::Year) => return None,
        Family::Date => Datum::Moment(temporal::literal(Clock::Date, text)?),
        Family::Time => Datum::Moment(temporal::time(text)?),
        Family::DateTime => Datum::Moment(temporal::date_time(text)?),
        Family::Timestamp => match temporal::date_time(text)? {
            zero if zero.is_zero() => Datum::Moment(zero),
            utc => Datum::Moment(clock::shift(utc, "", context.execution.time_zone)?),
        },
        _ => return None,
    };
    store(datum, new, context)
}
