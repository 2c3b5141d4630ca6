//! The gated pipeline from a `source` of rows to a [`Sink`].
//!
//! A transaction of a [`Binlog`] takes this way. A `reader` takes it from one of the `sources`, less the tables that the
//! filter leaves out, and keeps it until the `feed` has every DDL that comes before it. The `dispatch` asks the `tier` about
//! its DDLs, has the `decoder` read its rows with the schemas of that moment, works out what foreign keys did, and hands all
//! that to the sink. Once the sink has synced, the tier moves past it.
//!
//! Kafka [`Topics`] are the other source. Their reader puts the records back in the source's order, and hands them to the
//! same dispatch.
//!
//! Between transactions, `follow` sees to two more jobs. A `snapshot` brings the rows of each table that the sink lacks.
//! And for tables that the sink could not take for a while, which are in `holds`, a second reader does a `catch_up`.

mod binlog;
pub(crate) mod canal;
mod catalog;
mod catch_up;
mod changes;
mod copies;
pub(crate) mod counts;
mod decoder;
mod delivery;
mod dispatch;
mod entries;
mod feed;
mod follow;
mod held;
mod hindrances;
mod holds;
mod included;
mod join;
mod key;
mod order;
mod place;
mod reader;
mod snapshot;
mod source;
mod sources;
mod start;
mod statements;
mod tier;
pub(crate) mod topics;

use std::{fmt::Display, time::Duration};

use ddlgate_change::{Filter, Sink};
use ddlgate_client::{Client, ConditionKind::SourceUnreachable, ConsumerName, Reason};
use futures_util::FutureExt;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

pub(crate) use self::statements::triggers::shows_triggers;
pub use self::{
    binlog::Binlog,
    canal::{Changefeed, EqualChanges},
    topics::{Format, RecordName, Topics},
};
use self::{follow::Follower, join::Joined, reader::Reader, source::Source};
use crate::{Conditions, Error, ErrorKind, Recovery, error::Result};

/// A sink that stores its progress loses nothing if a stop does not wait for it longer than this.
const SINK_STOPS_WITHIN: Duration = Duration::from_secs(5);

/// What a pipeline takes, and for which tier.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// The feed whose producer reads the same log.
    pub feed: String,
    /// The pipeline's own gated tier, which is created if it is missing. Without one it follows from now, asks for no
    /// DDL's release, and keeps no history from being compacted.
    pub tier: Option<String>,
    /// Begin after this position, wherever the tier stands.
    pub after: Option<u64>,
    /// Whether the sink gets the rows that tables already have.
    pub snapshots: Snapshots,
    /// End at the position that the source has at the start.
    pub until_caught_up: bool,
    /// A run that is to catch up fails once nothing but held work has been left for this long.
    pub give_up_after: Duration,
    /// Is told how far the snapshots have got.
    pub watcher: Option<watch::Sender<Load>>,
    /// The tables whose changes the sink gets.
    pub filter: Filter,
    /// What it tells the coordinator. Each run has its own.
    pub(crate) conditions: Conditions,
}

/// Whether a sink gets the rows that tables already have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Snapshots {
    /// It gets only changes.
    Off,
    /// It gets each table that it lacks, and again each that has changed in a way that the log does not tell.
    On,
    /// The same, but the tables that exist when the tier begins were seeded by other means.
    Seeded,
}

/// How far the snapshots of one run have got.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// The tables that were to be copied.
    pub tables: u64,
    /// Those that are, with an estimated part of each that is under way.
    pub tables_done: f64,
    /// The rows that were copied.
    pub rows: u64,
    /// The tables that cannot be copied now.
    pub held: u64,
}

impl Options {
    /// For the changes of every table, and for ever.
    pub fn new(feed: impl Into<String>, tier: impl Into<String>) -> Self {
        Self {
            feed: feed.into(),
            tier: Some(tier.into()),
            after: None,
            snapshots: Snapshots::Off,
            until_caught_up: false,
            give_up_after: Duration::from_secs(30),
            watcher: None,
            filter: Filter::default(),
            conditions: Conditions::default(),
        }
    }
}

/// Gives the sink every change until it has caught up, `stop` is ready, or it meets something that needs a person. A
/// stop takes effect between two transactions. It waits out the source, the producer and the coordinator.
pub async fn run(
    client: Client,
    options: &Options,
    binlog: &Binlog,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let options = &Options { conditions: Conditions::default(), ..options.clone() };
    reporting::<Reader>(&client, (binlog, &binlog.sources()), options, sink, stop).await
}

/// The same from Kafka topics. Of several processes with one tier, one works and the others stand by.
pub async fn run_from_topics<S: Sink>(
    client: Client,
    options: &Options,
    topics: &Topics,
    sink: &mut S,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    if options.tier.is_none() || options.snapshots == Snapshots::Off || !S::HOLDS_TABLES {
        return Err(Error::Config("topics are read for a tier, with snapshots, into a sink that holds tables".into()));
    }
    topics::run(&client, options, topics, sink, stop).await
}

/// Runs, and keeps the coordinator told of its conditions. The source comes with its name for people.
async fn reporting<'a, R: Source<'a>>(
    client: &Client,
    source: (&'a R::Settings, &impl Display),
    options: &'a Options,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    options.conditions.set_muted(R::STANDS_BY);
    let work = rejoining::<R>(client, source, options, sink, stop);
    let Some(tier) = &options.tier else { return work.await };
    let name = ConsumerName::new(&options.feed, tier).into();
    options.conditions.report_through_end(client, &name, Error::to_string, work).await
}

/// Whether the feed's source ignores the case of names. It waits for the coordinator, and a moment for the feed.
pub(crate) async fn ignores_case(client: &Client, feed: &str) -> Result<bool> {
    Ok(join::status_of_new_feed(&client.session(feed), feed).await?.ignore_name_case)
}

async fn rejoining<'a, R: Source<'a>>(
    client: &Client,
    source: (&'a R::Settings, &impl Display),
    options: &'a Options,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (stop, mut session) = (stop.shared(), client.session(&options.feed));
    let mut passed = None;
    loop {
        let joined = tokio::select! {
            joined = join::join::<R>(&mut session, source.0, options, passed) => joined?,
            () = stop.clone() => return Ok(()),
        };
        let began_after = joined.place.rows_after;
        let (result, delivered) =
            follow_feed::<_, R>(source, options, session.client(), joined, sink, stop.clone()).await?;
        match result {
            Err(Error::Coordinator(refusal))
                if R::STANDS_BY && refusal.reason() == Some(Reason::Fenced) && join::is_same_feed(&session).await? =>
            {
                tracing::warn!("another process has taken the tier");
                options.conditions.set_muted(true);
                continue;
            }
            // A feed that has changed under the run can show as any of these.
            Err(error) if error.kind().recovery() == Recovery::Stop && error.kind() != ErrorKind::Output => {
                join::ensure_may_rejoin(&session, options, delivered, error).await?;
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
async fn follow_feed<'a, S: Sink, R: Source<'a>>(
    (settings, sources): (&'a R::Settings, &impl Display),
    options: &'a Options,
    client: &Client,
    joined: Joined,
    sink: &mut S,
    stop: impl Future<Output = ()>,
) -> Result<(Result<()>, u64)> {
    let writing = Mutex::new(());
    let mut follower = Follower::<S, R>::new(settings, options, client.clone(), joined, sink, &writing)?;
    let patience = if S::STORES_TABLES { SINK_STOPS_WITHIN } else { Duration::MAX };
    let stop_between_transactions = async {
        stop.await;
        timeout(patience, writing.lock()).await.is_ok()
    };
    // Without the box, the futures within each other are more than the compiler lays out for a caller.
    let (result, is_between_transactions) = tokio::select! {
        result = options.conditions.until_connected(SourceUnreachable, sources, async || Box::pin(follower.follow()).await) => (result, true),
        is_between = stop_between_transactions => (Ok(()), is_between),
    };
    // What came before an error is sound, unless the error is the sink's.
    let finished = match is_between_transactions && !matches!(result, Err(Error::Sink(_))) {
        true => timeout(patience.saturating_mul(2), follower.finish()).await.unwrap_or(Ok(())),
        false => Ok(()),
    };
    Ok((result.and(finished), follower.delivered_through()))
}
