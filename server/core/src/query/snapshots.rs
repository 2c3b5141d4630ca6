//! The list of a tier's snapshots.

use std::ops::Bound::{Included, Unbounded};

use super::{Page, Paging};
use crate::{Error, Feed, Name, SnapshotState};

/// The query of [`Feed::list_snapshots`].
#[derive(Debug, Clone, Default)]
pub struct ListSnapshots {
    /// The tier's name.
    pub tier: Name,
    /// Leave out the complete ones, which then cost nothing.
    pub only_requested: bool,
    /// The page that is wanted.
    pub paging: Paging,
}

impl Feed {
    /// The tier's snapshots that are complete or requested, by their tables' uids.
    pub fn list_snapshots(&self, query: &ListSnapshots) -> Result<Page<(u64, SnapshotState)>, Error> {
        let (state, tier) = (&self.state, &query.tier);
        state.tier(tier)?;
        let start = query.paging.start(Included(0))?;
        let uids: Box<dyn Iterator<Item = u64>> = if query.only_requested {
            Box::new(state.index().requested_snapshots.range(tier, (start, Unbounded)).copied())
        } else {
            let records = state.snapshots.range((start.map(|uid| (tier.clone(), uid)), Unbounded));
            Box::new(records.take_while(|((of, _), _)| of == tier).map(|((_, uid), _)| *uid))
        };
        Ok(query.paging.fill(uids, |&uid| ((uid, state.snapshots[&(tier.clone(), uid)]), 0)))
    }
}
