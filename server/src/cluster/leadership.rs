//! Who leads, as far as this node knows, and when it stands for election.
//!
//! openraft 0.9 has no pre-vote: a node that is cut off would raise its term again and again, and depose a sound leader
//! when it is back. So its timer is off, and a node stands only once a majority says that it would vote.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::ServerState;
use tokio::time::{Instant, sleep};

use super::{Node, NodeId, leader_term::LeaderTerm, types::Raft};

/// Who leads, as far as this node knows. Calls that are being routed watch it for changes.
#[derive(Clone)]
pub struct Leadership {
    /// Set while this node leads.
    pub(super) leader_term: Option<Arc<LeaderTerm>>,
    /// The leader that was heard within the election timeout.
    pub(super) heard: Option<NodeId>,
    /// When the leader last changed or was lost.
    pub(super) since: Instant,
    pub(super) is_stopping: bool,
}

impl Leadership {
    pub(super) fn new() -> Self {
        Self { leader_term: None, heard: None, since: Instant::now(), is_stopping: false }
    }

    pub fn leader(&self, own: NodeId) -> Option<NodeId> {
        self.leader_term.as_ref().map(|_| own).or(self.heard)
    }
}

impl Node {
    /// Called when a leader's message was accepted.
    pub(super) fn note_leader_contact(&self, leader: NodeId) {
        self.put_off_election();
        self.note_heard(Some(leader));
    }

    pub(super) fn put_off_election(&self) {
        *self.last_contact.lock().expect("a panic ends the process") = Some(Instant::now());
    }

    pub(super) fn would_vote(&self) -> bool {
        self.silence() >= self.settings.election_timeout && self.leadership.borrow().leader_term.is_none()
    }

    fn silence(&self) -> Duration {
        self.last_contact.lock().expect("a panic ends the process").map_or(Duration::MAX, |contact| contact.elapsed())
    }

    fn note_heard(&self, leader: Option<NodeId>) {
        let is_news = self.leadership.send_if_modified(|leadership| {
            let is_news = std::mem::replace(&mut leadership.heard, leader) != leader;
            if is_news {
                leadership.since = Instant::now();
            }
            is_news
        });
        match leader {
            _ if !is_news => {}
            Some(leader) => tracing::info!(leader, "following"),
            None => tracing::warn!("the leader has fallen silent"),
        }
    }

    /// Never returns.
    pub(super) async fn keep_electing(&self, raft: &Raft) {
        let (id, timeout, heartbeat) = (self.settings.id, self.settings.election_timeout, self.settings.heartbeat());
        loop {
            if let Some(rest) = timeout.checked_sub(self.silence()) {
                sleep(rest).await;
                continue;
            }
            let silent = self.leadership.borrow().heard;
            self.note_heard(None);
            let metrics = raft.server_metrics().borrow().clone();
            // Nodes stand one after another, so that they seldom stand against each other.
            let rivals = metrics.membership_config.voter_ids().filter(|other| *other < id && Some(*other) != silent);
            sleep(heartbeat / 5 + heartbeat * rivals.count() as u32).await;
            let may_stand = metrics.state != ServerState::Leader && !self.leadership.borrow().is_stopping;
            let configs = metrics.membership_config.membership().get_joint_config();
            if may_stand && self.would_vote() && self.wins_pre_vote(configs).await && self.would_vote() {
                self.put_off_election();
                let _ = raft.trigger().elect().await;
            } else {
                sleep(heartbeat / 2).await;
            }
        }
    }

    /// Asks the other nodes whether they would vote for this one. While the voters change, it takes a majority of both
    /// the old and the new.
    async fn wins_pre_vote(&self, configs: &[BTreeSet<NodeId>]) -> bool {
        if !configs.iter().any(|voters| voters.contains(&self.settings.id)) {
            return false;
        }
        let (own, addresses, mut willing) = (self.node_info(), self.addresses(), BTreeSet::new());
        let mut node_infos: FuturesUnordered<_> =
            addresses.iter().map(|(id, address)| self.probe(*id, address)).collect();
        while let Some(node_info) = node_infos.next().await {
            let agrees = node_info.ok().filter(|one| one.cluster == own.cluster && one.last_entry <= own.last_entry);
            willing.extend(agrees.filter(|one| one.would_vote).map(|one| one.node));
            if configs.iter().all(|voters| 2 * voters.intersection(&willing).count() > voters.len()) {
                return true;
            }
        }
        false
    }
}
