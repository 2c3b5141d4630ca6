//! The signals that a waiting `CheckKeys` must be woken by.

use super::Caller;
use crate::{Blocker, Decision, FileKey, Key, Name, RowsKey, Signal, TierTable, Topic, state::State};

impl State {
    /// The signals after which one of these waiting keys may have another verdict.
    pub(crate) fn signals_awaited(&self, caller: &Caller, keys: &[Key], decisions: &[Decision]) -> Vec<Signal> {
        let tier = &caller.tier;
        let epoch = Topic::Epoch { tier: tier.clone(), consumer: caller.consumer.clone() };
        let mut signals = vec![Topic::Repair.into(), epoch.into()];
        signals.extend(keys.iter().map(|key| self.topic_of(tier, key).into()));
        for key in keys {
            if let Key::AlterStart(start) | Key::AlterAbort(start) = *key {
                signals.push(Topic::Alter { start }.into());
            }
        }
        for blocker in decisions.iter().flat_map(|decision| &decision.blockers) {
            signals.extend(match blocker {
                Blocker::Watermark { needed, .. } => Some(Signal { topic: Topic::StableWatermark, level: *needed }),
                Blocker::ConsumerBehind { consumer, needed, .. } | Blocker::ReplicaBehind { consumer, needed, .. } => {
                    let topic = Topic::SeenThrough { tier: tier.clone(), consumer: consumer.clone() };
                    Some(Signal { topic, level: *needed })
                }
                _ => blocker.key().map(|key| self.topic_of(tier, &key).into()),
            });
        }
        // Of several levels of one topic, the lowest comes first.
        signals.sort();
        signals.dedup_by(|later, earlier| later.topic == earlier.topic);
        signals
    }

    fn topic_of(&self, tier: &Name, key: &Key) -> Topic {
        let tier = tier.clone();
        match key {
            Key::Ddl(id) => Topic::Ddl { tier, id: *id },
            Key::Rows(RowsKey { table, .. }) | Key::File(FileKey { table, .. }) => {
                Topic::Table(TierTable::new(&tier, &self.header().fold_table(table)))
            }
            Key::AlterStart(start) | Key::AlterAbort(start) => Topic::TierAlter { tier, start: *start },
        }
    }
}
