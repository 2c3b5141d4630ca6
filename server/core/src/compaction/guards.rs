//! Refusing what compaction may have made it impossible to answer.

use std::sync::Arc;

use crate::{
    Error, Key, Name, Position, TableName,
    claims::Object,
    state::{FileLane, Imported, State, Version},
};

impl State {
    pub(crate) fn compacted(&self, field: impl Into<String>, position: Position) -> Error {
        Error::Compacted { field: field.into(), position, through: self.horizon() }
    }

    /// For a statement. Zero is before everything, and so never gone.
    pub(crate) fn ensure_event_kept(&self, field: &str, position: Position) -> Result<(), Error> {
        let is_gone = Position::ZERO < position && position <= self.horizon();
        if is_gone { Err(self.compacted(field, position)) } else { Ok(()) }
    }

    /// For the state after a position.
    pub(crate) fn ensure_state_kept(&self, field: &str, position: Position) -> Result<(), Error> {
        if position < self.horizon() { Err(self.compacted(field, position)) } else { Ok(()) }
    }

    /// Below the horizon only the version that still held there is kept.
    pub(crate) fn ensure_schema_kept(&self, name: &TableName, position: Position) -> Result<(), Error> {
        match self.version_at(name, self.horizon()) {
            Some((since, Version::Table(_))) if since <= position => Ok(()),
            _ => self.ensure_state_kept("position", position),
        }
    }

    /// The key's position, if what would judge it is gone. Every tier is past such a key.
    pub(crate) fn compacted_position(&self, tier: &Name, key: &Key) -> Option<Position> {
        let horizon = self.horizon();
        match *key {
            Key::Ddl(id) => (id.position <= horizon).then_some(id.position),
            Key::AlterStart(at) | Key::AlterAbort(at) => {
                (at <= horizon && !self.alters.contains_key(&at)).then_some(at)
            }
            Key::File(ref file) if file.version < horizon => {
                let key = (self.file_lane(tier, file), file.sequence);
                (!self.pending_files.contains_key(&key) && self.is_lane_compacted(&key.0)).then_some(file.version)
            }
            Key::File(_) | Key::Rows(_) => None,
        }
    }

    /// Rows that look stale may have been applied to a table that is forgotten.
    pub(crate) fn may_have_forgotten_rows_at(&self, position: Position) -> bool {
        position <= self.header().compaction.forgotten_through
    }

    /// Whether a compacted DDL ended the lane's version, or may have.
    pub(crate) fn is_lane_compacted(&self, lane: &FileLane) -> bool {
        let last_change = self.last_changes.get(&Object::Table(lane.table.clone()));
        last_change.is_some_and(|last| last.position > lane.version)
            || (lane.version < self.header().compaction.forgotten_through && !self.outlives_horizon(lane))
    }

    /// The signs that the table was not among those that are forgotten.
    fn outlives_horizon(&self, lane: &FileLane) -> bool {
        let (table, horizon) = (&lane.table, self.horizon());
        let is_imported = |at| self.imports.contains_key(&(at, Imported::Table(table.clone())));
        let first = Arc::new(FileLane { lane: Name::default(), ..lane.clone() });
        let next_applied = self.applied_files.range((first, 0)..).next().map(|((next, _), _)| next);
        match self.version_at(table, horizon) {
            Some((_, version)) => version.exists(),
            None => {
                self.next_version(table, horizon).is_some_and(is_imported)
                    || next_applied.is_some_and(|next| {
                        (&next.tier, &next.table, next.version) == (&lane.tier, table, lane.version)
                    })
            }
        }
    }
}
