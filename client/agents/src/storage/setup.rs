//! Finding out where the tier stands, from the coordinator, the target's own progress and the options.

use std::{cell::Cell, rc::Rc};

use ddlgate_client::{
    Client,
    ConditionKind::TargetUnreachable,
    Dialect, FeedOptions, TierMode,
    proto::{GetStatusResponse, TierStatus},
};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::sink::{ProgressStore, Target};
use ddlgate_ticdc::{Changefeed, ReadOptions, Store};

use crate::{
    Error, shell,
    storage::{
        Options,
        context::{Context, TargetFacts},
        error::{Result, WorkError},
        sink::LANES,
    },
};

pub(super) async fn prepare(client: &Client, options: &Options) -> std::result::Result<Context, Error> {
    let store = Store::open(&options.source)?;
    let status = ensure_feed(client, &options.feed).await?;
    let open = async || Ok(open_target(options, &status).await?);
    let began = tokio::time::Instant::now();
    let (target, progress) = options
        .conditions
        .until_connected(TargetUnreachable, &options.target, async || match open().await {
            Err(Error::Server(ServerError::Disconnected(cause)))
                if options.until_caught_up && began.elapsed() >= options.give_up_after =>
            {
                Err(Error::Unfinished(format!("no connection to {}: {cause}; check --target", options.target)))
            }
            opened => opened,
        })
        .await?;
    let target = Rc::new(target);
    let facts = TargetFacts {
        client: client.clone(),
        feed: options.feed.clone(),
        target: target.clone(),
        progress: progress.clone(),
    };
    let reading = ReadOptions {
        start: progress.start,
        skip_files: options.skip_files.clone(),
        dismisses_stale: options.dismisses_stale,
    };
    Ok(Context {
        options: options.clone(),
        client: client.clone(),

        changefeed: Changefeed::new(store, options.config.clone(), reading, Box::new(facts)),
        target,
        progress,
        rows_applied: Cell::default(),
    })
}

async fn ensure_feed(client: &Client, feed: &str) -> std::result::Result<GetStatusResponse, Error> {
    crate::setup::ensure_feed_of(client, feed, &FeedOptions::new(Dialect::Tidb), "changefeed").await
}

async fn open_target(options: &Options, status: &GetStatusResponse) -> Result<(Target, ProgressStore)> {
    let Options { feed, tier: name, progress_database: database, .. } = options;
    let tier = status.tiers.iter().find(|tier| tier.tier == *name);
    if tier.is_some_and(|tier| tier.mode() != TierMode::Gated || tier.consumers.len() != 1) {
        return Err(Error::Config(format!(
            "tier {name:?} is not a gated tier with one consumer; give this target a tier of its own"
        ))
        .into());
    }
    // Where an operator has created or reset the tier, if no agent has moved it since.
    let placed_at = tier.filter(|tier| !has_run(tier)).map_or(status.initial_watermark, |tier| tier.checkpoint);
    // While the zone is not given, nothing that depends on it is applied.
    let zone = if options.time_zone.is_empty() { "+00:00" } else { &options.time_zone };
    let target = Target::open(&options.target, zone).await?;
    options.conditions.set_target(&target.version, &Default::default());
    let mut session = target.connect().await?;
    let mut progress = loop {
        if let Some(progress) = ProgressStore::find(&mut session, database, LANES, feed, name).await? {
            break progress.ignoring_case(true);
        }
        if let Some(tier) = tier.filter(|tier| has_run(tier)) {
            return Err(Error::UnfitProgress(format!(
                "tier {name:?} has reached {}, but this target has no progress of it in the database {database:?}. \
                 Give a new target a new --tier, or say what it holds, as with `{}`",
                tier.checkpoint,
                shell::tier_reset(feed, name, Some(options.start_ts.unwrap_or(0)))
            ))
            .into());
        }
        if let Some(start_ts) = options.start_ts.filter(|start_ts| (1..placed_at).contains(start_ts)) {
            return Err(Error::Config(format!(
                "--start-ts is {start_ts}, but the feed or its tier {name:?} begins at {placed_at}, so the target would \
                 miss what lies between. Seed it from a later snapshot, or give a --feed and --tier that begin early enough"
            )).into());
        }
        let start = options.start_ts.unwrap_or(0).max(placed_at);
        // Before the target has a record, which a later --start-ts would contradict.
        if tier.is_none() && start < status.compacted_through {
            return Err(below_horizon(start, status.compacted_through));
        }
        ProgressStore::register(&mut session, database, feed, name, start).await?;
    };
    if placed_at > 0 && placed_at != progress.start {
        let (start, reached) = (progress.start, progress.reached(&mut session).await?);
        if reached > placed_at && (reached > start || placed_at < start) && options.start_ts != Some(start) {
            return Err(Error::UnfitProgress(format!(
                "tier {name:?} begins at {placed_at}, but the target's progress runs from {start} to {reached}. If the \
                 target was rebuilt, run \"{}\" there; if not, give --start-ts {start}",
                progress.sql_to_forget()
            ))
            .into());
        }
        if reached <= placed_at {
            progress.move_start(&mut session, placed_at).await?;
        }
    }
    if let Some(start_ts) = options.start_ts.filter(|start_ts| *start_ts > progress.start) {
        return Err(Error::UnfitProgress(format!(
            "--start-ts is {start_ts}, but the tier began on this target at {}. If the target was seeded anew, give a \
             new --tier",
            progress.start
        ))
        .into());
    }
    target.give_back(session);
    Ok((target, progress))
}

/// For a tier that is to be created.
pub(super) fn below_horizon(start: u64, horizon: u64) -> WorkError {
    WorkError::Fatal(Error::Config(format!(
        "the tier would begin at {start}, but the feed's history is compacted through {horizon}. For an empty or older \
         target give a new --feed, which reads the directory from its beginning. Or seed the target from a later \
         snapshot, and give its --start-ts and a new --tier. A target whose tier was deleted goes on once the feed is \
         deleted too"
    )))
}

/// The agent reports every position in words too, and creating or resetting a tier leaves those empty.
fn has_run(tier: &TierStatus) -> bool {
    tier.consumers.iter().any(|consumer| !consumer.source_position.is_empty())
}
