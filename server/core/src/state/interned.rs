//! Sharing equal values among records.

use std::{hash::Hash, sync::Arc};

use super::{
    Edit,
    footprint::{of_hash_table, shared},
    grouped::shrink_if_sparse,
};

/// One copy of each value that records or index entries hold, with the number of those.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Interned<T: Hash + Eq>(foldhash::HashMap<Arc<T>, u32>);

impl<T: Hash + Eq> Default for Interned<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Hash + Eq> Interned<T> {
    pub fn get(&self, value: &T) -> Option<Arc<T>> {
        self.0.get_key_value(value).map(|(shared, _)| shared.clone())
    }

    /// Without what the values point to.
    pub fn memory_bytes(&self) -> usize {
        of_hash_table::<(Arc<T>, u32)>(self.0.len()) + shared::<T>() * self.0.len()
    }

    /// Returns whether this is the value's first holder, or was its last.
    pub fn count(&mut self, edit: Edit, value: &Arc<T>) -> bool {
        let holders = self.0.entry(value.clone()).or_default();
        let is_only = *holders == u32::from(matches!(edit, Edit::Remove));
        match edit {
            Edit::Add => *holders += 1,
            Edit::Remove if *holders > 1 => *holders -= 1,
            Edit::Remove => {
                self.0.remove(value);
                shrink_if_sparse(&mut self.0);
            }
        }
        is_only
    }
}
