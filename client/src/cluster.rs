//! The nodes of a cluster.

use std::time::Duration;

use crate::{Client, Result, connection::call, proto};

/// A new node has to take the whole state.
const CATCH_UP_WITHIN: Duration = Duration::from_secs(3_600);

impl Client {
    /// The nodes as the first endpoint that answers sees them. A lone coordinator has none.
    pub async fn cluster(&self) -> Result<proto::GetClusterResponse> {
        call!(self.connection, cluster.get_cluster, proto::GetClusterRequest {}).await
    }

    /// Adds a node that runs on an empty data directory, and returns once it votes.
    pub async fn add_node(&self, id: u64, address: &str) -> Result<()> {
        let request = proto::AddNodeRequest { id, address: address.into() };
        call!(self.connection, cluster.add_node, request, CATCH_UP_WITHIN).await.map(drop)
    }

    /// Does nothing if there is no such node.
    pub async fn remove_node(&self, id: u64) -> Result<()> {
        call!(self.connection, cluster.remove_node, proto::RemoveNodeRequest { id }).await.map(drop)
    }
}
