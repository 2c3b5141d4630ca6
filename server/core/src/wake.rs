//! Which changes can end which waits.

use crate::{
    Blocker, DdlId, Decision, FileKey, Key, Name, Position, RowsKey,
    consumer::Caller,
    state::{Entry, State, TierTable},
};

/// A part of a feed's state that a wait can depend on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// A repair can end any wait.
    Repair,
    StableWatermark,
    Alter {
        start: Position,
    },
    SeenThrough {
        tier: Name,
        consumer: Name,
    },
    Epoch {
        tier: Name,
        consumer: Name,
    },
    Ddl {
        tier: Name,
        id: DdlId,
    },
    TierAlter {
        tier: Name,
        start: Position,
    },
    Table(TierTable),
}

/// From a command: the topic changed, and stands at `level`. For a wait: look again once the topic has a signal
/// at `level` or above. Topics without a position have level zero.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal {
    pub topic: Topic,
    pub level: Position,
}

impl From<Topic> for Signal {
    fn from(topic: Topic) -> Self {
        Self { topic, level: Position::ZERO }
    }
}

impl State {
    /// The signal for a record that changed. Deriving signals from records means that no command can forget one.
    pub(crate) fn signal_for(&self, before: &Entry) -> Option<Signal> {
        Some(match before {
            Entry::Producer(..) => Signal { topic: Topic::StableWatermark, level: self.stable_watermark() },
            Entry::Consumer(id, before) => {
                let (tier, consumer) = id.clone();
                let now = self.consumers.get(id)?;
                if before.as_ref()?.epoch == now.epoch {
                    Signal { topic: Topic::SeenThrough { tier, consumer }, level: now.seen_through }
                } else {
                    Topic::Epoch { tier, consumer }.into()
                }
            }
            Entry::AuditEntry(..) => Topic::Repair.into(),
            Entry::Alter(start, _) => Topic::Alter { start: *start }.into(),
            Entry::TierAlter((start, tier), _) => Topic::TierAlter { tier: tier.clone(), start: *start }.into(),
            Entry::DdlProgress((tier, id), _) => Topic::Ddl { tier: tier.clone(), id: *id }.into(),
            Entry::PendingRows((lane, _), _) => Topic::Table(TierTable::of(lane)).into(),
            Entry::PendingFile((lane, _), _) => Topic::Table(TierTable::new(&lane.tier, &lane.table)).into(),
            _ => return None,
        })
    }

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
