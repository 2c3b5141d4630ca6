//! An operator's commands, which override the rules. Each one that changes something is written to the audit log.

mod agents;
mod audit;
mod delete;
mod dismiss;
mod fix;
mod once;
mod overrides;
mod reset;
mod restore;
mod rewind;
mod snapshots;
mod trim;
mod upstream;

use std::fmt::Display;

pub use agents::Retirement;
pub use audit::{Action, AuditView, Repair, Repaired};
pub use fix::Fix;
pub use once::Once;
pub use reset::ResetTier;
pub use restore::Restore;
pub use rewind::{ReportLostTail, Rewind, RewindPoint, Rewound};

use crate::{
    Name, Timestamp,
    state::{Consumer, Record, State, Table},
};

const ITEMS_NAMED: usize = 5;

/// For a summary.
pub(crate) fn listed(mut items: impl Iterator<Item = impl Display>) -> String {
    let named: Vec<String> = items.by_ref().take(ITEMS_NAMED).map(|item| item.to_string()).collect();
    match items.count() {
        _ if named.is_empty() => "none".into(),
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

impl State {
    /// A scan, which only an operator's commands can afford in a large table.
    pub(crate) fn delete_where<R: Record>(&mut self, is_void: impl Fn(&R::Key, &R) -> bool) {
        let void = R::table(self).records().filter(|(key, record)| is_void(key, record));
        for key in void.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.delete::<R>(key);
        }
    }

    fn take_where<R: Record + Clone>(&mut self, is_wanted: impl Fn(&R::Key, &R) -> bool) -> Vec<(R::Key, R)> {
        let wanted = R::table(self).records().filter(|(key, record)| is_wanted(key, record));
        let taken: Vec<_> = wanted.map(|(key, record)| (key.clone(), record.clone())).collect();
        taken.iter().for_each(|(key, _)| self.delete::<R>(key.clone()));
        taken
    }

    /// Replaces each record for which `revise` gives another, and counts them.
    fn revise<R: Record>(&mut self, revise: impl Fn(&R::Key, &R) -> Option<R>) -> usize {
        let revised = R::table(self).records().filter_map(|(key, record)| Some((key.clone(), revise(key, record)?)));
        let revised: Vec<_> = revised.collect();
        let count = revised.len();
        revised.into_iter().for_each(|(key, record)| self.put(key, record));
        count
    }

    fn fence_consumers(&mut self, tier: &Name, now: Timestamp, revise: impl Fn(Consumer) -> Consumer) {
        let consumers: Vec<_> = self.consumers_of(tier).map(|(name, one)| (name.clone(), one.clone())).collect();
        for (name, consumer) in consumers {
            let epoch = self.new_epoch(now);
            self.put((tier.clone(), name), Consumer { epoch, ..revise(consumer) });
        }
    }
}
