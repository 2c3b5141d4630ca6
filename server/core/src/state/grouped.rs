//! The container that most indexes are made of.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    hash::Hash,
    ops::RangeBounds,
};

use super::footprint::{of_hash_table, of_tree};

/// Whether a record enters an index or leaves it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Edit {
    Add,
    Remove,
}

/// Room that an index keeps, so that batches which come and go do not resize it each time.
const SPARE_GROUPS: usize = 2048;

pub(super) fn shrink_if_sparse<Key: Hash + Eq, Value>(map: &mut foldhash::HashMap<Key, Value>) {
    if map.len().max(SPARE_GROUPS) < map.capacity() / 4 {
        map.shrink_to(SPARE_GROUPS);
    }
}

/// An ordered set of items for each group. The groups cannot be listed, so their random order reaches no reply.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grouped<Group: Hash + Eq, Item> {
    groups: foldhash::HashMap<Group, Items<Item>>,
    /// The memory of the groups that have several items.
    bytes_of_sets: usize,
}

/// Most groups have one item, and a tree's first node has room for eleven.
#[derive(Debug, Clone, PartialEq)]
enum Items<Item> {
    One(Item),
    Several(BTreeSet<Item>),
}

impl<Item: Ord> Items<Item> {
    fn memory_bytes(&self) -> usize {
        match self {
            Self::One(_) => 0,
            Self::Several(set) => of_tree::<Item>(set.len()),
        }
    }

    /// Returns the memory that this took.
    fn add(&mut self, item: Item) -> usize {
        let before = self.memory_bytes();
        match self {
            Self::Several(set) => drop(set.insert(item)),
            Self::One(only) if *only == item => {}
            Self::One(_) => {
                if let Self::One(first) = std::mem::replace(self, Self::Several(BTreeSet::new())) {
                    *self = Self::Several([first, item].into());
                }
            }
        }
        self.memory_bytes() - before
    }
}

impl<Group: Hash + Eq, Item> Default for Grouped<Group, Item> {
    fn default() -> Self {
        Self { groups: Default::default(), bytes_of_sets: 0 }
    }
}

impl<Group: Hash + Eq, Item: Ord> Grouped<Group, Item> {
    pub fn edit(&mut self, edit: Edit, group: Group, item: Item) {
        match edit {
            Edit::Add => self.add(group, item),
            Edit::Remove => self.remove(&group, &item),
        }
    }

    /// The same, but it clones only what it keeps.
    pub fn edit_by_reference(&mut self, edit: Edit, group: &Group, item: &Item)
    where
        Group: Clone,
        Item: Clone,
    {
        match edit {
            Edit::Add => match self.groups.get_mut(group) {
                Some(items) => self.bytes_of_sets += items.add(item.clone()),
                None => self.add(group.clone(), item.clone()),
            },
            Edit::Remove => self.remove(group, item),
        }
    }

    fn add(&mut self, group: Group, item: Item) {
        match self.groups.entry(group) {
            Entry::Vacant(place) => _ = place.insert(Items::One(item)),
            Entry::Occupied(items) => self.bytes_of_sets += items.into_mut().add(item),
        }
    }

    fn remove(&mut self, group: &Group, item: &Item) {
        let Some(items) = self.groups.get_mut(group) else { return };
        match items {
            Items::Several(set) => {
                self.bytes_of_sets -= of_tree::<Item>(set.len());
                set.remove(item);
                if set.len() == 1 {
                    *items = Items::One(set.pop_first().expect("it has one"));
                }
                self.bytes_of_sets += items.memory_bytes();
            }
            Items::One(only) if only == item => {
                self.groups.remove(group);
                shrink_if_sparse(&mut self.groups);
            }
            Items::One(_) => {}
        }
    }

    /// The only item, or else the set.
    fn parts(&self, group: &Group) -> (Option<&Item>, Option<&BTreeSet<Item>>) {
        match self.groups.get(group) {
            Some(Items::One(item)) => (Some(item), None),
            Some(Items::Several(set)) => (None, Some(set)),
            None => (None, None),
        }
    }

    pub fn first(&self, group: &Group) -> Option<&Item> {
        let (only, set) = self.parts(group);
        only.or_else(|| set?.first())
    }

    /// Of all groups, at each of which it looks.
    pub fn least(&self) -> Option<&Item> {
        let firsts = self.groups.values().filter_map(|items| match items {
            Items::One(item) => Some(item),
            Items::Several(set) => set.first(),
        });
        firsts.min()
    }

    pub fn memory_bytes(&self) -> usize {
        of_hash_table::<(Group, Items<Item>)>(self.groups.len()) + self.bytes_of_sets
    }

    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    pub fn count(&self, group: &Group) -> usize {
        let (only, set) = self.parts(group);
        set.map_or(only.iter().len(), BTreeSet::len)
    }

    pub fn all<'a>(&'a self, group: &Group) -> impl Iterator<Item = &'a Item> + use<'a, Group, Item> {
        let (only, set) = self.parts(group);
        only.into_iter().chain(set.into_iter().flatten())
    }

    pub fn range<'a, Range: RangeBounds<Item>>(
        &'a self,
        group: &Group,
        range: Range,
    ) -> impl DoubleEndedIterator<Item = &'a Item> + use<'a, Group, Item, Range> {
        let (only, set) = self.parts(group);
        only.filter(|item| range.contains(item)).into_iter().chain(set.map(|set| set.range(range)).unwrap_or_default())
    }
}
