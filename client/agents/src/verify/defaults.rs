//! A column's default: reading it from information_schema, and comparing it with the catalog's.

use ddlgate_client::{
    Dialect,
    proto::{Column, value::Kind},
};
use ddlgate_mysql::literals::{bits, bytes_may_show_as, leading_hex, leading_string, text_may_show_as};

/// What `COLUMN_DEFAULT` means. MariaDB prints SQL there. MySQL prints the bare value, and marks expressions in `EXTRA`.
pub(super) fn read(dialect: Dialect, shown: &str, column: &Column, is_marked_expression: bool) -> Kind {
    if let Some(bytes) = column.length.filter(|_| column.data_type == "bit").and_then(|width| bits(shown, width)) {
        return Kind::Binary(bytes);
    }
    if dialect == Dialect::Mariadb {
        return match (leading_string(shown), leading_hex(shown)) {
            (Some((text, "")), _) => Kind::Text(text),
            (_, Some((bytes, ""))) => Kind::Binary(bytes),
            _ if shown == "NULL" => Kind::Null(true),
            // The default of a BLOB or a TEXT is shown as it was written.
            _ if column.data_type.ends_with("blob") || column.data_type.ends_with("text") => {
                Kind::Expression(shown.into())
            }
            _ if shown.parse::<f64>().is_ok() => Kind::Text(shown.into()),
            _ => Kind::Expression(shown.into()),
        };
    }
    let is_time = matches!(column.data_type.as_str(), "timestamp" | "datetime");
    match shown.strip_prefix("0x").filter(|_| column.charset.is_empty()).and_then(|digits| hex::decode(digits).ok()) {
        _ if is_marked_expression || is_time && clock_precision(shown).is_some() => Kind::Expression(shown.into()),
        Some(bytes) => Kind::Binary(bytes),
        None => Kind::Text(shown.into()),
    }
}

/// No default and `DEFAULT NULL` are told apart by nullability alone.
pub(super) fn of(column: &Column) -> Option<&Kind> {
    column.default_value.as_ref()?.kind.as_ref().filter(|kind| !matches!(kind, Kind::Null(_)))
}

/// Whether a server of this dialect may show the catalog's default as it shows the live one.
pub(super) fn agree(dialect: Dialect, catalog: &Column, live: &Column) -> bool {
    match (of(catalog), of(live)) {
        (None, None) => true,
        // MariaDB works out some constant expressions at once, and shows none if that gave NULL.
        (Some(Kind::Expression(sql)), None) if dialect == Dialect::Mariadb => {
            may_be_folded(sql) && ["null", "version"].iter().any(|word| sql.to_ascii_lowercase().contains(word))
        }
        (Some(Kind::Expression(sql)), None) | (None, Some(Kind::Expression(sql))) => {
            sql.trim_matches(['(', ')', ' ']).eq_ignore_ascii_case("null")
        }
        (None, _) | (_, None) => false,
        // The server rewrites expressions, and folds constant ones.
        (Some(Kind::Expression(ours)), Some(Kind::Expression(theirs))) => {
            clock_precision(ours).is_some() == clock_precision(theirs).is_some()
        }
        (Some(Kind::Expression(sql)), _) | (_, Some(Kind::Expression(sql))) => may_be_folded(sql),
        (Some(Kind::Text(ours)), Some(Kind::Text(theirs))) => texts_agree(dialect, live, ours, theirs),
        (Some(ours), Some(Kind::Text(theirs))) => {
            bytes_may_show_as(bytes_of(ours), theirs)
                || dialect == Dialect::Mysql && is_cut_at_nul(ours, theirs.as_bytes())
        }
        (Some(ours), Some(theirs)) => {
            bytes_of(ours) == bytes_of(theirs)
                || dialect == Dialect::Mysql && live.data_type != "bit" && is_cut_at_nul(ours, bytes_of(theirs))
                || matches!(ours, Kind::Text(text) if *text == String::from_utf8_lossy(bytes_of(theirs)))
                // The bytes of a text column are in its own character set.
                || matches!(ours, Kind::Text(_)) && !matches!(live.charset.as_str(), "" | "utf8mb3" | "utf8mb4")
        }
    }
}

/// A function without arguments gives another value each time, unless it is one of a few.
fn may_be_folded(sql: &str) -> bool {
    let bare = sql.to_ascii_lowercase().replace(' ', "");
    let others = ["pi()", "version()"].iter().fold(bare, |sql, constant| sql.replace(constant, "0"));
    clock_precision(sql).is_none() && !others.contains("()")
}

fn texts_agree(dialect: Dialect, live: &Column, ours: &str, theirs: &str) -> bool {
    let within = |tolerance: f64| match (ours.parse::<f64>(), theirs.parse::<f64>()) {
        (Ok(ours), Ok(theirs)) => (ours - theirs).abs() <= tolerance * ours.abs(),
        _ => ours == theirs,
    };
    match live.data_type.as_str() {
        // It is printed with six digits.
        "float" => within(5e-6),
        "double" => within(f64::EPSILON),
        // MySQL 8 shows it in the zone of whoever last altered the table, and zones differ by whole minutes.
        "timestamp" if dialect == Dialect::Mysql => {
            ours.rsplit(':').next() == theirs.rsplit(':').next() && ours.starts_with('0') == theirs.starts_with('0')
        }
        // ZEROFILL pads to the display width, which is not compared.
        _ if live.unsigned => ours.trim_start_matches('0') == theirs.trim_start_matches('0'),
        _ if matches!(live.charset.as_str(), "" | "binary") => bytes_may_show_as(ours.as_bytes(), theirs),
        _ => text_may_show_as(ours, theirs),
    }
}

fn bytes_of(value: &Kind) -> &[u8] {
    match value {
        Kind::Binary(bytes) => bytes,
        Kind::Text(text) | Kind::Expression(text) => text.as_bytes(),
        _ => &[],
    }
}

/// MySQL shows a binary default only up to its first zero byte.
fn is_cut_at_nul(value: &Kind, shown: &[u8]) -> bool {
    bytes_of(value).split(|byte| *byte == 0).next() == Some(shown)
}

/// The digits of a second that the current time has, if this is one of its spellings.
pub(super) fn clock_precision(sql: &str) -> Option<u8> {
    let sql = sql.to_ascii_lowercase().replace(['(', ')', ' '], "");
    let digits =
        ["current_timestamp", "now", "localtimestamp", "localtime"].iter().find_map(|name| sql.strip_prefix(name))?;
    if digits.is_empty() { Some(0) } else { digits.parse().ok() }
}
