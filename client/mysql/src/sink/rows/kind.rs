//! What the values of one column have in common, so that one expression can stand for any of them.

use ddlgate_change::Value;

use super::sql::is_enum_error;
use crate::sink::{TargetColumn, table::Class};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Signed,
    Unsigned,
    Double,
    /// Text that means the same as bytes in its column.
    Ascii,
    Text,
    Bytes,
}

impl Kind {
    /// The kind of these values and one more. `None` if there is none, or the value needs an expression of its own.
    pub fn with(self, column: &TargetColumn, value: &Value) -> Option<Self> {
        match (self, Self::of(column, value)?) {
            (one, other) if one == other => Some(one),
            (Self::Null, kind) | (kind, Self::Null) => Some(kind),
            (Self::Ascii, kind @ (Self::Text | Self::Bytes)) | (kind @ (Self::Text | Self::Bytes), Self::Ascii) => {
                Some(kind)
            }
            _ => None,
        }
    }

    fn of(column: &TargetColumn, value: &Value) -> Option<Self> {
        Some(match (value, column.class) {
            (Value::Null, _) => Self::Null,
            (_, Class::Json | Class::Geometry | Class::Vector) => return None,
            _ if is_enum_error(column, value) => return None,
            (Value::Signed(_), _) => Self::Signed,
            (Value::Unsigned(_), _) => Self::Unsigned,
            (Value::Float(number), _) if number.is_finite() => Self::Double,
            (Value::Double(number), _) if number.is_finite() => Self::Double,
            (Value::Text(text), _) if column.extends_ascii && text.is_ascii() => Self::Ascii,
            (Value::Text(_) | Value::Json(_) | Value::Decimal(_) | Value::Document(_), _) => Self::Text,
            (Value::Binary(_), _) => Self::Bytes,
            _ => return None,
        })
    }
}
