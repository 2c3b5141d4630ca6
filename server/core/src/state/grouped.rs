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

/// An ordered set of items for each group. The groups cannot be listed, so their random order reaches no reply.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grouped<Group: Hash + Eq, Item>(foldhash::HashMap<Group, Items<Item>>);

/// Most groups have one item, and a tree's first node has room for eleven.
#[derive(Debug, Clone, PartialEq)]
enum Items<Item> {
    One(Item),
    Several(BTreeSet<Item>),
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

    fn add(&mut self, group: Group, item: Item) {
        let items = match self.0.entry(group) {
            Entry::Vacant(place) => {
                place.insert(Items::One(item));
                return;
            }
            Entry::Occupied(items) => items.into_mut(),
        };
        match items {
            Items::Several(set) => drop(set.insert(item)),
            Items::One(only) if *only == item => {}
            Items::One(_) => {
                if let Items::One(first) = std::mem::replace(items, Items::Several(BTreeSet::new())) {
                    *items = Items::Several([first, item].into());
                }
            }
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
                if self.0.len().max(SPARE_GROUPS) < self.0.capacity() / 4 {
                    self.0.shrink_to(SPARE_GROUPS);
                }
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
