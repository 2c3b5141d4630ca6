//! A gated consumer that prints each row change of a MariaDB or MySQL server as a line of JSON.

mod changes;
mod feed;
mod follow;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod gaps;
mod hindrances;
mod included;
mod line;
mod order;
mod output;
mod printer;
mod sources;
mod start;
mod statements;
mod tier;

use std::{fs::File, io::ErrorKind, time::Duration};

use ddlgate_binlog::{failover::Sources, source::random_server_id};
pub use ddlgate_change::Filter;
use ddlgate_client::{Client, ConditionKind::SourceUnreachable, ConsumerName};
use ddlgate_mysql::{Database, wire::SILENCE};
use futures_util::FutureExt;
use tokio::sync::Mutex;

use self::{feed::Feed, follow::Tail, output::Output};
use crate::{Conditions, Error};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub tier: String,
    pub source: Database,
    /// More servers with the same transactions, which are read when that one cannot be.
    pub other_sources: Vec<Database>,
    /// End at the position that the source has at the start.
    pub until_caught_up: bool,
    pub filter: Filter,
    /// Warn of row changes that were logged as statements and may touch a printed table, and go on without them.
    pub skip_statements: bool,
    /// The id under which it reads. The source drops any other reader with the same one.
    pub server_id: u32,
    /// After this long without a heartbeat, a connection counts as lost.
    pub max_silence: Duration,
    /// What it tells the coordinator. Each run has its own.
    pub(crate) conditions: Conditions,
}

impl Options {
    pub fn new(feed: impl Into<String>, tier: impl Into<String>, source: Database) -> Self {
        Self {
            feed: feed.into(),
            tier: tier.into(),
            source,
            other_sources: Vec::new(),
            until_caught_up: false,
            filter: Filter::default(),
            skip_statements: false,
            server_id: random_server_id(),
            max_silence: SILENCE,
            conditions: Conditions::default(),
        }
    }

    fn sources(&self) -> impl Iterator<Item = &Database> {
        [&self.source].into_iter().chain(&self.other_sources)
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
    let options = &Options { conditions: Conditions::default(), ..options.clone() };
    let (name, work) =
        (ConsumerName::new(&options.feed, &options.tier).into(), print(client.clone(), options, output, stop));
    options.conditions.report_through_end(&client, &name, Error::to_string, work).await
}

async fn print(
    client: Client,
    options: &Options,
    output: File,
    stop: impl Future<Output = ()>,
) -> std::result::Result<(), Error> {
    let (stop, client) = (stop.shared(), client.with_patience(Duration::MAX));
    let mut passed = None;
    loop {
        let feed = tokio::select! {
            feed = Feed::join(client.clone(), options, passed) => feed?,
            () = stop.clone() => return Ok(()),
        };
        let (incarnation, began_after) = (feed.consumer.incarnation().to_owned(), feed.began_after);
        let output = Output::new(output.try_clone().map_err(Error::Output)?);
        let (result, printed) = follow_feed(options, feed, output, stop.clone()).await;
        match result {
            Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            Err(error @ (Error::Coordinator(_) | Error::Unsuitable(_))) => {
                tier::ensure_restored(&client, options, &incarnation, printed, error).await?;
            }
            result => return result,
        }
        tracing::warn!(
            "the feed was restored or made anew; going on from where the tier stands, so rows may come again"
        );
        passed = passed.max(Some(printed.max(began_after)));
    }
}

/// For one incarnation. Also says how far it has printed.
async fn follow_feed(
    options: &Options,
    feed: Feed,
    output: Output,
    stop: impl Future<Output = ()>,
) -> (std::result::Result<(), Error>, u64) {
    let (writing, reader_left) = (Mutex::new(()), output.reader_left());
    let mut tail = Tail::new(options, feed, output, &writing);
    let stop_between_transactions = async {
        tokio::select! {
            () = stop => {}
            _ = reader_left => {}
        }
        drop(writing.lock().await);
    };
    let sources = Sources::new(&options.source, &options.other_sources);
    let result = tokio::select! {
        result = options.conditions.until_connected(SourceUnreachable, &sources, async || tail.follow().await) => result,
        () = stop_between_transactions => Ok(()),
    };
    // What came before any trouble is sound, unless the trouble is that it could not be written.
    let finished = if matches!(result, Err(Error::Output(_))) { Ok(()) } else { tail.finish().await };
    (result.and(finished), tail.printed_through())
}
