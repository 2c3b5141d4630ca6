//! Which changes of a column's type lose no value.

use std::collections::HashSet;

use super::DataType;
use super::types::Family;

/// The most bytes that a character takes in any character set.
const WIDEST_CHARACTER: u64 = 4;
/// The character sets that have all of Unicode.
const UNICODE: [&str; 5] = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"];

/// A type, with the character set of its text.
pub type Typed<'a> = (&'a DataType, &'a str);

/// Whether each value stays as it is, and as it prints. `pads_chars` is the mode `PAD_CHAR_TO_FULL_LENGTH`.
pub fn keeps_every_value((old, old_charset): Typed, (new, new_charset): Typed, pads_chars: bool) -> bool {
    let keeps_bytes = old_charset == new_charset || (old_charset == "utf8mb3" && new_charset == "utf8mb4");
    let keeps_characters = keeps_bytes || (old_charset == "latin1" && new_charset == "utf8mb4");
    keeps_characters && ((old == new && keeps_bytes) || is_extended(old, new, keeps_bytes, pads_chars))
}

/// Whether the new type has a value for each of the old, though that may print otherwise. In doubt it says no.
pub fn widens((old, old_charset): Typed, (new, new_charset): Typed) -> bool {
    let is_unicode = UNICODE.contains(&new_charset) && old_charset != "binary";
    if old_charset != new_charset && !old_charset.is_empty() && !is_unicode {
        return false;
    }
    let keeps_bytes = old_charset == new_charset || (old_charset == "utf8mb3" && new_charset == "utf8mb4");
    let keeps_sign = old.unsigned || !new.unsigned;
    let [old_length, new_length] = [old, new].map(|one| one.length.unwrap_or(0));
    let [old_scale, new_scale] = [old, new].map(|one| one.scale.unwrap_or(0));
    let new_digits = new_length.saturating_sub(new_scale);
    let keeps_digits = new_scale >= old_scale && new_digits >= old_length.saturating_sub(old_scale);
    match (old.family(), new.family()) {
        _ if (old == new && keeps_bytes) || is_extended(old, new, keeps_bytes, false) => true,
        (Family::Decimal, Family::Decimal) => keeps_sign && keeps_digits,
        (Family::Integer { bytes }, Family::Decimal) => {
            let largest = u64::MAX >> (64 - 8 * bytes + u32::from(!old.unsigned));
            keeps_sign && new_digits > largest.ilog10()
        }
        (Family::Integer { bytes }, Family::Double) => keeps_sign && bytes <= 4 && new.length.is_none(),
        (Family::Float, Family::Float | Family::Double) | (Family::Double, Family::Double) => {
            keeps_sign && (new.length.is_none() || (old.length.is_some() && keeps_digits))
        }
        (Family::Date | Family::DateTime | Family::Timestamp, Family::DateTime)
        | (Family::Timestamp, Family::Timestamp)
        | (Family::Time, Family::Time) => new_length >= old_length,
        (Family::Enum, Family::Enum) | (Family::Set, Family::Set) => {
            let labels: HashSet<_> = new.labels.iter().collect();
            old.labels.iter().all(|label| labels.contains(label))
        }
        (Family::Enum, Family::Text) => {
            let longest = old.labels.iter().map(|label| label.chars().count() as u64).max().unwrap_or(0);
            new.length.map_or(capacity(&new.name, "text") >= Some(longest * WIDEST_CHARACTER), |length| {
                u64::from(length) >= longest
            })
        }
        (Family::Text, Family::Text) => {
            new.name == "longtext"
                || (new.name == "varchar"
                    && capacity(&old.name, "text").is_some_and(|bytes| bytes <= new_length.into()))
        }
        (Family::Binary, Family::Binary) if old.name == "binary" => {
            new_length >= old_length || capacity(&new.name, "blob").is_some()
        }
        (Family::Geometry, Family::Geometry) => new.name == "geometry",
        (Family::Json, Family::Text) => new.name == "longtext" && is_unicode,
        _ => false,
    }
}

/// Whether the new type is the old one with more room.
fn is_extended(old: &DataType, new: &DataType, keeps_bytes: bool, pads_chars: bool) -> bool {
    let keeps_sign = old.unsigned || !new.unsigned;
    if let Family::Integer { bytes } = old.family() {
        let needed = bytes + u32::from(old.unsigned && !new.unsigned);
        return keeps_sign && matches!(new.family(), Family::Integer { bytes } if bytes >= needed);
    }
    let [old_length, new_length] = [old, new].map(|one| u64::from(one.length.unwrap_or(0)));
    match (old.name.as_str(), new.name.as_str()) {
        ("decimal", "decimal") => keeps_sign && new_length >= old_length && new.scale == old.scale,
        ("enum", "enum") | ("set", "set") => new.labels.starts_with(&old.labels),
        ("char", _) if pads_chars => false,
        // A CHAR drops trailing blanks, and a BINARY adds zeros.
        ("char", "char") | ("char" | "varchar", "varchar") | ("varbinary", "varbinary") | ("bit", "bit") => {
            new_length >= old_length
        }
        ("char" | "varchar", to) => capacity(to, "text") >= Some(old_length * WIDEST_CHARACTER),
        ("varbinary", to) => capacity(to, "blob") >= Some(old_length),
        (from, to) => ["text", "blob"].iter().any(|kind| {
            let growth = if keeps_bytes { 1 } else { WIDEST_CHARACTER };
            capacity(from, kind).is_some_and(|bytes| capacity(to, kind) >= Some(bytes * growth))
        }),
    }
}

/// The most bytes of a type of this kind, which is `text` or `blob`.
fn capacity(data_type: &str, kind: &str) -> Option<u64> {
    let size = data_type.strip_suffix(kind)?;
    let length_bytes = ["tiny", "", "medium", "long"].iter().position(|prefix| *prefix == size)? + 1;
    Some((1 << (8 * length_bytes)) - 1)
}
