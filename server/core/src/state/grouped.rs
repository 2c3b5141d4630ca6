use std::{
    collections::{BTreeSet, hash_map::Entry},
    hash::Hash,
    ops::RangeBounds,
};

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
pub(crate) struct Grouped<Group: Hash + Eq, Item>(foldhash::HashMap<Group, Items<Item>>);

/// Most groups have one item, and a tree's first node has room for eleven.
#[derive(Debug, Clone, PartialEq)]
enum Items<Item> {
    One(Item),
    Several(BTreeSet<Item>),
}

impl<Item: Ord> Items<Item> {
    fn add(&mut self, item: Item) {
        match self {
            Self::Several(set) => drop(set.insert(item)),
            Self::One(only) if *only == item => {}
            Self::One(_) => {
                if let Self::One(first) = std::mem::replace(self, Self::Several(BTreeSet::new())) {
                    *self = Self::Several([first, item].into());
                }
            }
        }
    }
}

impl<Group: Hash + Eq, Item> Default for Grouped<Group, Item> {
    fn default() -> Self {
        Self(Default::default())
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
            Edit::Add => match self.0.get_mut(group) {
                Some(items) => items.add(item.clone()),
                None => self.add(group.clone(), item.clone()),
            },
            Edit::Remove => self.remove(group, item),
        }
    }

    fn add(&mut self, group: Group, item: Item) {
        match self.0.entry(group) {
            Entry::Vacant(place) => _ = place.insert(Items::One(item)),
            Entry::Occupied(items) => items.into_mut().add(item),
        }
    }

    fn remove(&mut self, group: &Group, item: &Item) {
        let Some(items) = self.0.get_mut(group) else { return };
        match items {
            Items::Several(set) => {
                set.remove(item);
                if set.len() == 1 {
                    *items = Items::One(set.pop_first().expect("it has one"));
                }
            }
            Items::One(only) if only == item => {
                self.0.remove(group);
                shrink_if_sparse(&mut self.0);
            }
            Items::One(_) => {}
        }
    }

    /// The only item, or else the set.
    fn parts(&self, group: &Group) -> (Option<&Item>, Option<&BTreeSet<Item>>) {
        match self.0.get(group) {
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
        let firsts = self.0.values().filter_map(|items| match items {
            Items::One(item) => Some(item),
            Items::Several(set) => set.first(),
        });
        firsts.min()
    }

    pub fn groups(&self) -> usize {
        self.0.len()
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
