//! A node's term as the leader. Its coordinator decides as a lone one does, and the cluster stands in for its disk.

use std::sync::Arc;

use openraft::ServerState;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};
use tonic::service::Routes;

use super::{
    Node,
    types::{LeaderId, Proposal, Raft, Vote},
};
use crate::{commit::CommitLog, coordinator::Coordinator, store::Group};

/// Builds the gRPC services with which a new leader's coordinator answers calls.
pub type RoutesOf = fn(Arc<Coordinator>, Option<Arc<Node>>) -> Routes;

/// What a node has while it leads. It is dropped, with the feeds in memory, when the node steps down.
pub struct LeaderTerm {
    pub coordinator: Arc<Coordinator>,
    pub routes: Routes,
}

impl Node {
    /// Returns when Raft has stopped.
    pub(super) async fn lead_when_elected(self: &Arc<Self>, raft: &Raft, routes_of: RoutesOf) {
        let mut metrics = raft.server_metrics();
        let is_elected = |state, vote: Vote| state == ServerState::Leader && vote.committed;
        while let Ok(vote) = metrics.wait_for(|now| is_elected(now.state, now.vote)).await.map(|now| now.vote) {
            tokio::select! {
                _ = metrics.wait_for(|now| now.vote != vote || now.state != ServerState::Leader) => {}
                () = self.lead(raft, vote.leader_id, routes_of) => {}
            }
            let freeing = self.step_down();
            if self.leadership.borrow().is_stopping {
                return std::future::pending().await;
            }
            // The memory may not hold the feeds twice.
            if let Some(freeing) = freeing {
                let _ = freeing.await;
            }
            self.machine.copy_feeds_again().await;
            sleep(self.settings.heartbeat() / 10).await;
        }
    }

    async fn lead(self: &Arc<Self>, raft: &Raft, leader: LeaderId, routes_of: RoutesOf) {
        // Commit a no-op first. Once it is applied, so is every entry that was committed in earlier terms.
        if !propose(raft, leader, None).await {
            return;
        }
        let log = CommitLog::replicated();
        let coordinator = Coordinator::start(self.machine.take_feeds().await, log.clone(), self.setup.clone());
        let routes = routes_of(coordinator.clone(), Some(self.clone()));
        self.leadership
            .send_modify(|leadership| leadership.leader_term = Some(Arc::new(LeaderTerm { coordinator, routes })));
        tracing::info!(term = leader.term, "leading");
        tokio::select! {
            () = replicate(raft, leader, &log) => {}
            () = self.until_majority_is_lost(raft) => tracing::warn!("no majority answers"),
        }
    }

    /// Gives the task that frees the feeds.
    fn step_down(&self) -> Option<JoinHandle<()>> {
        let mut ended = None;
        self.leadership.send_if_modified(|leadership| {
            ended = leadership.leader_term.take();
            if ended.is_some() {
                leadership.since = Instant::now();
            }
            ended.is_some()
        });
        let leader_term = ended?;
        tracing::warn!("no longer leading");
        leader_term.coordinator.stop();
        leader_term.coordinator.log.abandon();
        let (coordinator, time_limit) = (leader_term.coordinator.clone(), self.settings.election_timeout);
        drop(leader_term);
        Some(tokio::spawn(async move {
            // The calls that are ending still hold it.
            let is_last = async {
                while Arc::strong_count(&coordinator) > 1 {
                    sleep(time_limit / 100).await;
                }
            };
            let _ = timeout(time_limit / 4, is_last).await;
            // Freeing a large state takes seconds.
            let _ = spawn_blocking(move || drop(coordinator)).await;
        }))
    }

    /// Safety does not rest on this clock. It only ends the calls that would otherwise wait for ever.
    async fn until_majority_is_lost(&self, raft: &Raft) {
        let (mut metrics, time_limit) = (raft.metrics(), 2 * self.settings.election_timeout);
        while timeout(time_limit, metrics.changed()).await.is_ok()
            && metrics.borrow().millis_since_quorum_ack.is_none_or(|millis| u128::from(millis) < time_limit.as_millis())
        {
            sleep(self.settings.heartbeat()).await;
        }
    }
}

/// One group at a time: all that arrives during a round shares the next.
async fn replicate(raft: &Raft, leader: LeaderId, log: &CommitLog) {
    loop {
        let (group, ticket) = log.next_to_replicate().await;
        // Replies that wrote nothing need only a heartbeat from a majority. That has a short deadline, so if it fails,
        // an empty entry confirms the leader instead.
        let is_confirmed =
            group.is_empty() && matches!(raft.get_read_log_id().await, Ok((Some(last), _)) if last.leader_id == leader);
        if !is_confirmed && !propose(raft, leader, Some(group)).await {
            return;
        }
        log.declare_durable(ticket);
    }
}

/// Appends a group to the log. Returns whether it was committed and applied.
async fn propose(raft: &Raft, leader: LeaderId, group: Option<Group>) -> bool {
    raft.client_write(Proposal { leader, group: group.map(Arc::new) }).await.is_ok_and(|reply| reply.data)
}
