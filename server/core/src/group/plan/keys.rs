//! The keys of a merged table. It has an index while any shard does, and a unique key only while that is true of all rows.

use std::collections::BTreeSet;

use ddlgate_sql::fold_case;

use super::{
    Planner, SHARD_COLUMN,
    target::{agreed, numbered},
};
use crate::{
    Name,
    schema::{IndexKind, merging::ColumnType},
    state::{KeyPart, Layout, LayoutKey},
};

const LABEL: KeyPart = KeyPart { column: SHARD_COLUMN, prefix_length: None, descends: false };
const PRIMARY: &str = "PRIMARY";
/// The name of an index that stands in for a primary key, or that only finds a shard's rows.
const STAND_IN: &str = "shard_key";

impl Planner<'_> {
    /// For a layout that has its columns.
    pub(super) fn close_keys(&self, layout: &Layout) -> Vec<LayoutKey> {
        let own = Vec::from_iter(self.parties().map(|(_, shape)| (shape, shape.linked_keys())));
        let mut keys = Vec::<LayoutKey>::new();
        for (key, earlier) in own.iter().flat_map(|(_, keys)| keys.iter().enumerate().map(|(n, key)| (key, &keys[..n])))
        {
            let is_it = |other: &&LayoutKey| (other.kind, &other.parts) == (key.kind, &key.parts);
            // A shard may have the same index under several names.
            let twins = earlier.iter().filter(is_it).count();
            let namesakes = Vec::from_iter(own.iter().filter_map(|(_, keys)| keys.iter().filter(is_it).nth(twins)));
            let is_true_of_all = own.iter().all(|(shape, keys)| {
                keys.iter().any(|other| other.implies(&key.parts))
                    && key.parts.iter().all(|it| shape.holding(it.column).is_some())
            });
            let is_taken = match key.kind {
                IndexKind::Fulltext | IndexKind::Spatial => namesakes.len() == own.len(),
                _ => key.is_unique() && is_true_of_all || layout.can_index(key),
            };
            let label = Some(LABEL).filter(|_| self.has_labels() && key.is_unique());
            let parts = Vec::from_iter(label.into_iter().chain(key.parts.iter().copied()));
            let kind = if key.is_unique() && !is_true_of_all { IndexKind::Plain } else { key.kind };
            let has_it = |other: &&LayoutKey| other.parts == parts && (other.kind == kind || kind != key.kind);
            if is_taken
                && key.parts.iter().all(|part| layout.column(part.column).is_some())
                && keys.iter().filter(has_it).count() <= twins
            {
                let stored =
                    self.merged.layout.keys.iter().filter(|old| old.parts == parts && old.kind == kind).nth(twins);
                // Shards may have made such twins in different orders.
                let is_free = |name: &&Name| keys.iter().all(|other| other.name != **name || other.parts != parts);
                let names = agreed(namesakes.iter().map(|it| &it.name)).into_iter().chain(stored.map(|old| &old.name));
                let name =
                    names.chain(own.iter().flat_map(|(_, keys)| keys).filter(is_it).map(|it| &it.name)).find(is_free);
                let name = name.unwrap_or(&key.name);
                keys.push(LayoutKey { name: name.clone(), kind, parts });
            }
        }
        self.completed(keys, layout)
    }

    /// Those of the close layout's keys that the target's rows are known to fit.
    pub(super) fn loose_keys(&self, layout: &Layout) -> Vec<LayoutKey> {
        let is_sure = |key: &LayoutKey| self.merged.layout.keys.iter().any(|old| old.implies(&key.parts));
        let has_a_key = layout.keys.iter().any(|key| key.is_unique() && is_sure(key));
        let keys = layout.keys.iter().filter_map(|key| match key.is_unique() {
            true if is_sure(key) => Some(key.clone()),
            // Without any key, the shards' rows are still found by an index.
            true => (!has_a_key && layout.can_index(key)).then(|| LayoutKey { kind: IndexKind::Plain, ..key.clone() }),
            false => self.merged.layout.keys.iter().any(|old| old.parts == key.parts).then(|| key.clone()),
        });
        self.completed(keys.collect(), layout)
    }

    /// Gives each key a name of its own, and the table at most one primary key, and a way to a shard's rows.
    fn completed(&self, mut keys: Vec<LayoutKey>, layout: &Layout) -> Vec<LayoutKey> {
        if self.has_labels() && keys.iter().all(|key| key.parts[0] != LABEL) && layout.column(SHARD_COLUMN).is_some() {
            keys.push(LayoutKey { name: STAND_IN.into(), kind: IndexKind::Plain, parts: vec![LABEL] });
        }
        // The order in which the shards' shapes came to be is nothing to the target.
        let place = |key: &LayoutKey| {
            self.merged.layout.keys.iter().position(|old| old.parts == key.parts && old.kind == key.kind)
        };
        keys.sort_by_key(|key| place(key).unwrap_or(usize::MAX));
        let mut taken = BTreeSet::new();
        for key in &mut keys {
            let has_no_null =
                key.parts.iter().all(|part| layout.column(part.column).is_some_and(|column| !column.nullable));
            if key.kind == IndexKind::Primary && has_no_null && taken.insert(fold_case(PRIMARY)) {
                continue;
            }
            key.kind = if key.kind == IndexKind::Primary { IndexKind::Unique } else { key.kind };
            key.name = if key.name == PRIMARY { STAND_IN.into() } else { key.name.clone() };
            if !taken.insert(fold_case(&key.name)) {
                key.name = numbered(&key.name, &mut taken);
            }
        }
        keys
    }
}

impl LayoutKey {
    pub(super) fn has(&self, id: u32) -> bool {
        self.parts.iter().any(|part| part.column == id)
    }
}

impl Layout {
    /// Another shard may have widened a column so far that an index needs a prefix of it.
    fn can_index(&self, key: &LayoutKey) -> bool {
        let needs_prefix = |id| self.column(id).is_none_or(|column| ColumnType::of(column).needs_prefix());
        key.parts.iter().all(|part| part.prefix_length.is_some() || !needs_prefix(part.column))
    }

    /// InnoDB needs an index that begins with an AUTO_INCREMENT column. The rows bring their numbers.
    pub(super) fn fit_auto_increment(&mut self) {
        for column in &mut self.columns {
            column.auto_increment &= !column.nullable && self.keys.iter().any(|key| key.parts[0].column == column.id);
        }
    }
}
