use std::{
    collections::{BTreeMap, BTreeSet, btree_map},
    ops::RangeBounds,
};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Edit {
    Add,
    Remove,
}

/// An ordered set of items for each group.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grouped<Group, Item>(BTreeMap<Group, BTreeSet<Item>>);

impl<Group, Item> Default for Grouped<Group, Item> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Group: Ord, Item: Ord> Grouped<Group, Item> {
    pub fn edit(&mut self, edit: Edit, group: Group, item: Item) {
        match (edit, self.0.entry(group)) {
            (Edit::Add, entry) => {
                entry.or_default().insert(item);
            }
            (Edit::Remove, btree_map::Entry::Occupied(mut items)) => {
                items.get_mut().remove(&item);
                if items.get().is_empty() {
                    items.remove();
                }
            }
            (Edit::Remove, btree_map::Entry::Vacant(_)) => {}
        }
    }

    pub fn first(&self, group: &Group) -> Option<&Item> {
        self.0.get(group)?.first()
    }

    pub fn count(&self, group: &Group) -> usize {
        self.0.get(group).map_or(0, BTreeSet::len)
    }

    pub fn all<'a>(&'a self, group: &Group) -> impl Iterator<Item = &'a Item> + use<'a, Group, Item> {
        self.0.get(group).into_iter().flatten()
    }

    pub fn range<'a, Range: RangeBounds<Item>>(
        &'a self,
        group: &Group,
        range: Range,
    ) -> impl DoubleEndedIterator<Item = &'a Item> + use<'a, Group, Item, Range> {
        self.0.get(group).map(|items| items.range(range)).into_iter().flatten()
    }

    /// The groups that have items.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.0.keys()
    }
}
