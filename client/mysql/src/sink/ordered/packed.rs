//! The rows of a batch, packed into a few buffers.
//!
//! A batch is filled on one thread and written on another. With an allocation for each row and string, freeing them there
//! would take longer than decoding them.

use std::{borrow::Cow, ops::Range};

use ddlgate_change::Value;

/// A longer string keeps its own allocation, so that no buffer is copied whole as it grows.
const LONGEST_PACKED: usize = 4 << 10;

#[derive(Default)]
pub(super) struct PackedRows {
    cells: Vec<Cell>,
    text: String,
    bytes: Vec<u8>,
}

/// Where a row's values are among all those of its [`PackedRows`].
pub(super) type Cells = Range<usize>;

/// A string is its start and its length in one of the buffers.
enum Cell {
    Absent,
    Null,
    Signed(i64),
    Unsigned(u64),
    Float(f32),
    Double(f64),
    Decimal(usize, u16),
    Text(usize, u16),
    Binary(usize, u16),
    Other(Box<Value<'static>>),
}

impl PackedRows {
    pub fn push<'v>(&mut self, row: impl IntoIterator<Item = Option<Value<'v>>>) -> Cells {
        let (Self { cells, text, bytes }, is_short) = (self, |length| length <= LONGEST_PACKED);
        let start = cells.len();
        let mut pack = |own: &str| {
            text.push_str(own);
            (text.len() - own.len(), own.len() as u16)
        };
        cells.extend(row.into_iter().map(|value| match value {
            None => Cell::Absent,
            Some(Value::Null) => Cell::Null,
            Some(Value::Signed(number)) => Cell::Signed(number),
            Some(Value::Unsigned(number)) => Cell::Unsigned(number),
            Some(Value::Float(number)) => Cell::Float(number),
            Some(Value::Double(number)) => Cell::Double(number),
            Some(Value::Decimal(digits)) if is_short(digits.len()) => {
                let (start, length) = pack(&digits);
                Cell::Decimal(start, length)
            }
            Some(Value::Text(own)) if is_short(own.len()) => {
                let (start, length) = pack(&own);
                Cell::Text(start, length)
            }
            Some(Value::Binary(own)) if is_short(own.len()) => {
                bytes.extend_from_slice(&own);
                Cell::Binary(bytes.len() - own.len(), own.len() as u16)
            }
            Some(other) => Cell::Other(Box::new(other.into_owned())),
        }));
        start..cells.len()
    }

    pub fn row(&self, cells: Cells) -> impl Iterator<Item = Option<Value<'_>>> {
        let text = |start: usize, length: u16| Cow::Borrowed(&self.text[start..start + usize::from(length)]);
        self.cells[cells].iter().map(move |cell| {
            Some(match *cell {
                Cell::Absent => return None,
                Cell::Null => Value::Null,
                Cell::Signed(number) => Value::Signed(number),
                Cell::Unsigned(number) => Value::Unsigned(number),
                Cell::Float(number) => Value::Float(number),
                Cell::Double(number) => Value::Double(number),
                Cell::Decimal(start, length) => Value::Decimal(text(start, length)),
                Cell::Text(start, length) => Value::Text(text(start, length)),
                Cell::Binary(start, length) => Value::Binary(self.bytes[start..start + usize::from(length)].into()),
                Cell::Other(ref value) => value.borrowed(),
            })
        })
    }

    /// The values of all rows, one row after another.
    pub fn unpack(&self) -> Vec<Option<Value<'_>>> {
        self.row(0..self.cells.len()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_comes_back_as_it_went_in() {
        let long = "é".repeat(LONGEST_PACKED);
        let rows = [
            vec![None, Some(Value::Null), Some(Value::Signed(-1)), Some(Value::Unsigned(u64::MAX))],
            vec![],
            vec![Some(Value::Text("é".into())), Some(Value::Text("".into())), Some(Value::Decimal("-0.50".into()))],
            vec![Some(Value::Binary(b"\xFF\0".into())), Some(Value::Float(0.1)), Some(Value::Double(0.1))],
            vec![Some(Value::Text(long.as_str().into())), Some(Value::Binary(long.as_bytes().into()))],
            vec![Some(Value::Json("{}".into())), Some(Value::Set(vec!["a".into()])), Some(Value::Text("z".into()))],
        ];
        let mut packed = PackedRows::default();
        let places = rows.clone().map(|row| packed.push(row));
        let values = packed.unpack();
        assert_eq!(places.map(|cells| values[cells].to_vec()), rows);
    }
}
