//! One value of a row.

use std::{
    borrow::Cow,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ddlgate_change::{Image, Value};
use ddlgate_mysql::charsets::CharsetDecoder;

use super::{Result, decimal, geometry, json, json_edit, table_map::Stored, temporal};
use crate::{
    Unreadable::{InvalidText, Malformed, UnknownMember},
    event::Bytes,
};

pub(super) struct Format {
    pub stored: Stored,
    pub meaning: Meaning,
}

/// What the schema adds to how a column is stored.
pub(super) enum Meaning {
    /// Nothing: an integer has no sign, and a string is binary.
    Plain,
    Signed,
    /// Of a second.
    Digits(u32),
    YearOfCentury,
    Members(Arc<[String]>),
    /// The number of an ENUM or SET, or the bytes of a geometry or a vector.
    AsStored,
    /// Text if its bytes are the same in UTF-8, and else those bytes.
    StoredText(Arc<CharsetDecoder>),
    Text {
        decoder: Arc<CharsetDecoder>,
        is_json: bool,
    },
    Uuid,
    Inet4,
    Inet6,
    Vector,
}

/// As many bytes as the longest value of a fixed size has, and all zero but the first.
const fn zeros_after(first: u8) -> [u8; 32] {
    let mut bytes = [0; 32];
    bytes[0] = first;
    bytes
}

impl Format {
    /// What a server stores for a missing value: 0, an empty string, a zero date, or an ENUM's first member.
    pub fn zero(&self) -> Option<Value<'_>> {
        let stored: &'static [u8; 32] = match self.stored {
            Stored::Decimal { .. } | Stored::Time { digits: Some(_) } | Stored::DateTime { digits: Some(_) } => {
                &const { zeros_after(0x80) }
            }
            Stored::Time { digits: None } if matches!(self.meaning, Meaning::Digits(1..)) => return None,
            Stored::Enum { .. } => &const { zeros_after(1) },
            _ => &[0; 32],
        };
        self.read(&mut Bytes(stored)).ok()
    }

    /// Adds the next value to an image. The commonest kinds are built in their place there, since moving a value that has
    /// just been built stalls the processor for longer than reading it took.
    #[inline]
    pub fn read_onto<'a>(&'a self, row: &mut Bytes<'a>, image: &mut Image<'a>) -> Result<()> {
        match (self.stored, &self.meaning) {
            (Stored::Integer { bytes }, Meaning::Signed) => put(image, signed(row, bytes)?, Value::Signed),
            (Stored::Integer { bytes }, _) => put(image, row.number(bytes)?, Value::Unsigned),
            (
                Stored::VarChar { bytes, compressed: false },
                Meaning::Text { decoder, is_json: false } | Meaning::StoredText(decoder),
            ) => {
                let bytes = counted(row, length_bytes(bytes))?;
                match decoder.plain(bytes) {
                    Some(text) => put(image, text, |text| Value::Text(text.into())),
                    None => image.push(Some(self.meaning.interpret(bytes.into())?)),
                }
            }
            _ => image.push(Some(self.read(row)?)),
        }
        Ok(())
    }

    pub fn read<'a>(&'a self, row: &mut Bytes<'a>) -> Result<Value<'a>> {
        let declared = if let Meaning::Digits(digits) = self.meaning { digits } else { 0 };
        let members = if let Meaning::Members(members) = &self.meaning { &members[..] } else { &[] };
        let text = |text: String| Value::Text(text.into());
        Ok(match self.stored {
            Stored::Integer { bytes } if matches!(self.meaning, Meaning::Signed) => Value::Signed(signed(row, bytes)?),
            Stored::Integer { bytes } => Value::Unsigned(row.number(bytes)?),
            Stored::Float => Value::Float(f32::from_bits(row.u32()?)),
            Stored::Double => Value::Double(f64::from_bits(row.u64()?)),
            Stored::Decimal { precision, scale } => Value::Decimal(decimal::read(row, precision, scale)?.into()),
            Stored::Bit { bits } => Value::Unsigned(row.big_endian(bits.div_ceil(8))?),
            Stored::Year if matches!(self.meaning, Meaning::YearOfCentury) => Value::Unsigned(row.number(1)? % 100),
            Stored::Year => Value::Unsigned(row.number(1).map(|year| if year == 0 { 0 } else { 1900 + year })?),
            Stored::Date => text(temporal::date(row)?),
            Stored::Time { digits: Some(digits) } => text(temporal::time(row, digits)?),
            Stored::Time { digits: None } => text(temporal::old_time(row, declared)?),
            Stored::DateTime { digits: Some(digits) } => text(temporal::date_time(row, digits)?),
            Stored::DateTime { digits: None } => text(temporal::old_date_time(row, declared)?),
            Stored::Timestamp { digits: Some(digits) } => text(temporal::timestamp(row, digits)?),
            Stored::Timestamp { digits: None } => text(temporal::old_timestamp(row, declared)?),
            Stored::Enum { bytes } | Stored::Set { bytes } if matches!(self.meaning, Meaning::AsStored) => {
                Value::Unsigned(row.number(bytes)?)
            }
            Stored::Enum { bytes } => member(members, row.number(bytes)?)?,
            Stored::Set { bytes } => chosen_members(members, row.number(bytes)?)?,
            Stored::Char { bytes } => {
                let mut value = string(row, length_bytes(bytes), false)?;
                // The log drops the padding. A SELECT drops it too, but only from text.
                if !matches!(self.meaning, Meaning::Text { .. } | Meaning::StoredText(_)) && value.len() < bytes {
                    value.to_mut().resize(bytes, 0);
                }
                self.meaning.interpret(value)?
            }
            Stored::VarChar { bytes, compressed } => {
                self.meaning.interpret(string(row, length_bytes(bytes + usize::from(compressed)), compressed)?)?
            }
            Stored::Blob { length_bytes, compressed } => {
                self.meaning.interpret(string(row, length_bytes, compressed)?)?
            }
            Stored::Geometry { length_bytes } if matches!(self.meaning, Meaning::AsStored) => {
                Value::Binary(string(row, length_bytes, false)?)
            }
            Stored::Geometry { length_bytes } => text(geometry::to_text(&string(row, length_bytes, false)?)?),
            Stored::Json { length_bytes } => Value::Document(json::decode(&string(row, length_bytes, false)?)?),
            Stored::Vector { length_bytes } => self.meaning.interpret(string(row, length_bytes, false)?)?,
        })
    }
}

impl Meaning {
    /// The value of a string's bytes.
    pub fn interpret<'a>(&self, bytes: Cow<'a, [u8]>) -> Result<Value<'a>> {
        let sixteen = || <[u8; 16]>::try_from(&*bytes).map_err(|_| Malformed);
        Ok(match self {
            Meaning::StoredText(decoder) => decoder.unchanged(bytes).map_or_else(Value::Binary, Value::Text),
            Meaning::Text { decoder, is_json: false } => Value::Text(decoder.decode_valid(bytes).ok_or(InvalidText)?),
            Meaning::Text { decoder, is_json: true } => Value::Json(decoder.decode_valid(bytes).ok_or(InvalidText)?),
            Meaning::Uuid => Value::Text(uuid::Uuid::from_bytes(sixteen()?).to_string().into()),
            Meaning::Inet4 => Value::Text(Ipv4Addr::from(Bytes(&bytes).big_endian(4)? as u32).to_string().into()),
            Meaning::Inet6 => Value::Text(inet6(sixteen()?.into()).into()),
            Meaning::Vector => match bytes.as_chunks() {
                (numbers, []) => Value::Vector(numbers.iter().copied().map(f32::from_le_bytes).collect()),
                _ => return Err(Malformed),
            },
            _ => Value::Binary(bytes),
        })
    }
}

/// Outside strict mode, what is no member of an ENUM is stored as 0 and reads as empty.
pub(super) fn member(members: &[String], number: u64) -> Result<Value<'_>> {
    Ok(Value::Text(match (number as usize).checked_sub(1) {
        Some(index) => members.get(index).ok_or(UnknownMember)?.into(),
        None => "".into(),
    }))
}

pub(super) fn chosen_members(members: &[String], bits: u64) -> Result<Value<'_>> {
    let chosen = (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| members.get(bit).map(Cow::from));
    Ok(Value::Set(chosen.collect::<Option<_>>().ok_or(UnknownMember)?))
}

/// Reads a partial update of a JSON column, and applies it to the value before. `None` if that is unknown and stays.
pub(super) fn read_edited<'a>(row: &mut Bytes, before: Option<&Value>) -> Result<Option<Value<'a>>> {
    let edits = json_edit::decode_all(Bytes(&string(row, 4, false)?))?;
    match before {
        Some(Value::Document(before)) => {
            let mut document = before.clone();
            edits.into_iter().try_for_each(|edit| json_edit::apply(edit, &mut document))?;
            Ok(Some(Value::Document(document)))
        }
        Some(_) => Err(Malformed),
        None => Ok((!edits.is_empty()).then_some(Value::Edits(edits))),
    }
}

/// Unlike `push`, it makes the value only once there is room, and so in its place.
#[inline]
fn put<'a, T>(image: &mut Image<'a>, content: T, value: impl FnOnce(T) -> Value<'a>) {
    image.extend(std::iter::once_with(|| Some(value(content))));
}

fn signed(row: &mut Bytes, bytes: usize) -> Result<i64> {
    let unused = 64 - 8 * bytes;
    Ok((row.number(bytes)? << unused) as i64 >> unused)
}

/// How many bytes hold the length of a CHAR or VARCHAR that may have so many.
fn length_bytes(most: usize) -> usize {
    if most < 256 { 1 } else { 2 }
}

#[inline]
fn counted<'a>(row: &mut Bytes<'a>, length_bytes: usize) -> Result<&'a [u8]> {
    let length = row.number(length_bytes)?;
    row.take(length as usize)
}

fn string<'a>(row: &mut Bytes<'a>, length_bytes: usize, compressed: bool) -> Result<Cow<'a, [u8]>> {
    Ok(match counted(row, length_bytes)? {
        // Too short to gain from compression.
        [0, plain @ ..] if compressed => plain.into(),
        packed @ [_, ..] if compressed => Bytes(packed).inflate()?.into(),
        plain => plain.into(),
    })
}

/// MariaDB departs from RFC 5952 in two ways.
fn inet6(address: Ipv6Addr) -> String {
    match (address.segments(), address.to_ipv4(), address.to_string()) {
        ([0, 0, 0, 0, 0, 0, 1..=u16::MAX, _], Some(compatible), _) => format!("::{compatible}"),
        (segments, _, standard) => match segments.iter().position(|segment| *segment == 0) {
            Some(lone_zero) if !standard.contains("::") => {
                let groups: Vec<_> = standard.split(':').collect();
                format!("{}::{}", groups[..lone_zero].join(":"), groups[lone_zero + 1..].join(":"))
            }
            _ => standard,
        },
    }
}
