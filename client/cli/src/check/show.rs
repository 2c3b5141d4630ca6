//! The verdict on one statement, for people and for scripts.

use ddlgate_client::proto::{
    CheckedStatement, CheckedTable, Compatibility, DdlKind, Fit, TableSchema, TableState, TierAction, TierOutcome,
};
use ddlgate_sql::mask_passwords;
use serde_json::{Value, json};

use super::input::Ddl;
use crate::{
    output::{Report, preview, short_name},
    schema::{Change, changes_between, name_json, name_of, schema_json},
};

pub fn statement(ddl: &Ddl, checked: &CheckedStatement) -> Report {
    let sql = mask_passwords(&ddl.statement.sql);
    let heading = if ddl.file.is_some() { format!("{}: {}", ddl.place(), preview(&sql)) } else { preview(&sql) };
    let mut lines = vec![match checked.fit() {
        Fit::Fits => "fits the catalog".into(),
        Fit::DoesNotFit => format!("does not fit the catalog: {}", checked.why),
        _ => format!("cannot be judged: {}", checked.why),
    }];
    let tables = Vec::from_iter(checked.tables.iter().map(|one| table(one, checked)));
    lines.extend(tables.iter().flat_map(|table| table.lines.clone()));

    if let Some(summary) = checked.summary.as_ref().filter(|_| checked.fit() == Fit::Fits) {
        let fate = match summary.kind() {
            DdlKind::CreateDatabase => "is there afterwards",
            DdlKind::DropDatabase => "is dropped, with all its tables",
            _ => "is changed",
        };
        lines.extend(summary.databases.iter().map(|name| format!("the database {name} {fate}")));
    }
    let discards_data = checked.summary.as_ref().is_some_and(|summary| summary.discards_data);
    if discards_data && checked.fit() != Fit::DoesNotFit {
        lines.push(if checked.fit() == Fit::Fits { "discards data" } else { "may discard data" }.into());
    }
    lines.extend(checked.narrowings.iter().map(|how| format!("narrows a type: {how}")));
    let level = Some(checked.compatibility()).filter(|level| *level != Compatibility::Unspecified);
    lines.extend(level.map(|level| format!("compatibility: {}", short_name(level.as_str_name()))));
    lines.extend(checked.incompatibilities.iter().map(|one| {
        let readers = if one.breaks() == Compatibility::Backward { "new" } else { "old" };
        format!("  breaks readers of the {readers} shape: {}", one.why)
    }));
    lines.extend(tier_lines(&checked.tiers));

    let incompatibilities = checked.incompatibilities.iter();
    let incompatibilities =
        incompatibilities.map(|one| json!({ "breaks": short_name(one.breaks().as_str_name()), "why": one.why }));
    let tiers = checked.tiers.iter();
    let tiers = tiers
        .map(|one| json!({ "tier": one.tier, "action": short_name(one.action().as_str_name()), "notes": one.notes }));
    let json = json!({
        "file": ddl.file.as_ref().map(|file| file.to_string_lossy()),
        "line": ddl.line,
        "sql": sql,
        "fit": short_name(checked.fit().as_str_name()),
        "why": checked.why,
        "tables": Value::from_iter(tables.into_iter().map(|table| table.json)),
        "discards_data": discards_data,
        "narrowings": checked.narrowings,
        "compatibility": level.map(|level| short_name(level.as_str_name())),
        "incompatibilities": Value::from_iter(incompatibilities),
        "tiers": Value::from_iter(tiers),
    });
    Report { lines: [heading].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect(), json }
}

/// A table that is renamed has its changes under its new name.
fn table(table: &CheckedTable, checked: &CheckedStatement) -> Report {
    let is_the_same =
        |one: &TableSchema, other: &Option<TableSchema>| other.as_ref().is_some_and(|it| it.table_uid == one.table_uid);
    let earlier =
        checked.tables.iter().filter_map(|one| one.before.as_ref()).find(|old| is_the_same(old, &table.after));
    let is_moved =
        checked.tables.iter().filter_map(|one| one.after.as_ref()).any(|new| is_the_same(new, &table.before));
    let nothing = TableSchema::default();
    let changes =
        table.after.as_ref().map(|after| changes_between(earlier.unwrap_or(&nothing), after)).unwrap_or_default();
    let (name, existed) = (name_of(&table.table), table.state_before() != TableState::Gone);
    let heading = match (table.state_after(), earlier) {
        (TableState::Gone, _) if is_moved => None,
        (TableState::Gone, _) => Some(format!("{name} is dropped")),
        (TableState::Known, Some(old)) if old.table != table.table => {
            Some(format!("{} is renamed to {name}", name_of(&old.table)))
        }
        (TableState::Known, Some(_)) if changes.is_empty() => Some(format!("{name} keeps its schema")),
        (TableState::Known, Some(_)) => Some(format!("{name} is changed")),
        (TableState::Known, None) => Some(format!("{name} is {}", if existed { "replaced" } else { "created" })),
        _ => None,
    };
    let json = json!({
        "table": name_json(&table.table),
        "state_before": short_name(table.state_before().as_str_name()),
        "state_after": short_name(table.state_after().as_str_name()),
        "changes": Value::from_iter(changes.iter().map(Change::to_json)),
        "schema": table.after.as_ref().map(schema_json),
    });
    Report { lines: heading.into_iter().chain(changes.iter().flat_map(Change::lines)).collect(), json }
}

/// Tiers that would do the same share a line, since a feed can have hundreds.
fn tier_lines(tiers: &[TierOutcome]) -> Vec<String> {
    let mut groups: Vec<(&TierOutcome, Vec<&str>)> = Vec::new();
    for tier in tiers {
        match groups.iter_mut().find(|(first, _)| (first.action, &first.notes) == (tier.action, &tier.notes)) {
            Some((_, names)) => names.push(&tier.tier),
            None => groups.push((tier, vec![&tier.tier])),
        }
    }
    let line = |(outcome, names): (&TierOutcome, Vec<&str>)| {
        let action = match outcome.action() {
            TierAction::Break => "would break on it",
            TierAction::Wait => "would hold its table",
            TierAction::Hold => "would hold it for approval",
            _ => "would apply it",
        };
        let notes = if outcome.notes.is_empty() { String::new() } else { format!(": {}", outcome.notes.join("; ")) };
        format!("tier{} {} {action}{notes}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
    };
    groups.into_iter().map(line).collect()
}
