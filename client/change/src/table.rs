//! The names of tables, and how servers compare them.

use ddlgate_proto::v1::TableName;
pub use ddlgate_sql::fold_case;

/// The databases that belong to the server itself. It upgrades their tables outside its log.
pub const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// A table's name, not quoted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Table {
    /// The database that the table is in.
    pub database: String,
    /// Its name within that database.
    pub name: String,
}

impl Table {
    /// The table of this name in this database.
    pub fn new(database: impl Into<String>, name: impl Into<String>) -> Self {
        Self { database: database.into(), name: name.into() }
    }

    /// The table as a feed that ignores case names it.
    pub fn folded(&self) -> Self {
        Self::new(fold_case(&self.database), fold_case(&self.name))
    }

    /// The name as the API's message.
    pub fn to_wire(&self) -> TableName {
        TableName { database: self.database.clone(), name: self.name.clone() }
    }

    /// The name that such a message holds.
    pub fn from_wire(table: TableName) -> Self {
        Self::new(table.database, table.name)
    }
}

/// For people: `database.name`, with control characters escaped.
impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.database.escape_debug(), self.name.escape_debug())
    }
}

/// Whether two names are equal but for their letter case.
pub fn same_name(one: &str, other: &str) -> bool {
    one == other || fold_case(one) == fold_case(other)
}

/// Whether a database is one of [`SYSTEM_DATABASES`].
pub fn is_system(database: &str) -> bool {
    SYSTEM_DATABASES.contains(&database)
}
