//! Several coordinators that act as one. openraft agrees on the log, whose entries are the leader's groups of change
//! sets, so a follower runs no rule and parses no SQL.

mod args;
mod disk;
mod hang_ups;
mod joining;
mod leader_term;
mod leadership;
mod links;
mod log;
mod membership;
mod node_info;
mod receiving;
mod routing;
mod sending;
mod snapshot;
mod state_machine;
mod status;
#[cfg(test)]
mod tests;
mod types;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use openraft::SnapshotPolicy;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub use self::{
    args::{Args, Settings},
    leader_term::RoutesOf,
    leadership::Leadership,
    receiving::PeerApi,
    snapshot::write_backup,
    types::NodeId,
};
use self::{
    disk::{Disk, Identity, Joined},
    hang_ups::HangUps,
    links::Links,
    log::Log,
    node_info::NodeInfo,
    sending::Network,
    snapshot::Spool,
    state_machine::StateMachine,
    types::{Members, Raft},
};
use crate::{
    clock::new_incarnation,
    commit::CommitLog,
    coordinator::{Coordinator, Setup},
    refusal::Refusal,
    store::{self, Database},
};

/// This process as a member of a cluster.
///
/// `main` opens it and spawns [`Node::run`], which joins or founds the cluster, starts Raft, and stands for election.
/// While the node leads it has a coordinator. The gRPC edge gives every call to [`Node::route`], which answers it with
/// that coordinator or forwards it to the leader.
pub struct Node {
    settings: Arc<Settings>,
    disk_id: String,
    began_with_feeds: bool,
    joined: OnceLock<Joined>,
    /// What kept it from joining when it last tried.
    waits_for: watch::Sender<Option<String>>,
    /// It starts once the node has joined.
    raft: OnceLock<Raft>,
    log: Log,
    machine: StateMachine,
    own_disk: Arc<Disk>,
    spool: Spool,
    links: Links,
    leadership: watch::Sender<Leadership>,
    /// When a leader was last heard, or a vote was last cast or asked for.
    last_contact: Mutex<Option<Instant>>,
    /// Why the last message to each node failed, if it did.
    send_failures: Mutex<BTreeMap<NodeId, String>>,
    hang_ups: HangUps,
    setup: Setup,
}

/// Why a node cannot start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot call the other nodes: {0}")]
    Links(#[from] ddlgate_client::Error),
}

/// The refusal of a call about the cluster by a coordinator that runs alone.
pub fn alone() -> Refusal {
    Refusal::ClusterUnchanged("this coordinator runs alone; restart it with --node-id and --peers".into())
}

/// Refuses to run alone on a node's data directory. It may lack the latest writes, and its peers may be serving without
/// it.
pub fn ensure_in_no_cluster(database: &Database) -> Result<(), store::Error> {
    match disk::get(database, disk::IDENTITY)? {
        Some(Identity { node, cluster: Some(Joined { id, .. }), .. }) => {
            Err(store::Error::OfNode { node, cluster: id })
        }
        _ => Ok(()),
    }
}

impl Node {
    /// Loads the node's identity, log and state. It talks to no other node yet.
    pub async fn open(settings: Settings, commits: Arc<CommitLog>, setup: Setup) -> Result<Arc<Self>, OpenError> {
        let records = setup.records.clone();
        let new_disk = || Disk::new(commits.clone(), records.clone());
        let (identity, log, machine, spool) = records.read(|database| {
            let machine = StateMachine::load(database, new_disk())?;
            let log = Log::load(database, new_disk(), machine.clone())?;
            Ok((disk::get::<Identity>(database, disk::IDENTITY)?, log, machine, Spool(database.path.clone())))
        })?;
        let (own_disk, settings) = (new_disk(), Arc::new(settings));
        let identity = match identity {
            Some(identity) if identity.node == settings.id => identity,
            Some(Identity { node, cluster: Some(Joined { id, .. }), .. }) => {
                return Err(store::Error::OfNode { node, cluster: id }.into());
            }
            _ => Identity { node: settings.id, disk: new_incarnation().into(), cluster: None },
        };
        own_disk.write(disk::record(disk::IDENTITY, &identity)).await;
        Ok(Arc::new(Self {
            links: Links::new(settings.clone())?,
            settings,
            disk_id: identity.disk,
            began_with_feeds: machine.has_feeds().await,
            joined: identity.cluster.map_or_else(OnceLock::new, OnceLock::from),
            waits_for: watch::Sender::default(),
            raft: OnceLock::new(),
            log,
            machine,
            own_disk,
            spool,
            leadership: watch::Sender::new(Leadership::new()),
            last_contact: Mutex::default(),
            send_failures: Mutex::default(),
            hang_ups: HangUps::default(),
            setup,
        }))
    }

    /// Takes part in the cluster. The error says why it cannot any more.
    pub async fn run(self: Arc<Self>, routes_of: RoutesOf) -> Result<Infallible, String> {
        self.join().await?;
        let joined = self.joined.get().expect("it has joined");
        let (network, log, machine) = (Network(self.clone()), self.log.clone(), self.machine.clone());
        let raft = Raft::new(self.settings.id, self.raft_config(), network, log, machine).await;
        let raft = raft.map_err(|error| format!("Raft cannot start: {error}; replace this node"))?;
        let raft = self.raft.get_or_init(|| raft);
        let stopped =
            || format!("Raft has stopped: {:?}; start this node again", raft.metrics().borrow().running_state);
        tokio::select! {
            why = self.until_excluded(joined) => Err(why),
            () = self.lead_when_elected(raft, routes_of) => Err(stopped()),
            () = self.keep_electing(raft) => Err(stopped()),
            () = self.keep_log_short(raft) => Err(stopped()),
        }
    }

    fn raft_config(&self) -> Arc<openraft::Config> {
        let millis = |duration: Duration| duration.as_millis() as u64;
        let timeout = millis(self.settings.election_timeout);
        Arc::new(openraft::Config {
            heartbeat_interval: millis(self.settings.heartbeat()),
            enable_elect: false,
            // Without the timer, the first is how long a vote may take, and the second how long a follower refuses one.
            election_timeout_min: timeout * 4 / 5,
            election_timeout_max: timeout * 4 / 5 + 1,
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Default::default()
        })
    }

    /// openraft would go by the count of entries, whose sizes differ ten thousandfold.
    async fn keep_log_short(&self, raft: &Raft) {
        loop {
            if let Some(index) = self.log.excess()
                && raft.trigger().snapshot().await.and(raft.trigger().purge_log(index).await).is_err()
            {
                return;
            }
            sleep(self.settings.heartbeat()).await;
        }
    }

    /// `None` unless this node leads.
    pub fn coordinator(&self) -> Option<Arc<Coordinator>> {
        self.leadership.borrow().leader_term.as_ref().map(|leader_term| leader_term.coordinator.clone())
    }

    /// Returns once whether a leader is known differs from `had_one`.
    pub async fn until_leader_is_known_or_lost(&self, had_one: bool) {
        let _ = self.leadership.subscribe().wait_for(|now| now.leader(self.settings.id).is_some() != had_one).await;
    }

    /// Ends every wait, and lets the others elect a leader while the last writes finish.
    pub fn stop(&self) {
        self.leadership.send_modify(|leadership| leadership.is_stopping = true);
        self.coordinator().inspect(|coordinator| coordinator.stop());
        self.raft.get().inspect(|raft| raft.runtime_config().heartbeat(false));
    }

    /// After this nothing more is written.
    pub async fn close(&self) {
        if let Some(raft) = self.raft.get() {
            let _ = raft.shutdown().await;
        }
    }

    /// The newest, which may not be committed yet.
    fn members(&self) -> Arc<Members> {
        self.raft.get().map(|raft| raft.server_metrics().borrow().membership_config.clone()).unwrap_or_default()
    }

    fn addresses(&self) -> BTreeMap<NodeId, String> {
        self.members().nodes().map(|(id, member)| (*id, self.links.address_of(*id, &member.address).into())).collect()
    }

    fn send_failures(&self) -> MutexGuard<'_, BTreeMap<NodeId, String>> {
        self.send_failures.lock().expect("a panic ends the process")
    }

    fn address_of(&self, id: NodeId) -> Option<String> {
        self.settings.peers.get(&id).cloned().or_else(|| self.addresses().remove(&id))
    }
}
