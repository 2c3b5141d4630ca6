//! Taking a tier, and saying why it was taken away.

use std::time::Duration;

use ddlgate_client::{
    Client, Consumer, ConsumerName, Dialect, Reason, TierMode, TierOptions, proto::GetStatusResponse,
};
use tokio::time::{Instant, sleep, timeout};

use super::Options;
use crate::{Error, error::Result};

/// A producer that was started a moment ago may not have created the feed yet.
const FEED_APPEARS_WITHIN: Duration = Duration::from_secs(5);
const EXPLAINED_WITHIN: Duration = Duration::from_secs(2);

/// Creates the tier if it is missing. The status is from after the join, when an earlier run's progress is final.
pub(super) async fn join(client: &Client, options: &Options) -> Result<(Consumer, GetStatusResponse)> {
    let Options { feed, tier, .. } = options;
    let status = status_of_new_feed(client, feed).await?;
    if !matches!(status.dialect(), Dialect::Mariadb | Dialect::Mysql) {
        return Err(Error::Unsuitable(format!("feed {feed:?} is not that of a MariaDB or MySQL server; check --feed")));
    }
    match status.tiers.iter().find(|one| one.tier == *tier) {
        Some(found) if found.mode() == TierMode::Gated && found.consumers.len() == 1 => {}
        Some(_) => {
            let need = "a gated tier with one consumer; give it a tier of its own";
            return Err(Error::Unsuitable(format!("tier {tier:?} is of another kind, and tail needs {need}")));
        }
        None => {
            let mut new = TierOptions::new(TierMode::Gated);
            new.initial_checkpoint = beginning(&status);
            client.create_tier(feed, tier, &new).await?;
        }
    }
    let consumer = client.join_consumer(&ConsumerName::new(feed, tier)).await?;
    let status = client.status(feed).await?;
    ensure_not_held(&status, tier)?;
    Ok((consumer, status))
}

pub(super) fn beginning(status: &GetStatusResponse) -> u64 {
    status.initial_watermark.max(status.compacted_through)
}

/// A rewind fences a tier as a second tail does, so the error alone does not tell. `printed` may lie beyond what the
/// coordinator was told, and then the tier is not held although it should be.
pub(super) async fn rewind(client: &Client, options: &Options, incarnation: &str, printed: u64) -> Option<Error> {
    let status = timeout(EXPLAINED_WITHIN, client.status(&options.feed)).await.ok()?.ok()?;
    if let Err(held) = ensure_not_held(&status, &options.tier) {
        return Some(held);
    }
    (status.incarnation != incarnation).then(|| {
        Error::Unsuitable(match status.rewound_to {
            None => format!("feed {:?} was made anew; start tail again", options.feed),
            Some(to) if printed > to => format!(
                "the feed was rewound to {to}, and tail had printed rows up to {printed}; check what took them, and then \
                 start tail again"
            ),
            Some(to) => format!("the feed was rewound to {to}. Nothing beyond that was printed; start tail again"),
        })
    })
}

fn ensure_not_held(status: &GetStatusResponse, tier: &str) -> Result<()> {
    match status.tiers.iter().find(|one| one.tier == tier).and_then(|own| own.hold.as_ref()) {
        None => Ok(()),
        Some(hold) => Err(Error::Unsuitable(format!(
            "the feed was rewound to {}, and tier {tier:?} may have printed rows beyond that; check what took them, and \
             then run `ddlgate tier reset`",
            hold.rewound_to
        ))),
    }
}

async fn status_of_new_feed(client: &Client, feed: &str) -> Result<GetStatusResponse> {
    let give_up = Instant::now() + FEED_APPEARS_WITHIN;
    loop {
        match client.status(feed).await {
            Err(error) if error.reason() != Some(Reason::FeedNotFound) => return Err(error.into()),
            Err(_) if Instant::now() < give_up => sleep(Duration::from_millis(100)).await,
            Err(_) => {
                let cure = "check --feed, and start `ddlgate agent binlog`, which creates it";
                return Err(Error::Unsuitable(format!("there is no feed {feed:?}; {cure}")));
            }
            Ok(status) => return Ok(status),
        }
    }
}
