use super::{Collation, Relation, Table, TableName};

/// The databases and tables as they stand before a statement, and after each step of it.
///
/// Names go in as the statement spells them, and the catalog folds their case. It also keeps each table's identity
/// and history, so a statement only says what happened.
pub trait Catalog {
    /// Whether database and table names ignore letter case.
    fn ignores_name_case(&self) -> bool;

    fn relation(&self, name: &TableName) -> Option<Relation>;

    /// Whether a name without a relation is sure to be free on the server too, and not that of a table which is older
    /// than the feed.
    fn knows_as_free(&self, name: &TableName) -> bool;

    /// The same for a database that is not known.
    fn knows_database_as_free(&self, name: &str) -> bool;

    /// The tables with a foreign key whose parent has this name, itself included.
    fn children_of(&self, parent: &TableName) -> Vec<TableName>;

    /// Puts a new table or view in the place of whatever has the name. `like` is the table that it was derived from.
    fn create(&mut self, name: &TableName, relation: Relation, like: Option<&TableName>);

    /// Gives a table its next version. If nothing has the name, the table predates the feed.
    fn alter(&mut self, name: &TableName, relation: Relation);

    /// The schema that a table had before it became unknown, or else the one that it has.
    fn last_known(&self, name: &TableName) -> Option<Table>;

    /// Does nothing if nothing has the old name.
    fn rename(&mut self, old: &TableName, new: &TableName);

    fn drop(&mut self, name: &TableName);

    /// Brings back the table that was last dropped under a name. False if there is none, or if the name is in use.
    fn restore(&mut self, dropped: &TableName, new: &TableName) -> bool;

    /// What a new table of the database inherits. None if the database is not known.
    fn database(&self, name: &str) -> Option<Collation>;

    fn set_database(&mut self, name: &str, collation: Collation);

    /// Drops all that it holds too.
    fn drop_database(&mut self, name: &str);

    /// Brings back a dropped database with the tables that it had then.
    fn restore_database(&mut self, dropped: &str, new: &str);
}
