//! Names of tables, which in TiDB ignore letter case.

use ddlgate_client::Table;
pub(super) use ddlgate_client::fold_case as fold;

use crate::database::quoted;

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
