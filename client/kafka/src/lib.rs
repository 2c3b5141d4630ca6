//! Reads and writes the Kafka topics of ddlgate's agents, through librdkafka.
//!
//! A [`Cluster`] is the brokers' addresses and the properties with which every client reaches them. This crate calls no
//! coordinator and no database.

#![warn(missing_docs)]

mod cluster;
mod context;
mod error;

pub use cluster::Cluster;
pub use context::Context;
pub use error::{Error, Result};
