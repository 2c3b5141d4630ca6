//! The length of keys, on which their prefixes and MariaDB's hidden hashes depend.

use super::indexes::Columns;
use super::{Storage, fold};
use crate::Dialect;
use crate::parser::definition::Why;
use crate::schema::context::Context;
use crate::schema::types::Family;
use crate::schema::{DataType, Index, IndexKind, IndexPart, Options, charset};

/// A unique key that is too long for the engine is hashed, and a plain one is cut to a prefix.
pub(super) fn fit(index: &mut Index, columns: &Columns, options: &Options, context: &Context) -> Result<(), Why> {
    let storage = Storage::of(options);
    let (limit, part_limit) = (storage.longest_key(), storage.longest_key_part());
    let hashes = index.kind == IndexKind::Unique && context.since(Dialect::MariaDb, 100_400);
    index.hashed &= hashes && storage.engine != "memory";
    let makes_spatial = context.since(Dialect::MySql, 80_000);
    // The length of the key if unknown character sets are the narrowest, and if they are the widest.
    let mut totals = [0_u64; 2];
    for part in &mut index.parts {
        let IndexPart::Column { name, prefix_length } = part else { continue };
        let Some(draft) = columns.get(&fold(name)) else { continue };
        let (data_type, charset) = (&draft.column.data_type, &draft.column.collation.charset);
        if data_type.family() == Family::Geometry && index.kind == IndexKind::Plain && makes_spatial {
            index.kind = IndexKind::Spatial;
        }
        // An ordered key takes a whole POINT, and shows its size as a prefix.
        if data_type.name == "point" && index.kind != IndexKind::Spatial {
            *prefix_length = u32::try_from(units(data_type)).ok();
        }
        let is_text = data_type.family() == Family::Text;
        let width = if is_text { charset::width(charset).map(u64::from) } else { Some(1) };
        let mut length = prefix_length.map_or_else(|| units(data_type), u64::from);
        if hashes && data_type.family() == Family::Geometry && length > limit {
            // MariaDB hashes the whole value and notes this length, which its next ALTER takes for a prefix.
            *prefix_length = Some(8);
        }
        let is_plain = index.kind == IndexKind::Plain;
        if let Some(width) = width.filter(|_| data_type.is_string() && (is_plain || prefix_length.is_some())) {
            // MariaDB takes the capacity of a TEXT for characters here.
            let capacity = data_type.capacity().map(|bytes| if context.is_mariadb() { bytes } else { bytes / width });
            let longest = capacity.unwrap_or(u64::MAX).min(if is_plain { part_limit / width } else { u64::MAX });
            if length > longest {
                (length, *prefix_length) = (longest, u32::try_from(longest).ok());
            }
        }
        totals = [totals[0] + length * width.unwrap_or(1), totals[1] + length * width.unwrap_or(4)];
    }
    if hashes && !index.hashed {
        (totals[0] > limit || totals[1] <= limit).then_some(()).ok_or_else(charset::unknown_charset)?;
        index.hashed = totals[0] > limit;
    }
    Ok(())
}

/// The characters or bytes that a whole column takes in a key.
pub(crate) fn units(data_type: &DataType) -> u64 {
    let length = u64::from(data_type.length.unwrap_or(0));
    let packed = |digits: u64| digits / 9 * 4 + (digits % 9).div_ceil(2);
    match data_type.family() {
        Family::Text | Family::Binary if data_type.capacity().is_none() => length,
        Family::Geometry if data_type.name == "point" => 25,
        Family::Text | Family::Binary | Family::Json | Family::Geometry | Family::Vector => u32::MAX.into(),
        Family::Integer { bytes } => bytes.into(),
        Family::Decimal => {
            let scale = u64::from(data_type.scale.unwrap_or(0));
            packed(length - scale) + packed(scale)
        }
        Family::Float | Family::Inet4 => 4,
        Family::Double => 8,
        Family::Bit => length.div_ceil(8),
        Family::Year => 1,
        Family::Date => 3,
        Family::Time => 3 + length.div_ceil(2),
        Family::Timestamp => 4 + length.div_ceil(2),
        Family::DateTime => 5 + length.div_ceil(2),
        Family::Enum => 1 + u64::from(data_type.labels.len() > 255),
        Family::Set if data_type.labels.len() > 32 => 8,
        Family::Set => data_type.labels.len().div_ceil(8) as u64,
        Family::Uuid | Family::Inet6 => 16,
    }
}
