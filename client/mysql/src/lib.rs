//! Connections to MySQL and MariaDB, and what ddlgate reads of their catalogs.
//!
//! A [`Database`] is a server's address and login. It opens a [`Session`] for queries, or a [`wire::Wire`] on which the
//! binary log is read. Both use TLS if the server offers it. An [`Error`] tells an outage, which is worth waiting out,
//! from a refusal. [`sink`] writes rows and DDLs to a server, exactly once. This crate calls no coordinator.

#![warn(missing_docs)]

pub mod charsets;
pub mod create_table;
pub mod create_text;
mod database;
pub mod dictionary;
mod error;
pub mod literals;
pub mod log_filters;
pub mod numbers;
mod quoting;
pub mod replica_filters;
pub mod replication;
mod session;
pub mod sink;
mod tls;
pub mod wire;

pub use database::Database;
pub use error::{Error, ErrorKind, Recovery, Refusal, Result, code};
pub use quoting::{literal, qualified, quoted};
pub use session::{Session, text_in, unexpected_answer};
