//! The gated pipeline from a binary log to a [`Sink`].
//!
//! A transaction takes this way: `follow` reads it from one of the `sources`, less the tables that the filter leaves
//! out. It then waits until the `feed` has every DDL that comes before it. The `decoder` reads its rows with the
//! schemas of that moment, and `delivery` hands them to the sink. Once the sink has synced, the tier moves past it.

mod changes;
mod decoder;
mod delivery;
mod feed;
mod follow;
mod gaps;
mod hindrances;
mod included;
mod order;
mod sources;
mod start;
mod statements;
mod tier;

use std::time::Duration;

use ddlgate_binlog::{failover::Sources, source::random_server_id};
use ddlgate_change::{Filter, Sink};
use ddlgate_client::{Client, ConditionKind::SourceUnreachable, ConsumerName};
use ddlgate_mysql::{Database, wire::SILENCE};
use futures_util::FutureExt;
use tokio::sync::Mutex;

use self::{delivery::Delivery, feed::Feed, follow::Follower};
use crate::{Conditions, Error, error::Result};

/// What a pipeline reads, and for which tier.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The feed whose producer reads the same log.
    pub feed: String,
    /// The pipeline's own gated tier, which is created if it is missing.
    pub tier: String,
    /// The server to read.
    pub source: Database,
    /// More servers with the same transactions, which are read when that one cannot be.
    pub other_sources: Vec<Database>,
    /// End at the position that the source has at the start.
    pub until_caught_up: bool,
    /// The tables whose changes the sink gets.
    pub filter: Filter,
    /// Warn of row changes that were logged as statements and may touch one of those tables, and go on without them.
    pub skip_statements: bool,
    /// The id under which it reads. The source drops any other reader with the same one.
    pub server_id: u32,
    /// After this long without a heartbeat, a connection counts as lost.
    pub max_silence: Duration,
    /// What it tells the coordinator. Each run has its own.
    pub(crate) conditions: Conditions,
}

impl Options {
    /// For every table, and for ever.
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

/// Gives the sink every change until it has caught up, `stop` is ready, or it meets something that needs a person. A
/// stop takes effect between two transactions. It waits out the source, the producer and the coordinator.
pub async fn run(
    client: Client,
    options: &Options,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let options = &Options { conditions: Conditions::default(), ..options.clone() };
    let (name, work) =
        (ConsumerName::new(&options.feed, &options.tier).into(), rejoining(&client, options, sink, stop));
    options.conditions.report_through_end(&client, &name, Error::to_string, work).await
}

async fn rejoining(
    client: &Client,
    options: &Options,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (stop, client) = (stop.shared(), client.clone().with_patience(Duration::MAX));
    let mut passed = None;
    loop {
        let feed = tokio::select! {
            feed = Feed::join(client.clone(), options, passed) => feed?,
            () = stop.clone() => return Ok(()),
        };
        let (incarnation, began_after) = (feed.consumer.incarnation().to_owned(), feed.began_after);
        let (result, delivered) = follow_feed(options, feed, sink, stop.clone()).await?;
        match result {
            Err(error @ (Error::Coordinator(_) | Error::Config(_))) => {
                tier::ensure_restored(&client, options, &incarnation, delivered, error).await?;
            }
            result => return result,
        }
        tracing::warn!(
            "the feed was restored or made anew; going on from where the tier stands, so rows may come again"
        );
        passed = passed.max(Some(delivered.max(began_after)));
    }
}

/// For one incarnation. Says how it ended, and how far the sink has got.
async fn follow_feed(
    options: &Options,
    feed: Feed,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<(Result<()>, u64)> {
    let writing = Mutex::new(());
    let delivery = Delivery::begin(sink, &feed, &writing).await?;
    let mut follower = Follower::new(options, feed, delivery);
    let stop_between_transactions = async {
        stop.await;
        drop(writing.lock().await);
    };
    let sources = Sources::new(&options.source, &options.other_sources);
    let result = tokio::select! {
        result = options.conditions.until_connected(SourceUnreachable, &sources, async || follower.follow().await) => result,
        () = stop_between_transactions => Ok(()),
    };
    // What came before any trouble is sound, unless the trouble is the sink's.
    let finished = if matches!(result, Err(Error::Sink(_))) { Ok(()) } else { follower.finish().await };
    Ok((result.and(finished), follower.delivered_through()))
}
