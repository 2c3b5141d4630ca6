//! A feed's DDL locks: who stands in the queue, telling them when it moves, and keeping a lock whose stream broke.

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

#[derive(Clone, Default)]
pub struct Locks {
    /// The queue is its own signal: every departure marks it as changed.
    pub queue: watch::Sender<LockQueue>,
    /// For each place, a channel that closes when it is given up.
    departures: Arc<Mutex<BTreeMap<LockTicket, watch::Sender<()>>>>,
    /// The places that have had their turn.
    held: Arc<Mutex<Vec<Weak<Seat>>>>,
}

/// Comes with a call that another node forwarded. Such a stream also ends when that node fails, and then its caller
/// still holds the lock. It turns true when the node says that the caller itself hung up.
#[derive(Clone)]
pub struct HungUp(pub watch::Receiver<bool>);

#[derive(Debug, Clone, PartialEq)]
pub enum LockNews {
    Queued { ahead: Vec<LockView>, truncated: bool },
    Granted(Grant),
    Done,
}

/// One caller's request. Dropping it, as a caller that hangs up does, gives up its place or its lock.
pub struct LockCall {
    coordinator: Arc<Coordinator>,
    /// `None` if the request has run.
    seat: Option<Arc<Seat>>,
    last_news: Option<LockNews>,
    hung_up: Option<HungUp>,
}

/// Empty once a later call has taken over its place.
struct Seat(Mutex<Option<Place>>);

struct Place {
    coordinator: Arc<Coordinator>,
    feed: String,
    locks: Locks,
    ticket: LockTicket,
    claim: LockClaim,
    has_had_its_turn: bool,
    has_a_stream: bool,
}

impl Place {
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

impl Drop for Place {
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

impl Seat {
    fn of(place: Place) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(place))))
    }

    fn place(&self) -> MutexGuard<'_, Option<Place>> {
        self.0.lock().expect("a panic ends the process")
    }

    fn note_turn(self: &Arc<Self>) {
        let Some(locks) = self.place().as_mut().map(|place| {
            place.has_had_its_turn = true;
            place.locks.clone()
        }) else {
            return;
        };
        let mut held = locks.held.lock().expect("a panic ends the process");
        held.retain(|seat| seat.strong_count() > 0);
        held.push(Arc::downgrade(self));
    }

    fn keep_for_its_holder(self: Arc<Self>, hung_up: Option<HungUp>) {
        let Some(coordinator) = self.place().as_mut().filter(|place| place.has_had_its_turn).map(|place| {
            place.has_a_stream = false;
            place.coordinator.clone()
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
    /// For a lock that an earlier start or an earlier leader granted.
    pub fn keep(coordinator: &Arc<Coordinator>, feed: &str, claim: LockClaim) {
        if let Ok(seat) = Place::enter(coordinator, feed, claim).map(Seat::of) {
            seat.note_turn();
            seat.keep_for_its_holder(None);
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

    /// Only a holder that resumes may take a place from a stream, which it knows to be broken.
    fn take_over(&self, claim: &LockClaim, resumes: bool) -> Option<Place> {
        let held: Vec<_> =
            self.held.lock().expect("a panic ends the process").iter().filter_map(Weak::upgrade).collect();
        let is_its_own = |place: &mut Place| place.claim.is_same_attempt(claim) && (resumes || !place.has_a_stream);
        let mut place = held.iter().find_map(|seat| seat.place().take_if(is_its_own))?;
        place.has_a_stream = true;
        Some(place)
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
        let seat = match coordinator.read(feed, |feed| feed.claim_lock(request)).await? {
            None => None,
            Some(claim) => Some(match coordinator.locks(feed)?.take_over(&claim, resumes).map(Seat::of) {
                Some(seat) => {
                    seat.note_turn();
                    seat
                }
                None if resumes => return Err(Refusal::LockLost),
                None => Seat::of(Place::enter(&coordinator, feed, claim)?),
            }),
        };
        Ok(Self { coordinator, seat, last_news: None, hung_up })
    }

    /// `None` ends the call. After the grant there is no news, except that the coordinator stops.
    pub async fn next(&mut self) -> Result<Option<LockNews>, Refusal> {
        let news = match (&self.last_news, &self.seat) {
            (Some(LockNews::Done), _) => return Ok(None),
            (Some(LockNews::Granted(_)), _) => return Err(self.coordinator.until_stopping().await),
            (_, None) => LockNews::Done,
            (_, Some(seat)) => self.wait_in(seat).await?,
        };
        if news == LockNews::Done {
            self.seat = None;
        }
        self.last_news = Some(news);
        Ok(self.last_news.clone())
    }

    async fn wait_in(&self, seat: &Arc<Seat>) -> Result<LockNews, Refusal> {
        let seen = |place: &Place| {
            (place.feed.clone(), place.locks.clone(), place.ticket, place.claim.clone(), place.has_had_its_turn)
        };
        let (feed, locks, ticket, claim, is_held) = seat.place().as_ref().map(seen).ok_or(Refusal::LockLost)?;
        if !is_held {
            if let Some(queued) = self.next_report(&locks, ticket).await? {
                return Ok(queued);
            }
            seat.note_turn();
        }
        Ok(self.coordinator.execute(&feed, &claim).await?.map_or(LockNews::Done, LockNews::Granted))
    }

    /// `None` once it is the caller's turn, which no pause holds up.
    async fn next_report(&self, locks: &Locks, ticket: LockTicket) -> Result<Option<LockNews>, Refusal> {
        let pause = match &self.last_news {
            Some(LockNews::Queued { truncated: true, .. }) => Some(PAUSE_FAR_BEHIND),
            Some(LockNews::Queued { ahead, .. }) => Some(PAUSE_FOR_EACH_AHEAD * ahead.len() as u32),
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
            let news = (!ahead.is_empty()).then_some(LockNews::Queued { ahead, truncated });
            if news.is_none() || news != self.last_news {
                return Ok(news);
            }
        }
    }
}

impl Drop for LockCall {
    fn drop(&mut self) {
        if let (Some(seat), Some(hung_up)) = (self.seat.take(), self.hung_up.take()) {
            seat.keep_for_its_holder(Some(hung_up));
        }
    }
}
