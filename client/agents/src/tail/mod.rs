//! A gated consumer that prints each row change of a MariaDB or MySQL server as a line of JSON.

mod feed;
mod filter;
mod line;
mod output;
mod printer;
mod spool;
mod start;
mod transactions;

use std::{fs::File, io::ErrorKind, time::Duration};

use ddlgate_client::Client;
pub use filter::Filter;
use futures_util::FutureExt;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout, timeout_at},
};

use self::{
    feed::Feed,
    output::Output,
    printer::Printer,
    transactions::{Ended, Outcome, Transactions},
};
use crate::{
    Database, Error, GtidPosition,
    binlog::{self, event::RawEvent, source::Stream},
    database::until_connected,
    error::Result,
    gtid::Gtid,
};

/// Progress is reported this long after it was made, in one call for all that came meanwhile.
const REPORT_AFTER: Duration = Duration::from_millis(200);
/// While the source sends only heartbeats, this is how soon a rewind or a second tail is noticed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long a stop waits for the coordinator to take the last report.
const LAST_REPORT_WITHIN: Duration = Duration::from_secs(8);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub tier: String,
    pub source: Database,
    /// End at the position that the source has at the start.
    pub until_caught_up: bool,
    pub filter: Filter,
    /// Warn of row changes that were logged as statements, and go on without them.
    pub skip_statements: bool,
    /// The id under which it reads. The source drops any other reader with the same one.
    pub server_id: u32,
}

impl Options {
    pub fn new(feed: impl Into<String>, tier: impl Into<String>, source: Database) -> Self {
        let binlog::Options { feed, source, server_id, .. } = binlog::Options::new(feed, source);
        let (tier, filter) = (tier.into(), Filter::default());
        Self { feed, tier, source, until_caught_up: false, filter, skip_statements: false, server_id }
    }
}

/// Writes to `output` until it has caught up, `stop` is ready, nobody reads any more, or it meets something that needs
/// a person. A stop takes effect between two transactions.
pub async fn run(
    client: Client,
    options: &Options,
    output: File,
    stop: impl Future<Output = ()>,
) -> std::result::Result<(), Error> {
    let mut stop = std::pin::pin!(stop);
    let feed = tokio::select! {
        feed = Feed::join(client.with_patience(Duration::MAX), options) => feed?,
        () = &mut stop => return Ok(()),
    };
    let writing = Mutex::new(());
    let output = Output::new(output);
    let reader_left = output.reader_left();
    let mut tail = Tail {
        options,
        printer: Printer::new(&feed, options),
        feed,
        output,
        writing: &writing,
        end: None,
        transactions: None,
        looked_back_for: None,
        done: None,
        report_due: None,
        look_due: Instant::now(),
    };
    let stop_between_transactions = async {
        tokio::select! {
            () = stop => {}
            _ = reader_left => {}
        }
        drop(writing.lock().await);
    };
    let result = tokio::select! {
        result = until_connected(&options.source, async || tail.follow().await) => result,
        () = stop_between_transactions => Ok(()),
    };
    // What came before any trouble is sound, unless the trouble is that it could not be written.
    let finished = if matches!(result, Err(Error::Output(_))) { Ok(()) } else { tail.finish().await };
    match result.and(finished) {
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error @ (Error::Coordinator(_) | Error::Unsuitable(_))) => {
            Err(tail.feed.explain(error, tail.done.as_ref().map_or(0, GtidPosition::position)).await)
        }
        result => result,
    }
}

struct Tail<'a> {
    options: &'a Options,
    feed: Feed,
    printer: Printer,
    output: Output,
    /// Held while a stop would tear a transaction or a write.
    writing: &'a Mutex<()>,
    /// Where the source's log ended at the first connection.
    end: Option<GtidPosition>,
    /// `None` until the place to begin is found.
    transactions: Option<Transactions>,
    /// The commit of an XA transaction that was prepared before the place where reading began.
    looked_back_for: Option<Gtid>,
    /// The end of the last transaction whose lines were all handed to `output`.
    done: Option<GtidPosition>,
    report_due: Option<Instant>,
    look_due: Instant,
}

enum Pause {
    CaughtUp,
    BeginElsewhere,
}

impl Tail<'_> {
    async fn follow(&mut self) -> Result<()> {
        self.report().await?;
        if !self.options.until_caught_up || start::end_of_log(self.options).await?.position() > 0 {
            self.feed.until_begun().await?;
            self.printer.initial_watermark = self.feed.initial_watermark;
        }
        loop {
            let passed = self.done.as_ref().map_or(self.feed.began_after, GtidPosition::position);
            let hint = self.feed.began_after_gtids.as_ref();
            let (after, is_looking_back) =
                (self.transactions.as_ref().map(Transactions::at), self.looked_back_for.is_some());
            let opened = match after {
                Some(after) => start::after(self.options, after).await?,
                None if is_looking_back => start::at_oldest(self.options, passed).await?,
                None => start::at_or_before(self.options, passed, hint).await?,
            };
            tracing::info!(source = %self.options.source, after = %opened.after, "reading the binary log");
            self.end.get_or_insert(opened.end);
            let filter = self.options.filter.clone().ignoring_case(self.feed.ignores_name_case);
            let transactions = self.transactions.get_or_insert_with(|| Transactions::new(opened.after, passed, filter));
            transactions.forget_unfinished();
            match self.read(opened.stream).await? {
                Pause::CaughtUp => return Ok(()),
                Pause::BeginElsewhere => self.transactions = None,
            }
        }
    }

    async fn read(&mut self, mut stream: Stream) -> Result<Pause> {
        loop {
            let at = self.transactions.as_ref().map(Transactions::at);
            if self.options.until_caught_up && at.zip(self.end.as_ref()).is_some_and(|(at, end)| at.contains_all(end)) {
                return Ok(Pause::CaughtUp);
            }
            let event = self.next_event(&mut stream).await?;
            let transactions = self.transactions.as_mut().expect("`follow` has set it");
            if let Some(ended) = transactions.read(&event)? {
                if matches!(ended.outcome, Outcome::CommitsUnknownXa) && self.looked_back_for != Some(ended.gtid) {
                    tracing::info!(commit = %ended.gtid, "looking back for the rows of an XA transaction");
                    self.looked_back_for = Some(ended.gtid);
                    return Ok(Pause::BeginElsewhere);
                }
                self.until_covered(&ended).await?;
                self.pass(ended).await?;
            }
        }
    }

    /// Uses any lull to flush and to report.
    async fn next_event(&mut self, stream: &mut Stream) -> Result<RawEvent> {
        if let Some(event) = stream.next().now_or_never() {
            return event;
        }
        self.flush().await?;
        if let Some(due) = self.report_due {
            match timeout_at(due, stream.next()).await {
                Ok(event) => return event,
                Err(_) => self.report().await?,
            }
        }
        if Instant::now() >= self.look_due {
            self.feed.ensure_not_fenced().await?;
            self.look_due = Instant::now() + LOOK_EVERY;
        }
        stream.next().await
    }

    async fn until_covered(&mut self, ended: &Ended) -> Result<()> {
        while !self.feed.covers(ended) {
            self.flush().await?;
            self.report_if_due().await?;
            self.feed.wait(REPORT_AFTER).await?;
        }
        Ok(())
    }

    async fn pass(&mut self, mut ended: Ended) -> Result<()> {
        self.feed.ensure_same_order(&ended)?;
        self.printer.prepare(&mut ended).await?;

        let writing = self.writing.lock().await;
        self.printer.print(&mut ended, &mut self.output).await?;
        self.feed.pass(&ended);
        self.done = Some(ended.after);
        self.report_due.get_or_insert_with(|| Instant::now() + REPORT_AFTER);
        drop(writing);
        self.report_if_due().await
    }

    async fn flush(&mut self) -> Result<()> {
        let _writing = self.writing.lock().await;
        self.output.flush().await
    }

    async fn report_if_due(&mut self) -> Result<()> {
        if self.report_due.is_some_and(|due| Instant::now() >= due) { self.report().await } else { Ok(()) }
    }

    async fn report(&mut self) -> Result<()> {
        self.flush().await?;
        self.output.secure().await?;
        self.feed.report(self.done.as_ref()).await?;
        self.report_due = None;
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        self.flush().await?;
        self.output.secure().await?;
        let unreported = "the coordinator did not take the last report, so the next run repeats some lines; check it";
        timeout(LAST_REPORT_WITHIN, self.feed.report(self.done.as_ref()))
            .await
            .map_err(|_| Error::Unsuitable(unreported.into()))?
    }
}

/// Why the tier cannot pass a transaction, and how to go on without it.
fn stuck(gtid: Gtid, position: u64, problem: &str) -> Error {
    Error::Unsuitable(format!(
        "stopped before position {position} ({gtid}): {problem}. To go on without this transaction, use a new tier \
         from `ddlgate tier create --initial-checkpoint {position}`"
    ))
}
