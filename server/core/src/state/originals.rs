use std::ops::Range;

use super::Entry;

/// What each key that a command wrote held before it, in the order of the encoded keys.
pub(super) struct Originals<'a> {
    keys: Vec<u8>,
    entries: Vec<(Range<usize>, &'a Entry)>,
}

impl<'a> Originals<'a> {
    pub fn of(journal: &'a [Entry]) -> Self {
        let mut keys = Vec::new();
        let with_key = |entry: &'a Entry| {
            let start = keys.len();
            entry.encode_key_onto(&mut keys);
            (start..keys.len(), entry)
        };
        let mut entries: Vec<_> = journal.iter().map(with_key).collect();
        // Stable, so that the oldest entry of a key is the one that stays.
        entries.sort_by_key(|(key, _)| &keys[key.clone()]);
        entries.dedup_by_key(|(key, _)| &keys[key.clone()]);
        Self { keys, entries }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &'a Entry)> {
        self.entries.iter().map(|(key, entry)| (&self.keys[key.clone()], *entry))
    }
}
