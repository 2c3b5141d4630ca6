//! Which changes of a column's type leave each value as it is, and as it prints.

use ddlgate_sql::Session;

use crate::schema::Column;

/// The most bytes that a character takes in any character set.
const WIDEST_CHARACTER: u64 = 4;

pub(super) fn holds_every_value(old: &Column, new: &Column, session: &Session) -> bool {
    let keeps_bytes = old.charset == new.charset || (old.charset == "utf8mb3" && new.charset == "utf8mb4");
    let keeps_characters = keeps_bytes || (old.charset == "latin1" && new.charset == "utf8mb4");
    if old.json != new.json || !keeps_characters {
        return false;
    }
    if old.r#type == new.r#type && keeps_bytes {
        return true;
    }
    let keeps_sign = old.unsigned || !new.unsigned;
    let [old_length, new_length] = [old, new].map(|column| u64::from(column.length()));
    match (old.data_type.as_str(), new.data_type.as_str()) {
        (from, to) if integer_bytes(from).is_some() => {
            let needs_a_sign_bit = old.unsigned && !new.unsigned;
            keeps_sign && integer_bytes(to) >= integer_bytes(from).map(|bytes| bytes + u8::from(needs_a_sign_bit))
        }
        ("decimal", "decimal") => keeps_sign && new_length >= old_length && new.scale == old.scale,
        ("enum", "enum") | ("set", "set") => new.labels.starts_with(&old.labels),
        ("char", _) if session.has_mode("PAD_CHAR_TO_FULL_LENGTH") => false,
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

fn integer_bytes(data_type: &str) -> Option<u8> {
    let sizes = [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
    sizes.into_iter().find(|(name, _)| *name == data_type).map(|(_, bytes)| bytes)
}

/// The most bytes of a type of this kind, which is `text` or `blob`.
fn capacity(data_type: &str, kind: &str) -> Option<u64> {
    let size = data_type.strip_suffix(kind)?;
    let length_bytes = ["tiny", "", "medium", "long"].iter().position(|prefix| *prefix == size)? + 1;
    Some((1 << (8 * length_bytes)) - 1)
}
