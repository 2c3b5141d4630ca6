//! The cluster as one node sees it, for `GetCluster`, the metrics and the page.

use ddlgate_proto::v1::{self as wire, NodeRole};
use openraft::LogIdOptionExt;

use super::{Node, NodeId};

impl Node {
    pub async fn status(&self) -> wire::GetClusterResponse {
        let (own, members) = (self.node_info(), self.members());
        let addresses = Some(self.addresses()).filter(|all| !all.is_empty()).unwrap_or(self.settings.peers.clone());
        let node_infos = self.probe_all(&addresses).await;
        let metrics = self.raft.get().map(|raft| raft.metrics().borrow().clone());
        let leader = self.leadership.borrow().leader(own.node);

        let answer_of = |id: NodeId| match (&node_infos[&id], members.membership().get_node(&id)) {
            (Ok(node_info), Some(member)) if node_info.disk != member.disk => {
                Err("it has another data directory".into())
            }
            (answer, _) => answer.as_ref().map_err(String::clone),
        };
        let acknowledged = |id: NodeId| metrics.as_ref()?.replication.as_ref()?.get(&id)?.index();
        let last_index = |id: NodeId| answer_of(id).map_or(acknowledged(id), |one| one.last_entry.index().or(Some(0)));
        let end = leader.filter(|leader| node_infos.contains_key(leader)).and_then(last_index);
        let node = |(id, address): (NodeId, String)| wire::Node {
            id,
            address,
            role: match members.membership().get_node(&id) {
                None => NodeRole::Waiting,
                Some(_) if leader == Some(id) => NodeRole::Leader,
                Some(_) if members.voter_ids().any(|voter| voter == id) => NodeRole::Follower,
                Some(_) => NodeRole::Learner,
            }
            .into(),
            reachable: answer_of(id).is_ok(),
            problem: answer_of(id).err().unwrap_or_default(),
            last_index: last_index(id).unwrap_or_default(),
            lag: end.zip(last_index(id)).map(|(end, last)| end.saturating_sub(last)),
            version: answer_of(id).map(|one| one.version.clone()).unwrap_or_default(),
        };
        wire::GetClusterResponse {
            cluster_id: own.cluster.unwrap_or_default(),
            node_id: own.node,
            leader_id: leader.unwrap_or_default(),
            term: metrics.as_ref().map_or(0, |metrics| metrics.current_term),
            nodes: addresses.into_iter().map(node).collect(),
        }
    }
}
