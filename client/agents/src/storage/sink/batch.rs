//! The net effect of a run of changes to one table, which takes few statements to apply.

use std::{
    cell,
    collections::{HashMap, hash_map},
    fmt,
    rc::Rc,
};

use ddlgate_change::{Image, RowChange, identity};
use ddlgate_mysql::sink::{ApplyError, Result, Row, weight};

/// A table's job holds up to three of these, and a transaction of that size.
pub(crate) const BATCH_BYTES: usize = 2 << 20;

/// Where a change was read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Origin {
    pub path: Rc<str>,
    /// What `line` counts: a `line` of a file, or an `offset` of a partition.
    pub unit: &'static str,
    pub line: u64,
    /// Which of the job's lanes, and which of its files.
    pub file: (usize, u64),
    /// 0 in files that have none.
    pub commit_ts: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} {}", self.path, self.unit, self.line)
    }
}

/// How a table's changes are applied.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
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
    pub fn identity(&self, row: &Row) -> Vec<u8> {
        if self.key.is_empty() { identity(row) } else { identity(self.key.iter().map(|slot| &row[*slot])) }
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
    pub row: Image<'static>,
    pub origin: Origin,
    pub before: Before,
    /// With a key: 1 if the row is there in the end, else 0. Without: by how many copies it grows.
    pub copies: i64,
    /// Its first change was no insert, so outside a replay the target has the row.
    pub is_expected: bool,
    /// An update gave the row this key.
    is_moved: bool,
}

/// The net effect of changes, as one entry for each row. A [`Writer`](super::Writer) applies it.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) rules: Rc<Rules>,
    pub(super) entries: Vec<Entry>,
    by_key: HashMap<Vec<u8>, usize>,

    bytes: usize,
    pub changes: u64,
}

/// Which images of a change are added to a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    /// The old row. An update that lacks its old row counts as one too, since it takes the place of a row.
    Old,
    /// The new row, but for that of such an update.
    New,
}

/// What one image does to the row that has its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operation {
    Insert,
    /// It takes the place of the row with its key, and the old values are not known.
    Update,
    Delete,
}

/// About how many bytes a change takes in memory.
pub(crate) fn weight_of(change: &RowChange) -> usize {
    change.before.iter().chain(&change.after).map(|row| weight(row)).sum()
}

pub(super) fn lost_key(origin: &Origin) -> ApplyError {
    let cause = "the update's old key is lost, or the target lacks its row. With output-raw-change-event, a changefeed also \
                 needs output-old-value. Without, seed the target, or say so with --changefeed-config";
    ApplyError::held(cause).at(origin)
}

impl Batch {
    pub fn new(rules: Rc<Rules>) -> Self {
        Self { rules, entries: Vec::new(), by_key: HashMap::new(), bytes: 0, changes: 0 }
    }

    /// Leaves an empty batch behind.
    pub fn take(&mut self) -> Self {
        let mut taken = std::mem::replace(self, Self::new(self.rules.clone()));
        self.by_key = std::mem::take(&mut taken.by_key);
        self.by_key.clear();
        taken
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }

    pub fn add(&mut self, change: RowChange<'static>, part: Part, origin: &Origin) -> Result<()> {
        let (old, new) = match change {
            RowChange { before: Some(old), after: Some(new) } if old.iter().all(Option::is_none) => {
                if part != Part::New {
                    self.changes += 1;
                    self.add_image(Operation::Update, new, false, origin)?;
                }
                return Ok(());
            }
            RowChange { before, after } => (before, after),
        };
        let is_update = old.is_some() && new.is_some();
        let (old, new) = (old.filter(|_| part != Part::New), new.filter(|_| part != Part::Old));
        self.changes += u64::from(new.is_some() || (old.is_some() && !is_update));
        let from = old.map(|old| self.add_image(Operation::Delete, old, is_update, origin)).transpose()?;
        if let Some(new) = new {
            let to = self.add_image(Operation::Insert, new, is_update, origin)?;
            self.entries[to].is_moved = from.is_some_and(|from| from != to);
        }
        Ok(())
    }

    /// Returns the index of the row's entry.
    fn add_image(
        &mut self,
        operation: Operation,
        row: Image<'static>,
        is_half_of_update: bool,
        origin: &Origin,
    ) -> Result<usize> {
        let index = self.entry(operation, &row, origin)?;
        let (entry, is_keyless) = (&mut self.entries[index], self.rules.key.is_empty());
        let (is_new, is_strict) =
            (entry.row.is_empty(), self.rules.may_lose_keys() && !self.rules.forgives_lost_keys());
        match operation {
            Operation::Insert if is_keyless => entry.copies += 1,
            Operation::Delete if is_keyless => entry.copies -= 1,
            Operation::Update if is_keyless => {
                let cause = "the update's old row is lost, and the table has no key to find it by; the changefeed needs \
                             output-old-value";
                return Err(ApplyError::held(cause).at(origin));
            }
            Operation::Insert => entry.copies = 1,
            Operation::Update if is_strict && !is_new && entry.copies == 0 => {
                return Err(lost_key(origin));
            }
            Operation::Update => {
                let before = if self.rules.may_lose_keys() && is_new { Before::Certainly } else { Before::Perhaps };
                (entry.before, entry.copies) = (entry.before.max(before), 1);
            }
            Operation::Delete => {
                entry.before = entry.before.max(Before::Perhaps);

                if entry.outlives(&row, is_half_of_update, origin) {
                    return Ok(index);
                }
                entry.copies = 0;
            }
        }
        self.bytes += weight(&row) * if is_keyless { 2 } else { 1 };
        (entry.row, entry.origin, entry.is_moved) = (row, origin.clone(), false);
        Ok(index)
    }

    fn entry(&mut self, operation: Operation, row: &Row, origin: &Origin) -> Result<usize> {
        let key = &self.rules.key;
        if key.iter().any(|slot| row[*slot].is_none()) || row.iter().all(Option::is_none) {
            let cause = format!("the {operation:?} lacks a column of the key that the target's table has");
            return Err(ApplyError::held(cause).at(origin));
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
                    is_expected: operation != Operation::Insert,
                    is_moved: false,
                });
                *new.insert(self.entries.len() - 1)
            }
        })
    }
}

impl AsRef<Row<'static>> for Entry {
    fn as_ref(&self) -> &Row<'static> {
        &self.row
    }
}

impl Entry {
    /// Whether a delete of this row's key means the row that had the key before the transaction. TiCDC gives a
    /// transaction's net changes, so when two rows trade keys, one arrives before the other has left.
    fn outlives(&self, deleted: &Row<'static>, is_half_of_update: bool, origin: &Origin) -> bool {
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
    use ddlgate_change::Value;

    use super::*;

    /// Takes changes of one transaction, such as `1a>2a`. An insert is `>1a`, a delete `1a>`, and an update without its
    /// old row `?>1a`. One that ends in `/` is of another file. Gives the rows that are left, or the refusal.
    fn net(changes: &str) -> String {
        let mut batch = Batch::new(Rc::new(Rules { key: vec![0], ..Rules::default() }));
        let image = |text: &str| match text {
            "" => None,
            "?" => Some(vec![None, None]),
            _ => Some(text.bytes().map(|letter| Some(Value::Unsigned(letter.into()))).collect()),
        };
        for (line, word) in (1..).zip(changes.split(' ')) {
            let (before, after) = word.trim_end_matches('/').split_once('>').unwrap();
            let origin =
                Origin { path: "f".into(), unit: "line", line, file: (word.contains('/').into(), 1), commit_ts: 7 };
            if let Err(error) =
                batch.add(RowChange { before: image(before), after: image(after) }, Part::Whole, &origin)
            {
                return error.to_string();
            }
        }
        let letter =
            |value: &Option<Value>| if let Some(Value::Unsigned(code)) = value { char::from(*code as u8) } else { '?' };
        let left = batch.entries.iter().filter(|entry| entry.copies > 0);
        left.map(|entry| entry.row.iter().map(letter).collect()).collect::<Vec<String>>().join(" ")
    }

    #[test]
    fn rows_that_trade_keys_both_stay() {
        assert_eq!(net("1a>2a 2b>1b"), "1b 2a");
        assert_eq!(net("1a>2a 2a>3a"), "2a 3a");
        assert_eq!(net(">1a 1a>/"), "1a");
    }

    #[test]
    fn a_row_that_comes_and_goes_is_gone() {
        assert_eq!(net(">1a ?>1b 1b>"), "");
        assert_eq!(net("1a>1b 1b>2b"), "2b");
    }

    #[test]
    fn an_update_of_a_deleted_row_has_lost_its_key() {
        assert!(net("2b> ?>2a").starts_with("f, line 2: the update's old key is lost"));
    }
}
