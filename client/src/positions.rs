//! From a transaction's name in the source's log to a position of the feed.

use std::{collections::VecDeque, num::NonZeroUsize};

use ddlgate_proto::{
    Transaction,
    v1::{ResolvePositionRequest, ResolvePositionResponse},
};

use crate::{Client, Result, connection::call};

impl Client {
    /// Says between which two DDLs a transaction lies. `transaction` is its GTID, or on a feed without GTIDs the
    /// `FILE:OFFSET` of one of its events. It is [`crate::Reason::NotStable`] until the producer has read it.
    pub async fn resolve_position(&self, feed: &str, transaction: &str) -> Result<ResolvePositionResponse> {
        let request = ResolvePositionRequest { feed: feed.into(), source_position: transaction.into() };
        call!(self.connection, query.resolve_position, request).await
    }
}

/// Keeps the answers of [`Client::resolve_position`] that were used last. Each serves all transactions of its interval.
#[derive(Debug)]
pub struct PositionCache {
    feed: String,
    capacity: NonZeroUsize,
    /// The one that was used last comes first. All are of one incarnation.
    intervals: VecDeque<ResolvePositionResponse>,
}

impl PositionCache {
    /// Beyond `capacity` intervals, the one that was not used for longest goes. They are searched one by one, so take
    /// about one for each partition that is read.
    pub fn new(feed: impl Into<String>, capacity: NonZeroUsize) -> Self {
        Self { feed: feed.into(), capacity, intervals: VecDeque::new() }
    }

    /// Call it after each join, with [`crate::Consumer::incarnation`]. Another incarnation voids every answer.
    pub fn set_incarnation(&mut self, incarnation: &str) {
        self.intervals.retain(|interval| interval.incarnation == incarnation);
    }

    /// As [`Client::resolve_position`], which it calls only if no answer that it has covers the transaction. So
    /// `next_ddl` may be unset in an answer although a DDL has followed since.
    pub async fn resolve(&mut self, client: &Client, transaction: &str) -> Result<&ResolvePositionResponse> {
        let interval = match self.take(transaction) {
            Some(known) => known,
            None => {
                let new = client.resolve_position(&self.feed, transaction).await?;
                self.make_room_for(&new);
                new
            }
        };
        self.intervals.push_front(interval);
        Ok(&self.intervals[0])
    }

    fn take(&mut self, transaction: &str) -> Option<ResolvePositionResponse> {
        let transaction = Transaction::parse(transaction)?;
        self.intervals.remove(self.intervals.iter().position(|interval| interval.covers(&transaction))?)
    }

    /// The newest interval grows with the watermark, and each answer for it takes the place of the one before.
    fn make_room_for(&mut self, new: &ResolvePositionResponse) {
        self.set_incarnation(&new.incarnation);
        self.intervals.retain(|known| known.after != new.after);
        self.intervals.truncate(self.capacity.get() - 1);
    }
}
