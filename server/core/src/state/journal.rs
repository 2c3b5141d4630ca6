//! The undo journal: the records that the running command's writes replaced.

use super::Entry;

/// It grows in pieces, since a list that doubled would take three times its size as it did. The deletion of a tier or
/// a feed puts all their records here, at a time when memory may be short.
const PIECE_ENTRIES: usize = 512;

/// Oldest first.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Journal {
    full: Vec<Vec<Entry>>,
    last: Vec<Entry>,
}

impl Journal {
    pub fn len(&self) -> usize {
        self.full.len() * PIECE_ENTRIES + self.last.len()
    }

    pub fn push(&mut self, entry: Entry) {
        if self.last.len() == PIECE_ENTRIES {
            self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(PIECE_ENTRIES)));
        }
        self.last.push(entry);
    }

    pub fn pop(&mut self) -> Option<Entry> {
        if self.last.is_empty() {
            self.last = self.full.pop()?;
        }
        self.last.pop()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.full.iter().flatten().chain(&self.last)
    }

    /// Each piece is freed as soon as it has been read.
    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.full.into_iter().flatten().chain(self.last)
    }

    /// Keeps room for up to so many entries.
    pub fn clear(&mut self, spare_entries: usize) {
        self.full = Vec::new();
        self.last.clear();
        self.last.shrink_to(spare_entries);
    }
}
