//! What a statement changes and reads.

/// A set of names within a database. Objects in different namespaces may share a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Namespace {
    /// Tables, views and sequences.
    Table,
    Trigger,
    Procedure,
    Function,
    Event,
    /// A package together with its body, or one of MySQL's libraries.
    Package,
}

/// A name as the statement spells it, without quotes. Case is not folded, since that depends on the server.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub namespace: Namespace,
    pub database: String,
    pub name: String,
}

/// The claims of one statement. Every list is sorted and free of duplicates.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claims {
    /// Changing an object implies reading its database, which is not listed.
    pub changes: Vec<ObjectName>,
    /// Holds nothing that is also in `changes`.
    pub reads: Vec<ObjectName>,
    /// Databases that change while their tables do not: CREATE and ALTER DATABASE.
    pub changed_databases: Vec<String>,
    /// Databases that change with every table in them: DROP, CREATE OR REPLACE and FLASHBACK DATABASE.
    pub dropped_databases: Vec<String>,
    /// The statement was not understood at all. The lists are then empty.
    pub everything: bool,
    /// The statement can be logged while an ALTER holds the lock of its table, so it does not prove that ALTER dead.
    pub runs_beside_alter: bool,
}
