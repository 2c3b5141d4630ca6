//! Taking a tier, and saying why it was taken away.

use std::time::Duration;

use ddlgate_binlog::POSITIONS_PER_TRANSACTION;
use ddlgate_client::{
    Client, Consumer, ConsumerName, Dialect, Reason, TierMode, TierOptions, proto::GetStatusResponse,
};
use tokio::time::{Instant, sleep, timeout};

use super::Options;
use crate::{Error, error::Result, shell};

/// A producer that was started a moment ago may not have created the feed yet.
const FEED_APPEARS_WITHIN: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const EXPLAINED_WITHIN: Duration = Duration::from_secs(5);

/// Creates the tier if it is missing. The status is from after the join, when an earlier run's progress is final.
/// `passed` is how far this process had got in an earlier incarnation.
pub(super) async fn join(
    client: &Client,
    options: &Options,
    passed: Option<u64>,
) -> Result<(Consumer, GetStatusResponse)> {
    let Options { feed, tier, .. } = options;
    let mut status = status_of_new_feed(client, feed).await?;
    // A producer may choose where the feed begins only after it has created it.
    while passed.is_some_and(|passed| passed > 0) && status.stable_watermark == 0 {
        sleep(LOOK_EVERY).await;
        status = client.status(feed).await?;
    }
    let own = status.tiers.iter().find(|one| one.tier == *tier);
    let place = own.map_or(0, |own| own.checkpoint).max(beginning(&status));
    if let Some(passed) = passed.filter(|passed| place.saturating_sub(*passed) >= POSITIONS_PER_TRANSACTION) {
        return Err(Error::Config(format!(
            "feed {feed:?} was made anew and goes on from {place}, but tail had only got to {passed}; to go on without \
             the rows in between, start tail again"
        )));
    }
    if !matches!(status.dialect(), Dialect::Mariadb | Dialect::Mysql) {
        return Err(Error::Config(format!("feed {feed:?} is not that of a MariaDB or MySQL server; check --feed")));
    }
    match own {
        Some(found) if found.mode() == TierMode::Gated && found.consumers.len() == 1 => {}
        Some(_) => {
            let need = "a gated tier with one consumer; give it a tier of its own";
            return Err(Error::Config(format!("tier {tier:?} is of another kind, and tail needs {need}")));
        }
        None => create(client, options, status).await?,
    }
    let consumer = client.join_consumer(&ConsumerName::new(feed, tier)).await?;
    let status = client.status(feed).await?;
    ensure_not_held(&status, options)?;
    Ok((consumer, status))
}

async fn create(client: &Client, options: &Options, mut status: GetStatusResponse) -> Result<()> {
    let mut new = TierOptions::new(TierMode::Gated);
    loop {
        new.initial_checkpoint = beginning(&status);
        match client.create_tier(&options.feed, &options.tier, &new).await {
            Err(error) if error.reason() == Some(Reason::Compacted) => status = client.status(&options.feed).await?,
            created => break created?,
        }
    }
    if status.compacted_through > 0 {
        let after = new.initial_checkpoint;
        tracing::warn!(
            "the feed's history is compacted, so the new tier begins after {after}; earlier rows are left out"
        );
    }
    Ok(())
}

pub(super) fn beginning(status: &GetStatusResponse) -> u64 {
    status.initial_watermark.max(status.compacted_through)
}

/// Fails, with the error or a better one, unless a restore or a new feed caused it.
///
/// A rewind fences a tier as a second tail does, so the error alone does not tell. `printed` may lie beyond what the
/// coordinator was told, and then the tier is not held although it should be.
pub(super) async fn ensure_restored(
    client: &Client,
    options: &Options,
    incarnation: &str,
    printed: u64,
    error: Error,
) -> Result<()> {
    let Ok(Ok(status)) = timeout(EXPLAINED_WITHIN, client.status(&options.feed)).await else { return Err(error) };
    ensure_not_held(&status, options)?;
    Err(match status.rewound_to {
        _ if status.incarnation == incarnation => error,
        None => return Ok(()),
        Some(to) if printed > to => Error::Config(format!(
            "the feed was rewound to {to}, and tail had printed rows up to {printed}; check what took them, and then \
             start tail again"
        )),
        Some(to) => {
            Error::Config(format!("the feed was rewound to {to}. Nothing beyond that was printed; start tail again"))
        }
    })
}

fn ensure_not_held(status: &GetStatusResponse, Options { feed, tier, .. }: &Options) -> Result<()> {
    match status.tiers.iter().find(|one| one.tier == *tier).and_then(|own| own.hold.as_ref()) {
        None => Ok(()),
        Some(hold) => Err(Error::Config(format!(
            "the feed was rewound to {}, and tier {tier:?} may have printed rows beyond that; check what took them, and \
             then run `{}`",
            hold.rewound_to,
            shell::tier_reset(feed, tier, None)
        ))),
    }
}

async fn status_of_new_feed(client: &Client, feed: &str) -> Result<GetStatusResponse> {
    let give_up = Instant::now() + FEED_APPEARS_WITHIN;
    loop {
        match client.status(feed).await {
            Err(error) if error.reason() != Some(Reason::FeedNotFound) => return Err(error.into()),
            Err(_) if Instant::now() < give_up => sleep(LOOK_EVERY).await,
            Err(_) => {
                let cure = "check --feed, and start `ddlgate agent binlog`, which creates it";
                return Err(Error::Config(format!("there is no feed {feed:?}; {cure}")));
            }
            Ok(status) => return Ok(status),
        }
    }
}
