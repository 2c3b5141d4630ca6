//! A node's own records, which share the store and its syncs with those of the feeds.

use std::sync::{Arc, Mutex};

use ddlgate_core::{Change, ChangeSet};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::task::spawn_blocking;

use super::{
    NodeId,
    types::{decode, encode},
};
use crate::{
    commit::{CommitLog, Ticket},
    store::{Database, Error, OWN_KEYS, Records, stop_for},
};

pub const IDENTITY: &[u8] = &[OWN_KEYS, b'i'];
pub const VOTE: &[u8] = &[OWN_KEYS, b'v'];
pub const APPLIED: &[u8] = &[OWN_KEYS, b'a'];
pub const PURGED: &[u8] = &[OWN_KEYS, b'p'];
/// With the entry's index after it, as eight big-endian bytes.
pub const ENTRIES: &[u8] = &[OWN_KEYS, b'l'];

/// Which node and which cluster a data directory belongs to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    /// A random id of the data directory, by which the others notice that it was replaced.
    pub disk: String,
    /// `None` until it has joined.
    pub cluster: Option<Joined>,
}

/// The cluster that a node has joined.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Joined {
    pub id: String,
    /// The index of a membership entry that lists this node. An older entry that lacks it does not mean that it was
    /// removed.
    pub log_index: u64,
}

/// A stream of writes that reach the store in their order. Raft's log and its state machine each have their own, so
/// that a large change of the state holds up no entry.
pub struct Disk {
    log: Arc<CommitLog>,
    records: Arc<Records>,
    last: Mutex<Ticket>,
}

impl Disk {
    pub fn new(log: Arc<CommitLog>, records: Arc<Records>) -> Arc<Self> {
        Arc::new(Self { log, records, last: Mutex::default() })
    }

    /// Returns once these changes and all before them are durable.
    pub async fn write(&self, changes: ChangeSet) {
        let ticket = self.queue(|after| self.log.append(changes, after));
        self.log.until_durable(ticket).await.expect("only a replicated log is abandoned");
    }

    /// For what can be worked out again from the log.
    pub fn write_lazily(&self, changes: ChangeSet) {
        self.queue(|after| self.log.append_lazily(changes, after));
    }

    fn queue(&self, append: impl FnOnce(Ticket) -> Ticket) -> Ticket {
        let mut last = self.last.lock().expect("a panic ends the process");
        *last = append(*last);
        *last
    }

    /// Shows all that was written before, lazily or not. A failure ends the process.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Database) -> Result<T, Error> + Send + 'static,
    ) -> T {
        self.write(ChangeSet::default()).await;
        let records = self.records.clone();
        match spawn_blocking(move || records.read(read)).await {
            Ok(result) => result.unwrap_or_else(|error| stop_for(&error)),
            // The process is ending.
            Err(_) => std::future::pending().await,
        }
    }
}

pub fn record(key: &[u8], value: &impl Serialize) -> ChangeSet {
    [Change { key, value: Some(&encode(value)) }].into_iter().collect()
}

pub fn get<T: DeserializeOwned>(database: &Database, key: &[u8]) -> Result<Option<T>, Error> {
    database.get(key)?.map(|bytes| decode(&bytes).ok_or_else(undecodable)).transpose()
}

pub fn undecodable() -> Error {
    Error::Damaged("a record of its cluster cannot be decoded".into())
}
