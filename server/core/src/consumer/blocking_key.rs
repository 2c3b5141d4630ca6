//! What holds a tier back, as the page and the metrics show it. Nothing here declares or releases a key.

use crate::{
    Decision, Key, Name, TierMode,
    claims::{Queue, Scope},
    state::{SortKey, Stage, State, Work},
};

/// A tier's oldest pending key, as the consumer that it concerns would see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BlockingKey {
    /// The key.
    pub key: Key,
    /// The consumer that it belongs to, or `None` while any may take it.
    pub owner: Option<Name>,
    /// What `CheckKeys` would say of it.
    pub decision: Decision,
}

impl State {
    /// The key that holds the checkpoint lowest, and its owner. By position alone it would be whichever file is
    /// passing through a table that has an old version.
    pub(crate) fn oldest_pending(&self, tier: &Name) -> Option<(SortKey, Option<Name>)> {
        let (index, everything) = (self.index(), (tier.clone(), Scope::Everything));
        let alter = index.alter_caps.first(tier).map(|&(checkpoint_cap, position)| {
            let stage = &self.tier_alters[&(position, tier.clone())].stage;
            let work = if matches!(stage, Stage::Asked | Stage::StartReleased(_)) { Work::Start } else { Work::Abort };
            (checkpoint_cap, SortKey { position, work }, stage.owner().cloned())
        });
        if self.tiers[tier].mode == TierMode::Replica {
            return alter.map(|(_, sort_key, owner)| (sort_key, owner));
        }
        let ddl = self.first_unapplied(tier, &[Queue::All]);
        let ddl = ddl.map(|id| (id.position.previous(), id.into(), self.owner_of_ddl(tier, id).cloned()));
        let rows = self.oldest_rows(tier, &Scope::Everything).map(|sort_key| (sort_key.position.previous(), sort_key));
        let batches =
            rows.into_iter().chain(index.files_by_cap.first(&everything).cloned()).map(|(checkpoint_cap, sort_key)| {
                let owner = match &sort_key.work {
                    Work::Rows(lane) => Some(lane.consumer.clone()),
                    Work::File(lane, sequence) => Some(self.pending_files[&(lane.clone(), *sequence)].owner.clone()),
                    _ => None,
                };
                (checkpoint_cap, sort_key, owner)
            });
        batches.chain(ddl).chain(alter).min().map(|(_, sort_key, owner)| (sort_key, owner))
    }

    pub(crate) fn blocking_key(&self, tier: &Name) -> Option<BlockingKey> {
        let (sort_key, owner) = self.oldest_pending(tier)?;
        let anyone = self.consumers_of(tier).next().map(|(name, _)| name);
        let caller = self.caller(tier, owner.as_ref().or(anyone)?).ok()?;
        let key = self.key_at(&sort_key);
        let decision = self.judge(&caller, &self.asked(&caller, &key));
        Some(BlockingKey { key, owner, decision })
    }
}
