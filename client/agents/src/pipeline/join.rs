//! Taking a tier or a place without one, and saying why it was taken away.

use std::time::Duration;

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_client::{
    AgentSession, Backoff, Consumer, Dialect, RejoinCause, TierMode, TierOptions, TierStart, proto::GetStatusResponse,
};
use tokio::time::{Instant, timeout};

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
/// A process that works reports every 3 s.
const REPLACED_AFTER: Duration = Duration::from_secs(7);
const STANDBY_LOOKS_EVERY: Duration = Duration::from_millis(500);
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
    session: &mut AgentSession,
    settings: &R::Settings,
    options: &Options,
    passed: Option<u64>,
) -> Result<Joined> {
    let (feed, client, mut backoff) = (&options.feed, session.client().clone(), Backoff::new());
    let mut status = status_of_new_feed(session, feed).await?;
    // A producer may choose where the feed begins only after it has created it.
    while passed.is_some_and(|passed| passed > 0) && status.stable_watermark == 0 {
        backoff.pause().await;
        status = client.status(feed).await?;
    }
    let own = status.tiers.iter().find(|one| Some(&one.tier) == options.tier.as_ref());
    let stands_at = own.map_or(0, |own| own.checkpoint).max(beginning(&status));
    if let Some(passed) = passed.filter(|passed| stands_at.saturating_sub(*passed) >= POSITIONS_PER_TRANSACTION) {
        return Err(Error::Rewound(format!(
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
        session.observe_feed(&status);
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
            create(session, tier, rows_after).await?;
            created_at = gtids;
        }
        None => {
            let begins_after = create(session, tier, after.unwrap_or(0)).await?;
            if after.is_none() && status.compacted_through > 0 {
                tracing::warn!(
                    "the feed's history is compacted, so the new tier begins after {begins_after}; earlier rows are left out"
                );
            }
        }
    }
    let consumer = match R::STANDS_BY {
        true => once_free(session, tier, options).await?,
        false => session.join_consumer(tier, "").await?,
    };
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

/// Joins once no other process works for the tier.
pub(super) async fn once_free(session: &mut AgentSession, tier: &str, options: &Options) -> Result<Consumer> {
    let mut has_said_so = false;
    loop {
        if let Some(consumer) = session.join_consumer_if_free(tier, "", REPLACED_AFTER).await? {
            options.conditions.set_muted(false);
            return Ok(consumer);
        }
        if !std::mem::replace(&mut has_said_so, true) {
            tracing::info!("another process has the tier; standing by");
        }
        tokio::time::sleep(STANDBY_LOOKS_EVERY).await;
    }
}

/// Creates the tier at the place nearest to `wanted` that the feed has, and returns that.
pub(super) async fn create(session: &AgentSession, tier: &str, wanted: u64) -> Result<u64> {
    Ok(session.ensure_tier_at(tier, &TierOptions::new(TierMode::Gated), TierStart::Near(wanted)).await?.checkpoint)
}

/// Fails, with the error or a better one, unless the session lets the run join again. After a rewind it fails too.
///
/// A rewind fences a tier as a second run does, so the error alone does not tell. `delivered` may lie beyond what the
/// coordinator was told, and then the tier is not held although it should be.
pub(super) async fn ensure_may_rejoin(
    session: &AgentSession,
    options: &Options,
    delivered: u64,
    error: Error,
) -> Result<()> {
    let Ok(Ok(Some(status))) = timeout(EXPLAINED_WITHIN, session.status()).await else { return Err(error) };
    ensure_not_held(&status, options)?;
    match session.rejoin_cause(&status) {
        None => Err(error),
        Some(RejoinCause::Rewound(to)) => Err(Error::Rewound(match delivered > to {
            true => format!(
                "the feed was rewound to {to}, and rows up to {delivered} had been delivered; check what took them, and \
                 then start again"
            ),
            false => format!("the feed was rewound to {to}. Nothing beyond that was delivered; start again"),
        })),
        Some(_) => Ok(()),
    }
}

/// Whether the feed is still the one that the session has joined, so that only another process can have fenced it.
pub(super) async fn is_same_feed(session: &AgentSession) -> Result<bool> {
    Ok(session.status().await?.is_some_and(|status| session.rejoin_cause(&status).is_none()))
}

fn ensure_not_held(status: &GetStatusResponse, Options { feed, tier, .. }: &Options) -> Result<()> {
    let Some(own) = status.tiers.iter().find(|one| Some(&one.tier) == tier.as_ref()) else { return Ok(()) };
    let Some(hold) = &own.hold else { return Ok(()) };
    Err(Error::Rewound(format!(
        "the feed was rewound to {}, and tier {:?} may have been given rows beyond that; check what took them, and then \
         run `{}`",
        hold.rewound_to,
        own.tier,
        shell::tier_reset(feed, &own.tier, None)
    )))
}

pub(super) async fn status_of_new_feed(session: &AgentSession, feed: &str) -> Result<GetStatusResponse> {
    let (give_up, mut backoff) = (Instant::now() + FEED_APPEARS_WITHIN, Backoff::new());
    loop {
        match session.status().await? {
            Some(status) => return Ok(status),
            None if Instant::now() < give_up => backoff.pause().await,
            None => {
                let cure = "check --feed, and start `ddlgate agent binlog`, which creates it";
                return Err(Error::Config(format!("there is no feed {feed:?}; {cure}")));
            }
        }
    }
}
