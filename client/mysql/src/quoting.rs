//! Users' names and text, as SQL.

use mysql_async::Value;

/// A name as SQL.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Text as SQL, for a [`Session`](crate::Session), whose `sql_mode` has backslash escapes.
pub fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}
