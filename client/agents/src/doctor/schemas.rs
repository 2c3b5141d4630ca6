//! The settings of a source that decide how much its log tells of its tables.

use super::{Findings, Level, Settings};

/// They change what a DDL means, and the log does not have them.
const UNLOGGED: [&str; 4] = ["default_storage_engine", "enforce_storage_engine", "old_mode", "lower_case_table_names"];

pub(super) fn judge(settings: &Settings, findings: &mut Findings) {
    judge_filters(settings, findings);
    let mut note = |name: &'static str, meaning: &str| {
        if settings.has(name) {
            let value = Some(settings.get(name)).filter(|value| !value.is_empty()).unwrap_or("empty");
            findings.add(name, Level::Fine, format!("{value}, so {meaning}"));
        }
    };
    note(
        "binlog_row_metadata",
        match settings.get("binlog_row_metadata") {
            "FULL" => "tail checks the columns' types, character sets, names and labels against the catalog",
            "MINIMAL" => "tail checks the columns' types and character sets; with FULL, their names and labels too",
            _ => "tail checks only the columns' types; with FULL, their character sets, names and labels too",
        },
    );
    let is_mb3 = settings.get("old_mode").split(',').any(|flag| flag == "UTF8_IS_UTF8MB3");
    note("old_mode", if is_mb3 { "utf8 in a DDL is taken for utf8mb3" } else { "utf8 in a DDL is taken for utf8mb4" });
    note("default_storage_engine", "a table that names no engine is taken to have that one");
    if settings.get("sql_generate_invisible_primary_key") == "ON" {
        note(
            "sql_generate_invisible_primary_key",
            "a new table without a primary key begins with the column my_row_id",
        );
    }

    const SHOWS_KEYS: &str = "show_gipk_in_create_table_and_information_schema";
    if settings.get(SHOWS_KEYS) == "OFF" {
        let problem = "so a dump lacks the column my_row_id, which the rows have";
        findings.add("generated_keys", Level::Warning, format!("{SHOWS_KEYS} is OFF, {problem}; set it to ON"));
    }
    let engine = settings.get("enforce_storage_engine");
    if !engine.is_empty() {
        let problem = "so a table can get another engine than its DDL names, and with it other keys";
        let message = format!("it is {engine}, {problem}; unset it, or run verify after DDLs");
        findings.add("enforce_storage_engine", Level::Warning, message);
    }
}

fn judge_filters(settings: &Settings, findings: &mut Findings) {
    let problem = "leaves a DDL out of the log by its session's database, even if its table's rows are logged";
    let (level, message) = match &settings.filters {
        None => (Level::Fine, "not checked, here or by the producer, since that takes REPLICATION CLIENT".into()),
        Some(filters) if filters.is_empty() => (Level::Fine, "none".into()),
        Some(filters) if filters.can_hide_a_ddl() && settings.get("binlog_row_metadata") != "FULL" => {
            let cure =
                "filter on the replicas instead, or set binlog_row_metadata=FULL, with which rows show the change";
            (Level::Failure, format!("{filters} {problem}, so they can be read with the wrong columns; {cure}"))
        }
        Some(filters) => (Level::Warning, format!("{filters} {problem}; filter on the replicas instead")),
    };
    findings.add("binlog_filters", level, message);
}

/// After a failover, the producer reads the first server's DDLs with the settings of the second.
pub(super) fn compare(settings: &Settings, (other_name, other): &(String, Settings), findings: &mut Findings) {
    for name in UNLOGGED.into_iter().filter(|name| settings.get(name) != other.get(name)) {
        let both = format!("{name} is {:?} here, and {:?} on {other_name}", settings.get(name), other.get(name));
        findings.add("same_settings", Level::Warning, format!("{both}, so a DDL can mean two things; make them agree"));
    }
}
