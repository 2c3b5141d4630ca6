//! Reads transactions from one server after another, and gives each out once the feed has every DDL before it.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition, Unreadable,
    event::RawEvent,
    gtid::Gtid,
    source::{Stream, random_server_id},
    transaction::{Ended, Failure, Outcome, Transactions, Work},
};
use futures_util::FutureExt;
use tokio::time::Instant;

use super::{
    Binlog, Options,
    decoder::Decoder,
    feed::Feed,
    hindrances::EventWait,
    holds::Lane,
    place::Place,
    sources,
    sources::{ControlConnection, Divergence},
    start::StartAt,
};
use crate::{Error, error::Result};

/// After so long without progress, it looks for a rewind, or a server that has more.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Call [`next`](Self::next) until it has nothing, and then wait with [`until_ready`](Self::until_ready). Answer each
/// transaction with [`pass`](Self::pass) or [`take_back`](Self::take_back). After an outage, call
/// [`disconnect`](Self::disconnect) and go on.
pub(super) struct Reader<'a> {
    pub binlog: &'a Binlog,
    pub options: &'a Options,
    pub lane: Lane,
    pub server_id: u32,
    pub has_checked_names: bool,
    pub place: Place,
    pub feed: Feed,
    pub decoder: Decoder,
    connection: Option<(ControlConnection, Stream)>,
    preferred: Option<usize>,
    /// Counts the connections. What was read beside one says nothing of the next.
    pub connections: u64,
    /// Where the source's log ended at the first connection.
    pub end: Option<GtidPosition>,
    /// `None` until the place to begin is found.
    transactions: Option<Transactions>,
    /// The revision of the catalog from which `transactions` has its left-out parents.
    kept_at: Option<u64>,
    waiting: Option<Waiting>,
    /// The commit of an XA transaction that was prepared before the place where reading began.
    looked_back_for: Option<Gtid>,
    passed: u64,
    silent_since: Option<Instant>,
    look_due: Instant,
    divergence: Divergence,
}

/// What has been read, and not given out.
enum Waiting {
    Event(ddlgate_binlog::Result<RawEvent>),
    ForOperator(RawEvent, Unreadable, EventWait),
    ForFeed(Ended),
}

impl<'a> Reader<'a> {
    pub fn new(
        binlog: &'a Binlog,
        options: &'a Options,
        lane: Lane,
        place: Place,
        feed: Feed,
        keeps_stored_values: bool,
    ) -> Self {
        let decoder = Decoder::new(&feed, &binlog.source, keeps_stored_values);
        let server_id = if lane == Lane::Main { binlog.server_id } else { random_server_id() };
        let (connection, preferred, connections, end, transactions, kept_at) = Default::default();
        let (waiting, looked_back_for, silent_since, divergence) = Default::default();
        let (passed, look_due) = (place.rows_after, Instant::now());
        Self {
            binlog,
            options,
            lane,
            server_id,
            has_checked_names: false,
            place,
            feed,
            decoder,
            connection,
            preferred,
            connections,
            end,
            transactions,
            kept_at,
            waiting,
            looked_back_for,
            passed,
            silent_since,
            look_due,
            divergence,
        }
    }

    /// The end of the last transaction that was given out or left out. `None` until it has found its place.
    pub fn at(&self) -> Option<&GtidPosition> {
        match &self.waiting {
            Some(Waiting::ForFeed(ended)) => Some(&ended.before),
            _ => self.transactions.as_ref().map(Transactions::at),
        }
    }

    /// The position through which it has given out or left out every transaction.
    pub fn position(&self) -> u64 {
        self.passed
    }

    /// The server that it reads.
    pub async fn source(&mut self) -> Result<&ControlConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.open().await?,
        };
        Ok(&self.connection.insert(connection).0)
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
        if let Some(Waiting::ForFeed(ended)) = self.waiting.take() {
            self.take_back(ended);
        }
    }

    async fn open(&mut self) -> Result<(ControlConnection, Stream)> {
        self.feed.refresh().await?;
        let start = match (&self.transactions, &self.place.gtids) {
            (Some(transactions), _) => StartAt::After(transactions.at()),
            _ if self.looked_back_for.is_some() => StartAt::Oldest(self.passed),
            (None, Some(gtids)) => StartAt::After(gtids),
            (None, None) => StartAt::Near(self.passed),
        };
        let (read, preferred) = (self.feed.read.as_ref(), self.preferred.take());
        let (control, opened) = sources::open(self.binlog, self.server_id, read, start, preferred).await?;
        // A failover or a crash may have lost the end that was aimed at.
        let is_ahead = |end: &GtidPosition| self.feed.read.iter().chain([&opened.end]).any(|log| log.contains_all(end));
        self.end = self.end.take().filter(is_ahead).or(Some(opened.end));
        let new = || Transactions::new(opened.after, self.passed, self.feed.filter.clone(), self.feed.naming);
        self.transactions.get_or_insert_with(new).reconnect(opened.charsets.clone());
        (self.decoder.decoders.source, self.decoder.decoders.charsets) = (control.database.clone(), opened.charsets);
        (self.kept_at, self.silent_since, self.look_due) = (None, None, Instant::now() + LOOK_EVERY);
        self.connections += 1;
        Ok((control, opened.stream))
    }

    /// The next transaction, if it can be had without waiting for the source or the feed.
    pub async fn next(&mut self) -> Result<Option<Ended>> {
        loop {
            if self.connection.is_none() {
                self.source().await?;
            }
            let (Some((control, stream)), Some(transactions)) = (&mut self.connection, &mut self.transactions) else {
                unreachable!("`source` has connected");
            };
            if self.kept_at.replace(self.feed.catalog.revision) != Some(self.feed.catalog.revision) {
                transactions.keep_also(self.feed.catalog.left_out_ancestors(&self.feed.filter));
            }
            let event = match self.waiting.take() {
                Some(Waiting::ForFeed(ended)) => return self.once_in_the_feed(ended).await,
                Some(Waiting::ForOperator(event, problem, mut wait)) => {
                    if !wait.is_over(&mut self.feed, transactions.at(), &problem, self.options).await? {
                        self.waiting = Some(Waiting::ForOperator(event, problem, wait));
                        return Ok(None);
                    }
                    self.waiting = pass_over(transactions, &event)?.map(Waiting::ForFeed);
                    continue;
                }
                Some(Waiting::Event(event)) => event?,
                None => match stream.next().now_or_never() {
                    Some(event) => event?,
                    None => return self.through_lull().await.map(|()| None),
                },
            };
            self.silent_since = None;
            transactions.prepare_for(&event, &control.database).await?;
            let ended = match transactions.read(&event) {
                Ok(ended) => ended,
                Err(Failure::Spool(error)) => return Err(Error::Spool(error)),
                Err(Failure::Log(problem)) if problem.can_be_passed() && transactions.is_skipping() => {
                    pass_over(transactions, &event)?
                }
                // The caller gets to report what came before.
                Err(Failure::Log(problem)) => {
                    self.waiting = Some(Waiting::ForOperator(event, problem, EventWait::new()));
                    return Ok(None);
                }
            };
            if let Some(ended) = ended {
                return self.once_in_the_feed(ended).await;
            }
        }
    }

    /// Waits until [`Self::next`] may have something. It is safe to cancel.
    pub async fn until_ready(&mut self) {
        match (&self.waiting, &mut self.connection) {
            (Some(Waiting::ForFeed(_) | Waiting::ForOperator(..)), _) => self.feed.until_moved().await,
            (None, Some((_, stream))) => self.waiting = Some(Waiting::Event(stream.next().await)),
            (Some(Waiting::Event(_)), _) | (None, None) => {}
        }
    }

    /// The changes of an XA transaction that it has read the first half of.
    pub fn prepared(&mut self, xa: &[u8]) -> Option<&mut Work> {
        self.transactions.as_mut()?.prepared(xa)
    }

    /// Whether the source has sent nothing more, as opposed to a wait for the feed.
    pub fn is_in_lull(&self) -> bool {
        self.silent_since.is_some()
    }

    pub fn pass(&mut self, ended: &Ended) {
        self.feed.pass(ended);
        (self.passed, self.divergence) = (ended.after.position(), Divergence::default());
        self.look_due = Instant::now() + LOOK_EVERY;
    }

    /// The transaction comes again on a new connection, unless the next server has another in its place.
    pub fn take_back(&mut self, ended: Ended) {
        self.connection = None;
        if let Some(transactions) = &mut self.transactions {
            transactions.take_back(ended);
        }
    }

    async fn once_in_the_feed(&mut self, ended: Ended) -> Result<Option<Ended>> {
        match self.is_in_the_feed(&ended).await {
            Ok(true)
                if matches!(ended.outcome, Outcome::CommitsUnknownXa) && self.looked_back_for != Some(ended.gtid) =>
            {
                tracing::info!(commit = %ended.gtid, "looking back for the rows of an XA transaction");
                self.preferred = self.connection.take().map(|(control, _)| control.index);
                (self.looked_back_for, self.transactions) = (Some(ended.gtid), None);
            }
            Ok(true) => return Ok(Some(ended)),
            Ok(false) if self.connection.is_some() => self.waiting = Some(Waiting::ForFeed(ended)),
            not_here => {
                self.take_back(ended);
                not_here?;
            }
        }
        Ok(None)
    }

    /// If another server is to be read, it drops the connection.
    async fn is_in_the_feed(&mut self, ended: &Ended) -> Result<bool> {
        if !self.feed.covers(ended) {
            self.feed.wait(Duration::ZERO).await?;
        }
        let Some((control, _)) = &mut self.connection else { return Ok(false) };
        if self.feed.covers(ended) && !control.vouches_for(ended.gtid) {
            control.look(self.feed.read.as_ref()).await?;
        }
        if self.feed.covers(ended) && control.vouches_for(ended.gtid) {
            return Ok(true);
        }
        self.look_if_due(Some(ended)).await.map(|()| false)
    }

    async fn through_lull(&mut self) -> Result<()> {
        let silence = self.silent_since.get_or_insert_with(Instant::now).elapsed();
        if silence >= self.binlog.max_silence {
            return Err(Error::outage(format!("the source has sent nothing for {} s", silence.as_secs())));
        }
        self.look_if_due(None).await
    }

    /// Leaves this server for another, if the feed goes on and this one's log does not go with it.
    async fn look_if_due(&mut self, next: Option<&Ended>) -> Result<()> {
        if Instant::now() < self.look_due {
            return Ok(());
        }
        self.feed.listen(Duration::ZERO).await?;
        let at = next.map(|next| &next.before).or(self.at()).map_or(0, GtidPosition::position);
        let read = self.feed.read.as_ref();
        if let Some((control, _)) = self.connection.as_mut().filter(|_| read.is_some_and(|read| read.position() > at)) {
            control.look(read).await?;
            let goes_on = match next {
                Some(next) => self.feed.covers(next) && control.vouches_for(next.gtid),
                None => control.has_more_of_the_feed_than(at),
            };
            if !goes_on {
                next.map_or(Ok(()), |next| self.divergence.judge(control, next, &self.feed))?;
                self.preferred = sources::further(self.binlog, read, control, at).await;
                self.connection.take_if(|_| self.preferred.is_some());
            }
        }
        self.look_due = Instant::now() + LOOK_EVERY;
        Ok(())
    }
}

/// Goes on past an event that cannot be read, as the producer does once an operator lets it.
fn pass_over(transactions: &mut Transactions, event: &RawEvent) -> Result<Option<Ended>> {
    transactions.pass_over(event).map_err(|failure| match failure {
        Failure::Spool(error) => Error::Spool(error),
        Failure::Log(problem) => problem.after(transactions.at()).into(),
    })
}
