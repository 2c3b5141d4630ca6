//! Reads and writes the Kafka topics of ddlgate's agents, through librdkafka.
//!
//! A [`Cluster`] is the brokers' addresses and the properties with which every client reaches them. A [`Reader`] takes
//! records from the partitions and offsets that its caller chooses, and joins no group. A [`Writer`] sends records in
//! transactions. This crate calls no coordinator and no database.

#![warn(missing_docs)]

mod admin;
mod cluster;
mod context;
mod error;
mod reader;
mod shared;
mod writer;

pub use admin::Admin;
pub use cluster::Cluster;
pub use error::{Error, Result};
pub use reader::{Partition, Reader, Record};
pub use writer::Writer;

/// How long the brokers have to answer a request.
const ANSWER_WITHIN: std::time::Duration = std::time::Duration::from_secs(10);

/// Runs one of librdkafka's calls that block.
async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, answer) = tokio::sync::oneshot::channel();
    // A runtime that ends would wait for a thread of its own pool.
    std::thread::spawn(move || sender.send(call()));
    answer.await.expect("a call of librdkafka has panicked")
}
