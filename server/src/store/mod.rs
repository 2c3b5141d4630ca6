//! Durable records: sled, and a journal in front of it.
//!
//! A commit that is safe in sled takes three waits for the disk and an insert for each record. So a commit is one synced
//! append to the journal, and checkpoints move the records into sled.

mod checkpoint;
mod create;
mod database;
mod directory;
mod error;
mod group;
mod journal;
#[cfg(test)]
mod tests;
mod upgrade;
#[cfg(test)]
mod upgrade_tests;

use std::{path::Path, sync::Arc};

use ddlgate_core::ChangeSet;
use ddlgate_migrations::Upgrades;

use self::{checkpoint::Checkpointer, directory::Directory, journal::Journal};
pub use self::{
    checkpoint::Records,
    database::Database,
    error::{Error, stop_for},
    group::{Assembler, Group, Part},
};

/// A larger change set is staged in parts of this size, and other groups can go between them.
pub const PART_BYTES: usize = 256 << 10;
/// A journal file grows to this while sled is busy with the other. Then writes wait.
const LONGEST_TURN_BYTES: u64 = 32 << 20;
/// Begins the keys that belong to no feed, since a feed's begin with the length of its name.
pub const OWN_KEYS: u8 = 0;

/// A key and its value.
pub type Record = (Vec<u8>, Vec<u8>);

pub struct Store {
    journal: Journal,
    is_staging: bool,
    _checkpointer: Checkpointer,
    pub records: Arc<Records>,
}

impl Store {
    /// Opens or creates a data directory.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_in(Directory::open(path)?, Upgrades::RELEASED)
    }

    fn open_in(directory: Directory, upgrades: Upgrades) -> Result<Self, Error> {
        let database = Database::open(&directory)?;
        upgrade::read_format(&database, upgrades)?;
        let (journal, groups) = Journal::open(directory.path(), database.frames)?;
        directory.ensure_nothing_lost(journal.frames, database.batches)?;
        // A killed process may have written what it never synced, and no reply may show that before it is.
        directory.sync_all()?;
        let records = Records::recover(directory, database, groups, journal.frames);
        records.read(|_| Ok(()))?;
        let _checkpointer = Checkpointer::start(records.clone())?;
        let mut store = Self { journal, is_staging: false, _checkpointer, records };
        store.upgrade(upgrades)?;
        Ok(store)
    }

    /// Returns once the group would survive a power cut. No key may be the beginning of another. After an error the
    /// store must not be used again.
    pub fn write(&mut self, group: Group) -> Result<(), Error> {
        // The parts of a change set stay in one file, which a start then reads from the first of them.
        if !self.is_staging {
            self.turn_if_due();
        }
        self.journal.append(&group)?;
        self.records.directory.note_commits(self.journal.frames)?;
        self.is_staging = group.leaves_unfinished(self.is_staging);
        self.records.add(group, (!self.is_staging).then_some(self.journal.frames));
        Ok(())
    }

    /// Writes one change set of any size, all or none.
    pub fn commit(&mut self, changes: &ChangeSet) -> Result<(), Error> {
        Group::split(changes, PART_BYTES).try_for_each(|group| self.write(group))
    }

    /// Leaves the next start nothing to replay.
    pub fn close(self) -> Result<(), Error> {
        self.records.read(|_| Ok(()))
    }

    fn turn_if_due(&mut self) {
        let (written, other_file) = (self.journal.written_bytes(), self.journal.frames_before_turn);
        // A little early, so that the file seldom has to grow.
        let is_full = written + PART_BYTES as u64 >= journal::TURN_BYTES;
        if is_full && (self.records.holds(other_file) || written >= LONGEST_TURN_BYTES) {
            self.records.wait_until_it_holds(other_file);
            self.journal.turn();
            self.records.begin_checkpoint();
        }
    }
}
