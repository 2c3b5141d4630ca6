//! Taking a tier or a place without one, and saying why it was taken away.

use std::time::Duration;

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_client::{
    Client, Consumer, ConsumerName, Dialect, Reason, TierMode, TierOptions, proto::GetStatusResponse,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Options, Snapshots,
    place::{Place, beginning},
    source::Source,
};
use crate::{Error, error::Result, shell};

/// A producer that was started a moment ago may not have created the feed yet.
const FEED_APPEARS_WITHIN: Duration = Duration::from_secs(5);
/// How long a new tier waits for the producer to reach the source's end. It then begins where the feed stands.
const PRODUCER_ARRIVES_WITHIN: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const EXPLAINED_WITHIN: Duration = Duration::from_secs(5);

/// Where a run begins.
pub(super) struct Joined {
    /// `None` for a run without a tier.
    pub consumer: Option<Consumer>,
    pub place: Place,
    pub placed_by: PlacedBy,
    /// Where the feed's last rewind went to.
    pub rewound_to: Option<u64>,
}

/// Who has put a tier where it stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlacedBy {
    EarlierRun,
    Operator,
    /// It has created the tier, or has none.
    ThisRun,
}

/// Creates the tier if it is missing. `passed` is how far this process had got in an earlier incarnation.
pub(super) async fn join<'a, R: Source<'a>>(
    client: &Client,
    settings: &R::Settings,
    options: &Options,
    passed: Option<u64>,
) -> Result<Joined> {
    let feed = &options.feed;
    let mut status = status_of_new_feed(client, feed).await?;
    // A producer may choose where the feed begins only after it has created it.
    while passed.is_some_and(|passed| passed > 0) && status.stable_watermark == 0 {
        sleep(LOOK_EVERY).await;
        status = client.status(feed).await?;
    }
    let own = status.tiers.iter().find(|one| Some(&one.tier) == options.tier.as_ref());
    let stands_at = own.map_or(0, |own| own.checkpoint).max(beginning(&status));
    if let Some(passed) = passed.filter(|passed| stands_at.saturating_sub(*passed) >= POSITIONS_PER_TRANSACTION) {
        return Err(Error::Config(format!(
            "feed {feed:?} was made anew and goes on from {stands_at}, but this run had only got to {passed}; to go on \
             without the rows in between, start again"
        )));
    }
    if !matches!(status.dialect(), Dialect::Mariadb | Dialect::Mysql) {
        return Err(Error::Config(format!("feed {feed:?} is not that of a MariaDB or MySQL server; check --feed")));
    }
    let after = if options.tier.is_some() && options.after.is_none() { None } else { options.after.max(passed) };
    if let Some(after) = after.filter(|after| beginning(&status).saturating_sub(*after) >= POSITIONS_PER_TRANSACTION) {
        return Err(Error::Config(format!(
            "--after is {after}, but the feed's history begins at {}; give that to go on without the changes in \
             between, or begin anew with --snapshot",
            beginning(&status)
        )));
    }
    let Some(tier) = &options.tier else {
        let place = match after {
            Some(after) => Place::new(&status, after, None),
            None => R::present(settings, options, &status).await?,
        };
        return Ok(Joined { consumer: None, place, placed_by: PlacedBy::ThisRun, rewound_to: status.rewound_to });
    };
    let (is_new, mut created_at) = (own.is_none(), None);
    match own {
        Some(found) if found.mode() == TierMode::Gated && found.consumers.len() == 1 => {}
        Some(_) => {
            let need = "a gated tier with one consumer is needed; give a tier of its own";
            return Err(Error::Config(format!("tier {tier:?} is of another kind, and {need}")));
        }
        None if options.snapshots == Snapshots::On && after.is_none() => {
            let Place { rows_after, gtids, .. } = R::present(settings, options, &status).await?;
            let watch = client.watch_feed(feed);
            let _ = timeout(PRODUCER_ARRIVES_WITHIN, watch.until_perhaps(|it| it.stable_watermark >= rows_after)).await;
            create(client, options, tier, Some(rows_after)).await?;
            created_at = gtids;
        }
        None => create(client, options, tier, after).await?,
    }
    let consumer = client.join_consumer(&ConsumerName::new(feed, tier)).await?;
    // Only now is an earlier run's progress final.
    let status = client.status(feed).await?;
    ensure_not_held(&status, options)?;
    let own = status.tiers.iter().find(|one| one.tier == *tier).cloned().unwrap_or_default();
    let gtids = own.consumers.first().and_then(|one| GtidPosition::of(&one.parsed_source_position).ok());
    let placed_by = match gtids.as_ref().is_some_and(|gtids| gtids.position() > 0) {
        true => PlacedBy::EarlierRun,
        false if is_new => PlacedBy::ThisRun,
        false => PlacedBy::Operator,
    };
    let mut place = Place::new(&status, after.unwrap_or(consumer.seen_through()), gtids.or(created_at));
    place.ddls_after = own.checkpoint.min(place.rows_after);
    Ok(Joined { consumer: Some(consumer), place, placed_by, rewound_to: status.rewound_to })
}

/// At the place nearest to `wanted` that the feed has, or else at its beginning.
async fn create(client: &Client, options: &Options, tier: &str, wanted: Option<u64>) -> Result<()> {
    let mut new = TierOptions::new(TierMode::Gated);
    loop {
        let status = client.status(&options.feed).await?;
        new.initial_checkpoint = wanted.unwrap_or(0).min(status.stable_watermark).max(beginning(&status));
        match client.create_tier(&options.feed, tier, &new).await {
            Err(error) if error.reason() == Some(Reason::Compacted) => continue,
            created => created?,
        }
        if status.compacted_through > 0 && wanted.is_none() {
            let after = new.initial_checkpoint;
            tracing::warn!(
                "the feed's history is compacted, so the new tier begins after {after}; earlier rows are left out"
            );
        }
        return Ok(());
    }
}

/// Fails, with the error or a better one, unless a restore or a new feed caused it.
///
/// A rewind fences a tier as a second run does, so the error alone does not tell. `delivered` may lie beyond what the
/// coordinator was told, and then the tier is not held although it should be.
pub(super) async fn ensure_restored(
    client: &Client,
    options: &Options,
    incarnation: &str,
    delivered: u64,
    error: Error,
) -> Result<()> {
    let Ok(Ok(status)) = timeout(EXPLAINED_WITHIN, client.status(&options.feed)).await else { return Err(error) };
    ensure_not_held(&status, options)?;
    Err(match status.rewound_to {
        _ if status.incarnation == incarnation => error,
        None => return Ok(()),
        Some(to) if delivered > to => Error::Config(format!(
            "the feed was rewound to {to}, and rows up to {delivered} had been delivered; check what took them, and \
             then start again"
        )),
        Some(to) => {
            Error::Config(format!("the feed was rewound to {to}. Nothing beyond that was delivered; start again"))
        }
    })
}

fn ensure_not_held(status: &GetStatusResponse, Options { feed, tier, .. }: &Options) -> Result<()> {
    let Some(own) = status.tiers.iter().find(|one| Some(&one.tier) == tier.as_ref()) else { return Ok(()) };
    let Some(hold) = &own.hold else { return Ok(()) };
    Err(Error::Config(format!(
        "the feed was rewound to {}, and tier {:?} may have been given rows beyond that; check what took them, and then \
         run `{}`",
        hold.rewound_to,
        own.tier,
        shell::tier_reset(feed, &own.tier, None)
    )))
}

pub(super) async fn status_of_new_feed(client: &Client, feed: &str) -> Result<GetStatusResponse> {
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
