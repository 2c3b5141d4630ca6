//! What the agents of one feed share within a process.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use ddlgate_client::ConditionKind;
use tokio::sync::watch;

use super::hosts::Address;
use crate::{Conditions, guard, pace::Pace, producer};

/// A replica that discovery has found, and that is to have a guard.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    pub server_id: u32,
    pub address: Address,
    /// The replication connection that brings the feed, if it has several.
    pub connection: Option<String>,
}

/// One feed's servers, as far as they are known. Clones share it.
///
/// Keep one for as long as the feed is run, and attach it to the options of the feed's producer and guards. It outlasts
/// each of them, and discovery too, so that any of these can be started again without the others.
#[derive(Debug, Clone, Default)]
pub struct Chain {
    pace: Pace,
    /// By tier.
    pub(super) replicas: watch::Sender<BTreeMap<String, Replica>>,
    /// What is added to the conditions of each tier's guard. The producer's stand under the empty name.
    notes: Arc<Mutex<BTreeMap<String, Conditions>>>,
}

impl Chain {
    /// The replicas that are to have guards, by tier.
    pub fn replicas(&self) -> watch::Receiver<BTreeMap<String, Replica>> {
        self.replicas.subscribe()
    }

    /// For a feed whose discovery has been turned off.
    pub fn forget_replicas(&self) {
        self.replicas.send_if_modified(|replicas| !std::mem::take(replicas).is_empty());
        self.notes_for("").replace(&[ConditionKind::UnguardedReplica], []);
    }

    pub fn attach_producer(&self, options: &mut producer::Options) {
        (options.pace, options.notes) = (self.pace.clone(), Some(self.notes_for("")));
    }

    pub fn attach_guard(&self, options: &mut guard::Options) {
        (options.pace, options.notes) = (self.pace.clone(), Some(self.notes_for(&options.tier)));
    }

    pub(super) fn notes_for(&self, tier: &str) -> Conditions {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).entry(tier.into()).or_default().clone()
    }

    pub(super) fn forget_notes_for(&self, tier: &str) {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).remove(tier);
    }
}
