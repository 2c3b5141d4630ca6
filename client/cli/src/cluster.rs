//! `ddlgate cluster`.

use ddlgate_client::{
    Client,
    proto::{GetClusterResponse, Node},
};
use serde_json::json;

use crate::{
    Result,
    output::{Report, short_name, table},
};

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
            client.add_node(id, &address).await?;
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
