//! Reads SQL scripts, such as dumps.

mod split;

pub use split::{Piece, Script};

pub use crate::parser::script::{Assigned, Command, command, completed};
use crate::{Dialect, Session, session::Syntax};

/// A CREATE TABLE as MariaDB prints it, where the default or a label of a binary column is raw bytes. Such a literal
/// becomes `x'…'`. None if anything else is not UTF-8.
pub fn text_with_hex_literals(mut sql: &[u8]) -> Option<String> {
    if let Ok(text) = str::from_utf8(sql) {
        return Some(text.into());
    }
    let syntax = Syntax::of(&Session { dialect: Dialect::MariaDb, database: "", sql_mode: "" });
    let is_binary_table = String::from_utf8_lossy(sql).contains("CHARSET=binary");
    let mut text = Vec::new();
    while !sql.is_empty() {
        let unit = sql.split_off(..split::unit_len(sql, syntax)?)?;
        let line = || text.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let is_binary = |line: &[u8]| {
            ["binary", "blob"].iter().any(|kind| String::from_utf8_lossy(line).to_lowercase().contains(kind))
        };
        // The character set of an ENUM or a SET comes after its labels, or is the table's.
        let has_binary_labels = || {
            let rest = String::from_utf8_lossy(sql.split(|byte| *byte == b'\n').next().unwrap_or_default());
            ["` enum(", "` set("].iter().any(|kind| String::from_utf8_lossy(line()).contains(kind))
                && rest.split_once(") CHARACTER SET ").map_or(is_binary_table, |(_, name)| name.starts_with("binary"))
        };
        match unit {
            [b'\'', inner @ .., b'\'']
                if str::from_utf8(inner).is_err() && (is_binary(line()) || has_binary_labels()) =>
            {
                let digits: String = unescaped(inner).map(|byte| format!("{byte:02x}")).collect();
                let gap = if text.last().is_some_and(u8::is_ascii_alphanumeric) { " " } else { "" };
                text.extend(format!("{gap}x'{digits}'").bytes());
            }
            _ => text.extend(unit),
        }
    }
    String::from_utf8(text).ok()
}

fn unescaped(literal: &[u8]) -> impl Iterator<Item = u8> {
    let mut bytes = literal.iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        b'\'' => bytes.next(),
        b'\\' => bytes.next().map(|escaped| match escaped {
            b'0' => 0,
            b'n' => b'\n',
            b'r' => b'\r',
            b'Z' => 0x1a,
            other => other,
        }),
        other => Some(other),
    })
}
