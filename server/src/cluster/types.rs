//! What openraft stores and sends for us. These types, and openraft's around them, are part of the disk format.

use std::sync::Arc;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::snapshot::Dump;
use crate::store::Group;

pub type NodeId = u64;

openraft::declare_raft_types!(pub Types: D = Proposal, R = IsApplied, Node = Member, SnapshotData = Dump);

pub type Raft = openraft::Raft<Types>;
pub type Entry = openraft::Entry<Types>;
pub type LeaderId = openraft::LeaderId<NodeId>;
pub type LogId = openraft::LogId<NodeId>;
pub type Vote = openraft::Vote<NodeId>;
pub type Members = openraft::StoredMembership<NodeId, Member>;
pub type SnapshotMeta = openraft::SnapshotMeta<NodeId, Member>;
pub type Stored<T> = Result<T, openraft::StorageError<NodeId>>;

/// One node, as the cluster's membership records it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub address: String,
    /// Raft trusts a node to remember its votes and its log, so a member is a data directory and not just an id.
    pub disk: String,
}

/// The payload of one log entry.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposal {
    /// The leader term in which the changes were decided. If the entry is appended in another, they rest on an old
    /// state, and it is not applied.
    pub leader: LeaderId,
    /// `None` is the no-op that begins a leader term.
    pub group: Option<Arc<Group>>,
}

/// Whether an entry was applied, and not passed over.
pub type IsApplied = bool;

/// How far the feeds' records have followed the log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Applied {
    pub through: Option<LogId>,
    pub members: Members,
}

impl Applied {
    pub fn into_meta(self) -> SnapshotMeta {
        let snapshot_id = self.through.map(|id| id.to_string()).unwrap_or_default();
        SnapshotMeta { last_log_id: self.through, last_membership: self.members, snapshot_id }
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("these types hold only what postcard can encode")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
