//! The guard beside a MariaDB replica: it reports the replica's position, and carries out the aborts that it owes.

mod diagnosis;
mod guard;
mod release;
mod server;
mod twins;

use std::time::Duration;

use ddlgate_client::{Client, ConsumerName, Reason, TierMode, TierOptions};
use tokio::{sync::Mutex, time::timeout};

use self::{guard::Guard, server::Replica};
use crate::{
    Database, Error,
    database::until_connected,
    error::Result,
    setup::{ensure_feed, feed_options},
};

/// How long a stop waits for an applier that the guard has stopped to be started again. After that it is left to
/// the next guard.
const FINISH_RELEASE_WITHIN: Duration = Duration::from_secs(8);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub tier: String,
    pub replica: Database,
    /// Only say what would be done. An observer fences no other guard, and marks nothing.
    pub observe: bool,
}

impl Options {
    pub fn new(feed: impl Into<String>, tier: impl Into<String>, replica: Database) -> Self {
        Self { feed: feed.into(), tier: tier.into(), replica, observe: false }
    }
}

/// Runs until `stop` is ready, or until it meets something that needs a person.
pub async fn run(client: Client, options: &Options, stop: impl Future<Output = ()>) -> std::result::Result<(), Error> {
    let client = client.with_patience(Duration::MAX);
    let releasing = Mutex::new(());
    let watch = async {
        let mut guard = until_connected(&options.replica, async || enrol(&client, options, &releasing).await).await?;
        until_connected(&options.replica, async || guard.watch().await).await
    };
    let stop_when_safe = async {
        stop.await;
        timeout(FINISH_RELEASE_WITHIN, releasing.lock()).await
    };
    tokio::select! {
        Err(error) = watch => Err(error),
        _ = stop_when_safe => Ok(()),
    }
}

async fn enrol<'a>(client: &Client, options: &'a Options, releasing: &'a Mutex<()>) -> Result<Guard<'a>> {
    let Options { feed, tier, .. } = options;
    let replica = Replica::connect(options).await?;
    ensure_feed(client, feed, &feed_options(replica.ignores_name_case)).await?;
    if let Err(error) = client.create_tier(feed, tier, &TierOptions::new(TierMode::Replica)).await {
        if error.reason() != Some(Reason::ConflictingSettings) {
            return Err(error.into());
        }
        // A replica tier whose consumer has another name will do.
        if !client.status(feed).await?.tiers.iter().any(|one| one.tier == *tier && one.mode() == TierMode::Replica) {
            return Err(Error::Unsuitable(format!("tier {tier:?} is gated; give the replica a tier of its own")));
        }
    }
    let name = ConsumerName::new(feed, tier);
    let consumer = if options.observe { client.unjoined_consumer(&name) } else { client.join_consumer(&name).await? };
    Ok(Guard::new(client.clone(), name, consumer, options, releasing))
}
