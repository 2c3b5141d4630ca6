//! The statements by which a feed imports what a server prints, whether that is read from it or from a dump.

use ddlgate_change::Statement;

use crate::quoted;

/// `version` is the server's, or empty.
pub fn to_import(database: &str, sql: &str, version: &str) -> Statement {
    let mut statement = Statement::new(sql).in_database(database);
    // The text spells out every default, so none may be added.
    let variables = [("explicit_defaults_for_timestamp", "ON"), ("foreign_key_checks", "OFF"), ("version", version)];
    let known = variables.into_iter().filter(|(_, value)| !value.is_empty());
    statement.variables = known.map(|(name, value)| (name.into(), value.into())).collect();
    statement
}

/// The catalog keeps only that the name is a view, and its real text would take more privileges.
pub fn view(name: &str) -> String {
    format!("CREATE VIEW {} AS SELECT 1", quoted(name))
}
