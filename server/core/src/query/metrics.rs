//! What metrics and the status page show beyond a feed's status. Each figure takes bounded work for each tier.

use std::{
    collections::BTreeSet,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use crate::{
    Agent, Blocker, BlockingKey, DdlId, Error, Feed, Key, Name, Position, RowsKey, Statement, Status, claims::Scope,
    limits, schema::compatibility::Compatibility, state::State,
};

/// What the metrics and the page show of a feed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeedMetrics {
    /// The feed's status.
    pub status: Status,
    /// The number of open ALTERs, counted up to the most that a page holds.
    pub open_alters: usize,
    /// In the order of the status's tiers.
    pub tiers: Vec<TierMetrics>,
}

/// What they show of a tier, beyond its status.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TierMetrics {
    /// The number of pending files and runs of rows.
    pub pending_batches: usize,
    /// The number of files that came too late and await a review.
    pub stale_files: usize,
    /// The key that keeps its checkpoint lowest.
    pub blocking_key: Option<BlockingKey>,
    /// The DDLs that wait for an operator, oldest first, each with the reason.
    pub awaiting_approval: Vec<(DdlId, Arc<Statement>, Blocker)>,
}

/// The little that the server samples every second, to tell how long something has stood still.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProgressSample {
    /// The lowest watermark of the producers.
    pub stable_watermark: Position,
    /// Each tier by name, with its oldest pending key. Rows are cut to their first position, since their end moves
    /// while they wait.
    pub tiers: Vec<(Name, Option<Key>)>,
    /// The start of the oldest ALTER that is open.
    pub oldest_open_alter: Option<Position>,
}

impl Feed {
    /// The figures for one scrape or one view of the page.
    pub fn metrics(&self) -> FeedMetrics {
        let (state, index) = (&self.state, self.state.index());
        let tiers = state.tiers.keys().map(|tier| {
            let everything = (tier.clone(), Scope::Everything);
            TierMetrics {
                pending_batches: index.rows.count(tier) + index.files_by_cap.count(&everything),
                stale_files: index.stale_files.count(tier),
                blocking_key: state.blocking_key(tier),
                awaiting_approval: state.awaiting_approval(tier),
            }
        });
        let open_alters = state.open_alters().take(limits::PAGE_ITEMS).count();
        FeedMetrics { status: self.status(), open_alters, tiers: tiers.collect() }
    }

    /// The agent that a call means, under its full name.
    pub fn declared(&self, Agent { tier, name }: &Agent) -> Result<Agent, Error> {
        let name = if tier.is_empty() { self.state.producer(name)?.0 } else { self.state.caller(tier, name)?.consumer };
        Ok(Agent { tier: tier.clone(), name })
    }

    /// Whether any process has ever joined as this consumer.
    pub fn has_joined(&self, Agent { tier, name }: &Agent) -> Result<bool, Error> {
        Ok(self.state.caller(tier, name)?.epoch.0 != 0)
    }

    /// The positions and keys whose changes the server times.
    pub fn progress_sample(&self) -> ProgressSample {
        let state = &self.state;
        let oldest = |tier| match state.key_at(&state.oldest_pending(tier)?.0) {
            Key::Rows(rows) => Some(Key::Rows(RowsKey { last: rows.first, ..rows })),
            other => Some(other),
        };
        ProgressSample {
            stable_watermark: state.stable_watermark(),
            tiers: state.tiers.keys().map(|tier| (tier.clone(), oldest(tier))).collect(),
            oldest_open_alter: state.open_alters().next(),
        }
    }
}

impl State {
    fn awaiting_approval(&self, tier: &Name) -> Vec<(DdlId, Arc<Statement>, Blocker)> {
        let (policy, pending) = (self.policy(tier), (Excluded(self.floor(tier)), Unbounded));
        let mut candidates = BTreeSet::<DdlId>::new();
        if policy.needs_approval {
            candidates.extend(self.index().discarding_ddls.range(&(), pending).take(limits::COUNTED_APPROVALS));
        }
        if policy.compatibility != Compatibility::None {
            candidates.extend(self.ddls.range(pending).map(|(id, _)| id).take(limits::COUNTED_APPROVALS));
        }
        let stable = candidates.into_iter().take_while(|id| id.position <= self.stable_watermark());
        let awaiting = stable.filter_map(|id| Some((id, self.approval_blocker(tier, id, &self.ddls[&id])?)));
        awaiting.map(|(id, blocker)| (id, self.ddls[&id].statement.unpack(), blocker)).collect()
    }
}
