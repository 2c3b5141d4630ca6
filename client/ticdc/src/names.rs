//! The names that one of TiDB's statements uses. They ignore letter case, so compare them [folded](Table::folded).

use ddlgate_change::Table;
use ddlgate_sql::{Claims, Dialect, Limits, ObjectName, Session};

/// The session in which a statement is read. TiCDC prints every statement anew,
/// so the upstream's `sql_mode` no longer bears on its text.
pub fn tidb_session(database: &str) -> Session<'_> {
    Session { dialect: Dialect::TiDb, database, sql_mode: "" }
}

/// What a statement changes and reads. It is empty for one that is not understood.
pub fn claims(sql: &str, database: &str) -> Claims {
    ddlgate_sql::claims(sql, &tidb_session(database), &Limits::NONE).unwrap_or_default()
}

/// The objects of a claim, as tables.
pub fn tables_of(objects: &[ObjectName]) -> Vec<Table> {
    objects.iter().map(|object| Table::new(&object.database, &object.name)).collect()
}

/// The old and new names, if the statement does nothing but rename tables.
pub fn renames(sql: &str, database: &str) -> Option<Vec<(Table, Table)>> {
    let steps = ddlgate_sql::renames(sql, &tidb_session(database))?;
    Some(steps.into_iter().map(|(old, new)| (Table::new(old.0, old.1), Table::new(new.0, new.1))).collect())
}

/// The one RENAME TABLE that has these steps.
pub fn rename_all<'a>(steps: impl Iterator<Item = &'a (Table, Table)>) -> String {
    let parts = |table: &Table| (table.database.clone(), table.name.clone());
    ddlgate_sql::write::rename_tables(steps.map(|(old, new)| (parts(old), parts(new))))
}
