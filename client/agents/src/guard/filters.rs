//! A replica's replication filters.

use ddlgate_mysql::text_in;
use mysql_async::Row;

/// They leave out, or move, changes of some tables. MariaDB and MySQL name them alike.
const COLUMNS: [&str; 7] = [
    "Replicate_Do_DB",
    "Replicate_Ignore_DB",
    "Replicate_Do_Table",
    "Replicate_Ignore_Table",
    "Replicate_Wild_Do_Table",
    "Replicate_Wild_Ignore_Table",
    "Replicate_Rewrite_DB",
];

/// Those that a row of the replica's status has, each as `name=value`.
pub(crate) fn in_status(status: &Row) -> Vec<String> {
    let set = |column: &&str| {
        let value = text_in(status, column).filter(|value| !value.is_empty())?;
        Some(format!("{}={value}", column.to_lowercase()))
    };
    COLUMNS.iter().filter_map(set).collect()
}
