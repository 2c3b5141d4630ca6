//! Names of tables, which in TiDB ignore letter case, and the names that one of TiDB's statements uses.

use ddlgate_client::Table;
pub(super) use ddlgate_client::fold_case as fold;
use ddlgate_mysql::quoted;
use ddlgate_sql::{Claims, Dialect, Limits, ObjectName, Session};

pub(super) fn folded(table: &Table) -> Table {
    Table::new(fold(&table.database), fold(&table.name))
}

pub(super) fn same(one: &str, other: &str) -> bool {
    one == other || fold(one) == fold(other)
}

/// As SQL, and for messages.
pub(super) fn qualified(table: &Table) -> String {
    format!("{}.{}", quoted(&table.database), quoted(&table.name))
}

/// TiCDC prints every statement anew, so the upstream's `sql_mode` no longer bears on its text.
pub(super) fn tidb_session(database: &str) -> Session<'_> {
    Session { dialect: Dialect::TiDb, database, sql_mode: "" }
}

/// Empty for a statement that is not understood.
pub(super) fn claims(sql: &str, database: &str) -> Claims {
    ddlgate_sql::claims(sql, &tidb_session(database), &Limits::NONE).unwrap_or_default()
}

pub(super) fn tables_of(objects: &[ObjectName]) -> Vec<Table> {
    objects.iter().map(|object| Table::new(&object.database, &object.name)).collect()
}

/// The old and new names, if the statement does nothing but rename tables.
pub(super) fn renames(sql: &str, database: &str) -> Option<Vec<(Table, Table)>> {
    let steps = ddlgate_sql::renames(sql, &tidb_session(database))?;
    Some(steps.into_iter().map(|(old, new)| (Table::new(old.0, old.1), Table::new(new.0, new.1))).collect())
}

pub(super) fn rename_all<'a>(steps: impl Iterator<Item = &'a (Table, Table)>) -> String {
    let parts = |table: &Table| (table.database.clone(), table.name.clone());
    ddlgate_sql::write::rename_tables(steps.map(|(old, new)| (parts(old), parts(new))))
}
