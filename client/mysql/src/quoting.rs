//! Users' names and text, as SQL.

use ddlgate_change::Table;
use mysql_async::Value;

/// A name as SQL.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A table's name as SQL, with its database.
pub fn qualified(table: &Table) -> String {
    format!("{}.{}", quoted(&table.database), quoted(&table.name))
}

/// Text as SQL, for a [`Session`](crate::Session), whose `sql_mode` has backslash escapes.
pub fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}
