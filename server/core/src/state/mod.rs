//! A feed's records, the indexes over them, and the undo journal.
//!
//! Every write goes through [`State::put`] or [`State::delete`]. The journal that they keep gives all-or-nothing
//! refusals, dry runs and the change set. An index entry depends on one record alone, so writing, undoing and
//! loading all keep the indexes right by the same code.

mod current_tables;
mod encoding;
mod footprint;
mod grouped;
mod index;
mod integrity;
mod interned;
mod invariants;
mod journal;
mod lane_map;
mod load;
mod notify_scope;
mod originals;
mod packed_statement;
mod records;
mod row_index;
mod row_lane;
mod runs;
mod signals;
mod table;
mod tables;
mod tier_table;

use std::ops::Deref;

pub(crate) use current_tables::CurrentTable;
pub(crate) use grouped::{Edit, Grouped};
pub(crate) use index::{Indexes, SortKey, Work};
pub use notify_scope::NotifyScope;
pub(crate) use packed_statement::PackedStatement;
pub(crate) use records::*;
pub use records::{
    AlterState, AuditEntry, AuditSubject, Conversion, GapCause, GapKind, Hold, LockClaim, LockView, PlacedOffset,
    Ruling, Servers, SnapshotState, TierMode,
};
pub(crate) use row_lane::{LaneNames, RowLane};
pub use signals::{Signal, Topic};
pub(crate) use table::Table;
pub use tables::DamagedRecord;
pub(crate) use tables::{Entry, Record, Tables};
pub use tier_table::TierTable;

use self::{footprint::Reserved, journal::Journal, originals::Originals, tables::Now};
use crate::{Change, ChangeSet, Error, Name, Position, validate};

/// Room for the signals of most commands.
const USUAL_SIGNALS: usize = 512;
/// The room that the journal keeps between commands follows the feed's size, or it could be most of a small feed.
const BYTES_FOR_A_SPARE_ENTRY: u64 = 32;

/// All that a feed knows. The rules read its tables and indexes, and write through `put` and `delete`. `Feed::execute`
/// then ends the command with `commit`, or first undoes it with `roll_back`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    tables: Tables,
    index: Indexes,
    journal: Journal,
    stored_bytes: u64,
    reserved: Reserved,
}

/// How far the running command had got.
pub(crate) struct Savepoint(usize);

impl Deref for State {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.tables
    }
}

impl State {
    pub(crate) fn put<R: Record>(&mut self, key: R::Key, record: R) {
        self.write(key, Some(record));
    }

    pub(crate) fn delete<R: Record>(&mut self, key: R::Key) {
        self.write::<R>(key, None);
    }

    fn write<R: Record>(&mut self, key: R::Key, record: Option<R>) {
        if let Some((key, replaced)) = tables::swap(&mut self.tables, key, record, &mut self.index) {
            self.journal.push(R::entry(key, replaced));
        }
    }

    pub(crate) fn delete_all_but_audit_log(&mut self) {
        let (all, mut deletions) = (self.tables.deletions(), Journal::default());
        all.filter(|entry| !matches!(entry, Entry::AuditEntry(..) | Entry::AuditSubject(..) | Entry::CallId(..)))
            .for_each(|entry| deletions.push(entry));
        for deletion in deletions.into_entries() {
            if let Some(deleted) = self.tables.swap(deletion, &mut self.index) {
                self.journal.push(deleted);
            }
        }
    }

    /// How many writes the running command has made.
    pub(crate) fn writes(&self) -> usize {
        self.journal.len()
    }

    /// Whether the running command's writes have a net effect.
    pub(crate) fn has_changed(&self) -> bool {
        Originals::of(&self.journal).iter().any(|(_, original)| !self.tables.holds(original))
    }

    pub(crate) fn roll_back(&mut self) {
        self.roll_back_to(Savepoint(0));
    }

    pub(crate) fn savepoint(&self) -> Savepoint {
        Savepoint(self.journal.len())
    }

    pub(crate) fn roll_back_to(&mut self, savepoint: Savepoint) {
        while self.journal.len() > savepoint.0
            && let Some(entry) = self.journal.pop()
        {
            self.tables.swap(entry, &mut self.index);
        }
    }

    /// Ends the running command, and returns its net effect.
    pub(crate) fn commit(&mut self) -> (ChangeSet, Vec<Signal>) {
        let mut journal = std::mem::take(&mut self.journal);
        let (mut changes, mut encoded) = (ChangeSet::with_room_for(journal.len()), Vec::new());
        let mut signals = Vec::with_capacity(journal.len().min(USUAL_SIGNALS));
        for (key, original) in Originals::of(&journal).iter() {
            encoded.clear();
            let value = match self.tables.encode_if_changed(original, &mut encoded) {
                Now::Unchanged => continue,
                Now::Stored => Some(&encoded[..]),
                Now::Deleted => None,
            };
            self.assert_invariants(original);
            self.count_bytes(Change { key, value }, original);
            self.reserved.follow(original, &self.tables);
            changes.push(key, value);
            signals.extend(self.signal_for(original));
        }
        if !changes.is_empty() {
            self.reserve_above_stable_watermark();
        }
        signals.dedup();
        journal.clear((self.stored_bytes / BYTES_FOR_A_SPARE_ENTRY) as usize);
        self.journal = journal;
        (changes, signals)
    }

    /// Applies a stored change, without the journal.
    pub(crate) fn restore(&mut self, change: Change) -> Result<(), DamagedRecord> {
        if let Some(replaced) = self.tables.swap(Entry::decode(change.key, change.value)?, &mut self.index) {
            self.count_bytes(change, &replaced);
        }
        Ok(())
    }

    fn count_bytes(&mut self, Change { key, value }: Change, replaced: &Entry) {
        let with_key = |value_bytes: Option<usize>| value_bytes.map_or(0, |bytes| (key.len() + bytes) as u64);
        self.stored_bytes += with_key(value.map(<[u8]>::len));
        self.stored_bytes = self.stored_bytes.saturating_sub(with_key(replaced.value_bytes()));
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    pub(crate) fn index(&self) -> &Indexes {
        &self.index
    }

    pub(crate) fn header(&self) -> &Header {
        &self.headers[&()]
    }

    /// The lowest watermark of the producers. The order of all that lies at or below it is final.
    pub(crate) fn stable_watermark(&self) -> Position {
        self.index.watermarks.first(&()).expect("a feed has a producer").0
    }

    pub(crate) fn imports_above(&self, position: Position) -> impl Iterator<Item = (&(Position, Imported), &Import)> {
        let first = position.0.checked_add(1).map(|next| (Position(next), Imported::Database(Name::default())));
        first.into_iter().flat_map(|first| self.imports.range(first..))
    }

    /// Counts what the quota limits. A command that leaves this as it was, such as a repeat, brings no new work.
    pub(crate) fn pieces_of_work(&self) -> usize {
        let upstream = self.ddls.len() + self.alters.len() + self.imports.len();
        let pending = self.tier_alters.len() + self.pending_rows.len() + self.pending_files.len();
        upstream
            + self.tiers.len()
            + pending
            + self.snapshots.len()
            + self.marks.len()
            + self.members.len()
            + self.shards.len()
    }

    pub(crate) fn ensure_stable(&self, field: &'static str, position: Position) -> Result<(), Error> {
        let stable = self.stable_watermark();
        if position > stable { Err(Error::NotStable { field, position, stable }) } else { Ok(()) }
    }

    pub(crate) fn tier(&self, name: &Name) -> Result<&Tier, Error> {
        validate::name("tier", name)?;
        self.tiers.get(name).ok_or_else(|| Error::TierNotFound(name.clone()))
    }

    /// Sorted by name.
    pub(crate) fn consumers_of(&self, tier: &Name) -> impl Iterator<Item = (&Name, &Consumer)> {
        let from_first = self.consumers.range((tier.clone(), Name::default())..);
        from_first.take_while(move |((of, _), _)| of == tier).map(|((_, name), consumer)| (name, consumer))
    }
}
