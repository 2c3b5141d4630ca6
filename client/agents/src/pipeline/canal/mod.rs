//! Applies the canal-json that a TiCDC changefeed writes to Kafka. The topics are the only source, so it is the feed's
//! producer too.
//!
//! A `stream` keeps the records until the watermarks prove a stretch of commit-ts to be whole. `follow` has that stretch
//! written to the `replica`: its `rows` in one transaction, and then the DDLs at its end, which come from `statements` and
//! run as `ddls` says. The holds and the tier are the pipeline's, and the writers are the storage agent's.

mod ddls;
mod follow;
mod replica;
mod rows;
mod statements;
mod stream;

use ddlgate_change::Routes;
use ddlgate_client::{
    AgentSession, Client,
    ConditionKind::{SourceUnreachable, TargetUnreachable},
    ConsumerName, Dialect, FeedOptions, Reason, TierMode,
};
use ddlgate_mysql::{Database, sink::ApplyError};

use self::follow::Follower;
use super::{Options, Topics, join, tier::Tier};
use crate::{Conditions, Error, error::Result, setup::ensure_feed_of, storage::error::WorkError};

/// What the records of a TiCDC changefeed do not tell.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Changefeed {
    /// TiCDC's, in which it writes TIMESTAMP values. While it is empty, a table with a TIMESTAMP is held.
    pub time_zone: String,
    /// For a new tier: the target was seeded with all at or below this commit-ts.
    pub start_ts: Option<u64>,
    /// Without it, a table whose equal changes cannot be told apart is held.
    pub equal_changes: Option<EqualChanges>,
}

/// What equal changes of one transaction are, in a table without a key and without `output-row-key`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EqualChanges {
    /// TiCDC has sent one change again.
    Replays,
    /// The upstream has equal rows.
    Rows,
}

/// What stays the same for a whole run.
#[derive(Clone, Copy)]
struct Job<'a> {
    options: &'a Options,
    topics: &'a Topics,
    tier: &'a str,
    target: &'a Database,
    progress_database: &'a str,
    routes: &'a Routes,
}

/// Keeps the target equal to the upstream until it has caught up, `stop` is ready, or it meets something that stops every
/// table. It may be dropped at any moment. Of several processes with one tier, one works and the others stand by.
pub(crate) async fn run(
    client: &Client,
    (options, tier): (&Options, &str),
    topics: &Topics,
    (target, progress_database, routes): (&Database, &str, Routes),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let options = &Options {
        filter: options.filter.clone().ignoring_case(true),
        // The target's progress says what it lacks, so a DDL that the coordinator has compacted is no skipped one.
        after: Some(0),
        conditions: Conditions::default(),
        ..options.clone()
    };
    let job = Job { options, topics, tier, target, progress_database, routes: &routes.ignoring_case(true) };
    options.conditions.set_muted(true);
    let work = async {
        tokio::select! {
            ended = rejoining(client, &job) => ended,
            () = stop => match options.until_caught_up {
                true => Err(Error::Unfinished("stopped before catching up".into())),
                false => Ok(()),
            },
        }
    };
    let name = ConsumerName::new(&options.feed, tier).into();
    options.conditions.report_through_end(client, &name, Error::to_string, work).await
}

async fn rejoining(client: &Client, job: &Job<'_>) -> Result<()> {
    let mut session = client.session(&job.options.feed);
    loop {
        match Box::pin(work(&mut session, job)).await {
            // The topics and the target's progress hold all that a lost feed had.
            Err(Error::Coordinator(error))
                if matches!(error.reason(), Some(Reason::Fenced | Reason::FeedNotFound))
                    || session.may_rejoin(&error).await? =>
            {
                tracing::warn!("another process has taken the tier, or the feed was made anew");
                job.options.conditions.set_muted(true);
            }
            ended => return ended,
        }
    }
}

/// Stands by until the tier is free, and then works for it.
async fn work(session: &mut AgentSession, job: &Job<'_>) -> Result<()> {
    let (Job { options, topics, tier, .. }, client) = (*job, session.client().clone());
    let status = ensure_feed_of(&client, &options.feed, &FeedOptions::new(Dialect::Tidb), "changefeed").await?;
    let own = status.tiers.iter().find(|own| own.tier == tier);
    if own.is_some_and(|own| own.mode() != TierMode::Gated || own.consumers.len() != 1) {
        return Err(Error::Config(format!(
            "tier {tier:?} is not a gated tier with one consumer; give a tier of its own"
        )));
    }
    join::create(session, tier, topics.changefeed.start_ts.unwrap_or(0)).await?;
    let consumer = join::once_free(session, tier, options).await?;
    tracing::info!("working for the tier");
    let mut tier = Tier::new(options, client.clone(), Some(consumer), true, 0);
    let (mut role, mut ends) = Default::default();
    // The inner loop waits out the target, and hands every other failure to the outer one.
    let mut on_target = async || {
        // Opening the target fences every other process there, which one that has lost the tier must not do.
        tier.heartbeat().await?;
        let follow = async { Follower::open(job, &client, &mut tier, &mut role).await?.follow(&mut ends).await };
        match follow.await {
            Err(WorkError::Apply(ApplyError::Disconnected(cause))) => Err(Error::outage(cause)),
            Err(WorkError::Apply(error)) if error.is_lock_conflict() || error.is_read_only() => {
                Err(Error::outage(error.to_string()))
            }
            ended => Ok(ended.map_err(Error::from)),
        }
    };
    let conditions = &options.conditions;
    let on_topics = async || conditions.until_connected(TargetUnreachable, job.target, &mut on_target).await?;
    conditions.until_connected(SourceUnreachable, topics, on_topics).await
}
