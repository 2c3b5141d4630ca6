//! Between a table and its stored definition, whose parts are shared.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    DdlId, TableName,
    schema::{Index, Known, Table},
    state::{Definition, Part, State},
};

/// Bounds the search for the runs that hold a part.
const LONGEST_RUN: u32 = 64;

impl State {
    pub(super) fn define(&mut self, table: Table, described_at: DdlId) -> Definition {
        let Table {
            columns,
            hidden_columns,
            indexes,
            foreign_keys,
            options,
            last_column_id,
            checks,
            partition_scheme,
            partitions,
            known,
        } = table;
        // Columns come last, so that those which are added one by one continue a run.
        let parts = [Part::Options(options)]
            .into_iter()
            .chain((known != Known::default()).then_some(Part::Known(known)))
            .chain(partition_scheme.map(Part::PartitionScheme))
            .chain(partitions.into_iter().map(Part::Partition))
            .chain(checks.into_iter().map(Part::Check))
            .chain(indexes.into_iter().flat_map(parts_of_index))
            .chain(foreign_keys.into_iter().map(Part::ForeignKey))
            .chain(hidden_columns.into_iter().map(Part::HiddenColumn))
            .chain(columns.into_iter().map(Part::Column));
        let mut runs: Vec<(u64, u32)> = Vec::new();
        for part in parts {
            let id = self.id_of(part);
            match runs.last_mut() {
                Some((first, count)) if *first + u64::from(*count) == id && *count < LONGEST_RUN => *count += 1,
                _ => runs.push((id, 1)),
            }
        }
        Definition { parts: runs.into(), last_column_id, described_at }
    }

    fn id_of(&mut self, part: Part) -> u64 {
        self.index().part_ids.get(&part).copied().unwrap_or_else(|| {
            let id = self.parts.last_key_value().map_or(0, |(id, _)| id + 1);
            self.put(id, part);
            id
        })
    }

    /// Deletes those of its parts that no version holds any more.
    pub(crate) fn release_parts(&mut self, definition: &Definition) {
        for &(first, count) in definition.parts.iter() {
            if self.index().part_runs.contains_key(&(first, count)) {
                continue;
            }
            let (end, mut unheld) = (first + u64::from(count), Vec::new());
            let mut next = first;
            let near = self.index().part_runs.range((first.saturating_sub(LONGEST_RUN.into()), 0)..(end, 0));
            for (&(other, length), _) in near {
                unheld.extend(next..other);
                next = next.max(other + u64::from(length));
                if next >= end {
                    break;
                }
            }
            unheld.into_iter().chain(next..end).for_each(|id| self.delete::<Part>(id));
        }
    }

    fn parts_of<'a>(&'a self, definition: &'a Definition) -> impl Iterator<Item = &'a Part> {
        let runs = definition.parts.iter();
        runs.flat_map(|&(first, count)| self.parts.range(first..first + u64::from(count))).map(|(_, part)| part)
    }

    pub(crate) fn table_of(&self, definition: &Definition) -> Table {
        let mut table = Table { last_column_id: definition.last_column_id, ..Table::default() };
        for part in self.parts_of(definition).cloned() {
            match part {
                Part::Column(column) => table.columns.push(column),
                Part::HiddenColumn(column) => table.hidden_columns.push(column),
                Part::Index(index) => table.indexes.push(index),
                Part::ForeignKey(key) => table.foreign_keys.push(key),
                Part::Options(options) => table.options = options,
                Part::Known(known) => table.known = known,
                Part::Check(check) => table.checks.push(check),
                Part::PartitionScheme(scheme) => table.partition_scheme = Some(scheme),
                Part::Partition(partition) => table.partitions.push(partition),
                Part::Descending(places) => {
                    if let Some(index) = table.indexes.last_mut() {
                        Arc::make_mut(index).descending = places.to_vec();
                    }
                }
            }
        }
        table
    }

    /// The folded names of the tables that it refers to.
    pub(super) fn parents_in(&self, definition: &Definition) -> BTreeSet<TableName> {
        let parents = self.parts_of(definition).filter_map(|part| match part {
            Part::ForeignKey(key) => Some(self.header().fold_table(&key.parent)),
            _ => None,
        });
        parents.collect()
    }
}

/// The stored form of an index has no directions, so they follow it as a part of their own.
fn parts_of_index(mut index: Arc<Index>) -> impl Iterator<Item = Part> {
    let descending = (!index.descending.is_empty()).then(|| std::mem::take(&mut Arc::make_mut(&mut index).descending));
    [Part::Index(index)].into_iter().chain(descending.map(|places| Part::Descending(Arc::new(places))))
}
