//! What holds a tier back, for people. Nothing here declares or releases a key.

use crate::{
    Decision, Key, Name, TierMode,
    claims::{Queue, Scope},
    state::{Place, Stage, State, Work},
};

/// A tier's oldest pending key, as the consumer that it concerns would see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    pub key: Key,
    /// `None` while any consumer may take it.
    pub owner: Option<Name>,
    pub decision: Decision,
}

impl State {
    /// The key that holds the checkpoint lowest, and its owner. By position alone it would be whichever file is
    /// passing through a table that has an old version.
    pub(crate) fn oldest_pending(&self, tier: &Name) -> Option<(Place, Option<Name>)> {
        let (index, everything) = (self.index(), (tier.clone(), Scope::Everything));
        let alter = index.alter_holds.first(tier).map(|&(hold, position)| {
            let stage = &self.tier_alters[&(position, tier.clone())].stage;
            let work = if matches!(stage, Stage::Asked | Stage::StartReleased(_)) { Work::Start } else { Work::Abort };
            (hold, Place { position, work }, stage.owner().cloned())
        });
        if self.tiers[tier].mode == TierMode::Replica {
            return alter.map(|(_, place, owner)| (place, owner));
        }
        let ddl = self.first_unapplied(tier, &[Queue::All]);
        let ddl = ddl.map(|id| (id.position.previous(), id.into(), self.owner_of_ddl(tier, id).cloned()));
        let rows = self.oldest_rows(tier, &Scope::Everything).map(|place| (place.position.previous(), place));
        let batches = rows.into_iter().chain(index.files_by_hold.first(&everything).cloned()).map(|(hold, place)| {
            let owner = match &place.work {
                Work::Rows(lane) => Some(lane.consumer.clone()),
                Work::File(lane, sequence) => Some(self.pending_files[&(lane.clone(), *sequence)].owner.clone()),
                _ => None,
            };
            (hold, place, owner)
        });
        batches.chain(ddl).chain(alter).min().map(|(_, place, owner)| (place, owner))
    }

    pub(crate) fn obstacle(&self, tier: &Name) -> Option<Obstacle> {
        let (place, owner) = self.oldest_pending(tier)?;
        let anyone = self.consumers_of(tier).next().map(|(name, _)| name);
        let caller = self.caller(tier, owner.as_ref().or(anyone)?).ok()?;
        let key = self.key_at(&place);
        let decision = self.judge(&caller, &self.asked(&caller, &key));
        Some(Obstacle { key, owner, decision })
    }
}
