use std::fmt;

use crate::{DdlId, Position, TableName};

/// Any name. Cheap to clone.
pub type Name = smol_str::SmolStr;

/// A piece of work that a consumer asks about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Ddl(DdlId),
    Rows(RowsKey),
    File(FileKey),
    AlterStart(Position),
    AlterAbort(Position),
}

/// One consumer's row changes to a table between two positions, both included.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowsKey {
    pub table: TableName,
    pub first: Position,
    pub last: Position,
    pub lane: Name,
}

/// A numbered batch of which only the schema version is known.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey {
    pub table: TableName,
    pub version: Position,
    pub lane: Name,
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
