//! Which changes can end which waits.

use super::{Entry, State, TierTable};
use crate::{DdlId, Name, Position};

/// A part of a feed's state that a wait can depend on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the fields only name what the variant is about")]
pub enum Topic {
    /// An operator's repair, which can end any wait.
    Repair,
    /// The stable watermark, whose position is the level.
    StableWatermark,
    /// The state of a two-phase ALTER.
    Alter { start: Position },
    /// A consumer's `seen_through`, whose position is the level.
    SeenThrough { tier: Name, consumer: Name },
    /// A consumer's epoch.
    Epoch { tier: Name, consumer: Name },
    /// What a tier has done with a DDL.
    Ddl { tier: Name, id: DdlId },
    /// What a tier has done with the start or the abort of an ALTER.
    TierAlter { tier: Name, start: Position },
    /// A tier's pending rows and files of one table.
    Table(TierTable),
}

/// From a command: the topic changed, and stands at `level`. For a wait: look again once the topic has a signal at
/// `level` or above. Topics without a position have level zero.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signal {
    /// What changed, or is waited for.
    pub topic: Topic,
    /// The position that it has reached, or must reach.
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
            // A correction of the catalog can show that a DDL keeps the level for which it was held.
            Entry::Version(..) if !self.demands.is_empty() => Topic::Repair.into(),
            Entry::Alter(start, _) => Topic::Alter { start: *start }.into(),
            Entry::TierAlter((start, tier), _) => Topic::TierAlter { tier: tier.clone(), start: *start }.into(),
            Entry::DdlProgress((tier, id), _) => Topic::Ddl { tier: tier.clone(), id: *id }.into(),
            Entry::PendingRows((lane, _), _) => Topic::Table(TierTable::of(lane)).into(),
            Entry::PendingFile((lane, _), _) => Topic::Table(TierTable::new(&lane.tier, &lane.table)).into(),
            _ => return None,
        })
    }
}
