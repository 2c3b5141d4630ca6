//! Watches. Nothing is queued for one: it is only told that something changed, and looks when its reader asks for more.
//! So a slow reader costs no memory here, and a commit costs the same beside any number of watches that are busy.

mod pace;

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use ddlgate_core::{Name, Reach};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use self::pace::Pace;

/// Any change marks it as changed. Its value counts the changes that were not routine.
type Bell = watch::Sender<u64>;

/// The watches of one feed.
#[derive(Default)]
pub struct Watchers {
    /// For the watches of the feed.
    anything: Bell,
    /// For the watches of tiers.
    every_tier: Bell,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    by_tier: Mutex<BTreeMap<Name, Bell>>,
    pace: Pace,
}

impl Shared {
    fn by_tier(&self) -> MutexGuard<'_, BTreeMap<Name, Bell>> {
        self.by_tier.lock().expect("a panic ends the process")
    }
}

impl Watchers {
    pub fn tell(&self, reach: &Reach) {
        let ring = |bell: &Bell| {
            if bell.receiver_count() > 0 {
                bell.send_modify(|count| *count += u64::from(!reach.is_routine));
            }
        };
        ring(&self.anything);
        match &reach.only_tier {
            None => ring(&self.every_tier),
            Some(_) if self.every_tier.receiver_count() == 0 => {}
            Some(tier) => self.shared.by_tier().get(tier).into_iter().for_each(ring),
        }
    }

    pub fn subscribe(&self, tier: Option<Name>) -> Subscription {
        let of_feed = if tier.is_some() { &self.every_tier } else { &self.anything }.subscribe();
        let of_tier = tier.map(|tier| (tier.clone(), self.shared.by_tier().entry(tier).or_default().subscribe()));
        Subscription { of_feed, of_tier, shared: self.shared.clone() }
    }
}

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
    pub async fn until_due(&mut self, last_look: Instant, cost: Duration) {
        self.until_rung().await;
        until(Pace::rested(last_look, cost)).await;
        until(self.shared.pace.book(Instant::now(), cost)).await;
    }

    async fn until_rung(&mut self) {
        let of_tier = async {
            match &mut self.of_tier {
                Some((_, bell)) => bell.changed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = self.of_feed.changed() => {}
            _ = of_tier => {}
        }
    }

    /// Forgets the rings so far, and gives the count of changes that were not routine.
    pub fn acknowledge(&mut self) -> u64 {
        let of_tier = self.of_tier.as_mut().map_or(0, |(_, bell)| *bell.borrow_and_update());
        *self.of_feed.borrow_and_update() + of_tier
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some((tier, bell)) = self.of_tier.take() {
            let mut by_tier = self.shared.by_tier();
            drop(bell);
            if by_tier.get(&tier).is_some_and(Bell::is_closed) {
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
    fn a_change_rings_only_those_that_it_reaches_and_a_watch_leaves_nothing_behind() {
        let watchers = Watchers::default();
        let mut all = [None, Some("x".into()), Some("y".into())].map(|tier| watchers.subscribe(tier));
        let mut rung_by = |only_tier: Option<&str>, is_routine| {
            watchers.tell(&Reach { only_tier: only_tier.map(Name::from), is_routine });
            all.each_mut().map(|one| (one.until_rung().now_or_never().is_some(), one.acknowledge()))
        };
        assert_eq!(rung_by(Some("x"), true), [(true, 0), (true, 0), (false, 0)]);
        assert_eq!(rung_by(Some("y"), false), [(true, 1), (false, 0), (true, 1)]);
        assert_eq!(rung_by(None, false), [(true, 2), (true, 1), (true, 2)]);
        drop(all);
        assert!(watchers.shared.by_tier().is_empty());
    }
}
