//! Reads the JSON records of a Debezium connector for MySQL or MariaDB, and that connector's settings.
//!
//! A [`Parser`] takes a record apart as far as its place in the source's log, and leaves the images of its row as text.
//! A [`Decoder`] turns those into values, with the table's schema from the feed's catalog. How Debezium writes a value
//! depends on the [`Modes`] of the connector, which the record's own schema, the [`Connector`] or the values tell.
//!
//! This crate reads no topic, and calls no coordinator and no database.

#![warn(missing_docs)]

mod connector;
mod decoder;
mod fields;
mod modes;
mod record;
mod temporal;

pub use connector::{Connector, ConnectorError};
pub use decoder::Decoder;
pub use fields::Fields;
pub use modes::Modes;
pub use record::{Operation, Parser, Row, SnapshotMarker};
