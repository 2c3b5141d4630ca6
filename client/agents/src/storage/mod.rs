//! The agent that applies the directory of a TiCDC storage changefeed to MySQL, MariaDB or TiDB. It is both the feed's
//! producer and a gated tier's consumer.
//!
//! It pairs [`ddlgate_ticdc`], which reads the directory, with [`ddlgate_mysql::sink`], which writes to the target:
//!
//! - `producer` registers the directory's DDLs with the coordinator, and turns its checkpoint into the watermark.
//! - `consumer` declares the rows that it finds, and starts a job for each task that the coordinator releases.
//! - `apply` has those jobs. They fit the rows to the target's table, and hand them to `sink` in batches.

mod apply;
mod consumer;
mod context;
pub(crate) mod error;
pub(crate) mod producer;
mod setup;
pub(crate) mod sink;

use std::{rc::Rc, time::Duration};

use ddlgate_client::{Client, ConsumerName, Reason};
use ddlgate_mysql::sink::without_values;
use tokio::task::LocalSet;

use crate::{Conditions, Database, Error};

pub use ddlgate_ticdc::{ChangefeedConfig, Source};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub tier: String,
    pub source: Source,
    pub target: Database,
    /// Without it, the options are worked out from the files.
    pub config: Option<ChangefeedConfig>,
    /// TiCDC's, in which it writes TIMESTAMP values. While it is empty, a table with a TIMESTAMP is held.
    pub time_zone: String,
    /// For a new tier: the target was seeded with all at or below this commit-ts.
    pub start_ts: Option<u64>,
    /// Where on the target the progress is kept.
    pub progress_database: String,
    /// Ends once the tier has reached the directory's checkpoint.
    pub until_caught_up: bool,
    /// With `until_caught_up`: fails once nothing but held work has been left for this long.
    pub give_up_after: Duration,
    /// All at the checkpoint itself is written too, as in a changefeed that has stopped.
    pub includes_checkpoint: bool,
    /// Drops the files and rows that turn up late, and can neither be applied nor be shown to be replays.
    pub dismisses_stale: bool,
    /// The versions whose DDLs count as applied.
    pub skip_ddls: Vec<u64>,
    /// The data files that count as empty, by their paths within the directory.
    pub skip_files: Vec<String>,
    /// Gives up the rows at or below this commit-ts whose files may have expired.
    pub skip_expired: u64,
    /// How many tables are loaded at once.
    pub parallel: usize,
    pub poll_interval: Duration,
    /// What the agent tells the coordinator. Each run has its own.
    pub(crate) conditions: Conditions,
}

impl Options {
    pub fn new(feed: impl Into<String>, tier: impl Into<String>, source: Source, target: Database) -> Self {
        Self {
            feed: feed.into(),
            tier: tier.into(),
            source,
            target,
            config: None,
            time_zone: String::new(),
            start_ts: None,
            progress_database: "ddlgate".into(),
            until_caught_up: false,
            give_up_after: Duration::from_secs(30),
            includes_checkpoint: false,
            dismisses_stale: false,
            skip_ddls: Vec::new(),
            skip_files: Vec::new(),
            skip_expired: 0,
            parallel: 4,
            poll_interval: Duration::from_secs(1),
            conditions: Conditions::default(),
        }
    }
}

/// How far the agent has got, for a progress bar.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// With the applied parts of files that are not finished.
    pub files_done: f64,
    pub files: u64,
    /// Row changes that this process has applied.
    pub rows: u64,
    /// Tables and DDLs that wait for a cause to go away.
    pub held: usize,
}

/// Runs until it is dropped, fails, or with [`Options::until_caught_up`] has caught up. It may be dropped, or the
/// process
/// killed, at any moment. `watcher` is called a few times a second.
pub async fn run(client: Client, options: &Options, watcher: Option<&dyn Fn(Load)>) -> Result<(), Error> {
    run_until(client, options, watcher, std::future::pending()).await
}

/// The same until `stop` is ready. It then tells the coordinator that it was stopped.
pub async fn run_until(
    client: Client,
    options: &Options,
    watcher: Option<&dyn Fn(Load)>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let options = &Options { conditions: Conditions::default(), ..options.clone() };
    let work = async {
        tokio::select! {
            ended = apply(client.clone(), options, watcher) => ended,
            // A script must not take an interrupted load for a finished one.
            () = stop => match options.until_caught_up {
                true => Err(Error::Unfinished("stopped before catching up".into())),
                false => Ok(()),
            },
        }
    };
    let name = ConsumerName::new(&options.feed, &options.tier).into();
    options.conditions.report_through_end(&client, &name, |error| without_values(&error.to_string()), work).await
}

async fn apply(client: Client, options: &Options, watcher: Option<&dyn Fn(Load)>) -> Result<(), Error> {
    let mut session = client.session(&options.feed);
    loop {
        let context = Rc::new(setup::prepare(session.client(), options).await?);
        // The jobs end with their set.
        let error = match LocalSet::new().run_until(consumer::follow(context, &mut session, watcher)).await {
            Err(Error::Coordinator(error)) => error,
            ended => return ended,
        };
        // The directory and the target's progress hold all that a lost feed had, so the agent makes it anew.
        if error.reason() != Some(Reason::FeedNotFound) && !session.may_rejoin(&error).await? {
            return Err(error.into());
        }
        tracing::warn!("the feed was rewound or made anew; going on from the target's own progress");
    }
}
