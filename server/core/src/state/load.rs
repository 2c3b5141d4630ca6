//! Building a feed's state from its stored records.

use std::{collections::BTreeMap, thread};

use serde::de::DeserializeOwned;

use super::{DamagedRecord, Ddl, Edit, Indexes, Record, State, Tables, encoding::decode, tables::Keyed};
use crate::ChangeSet;

/// Fewer are loaded before a thread would have started.
const BYTES_FOR_A_THREAD: usize = 1 << 20;

impl State {
    /// Takes the records of each kind under the first byte of their keys.
    pub(crate) fn load(mut kinds: BTreeMap<u8, ChangeSet>) -> Result<Self, DamagedRecord> {
        let load = |kinds| {
            let mut state = Self::default();
            state.tables = Tables::load(kinds, &mut state.index, &mut state.stored_bytes)?;
            state.index.find_current_tables(&state.tables.versions);
            Ok(state)
        };
        // The DDLs are about half of the work, and share no index with other records.
        let ddls = BTreeMap::from_iter(kinds.remove_entry(&Ddl::KIND));
        let (ddls, rest) = match ddls.values().any(|records| records.as_bytes().len() >= BYTES_FOR_A_THREAD) {
            true => thread::scope(|scope| {
                let (ddls, rest) = (scope.spawn(|| load(ddls)), load(kinds));
                (ddls.join().expect("loading does not panic"), rest)
            }),
            false => (load(ddls), load(kinds)),
        };
        let (ddls, mut state): (Self, Self) = (ddls?, rest?);
        state.tables.ddls = ddls.tables.ddls;
        state.index = state.index.with_ddls_of(ddls.index);
        state.stored_bytes += ddls.stored_bytes;
        Ok(state)
    }
}

/// Sorted first, records go into full nodes and to the ends of most indexes, however many they are.
pub(super) fn load_table<R>(records: &ChangeSet, indexes: &mut Indexes, bytes: &mut u64) -> Option<R::Table>
where
    R: Record<Key: DeserializeOwned> + DeserializeOwned,
{
    // Lists that grew would leave as much memory behind as they take.
    let mut keyed = Vec::with_capacity(records.iter().count());
    for record in records.iter() {
        keyed.push((decode::<R::Key>(&record.key[1..])?, record));
    }
    keyed.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    if keyed.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return None;
    }
    let mut decoded = Vec::with_capacity(keyed.len());
    for (key, stored) in keyed {
        let record = decode::<R>(stored.value?)?.shared(indexes);
        record.index(&key, Edit::Add, indexes);
        *bytes += (stored.key.len() + stored.value?.len()) as u64;
        decoded.push((key, record));
    }
    Some(decoded.into_iter().collect())
}
