//! The conditions that several kinds of key share. Each is a look-up for every name that the key claims.

use super::Caller;
use crate::{
    Blocker, DdlId, Decision, Key, Name, Position, Verdict,
    claims::{Claims, Queue},
    limits,
    state::{DdlProgress, SortKey, State, Work},
};

impl State {
    /// The five conditions of a DDL or of the start of an ALTER.
    pub(crate) fn statement_blockers(&self, tier: &Name, sort_key: &SortKey, claims: &Claims) -> Vec<Blocker> {
        let conflicting = claims.conflicting_queues();
        let mut blockers = self.lagging_producers(sort_key.position);
        blockers.extend(self.lagging_consumers(tier, sort_key.position));
        let earlier = self.first_unapplied(tier, &conflicting).filter(|id| SortKey::from(*id) < *sort_key);
        blockers.extend(earlier.map(|id| self.earlier_ddl(tier, id)));
        // A later start waits for this statement in turn, so it must not hold it back.
        let starts = conflicting.iter().filter_map(|queue| self.index().pending_starts.first(&in_tier(tier, queue)));
        blockers
            .extend(starts.min().filter(|start| **start < sort_key.position).map(|at| self.earlier_start(tier, *at)));
        blockers.extend(self.earlier_rows(tier, sort_key, claims));
        blockers.extend(self.owed_abort(tier, &conflicting));
        blockers
    }

    /// The decision on a DDL or start that nobody has registered.
    pub(super) fn judge_unregistered(&self, caller: &Caller, position: Position) -> Decision {
        let mut blockers = self.lagging_producers(position);
        if blockers.is_empty() {
            return Verdict::UnknownKey.into();
        }
        blockers.extend(self.lagging_consumers(&caller.tier, position));
        Decision::safe_unless(blockers)
    }

    pub(super) fn lagging_producers(&self, needed: Position) -> Vec<Blocker> {
        laggards(self.index().watermarks.all(&()), needed)
            .map(|(watermark, producer)| Blocker::Watermark { producer, watermark, needed })
            .collect()
    }

    fn lagging_consumers(&self, tier: &Name, needed: Position) -> impl Iterator<Item = Blocker> {
        laggards(self.index().seen_through.all(tier), needed)
            .map(move |(seen_through, consumer)| Blocker::ConsumerBehind { consumer, seen_through, needed })
    }

    pub(super) fn earlier_ddl(&self, tier: &Name, id: DdlId) -> Blocker {
        Blocker::EarlierDdl { key: Key::Ddl(id), owner: self.owner_of_ddl(tier, id).cloned() }
    }

    fn earlier_start(&self, tier: &Name, start: Position) -> Blocker {
        Blocker::EarlierDdl { key: Key::AlterStart(start), owner: self.owner_of_alter(tier, start).cloned() }
    }

    pub(super) fn owed_abort(&self, tier: &Name, queues: &[Queue]) -> Option<Blocker> {
        // Most of the time no tier owes one.
        self.index().aborts_in_order.first(&())?;
        let start = *queues.iter().filter_map(|queue| self.index().owed_aborts.first(&in_tier(tier, queue))).min()?;
        Some(Blocker::AbortOwed { start, owner: self.owner_of_alter(tier, start).cloned() })
    }

    fn earlier_rows(&self, tier: &Name, sort_key: &SortKey, claims: &Claims) -> Option<Blocker> {
        // Such a statement begins no new version, so files of the old one go on after it. Waiting for them all
        // could last for ever.
        let keeps_version = sort_key.work == Work::Start || claims.not_understood;
        let index = self.index();
        let earlier_in = |scope| {
            let rows = self.oldest_rows(tier, &scope).filter(|rows| rows < sort_key);
            let group = (tier.clone(), scope);
            let file = if keeps_version {
                index
                    .files_by_cap
                    .first(&group)
                    .filter(|(checkpoint_cap, _)| *checkpoint_cap < sort_key.position)
                    .map(|(_, file)| file)
            } else {
                index.files_by_version.first(&group).filter(|file| *file < sort_key)
            };
            rows.into_iter().chain(file.cloned())
        };
        let oldest = claims.changed_scopes().into_iter().flat_map(earlier_in).min()?;
        let owner = match &oldest.work {
            Work::Rows(lane) => &lane.consumer,
            Work::File(lane, sequence) => &self.pending_files[&(lane.clone(), *sequence)].owner,
            other => unreachable!("{other:?} is indexed as rows"),
        };
        Some(Blocker::EarlierRows { key: self.key_at(&oldest), owner: owner.clone() })
    }

    /// The consumer that was released the DDL, or the start that it commits.
    pub(crate) fn owner_of_ddl(&self, tier: &Name, id: DdlId) -> Option<&Name> {
        match self.progress_of(tier, id) {
            Some(DdlProgress::Released(holder)) => Some(&holder.consumer),
            Some(DdlProgress::Applied) => None,
            None => self.early_start_owner(tier, self.ddls[&id].commits()?),
        }
    }

    fn owner_of_alter(&self, tier: &Name, start: Position) -> Option<&Name> {
        self.stage_of(tier, start)?.owner()
    }
}

fn in_tier(tier: &Name, queue: &Queue) -> (Name, Queue) {
    (tier.clone(), queue.clone())
}

/// The slowest of the agents that are below `needed`.
fn laggards<'a>(
    slowest_first: impl Iterator<Item = &'a (Position, Name)>,
    needed: Position,
) -> impl Iterator<Item = (Position, Name)> {
    slowest_first.take_while(move |(reached, _)| *reached < needed).take(limits::AGENTS_PER_REASON).cloned()
}
