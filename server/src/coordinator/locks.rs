//! A feed's DDL locks: the queue of requests, the events that their callers get, and the grace for a broken stream.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use ddlgate_core::{Grant, LockClaim, LockQueue, LockRequest, LockTicket, LockView, limits};
use tokio::{sync::watch, time::sleep};

use super::Coordinator;
use crate::refusal::Refusal;

const PAUSE_WHILE_OVERLOADED: Duration = Duration::from_millis(100);
/// The least time between two reports to a caller that waits, for each request ahead of it. To tell everyone of every
/// departure would take time in proportion to the square of the queue's length.
const PAUSE_FOR_EACH_AHEAD: Duration = Duration::from_millis(100);
/// The same for one with more ahead of it than a report names.
const PAUSE_FAR_BEHIND: Duration = Duration::from_secs(30);

/// The queue of one feed's DDL locks. It lives in memory; the core stores only the locks that are held.
#[derive(Clone, Default)]
pub struct Locks {
    /// The queue is its own signal: every departure marks it as changed.
    pub queue: watch::Sender<LockQueue>,
    /// For each entry of the queue, a channel that closes when it leaves.
    departures: Arc<Mutex<BTreeMap<LockTicket, watch::Sender<()>>>>,
    /// The entries that have had their turn, which a holder that reconnects can take over.
    held: Arc<Mutex<Vec<Weak<SharedEntry>>>>,
}

/// Turns true when the node that forwarded a `LockDdl` says that its caller hung up. The stream also ends when that
/// node fails, and then the caller still holds the lock.
#[derive(Clone)]
pub struct HungUp(pub watch::Receiver<bool>);

/// One message of a `LockDdl` stream. `Done` says that the request has run already.
#[derive(Debug, Clone, PartialEq)]
pub enum LockEvent {
    Queued { ahead: Vec<LockView>, truncated: bool },
    Granted(Grant),
    Done,
}

/// One `LockDdl` call. Its handler calls [`LockCall::next`] for each event. Dropping it, as a caller that hangs up
/// does, leaves the queue and releases the lock.
pub struct LockCall {
    coordinator: Arc<Coordinator>,
    /// `None` if the request has run.
    shared: Option<Arc<SharedEntry>>,
    last_event: Option<LockEvent>,
    hung_up: Option<HungUp>,
}

/// A queue entry that a later call of the same holder can take over, which leaves this empty.
struct SharedEntry(Mutex<Option<QueueEntry>>);

/// A request's position in the queue. Dropping it leaves the queue, and releases the lock if that was granted.
struct QueueEntry {
    coordinator: Arc<Coordinator>,
    feed: String,
    locks: Locks,
    ticket: LockTicket,
    claim: LockClaim,
    has_had_its_turn: bool,
    has_a_stream: bool,
}

impl QueueEntry {
    fn enter(coordinator: &Arc<Coordinator>, feed: &str, claim: LockClaim) -> Result<Self, Refusal> {
        let (locks, mut ticket) = (coordinator.locks(feed)?, None);
        // An arrival concerns none of those who came before it.
        locks.queue.send_if_modified(|queue| {
            ticket = queue.enter(claim.clone());
            locks.departures().extend(ticket.map(|ticket| (ticket, watch::Sender::new(()))));
            false
        });
        let ticket = ticket.ok_or(Refusal::Overloaded("the feed's queue of DDL locks is full"))?;
        let (coordinator, feed) = (coordinator.clone(), feed.into());
        Ok(Self { coordinator, feed, locks, ticket, claim, has_had_its_turn: false, has_a_stream: true })
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.locks.queue.send_modify(|queue| queue.leave(self.ticket));
        self.locks.departures().remove(&self.ticket);
        // A coordinator that is stopping refuses this, and so the next one finds the lock held.
        if self.has_had_its_turn {
            let (coordinator, feed, release) = (self.coordinator.clone(), self.feed.clone(), self.claim.release());
            tokio::spawn(async move {
                while let Err(Refusal::Overloaded(_)) = coordinator.execute(&feed, &release).await {
                    sleep(PAUSE_WHILE_OVERLOADED).await;
                }
            });
        }
    }
}

impl SharedEntry {
    fn of(entry: QueueEntry) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(entry))))
    }

    fn entry(&self) -> MutexGuard<'_, Option<QueueEntry>> {
        self.0.lock().expect("a panic ends the process")
    }

    fn note_turn(self: &Arc<Self>) {
        let Some(locks) = self.entry().as_mut().map(|entry| {
            entry.has_had_its_turn = true;
            entry.locks.clone()
        }) else {
            return;
        };
        let mut held = locks.held.lock().expect("a panic ends the process");
        held.retain(|shared| shared.strong_count() > 0);
        held.push(Arc::downgrade(self));
    }

    fn keep_for_its_holder(self: Arc<Self>, hung_up: Option<HungUp>) {
        let Some(coordinator) = self.entry().as_mut().filter(|entry| entry.has_had_its_turn).map(|entry| {
            entry.has_a_stream = false;
            entry.coordinator.clone()
        }) else {
            return;
        };
        tokio::spawn(async move {
            let has_hung_up = async { hung_up?.0.wait_for(|hung_up| *hung_up).await.ok().map(drop) };
            tokio::select! {
                Some(()) = has_hung_up => {}
                () = sleep(limits::LOCK_GRACE) => {}
                _ = coordinator.until_stopping() => {}
            }
            drop(self);
        });
    }
}

impl Locks {
    /// Keeps a lock that an earlier start or leader granted, for as long as its holder may take to reconnect.
    pub fn keep(coordinator: &Arc<Coordinator>, feed: &str, claim: LockClaim) {
        if let Ok(shared) = QueueEntry::enter(coordinator, feed, claim).map(SharedEntry::of) {
            shared.note_turn();
            shared.keep_for_its_holder(None);
        }
    }

    fn departures(&self) -> MutexGuard<'_, BTreeMap<LockTicket, watch::Sender<()>>> {
        self.departures.lock().expect("a panic ends the process")
    }

    async fn until_departure_of(&self, ticket: LockTicket) {
        let departure = self.departures().get(&ticket).map(watch::Sender::subscribe);
        if let Some(mut departure) = departure {
            let _ = departure.changed().await;
        }
    }

    /// Only a holder that resumes may take an entry from a stream, which it knows to be broken.
    fn take_over(&self, claim: &LockClaim, resumes: bool) -> Option<QueueEntry> {
        let held: Vec<_> =
            self.held.lock().expect("a panic ends the process").iter().filter_map(Weak::upgrade).collect();
        let is_its_own =
            |entry: &mut QueueEntry| entry.claim.is_same_attempt(claim) && (resumes || !entry.has_a_stream);
        let mut entry = held.iter().find_map(|shared| shared.entry().take_if(is_its_own))?;
        entry.has_a_stream = true;
        Some(entry)
    }
}

impl LockCall {
    pub async fn enter(
        coordinator: Arc<Coordinator>,
        feed: &str,
        request: &LockRequest,
        resumes: bool,
        hung_up: Option<HungUp>,
    ) -> Result<Self, Refusal> {
        let shared = match coordinator.read(feed, |feed| feed.claim_lock(request)).await? {
            None => None,
            Some(claim) => Some(match coordinator.locks(feed)?.take_over(&claim, resumes).map(SharedEntry::of) {
                Some(shared) => {
                    shared.note_turn();
                    shared
                }
                None if resumes => return Err(Refusal::LockLost),
                None => SharedEntry::of(QueueEntry::enter(&coordinator, feed, claim)?),
            }),
        };
        Ok(Self { coordinator, shared, last_event: None, hung_up })
    }

    /// `None` ends the call. After the grant there is no further event, except that the coordinator stops.
    pub async fn next(&mut self) -> Result<Option<LockEvent>, Refusal> {
        let event = match (&self.last_event, &self.shared) {
            (Some(LockEvent::Done), _) => return Ok(None),
            (Some(LockEvent::Granted(_)), _) => return Err(self.coordinator.until_stopping().await),
            (_, None) => LockEvent::Done,
            (_, Some(shared)) => self.wait_in(shared).await?,
        };
        if event == LockEvent::Done {
            self.shared = None;
        }
        self.last_event = Some(event);
        Ok(self.last_event.clone())
    }

    async fn wait_in(&self, shared: &Arc<SharedEntry>) -> Result<LockEvent, Refusal> {
        let seen = |entry: &QueueEntry| {
            (entry.feed.clone(), entry.locks.clone(), entry.ticket, entry.claim.clone(), entry.has_had_its_turn)
        };
        let (feed, locks, ticket, claim, is_held) = shared.entry().as_ref().map(seen).ok_or(Refusal::LockLost)?;
        if !is_held {
            if let Some(queued) = self.next_report(&locks, ticket).await? {
                return Ok(queued);
            }
            shared.note_turn();
        }
        Ok(self.coordinator.execute(&feed, &claim).await?.map_or(LockEvent::Done, LockEvent::Granted))
    }

    /// `None` once it is the caller's turn, which no pause holds up.
    async fn next_report(&self, locks: &Locks, ticket: LockTicket) -> Result<Option<LockEvent>, Refusal> {
        let pause = match &self.last_event {
            Some(LockEvent::Queued { truncated: true, .. }) => Some(PAUSE_FAR_BEHIND),
            Some(LockEvent::Queued { ahead, .. }) => Some(PAUSE_FOR_EACH_AHEAD * ahead.len() as u32),
            _ => None,
        };
        let mut queue = locks.queue.subscribe();
        // It may have moved since the last report.
        queue.mark_changed();
        loop {
            let Some(last_ahead) = queue.borrow().last_ahead_of(ticket) else { return Ok(None) };
            if let Some(pause) = pause {
                tokio::select! {
                    () = locks.until_departure_of(last_ahead) => {}
                    _ = async { sleep(pause).await; queue.changed().await } => {}
                    stopping = self.coordinator.until_stopping() => return Err(stopping),
                }
            }
            let (ahead, truncated) = queue.borrow_and_update().ahead_of(ticket);
            let event = (!ahead.is_empty()).then_some(LockEvent::Queued { ahead, truncated });
            if event.is_none() || event != self.last_event {
                return Ok(event);
            }
        }
    }
}

impl Drop for LockCall {
    fn drop(&mut self) {
        if let (Some(shared), Some(hung_up)) = (self.shared.take(), self.hung_up.take()) {
            shared.keep_for_its_holder(Some(hung_up));
        }
    }
}
