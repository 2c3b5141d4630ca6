//! Runs commands on feeds: it decides in memory, queues the change set, and replies once what the call saw is durable.

mod backup;
mod compactor;
mod groups;
mod keys;
mod leases;
mod locks;
mod quota;
mod sampler;
mod slot;
mod watch;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Bound::Unbounded,
    sync::{Arc, RwLock, RwLockReadGuard},
    time::Duration,
};

use ddlgate_core::{
    AuditView, ChangeSet, CheckKeys, Checked, Command, CreateFeed, Error, Feed, FeedSettings, Name, Once, Outcome,
    Page, Paging, validate,
};
use tokio::{
    sync::{MutexGuard, watch::Sender},
    task::block_in_place,
    time::{Instant, sleep_until},
};

pub use self::{
    backup::Backup,
    keys::{FeedCopies, key_prefix},
    locks::{HungUp, LockCall, LockEvent},
    quota::QuotaStatus,
    watch::{WatchCall, Watched},
};
use self::{
    leases::Leases,
    locks::Locks,
    quota::Quota,
    slot::{LiveFeed, Slot},
};
use crate::{
    admission::Admission,
    commit::{CommitLog, Ticket},
    monitor::Monitor,
    refusal::Refusal,
    store::Records,
    watchers::Subscription,
};

/// What the coordinators of one process share. A node makes a new coordinator each time that it becomes the leader.
#[derive(Clone)]
pub struct Setup {
    pub admission: Arc<Admission>,
    pub records: Arc<Records>,
    pub quota_bytes: u64,
    /// `None`: for ever.
    pub retention: Option<Duration>,
}

/// All feeds of a deployment, with the calls that wait for them. The gRPC handlers call it.
///
/// Each method takes the feed's lock, runs the core, and gives the lock back before it waits for the disk. When it
/// returns, whether with a reply or a refusal, every change that it saw is durable. A caller may drop a method's future
/// at any time: the command has then either not run, or will be stored whole.
pub struct Coordinator {
    feeds: RwLock<BTreeMap<Name, Arc<Slot>>>,
    pub log: Arc<CommitLog>,
    pub admission: Arc<Admission>,
    pub leases: Leases,
    stopping: Sender<bool>,
    quota: Quota,
}

impl Coordinator {
    /// Takes over the loaded feeds, and starts compaction and sampling, which go on until [`Self::stop`].
    pub fn start(feeds: Vec<(Name, Feed)>, log: Arc<CommitLog>, setup: Setup) -> Arc<Self> {
        let Setup { admission, records, quota_bytes, retention } = setup;
        let quota = Quota::new(quota_bytes, retention.is_some());
        let held_locks =
            feeds.iter().flat_map(|(name, feed)| feed.held_locks().map(|lock| (name.clone(), lock.clone())));
        let held_locks: Vec<_> = held_locks.collect();
        let slots = feeds
            .into_iter()
            .map(|(name, feed)| (name.clone(), Slot::new(name, feed, Ticket::default(), &admission, &quota)));
        let (feeds, stopping) = (RwLock::new(slots.collect()), Sender::new(false));
        let leases = Leases::new(Instant::now().into_std());
        let started = Arc::new(Self { feeds, log, admission, leases, stopping, quota });
        held_locks.into_iter().for_each(|(feed, claim)| Locks::keep(&started, &feed, claim));
        let coordinator = started.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = coordinator.until_stopping() => {}
                () = coordinator.clone().keep_compacting(retention, &records) => {}
                () = coordinator.keep_making_room() => {}
                () = coordinator.keep_sampling() => {}
            }
        });
        started
    }

    /// What all feeds count against the quota.
    pub fn counted_bytes(&self) -> u64 {
        self.quota.used_bytes()
    }

    /// Ends every wait, and refuses further commands.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Waits for [`Self::stop`], and returns the refusal with which a waiting call should end.
    pub async fn until_stopping(&self) -> Refusal {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
        self.refusal_once_stopped()
    }

    fn refusal_once_stopped(&self) -> Refusal {
        if self.log.is_replicated() { Refusal::NoLeader } else { Refusal::Stopping }
    }

    /// Makes sure that this node still led when this was called. Only then may a reply tell of what was read before.
    pub async fn confirm(&self) -> Result<(), Refusal> {
        Ok(self.log.until_durable(self.confirming(Ticket::default())).await?)
    }

    fn confirming(&self, seen: Ticket) -> Ticket {
        if self.log.is_replicated() { self.log.append(ChangeSet::default(), seen) } else { seen }
    }

    pub fn locks(&self, feed: &str) -> Result<Locks, Refusal> {
        Ok(self.slot(feed)?.locks.clone())
    }

    pub fn subscribe(&self, feed: &str, tier: Option<Name>) -> Result<Subscription, Refusal> {
        Ok(self.slot(feed)?.watchers.subscribe(tier))
    }

    pub fn monitor(&self, feed: &str) -> Result<Arc<Monitor>, Refusal> {
        Ok(self.slot(feed)?.monitor.clone())
    }

    pub fn monitors(&self) -> Vec<(Name, Arc<Monitor>)> {
        self.feeds().values().map(|slot| (slot.name.clone(), slot.monitor.clone())).collect()
    }

    /// Creates a feed, or succeeds without a change if it exists with the same settings.
    pub async fn create_feed(&self, name: &str, settings: &FeedSettings, incarnation: Name) -> Result<(), Refusal> {
        validate::name("feed", name)?;
        self.ensure_running()?;
        let Outcome { reply: feed, changes, .. } = Feed::create(settings, incarnation.clone())?;
        let has_room = self.slot(name).is_ok() || (self.make_room(None).await? && self.has_room(None));
        let slot = match self.feeds.write().expect("a panic ends the process").entry(name.into()) {
            Entry::Occupied(slot) => slot.get().clone(),
            Entry::Vacant(_) if !has_room => return Err(Error::QuotaReached.into()),
            Entry::Vacant(entry) => {
                tracing::info!(feed = ?name, dialect = ?settings.dialect, "creating feed");
                let created = self.log.append(changes.under(&key_prefix(name)), Ticket::default());
                entry.insert(Slot::new(name.into(), feed, created, &self.admission, &self.quota)).clone()
            }
        };
        let command = CreateFeed { settings: settings.clone(), incarnation };
        self.reply_when_durable(slot.live.lock().await, |live| self.run(&slot, live, &command)).await
    }

    pub async fn list_feeds(&self, paging: &Paging, is_shown: impl Fn(&str) -> bool) -> Result<Page<Name>, Refusal> {
        let start = paging.start::<Name>(Unbounded)?;
        let page = {
            let feeds = self.feeds();
            let names = feeds.range((start, Unbounded)).map(|(name, _)| name).filter(|name| is_shown(name));
            paging.fill(names, |name| (feeds[*name].clone(), name.len()))
        };
        let mut items = Vec::new();
        for slot in page.items {
            if !self.reply_when_durable(slot.live.lock().await, |live| Ok(live.feed.is_deleted())).await? {
                items.push(slot.name.clone());
            }
        }
        self.confirm().await?;
        Ok(Page { items, next: page.next })
    }

    pub async fn list_audit_entries(&self, feed: &str, paging: &Paging) -> Result<Page<AuditView>, Refusal> {
        self.reply_when_durable(self.slot(feed)?.live.lock().await, |live| Ok(live.feed.list_audit_entries(paging)?))
            .await
    }

    /// Answers a call that changes nothing. It counts against the feed's share of `--max-calls`.
    pub async fn read<T>(&self, feed: &str, query: impl FnOnce(&Feed) -> Result<T, Error>) -> Result<T, Refusal> {
        let slot = self.slot(feed)?;
        let _permit = slot.admit()?;
        self.on_feed(&slot, slot.live.lock().await, |live| Ok(query(&live.feed)?)).await
    }

    /// Like [`Self::read`], but never shed. It is for watches and the server's own work, which are no new calls.
    pub async fn read_unlimited<T>(
        &self,
        feed: &str,
        query: impl FnOnce(&Feed) -> Result<T, Error>,
    ) -> Result<T, Refusal> {
        let slot = self.slot(feed)?;
        self.on_feed(&slot, slot.live.lock().await, |live| Ok(query(&live.feed)?)).await
    }

    /// Runs a command. At the quota it first gives up old history, if that makes room.
    pub async fn execute<C: Command>(&self, feed: &str, command: &C) -> Result<C::Reply, Refusal> {
        self.ensure_running()?;
        let slot = self.slot(feed)?;
        let _permit = slot.admit()?;
        loop {
            match self.on_feed(&slot, slot.live.lock().await, |live| self.run(&slot, live, command)).await {
                Err(Refusal::Rule(Error::QuotaReached)) if Box::pin(self.make_room(Some(&slot))).await? => {}
                answer => return answer,
            }
        }
    }

    /// Runs an audited command at most once for its id. A repeat is answered even if the command deleted the feed.
    pub async fn execute_once<C: Command>(&self, feed: &str, once: &Once<C>) -> Result<C::Reply, Refusal> {
        match self.execute(feed, once).await {
            Err(Refusal::Rule(gone @ Error::FeedNotFound(_))) => {
                let slot = self.slot(feed)?;
                let if_repeat = |live: &mut LiveFeed| match live.feed.is_repeat(once) {
                    true => self.run(&slot, live, once),
                    false => Err(gone.into()),
                };
                self.reply_when_durable(slot.live.lock().await, if_repeat).await
            }
            answer => answer,
        }
    }

    /// Runs the check, and while every key must wait, runs it again after each change that may end the wait. It has to
    /// run as a command each time, because a SAFE verdict gives the key to the caller.
    pub async fn check_keys(&self, feed: &str, check: &mut CheckKeys, wait: Duration) -> Result<Checked, Refusal> {
        if wait.is_zero() {
            return self.execute(feed, check).await;
        }
        self.ensure_running()?;
        let slot = self.slot(feed)?;
        let deadline = Instant::now() + wait;
        let (mut permit, mut wait_permit) = (Some(slot.admit()?), None);
        loop {
            check.will_wait = Instant::now() < deadline;
            let run_and_enlist = |live: &mut LiveFeed| {
                let before = live.last_change;
                let mut checked = self.run(&slot, live, check)?;
                // Still under the feed's lock, so that no change can slip in between.
                let awaited = std::mem::take(&mut checked.awaited);
                Ok((checked, (!awaited.is_empty()).then(|| slot.waiters.add(awaited)), live.last_change != before))
            };
            let (checked, waiter, wrote) = match self.on_feed(&slot, slot.live.lock().await, run_and_enlist).await {
                Err(Refusal::Rule(Error::QuotaReached)) if Box::pin(self.make_room(Some(&slot))).await? => continue,
                answer => answer?,
            };
            drop(permit.take());
            let Some(waiter) = waiter else { return Ok(checked) };
            wait_permit = wait_permit.or_else(|| self.admission.begin_waiting());
            if wait_permit.is_none() {
                // What it reported may be what the others wait for, so that stands, and then it cannot be refused.
                return if wrote { Ok(checked) } else { Err(Refusal::Overloaded("--max-waits calls are waiting")) };
            }
            let _present = check.agent().map(|agent| slot.monitor.last_seen.begin_waiting(agent));
            tokio::select! {
                () = waiter.woken() => {}
                () = sleep_until(deadline) => {}
                stopping = self.until_stopping() => return Err(stopping),
            }
            check.resumed = true;
        }
    }

    async fn on_feed<T>(
        &self,
        slot: &Slot,
        live: MutexGuard<'_, LiveFeed>,
        act: impl FnOnce(&mut LiveFeed) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let unless_deleted = |live: &mut LiveFeed| match live.feed.is_deleted() {
            true => Err(Error::FeedNotFound(slot.name.clone()).into()),
            false => act(live),
        };
        self.reply_when_durable(live, unless_deleted).await
    }

    /// Runs `act` under the feed's lock, and returns its result once the feed's last change is durable. A refusal waits
    /// too, since it may rest on a change that a crash would take back.
    async fn reply_when_durable<T>(
        &self,
        mut live: MutexGuard<'_, LiveFeed>,
        act: impl FnOnce(&mut LiveFeed) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let before = live.last_change;
        let (result, seen) = (act(&mut live), live.last_change);
        drop(live);
        // A write confirms the leader by itself.
        self.log.until_durable(if seen == before { self.confirming(seen) } else { seen }).await?;
        result
    }

    /// Runs a command and queues its changes. It has no await, so a caller that hangs up cannot come between the two.
    /// Call it within [`Self::reply_when_durable`], which asks for the sync.
    fn run<C: Command>(&self, slot: &Slot, live: &mut LiveFeed, command: &C) -> Result<C::Reply, Refusal> {
        if self.log.is_full_for(live.last_change) {
            return Err(Refusal::Overloaded("the disk is behind"));
        }
        // A long command hands this thread's other tasks to another thread, or they would wait for its end.
        let is_brief = live.feed.is_brief(command);
        let mut run = || self.run_here(slot, live, command);
        Ok(if is_brief { run() } else { block_in_place(run) }?)
    }

    fn run_here<C: Command>(&self, slot: &Slot, live: &mut LiveFeed, command: &C) -> Result<C::Reply, Error> {
        let outcome = live.feed.execute_when(self.quota.fullness(Some(&slot.account)), command)?;
        if !outcome.changes.is_empty() {
            self.quota.count(&slot.account, live.feed.counted_bytes());
            live.backups.tell(&outcome.changes);
            live.last_change = self.log.append_lazily(outcome.changes.under(&slot.key_prefix), live.last_change);
            slot.waiters.wake(&outcome.signals);
            slot.watchers.tell(&outcome.notify_scope);
        }
        if let Some(agent) = command.agent() {
            slot.monitor.last_seen.note_call(&agent);
        }
        Ok(outcome.reply)
    }

    fn ensure_running(&self) -> Result<(), Refusal> {
        if *self.stopping.borrow() { Err(self.refusal_once_stopped()) } else { Ok(()) }
    }

    fn slot(&self, feed: &str) -> Result<Arc<Slot>, Error> {
        validate::name("feed", feed)?;
        self.feeds().get(feed).cloned().ok_or_else(|| Error::FeedNotFound(feed.into()))
    }

    fn feeds(&self) -> RwLockReadGuard<'_, BTreeMap<Name, Arc<Slot>>> {
        self.feeds.read().expect("a panic ends the process")
    }
}
