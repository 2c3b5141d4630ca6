//! Combines a run of changes into few statements.
//!
//! The changes of one table are reduced to their net effect: for each key, whether the target has the row before, and
//! what it is afterwards. All deletes of that run before all inserts, so a unique value may move between rows. What cannot
//! be combined, such as a minimal row image or a cascade, keeps its place in the order.

use std::{collections::hash_map, sync::Arc};

use ddlgate_change::{Image, RowChange, Table, Value};
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{
    cascade::Cascading,
    packed::{Cells, PackedRows},
    shape::Shape,
};
use crate::sink::{Row, rows::is_identical, weight};

/// Bytes that are equal exactly for rows with the same key.
pub(super) type Identity = SmallVec<[u8; 16]>;

#[derive(Default)]
pub(super) struct Batch {
    steps: Vec<Step>,
    /// The net effects that further changes may join. Each comes after all steps of its table.
    open: HashMap<Table, Net>,
    /// About how much memory it takes.
    pub bytes: usize,
}

pub(super) enum Step {
    Net(Net),
    /// One change as it came, at its position.
    Change(Arc<Shape>, RowChange<'static>, Option<u64>),
    Cascade(Cascading),
}

pub(super) struct Net {
    pub shape: Arc<Shape>,
    pub entries: Vec<Entry>,
    /// The rows of the entries, and those that later changes have replaced.
    pub rows: PackedRows,
    /// It is empty where rows are only appended: in a snapshot, and in a table without a key.
    pub by_key: HashMap<Identity, usize>,
    /// For each slot, whether an update in place may have changed it.
    pub changed: Vec<bool>,
}

pub(super) struct Entry {
    /// The key of the row that the target has, with the position of the first change that needs it.
    pub before: Option<(Cells, Option<u64>)>,
    /// The row afterwards, with the position of its last change. A snapshot's row has none.
    pub after: Option<(Cells, Option<u64>)>,
    /// Whether one update leads from one to the other, and changes no unique value.
    pub is_in_place: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.open.is_empty()
    }

    /// Adds a row that no other change of the batch concerns.
    pub fn append(&mut self, shape: &Arc<Shape>, row: Image, position: Option<u64>) {
        if shape.schema.sequence {
            return self.keep_in_order(shape, RowChange { before: None, after: Some(row) }, position);
        }
        self.bytes += weight(&row);
        let net = self.net(shape, false);
        let after = Some((net.rows.push(row), position));
        net.entries.push(Entry { before: None, after, is_in_place: false });
    }

    pub fn add(&mut self, shape: &Arc<Shape>, change: RowChange, position: u64) {
        let (key, position) = (shape.key(), Some(position));
        let identity = |row: &Option<Image>| row.as_ref().map_or(Some(None), |row| identity(key, row).map(Some));
        let identities = identity(&change.before).zip(identity(&change.after)).filter(|_| !shape.schema.sequence);
        let is_update = change.before.is_some() && change.after.is_some();
        let is_whole = || !shape.has_own_columns && change.after.as_ref().is_some_and(|row| shape.is_whole(row));
        let Some((old, new)) = identities.filter(|_| !is_update || is_whole()) else {
            return match change {
                RowChange { before: None, after: Some(row) } => self.append(shape, row, position),
                change => self.keep_in_order(shape, change, position),
            };
        };
        self.bytes += change.after.as_ref().or(change.before.as_ref()).map_or(0, |row| weight(row));
        let is_in_place =
            matches!(&change, RowChange { before: Some(old), after: Some(new) } if shape.changes_in_place(old, new));
        let is_same_key = old == new;

        let net = self.net(shape, true);
        // A source makes no such change, but a target's key may be looser than the source's.
        let has = |identity: &Identity| net.by_key.get(identity).map(|index| net.entries[*index].after.is_some());
        if old.as_ref().and_then(has) == Some(false) || !is_same_key && new.as_ref().and_then(has) == Some(true) {
            return self.keep_in_order(shape, change, position);
        }
        if let (true, Some(before), Some(after)) = (is_in_place, &change.before, &change.after) {
            for (changed, (old, new)) in net.changed.iter_mut().zip(before.iter().zip(after)) {
                *changed = *changed || old.as_ref().zip(new.as_ref()).is_none_or(|(old, new)| !is_identical(old, new));
            }
        }
        if let (Some(identity), Some(row)) = (old, change.before) {
            let (index, is_new) = net.entry(identity);
            let entry = &mut net.entries[index];
            if is_new {
                let of_key = row.into_iter().enumerate().map(|(slot, value)| value.filter(|_| key.contains(&slot)));
                entry.before = Some((net.rows.push(of_key), position));
            }
            (entry.after, entry.is_in_place) = (None, is_new && is_same_key && is_in_place);
        }
        if let (Some(identity), Some(row)) = (new, change.after) {
            let (index, _) = net.entry(identity);
            net.entries[index].after = Some((net.rows.push(row), position));
        }
    }

    /// The cascade that a further one may join, if nothing has come in between.
    pub fn last_cascade(&mut self) -> Option<&mut Cascading> {
        let Some(Step::Cascade(last)) = self.steps.last_mut() else { return None };
        let is_last = last.tables().all(|table| !self.open.contains_key(table));
        self.bytes += 128;
        is_last.then_some(last)
    }

    pub fn cascade(&mut self, cascading: Cascading) {
        for table in cascading.tables() {
            self.close(table);
        }
        self.bytes += 1024;
        self.steps.push(Step::Cascade(cascading));
    }

    /// The steps in their order, and the net effects that follow them in any order.
    pub fn into_steps(self) -> (Vec<Step>, impl Iterator<Item = Net>) {
        (self.steps, self.open.into_values())
    }

    fn keep_in_order(&mut self, shape: &Arc<Shape>, RowChange { before, after }: RowChange, position: Option<u64>) {
        self.close(&shape.name);
        // Each is a statement of its own, so a batch of them is kept short.
        self.bytes += 1024 + before.iter().chain(&after).map(|row| weight(row)).sum::<usize>();
        self.steps.push(Step::Change(
            shape.clone(),
            RowChange { before: before.map(owned), after: after.map(owned) },
            position,
        ));
    }

    fn close(&mut self, table: &Table) {
        self.steps.extend(self.open.remove(table).map(Step::Net));
    }

    /// The table's open net effect, which has keys or only appends.
    fn net(&mut self, shape: &Arc<Shape>, has_keys: bool) -> &mut Net {
        let fits =
            |net: &Net| Arc::ptr_eq(&net.shape, shape) && (net.entries.is_empty() || net.by_key.is_empty() != has_keys);
        if !self.open.get(&shape.name).is_some_and(fits) {
            self.close(&shape.name);
            self.open.insert(shape.name.clone(), Net::new(shape));
        }
        self.open.get_mut(&shape.name).expect("it was found or put there")
    }
}

impl Step {
    /// The shapes of the tables that it may change.
    pub fn shapes(&self) -> Vec<&Arc<Shape>> {
        match self {
            Self::Net(Net { shape, .. }) | Self::Change(shape, ..) => vec![shape],
            Self::Cascade(cascading) => cascading.shapes().collect(),
        }
    }

    /// The source's names of the tables that it may change.
    pub fn tables(&self) -> Vec<&Table> {
        self.shapes().into_iter().map(|shape| &shape.name).collect()
    }
}

impl Net {
    fn new(shape: &Arc<Shape>) -> Self {
        let changed = vec![false; shape.target.columns.len()];
        Self {
            shape: shape.clone(),
            entries: Vec::new(),
            rows: PackedRows::default(),
            by_key: HashMap::default(),
            changed,
        }
    }

    /// Takes out the entries with these indexes, as a net effect of their own.
    pub fn split_off(&mut self, indexes: &HashSet<usize>) -> Self {
        let (mut other, mut index) = (Self { changed: self.changed.clone(), ..Self::new(&self.shape) }, 0..);
        other.entries.extend(self.entries.extract_if(.., |_| index.next().is_some_and(|it| indexes.contains(&it))));
        for (cells, _) in other.entries.iter_mut().flat_map(|entry| entry.before.iter_mut().chain(&mut entry.after)) {
            *cells = other.rows.push(self.rows.row(cells.clone()));
        }
        other
    }

    /// The index of a key's entry, and whether that is new.
    fn entry(&mut self, identity: Identity) -> (usize, bool) {
        match self.by_key.entry(identity) {
            hash_map::Entry::Occupied(known) => (*known.get(), false),
            hash_map::Entry::Vacant(new) => {
                self.entries.push(Entry { before: None, after: None, is_in_place: false });
                (*new.insert(self.entries.len() - 1), true)
            }
        }
    }
}

fn owned(row: Image) -> Image<'static> {
    row.into_iter().map(|value| value.map(Value::into_owned)).collect()
}

/// `None` if there is no key, or the row lacks a part of it.
fn identity(key: &[usize], row: &Row) -> Option<Identity> {
    let mut bytes = Identity::new();
    for slot in key {
        let printed;
        let (number, text): (u64, &[u8]) = match row[*slot].as_ref()? {
            Value::Signed(number) => (number.cast_unsigned(), &[]),
            Value::Unsigned(number) => (*number, &[]),
            Value::Text(text) => (2 * text.len() as u64, text.as_bytes()),
            Value::Binary(text) => (2 * text.len() as u64 + 1, text),
            other => {
                printed = format!("{other:?}");
                (2 * printed.len() as u64, printed.as_bytes())
            }
        };
        bytes.extend_from_slice(&number.to_le_bytes());
        bytes.extend_from_slice(text);
    }
    (!key.is_empty()).then_some(bytes)
}
