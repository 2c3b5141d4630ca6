//! What the feed knows of an orphan's retries: the later statements that look like it in the list of threads.

use std::time::Duration;

use ddlgate_client::{AlterState, Client};
use tokio::time::{Instant, sleep};

use super::{diagnosis::look_alike, logged::Logged, server::Snapshot};
use crate::{error::Result, feed_status};

/// On a busy chain a replica is often a moment ahead of the watermark.
const PRODUCER_CATCHES_UP_WITHIN: Duration = Duration::from_secs(1);
const ASK_EVERY: Duration = Duration::from_millis(50);

impl Logged {
    fn is_retry_of(&self, orphan: &Self, replica: &Snapshot) -> bool {
        let rewrites_databases = replica.applier.as_ref().is_some_and(|applier| applier.rewrites_databases);
        self.position > orphan.position && look_alike(&self.statement, &orphan.statement, rewrites_databases)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Retries {
    /// The first that the replica has yet to apply. That it is past an earlier one does not prove the orphan gone, since
    /// a relay can have lost that one.
    pub next: Option<Logged>,
    /// The replica has applied the start of one that is healthy, and not yet its commit.
    pub one_is_live: bool,
    /// There may be more above this.
    pub known_through: u64,
    /// The replica cannot have begun one above this.
    pub horizon: u64,
}

impl Retries {
    pub async fn look_up(client: &Client, feed: &str, orphan: &Logged, replica: &Snapshot) -> Result<Self> {
        let deadline = Instant::now() + PRODUCER_CATCHES_UP_WITHIN;
        let (known_through, horizon) = loop {
            let status = client.status(feed).await?;
            let horizon = replica.horizon(feed_status::positions(&status).next().as_ref());
            if status.stable_watermark >= horizon || Instant::now() >= deadline {
                break (status.stable_watermark, horizon);
            }
            sleep(ASK_EVERY).await;
        };

        let (mut retries, mut unapplied_commits, mut one_is_live) = (Vec::new(), Vec::new(), false);
        // Starts first: an ALTER that commits between the two lists is then still seen as live.
        let alters = client.alters(feed, orphan.position, None).await?;
        for ddl in client.kept_ddls(feed, orphan.position).await? {
            let logged = Logged::from_wire(ddl.position, ddl.statement);
            unapplied_commits.extend((!logged.is_within(&replica.applied)).then_some(ddl.start_position));
            retries.extend(logged.is_retry_of(orphan, replica).then_some(logged));
        }
        for alter in alters {
            let is_unfinished = alter.state() == AlterState::Open || unapplied_commits.contains(&alter.start_position);
            let start = Logged::from_wire(alter.start_position, alter.statement);
            if start.is_retry_of(orphan, replica) {
                one_is_live |= is_unfinished && start.is_within(&replica.applied);
                retries.push(start);
            }
        }
        let next =
            retries.into_iter().filter(|retry| !retry.is_within(&replica.applied)).min_by_key(|retry| retry.position);
        Ok(Self { next, one_is_live, known_through, horizon })
    }
}
