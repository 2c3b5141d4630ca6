//! Telling a replay from equal rows, in one transaction of a table without a key.
//!
//! Without a key, a replay looks like duplicate rows. But a transaction that is written again lies in another file. So
//! each identical change is counted in each file, and the highest count is applied.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use ddlgate_change::{RowChange, identity};

/// Past this many different changes, a file is a replay if it begins as an earlier one did.
const MOST_COUNTED: usize = 200_000;

/// Counts the equal changes of one transaction, to find those that a replay repeats.
#[derive(Default)]
pub struct Copies {
    /// Two, since 64 bits could collide in a long life.
    hashers: [RandomState; 2],
    counts: HashMap<[u64; 2], Count>,
    /// The first change of each file so far, and how many it has.
    files: Vec<([u64; 2], u64)>,
    current: Option<(usize, u64)>,
    /// For a transaction past the limit: how many of this file's changes an earlier one had. Else `None`.
    known_prefix: Option<u64>,
}

#[derive(Default)]
struct Count {
    most: u64,
    /// In the file that had it last.
    here: u64,
    file: usize,
}

impl Copies {
    /// Call it before each transaction.
    pub fn clear(&mut self) {
        self.counts.clear();
        // Clearing costs as much as the map is large.
        self.counts.shrink_to(64);
        self.files.clear();
        self.current = None;
    }

    /// Whether a change is to be applied. `file` tells the files apart, and the changes of one file must come together.
    pub fn is_new(&mut self, change: &RowChange, file: (usize, u64)) -> bool {
        let row = [&change.before, &change.after].map(|row| row.as_ref().map(identity));
        let id = self.hashers.each_ref().map(|hasher| hasher.hash_one(&row));
        let is_full = self.counts.len() >= MOST_COUNTED;
        if self.current.replace(file) != Some(file) {
            let alike = self.files.iter().filter(|(first, _)| *first == id).map(|(_, changes)| *changes);
            self.known_prefix = is_full.then(|| alike.max().unwrap_or(0));
            self.files.push((id, 0));
        }
        let file = self.files.len() - 1;
        self.files[file].1 += 1;
        if let Some(known) = self.known_prefix {
            return self.files[file].1 > known;
        }
        if is_full && !self.counts.contains_key(&id) {
            return true;
        }
        let count = self.counts.entry(id).or_default();
        count.here = if std::mem::replace(&mut count.file, file) == file { count.here + 1 } else { 1 };
        let is_new = count.here > count.most;
        count.most = count.most.max(count.here);
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ddlgate_change::Value;

    /// The rows that count, of files with these rows.
    fn kept(files: &[Vec<usize>]) -> Vec<usize> {
        let mut copies = Copies::default();
        let rows = (0..).zip(files).flat_map(|(file, rows)| rows.iter().map(move |row| (file, *row)));
        let insert = |row: usize| RowChange { before: None, after: Some(vec![Some(Value::Unsigned(row as u64))]) };
        rows.filter(|(file, row)| copies.is_new(&insert(*row), (0, *file))).map(|(_, row)| row).collect()
    }

    #[test]
    fn equal_rows_count_within_a_file_and_not_across_files() {
        assert_eq!(kept(&[vec![1, 1, 2], vec![1, 1, 2], vec![3], vec![2, 1, 1, 1]]), [1, 1, 2, 3, 1]);
    }

    #[test]
    fn a_transaction_past_the_limit_still_counts_once() {
        let all: Vec<usize> = (0..MOST_COUNTED + 9).collect();
        assert!(kept(&[all[..MOST_COUNTED + 5].to_vec(), all.clone(), all.clone()]) == all);
    }
}
