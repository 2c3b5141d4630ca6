//! One `Watch` call: it reads the state of a feed or tier whenever that may have changed, and gives it if it has.

use std::{sync::Arc, time::Duration};

use ddlgate_core::{Feed, Name, Status, TierState};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Coordinator, QuotaStatus};
use crate::{refusal::Refusal, watchers::Subscription};

#[derive(Debug, Clone, PartialEq)]
pub enum Watched {
    Feed(Box<Status>, QuotaStatus),
    Tier { state: TierState, work_revision: u64 },
}

/// One caller's watch. Dropping it, as a caller that hangs up does, leaves nothing behind.
pub struct WatchCall {
    coordinator: Arc<Coordinator>,
    feed: String,
    subscription: Subscription,
    sent: Option<Watched>,
    changes_acknowledged: u64,
    last_look: Instant,
    last_cost: Duration,
    _seat: OwnedSemaphorePermit,
}

impl WatchCall {
    /// Gives the first state too, so that a refusal is the call's own answer.
    pub async fn begin(
        coordinator: Arc<Coordinator>,
        feed: String,
        tier: Option<Name>,
    ) -> Result<(Self, Watched), Refusal> {
        // Before the first look, so that no change can slip in between.
        let subscription = coordinator.subscribe(&feed, tier)?;
        let seat = coordinator.admission.watches.clone().try_acquire_owned();
        let mut call = Self {
            _seat: seat.map_err(|_| Refusal::Overloaded("--max-watches watches are open"))?,
            coordinator,
            feed,
            subscription,
            sent: None,
            changes_acknowledged: 0,
            last_look: Instant::now(),
            last_cost: Duration::ZERO,
        };
        let first = call.look().await?;
        call.sent = Some(first.clone());
        Ok((call, first))
    }

    /// The first state that differs from the last one sent.
    pub async fn next(&mut self) -> Result<Watched, Refusal> {
        let coordinator = self.coordinator.clone();
        let changed = async {
            loop {
                self.subscription.until_due(self.last_look, self.last_cost).await;
                let now = self.look().await?;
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

    async fn look(&mut self) -> Result<Watched, Refusal> {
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
        let (mut seen, cost) = self.coordinator.look(&self.feed, timed).await?;
        if let (Watched::Tier { state, work_revision }, Some(Watched::Tier { state: before, work_revision: last })) =
            (&mut seen, &self.sent)
        {
            let has_work = changes != self.changes_acknowledged || state.last_stable_ddl != before.last_stable_ddl;
            *work_revision = last + u64::from(has_work);
        }
        (self.changes_acknowledged, self.last_look, self.last_cost) = (changes, Instant::now(), cost);
        Ok(seen)
    }
}
