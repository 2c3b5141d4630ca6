//! The net effect of a run of changes to one table, which takes few statements to apply.

use std::{
    cell,
    collections::{HashMap, hash_map},
    fmt,
    rc::Rc,
};

use mysql_async::Value;

use crate::storage::{
    format::{Cell, Change, Operation, weight},
    trouble::{Result, Trouble, held},
};

/// A table's job holds up to three of these, and a transaction of that size.
pub(in crate::storage) const BATCH_BYTES: usize = 2 << 20;

/// Where a change was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::storage) struct Origin {
    pub path: Rc<str>,
    pub line: u64,
    /// Which of the job's lanes, and which of its files.
    pub file: (usize, u64),
    /// 0 in files that have none.
    pub commit_ts: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.path, self.line)
    }
}

/// How a table's changes are applied.
#[derive(Debug, Clone, Default)]
pub(in crate::storage) struct Rules {
    /// The columns that tell rows apart. Empty if it takes all of them.
    pub key: Vec<usize>,
    /// The target would take a second row with the same key.
    pub is_key_unenforced: bool,
    /// The changes may have been applied before, and later ones too. It is set at the first row without a commit-ts.
    pub may_be_replay: cell::Cell<bool>,
    /// Whether an update that changes a key comes as a delete and an insert, if the configuration is given.
    pub splits_key_changes: Option<bool>,
}

impl Rules {
    /// An update that finds no row with its key may have changed that key.
    fn may_lose_keys(&self) -> bool {
        self.splits_key_changes != Some(true)
    }

    /// Such an update may as well be the replay of one whose row has gone since, so it only gets a warning.
    pub(super) fn forgives_lost_keys(&self) -> bool {
        self.splits_key_changes.is_none() && self.may_be_replay.get()
    }

    /// Bytes that are equal exactly for the same row.
    pub fn identity(&self, row: &[Cell]) -> Vec<u8> {
        if self.key.is_empty() { encode(row.iter()) } else { encode(self.key.iter().map(|slot| &row[*slot])) }
    }
}

/// What the target has of a row before the batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Before {
    Nothing,
    Perhaps,
    Certainly,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub row: Vec<Cell>,
    pub origin: Origin,
    pub before: Before,
    /// With a key: 1 if the row is there in the end, else 0. Without: by how many copies it grows.
    pub copies: i64,
    /// An update gave the row this key.
    is_moved: bool,
}

#[derive(Debug)]
pub(in crate::storage) struct Batch {
    pub(super) rules: Rc<Rules>,
    pub(super) entries: Vec<Entry>,
    by_key: HashMap<Vec<u8>, usize>,
    /// The entry of the first half of the update whose second half comes next.
    updated: Option<usize>,
    bytes: usize,
    pub changes: u64,
}

/// Bytes that are equal exactly if the cells are.
pub(in crate::storage) fn encode<'a>(cells: impl Iterator<Item = &'a Cell>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(24);
    for cell in cells {
        let (tag, number, text): (u8, u64, &[u8]) = match cell {
            Some(Value::Bytes(text)) => (0, text.len() as u64, text),
            Some(Value::Int(number)) => (1, number.cast_unsigned(), &[]),
            Some(Value::UInt(number)) => (2, *number, &[]),
            Some(Value::Double(number)) => (3, number.to_bits(), &[]),
            Some(_) => (4, 0, &[]),
            None => (5, 0, &[]),
        };
        bytes.push(tag);
        bytes.extend(number.to_le_bytes());
        bytes.extend(text);
    }
    bytes
}

pub(super) fn lost_key(origin: &Origin) -> Trouble {
    held!(
        "{origin}: the update's old key is lost, or the target lacks its row. With output-raw-change-event, a \
         changefeed also needs output-old-value. Without, seed the target, or say so with --changefeed-config"
    )
}

impl Batch {
    pub fn new(rules: Rc<Rules>) -> Self {
        Self { rules, entries: Vec::new(), by_key: HashMap::new(), updated: None, bytes: 0, changes: 0 }
    }

    /// Leaves an empty batch behind.
    pub fn take(&mut self) -> Self {
        let mut taken = std::mem::replace(self, Self::new(self.rules.clone()));
        self.by_key = std::mem::take(&mut taken.by_key);
        self.by_key.clear();
        taken
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES && self.updated.is_none() || self.bytes >= 2 * BATCH_BYTES
    }

    pub fn add(&mut self, change: Change, origin: Origin) -> Result<()> {
        let Change { operation, is_half_of_update, row } = change;
        self.changes += u64::from(!is_half_of_update || operation != Operation::Delete);
        let index = self.entry(operation, &row, &origin)?;
        let old_half = self.updated.take();
        let (entry, is_keyless) = (&mut self.entries[index], self.rules.key.is_empty());
        let (is_new, is_strict) =
            (entry.row.is_empty(), self.rules.may_lose_keys() && !self.rules.forgives_lost_keys());
        match operation {
            Operation::Insert if is_keyless => entry.copies += 1,
            Operation::Delete if is_keyless => entry.copies -= 1,
            Operation::Update if is_keyless => {
                return Err(held!(
                    "{origin}: the update's old row is lost, and the table has no key to find it by; the changefeed \
                     needs output-old-value"
                ));
            }
            Operation::Insert => entry.copies = 1,
            Operation::Update if is_strict && !is_new && entry.copies == 0 => {
                return Err(lost_key(&origin));
            }
            Operation::Update => {
                let before = if self.rules.may_lose_keys() && is_new { Before::Certainly } else { Before::Perhaps };
                (entry.before, entry.copies) = (entry.before.max(before), 1);
            }
            Operation::Delete => {
                entry.before = entry.before.max(Before::Perhaps);
                self.updated = is_half_of_update.then_some(index);
                if entry.outlives(&row, is_half_of_update, &origin) {
                    return Ok(());
                }
                entry.copies = 0;
            }
        }
        self.bytes += weight(&row) * if is_keyless { 2 } else { 1 };
        entry.is_moved = is_half_of_update && old_half.is_some_and(|old| old != index);
        (entry.row, entry.origin) = (row, origin);
        Ok(())
    }

    fn entry(&mut self, operation: Operation, row: &[Cell], origin: &Origin) -> Result<usize> {
        let key = &self.rules.key;
        if key.iter().any(|slot| row[*slot].is_none()) || row.iter().all(Option::is_none) {
            return Err(held!("{origin}: the {operation:?} lacks a column of the key that the target's table has"));
        }
        Ok(match self.by_key.entry(self.rules.identity(row)) {
            hash_map::Entry::Occupied(known) => *known.get(),
            hash_map::Entry::Vacant(new) => {
                let origin = origin.clone();
                self.entries.push(Entry {
                    row: Vec::new(),
                    origin,
                    before: Before::Nothing,
                    copies: 0,
                    is_moved: false,
                });
                *new.insert(self.entries.len() - 1)
            }
        })
    }
}

impl Entry {
    /// Whether a delete of this row's key means the row that had the key before the transaction. TiCDC gives a
    /// transaction's net changes, so when two rows trade keys, one arrives before the other has left.
    fn outlives(&self, deleted: &[Cell], is_half_of_update: bool, origin: &Origin) -> bool {
        if self.copies == 0 || self.origin.commit_ts != origin.commit_ts {
            return false;
        }
        let differs = || deleted.iter().zip(&self.row).any(|(deleted, own)| deleted.is_some() && deleted != own);
        match origin.commit_ts {
            0 => self.is_moved && is_half_of_update && differs(),
            _ => self.origin.file != origin.file || (self.is_moved && is_half_of_update) || differs(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes changes such as `D1a`, with a `*` for half of an update, all of one transaction. Gives the rows that are
    /// left, or the refusal.
    fn net(changes: &str) -> String {
        let mut batch = Batch::new(Rc::new(Rules { key: vec![0], ..Rules::default() }));
        for (line, word) in (1..).zip(changes.split(' ')) {
            let operation = [Operation::Insert, Operation::Update, Operation::Delete]["IUD".find(&word[..1]).unwrap()];
            let row = vec![Some(word[1..2].into()), Some(word[2..3].into())];
            let origin = Origin { path: "f".into(), line, file: (word.contains('/').into(), 1), commit_ts: 7 };
            if let Err(trouble) = batch.add(Change { operation, is_half_of_update: word.contains('*'), row }, origin) {
                return trouble.to_string();
            }
        }
        let text = |cell: &Cell| cell.as_ref().unwrap().as_sql(false).replace('\'', "");
        let left = batch.entries.iter().filter(|entry| entry.copies > 0);
        left.map(|entry| entry.row.iter().map(text).collect()).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn rows_that_trade_keys_both_stay() {
        assert_eq!(net("D1a* I2a* D2b* I1b*"), "1b 2a");
        assert_eq!(net("D1a* I2a* D2a* I3a*"), "2a 3a");
        assert_eq!(net("I1a D1a/"), "1a");
    }

    #[test]
    fn a_row_that_comes_and_goes_is_gone() {
        assert_eq!(net("I1a U1b D1b"), "");
        assert_eq!(net("D1a* I1b* D1b* I2b*"), "2b");
    }

    #[test]
    fn an_update_of_a_deleted_row_has_lost_its_key() {
        assert!(net("D2b U2a").starts_with("f, line 2: the update's old key is lost"));
    }
}
