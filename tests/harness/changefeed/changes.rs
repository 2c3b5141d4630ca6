use fastrand::Rng;

use super::{Draw, Row, Shape, Value};

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Insert(Row),
    /// The old row, and the new.
    Update(Row, Row),
    Delete(Row),
}

/// A transaction's net effect on one physical table.
pub(super) struct Effect<'a> {
    pub shape: &'a Shape,
    /// Rows are stored under their primary key. Otherwise they have a hidden id, and an update can change anything.
    pub clustered: bool,
    pub raw: bool,
}

impl Effect<'_> {
    /// In TiCDC's order: deletes, then updates among the first halves of split ones, then inserts.
    pub fn changes(&self, before: Vec<Row>, mut added: Vec<Row>, rng: &mut Rng) -> Vec<Change> {
        let mut removed = Vec::new();
        for row in before {
            match added.iter().position(|other| *other == row) {
                Some(at) => drop(added.remove(at)),
                None => removed.push(row),
            }
        }
        let primary_key = self.shape.primary_key();
        let clustered = self.clustered && !primary_key.is_empty();
        let (mut deletes, mut updates, mut second_halves) = (Vec::new(), Vec::new(), Vec::new());
        for old in removed {
            let same_key = added.iter().position(|new| self.part(&primary_key, new) == self.part(&primary_key, &old));
            let successor = match rng.u8(..10) {
                _ if clustered => same_key,
                0..2 => None,
                2..6 if same_key.is_some() => same_key,
                _ => rng.choice(0..added.len()),
            };
            match successor.map(|at| added.remove(at)) {
                None => deletes.push(Change::Delete(old)),
                Some(new) if !self.raw && self.changes_a_key(&old, &new) => {
                    updates.push(Change::Delete(old));
                    second_halves.push(new);
                }
                Some(new) => updates.push(Change::Update(old, new)),
            }
        }
        if !clustered && rng.percent(50) {
            rng.shuffle(&mut updates);
        }
        deletes.into_iter().chain(updates).chain(added.into_iter().chain(second_halves).map(Change::Insert)).collect()
    }

    fn changes_a_key(&self, old: &Row, new: &Row) -> bool {
        self.shape.keys.iter().any(|key| self.part(key, old) != self.part(key, new))
    }

    fn part<'a>(&self, key: &[String], row: &'a Row) -> Vec<&'a Value> {
        self.shape.stored().zip(row).filter(|(column, _)| key.contains(&column.name)).map(|(_, value)| value).collect()
    }
}
