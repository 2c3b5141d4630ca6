//! From a type as it is written to the type that the server stores.

use smol_str::SmolStr;

use super::context::Context;
use super::{Collation, DataType, charset, value};
use crate::Dialect;
use crate::parser::definition::{Encoding, TypeSpec, Why};

/// Types that hold the same sort of value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Integer { bytes: u32 },
    Decimal,
    Float,
    Double,
    Bit,
    Year,
    Date,
    Time,
    DateTime,
    Timestamp,
    Text,
    Binary,
    Enum,
    Set,
    Json,
    Uuid,
    Inet4,
    Inet6,
    Vector,
    Geometry,
}

/// Each with its binary twin and the most bytes that it holds.
const LARGE_OBJECTS: [(&str, &str, u64); 4] = [
    ("tinytext", "tinyblob", 0xff),
    ("text", "blob", 0xffff),
    ("mediumtext", "mediumblob", 0xff_ffff),
    ("longtext", "longblob", 0xffff_ffff),
];

impl DataType {
    pub(crate) fn family(&self) -> Family {
        match self.name.as_str() {
            "tinyint" => Family::Integer { bytes: 1 },
            "smallint" => Family::Integer { bytes: 2 },
            "mediumint" => Family::Integer { bytes: 3 },
            "int" => Family::Integer { bytes: 4 },
            "bigint" => Family::Integer { bytes: 8 },
            "decimal" => Family::Decimal,
            "float" => Family::Float,
            "double" => Family::Double,
            "bit" => Family::Bit,
            "year" => Family::Year,
            "date" => Family::Date,
            "time" => Family::Time,
            "datetime" => Family::DateTime,
            "timestamp" => Family::Timestamp,
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "xmltype" => Family::Text,
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Family::Binary,
            "enum" => Family::Enum,
            "set" => Family::Set,
            "json" => Family::Json,
            "uuid" => Family::Uuid,
            "inet4" => Family::Inet4,
            "inet6" => Family::Inet6,
            "vector" => Family::Vector,
            _ => Family::Geometry,
        }
    }

    pub(crate) fn has_charset(&self) -> bool {
        matches!(self.family(), Family::Text | Family::Enum | Family::Set)
    }

    pub(crate) fn is_string(&self) -> bool {
        matches!(self.family(), Family::Text | Family::Binary)
    }

    /// The most bytes that a TEXT or BLOB holds.
    pub(crate) fn capacity(&self) -> Option<u64> {
        LARGE_OBJECTS.iter().find(|&&(text, blob, _)| self.name == text || self.name == blob).map(|&(.., bytes)| bytes)
    }
}

/// `converted` is the target of CONVERT TO in the same statement, which overrides what the column says.
pub(crate) fn resolve(
    spec: &TypeSpec,
    table: &Collation,
    converted: Option<&Collation>,
    context: &Context,
) -> Result<(DataType, Collation), Why> {
    let mut data_type = spec.data_type.clone();
    let mut collation = Collation::default();
    if data_type.name == "json" && context.is_mariadb() {
        data_type.name = "longtext".into();
        let binary = Encoding { charset: Some("utf8mb4".into()), binary: true, ..Encoding::default() };
        collation =
            charset::resolve(if spec.encoding.collation.is_some() { &spec.encoding } else { &binary }, table, context)?;
    } else if data_type.has_charset() {
        collation = charset::resolve(&spec.encoding, table, context)?;
    }
    if let Some(converted) = converted.filter(|_| data_type.has_charset()) {
        let says_binary = collation.charset == "binary" && spec.encoding != Encoding::default();
        // These name a collation of whatever character set the column gets.
        let is_relative = spec.encoding.charset.is_none()
            && (spec.encoding.collation.as_deref() == Some("default")
                || (spec.encoding.binary && context.since(Dialect::MariaDb, 100_900)));
        collation = match (says_binary, is_relative) {
            (true, _) => collation,
            (_, true) => charset::resolve(&spec.encoding, converted, context)?,
            _ => converted.clone(),
        };
    }
    for label in &spec.labels {
        let label = value::label(label, &collation.charset, context).ok_or("a label cannot be decoded")?;
        data_type.labels.push(if collation.charset == "binary" { &label } else { label.trim_end_matches(' ') }.into());
    }
    fill_in_lengths(&mut data_type, context)
        .ok_or(Why::Impossible("a column's type has a length that no server allows"))?;
    fit_string(&mut data_type, &mut collation, context)?;
    Ok((data_type, collation))
}

/// What CONVERT TO makes of a column that has a character set. A TEXT grows, to hold as many characters as before.
pub(super) fn convert(
    old: &DataType,
    old_collation: &Collation,
    target: &Collation,
    context: &Context,
) -> Result<(DataType, Collation), Why> {
    let (mut data_type, mut collation) = (old.clone(), target.clone());
    if let Some(capacity) = old.capacity().filter(|_| !context.is_tidb() && old_collation.charset != target.charset) {
        data_type.name = charset::by_width(&old_collation.charset, |old_width| {
            charset::by_width(&target.charset, |width| large_object(capacity / old_width * width, false))
        })??;
    }
    for label in &mut data_type.labels {
        let reread = charset::reread(label, &old_collation.charset, &target.charset, context);
        *label = reread.ok_or("CONVERT TO has garbled the labels of an ENUM or a SET")?;
    }
    fit_string(&mut data_type, &mut collation, context)?;
    Ok((data_type, collation))
}

pub(crate) fn large_object(bytes: u64, binary: bool) -> SmolStr {
    let (text, blob, _) = *LARGE_OBJECTS.iter().find(|&&(.., most)| bytes <= most).unwrap_or(&LARGE_OBJECTS[3]);
    if binary { blob } else { text }.into()
}

/// Picks the size of `TEXT(n)` and of a VARCHAR that is too long, and makes binary text a binary type.
fn fit_string(data_type: &mut DataType, collation: &mut Collation, context: &Context) -> Result<(), Why> {
    if !data_type.is_string() {
        return Ok(());
    }
    let binary = data_type.family() == Family::Binary;
    let longest_varchar = if context.is_mariadb() { 65_532 } else { 65_535 };
    let length = u64::from(data_type.length.unwrap_or(0));
    let resized = charset::by_width(if binary { "binary" } else { &collation.charset }, |width| {
        let resizes = match data_type.name.as_str() {
            "text" | "blob" => length > 0 || (data_type.length.is_some() && context.since(Dialect::MySql, 80_000)),
            "varchar" | "varbinary" => length * width > longest_varchar,
            _ => false,
        };
        resizes.then(|| large_object(length * width, binary))
    })?;
    data_type.name = resized.unwrap_or_else(|| data_type.name.clone());
    if data_type.capacity().is_some() {
        data_type.length = None;
    }
    if collation.charset == "binary" {
        data_type.name = data_type.name.replace("char", "binary").replace("text", "blob").into();
        *collation = Collation::default();
    }
    Ok(())
}

/// None if a length is out of range.
fn fill_in_lengths(data_type: &mut DataType, context: &Context) -> Option<()> {
    let (length, scale) = (data_type.length, data_type.scale);
    let given = length.filter(|&length| length > 0);
    let shows_widths = !context.since(Dialect::MySql, 80_019) && !context.since(Dialect::TiDb, 80_500);
    let family = data_type.family();
    (data_type.length, data_type.scale) = match family {
        Family::Integer { bytes } => {
            let boolean = bytes == 1 && length == Some(1) && !data_type.unsigned;
            let digits = [3, 5, 8, 10, 0, 0, 0, 20][bytes as usize - 1];
            let width = given.unwrap_or(digits + u32::from(!data_type.unsigned && bytes < 8));
            (Some(width).filter(|_| shows_widths || boolean || data_type.zerofill), None)
        }
        Family::Decimal => (given.or(Some(10)), scale.or(Some(0))),
        Family::Float | Family::Double if scale.is_none() => {
            if length.is_some_and(|bits| bits > 24) {
                data_type.name = "double".into();
            }
            (None, None)
        }
        Family::Float | Family::Double => (given, scale.filter(|_| given.is_some() || scale != Some(0))),
        Family::Bit => (given.or(Some(1)), None),
        Family::Year if length == Some(2) && context.is_mariadb() => (length, None),
        Family::Year => (shows_widths.then_some(4), None),
        Family::Time | Family::DateTime | Family::Timestamp => (given, None),
        Family::Text | Family::Binary if matches!(&*data_type.name, "char" | "binary") => (length.or(Some(1)), None),
        Family::Vector if context.dialect == Dialect::MySql => (length.or(Some(2048)), None),
        Family::Text | Family::Binary | Family::Vector => (length, None),
        _ => (None, None),
    };
    if !matches!(family, Family::Integer { .. } | Family::Decimal | Family::Float | Family::Double) {
        (data_type.unsigned, data_type.zerofill) = (false, false);
    }
    let longest = match family {
        Family::Bit => 64,
        Family::Time | Family::DateTime | Family::Timestamp => 6,
        Family::Text | Family::Binary | Family::Vector if !matches!(&*data_type.name, "char" | "binary") => u32::MAX,
        _ => 255,
    };
    let labels_fit = family != Family::Set || data_type.labels.len() <= 64;
    let has_length = data_type.length.is_some() || !data_type.name.starts_with("var");
    let length = data_type.length.unwrap_or(0);
    (length <= longest && data_type.scale.unwrap_or(0) <= length && labels_fit && has_length).then_some(())
}
