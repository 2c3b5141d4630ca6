//! What a node says of itself in answer to `Greet`. Forming a cluster, the pre-vote and the status all begin with it.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_migrations::Format;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{
    Node, NodeId,
    types::{LogId, Members},
};

/// One node's view of itself and its cluster. It is sent between nodes, so a later release may only add fields at the
/// end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeInfo {
    pub format: u32,
    pub version: String,
    pub node: NodeId,
    pub disk: String,
    pub cluster: Option<String>,
    /// Its data directory has feeds that no cluster gave it.
    pub has_own_feeds: bool,
    /// The ids in its `--peers`.
    pub peers: BTreeSet<NodeId>,
    /// As applied, and so committed.
    pub members: Members,
    pub last_entry: Option<LogId>,
    /// Its answer to a pre-vote: it knows of no leader that is alive, and of no election that is under way.
    pub would_vote: bool,
    /// Why it is in no cluster yet.
    pub waits_for: Option<String>,
}

/// Each node's answer, or why it gave none.
pub type NodeInfos = BTreeMap<NodeId, Result<NodeInfo, String>>;

impl Node {
    pub fn node_info(&self) -> NodeInfo {
        let cluster = self.joined.get().map(|joined| joined.id.clone());
        NodeInfo {
            format: Format::CURRENT.0,
            version: env!("CARGO_PKG_VERSION").into(),
            node: self.settings.id,
            disk: self.disk_id.clone(),
            has_own_feeds: self.began_with_feeds && cluster.is_none(),
            waits_for: self.waits_for.borrow().clone().filter(|_| cluster.is_none()),
            cluster,
            peers: self.settings.peers.keys().copied().collect(),
            members: self.machine.stored().members.clone(),
            last_entry: self.log.last(),
            would_vote: self.would_vote(),
        }
    }

    /// Asks the node at an address for its [`NodeInfo`], and makes sure that it is the expected node with the same
    /// format.
    pub(super) async fn probe(&self, id: NodeId, address: &str) -> Result<NodeInfo, String> {
        let node_info = if id == self.settings.id { self.node_info() } else { self.links.probe(address).await? };
        match node_info {
            NodeInfo { node, .. } if node != id => Err(format!("node {node} answers at its address")),
            NodeInfo { format, .. } if format != Format::CURRENT.0 => {
                Err(format!("it writes format {format}, and this node format {}", Format::CURRENT))
            }
            _ => Ok(node_info),
        }
    }

    pub(super) async fn probe_all(&self, addresses: &BTreeMap<NodeId, String>) -> NodeInfos {
        let probe = async |(&id, address): (&NodeId, &String)| (id, self.probe(id, address).await);
        join_all(addresses.iter().map(probe)).await.into_iter().collect()
    }
}
