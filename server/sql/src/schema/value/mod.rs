//! What a column holds once a default is stored in it, or once its type has changed.
//!
//! A function here returns None where it cannot tell. The caller then gives an expression, never a guess.

mod address;
mod clock;
mod moment;
mod number;
mod retype;
mod string;
mod temporal;

use bigdecimal::BigDecimal;
pub(crate) use clock::zone;
pub(super) use retype::retype;
use smol_str::format_smolstr;

use super::context::Context;
use super::types::Family;
use super::{Column, Generation, Value, charset};
use crate::Dialect;
use crate::parser::definition::{Clock, Constant, Expression};
use moment::Moment;

/// A value on its way into a column.
#[derive(Debug, Clone)]
enum Datum {
    Exact(BigDecimal),
    Double(f64),
    Text {
        text: String,
        charset: smol_str::SmolStr,
    },
    /// A `numeric` one is a number where a number is wanted.
    Bytes {
        bytes: Vec<u8>,
        numeric: bool,
    },
    Moment(Moment),
}

/// A stored value, with the bits of a FLOAT.
#[derive(Debug, Clone)]
pub(super) struct Stored {
    pub value: Value,
    pub float: Option<u32>,
}

impl From<Value> for Stored {
    fn from(value: Value) -> Self {
        Self { value, float: None }
    }
}

impl Column {
    pub(super) fn set_origin(&mut self, origin: Option<Stored>) {
        self.origin_float = origin.as_ref().and_then(|origin| origin.float);
        self.origin_default = origin.map(|origin| origin.value);
    }
}

/// What an INSERT gets.
pub(super) fn default(expression: &Expression, column: &Column, context: &Context) -> Value {
    match expression.constant {
        Some(Constant::Now { clock: Clock::DateTime, utc: false, precision }) => {
            Value::Expression(current_timestamp(effective_precision(precision, column, context)))
        }
        Some(Constant::Now { .. } | Constant::EmptyJson(_)) => Value::Expression(expression.text.clone()),
        _ => evaluate(expression, column, context).value,
    }
}

pub(super) fn current_timestamp(precision: u32) -> smol_str::SmolStr {
    if precision == 0 { "current_timestamp()".into() } else { format_smolstr!("current_timestamp({precision})") }
}

/// In a DATETIME or TIMESTAMP column, MariaDB takes a bare CURRENT_TIMESTAMP to have the column's precision.
fn effective_precision(precision: u32, column: &Column, context: &Context) -> u32 {
    let own = column.data_type.length.unwrap_or(0);
    let adapts = context.is_mariadb() && matches!(column.data_type.family(), Family::DateTime | Family::Timestamp);
    if adapts && (precision == 0 || precision > own) { own } else { precision }
}

/// What the rows that exist get when the column is added. `written` is its default, if the statement gave one.
pub(super) fn origin(column: &Column, written: Option<&Expression>, context: &Context) -> Stored {
    match (&column.generation, written, &column.default) {
        (Some(Generation::Virtual(text) | Generation::Stored(text)), ..) => Value::Expression(text.clone()).into(),
        (Some(Generation::RowStart), ..) => clock::row_start(column, context).into(),
        (Some(Generation::RowEnd), ..) => clock::row_end(column, context).into(),
        _ if column.auto_increment => Value::Expression("auto_increment".into()).into(),
        (_, Some(expression), Some(_)) => match evaluate(expression, column, context) {
            // A key or the rules for TIMESTAMP have overruled DEFAULT NULL.
            Stored { value: Value::Null, .. } if !column.nullable => zero(column, context).into(),
            stored => stored,
        },
        (_, None, Some(Value::Null)) => Value::Null.into(),
        _ => zero(column, context).into(),
    }
}

fn evaluate(expression: &Expression, column: &Column, context: &Context) -> Stored {
    let stored = match expression.constant {
        None => None,
        Some(Constant::Null) => Some(Value::Null.into()),
        Some(Constant::String { ref text, .. }) if text.is_empty() && context.empty_string_is_null => {
            Some(Value::Null.into())
        }
        Some(Constant::Now { clock, utc, precision }) => {
            let adapts = clock == Clock::DateTime && !utc;
            let precision = if adapts { effective_precision(precision, column, context) } else { precision };
            clock::store_now(clock, utc, precision, column, context)
        }
        Some(ref constant) => datum(constant, context).and_then(|datum| store(datum, column, context)),
    };
    stored.unwrap_or_else(|| Value::Expression(expression.text.clone()).into())
}

/// The text of an ENUM's or a SET's member.
pub(super) fn label(constant: &Constant, charset: &str, context: &Context) -> Option<String> {
    if let Constant::String { text, introducer: None } = constant
        && is_too_wide_for_client(text, context)
    {
        // Its bytes stay as they are until the first conversion, which makes a question mark of each.
        if charset == "binary" && charset::of_connection(context) == "utf8mb3" {
            return Some(text.clone());
        }
        let text = text.replace(|letter: char| letter.len_utf8() == 4, "????");
        return label(&Constant::String { text, introducer: None }, charset, context);
    }
    match datum(constant, context)? {
        Datum::Text { text, charset: source } if charset == "binary" => {
            Some(charset::binary_label(&charset::encode(&source, &text)?))
        }
        Datum::Bytes { bytes, .. } if charset == "binary" => Some(charset::binary_label(&bytes)),
        Datum::Text { text, .. } => Some(string::within_charset(text, charset)?),
        Datum::Bytes { bytes, .. } => charset::decode(charset, &bytes),
        _ => None,
    }
}

/// Whether a client that says utf8mb3 has sent a character of four bytes.
fn is_too_wide_for_client(text: &str, context: &Context) -> bool {
    charset::of_client(context) == "utf8mb3"
        && charset::of_connection(context) != "binary"
        && text.chars().any(|letter| letter.len_utf8() == 4)
}

fn datum(constant: &Constant, context: &Context) -> Option<Datum> {
    let introduced = |bytes: Vec<u8>, charset: &str| match if charset == "utf8" { context.utf8 } else { charset } {
        "binary" => Some(Datum::Bytes { bytes, numeric: false }),
        charset => Some(Datum::Text { text: charset::decode(charset, &bytes)?, charset: charset.into() }),
    };
    let (client, connection) = (charset::of_client(context), charset::of_connection(context));
    let as_sent = |text: &str| charset::encode(if client == "utf8mb3" { "utf8mb4" } else { client }, text);
    match constant {
        Constant::Number(digits) => number::literal(digits),
        // The server converts nothing from or to binary.
        Constant::String { text, introducer: None } if connection == "binary" || client == "binary" => {
            introduced(as_sent(text)?, connection)
        }
        Constant::String { text, introducer: None } if is_too_wide_for_client(text, context) => None,
        Constant::String { text, introducer: None } => {
            let text =
                if client == connection { text.clone() } else { string::within_charset(text.clone(), connection)? };
            Some(Datum::Text { text, charset: connection.into() })
        }
        // TiDB prints every string with an introducer, whatever the bytes were.
        Constant::String { text, introducer: Some(charset) } if context.is_tidb() && charset != "binary" => {
            Some(Datum::Text { text: text.clone(), charset: "utf8mb4".into() })
        }
        Constant::String { text, introducer: Some(charset) } => introduced(as_sent(text)?, charset),
        Constant::Bytes { bytes, introducer: Some(charset), .. } => introduced(bytes.clone(), charset),
        Constant::Bytes { bytes, numeric, .. } => Some(Datum::Bytes { bytes: bytes.clone(), numeric: *numeric }),
        Constant::EmptyJson(text) => Some(Datum::Text { text: (*text).into(), charset: "utf8mb4".into() }),
        Constant::Temporal(clock, text) => temporal::literal(*clock, text).map(Datum::Moment),
        Constant::Null | Constant::Now { .. } => None,
    }
}

/// A value that does not fit is cut to size, as the server does where it does not refuse the statement.
fn store(datum: Datum, column: &Column, context: &Context) -> Option<Stored> {
    let data_type = &column.data_type;
    let text = match data_type.family() {
        Family::Integer { bytes } => number::integer(&datum, bytes, data_type)?,
        Family::Decimal => number::decimal(&datum, data_type)?,
        Family::Float | Family::Double => return number::floating(&datum, data_type),
        Family::Bit => return Some(Value::Binary(number::bit(&datum, data_type)?).into()),
        Family::Year => number::year(&datum, data_type)?,
        Family::Date | Family::Time | Family::DateTime | Family::Timestamp => {
            temporal::store(&datum, data_type, context)?
        }
        Family::Text => string::text(datum, column)?,
        Family::Binary => return Some(Value::Binary(string::binary(datum, data_type)?).into()),
        Family::Enum => string::enum_member(datum, column)?,
        Family::Set => string::set_members(datum, column)?,
        Family::Json => string::json(datum)?,
        family @ (Family::Uuid | Family::Inet4 | Family::Inet6) => address::store(&datum, family)?,
        Family::Vector | Family::Geometry => return None,
    };
    Some(Value::Text(text.into()).into())
}

/// What a NOT NULL column without a default holds.
pub(super) fn zero(column: &Column, context: &Context) -> Value {
    let data_type = &column.data_type;
    let bytes = |count| Datum::Bytes { bytes: vec![0; count], numeric: false };
    let datum = match data_type.family() {
        Family::Enum => return Value::Text(data_type.labels.first().cloned().unwrap_or_default()),
        Family::Json => return Value::Text("null".into()),
        Family::Vector if context.dialect == Dialect::TiDb => return Value::Text("[]".into()),
        Family::Vector => {
            let count = u64::from(data_type.length.unwrap_or(0)) * 4;
            return Value::Expression(format_smolstr!("repeat(x'00', {count})"));
        }
        Family::Geometry => return Value::Binary(Vec::new()),
        Family::Text | Family::Set => return Value::Text("".into()),
        Family::Binary => bytes(0),
        Family::Inet4 => bytes(4),
        Family::Uuid | Family::Inet6 => bytes(16),
        _ => Datum::Exact(0.into()),
    };
    store(datum, column, context).map_or(Value::Expression("0".into()), |stored| stored.value)
}
