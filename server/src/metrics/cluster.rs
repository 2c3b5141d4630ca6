//! The metrics of a node's cluster.

use std::fmt;

use ddlgate_proto::v1::{GetClusterResponse, Node};
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

/// A name, its help, and how to read it if it is known.
type NodeGauge = (&'static str, &'static str, fn(&Node) -> Option<u64>);

const OF_NODES: [NodeGauge; 2] = [
    ("cluster_node_up", "1 if the node answers this one", |node| Some(node.reachable.into())),
    ("cluster_lag_entries", "The entries of the log by which the node is behind the leader", |node| node.lag),
];

#[derive(Debug)]
pub struct Cluster(pub GetClusterResponse);

impl Collector for Cluster {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let GetClusterResponse { node_id, leader_id, term, nodes, .. } = &self.0;
        for (name, help, value) in [
            ("cluster_leader", "The id of the leader, or 0 if this node knows of none", *leader_id),
            ("cluster_is_leader", "1 on the leader", (leader_id == node_id).into()),
            ("cluster_term", "The term, which each election raises", *term),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as f64))?;
        }
        for (name, help, read) in OF_NODES {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (id, value) in nodes.iter().filter_map(|node| Some((node.id, read(node)?))) {
                metric.encode_family(&[("node", id)])?.encode_gauge(&(value as f64))?;
            }
        }
        Ok(())
    }
}
