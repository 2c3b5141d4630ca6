//! A copy of the coordinator's list of a consumer's pending keys, which saves listing them after every task.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::{Key, Table};

/// The pending work, oldest first. A piece of it is one key, or the files of one table and schema version.
#[derive(Debug, Default)]
pub(super) struct PendingCopy(VecDeque<VecDeque<Key>>);

/// Sorts keys as the coordinator lists them.
fn rank(key: &Key) -> (u64, u8) {
    match key {
        Key::Rows(rows) => (rows.first_position, 0),
        &(Key::Ddl { position, .. } | Key::AlterStart(position) | Key::AlterAbort(position)) => (position, 1),
        Key::File(file) => (file.schema_version, 2),
    }
}

impl PendingCopy {
    /// No piece is empty.
    pub fn pieces(&self) -> impl Iterator<Item = &VecDeque<Key>> {
        self.0.iter()
    }

    /// A DDL that has left the list unmarked was settled by someone else. It stays until it is marked here too, so that
    /// the consumer hears of it.
    pub fn replace(&mut self, keys: Vec<Key>) {
        let listed: HashSet<&Key> = keys.iter().filter(|key| matches!(key, Key::Ddl { .. })).collect();
        self.0.retain(|piece| matches!(piece[0], Key::Ddl { .. }) && !listed.contains(&piece[0]));
        let mut places = HashMap::<(Table, u64), usize>::new();
        for key in keys {
            let place = match &key {
                Key::File(file) => *places.entry((file.table.clone(), file.schema_version)).or_insert(self.0.len()),
                _ => self.0.len(),
            };
            match self.0.get_mut(place) {
                Some(files) => files.push_back(key),
                None => self.0.push_back([key].into()),
            }
        }
    }

    /// Takes out a key that has been marked, which may be the beginning of a range of rows.
    pub fn remove(&mut self, done: &Key) {
        let is_its_piece = |piece: &VecDeque<Key>| match (&piece[0], done) {
            (Key::Rows(rows), Key::Rows(done)) => {
                rows.contains(done.last_position) && (&rows.table, &rows.lane) == (&done.table, &done.lane)
            }
            (Key::File(file), Key::File(done)) => {
                file.schema_version == done.schema_version && file.table == done.table
            }
            (own, done) => own == done,
        };
        let Some(place) = self.0.iter().position(is_its_piece) else { return };
        let Some(mut piece) = self.0.remove(place) else { return };
        match (&mut piece[0], done) {
            // The rest of the range now comes after the DDL that cut it.
            (Key::Rows(rows), Key::Rows(done)) if done.last_position < rows.last_position => {
                rows.first_position = done.last_position + 1;
                self.0.insert(self.0.partition_point(|other| rank(&other[0]) < rank(&piece[0])), piece);
            }
            (Key::File(_), _) => {
                piece.iter().position(|file| file == done).and_then(|index| piece.remove(index));
                if !piece.is_empty() {
                    self.0.insert(place, piece);
                }
            }
            _ => {}
        }
    }
}

#[test]
fn marked_keys_go_and_a_ddl_that_someone_else_settled_stays() {
    let rows = |first, last| Key::from(crate::Rows::new(Table::new("d", "t"), first, last));
    let file = |sequence| Key::from(crate::File::new(Table::new("d", "u"), 7, sequence));
    let all = |copy: &PendingCopy| Vec::from_iter(copy.pieces().map(|piece| Vec::from(piece.clone())));
    let mut copy = PendingCopy::default();
    copy.replace(vec![rows(1, 9), Key::ddl(5), file(1), file(2)]);
    [rows(1, 5), file(2)].iter().for_each(|key| copy.remove(key));
    assert_eq!(all(&copy), [vec![Key::ddl(5)], vec![rows(6, 9)], vec![file(1)]]);
    copy.replace(vec![file(1), file(3)]);
    assert_eq!(all(&copy), [vec![Key::ddl(5)], vec![file(1), file(3)]]);
    [Key::ddl(5), file(1), file(3)].iter().for_each(|key| copy.remove(key));
    assert!(all(&copy).is_empty());
}
