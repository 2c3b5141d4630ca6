//! The list of a consumer's pending keys.

use std::ops::Bound::{self, Excluded, Unbounded};

use super::{Page, Paging};
use crate::{
    DdlId, Error, Feed, FileKey, Key, Name, Position, RowsKey, TableName, TierMode,
    consumer::Caller,
    state::{DdlProgress, SortKey, Spelling, State, Work},
};

/// The query of [`Feed::list_pending_keys`].
#[derive(Debug, Clone, Default)]
pub struct ListPendingKeys {
    /// The consumer's tier.
    pub tier: Name,
    /// Empty: the tier's only consumer.
    pub consumer: Name,
    /// The page that is wanted.
    pub paging: Paging,
}

impl Feed {
    /// The tier's pending keys, oldest first, less those that another consumer owns.
    pub fn list_pending_keys(&self, query: &ListPendingKeys) -> Result<Page<Key>, Error> {
        let state = &self.state;
        let caller = state.caller(&query.tier, &query.consumer)?;
        let start = query.paging.start(Unbounded)?;
        // One more than fits shows whether another page follows.
        let enough = query.paging.most_items() + 1;

        let mut sort_keys: Vec<SortKey> = state.pending_ddls(&caller, &start).take(enough).collect();
        let after = if let Excluded(sort_key) = &start { Some(sort_key) } else { None };
        sort_keys.extend(state.index().rows.of_consumer(&caller.tier, &caller.consumer, after).take(enough));
        for owner in [None, Some(caller.consumer.clone())] {
            let owned =
                state.index().pending_by_owner.range(&(caller.tier.clone(), owner), (start.as_ref(), Unbounded));
            sort_keys.extend(owned.take(enough).cloned());
        }
        sort_keys.sort();
        Ok(query.paging.fill(sort_keys.into_iter(), |sort_key| {
            let key = state.key_at(sort_key);
            let bytes = match &key {
                Key::Rows(RowsKey { table, lane, .. }) | Key::File(FileKey { table, lane, .. }) => {
                    table.database.len() + table.name.len() + lane.len()
                }
                _ => 0,
            };
            (key, bytes)
        }))
    }
}

impl State {
    fn pending_ddls(&self, caller: &Caller, start: &Bound<SortKey>) -> impl Iterator<Item = SortKey> {
        let listed = match start {
            Excluded(SortKey { position, work: Work::Rows(_) }) => DdlId::last_at(position.previous()),
            Excluded(SortKey { position, work: Work::Ddl { ordinal } }) => {
                DdlId { position: *position, ordinal: *ordinal }
            }
            Excluded(SortKey { position, .. }) => DdlId::last_at(*position),
            _ => DdlId::last_at(Position::ZERO),
        };
        let (tier, stable) = (&caller.tier, self.stable_watermark());
        self.ddls
            .range((Excluded(listed.max(self.floor(tier))), Unbounded))
            .map(|(id, _)| *id)
            .take_while(move |id| caller.mode == TierMode::Gated && id.position <= stable)
            .filter(|id| self.progress_of(tier, *id) != Some(&DdlProgress::Applied))
            .filter(|id| self.owner_of_ddl(tier, *id).is_none_or(|owner| *owner == caller.consumer))
            .map(SortKey::from)
    }

    /// The pending key for a sort key that an index gave.
    pub(crate) fn key_at(&self, sort_key: &SortKey) -> Key {
        let position = sort_key.position;
        let spelled = |spelling: &Spelling, folded: &TableName| spelling.as_deref().unwrap_or(folded).clone();
        match &sort_key.work {
            &Work::Ddl { ordinal } => Key::Ddl(DdlId { position, ordinal }),
            Work::Start => Key::AlterStart(position),
            Work::Abort => Key::AlterAbort(position),
            Work::Rows(lane) => {
                let run = self.pending_rows.get(&(lane.clone(), position.0)).expect("what is indexed is stored");
                let table = spelled(&run.spelling, &lane.table);
                Key::Rows(RowsKey { table, first: position, last: run.last, lane: Name::new(&lane.lane) })
            }
            &Work::File(ref lane, sequence) => {
                let table = spelled(&self.pending_files[&(lane.clone(), sequence)].spelling, &lane.table);
                Key::File(FileKey { table, version: position, lane: lane.lane.clone(), sequence })
            }
        }
    }
}
