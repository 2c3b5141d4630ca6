use std::{collections::BTreeMap, time::Duration};

use ddlgate_client::{Client, proto::GetClusterResponse};

use crate::{Gate, free_port, until};

/// Nodes on loopback, by their ids.
pub struct Cluster {
    pub nodes: BTreeMap<u64, Gate>,
    pub addresses: BTreeMap<u64, String>,
    /// It knows every address that the cluster began with.
    pub client: Client,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        let mut cluster = Self::planned();
        for id in 1..=3 {
            cluster.start_node(id, flags).await;
        }
        cluster.until_whole().await;
        cluster
    }

    /// Three addresses, and no node yet.
    pub fn planned() -> Self {
        Self::at((1..=3).map(|id| (id, format!("127.0.0.1:{}", free_port()))).collect())
    }

    pub fn at(addresses: BTreeMap<u64, String>) -> Self {
        Self { nodes: BTreeMap::new(), client: Client::new(addresses.values()).unwrap(), addresses }
    }

    /// On an empty data directory, in the place of any node with this id.
    pub async fn start_node(&mut self, id: u64, flags: &[&str]) {
        self.nodes.remove(&id);
        self.addresses.entry(id).or_insert_with(|| format!("127.0.0.1:{}", free_port()));
        let gate = Gate::launch(&self.addresses[&id], &[], self.flags_of(id, flags)).await;
        self.nodes.insert(id, gate);
    }

    pub fn flags_of(&self, id: u64, more: &[&str]) -> Vec<String> {
        let peers: Vec<_> = self.addresses.iter().map(|(id, address)| format!("{id}={address}")).collect();
        let own = [format!("--node-id={id}"), format!("--peers={}", peers.join(","))];
        own.into_iter().chain(more.iter().map(|&flag| flag.into())).collect()
    }

    pub fn node(&mut self, id: u64) -> &mut Gate {
        self.nodes.get_mut(&id).unwrap()
    }

    /// Makes a node's `cli` and `client`, and so the agents that it starts, use every address.
    pub fn open_to_all(&mut self, id: u64) {
        let (endpoints, client) = (Vec::from_iter(self.addresses.values().cloned()).join(","), self.client.clone());
        (self.node(id).endpoints, self.node(id).client) = (endpoints, client);
    }

    /// The view of a node that takes itself for the leader.
    pub async fn led(&self, is_wanted: impl Fn(&GetClusterResponse) -> bool) -> GetClusterResponse {
        let mut found = None;
        until("a leader", async || {
            for gate in self.nodes.values() {
                let client = gate.client.clone().with_patience(Duration::ZERO);
                let view =
                    tokio::time::timeout(Duration::from_secs(2), client.cluster()).await.ok().and_then(Result::ok);
                found = view.filter(|view| view.leader_id == view.node_id && is_wanted(view));
                if found.is_some() {
                    break;
                }
            }
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    pub async fn leader(&self) -> u64 {
        self.led(|_| true).await.leader_id
    }

    /// Waits until every member is up and has the whole log. Returns the leader, and then the others.
    pub async fn until_whole(&self) -> Vec<u64> {
        let view = self.led(|view| view.nodes.iter().all(|node| node.reachable && node.lag == Some(0))).await;
        let mut ids: Vec<u64> = view.nodes.iter().map(|node| node.id).collect();
        ids.sort_by_key(|id| *id != view.leader_id);
        ids
    }
}
