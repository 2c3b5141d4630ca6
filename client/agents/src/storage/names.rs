//! Names of tables, which in TiDB ignore letter case.

use ddlgate_client::Table;

use crate::database::quoted;

/// As the coordinator folds a name.
pub(super) fn fold(name: &str) -> String {
    name.chars().filter_map(|letter| letter.to_lowercase().next()).collect()
}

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
