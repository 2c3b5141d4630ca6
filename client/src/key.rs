//! The pieces of work that a consumer asks about.

use ddlgate_change::Table;
use ddlgate_proto::v1::{self as proto, key::Kind};

/// A piece of work that a consumer asks about.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Key {
    /// A DDL, or the commit of a two-phase ALTER.
    Ddl {
        /// Where it stands in the feed.
        position: u64,
        /// Its rank among the DDLs of that position, from zero.
        ordinal: u32,
    },
    /// A range of row changes.
    Rows(Rows),
    /// A numbered batch of row changes.
    File(File),
    /// Begin the two-phase ALTER that starts at this position, ahead of its commit.
    AlterStart(u64),
    /// Make sure that the two-phase ALTER that starts at this position is not running.
    AlterAbort(u64),
}

impl Key {
    /// The first DDL at a position, which is nearly always the only one.
    pub fn ddl(position: u64) -> Self {
        Self::Ddl { position, ordinal: 0 }
    }
}

/// One consumer's row changes to a table between two positions, both included.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Rows {
    /// The table that the rows belong to.
    pub table: Table,
    /// The position of the first row.
    pub first_position: u64,
    /// The position of the last row.
    pub last_position: u64,
    /// Tells apart batches of one table whose positions can overlap, such as two partitions.
    pub lane: String,
}

impl Rows {
    /// Names rows in the table's unnamed lane.
    pub fn new(table: Table, first_position: u64, last_position: u64) -> Self {
        Self { table, first_position, last_position, lane: String::new() }
    }

    /// Sets the lane.
    pub fn in_lane(self, lane: impl Into<String>) -> Self {
        Self { lane: lane.into(), ..self }
    }

    /// Whether the position is within the range.
    pub fn contains(&self, position: u64) -> bool {
        (self.first_position..=self.last_position).contains(&position)
    }
}

/// A numbered batch that holds rows from after its schema version up to the table's next DDL.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct File {
    /// The table that the rows belong to.
    pub table: Table,
    /// The position of the DDL after which the rows were written.
    pub schema_version: u64,
    /// The file's number in its lane.
    pub sequence: u64,
    /// Tells apart files of one table and version that are numbered separately.
    pub lane: String,
}

impl File {
    /// Names a file in the table's unnamed lane.
    pub fn new(table: Table, schema_version: u64, sequence: u64) -> Self {
        Self { table, schema_version, sequence, lane: String::new() }
    }

    /// Sets the lane.
    pub fn in_lane(self, lane: impl Into<String>) -> Self {
        Self { lane: lane.into(), ..self }
    }
}

impl From<Rows> for Key {
    fn from(rows: Rows) -> Self {
        Self::Rows(rows)
    }
}

impl From<File> for Key {
    fn from(file: File) -> Self {
        Self::File(file)
    }
}

impl Rows {
    pub(crate) fn from_wire(rows: proto::RowsKey) -> Option<Self> {
        Some(Self::new(Table::from_wire(rows.table?), rows.first_position, rows.last_position).in_lane(rows.lane))
    }
}

impl Key {
    pub(crate) fn to_wire(&self) -> proto::Key {
        let kind = match self {
            &Self::Ddl { position, ordinal } => Kind::Ddl(proto::DdlKey { position, ordinal }),
            Self::Rows(rows) => Kind::Rows(proto::RowsKey {
                table: Some(rows.table.to_wire()),
                first_position: rows.first_position,
                last_position: rows.last_position,
                lane: rows.lane.clone(),
            }),
            Self::File(file) => Kind::File(proto::FileKey {
                table: Some(file.table.to_wire()),
                schema_version: file.schema_version,
                lane: file.lane.clone(),
                sequence: file.sequence,
            }),
            &Self::AlterStart(start_position) => Kind::AlterStart(proto::AlterKey { start_position }),
            &Self::AlterAbort(start_position) => Kind::AlterAbort(proto::AlterKey { start_position }),
        };
        proto::Key { kind: Some(kind) }
    }

    /// `None` for a kind that is newer than this library. What it cannot represent, it can never mark.
    pub(crate) fn from_wire(key: proto::Key) -> Option<Self> {
        Some(match key.kind? {
            Kind::Ddl(proto::DdlKey { position, ordinal }) => Self::Ddl { position, ordinal },
            Kind::Rows(rows) => Rows::from_wire(rows)?.into(),
            Kind::File(file) => {
                File::new(Table::from_wire(file.table?), file.schema_version, file.sequence).in_lane(file.lane).into()
            }
            Kind::AlterStart(alter) => Self::AlterStart(alter.start_position),
            Kind::AlterAbort(alter) => Self::AlterAbort(alter.start_position),
            _ => return None,
        })
    }
}
