//! What a verb prints.

use std::io::{self, Write};

use comfy_table::{Table, presets};
pub use ddlgate_change::printable;
use ddlgate_client::proto;
use ddlgate_sql::mask_passwords;
use serde_json::Value;

const SQL_PREVIEW_CHARS: usize = 60;

/// The same result twice: for people and for scripts.
pub struct Report {
    pub lines: Vec<String>,
    pub json: Value,
}

impl Report {
    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let text = if as_json {
            format!("{:#}\n", self.json)
        } else {
            self.lines.iter().map(|line| printable(line) + "\n").collect()
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }
}

/// The lines of a table, after a blank one. None if there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    if table.is_empty() {
        return Vec::new();
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    std::iter::once(String::new()).chain(table.lines().map(|line| line.trim_end().into())).collect()
}

/// The beginning of a statement, on one line.
pub fn preview(sql: &str) -> String {
    let words = sql.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars()));
    let mut letters = words.skip(1);
    let beginning: String = letters.by_ref().take(SQL_PREVIEW_CHARS).collect();
    if letters.next().is_some() { beginning + "…" } else { beginning }
}

/// For people to read: its passwords are masked.
pub fn statement_of(statement: &Option<proto::Statement>) -> proto::Statement {
    let statement = statement.clone().unwrap_or_default();
    proto::Statement { sql: mask_passwords(&statement.sql).into(), ..statement }
}

/// An enum value's name on the wire, without its type's: `ALTER_STATE_ROLLED_BACK` is `ROLLED_BACK`.
pub fn short_name(wire_name: &'static str) -> &'static str {
    let prefixes = [
        "DIALECT_",
        "TIER_MODE_",
        "ALTER_STATE_",
        "VERDICT_",
        "BLOCKER_REASON_",
        "TABLE_STATE_",
        "INDEX_KIND_",
        "GENERATION_",
        "NODE_ROLE_",
        "CONDITION_KIND_",
        "COMPATIBILITY_",
        "TIER_ACTION_",
        "FIT_",
    ];
    prefixes.iter().find_map(|prefix| wire_name.strip_prefix(prefix)).unwrap_or(wire_name)
}

/// The beginning of a DDL's statement, or what a gap has in its place.
pub fn preview_of(ddl: &proto::Ddl) -> String {
    preview(&ddl.gap.as_ref().map_or_else(|| statement_of(&ddl.statement).sql, |gap| format!("a gap: {}", gap.cause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(printable("名前\x1b[2J\n\u{202e}'x'"), "名前\\u{1b}[2J\\n\\u{202e}'x'");
    }

    #[test]
    fn a_preview_is_one_short_line() {
        assert_eq!(preview("  DROP\n\tTABLE t "), "DROP TABLE t");
        assert_eq!(preview(&"é".repeat(61)), "é".repeat(60) + "…");
    }
}
