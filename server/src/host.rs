//! What this process is: a coordinator that runs alone, or a node of a cluster, which has a coordinator while it leads.

use std::{error::Error, sync::Arc};

use prometheus_client::metrics::histogram::Histogram;

use crate::{
    cluster::{self, Node, OpenError},
    commit::{CommitLog, Writer},
    config::Config,
    coordinator::{Coordinator, FeedCopies, Setup},
    store::{self, Store},
};

/// The state of the process that the gRPC and HTTP servers share. `main` opens it once, before it listens.
#[derive(Clone)]
pub struct Host {
    pub role: Role,
    pub setup: Setup,
    pub sync_seconds: Histogram,
}

/// Whether the process was started with `--node-id`.
#[derive(Clone)]
pub enum Role {
    Alone(Arc<Coordinator>),
    Node(Arc<Node>),
}

impl Host {
    /// Opens the data directory and loads the feeds. The caller must finish the [`Writer`] before the process ends.
    pub async fn open(config: &Config) -> Result<(Self, Writer), Box<dyn Error>> {
        let settings = config.cluster.settings(&config.access)?;
        let in_directory = |problem: store::Error| problem.of(&config.data_dir);
        let store = Store::open(&config.data_dir).map_err(in_directory)?;
        let (records, setup) = (store.records.clone(), config.setup(store.records.clone()));
        let (log, writer) = CommitLog::start(store)?;
        let role = match settings {
            Some(settings) => match Node::open(settings, log.clone(), setup.clone()).await {
                Ok(node) => Role::Node(node),
                Err(OpenError::Store(problem)) => return Err(in_directory(problem).into()),
                Err(other) => return Err(other.into()),
            },
            None => {
                records.read(cluster::ensure_in_no_cluster).map_err(in_directory)?;
                let feeds = records.read(FeedCopies::load).and_then(FeedCopies::into_feeds).map_err(in_directory)?;
                Role::Alone(Coordinator::start(feeds, log.clone(), setup.clone()))
            }
        };
        Ok((Self { role, setup, sync_seconds: log.sync_seconds.clone() }, writer))
    }

    /// Returns `None` on a node that does not lead.
    pub fn coordinator(&self) -> Option<Arc<Coordinator>> {
        match &self.role {
            Role::Alone(coordinator) => Some(coordinator.clone()),
            Role::Node(node) => node.coordinator(),
        }
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        match &self.role {
            Role::Alone(_) => None,
            Role::Node(node) => Some(node.clone()),
        }
    }

    /// Ends every wait, and refuses further calls.
    pub fn stop(&self) {
        match &self.role {
            Role::Alone(coordinator) => coordinator.stop(),
            Role::Node(node) => node.stop(),
        }
    }
}
