//! Whether a node belongs in a cluster: forming one, being added, and being turned away.

use std::{collections::BTreeMap, time::Duration};

use openraft::{LogIdOptionExt, Membership};
use tokio::time::{Instant, sleep};

use super::{
    Node, NodeId, NodeInfo,
    disk::{self, Identity, Joined, record},
    node_info::NodeInfos,
    types::{Applied, LogId, Member, Members},
};
use crate::clock::new_incarnation;

const COMPLAIN_AFTER: Duration = Duration::from_secs(2);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
const START_ANEW: &str = "start it on an empty data directory, and add it with `ddlgate cluster add`";

/// What a node that is in no cluster does next.
enum Step {
    Found(BTreeMap<NodeId, Member>),
    Join(Joined),
    Wait(String),
}

impl Node {
    /// The error says why this node must not take part.
    pub(super) async fn join(&self) -> Result<(), String> {
        let mut next_complaint = Instant::now() + COMPLAIN_AFTER;
        while self.joined.get().is_none() {
            match next_step(&self.node_info(), &self.probe_all(&self.settings.peers).await, &self.settings.peers)? {
                Step::Found(members) => self.found(members).await,
                Step::Join(joined) => {
                    self.own_disk.write(self.identity_record(&joined)).await;
                    tracing::info!(cluster = joined.id, "joined the cluster");
                    self.joined.get_or_init(|| joined);
                }
                Step::Wait(why) => {
                    if Instant::now() >= next_complaint {
                        tracing::warn!("not in a cluster yet: {}", why.escape_debug());
                        next_complaint = Instant::now() + COMPLAIN_EVERY;
                    }
                    self.waits_for.send_replace(Some(why));
                    sleep(self.settings.heartbeat()).await;
                }
            }
        }
        Ok(())
    }

    /// The first state is a snapshot, which brings the others whatever feeds this node had.
    async fn found(&self, members: BTreeMap<NodeId, Member>) {
        let first = LogId::new(Default::default(), 1);
        let joined = Joined { id: new_incarnation().into(), log_index: first.index };
        let members = Members::new(Some(first), Membership::from(members));
        self.machine.replace(Applied { through: Some(first), members }, self.identity_record(&joined)).await;
        self.log.begin_after(first);
        tracing::info!(cluster = joined.id, "founded the cluster");
        self.joined.get_or_init(|| joined);
    }

    fn identity_record(&self, joined: &Joined) -> ddlgate_core::ChangeSet {
        let identity = Identity { node: self.settings.id, disk: self.disk_id.clone(), cluster: Some(joined.clone()) };
        record(disk::IDENTITY, &identity)
    }

    /// Returns only if the node must stop, and says why. A node that a leader talks to has nothing to ask.
    pub(super) async fn until_excluded(&self, joined: &Joined) -> String {
        loop {
            if self.leadership.borrow().leader(self.settings.id).is_none() {
                let mut addresses = self.addresses();
                addresses.extend(self.settings.peers.clone());
                let node_infos = self.probe_all(&addresses).await;
                if let Some(why) = reason_to_leave(&self.node_info(), joined, &node_infos, &self.settings.peers) {
                    return why;
                }
            }
            sleep(self.settings.election_timeout).await;
        }
    }
}

fn next_step(own: &NodeInfo, node_infos: &NodeInfos, peers: &BTreeMap<NodeId, String>) -> Result<Step, String> {
    let (id, answers) = (own.node, || node_infos.values().flatten());
    let in_a_cluster = answers().filter_map(|node_info| Some((node_info.cluster.clone()?, &node_info.members)));
    if let Some((cluster, members)) = in_a_cluster.max_by_key(|(_, members)| *members.log_id()) {
        return match (members.log_id().index(), members.membership().get_node(&id)) {
            (None, _) => Ok(Step::Wait(format!("the nodes of cluster {cluster} that answer have no state yet"))),
            _ if own.has_own_feeds => Err(format!(
                "the data directory has feeds of its own, and its peers are cluster {cluster}, whose state would \
                 replace them; back them up if they matter, and {START_ANEW}"
            )),
            (Some(log_index), Some(member)) if member.disk == own.disk => {
                Ok(Step::Join(Joined { id: cluster, log_index }))
            }
            (_, Some(_)) => Err(format!(
                "cluster {cluster} knows node {id} with another data directory, and a node that has forgotten its log \
                 could undo acknowledged writes; give it its own directory back, or run `ddlgate cluster remove {id}`, \
                 start it again, and add it with `ddlgate cluster add`"
            )),
            (_, None) => Ok(Step::Wait(format!("to add it, run `ddlgate cluster add {id}={}`", peers[&id]))),
        };
    }
    // With less than all of them, nodes that lost their disks could found a second cluster beside the first.
    for (other, node_info) in node_infos {
        match node_info {
            Err(problem) => return Ok(Step::Wait(format!("it takes every node to form one; node {other}: {problem}"))),
            Ok(node_info) if node_info.peers != own.peers => {
                return Ok(Step::Wait(format!("node {other} has other --peers; give every node the same")));
            }
            Ok(_) => {}
        }
    }
    let with_feeds: Vec<NodeId> = answers().filter(|one| one.has_own_feeds).map(|one| one.node).collect();
    let founder = with_feeds.first().or(own.peers.first()).copied().unwrap_or(id);
    if with_feeds.len() > 1 {
        let why = format!("the nodes {with_feeds:?} each have feeds; start all but one on an empty data directory");
        return if founder != id && own.has_own_feeds { Err(why) } else { Ok(Step::Wait(why)) };
    }
    let member = |one: &NodeInfo| (one.node, Member { address: peers[&one.node].clone(), disk: one.disk.clone() });
    Ok(match founder == id {
        true => Step::Found(answers().map(member).collect()),
        false => Step::Wait(format!("node {founder} is to found it; see its log")),
    })
}

fn reason_to_leave(
    own: &NodeInfo,
    joined: &Joined,
    node_infos: &NodeInfos,
    peers: &BTreeMap<NodeId, String>,
) -> Option<String> {
    let (id, answers) = (own.node, || node_infos.values().flatten());
    let of_peers = || answers().filter(|one| peers.contains_key(&one.node)).filter_map(|one| one.cluster.as_ref());
    let has_majority = |cluster: &&String| 2 * of_peers().filter(|other| other == cluster).count() > peers.len();
    if let Some(theirs) = of_peers().find(has_majority).filter(|theirs| **theirs != joined.id) {
        return Some(format!(
            "the data directory belongs to cluster {}, and most of --peers to cluster {theirs}; correct --data-dir or \
             --peers, or {START_ANEW}",
            joined.id
        ));
    }
    let ours = answers().chain([own]).filter(|one| one.cluster == own.cluster).map(|one| &one.members);
    let latest = ours.max_by_key(|members| *members.log_id())?;
    let is_member = latest.membership().get_node(&id).is_some_and(|member| member.disk == own.disk);
    (latest.log_id().index() > Some(joined.log_index) && !is_member)
        .then(|| format!("node {id} was removed from cluster {}; to bring it back, {START_ANEW}", joined.id))
}
