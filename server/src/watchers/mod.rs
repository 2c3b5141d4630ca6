//! Tells the watches of a feed that something has changed.
//!
//! No state is queued for a watch: it reads the feed when its caller asks for more. So a slow caller costs no memory
//! here, and a commit costs the same however many watches are busy.

mod throttle;

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ddlgate_core::{Name, NotifyScope};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use self::throttle::Throttle;

/// Every change marks this channel as changed. Its value counts the changes that were not routine.
type Notifier = watch::Sender<u64>;

/// The watches of one feed. The coordinator calls [`Watchers::tell`] after each command that changed the feed.
#[derive(Default)]
pub struct Watchers {
    /// For the watches of the feed.
    anything: Notifier,
    /// For the watches of tiers.
    every_tier: Notifier,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    by_tier: Mutex<BTreeMap<Name, Notifier>>,
    throttle: Throttle,
}

impl Shared {
    fn by_tier(&self) -> MutexGuard<'_, BTreeMap<Name, Notifier>> {
        self.by_tier.lock().expect("a panic ends the process")
    }
}

impl Watchers {
    /// Notifies the watches of the feed, and those of the tiers that are in the scope.
    pub fn tell(&self, notify_scope: &NotifyScope) {
        let notify = |notifier: &Notifier| {
            if notifier.receiver_count() > 0 {
                notifier.send_modify(|count| *count += u64::from(!notify_scope.is_routine));
            }
        };
        notify(&self.anything);
        match &notify_scope.only_tier {
            None => notify(&self.every_tier),
            Some(_) if self.every_tier.receiver_count() == 0 => {}
            Some(tier) => self.shared.by_tier().get(tier).into_iter().for_each(notify),
        }
    }

    /// Begins a watch of one tier, or with `None` of the whole feed.
    pub fn subscribe(&self, tier: Option<Name>) -> Subscription {
        let of_feed = if tier.is_some() { &self.every_tier } else { &self.anything }.subscribe();
        let of_tier = tier.map(|tier| (tier.clone(), self.shared.by_tier().entry(tier).or_default().subscribe()));
        Subscription { of_feed, of_tier, shared: self.shared.clone() }
    }
}

/// The notifications of one watch. Dropping it unsubscribes.
pub struct Subscription {
    of_feed: watch::Receiver<u64>,
    of_tier: Option<(Name, watch::Receiver<u64>)>,
    shared: Arc<Shared>,
}

impl Subscription {
    /// The tier that is watched, or `None` for a watch of the whole feed.
    pub fn tier(&self) -> Option<&Name> {
        self.of_tier.as_ref().map(|(tier, _)| tier)
    }

    /// Waits for a change, and then until it is this watch's turn to read the feed. `cost` is what its last read took.
    pub async fn until_due(&mut self, last_read: Instant, cost: Duration) {
        self.until_notified().await;
        until(Throttle::rested(last_read, cost)).await;
        until(self.shared.throttle.book(Instant::now(), cost)).await;
    }

    async fn until_notified(&mut self) {
        let of_tier = async {
            match &mut self.of_tier {
                Some((_, notifier)) => notifier.changed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = self.of_feed.changed() => {}
            _ = of_tier => {}
        }
    }

    /// Marks all notifications as seen, and returns how many changes so far were not routine.
    pub fn acknowledge(&mut self) -> u64 {
        let of_tier = self.of_tier.as_mut().map_or(0, |(_, notifier)| *notifier.borrow_and_update());
        *self.of_feed.borrow_and_update() + of_tier
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some((tier, notifier)) = self.of_tier.take() {
            let mut by_tier = self.shared.by_tier();
            drop(notifier);
            if by_tier.get(&tier).is_some_and(Notifier::is_closed) {
                by_tier.remove(&tier);
            }
        }
    }
}

/// A timer, even one that is due, waits for the runtime's next tick.
async fn until(instant: Instant) {
    if instant > Instant::now() {
        sleep_until(instant).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_change_notifies_only_those_in_its_scope_and_a_watch_leaves_nothing_behind() {
        let watchers = Watchers::default();
        let mut all = [None, Some("x".into()), Some("y".into())].map(|tier| watchers.subscribe(tier));
        let mut notified_by = |only_tier: Option<&str>, is_routine| {
            watchers.tell(&NotifyScope { only_tier: only_tier.map(Name::from), is_routine });
            all.each_mut().map(|one| (one.until_notified().now_or_never().is_some(), one.acknowledge()))
        };
        assert_eq!(notified_by(Some("x"), true), [(true, 0), (true, 0), (false, 0)]);
        assert_eq!(notified_by(Some("y"), false), [(true, 1), (false, 0), (true, 1)]);
        assert_eq!(notified_by(None, false), [(true, 2), (true, 1), (true, 2)]);
        drop(all);
        assert!(watchers.shared.by_tier().is_empty());
    }
}
