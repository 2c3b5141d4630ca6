//! Adding and removing nodes, on the leader.

use std::collections::BTreeSet;

use ddlgate_core::{Error, limits};
use openraft::{
    ChangeMembers, LogIdOptionExt,
    error::{ClientWriteError, RaftError},
};
use tokio::time::{Instant, sleep};

use super::{
    Node, NodeId,
    args::is_address,
    types::{Member, Raft},
};
use crate::refusal::Refusal;

/// In election timeouts.
const STUCK_AFTER: u32 = 8;

impl Node {
    pub async fn add_member(&self, id: NodeId, address: String) -> Result<(), Refusal> {
        validate_id(id)?;
        if !is_address(&address) {
            return Err(Error::invalid("address", "is not HOST:PORT; give the node's, as in its --peers").into());
        }
        let raft = self.raft.get().ok_or(Refusal::NoLeader)?;
        let unchanged = |why: String| Err(Refusal::ClusterUnchanged(format!("node {id} was not added: {why}")));
        let listed = self.links.address_of(id, &address);
        if listed != address {
            return unchanged(format!("the leader's --peers has it at {listed}; give that address, or another id"));
        }
        let node_info = match self.probe(id, &address).await {
            Ok(node_info) => node_info,
            Err(problem) => return unchanged(format!("{problem}; start it first, with --node-id {id} and --peers")),
        };
        let (members, member) = (self.members(), Member { address, disk: node_info.disk });
        match members.membership().get_node(&id) {
            Some(known) if known.disk != member.disk => {
                return unchanged(format!(
                    "it is a member with another data directory; run `ddlgate cluster remove {id}`"
                ));
            }
            None if node_info.cluster.is_some() || node_info.has_own_feeds => {
                return unchanged("its data directory is in use; start it on an empty one".into());
            }
            None if members.nodes().count() >= limits::NODES => {
                return unchanged(format!("a cluster has at most {} nodes; remove one first", limits::NODES));
            }
            None if !members.nodes().any(|(id, _)| node_info.peers.contains(id)) => {
                return unchanged("its --peers names no node of this cluster; list them all there".into());
            }
            Some(known) if *known == member => {}
            _ => self.change(raft, ChangeMembers::SetNodes([(id, member.clone())].into())).await?,
        }
        // A voter that is behind would hold up every write if another node failed.
        self.until_caught_up(id, &member).await?;
        self.change(raft, ChangeMembers::AddVoterIds([id].into())).await
    }

    /// It waits for as long as the node is at work, and gives up on one that has been failing for a while.
    async fn until_caught_up(&self, id: NodeId, member: &Member) -> Result<(), Refusal> {
        let (own, end) = (self.node_info().cluster, self.log.last().index());
        let (time_limit, mut failing_since) = (STUCK_AFTER * self.settings.election_timeout, None);
        loop {
            let problem = match self.probe(id, &member.address).await {
                Ok(now) if now.cluster == own && now.last_entry.index() >= end => return Ok(()),
                _ if self.members().membership().get_node(&id) != Some(member) => {
                    return Err(Refusal::ClusterUnchanged(format!(
                        "node {id} was not added: it was removed meanwhile"
                    )));
                }
                _ if self.coordinator().is_none() => return Err(Refusal::NoLeader),
                Err(problem) => Some(format!("the leader cannot reach it at {}: {problem}", member.address)),
                Ok(now) if now.disk != member.disk => Some("it was started again on another data directory".into()),
                Ok(now) if now.cluster.is_none() => Some(format!(
                    "it has not joined, which takes calls from it to its --peers; check those, --peer-token-file and \
                     --peer-ca. It says: {}",
                    now.waits_for.unwrap_or_default()
                )),
                Ok(now) if now.cluster != own => Some("it has joined another cluster".into()),
                Ok(_) => self.send_failures().get(&id).map(|problem| format!("it does not get the log: {problem}")),
            };
            failing_since = problem.as_ref().and(failing_since.or_else(|| Some(Instant::now())));
            if let Some(problem) = problem.filter(|_| failing_since.is_some_and(|since| since.elapsed() >= time_limit))
            {
                return Err(Refusal::ClusterUnchanged(format!(
                    "node {id} does not catch up, since {problem}. It stays a learner, without a vote: mend that and \
                     add it again, or run `ddlgate cluster remove {id}`"
                )));
            }
            sleep(self.settings.heartbeat()).await;
        }
    }

    pub async fn remove_member(&self, id: NodeId) -> Result<(), Refusal> {
        validate_id(id)?;
        let (raft, members) = (self.raft.get().ok_or(Refusal::NoLeader)?, self.members());
        let mut voters: BTreeSet<NodeId> = members.voter_ids().collect();
        if !voters.remove(&id) {
            return self.change(raft, ChangeMembers::RemoveNodes([id].into())).await;
        }
        let node_infos = self.probe_all(&self.addresses()).await;
        let is_up = |id: &&NodeId| {
            let member = members.membership().get_node(id).map(|member| &member.disk);
            node_infos.get(id).is_some_and(|node_info| node_info.as_ref().is_ok_and(|one| Some(&one.disk) == member))
        };
        // Raft would begin the change, and then commit nothing more until they are back.
        if 2 * voters.iter().filter(is_up).count() <= voters.len() {
            return Err(Refusal::ClusterUnchanged(format!(
                "node {id} was not removed: no majority of the others is up; remove the nodes that are down first, or \
                 add one"
            )));
        }
        self.change(raft, ChangeMembers::RemoveVoters([id].into())).await
    }

    async fn change(&self, raft: &Raft, change: ChangeMembers<NodeId, Member>) -> Result<(), Refusal> {
        tracing::info!(?change, "changing the cluster's nodes");
        // It has two steps, and a caller that hangs up must not come between them.
        let raft = raft.clone();
        let changed = tokio::spawn(async move { raft.change_membership(change, false).await.map(drop) });
        let mut leadership = self.leadership.subscribe();
        tokio::select! {
            biased;
            changed = changed => match changed {
                Ok(Ok(())) => Ok(()),
                Ok(Err(RaftError::APIError(ClientWriteError::ChangeMembershipError(error)))) => {
                    Err(Refusal::ClusterUnchanged(format!("{error}; see `ddlgate cluster status`, and try again")))
                }
                _ => Err(Refusal::NoLeader),
            },
            _ = leadership.wait_for(|now| now.leader_term.is_none()) => Err(Refusal::NoLeader),
        }
    }
}

fn validate_id(id: NodeId) -> Result<(), Error> {
    if id == 0 { Err(Error::invalid("id", "is required; set it above 0")) } else { Ok(()) }
}
