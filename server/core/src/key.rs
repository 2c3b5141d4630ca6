//! The pieces of work that consumers ask about.

use std::fmt;

use crate::{DdlId, Position, TableName};

/// Any name. Cheap to clone.
pub type Name = smol_str::SmolStr;

/// A piece of work that a consumer asks about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// A DDL, a gap, or the commit of a two-phase ALTER.
    Ddl(DdlId),
    /// A range of row changes.
    Rows(RowsKey),
    /// A numbered batch of row changes.
    File(FileKey),
    /// Beginning the two-phase ALTER that starts at this position, ahead of its commit.
    AlterStart(Position),
    /// Making sure that the two-phase ALTER that starts at this position is not running.
    AlterAbort(Position),
}

/// One consumer's row changes to a table between two positions, both included.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowsKey {
    /// The table that the rows belong to.
    pub table: TableName,
    /// The position of the first row.
    pub first: Position,
    /// The position of the last row.
    pub last: Position,
    /// Tells apart batches of one table whose positions can overlap, such as two partitions.
    pub lane: Name,
}

/// A numbered batch of which only the schema version is known.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey {
    /// The table that the rows belong to.
    pub table: TableName,
    /// The position of the DDL after which the rows were written.
    pub version: Position,
    /// Tells apart files of one table and version that are numbered separately.
    pub lane: Name,
    /// The file's number in its lane.
    pub sequence: u64,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ddl(DdlId { position, ordinal: 0 }) => write!(f, "the DDL at {position}"),
            Self::Ddl(DdlId { position, ordinal }) => write!(f, "the DDL at {position} (ordinal {ordinal})"),
            Self::Rows(rows) => write!(f, "the rows of {} from {} to {}", rows.table, rows.first, rows.last),
            Self::File(file) => write!(f, "file {} of {} at version {}", file.sequence, file.table, file.version),
            Self::AlterStart(start) => write!(f, "the start of the ALTER at {start}"),
            Self::AlterAbort(start) => write!(f, "the abort of the ALTER at {start}"),
        }
    }
}
