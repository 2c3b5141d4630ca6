//! What every source and sink of ddlgate speaks of: tables, statements, row changes, the filter that chooses tables,
//! and the [`Sink`] that takes the changes.
//!
//! This crate does no I/O and calls no coordinator. The readers of logs build on it, and so does the client library.

#![warn(missing_docs)]

mod cascade;
mod filter;
mod json;
mod members;
mod naming;
mod old_rows;
mod routes;
mod row;
mod schema_change;
mod sink;
mod statement;
mod table;
mod text;

pub use cascade::{Action, Cascade, Reference, References};
pub use ddlgate_proto::v1::{Dialect, SourcePosition};
pub use filter::Filter;
pub use json::{Document, Edit, Operation, json_string};
pub use members::{JsonText, Members};
pub use naming::{Naming, claims_of, for_parser};
pub use old_rows::{data_type, first_rows, old_rows};
pub use routes::Routes;
pub use row::{Image, RowChange, Value, identity};
pub use schema_change::{Fit, OldRows, SchemaChange, TableChange};
pub use sink::{Fault, Origin, Presence, Progress, Sink, Snapshot};
pub use statement::Statement;
pub use table::{SYSTEM_DATABASES, Table, fold_case, is_system, same_name};
pub use text::{beginning, excerpt, printable};

/// A table's columns and keys, as the catalog keeps them.
pub mod schema {
    pub use ddlgate_proto::v1::{
        Check, Column, ForeignKey, Generation, Index, IndexKind, Partition, Partitioning, TableSchema, Value,
        value::Kind as ValueKind,
    };
}

/// What a group tells the sink that merges its shards.
pub mod group {
    pub use ddlgate_proto::v1::{CopyValues, GetPlacementResponse as Placement, Reshape, Step, step::Work};
}

/// The parts of a [`SourcePosition`].
pub mod source_position {
    pub use ddlgate_proto::v1::{BinlogOffset, MariadbGtid, MariadbGtids, MysqlGtids, source_position::Kind};
}
