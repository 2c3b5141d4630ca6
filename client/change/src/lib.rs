//! What every source and sink of ddlgate speaks of: tables, statements, schemas, and the filter that chooses tables.
//!
//! This crate does no I/O and calls no coordinator. The readers of logs build on it, and so does the client library.

mod filter;
mod naming;
mod statement;
mod table;
mod text;

pub use ddlgate_proto::v1::Dialect;
pub use filter::Filter;
pub use naming::{Naming, claims_of, for_parser};
pub use statement::Statement;
pub use table::{SYSTEM_DATABASES, Table, fold_case, is_system};
pub use text::{beginning, printable};

/// A table's columns and keys, as the catalog keeps them.
pub mod schema {
    pub use ddlgate_proto::v1::{Column, Generation, TableSchema};
}
