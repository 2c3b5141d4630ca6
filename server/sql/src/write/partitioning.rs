//! A table's partitioning, and the unique keys that the target allows beside it.

use smol_str::SmolStr;

use super::expression::comment;
use super::table::{Draft, index_name};
use super::{Result, Writer, same};
use crate::cursor::Cursor;
use crate::parser::definition::partition::{self, Bound, Partition, Partitioning};
use crate::parser::definition::{Dropped, Key, Part};
use crate::schema::{IndexKind, IndexPart};

impl Writer<'_> {
    pub(super) fn adapt_partitioning(&mut self, draft: &mut Draft) -> Result<()> {
        if let Some(text) = &draft.edits.details.partitioning {
            let mut partitioning = partition::partitioning(&Cursor::new(text, self.syntax))?;
            partitioning.by = self.expression(&partitioning.by);
            // TiDB parses LINEAR and subpartitions, and ignores them.
            partitioning.linear &= !self.context.is_tidb();
            let subpartitioning = partitioning.subpartitioning.take().filter(|_| !self.context.is_tidb());
            partitioning.subpartitioning = subpartitioning.map(|text| self.expression(&text));
            self.adapt_partitions(&mut partitioning.partitions);
            if partitioning.by_interval {
                self.note_no_partitions("the statement does not list them");
            } else if self.has_bounds_of(&partitioning.partitions) {
                draft.partitioning = Some(partitioning);
            }
        }
        self.fit_unique_keys(draft);
        Ok(())
    }

    pub(super) fn adapt_partitions(&self, partitions: &mut [Partition]) {
        for partition in partitions {
            if let Bound::LessThan(values) | Bound::In(values) = &mut partition.bound {
                *values = self.expression(values);
            }
            partition.comment = partition.comment.as_ref().map(|text| comment(&self.bare_strings(text)));
            partition.subpartitions.retain(|_| !self.context.is_tidb());
        }
    }

    /// If the target cannot have these partitions, the table has to do without any.
    pub(super) fn has_bounds_of(&mut self, partitions: &[Partition]) -> bool {
        let has_them = self.to_mariadb() || partitions.iter().all(|partition| partition.bound != Bound::Default);
        if !has_them {
            self.note_no_partitions("MySQL has no DEFAULT partition");
        }
        has_them
    }

    fn note_no_partitions(&mut self, why: &str) {
        self.note(format!("the table has no partitions, since {why}. To drop, truncate or exchange one will not work"));
    }

    /// The columns that decide a row's partition.
    pub(super) fn partition_columns(
        &self,
        partitioning: &Partitioning,
        has_column: impl Fn(&str) -> bool,
    ) -> Vec<SmolStr> {
        self.names_in(&partitioning.by).into_iter().filter(|name| has_column(name)).collect()
    }

    /// The target wants the columns of the partitioning in each unique key, while TiDB has global indexes. Such an index
    /// stops being unique. But rows are applied by their key, so if that is the global one, the partitions go instead.
    fn fit_unique_keys(&mut self, draft: &mut Draft) {
        let Some(partitioning) = draft.final_partitioning().filter(|_| self.context.is_tidb()) else { return };
        let needed = self.partition_columns(partitioning, |name| draft.column(name).is_some());
        let has_whole = |key: &Key, wanted: &str| {
            key.parts
                .iter()
                .any(|part| matches!(part, IndexPart::Column { name, prefix_length: None } if same(name, wanted)))
        };
        let is_unique = |key: &Key| matches!(key.kind, IndexKind::Primary | IndexKind::Unique);
        let is_global = |key: &Key| is_unique(key) && !needed.iter().all(|name| has_whole(key, name));
        let is_required = |part: &IndexPart| {
            part.column().and_then(|name| draft.column(name)).is_some_and(|column| column.nullable == Some(false))
        };
        let row_keys: Vec<&Key> = match draft.indexes().find(|key| key.kind == IndexKind::Primary) {
            Some(primary) => vec![primary],
            None => draft.indexes().filter(|key| is_unique(key) && key.parts.iter().all(is_required)).collect(),
        };
        if !row_keys.is_empty() && row_keys.into_iter().all(is_global) {
            self.note_no_partitions("the key of its rows lacks their columns");
            (draft.partitioning, draft.edits.partitioned) = (None, Some(false));
            return;
        }
        let old_keys: Vec<Key> = draft.kept_indexes().filter(|key| is_global(key)).cloned().collect();
        for key in old_keys {
            draft.edits.drops.push(Dropped { part: Part::Index, name: index_name(&key).into(), optional: false });
            draft.edits.keys.push(key);
        }
        for key in draft.edits.keys.iter_mut().filter(|key| is_global(key)) {
            self.note(format!("the index {:?} is not unique, since the target has no global ones", index_name(key)));
            key.kind = IndexKind::Plain;
        }
    }
}
