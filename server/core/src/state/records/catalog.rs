//! The catalog's stored records.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    DdlId, Name, Position, Statement, TableName,
    schema::{CheckConstraint, Collation, Column, ForeignKey, Index, Known, Options, PartitionScheme, TablePartition},
    state::Registrants,
};

/// What a name stands for, from the position under which this is stored up to the name's next version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Version {
    Table(TableState),
    View,
    /// TiDB can bring it back.
    Dropped(TableState),
    Gone,
}

impl Version {
    pub fn table(&self) -> Option<&TableState> {
        match self {
            Self::Table(table) => Some(table),
            Self::View | Self::Dropped(_) | Self::Gone => None,
        }
    }

    /// Whether or not it is still valid.
    pub fn definition(&self) -> Option<&Definition> {
        match self {
            Self::Table(table) | Self::Dropped(table) => table.shape.last_known(),
            Self::View | Self::Gone => None,
        }
    }

    pub fn exists(&self) -> bool {
        matches!(self, Self::Table(_) | Self::View)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub uid: u64,
    pub shape: Shape,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    Known(Definition),
    Unknown {
        since: Position,
        why: Name,
        /// An import takes its columns' ids from here.
        last_known: Option<Box<Definition>>,
    },
}

impl Shape {
    pub fn last_known(&self) -> Option<&Definition> {
        match self {
            Self::Known(definition) => Some(definition),
            Self::Unknown { last_known, .. } => last_known.as_deref(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// Runs of consecutive ids of parts: the first, and how many.
    pub parts: Arc<[(u64, u32)]>,
    pub last_column_id: u32,
    /// The CREATE or import from which it is derived.
    pub described_at: DdlId,
}

/// A piece of a definition. It is stored once, however many versions and tables have it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Part {
    Column(Arc<Column>),
    HiddenColumn(Arc<Column>),
    Index(Arc<Index>),
    ForeignKey(Arc<ForeignKey>),
    Options(Arc<Options>),
    /// A definition of format 1 lacks this, and all that follows.
    Known(Known),
    Check(Arc<CheckConstraint>),
    PartitionScheme(Arc<PartitionScheme>),
    Partition(Arc<TablePartition>),
    /// The places of the descending parts of the index before it.
    Descending(Arc<Vec<u32>>),
}

/// Stored under a name and a position. `None` once it is dropped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Database(pub Option<Collation>);

/// Stored under a parent and a child whose latest version has a foreign key to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference;

/// What an import describes. Databases come first, since their tables inherit from them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Imported {
    Database(Name),
    Table(TableName),
    /// That a table exists, and why its schema is not known. The import's statement is empty.
    Unknown(TableName, Name),
}

/// Stored under its position and what it describes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Import {
    pub statement: Arc<Statement>,
    /// Counts the feed's imports. One may be LIKE an earlier one.
    pub arrival: u64,
    pub registrants: Registrants,
}
