//! Reducing a command's journal to the first entry for each key.

use std::ops::Range;

use super::{Entry, journal::Journal};

/// Room for most keys.
const KEY_BYTES: usize = 64;

/// What each key that a command wrote held before it, in the order of their first writes.
pub(super) struct Originals<'a> {
    keys: Vec<u8>,
    entries: Vec<(Range<usize>, &'a Entry)>,
}

impl<'a> Originals<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let mut keys = Vec::with_capacity(KEY_BYTES * journal.len());
        let with_key = |entry: &'a Entry| {
            let start = keys.len();
            entry.encode_key_onto(&mut keys);
            (start..keys.len(), entry)
        };
        let mut entries = Vec::with_capacity(journal.len());
        entries.extend(journal.iter().map(with_key));
        if entries.len() > 1 {
            let mut seen = foldhash::HashSet::with_capacity_and_hasher(entries.len(), Default::default());
            entries.retain(|(key, _)| seen.insert(&keys[key.clone()]));
        }
        Self { keys, entries }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &'a Entry)> {
        self.entries.iter().map(|(key, entry)| (&self.keys[key.clone()], *entry))
    }
}
