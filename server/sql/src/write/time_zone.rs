//! The time zone of TiDB's session. TiCDC leaves it out, but gives the default of a TIMESTAMP twice: in the statement as
//! the session wrote it, and in the schema file in UTC.

use jiff::civil::DateTime;
use jiff::{SignedDuration, Unit};

use super::table::Draft;
use super::{Source, Writer};
use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::parser::definition::{self, Change, Constant, Edits, Expression};
use crate::session::Syntax;
use crate::{Limits, parser};

/// In minutes. MariaDB takes no offset beyond these.
const OFFSETS: std::ops::RangeInclusive<i64> = -779..=780;

/// The offset, such as `+08:00`, with which the source's session read a default of a TIMESTAMP in this ALTER TABLE.
/// `None` if the statement has no such default.
pub fn session_time_zone(sql: &str, source: &Source) -> Option<String> {
    let cursor = Cursor::new(sql, Syntax::of(&source.session));
    let Statement::AlterTable(alter) = parser::parse(cursor, &Limits::NONE).ok()? else { return None };
    let mut edits = definition::alter_table(&alter.clauses).ok()?;
    timestamp_defaults(&mut edits, source).iter().find_map(|(default, utc)| offset(default, *utc)).map(zone_name)
}

/// Each literal default of a TIMESTAMP, with the instant that the source lists for it.
fn timestamp_defaults<'e>(edits: &'e mut Edits, source: &Source) -> Vec<(&'e mut Expression, DateTime)> {
    let defined = edits.columns.iter_mut().map(|edit| (&edit.column.name, edit.column.default.as_mut()));
    let set = edits.tweaks.iter_mut().filter_map(|tweak| match &mut tweak.change {
        Change::Default(default) => Some((&tweak.column, default.as_mut())),
        _ => None,
    });
    let with_instant = defined.chain(set).filter_map(|(name, default)| {
        let default = default
            .filter(|default| !matches!(default.constant, None | Some(Constant::Null | Constant::Now { .. })))?;
        let listed = source.column(name).filter(|column| column.type_name == "TIMESTAMP")?;
        Some((default, listed.default.as_ref()?.parse().ok()?))
    });
    with_instant.collect()
}

/// In minutes.
fn offset(default: &Expression, utc: DateTime) -> Option<i64> {
    let (Constant::String { text, .. } | Constant::Temporal(_, text)) = default.constant.as_ref()? else { return None };
    let difference = text.parse::<DateTime>().ok()?.duration_since(utc).round(Unit::Minute).ok()?;
    Some(difference.as_mins()).filter(|minutes| OFFSETS.contains(minutes))
}

pub(super) fn zone_name(minutes: i64) -> String {
    format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
}

impl Writer<'_> {
    /// Gives the plan a fixed offset, and writes each default of a TIMESTAMP as the right instant at that offset.
    pub(super) fn fix_timestamp_defaults(&mut self, draft: &mut Draft) {
        let defaults = timestamp_defaults(&mut draft.edits, self.source);
        let minutes = defaults.iter().find_map(|(default, utc)| offset(default, *utc)).unwrap_or(0);
        for (default, utc) in defaults {
            let text = utc.saturating_add(SignedDuration::from_mins(minutes)).strftime("%F %T%.f").to_string();
            default.text = format!("'{text}'").into();
            default.constant = Some(Constant::String { text, introducer: None });
            self.plan.time_zone = Some(zone_name(minutes));
        }
    }
}
