//! The producer's side job for tiers that read Kafka topics: it counts the rows of the source's log for each of them.
//!
//! A tier gets marks from its checkpoint on, each with the rows since the one before. The log is read for that on a
//! connection of its own, so counting never holds back the feed.

mod counter;
mod empty;
mod tally;

use std::{collections::HashMap, convert::Infallible, time::Duration};

use ddlgate_client::{Backoff, Client, Condition, ConditionKind, RowCountReporter};
use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tokio::time::{MissedTickBehavior, interval};

use super::{Binlog, Options};
use crate::{
    conditions::{Conditions, PATIENCE},
    pace::{IDLE_ROUND, Pace},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Counts for every tier that asks for it, until it is dropped. Trouble shows as a condition, and is tried again.
pub(crate) async fn run(
    client: &Client,
    (feed, binlog): (&str, &Binlog),
    reporter: &RowCountReporter,
    (conditions, pace): (&Conditions, &Pace),
) -> Infallible {
    let (mut counters, mut stoppers) = (FuturesUnordered::new(), HashMap::<String, AbortHandle>::new());
    let mut looks = interval(LOOK_EVERY);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let look = async {
            looks.tick().await;
            pace.linger(IDLE_ROUND).await;
            client.status(feed).await
        };
        let status = tokio::select! {
            status = look => status,
            Some(_) = counters.next() => continue,
        };
        let Ok(status) = status else { continue };
        let asking = Vec::from_iter(status.tiers.into_iter().filter(|tier| tier.wants_row_counts).map(|it| it.tier));
        for (tier, stopper) in stoppers.extract_if(|tier, _| !asking.contains(tier)) {
            stopper.abort();
            conditions.clear(ConditionKind::Retrying, &subject(&tier));
        }
        for tier in asking {
            stoppers.entry(tier.clone()).or_insert_with(|| {
                let (counter, stopper) = abortable(count_for(tier, client, (feed, binlog), reporter, conditions));
                counters.push(counter.boxed_local());
                stopper
            });
        }
    }
}

fn subject(tier: &str) -> String {
    format!("the row counts of {tier}")
}

async fn count_for(
    tier: String,
    client: &Client,
    (feed, binlog): (&str, &Binlog),
    reporter: &RowCountReporter,
    conditions: &Conditions,
) -> Infallible {
    let (options, mut backoff) = (Options { tier: None, ..Options::new(feed, "") }, Backoff::new());
    let job = counter::Job { client, options: &options, binlog, tier: &tier, reporter };
    loop {
        let Err(error) = job.run(|| conditions.clear(ConditionKind::Retrying, &subject(&tier))).await else { continue };
        if backoff.is_news(&error.to_string()) {
            tracing::warn!(%error, "cannot count rows for tier {tier:?}; trying again");
        }
        let cause = format!("The rows for tier {tier:?} cannot be counted: {error}.");
        let condition = Condition::new(ConditionKind::Retrying, cause, "The producer tries again by itself.");
        conditions.set(condition.about(subject(&tier)).needing_person_after(PATIENCE));
        backoff.pause().await;
    }
}
