//! What the maps that hold the records have in common.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Bound::{self, Unbounded},
};

pub(crate) trait Table<Key: Ord + 'static, Record: 'static> {
    /// A map that has the key, if the table does, and all other keys of its lane.
    fn near(&self, key: &Key) -> &BTreeMap<Key, Record>;

    fn edit<T>(&mut self, key: Key, edit: impl FnOnce(Entry<Key, Record>) -> T) -> T;

    /// In the order of the keys.
    fn beginning_at(&self, start: Bound<Key>) -> impl Iterator<Item = (&Key, &Record)>;

    fn records(&self) -> impl Iterator<Item = (&Key, &Record)> {
        self.beginning_at(Unbounded)
    }
}

impl<Key: Ord + 'static, Record: 'static> Table<Key, Record> for BTreeMap<Key, Record> {
    fn near(&self, _: &Key) -> &Self {
        self
    }

    fn edit<T>(&mut self, key: Key, edit: impl FnOnce(Entry<Key, Record>) -> T) -> T {
        edit(self.entry(key))
    }

    fn beginning_at(&self, start: Bound<Key>) -> impl Iterator<Item = (&Key, &Record)> {
        self.range((start, Unbounded))
    }
}
