//! A feed's DDL locks: who stands in the queue, and telling them when it moves.

use std::sync::Arc;

use ddlgate_core::{Grant, LockClaim, LockQueue, LockRequest, LockTicket, LockView};
use tokio::sync::watch;

use crate::coordinator::{Coordinator, Refusal};

/// The queue is its own signal: every departure marks it as changed.
pub type Locks = watch::Sender<LockQueue>;

#[derive(Debug, Clone, PartialEq)]
pub enum LockNews {
    Queued { ahead: Vec<LockView>, truncated: bool },
    Granted(Grant),
    Done,
}

/// One caller's request. Dropping it, as a caller that hangs up does, gives up its place or its lock.
pub struct LockCall {
    coordinator: Arc<Coordinator>,
    feed: String,
    /// `None` if the request had run before it came.
    place: Option<Place>,
    last_news: Option<LockNews>,
}

struct Place {
    locks: Locks,
    ticket: LockTicket,
    claim: LockClaim,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.locks.send_modify(|queue| queue.leave(self.ticket));
    }
}

impl LockCall {
    pub async fn enter(coordinator: Arc<Coordinator>, feed: String, request: &LockRequest) -> Result<Self, Refusal> {
        let place = match coordinator.read(&feed, |feed| feed.claim_lock(request)).await? {
            None => None,
            Some(claim) => {
                let (locks, mut ticket) = (coordinator.locks(&feed)?, None);
                // An arrival concerns none of those who came before it.
                locks.send_if_modified(|queue| {
                    ticket = queue.enter(claim.clone());
                    false
                });
                let ticket = ticket.ok_or(Refusal::Overloaded("the feed's queue of DDL locks is full"))?;
                Some(Place { locks, ticket, claim })
            }
        };
        Ok(Self { coordinator, feed, place, last_news: None })
    }

    /// `None` ends the call. After the grant there is no news, except that the coordinator stops.
    pub async fn next(&mut self) -> Result<Option<LockNews>, Refusal> {
        let news = match (&self.last_news, &self.place) {
            (Some(LockNews::Done), _) => return Ok(None),
            (Some(LockNews::Granted(_)), _) => return Err(self.coordinator.until_stopping().await),
            (_, None) => LockNews::Done,
            (_, Some(place)) => self.wait_in(place).await?,
        };
        if news == LockNews::Done {
            self.place = None;
        }
        self.last_news = Some(news);
        Ok(self.last_news.clone())
    }

    async fn wait_in(&self, place: &Place) -> Result<LockNews, Refusal> {
        let mut queue = place.locks.subscribe();
        loop {
            let (ahead, truncated) = queue.borrow_and_update().ahead_of(place.ticket);
            if ahead.is_empty() {
                let grant = self.coordinator.execute(&self.feed, &place.claim).await?;
                return Ok(grant.map_or(LockNews::Done, LockNews::Granted));
            }
            let news = LockNews::Queued { ahead, truncated };
            if self.last_news.as_ref() != Some(&news) {
                return Ok(news);
            }
            tokio::select! {
                _ = queue.changed() => {}
                stopping = self.coordinator.until_stopping() => return Err(stopping),
            }
        }
    }
}
