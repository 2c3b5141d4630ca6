//! An ordered map of lanes that is nearly as quick as a hash table. Every key of rows takes several searches.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Bound::{self, Excluded, Included, Unbounded},
};

use super::{RowLane, Table};

/// So that most shards are one node of a tree.
const KEYS_PER_SHARD: usize = 8;
/// Are kept, so that batches which come and go do not resize the map each time.
const SPARE_SHARDS: usize = 2048;

/// A key that is ordered by its lane first.
pub(crate) trait InLane: Ord + 'static {
    fn lane(&self) -> &RowLane;
}

impl InLane for RowLane {
    fn lane(&self) -> &RowLane {
        self
    }
}

impl InLane for (RowLane, u64) {
    fn lane(&self) -> &RowLane {
        &self.0
    }
}

/// Each shard has an equal stretch of the lanes' checksums, so one after the other they are in order.
#[derive(Debug, Clone)]
pub(crate) struct LaneMap<Key, Record> {
    shards: Vec<BTreeMap<Key, Record>>,
    len: usize,
}

impl<Key: InLane, Record: 'static> LaneMap<Key, Record> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.near(key).get(key)
    }

    fn shard_of(&self, key: &Key) -> usize {
        ((u64::from(key.lane().checksum()) * self.shards.len() as u64) >> u32::BITS) as usize
    }

    fn of(records: impl Iterator<Item = (Key, Record)>, len: usize, shards: usize) -> Self {
        let mut map = Self { shards: std::iter::repeat_with(BTreeMap::new).take(shards).collect(), len };
        for (key, record) in records {
            let shard = map.shard_of(&key);
            map.shards[shard].insert(key, record);
        }
        map
    }

    fn resize(&mut self, shards: usize) {
        *self = Self::of(std::mem::take(&mut self.shards).into_iter().flatten(), self.len, shards);
    }
}

impl<Key: InLane, Record: 'static> Table<Key, Record> for LaneMap<Key, Record> {
    fn near(&self, key: &Key) -> &BTreeMap<Key, Record> {
        &self.shards[self.shard_of(key)]
    }

    fn edit<T>(&mut self, key: Key, edit: impl FnOnce(Entry<Key, Record>) -> T) -> T {
        let (shards, number) = (self.shards.len(), self.shard_of(&key));
        let shard = &mut self.shards[number];
        let (before, result) = (shard.len(), edit(shard.entry(key)));
        self.len = self.len + shard.len() - before;
        if self.len > KEYS_PER_SHARD * shards {
            self.resize(2 * shards);
        } else if self.len.max(SPARE_SHARDS) < shards {
            self.resize(shards / 4);
        }
        result
    }

    fn beginning_at(&self, start: Bound<Key>) -> impl Iterator<Item = (&Key, &Record)> {
        let first = match &start {
            Included(key) | Excluded(key) => self.shard_of(key),
            Unbounded => 0,
        };
        self.shards[first].range((start, Unbounded)).chain(self.shards[first + 1..].iter().flatten())
    }
}

impl<Key: InLane, Record: 'static> FromIterator<(Key, Record)> for LaneMap<Key, Record> {
    /// No key may come twice.
    fn from_iter<Records: IntoIterator<Item = (Key, Record)>>(records: Records) -> Self {
        let records = Vec::from_iter(records);
        let len = records.len();
        Self::of(records.into_iter(), len, 1 + len / (KEYS_PER_SHARD - 1))
    }
}

impl<Key: InLane, Record: 'static> Default for LaneMap<Key, Record> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<Key: InLane, Record: PartialEq + 'static> PartialEq for LaneMap<Key, Record> {
    fn eq(&self, other: &Self) -> bool {
        self.records().eq(other.records())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{TableName, state::LaneNames};

    fn key(table: u32, first: u64) -> (RowLane, u64) {
        let table = TableName { database: "shop".into(), name: format!("t{table}").into() };
        (LaneNames { tier: "lake".into(), consumer: "loader".into(), table, lane: "".into() }.into(), first)
    }

    #[test]
    fn it_agrees_with_a_tree_as_it_grows_and_shrinks() {
        let (mut rng, mut map, mut tree) = (fastrand::Rng::with_seed(1), LaneMap::default(), BTreeMap::new());
        let mut keys: Vec<_> = (0..20_000).map(|_| key(rng.u32(..10_000), rng.u64(..50))).collect();
        let mut most_shards = 0;
        for is_adding in [true, false] {
            let edit = |entry: Entry<_, _>| match entry {
                Entry::Vacant(place) if is_adding => *place.insert(()),
                Entry::Occupied(place) if !is_adding => place.remove(),
                _ => {}
            };
            rng.shuffle(&mut keys);
            for (n, key) in keys.iter().enumerate() {
                map.edit(key.clone(), edit);
                tree.edit(key.clone(), edit);
                assert_eq!((map.len(), map.get(key)), (tree.len(), tree.get(key)));
                if n % 1_000 == 0 {
                    assert!(map.records().eq(&tree));
                    assert!(map.beginning_at(Excluded(key.clone())).eq(tree.beginning_at(Excluded(key.clone()))));
                }
            }
            most_shards = most_shards.max(map.shards.len());
        }
        assert!(most_shards > SPARE_SHARDS && map.shards.len() <= SPARE_SHARDS);
    }
}
