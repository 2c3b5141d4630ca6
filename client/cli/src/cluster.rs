//! `ddlgate cluster`.

use std::{convert::Infallible, time::Duration};

use ddlgate_client::{
    Client,
    proto::{GetClusterResponse, Node},
};
use serde_json::json;

use crate::{
    Result,
    output::{Report, printable, short_name, table},
};

const TELL_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the nodes, the leader, the term and each node's lag. It works without a leader
    Status,
    /// Add a node that runs on an empty data directory, and wait until it votes
    Add {
        /// As in the node's --peers
        #[arg(value_name = "ID=HOST:PORT", value_parser = id_and_address)]
        node: (u64, String),
    },
    /// Remove a node, dead or alive
    Remove { id: u64 },
}

fn id_and_address(text: &str) -> std::result::Result<(u64, String), &'static str> {
    let parsed = text.split_once('=').and_then(|(id, address)| Some((id.parse().ok()?, address.into())));
    parsed.ok_or("give the node's id and its address, such as 4=db4:7450")
}

pub async fn run(client: &Client, verb: Verb) -> Result<Report> {
    let done = match verb {
        Verb::Status => None,
        Verb::Add { node: (id, address) } => {
            tokio::select! {
                added = client.add_node(id, &address) => added?,
                never = keep_telling_of(client, id) => match never {},
            }
            Some((id, format!("Node {id} has caught up, and votes.")))
        }
        Verb::Remove { id } => {
            client.remove_node(id).await?;
            Some((id, format!("Node {id} is not in the cluster any more.")))
        }
    };
    Ok(match done {
        Some((id, line)) => Report { lines: vec![line], json: json!({ "node_id": id }) },
        None => report_on(&client.cluster().await?),
    })
}

/// Says on standard error how a node that is being added is doing.
async fn keep_telling_of(client: &Client, id: u64) -> Infallible {
    loop {
        tokio::time::sleep(TELL_EVERY).await;
        let Ok(cluster) = client.cluster().await else { continue };
        let state = match cluster.nodes.iter().find(|node| node.id == id) {
            _ if cluster.leader_id == 0 => "the cluster has no leader".into(),
            None => "the leader has not taken it on yet".into(),
            Some(node) if !node.reachable => format!("it is down: {}", node.problem),
            Some(node) if node.last_index == 0 => "it has yet to get the cluster's state".into(),
            Some(node) => format!("it is {} entries behind", node.lag.unwrap_or_default()),
        };
        eprintln!("{}", printable(&format!("waiting for node {id}: {state}")));
    }
}

pub fn report_on(cluster: &GetClusterResponse) -> Report {
    let GetClusterResponse { cluster_id, node_id, leader_id, term, nodes } = cluster;
    let mut lines = vec![match (node_id, leader_id) {
        (0, _) => "This coordinator runs alone. --node-id and --peers make it a node of a cluster.".into(),
        _ if cluster_id.is_empty() => format!("Node {node_id} is waiting for its cluster to form, or to be added."),
        (_, 0) => format!("Cluster {cluster_id}, term {term}, NO LEADER, as node {node_id} sees it"),
        _ => format!("Cluster {cluster_id}, term {term}, leader {leader_id}, as node {node_id} sees it"),
    }];
    let role = |node: &Node| short_name(node.role().as_str_name());
    let rows = nodes.iter().map(|node| {
        let state = if node.reachable { format!("up, {}", node.version) } else { format!("down: {}", node.problem) };
        let lag = node.lag.map_or("?".into(), |lag| lag.to_string());
        [node.id.to_string(), node.address.clone(), role(node).to_lowercase(), lag, state]
    });
    lines.extend(table(["NODE", "ADDRESS", "ROLE", "LAG", "STATE"], rows));

    let nodes = nodes.iter().map(|node| {
        json!({
            "id": node.id,
            "address": node.address,
            "role": role(node),
            "reachable": node.reachable,
            "problem": Some(&node.problem).filter(|problem| !problem.is_empty()),
            "last_index": node.last_index,
            "lag": node.lag,
            "version": Some(&node.version).filter(|version| !version.is_empty()),
        })
    });
    let unless_zero = |id: u64| Some(id).filter(|id| *id != 0);
    let json = json!({
        "cluster_id": Some(cluster_id).filter(|id| !id.is_empty()),
        "node_id": unless_zero(*node_id),
        "leader_id": unless_zero(*leader_id),
        "term": term,
        "nodes": nodes.collect::<Vec<_>>(),
    });
    Report { lines, json }
}
