//! A feed as the coordinator holds it: behind its lock, with the calls that wait for it or watch it.

use std::sync::Arc;

use ddlgate_core::{Feed, Name};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::{
    Refusal,
    backup::RunningBackups,
    key_prefix,
    locks::Locks,
    quota::{Account, Quota},
};
use crate::{admission::Admission, commit::Ticket, monitor::Monitor, waiters::Waiters, watchers::Watchers};

/// All that the coordinator keeps for one feed. A deleted feed keeps its slot, since its audit log stays.
pub(super) struct Slot {
    pub name: Name,
    /// What the keys of its records begin with in the store.
    pub key_prefix: Vec<u8>,
    /// Asynchronous, so that calls queued behind a long command hold no thread that another feed needs.
    pub live: Mutex<LiveFeed>,
    calls: Semaphore,
    pub account: Account,
    pub waiters: Waiters,
    pub watchers: Watchers,
    pub monitor: Arc<Monitor>,
    pub locks: Locks,
}

/// The part of a [`Slot`] that only the holder of the feed's lock may use.
pub(super) struct LiveFeed {
    pub feed: Feed,
    /// Once this ticket is durable, so is the whole state of `feed`.
    pub last_change: Ticket,
    pub backups: RunningBackups,
}

impl Slot {
    pub fn new(name: Name, feed: Feed, created: Ticket, admission: &Admission, quota: &Quota) -> Arc<Self> {
        let account = quota.open_account(feed.counted_bytes());
        let live = Mutex::new(LiveFeed { feed, last_change: created, backups: RunningBackups::default() });
        let (waiters, watchers, monitor, locks) = Default::default();
        let calls = Semaphore::new(admission.calls_per_feed);
        Arc::new(Self { key_prefix: key_prefix(&name), name, live, calls, account, waiters, watchers, monitor, locks })
    }

    /// Counts one call against the feed's share of `--max-calls`, for as long as the permit lives.
    pub fn admit(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        self.calls.try_acquire().map_err(|_| Refusal::Overloaded("this feed has its share of --max-calls in progress"))
    }
}
