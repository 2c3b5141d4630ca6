//! MySQL's binary JSON. A number keeps its digits, and what JSON has no type for reads as it does in a SELECT.

use base64::{Engine, prelude::BASE64_STANDARD};
use ddlgate_change::{Document, json_string};

use super::{Result, decimal, temporal};
use crate::{Unreadable::Malformed, event::Bytes};

/// The server's own limit is 100.
pub(super) const DEEPEST: usize = 128;

mod kind {
    pub(crate) const SMALL_OBJECT: u8 = 0;
    pub(crate) const LARGE_OBJECT: u8 = 1;
    pub(crate) const SMALL_ARRAY: u8 = 2;
    pub(crate) const LARGE_ARRAY: u8 = 3;
    pub(crate) const LITERAL: u8 = 4;
    pub(crate) const INT16: u8 = 5;
    pub(crate) const UINT16: u8 = 6;
    pub(crate) const INT32: u8 = 7;
    pub(crate) const UINT32: u8 = 8;
    pub(crate) const INT64: u8 = 9;
    pub(crate) const UINT64: u8 = 10;
    pub const DOUBLE: u8 = 11;
    pub(crate) const STRING: u8 = 12;
    pub(crate) const OPAQUE: u8 = 15;
}

pub(super) fn decode(stored: &[u8]) -> Result<Document> {
    match stored {
        // What old rows hold in a NOT NULL column that was added later.
        [] => Ok(Document::Scalar("null".into())),
        [kind, value @ ..] => Decoder { unspent: value.len() }.value(*kind, Bytes(value), 0),
    }
}

/// Members are found by offsets. Damaged ones could share their bytes and so multiply them without end.
struct Decoder {
    unspent: usize,
}

impl Decoder {
    fn take<'a>(&mut self, from: &mut Bytes<'a>, count: usize) -> Result<&'a [u8]> {
        self.unspent = self.unspent.checked_sub(count).ok_or(Malformed)?;
        from.take(count)
    }

    fn value(&mut self, kind: u8, mut bytes: Bytes, depth: usize) -> Result<Document> {
        Ok(Document::Scalar(match kind {
            kind::SMALL_OBJECT | kind::LARGE_OBJECT | kind::SMALL_ARRAY | kind::LARGE_ARRAY if depth < DEEPEST => {
                return self.container(kind, bytes.0, depth);
            }
            kind::LITERAL => ["null", "true", "false"].get(usize::from(bytes.u8()?)).ok_or(Malformed)?.to_string(),
            kind::INT16 => (bytes.u16()? as i16).to_string(),
            kind::UINT16 => bytes.u16()?.to_string(),
            kind::INT32 => (bytes.u32()? as i32).to_string(),
            kind::UINT32 => bytes.u32()?.to_string(),
            kind::INT64 => (bytes.u64()? as i64).to_string(),
            kind::UINT64 => bytes.u64()?.to_string(),
            kind::DOUBLE => serde_json::Number::from_f64(f64::from_bits(bytes.u64()?)).ok_or(Malformed)?.to_string(),
            kind::STRING => json_string(&String::from_utf8_lossy(self.counted(&mut bytes)?)),
            kind::OPAQUE => opaque(bytes.u8()?, Bytes(self.counted(&mut bytes)?))?,
            _ => return Err(Malformed),
        }))
    }

    /// The length has seven bits in each byte, lowest first.
    fn counted<'a>(&mut self, bytes: &mut Bytes<'a>) -> Result<&'a [u8]> {
        let mut length = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = bytes.u8()?;
            length |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return self.take(bytes, length);
            }
        }
        Err(Malformed)
    }

    /// Its count and size, an entry for each key, an entry for each value, and then what the entries point to.
    fn container(&mut self, kind: u8, all: &[u8], depth: usize) -> Result<Document> {
        let width = if matches!(kind, kind::LARGE_OBJECT | kind::LARGE_ARRAY) { 4 } else { 2 };
        let is_object = matches!(kind, kind::SMALL_OBJECT | kind::LARGE_OBJECT);
        let mut head = Bytes(all);
        let (count, size) = (head.number(width)? as usize, head.number(width)? as usize);
        let at = |offset: u64| all.get(offset as usize..size).map(Bytes).ok_or(Malformed);
        let mut key_entries = Bytes(self.take(&mut head, if is_object { count * (width + 2) } else { 0 })?);
        let value_entries = self.take(&mut head, count * (width + 1))?;

        let (mut keys, mut values) = (Vec::new(), Vec::with_capacity(count));
        for mut entry in value_entries.chunks(width + 1).map(Bytes) {
            if is_object {
                let (mut key, length) = (at(key_entries.number(width)?)?, key_entries.u16()?);
                keys.push(String::from_utf8_lossy(self.take(&mut key, length.into())?).into_owned());
            }
            let kind = entry.u8()?;
            let is_inline = (kind::LITERAL..=if width == 4 { kind::UINT32 } else { kind::UINT16 }).contains(&kind);
            values.push(self.value(kind, if is_inline { entry } else { at(entry.number(width)?)? }, depth + 1)?);
        }
        Ok(if is_object { Document::Object(keys.into_iter().zip(values).collect()) } else { Document::Array(values) })
    }
}

/// A value of an SQL type, which is named by its code in a table map.
fn opaque(code: u8, mut bytes: Bytes) -> Result<String> {
    Ok(match code {
        246 => {
            let (precision, scale) = (bytes.u8()?, bytes.u8()?);
            let scale = Some(scale).filter(|scale| *scale <= precision).ok_or(Malformed)?;
            decimal::read(&mut bytes, precision.into(), scale.into())?
        }
        10 => json_string(temporal::date_time_in_json(&mut bytes)?.split(' ').next().unwrap_or_default()),
        11 => json_string(&temporal::time_in_json(&mut bytes)?),
        7 | 12 => json_string(&temporal::date_time_in_json(&mut bytes)?),
        253 => json_string(&String::from_utf8_lossy(bytes.0)),
        _ => {
            let lines: Vec<_> = bytes.0.chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
            json_string(&format!("base64:type{code}:{}", lines.join("\n")))
        }
    })
}
