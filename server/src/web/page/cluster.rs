//! The card of a node's cluster.

use ddlgate_proto::v1::{GetClusterResponse, Node, NodeRole};
use maud::{Markup, html};

use super::{condition::Tone, words::text};

pub fn summary(cluster: &GetClusterResponse) -> Option<(Tone, String)> {
    match cluster.leader_id {
        0 => Some((Tone::Bad, "No leader".into())),
        leader if leader != cluster.node_id => Some((Tone::Busy, format!("Following node {leader}"))),
        _ => None,
    }
}

pub fn section(cluster: &GetClusterResponse) -> Markup {
    let GetClusterResponse { node_id, leader_id, term, nodes, .. } = cluster;
    html! {
        section.card.feed #cluster {
            header {
                h2 { "Cluster" }
                span.quiet { "term " (term) ", as node " (node_id) " sees it" }
                @if *leader_id != 0 && leader_id != node_id {
                    span.quiet.watermark { "The feeds are on the leader's page." }
                }
            }
            p.chips { @for node in nodes { (chip(node)) } }
        }
    }
}

fn chip(node: &Node) -> Markup {
    let (tone, role) = match node.role() {
        _ if !node.reachable => (Tone::Bad, "down"),
        NodeRole::Leader => (Tone::Good, "leader"),
        NodeRole::Follower => (Tone::Busy, "follower"),
        NodeRole::Learner => (Tone::Warning, "being added"),
        _ => (Tone::Warning, "waiting"),
    };
    html! {
        span.pill.(tone.class()) title=(node.problem) {
            "Node " (node.id) " · " (text(&node.address)) " · " (role)
            @if let Some(lag) = node.lag.filter(|_| node.role() != NodeRole::Leader) { " · lag " (lag) }
        }
    }
}
