//! One `Watch` call: it reads the state of a feed or tier whenever that may have changed, and gives it if it has.

use std::{sync::Arc, time::Duration};

use ddlgate_core::{Feed, Name, Status, TierState};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Coordinator, QuotaStatus};
use crate::{refusal::Refusal, watchers::Subscription};

/// One message of a `Watch` stream.
#[derive(Debug, Clone, PartialEq)]
pub enum Watched {
    Feed(Box<Status>, QuotaStatus),
    Tier { state: TierState, work_revision: u64 },
}

/// One `Watch` call. Its handler calls [`WatchCall::next`] whenever the caller can take another message. Dropping it,
/// as a caller that hangs up does, unsubscribes.
pub struct WatchCall {
    coordinator: Arc<Coordinator>,
    feed: String,
    subscription: Subscription,
    sent: Option<Watched>,
    changes_acknowledged: u64,
    last_read: Instant,
    last_cost: Duration,
    _permit: OwnedSemaphorePermit,
}

impl WatchCall {
    /// Gives the first state too, so that a refusal is the call's own answer.
    pub async fn begin(
        coordinator: Arc<Coordinator>,
        feed: String,
        tier: Option<Name>,
    ) -> Result<(Self, Watched), Refusal> {
        // Before the first read, so that no change can slip in between.
        let subscription = coordinator.subscribe(&feed, tier)?;
        let permit = coordinator.admission.watches.clone().try_acquire_owned();
        let mut call = Self {
            _permit: permit.map_err(|_| Refusal::Overloaded("--max-watches watches are open"))?,
            coordinator,
            feed,
            subscription,
            sent: None,
            changes_acknowledged: 0,
            last_read: Instant::now(),
            last_cost: Duration::ZERO,
        };
        let first = call.read().await?;
        call.sent = Some(first.clone());
        Ok((call, first))
    }

    /// The first state that differs from the last one sent.
    pub async fn next(&mut self) -> Result<Watched, Refusal> {
        let coordinator = self.coordinator.clone();
        let changed = async {
            loop {
                self.subscription.until_due(self.last_read, self.last_cost).await;
                let now = self.read().await?;
                if self.sent.as_ref() != Some(&now) {
                    self.sent = Some(now.clone());
                    return Ok(now);
                }
            }
        };
        tokio::select! {
            biased;
            stopping = coordinator.until_stopping() => Err(stopping),
            changed = changed => changed,
        }
    }

    async fn read(&mut self) -> Result<Watched, Refusal> {
        let changes = self.subscription.acknowledge();
        let tier = self.subscription.tier();
        let timed = |feed: &Feed| {
            let began = Instant::now();
            let seen = match tier {
                None => Watched::Feed(feed.status().into(), self.coordinator.quota_status(&self.feed)),
                Some(tier) => Watched::Tier { state: feed.tier_state(tier)?, work_revision: 1 },
            };
            Ok((seen, began.elapsed()))
        };
        let (mut seen, cost) = self.coordinator.read_unlimited(&self.feed, timed).await?;
        if let (Watched::Tier { state, work_revision }, Some(Watched::Tier { state: before, work_revision: last })) =
            (&mut seen, &self.sent)
        {
            let has_work = changes != self.changes_acknowledged || state.last_stable_ddl != before.last_stable_ddl;
            *work_revision = last + u64::from(has_work);
        }
        (self.changes_acknowledged, self.last_read, self.last_cost) = (changes, Instant::now(), cost);
        Ok(seen)
    }
}
