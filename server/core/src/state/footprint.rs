//! An estimate of the memory that a feed takes, which follows every write at a constant cost.
//!
//! The size of the records says little about it: a column takes 35 bytes on the disk, and ten times that in memory.

use std::ops::Bound::{Excluded, Included};

use super::{Edit, Entry, Part, State, Tables};
use crate::{
    DdlId, Name, Position, Statement,
    schema::{CheckConstraint, Column, ForeignKey, Index, IndexPart, Options, PartitionScheme, TablePartition},
};

/// Of a feed without records, with what the server keeps for it.
const EMPTY_FEED_BYTES: usize = 4 << 10;
/// Names and statements are on the heap, and an index may have a second copy.
const COPIES_OF_TEXT: u64 = 2;
/// A new column with its entries in the table of parts and its index. One watermark may make everything stable, and
/// then the undo journal has an entry for each too.
const NEW_PART_BYTES: usize = shared::<Column>() + 2 * in_tree::<(u64, Part)>(1) + size_of::<Entry>();
const NEW_VERSION_BYTES: usize = 512 + size_of::<Entry>();

/// A tree that is filled in order has its nodes half empty.
pub(super) const fn in_tree<Item>(items: usize) -> usize {
    2 * size_of::<Item>() * items
}

/// The same, and the first node, which has room for eleven.
pub(super) const fn of_tree<Item>(items: usize) -> usize {
    if items == 0 { 0 } else { 11 * size_of::<Item>() + in_tree::<Item>(items) }
}

/// A hash table doubles when it is nearly full.
pub(super) const fn of_hash_table<Item>(items: usize) -> usize {
    2 * (size_of::<Item>() + 1) * items
}

/// A value in an `Arc`, as the allocator rounds it up.
pub(super) const fn shared<Value>() -> usize {
    (2 * size_of::<usize>() + size_of::<Value>()) * 9 / 8
}

/// A list may have grown to twice its length, and begins with room for four.
pub(super) fn of_list<Item>(items: &[Item]) -> usize {
    if items.is_empty() { 0 } else { size_of::<Item>() * (2 * items.len()).max(4) }
}

/// Without its text.
pub(super) fn of_statement(statement: &Statement) -> usize {
    shared::<Statement>() + of_tree::<(Name, Name)>(statement.variables.len())
}

pub(super) fn of_part(part: &Part) -> usize {
    match part {
        Part::Column(column) | Part::HiddenColumn(column) => shared::<Column>() + of_list(&column.data_type.labels),
        Part::Index(index) => shared::<Index>() + of_list::<IndexPart>(&index.parts),
        Part::ForeignKey(key) => shared::<ForeignKey>() + of_list(&key.columns) + of_list(&key.parent_columns),
        Part::Options(_) => shared::<Options>(),
        Part::Known(_) => 0,
        Part::Check(_) => shared::<CheckConstraint>(),
        Part::PartitionScheme(_) => shared::<PartitionScheme>(),
        Part::Partition(partition) => shared::<TablePartition>() + of_list(&partition.subpartitions),
        Part::Descending(places) => shared::<Vec<u32>>() + of_list(places),
    }
}

/// A sum of bytes to which each record adds as it comes, and from which it takes the same as it goes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct ByteCount(pub usize);

impl ByteCount {
    pub fn edit(&mut self, edit: Edit, bytes: usize) {
        match edit {
            Edit::Add => self.0 += bytes,
            Edit::Remove => self.0 -= bytes,
        }
    }
}

/// The memory that DDLs and imports will take in the catalog once they are stable. It counts from their registration,
/// since a watermark is never refused.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Reserved {
    /// The stable watermark as it was last seen. `None` in a feed that is being loaded.
    above: Option<Position>,
    bytes: ByteCount,
}

impl Reserved {
    /// The stable watermark as it was before the running command.
    pub fn last_stable_watermark(&self) -> Option<Position> {
        self.above
    }

    /// For a record that a command has changed.
    pub fn follow(&mut self, before: &Entry, now: &Tables) {
        let is_reserved = |position: Position| self.above.is_some_and(|above| position > above);
        let [before, now] = match before {
            Entry::Ddl(id, before) if is_reserved(id.position) => {
                [before.as_ref(), now.ddls.get(id)].map(|ddl| ddl.map_or(0, |ddl| to_come(&ddl.statement.unpack())))
            }
            Entry::Import(key, before) if is_reserved(key.0) => {
                [before.as_ref(), now.imports.get(key)].map(|import| import.map_or(0, |one| to_come(&one.statement)))
            }
            _ => return,
        };
        self.bytes.edit(Edit::Add, now);
        self.bytes.edit(Edit::Remove, before);
    }
}

/// A comma as a rule stands between two columns, indexes or clauses.
fn to_come(statement: &Statement) -> usize {
    NEW_VERSION_BYTES + NEW_PART_BYTES * statement.sql.matches(',').count()
}

impl State {
    pub(crate) fn memory_bytes(&self) -> u64 {
        let structures = self.tables.memory_bytes() + self.index.memory_bytes(&self.tables);
        (EMPTY_FEED_BYTES + structures + self.reserved.bytes.0) as u64 + COPIES_OF_TEXT * self.stored_bytes
    }

    /// After each command that has changed something, and after loading.
    pub(crate) fn reserve_above_stable_watermark(&mut self) {
        let stable = self.stable_watermark();
        let before = self.reserved.above.replace(stable).unwrap_or(Position(u64::MAX));
        if before == stable {
            return;
        }
        let (edit, low, high) =
            if stable < before { (Edit::Add, stable, before) } else { (Edit::Remove, before, stable) };
        let ddls = self.ddls.range((Excluded(DdlId::last_at(low)), Included(DdlId::last_at(high))));
        let imports = self.imports_above(low).take_while(|((position, _), _)| *position <= high);
        let ddls = ddls.map(|(_, ddl)| to_come(&ddl.statement.unpack()));
        let bytes = ddls.chain(imports.map(|(_, import)| to_come(&import.statement))).sum();
        self.reserved.bytes.edit(edit, bytes);
    }
}
