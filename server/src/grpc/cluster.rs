//! `ClusterService`: showing, adding and removing nodes.

use std::sync::Arc;

use ddlgate_proto::v1::{self as wire, cluster_service_server::ClusterService};
use tonic::Request;

use super::Reply;
use crate::cluster::{Node, alone};

/// It holds `None` in a coordinator that runs alone.
pub struct ClusterApi(pub Option<Arc<Node>>);

#[tonic::async_trait]
impl ClusterService for ClusterApi {
    async fn get_cluster(&self, _: Request<wire::GetClusterRequest>) -> Reply<wire::GetClusterResponse> {
        Ok(match &self.0 {
            Some(node) => node.status().await.into(),
            None => wire::GetClusterResponse::default().into(),
        })
    }

    async fn add_node(&self, request: Request<wire::AddNodeRequest>) -> Reply<wire::AddNodeResponse> {
        let wire::AddNodeRequest { id, address } = request.into_inner();
        self.0.as_ref().ok_or_else(alone)?.add_member(id, address).await?;
        Ok(wire::AddNodeResponse {}.into())
    }

    async fn remove_node(&self, request: Request<wire::RemoveNodeRequest>) -> Reply<wire::RemoveNodeResponse> {
        self.0.as_ref().ok_or_else(alone)?.remove_member(request.get_ref().id).await?;
        Ok(wire::RemoveNodeResponse {}.into())
    }
}
