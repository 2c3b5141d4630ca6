//! Values in text, binary, ENUM, SET and JSON columns.

use bigdecimal::ToPrimitive;

use super::{Datum, number};
use crate::schema::{Column, DataType, charset};

/// The servers put a question mark for each character that the character set lacks.
pub(super) fn within_charset(text: String, charset: &str) -> Option<String> {
    if charset.is_empty() || charset::encode(charset, &text).is_some() {
        return Some(text);
    }
    let stored = |letter: char| match charset::encode(charset, letter.encode_utf8(&mut [0; 4])) {
        Some(_) => Some(letter),
        None => charset::lacks_for_sure(charset, letter).then_some('?'),
    };
    text.chars().map(stored).collect()
}

/// `room` is the column's length. A double is printed with fewer digits if it does not fit.
fn printed(datum: Datum, charset: &str, room: Option<u32>) -> Option<String> {
    match datum {
        Datum::Exact(number) => Some(number.to_plain_string()),
        Datum::Double(number) => {
            Some(number::general(number)).filter(|text| room.is_none_or(|room| text.len() <= room as usize))
        }
        Datum::Text { text, .. } => within_charset(text, charset),
        Datum::Bytes { bytes, .. } => charset::decode(charset, &bytes),
        Datum::Moment(moment) => Some(moment.to_string()),
    }
}

pub(super) fn text(datum: Datum, column: &Column) -> Option<String> {
    let (data_type, charset) = (&column.data_type, &column.collation.charset);
    let mut text = printed(datum, charset, data_type.length)?;
    if let Some((end, _)) = data_type.length.and_then(|length| text.char_indices().nth(length as usize)) {
        text.truncate(end);
    }
    if data_type.name == "char" {
        text.truncate(text.trim_end_matches(' ').len());
    }
    let fits = |capacity| {
        let bytes = charset::encode(charset, &text).map_or(text.len() * 4, |bytes| bytes.len());
        bytes as u64 <= capacity
    };
    data_type.capacity().is_none_or(fits).then_some(text)
}

pub(super) fn binary(datum: Datum, data_type: &DataType) -> Option<Vec<u8>> {
    let mut bytes = match datum {
        Datum::Bytes { bytes, .. } => bytes,
        Datum::Text { text, charset } => charset::encode(&charset, &text)?,
        _ => printed(datum, "binary", data_type.length)?.into_bytes(),
    };
    let room = usize::try_from(data_type.capacity().or(data_type.length.map(u64::from))?).ok()?;
    bytes.resize(if data_type.name == "binary" { room } else { room.min(bytes.len()) }, 0);
    Some(bytes)
}

/// The outer None: the answer depends on the collation's weights.
fn position(label: &str, column: &Column) -> Option<Option<usize>> {
    let (labels, collation) = (&column.data_type.labels, &column.collation.name);
    let exact = labels.iter().position(|known| known == label);
    if collation == "binary" || collation.ends_with("_bin") || collation.contains("_cs") {
        return Some(exact);
    }
    let lower = label.to_lowercase();
    let found = labels.iter().position(|known| known.to_lowercase() == lower);
    let plain = || label.is_ascii() && labels.iter().all(|known| known.is_ascii());
    (found.is_some() || plain()).then_some(found)
}

/// In these character sets the servers take a number for a label, and digits for no number.
fn is_wide(column: &Column) -> bool {
    charset::unit_bytes(&column.collation.charset) > 1
}

fn member_text(datum: Datum, column: &Column) -> Option<String> {
    let text = printed(datum, &column.collation.charset, None)?;
    Some(if column.collation.charset == "binary" { text } else { text.trim_end_matches(' ').into() })
}

pub(super) fn enum_member(datum: Datum, column: &Column) -> Option<String> {
    let index = match datum {
        Datum::Exact(_) if is_wide(column) => return None,
        Datum::Exact(number) => number.to_usize().filter(|_| number.is_integer())?,
        Datum::Double(_) => return None,
        _ => {
            let text = member_text(datum, column)?;
            match position(&text, column)? {
                Some(position) => position + 1,
                None if is_wide(column) => return None,
                None if text.len() < 6 => text.trim_start().parse().unwrap_or(0),
                None => 0,
            }
        }
    };
    Some(index.checked_sub(1).and_then(|at| column.data_type.labels.get(at)).map_or("", |label| label).into())
}

pub(super) fn set_members(datum: Datum, column: &Column) -> Option<String> {
    let labels = &column.data_type.labels;
    let fits = |mask: &u64| mask.checked_shr(labels.len() as u32).unwrap_or(0) == 0;
    let mask = match datum {
        Datum::Exact(_) if is_wide(column) => return None,
        Datum::Exact(number) => number.to_u64().filter(|mask| number.is_integer() && fits(mask))?,
        Datum::Double(_) => return None,
        _ => {
            let text = member_text(datum, column)?;
            let mut mask = 0_u64;
            for (count, label) in text.split(',').filter(|_| !text.is_empty()).enumerate() {
                (count < 256).then_some(())?;
                mask |= position(label, column)?.map_or(0, |position| 1 << position);
            }
            if mask == 0 { text.trim_start().parse().ok().filter(fits).unwrap_or(0) } else { mask }
        }
    };
    let members = labels.iter().enumerate().filter(|(position, _)| mask >> position & 1 == 1);
    Some(members.map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(","))
}

/// The server stores a document in a form of its own, so only those that it cannot print otherwise are known.
pub(super) fn json(datum: Datum) -> Option<String> {
    let Datum::Text { text, .. } = datum else { return None };
    ["{}", "[]", "null", "true", "false", "\"\"", "0"].contains(&text.trim()).then(|| text.trim().into())
}
