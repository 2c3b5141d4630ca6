//! A consumer's watch of its own tier, which spares it calls while nothing happens.

use tokio::time::Instant;

use crate::{Consumer, Result, TierState, Watch, producer::HEARTBEAT};

#[derive(Debug, Default)]
pub(super) struct Watching {
    pub watch: Option<Watch<TierState>>,
    /// The work revision at which the consumer was last known not to be fenced, and when that was.
    confirmed: Option<(u64, Instant)>,
    /// The work revision that `until_work` last told of.
    told: Option<u64>,
}

impl Watching {
    /// `None` while the watch cannot tell.
    fn revision(&self) -> Option<u64> {
        self.watch.as_ref().filter(|watch| watch.is_connected())?.latest().map(|state| state.work_revision)
    }

    /// A watch that is opened anew counts from the beginning.
    pub fn forget_if_ended(&mut self) {
        if self.watch.as_ref().is_some_and(Watch::has_ended) {
            *self = Self::default();
        }
    }
}

impl Consumer {
    /// The state of this consumer's tier. The watch opens on the first use, and again after an error has ended it.
    pub fn watch(&mut self) -> &Watch<TierState> {
        self.watching.forget_if_ended();
        self.watching.watch.get_or_insert_with(|| self.client.watch_tier(&self.name.feed, &self.name.tier))
    }

    /// For a consumer with nothing to report: fails if it is fenced, and shows the coordinator that it is alive. Call it
    /// as often as you like, since it asks only if the watch has news or no connection, or after 15 s.
    pub async fn heartbeat(&mut self) -> Result<()> {
        self.watch();
        let revision = self.watching.revision();
        let is_current = |(confirmed, at): (u64, Instant)| Some(confirmed) == revision && at.elapsed() < HEARTBEAT;
        if !self.watching.confirmed.is_some_and(is_current) {
            self.check(&[], 0).await?;
            self.watching.confirmed = revision.map(|revision| (revision, Instant::now()));
        }
        Ok(())
    }

    /// For a consumer that keeps its own list of keys: waits until, since this last returned, something other than
    /// rows and files may have changed in the tier. It is safe to cancel.
    pub async fn until_work(&mut self) {
        self.watch();
        let told = self.watching.told;
        self.watch().until_perhaps(|state| Some(state.work_revision) != told).await;
        self.watching.told = self.watch().latest().map(|state| state.work_revision);
    }
}
