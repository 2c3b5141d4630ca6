//! Reads, waits for the feed, delivers and reports, on one server after another.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition, Unreadable,
    event::RawEvent,
    gtid::{Gtid, before_next},
    source::Stream,
    transaction::{Ended, Failure, Outcome, Transactions},
};
use ddlgate_change::Sink;
use ddlgate_client::ConditionKind;
use futures_util::FutureExt;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    Options,
    decoder::Decoder,
    delivery::Delivery,
    feed::Feed,
    hindrances, included, sources,
    sources::{ControlConnection, Divergence},
    start::StartAt,
    statements::Reach,
};
use crate::{Error, error::Result};

/// Progress is reported this long after it was made, in one call for all that came meanwhile.
const REPORT_AFTER: Duration = Duration::from_millis(200);
/// After so long without progress, it looks for a rewind, a second tail, or a server that has more.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long a stop waits for the coordinator to take the last report.
const LAST_REPORT_WITHIN: Duration = Duration::from_secs(8);

pub(super) struct Follower<'a, S> {
    options: &'a Options,
    feed: Feed,
    has_checked_names: bool,
    reach: Reach,
    decoder: Decoder,
    delivery: Delivery<'a, S>,
    /// Where the source's log ended at the first connection.
    end: Option<GtidPosition>,
    /// `None` until the place to begin is found.
    transactions: Option<Transactions>,
    /// The commit of an XA transaction that was prepared before the place where reading began.
    looked_back_for: Option<Gtid>,
    /// The end of the last transaction that the sink has committed.
    done: Option<GtidPosition>,
    report_due: Option<Instant>,
    look_due: Instant,
    divergence: Divergence,
}

enum Pause {
    CaughtUp,
    LookBack,
    ReadFrom(usize),
}

impl<'a, S: Sink> Follower<'a, S> {
    pub fn new(options: &'a Options, feed: Feed, delivery: Delivery<'a, S>) -> Self {
        let (decoder, look_due) = (Decoder::new(&feed, options), Instant::now());
        let (end, transactions, looked_back_for, done, report_due, divergence) = Default::default();
        Self {
            options,
            feed,
            has_checked_names: false,
            reach: Reach::default(),
            decoder,
            delivery,
            end,
            transactions,
            looked_back_for,
            done,
            report_due,
            look_due,
            divergence,
        }
    }

    pub fn delivered_through(&self) -> u64 {
        self.done.as_ref().map_or(0, GtidPosition::position)
    }

    /// Returns when it has caught up. After [`Error::Disconnected`] it can be called again.
    pub async fn follow(&mut self) -> Result<()> {
        self.report().await?;
        self.feed.refresh().await?;
        if self.feed.stable == 0 && self.options.until_caught_up {
            let end = sources::open(self.options, None, StartAt::Oldest(0), None).await?.1.end;
            if self.end.get_or_insert(end).position() == 0 {
                return Ok(());
            }
        }
        if self.transactions.is_none() && self.done.is_none() {
            self.feed.until_begun().await?;
        }
        let mut preferred = None;
        loop {
            let (mut control, stream) = self.open(preferred).await?;
            preferred = Some(control.index);
            if !self.has_checked_names {
                let end = self.end.as_ref().filter(|_| self.options.until_caught_up);
                included::until_all_exist(self.options, &mut self.feed, &control.database, end).await?;
                self.has_checked_names = true;
            }
            match self.read(&mut control, stream).await? {
                Pause::CaughtUp => {
                    self.feed.refresh().await?;
                    return self.clear_next_gaps().await;
                }
                Pause::LookBack => self.transactions = None,
                Pause::ReadFrom(other) => preferred = Some(other),
            }
        }
    }

    async fn open(&mut self, preferred: Option<usize>) -> Result<(ControlConnection, Stream)> {
        let passed = self.delivered_through().max(self.feed.began_after);
        let place = match (&self.transactions, &self.feed.began_after_gtids) {
            (Some(transactions), _) => StartAt::After(transactions.at()),
            _ if self.looked_back_for.is_some() => StartAt::Oldest(passed),
            (None, Some(gtids)) => StartAt::After(gtids),
            (None, None) => StartAt::Near(passed),
        };
        let (control, opened) = sources::open(self.options, self.feed.read.as_ref(), place, preferred).await?;
        tracing::info!(source = %control.database, after = %opened.after, "reading the binary log");
        self.options.conditions.clear(ConditionKind::SourceUnreachable, "");
        // A failover or a crash may have lost the end that was aimed at.
        let is_ahead = |end: &GtidPosition| self.feed.read.iter().chain([&opened.end]).any(|log| log.contains_all(end));
        self.end = self.end.take().filter(is_ahead).or(Some(opened.end));
        let new = || Transactions::new(opened.after, passed, self.feed.filter.clone(), self.feed.naming);
        let transactions = self.transactions.get_or_insert_with(new);
        transactions.reconnect(opened.charsets.clone());
        (self.decoder.decoders.source, self.decoder.decoders.charsets) = (control.database.clone(), opened.charsets);
        self.look_due = Instant::now() + LOOK_EVERY;
        Ok((control, opened.stream))
    }

    fn transactions(&mut self) -> &mut Transactions {
        self.transactions.as_mut().expect("`open` has set it")
    }

    async fn read(&mut self, control: &mut ControlConnection, mut stream: Stream) -> Result<Pause> {
        loop {
            let at = self.transactions.as_ref().map(Transactions::at);
            if self.options.until_caught_up && at.zip(self.end.as_ref()).is_some_and(|(at, end)| at.contains_all(end)) {
                return Ok(Pause::CaughtUp);
            }
            let event = match stream.next().now_or_never() {
                Some(event) => event?,
                None => match self.through_lull(control, &mut stream).await? {
                    Ok(event) => event,
                    Err(pause) => return Ok(pause),
                },
            };
            self.transactions().prepare_for(&event, &control.database).await?;
            let ended = match self.transactions().read(&event) {
                Ok(ended) => ended,
                Err(Failure::Spool(error)) => return Err(Error::Spool(error)),
                Err(Failure::Log(problem)) => self.pass_over(&event, problem).await?,
            };
            let Some(mut ended) = ended else { continue };
            match self.pass(control, &mut ended).await {
                Ok(None) => self.report_if_due().await?,
                not_passed => {
                    self.transactions().take_back(ended);
                    return not_passed.map(|pause| pause.expect("it was not passed"));
                }
            }
        }
    }

    /// Goes on past an event that cannot be read, as the producer does once an operator lets it.
    async fn pass_over(&mut self, event: &RawEvent, problem: Unreadable) -> Result<Option<Ended>> {
        if !(problem.can_be_passed() && self.transactions().is_skipping()) {
            self.report().await?;
            let at = self.transactions().at().clone();
            hindrances::until_event_is_passed(&mut self.feed, &at, &problem, self.options).await?;
        }
        self.transactions().pass_over(event).map_err(|failure| match failure {
            Failure::Spool(error) => Error::Spool(error),
            Failure::Log(problem) => problem.after(self.transactions().at()).into(),
        })
    }

    /// Those that lie before whatever transaction comes next.
    async fn clear_next_gaps(&mut self) -> Result<()> {
        let at = self.transactions().at().position();
        self.feed.clear_gaps_through(before_next(at)).await
    }

    /// A lull is the time to flush, to report and to look around.
    async fn through_lull(
        &mut self,
        control: &mut ControlConnection,
        stream: &mut Stream,
    ) -> Result<std::result::Result<RawEvent, Pause>> {
        self.delivery.flush().await?;
        let mut silence = Duration::ZERO;
        while silence < self.options.max_silence {
            self.report_if_due().await?;
            if let Some(other) = self.look_if_due(control, None).await? {
                return Ok(Err(Pause::ReadFrom(other)));
            }
            self.clear_next_gaps().await?;
            let since = Instant::now();
            match timeout_at(self.report_due.unwrap_or(self.look_due), stream.next()).await {
                Ok(event) => return Ok(Ok(event?)),
                Err(_) => silence += since.elapsed(),
            }
        }
        Err(Error::Disconnected(format!("the source has sent nothing for {} s", silence.as_secs())))
    }

    async fn pass(&mut self, control: &mut ControlConnection, ended: &mut Ended) -> Result<Option<Pause>> {
        while !self.is_in_the_feed(control, ended).await? {
            self.delivery.flush().await?;
            self.report_if_due().await?;
            if let Some(other) = self.look_if_due(control, Some(ended)).await? {
                return Ok(Some(Pause::ReadFrom(other)));
            }
            self.feed.wait(REPORT_AFTER).await?;
        }
        if matches!(ended.outcome, Outcome::CommitsUnknownXa) && self.looked_back_for != Some(ended.gtid) {
            tracing::info!(commit = %ended.gtid, "looking back for the rows of an XA transaction");
            self.looked_back_for = Some(ended.gtid);
            return Ok(Some(Pause::LookBack));
        }
        self.feed.clear_gaps_through(ended.after.position()).await?;
        self.feed.ensure_same_order(ended)?;
        hindrances::ensure_no_statement_is_missed(
            &mut self.reach,
            ended,
            &mut self.feed,
            &control.database,
            self.options,
        )
        .await?;
        let mut patience = None;
        while let Err(undecodable) = self.decoder.prepare(ended, &self.feed).await {
            self.delivery.flush().await?;
            let patience = patience.get_or_insert_with(hindrances::Patience::new);
            patience.wait_out(undecodable, &mut self.feed, self.end.as_ref()).await?;
        }

        if let Some(position) = self.feed.last_ddl_within(ended).filter(|_| S::TAKES_DDLS) {
            self.apply_ddls_through(position).await?;
        }

        let _writing = self.delivery.begin_transaction().await;
        if self.delivery.lacks_rows_at(ended.after.position()) {
            match self.decoder.deliver(ended, &self.feed, &mut self.delivery).await {
                Ok(()) => self.delivery.commit_rows(ended.after.position()).await?,
                Err(error) => return self.delivery.roll_back().await.and(Err(error)),
            }
        }
        self.feed.pass(ended);
        let now = Instant::now();
        (self.done, self.look_due, self.divergence) =
            (Some(ended.after.clone()), now + LOOK_EVERY, Divergence::default());
        self.report_due.get_or_insert(now + REPORT_AFTER);
        Ok(None)
    }

    /// A transaction's DDLs lie at its own position if it has no rows, and just below if it has.
    async fn apply_ddls_through(&mut self, position: u64) -> Result<()> {
        let writing = self.delivery.begin_transaction().await;
        self.delivery.commit_rows(position).await?;
        drop(writing);
        self.report().await?;
        self.feed.reach_ddl(position).await?;
        self.report().await
    }

    async fn is_in_the_feed(&self, control: &mut ControlConnection, ended: &Ended) -> Result<bool> {
        if self.feed.covers(ended) && !control.vouches_for(ended.gtid) {
            control.look(self.feed.read.as_ref()).await?;
        }
        Ok(self.feed.covers(ended) && control.vouches_for(ended.gtid))
    }

    /// Gives another server to read, if the feed goes on and this one's log does not go with it.
    async fn look_if_due(&mut self, control: &mut ControlConnection, next: Option<&Ended>) -> Result<Option<usize>> {
        if Instant::now() < self.look_due {
            return Ok(None);
        }
        self.feed.listen(Duration::ZERO).await?;
        let at = next.map_or_else(|| self.transactions().at().position(), |next| next.before.position());
        let mut other = None;
        if self.feed.read.as_ref().is_some_and(|read| read.position() > at) {
            control.look(self.feed.read.as_ref()).await?;
            let goes_on = match next {
                Some(next) => self.feed.covers(next) && control.vouches_for(next.gtid),
                None => control.has_more_of_the_feed_than(at),
            };
            if !goes_on {
                next.map_or(Ok(()), |next| self.divergence.judge(control, next, &self.feed))?;
                other = sources::further(self.options, self.feed.read.as_ref(), control, at).await;
            }
        }
        self.look_due = Instant::now() + LOOK_EVERY;
        Ok(other)
    }

    async fn report_if_due(&mut self) -> Result<()> {
        let is_due = self.feed.must_report_now() || self.report_due.is_some_and(|due| Instant::now() >= due);
        if is_due { self.report().await } else { Ok(()) }
    }

    async fn report(&mut self) -> Result<()> {
        self.delivery.sync().await?;
        self.feed.report(self.done.as_ref(), &mut self.delivery).await?;
        self.feed.until_approved(&mut self.delivery).await?;
        self.report_due = None;
        Ok(())
    }

    pub async fn finish(&mut self) -> Result<()> {
        self.delivery.sync().await?;
        let unreported = "the coordinator did not take the last report, so the next run repeats some changes; check it";
        timeout(LAST_REPORT_WITHIN, self.feed.report(self.done.as_ref(), &mut self.delivery))
            .await
            .map_err(|_| Error::Config(unreported.into()))?
    }
}
