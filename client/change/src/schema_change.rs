//! A DDL, with what it does to the tables of one sink.

use std::sync::Arc;

use crate::{Dialect, Statement, schema::TableSchema};

/// A DDL that the coordinator has released, as one sink sees it.
///
/// A table that the sink does not have, since the filter leaves it out or its snapshot has not begun, does not exist
/// here. So a rename out of the filter looks like a drop, and one into it like a new table with [`OldRows::Changed`].
#[derive(Debug, Clone, PartialEq)]
pub struct SchemaChange {
    /// Its position in the feed.
    pub position: u64,
    /// Its rank among the DDLs of that position.
    pub ordinal: u32,
    /// The statement as the source ran it, or as an operator has replaced it.
    pub statement: Statement,
    /// The source's dialect.
    pub dialect: Dialect,
    /// How the statement relates to the sink's tables.
    pub fit: Fit,
    /// What becomes of each table. They all change at once, so two may swap their names. It is empty for a statement
    /// about a view, a stored program or a database without tables.
    pub tables: Vec<TableChange>,
}

/// Whether a sink that is a database can run the statement of a [`SchemaChange`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// The sink has every table that the statement changes or copies. The parent of a foreign key may be missing.
    Whole,
    /// The statement also names tables that the sink lacks, or a snapshot takes its place. The sink only drops and
    /// renames tables, as [`SchemaChange::tables`] says: one that is kept has changed in nothing but its name.
    Partial,
    /// An operator wrote the statement for this tier's target, where it is run as it is.
    Replaced,
    /// An operator has skipped the statement. Only a sink that [merges](crate::Sink::merges) one of its tables is told.
    Skipped,
}

/// What a DDL does to one table.
#[derive(Debug, Clone, PartialEq)]
pub struct TableChange {
    /// The table that the sink has. `None` if it is new to the sink.
    pub before: Option<Arc<TableSchema>>,
    /// The table afterwards. `None` if it is dropped or leaves the filter.
    pub after: Option<Arc<TableSchema>>,
    /// What becomes of the rows that it had.
    pub rows: OldRows,
}

/// What a DDL does to the rows that a table has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OldRows {
    /// Each row keeps its values, by column id, and reads a new column's `origin_default` there.
    Same,
    /// The table is empty or gone. A table that is created has this too.
    Gone,
    /// Rows or values change, and a server of the same kind that runs the statement gets the same result. An example is
    /// a `DROP PARTITION`. Only a sink that [converts like the source](crate::Sink::converts_like) is given this.
    Converted,
    /// They change in a way that the log lacks, as with a new AUTO_INCREMENT key. If snapshots are on, the sink drops
    /// the table, and a snapshot brings it again.
    Changed,
}
