//! What overrides the rules: taking back a feed's tail, and beginning a tier again.

mod reset;
mod rewind;
mod trim;

pub use reset::ResetTier;
pub use rewind::{ReportLostTail, Rewind, RewindPoint, Rewound};

use crate::{
    Name, Timestamp,
    state::{Consumer, Record, State},
};

impl State {
    /// A scan, which only an operator's commands can afford.
    fn delete_where<R: Record>(&mut self, is_void: impl Fn(&R::Key, &R) -> bool) -> usize {
        let void = R::table(self).iter().filter(|(key, record)| is_void(key, record));
        let keys: Vec<R::Key> = void.map(|(key, _)| key.clone()).collect();
        let count = keys.len();
        keys.into_iter().for_each(|key| self.delete::<R>(key));
        count
    }

    /// Replaces each record for which `revise` gives another.
    fn revise<R: Record>(&mut self, revise: impl Fn(&R::Key, &R) -> Option<R>) {
        let revised = R::table(self).iter().filter_map(|(key, record)| Some((key.clone(), revise(key, record)?)));
        for (key, record) in revised.collect::<Vec<_>>() {
            self.put(key, record);
        }
    }

    fn fence_consumers(&mut self, tier: &Name, now: Timestamp, revise: impl Fn(Consumer) -> Consumer) {
        let consumers: Vec<_> = self.consumers_of(tier).map(|(name, one)| (name.clone(), one.clone())).collect();
        for (name, consumer) in consumers {
            let epoch = self.new_epoch(now);
            self.put((tier.clone(), name), Consumer { epoch, ..revise(consumer) });
        }
    }
}
