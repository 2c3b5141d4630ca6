//! What a node says of itself. Forming a cluster, elections and the status all begin with it.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_migrations::Format;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{
    Node, NodeId,
    types::{LogId, Members},
};

/// A later release may only add fields at the end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Greeting {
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
    /// It knows of no leader that is alive, and of no election that is under way.
    pub would_vote: bool,
    /// Why it is in no cluster yet.
    pub waits_for: Option<String>,
}

pub type Greetings = BTreeMap<NodeId, Result<Greeting, String>>;

impl Node {
    pub fn greeting(&self) -> Greeting {
        let cluster = self.joined.get().map(|joined| joined.id.clone());
        Greeting {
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

    /// Asks the node that should be at an address.
    pub(super) async fn greet(&self, id: NodeId, address: &str) -> Result<Greeting, String> {
        let greeting = if id == self.settings.id { self.greeting() } else { self.links.greet(address).await? };
        match greeting {
            Greeting { node, .. } if node != id => Err(format!("node {node} answers at its address")),
            Greeting { format, .. } if format != Format::CURRENT.0 => {
                Err(format!("it writes format {format}, and this node format {}", Format::CURRENT))
            }
            _ => Ok(greeting),
        }
    }

    pub(super) async fn greet_all(&self, addresses: &BTreeMap<NodeId, String>) -> Greetings {
        let greet = async |(&id, address): (&NodeId, &String)| (id, self.greet(id, address).await);
        join_all(addresses.iter().map(greet)).await.into_iter().collect()
    }
}
