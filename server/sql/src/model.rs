//! What is known about a table.
//!
//! The coordinator stores these types, with fields and variants encoded by their order. A change to any of them
//! needs a new format version in `ddlgate-migrations`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr as Name;

/// A name in the namespace of tables, views and sequences.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: Name,
    pub name: Name,
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Messages end up on terminals, where a name must not act as an escape sequence.
        write!(f, "{}.{}", self.database.escape_debug(), self.name.escape_debug())
    }
}

/// What a name stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Relation {
    Table(Table),
    /// A table whose columns cannot be derived. `why` is a phrase that quotes no literal of the statement.
    Unknown {
        why: Name,
    },
    View,
}

/// The parts are shared, so that a version costs only what it changed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Table {
    pub columns: Vec<Arc<Column>>,
    /// The server's own columns, which information_schema leaves out. In a binlog's row they follow the others.
    pub hidden_columns: Vec<Arc<Column>>,
    pub indexes: Vec<Arc<Index>>,
    pub foreign_keys: Vec<Arc<ForeignKey>>,
    pub options: Arc<Options>,
    /// The highest id that a column of this table ever had.
    pub last_column_id: u32,
    pub checks: Vec<Arc<CheckConstraint>>,
    pub partition_scheme: Option<Arc<PartitionScheme>>,
    pub partitions: Vec<Arc<TablePartition>>,
    pub known: Known,
}

/// Which of the things that no row's layout depends on are known of a table. Format 1 kept none of them, and a
/// statement can leave one in doubt without harm to the columns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Known {
    /// A statement has named the engine, so an empty [`Options::engine`] is InnoDB for sure.
    pub engine: bool,
    /// If not, [`Table::checks`] is empty.
    pub checks: bool,
    /// If not, the table has neither a scheme nor partitions here.
    pub partitioning: bool,
    /// If not, [`Index::descending`] may lack some parts.
    pub directions: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckConstraint {
    pub name: Name,
    /// Spelled so that it reads the same under an empty `sql_mode`.
    pub condition: Name,
    pub enforced: bool,
    /// In MariaDB it stands in the definition of the column of its name, and goes with that.
    pub of_column: bool,
}

/// By what a table's rows are assigned to its partitions.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionScheme {
    /// Such as "RANGE COLUMNS" or "LINEAR HASH".
    pub method: Name,
    /// Empty for a KEY that means the primary key.
    pub expression: Name,
    /// What follows SUBPARTITION BY, if anything does.
    pub subpartitioning: Name,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TablePartition {
    pub name: Name,
    /// Such as "LESS THAN (10)", "IN (1, 2)" or "DEFAULT". Empty for HASH and KEY.
    pub values: Name,
    pub subpartitions: Vec<Name>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Options {
    pub collation: Collation,
    pub system_versioned: bool,
    pub sequence: bool,
    /// In lower case, and empty for InnoDB. Marks that begin with a slash may follow, as in `/partitioned`.
    pub engine: Name,
    pub period: Option<Period>,
}

/// An application-time period, with the names of its columns.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    pub name: Name,
    pub start: Name,
    pub end: Name,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collation {
    /// Empty if there is none, or if it is inherited from a database that is not known.
    pub charset: Name,
    /// Empty: the default of the character set, which depends on the server's version.
    pub name: Name,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Column {
    /// Above 0. It stays the same through renames and type changes, and is never reused within a table.
    pub id: u32,
    pub name: Name,
    pub data_type: DataType,
    pub collation: Collation,
    pub nullable: bool,
    pub default: Option<Value>,
    /// What the rows that predate the column hold. None if the column is as old as the table.
    pub origin_default: Option<Value>,
    pub generation: Option<Generation>,
    pub invisible: bool,
    pub auto_increment: bool,
    pub on_update: Option<Name>,
    /// The bits of a FLOAT's origin default, of which its text shows too few for a change of type.
    pub origin_float: Option<u32>,
    /// It has the type JSON, which in MariaDB is text with the check `json_valid`.
    pub json: bool,
}

/// It prints as `information_schema.COLUMNS.COLUMN_TYPE` does.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataType {
    /// As `information_schema.COLUMNS.DATA_TYPE` prints it.
    pub name: Name,
    pub length: Option<u32>,
    pub scale: Option<u32>,
    pub unsigned: bool,
    pub zerofill: bool,
    pub labels: Vec<Name>,
    /// MariaDB's COMPRESSED. The values in a binlog's rows are compressed too.
    pub compressed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    Null,
    /// As a SELECT of the column would print it. A TIMESTAMP is in UTC.
    Text(Name),
    /// For binary strings, and for BIT, whose highest byte comes first.
    Binary(Vec<u8>),
    /// SQL whose result the log does not fix.
    Expression(Name),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Generation {
    Virtual(Name),
    Stored(Name),
    RowStart,
    RowEnd,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Index {
    pub name: Name,
    pub kind: IndexKind,
    pub parts: Vec<IndexPart>,
    /// The server made it for a foreign key, and drops it once another index can serve.
    pub generated: bool,
    /// A unique key that MariaDB enforces through a hidden column.
    pub hashed: bool,
    /// Its last two parts are the end and the start of the table's period.
    pub without_overlaps: bool,
    /// Set if only so many leading parts are in ascending order, which a foreign key needs of its index.
    pub ascending_parts: Option<u32>,
    /// The places of the parts that are in descending order. The coordinator stores them beside the index, so that an
    /// index of format 1 keeps its bytes.
    #[serde(skip)]
    pub descending: Vec<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IndexKind {
    Primary,
    Unique,
    #[default]
    Plain,
    Fulltext,
    Spatial,
    Vector,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IndexPart {
    Column { name: Name, prefix_length: Option<u32> },
    Expression(Name),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: Name,
    pub columns: Vec<Name>,
    pub parent: TableName,
    pub parent_columns: Vec<Name>,
    /// Such as "CASCADE". Empty: the server's default.
    pub on_delete: Name,
    pub on_update: Name,
}

impl std::fmt::Display for DataType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        match (self.length, self.scale) {
            (Some(length), Some(scale)) => write!(f, "({length},{scale})")?,
            (Some(length), None) => write!(f, "({length})")?,
            (None, _) => {}
        }
        if !self.labels.is_empty() {
            let quoted: Vec<_> = self.labels.iter().map(|label| quote(label)).collect();
            write!(f, "({})", quoted.join(","))?;
        }
        f.write_str(if self.unsigned { " unsigned" } else { "" })?;
        f.write_str(if self.zerofill { " zerofill" } else { "" })?;
        f.write_str(if self.compressed { " /*M!100301 COMPRESSED*/" } else { "" })
    }
}

/// A string literal, escaped as the servers do it.
pub(crate) fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('\'', "''");
    format!("'{}'", escaped.replace('\0', "\\0").replace('\n', "\\n").replace('\r', "\\r"))
}
