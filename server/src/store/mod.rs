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
mod marker;
mod page;
#[cfg(test)]
pub mod tests;
mod upgrade;
#[cfg(test)]
mod upgrade_tests;
mod watchdog;

use std::{path::Path, sync::Arc};

use ddlgate_core::ChangeSet;
use ddlgate_migrations::Upgrades;

use self::{
    checkpoint::Checkpointer,
    database::Summary,
    directory::Directory,
    journal::Journal,
    marker::{Marker, Noted},
};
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

/// An open data directory. The commit thread owns it and calls [`Store::write`] for each group. Other threads read
/// through `records`.
pub struct Store {
    journal: Journal,
    marker: Marker,
    is_staging: bool,
    has_failed: bool,
    _checkpointer: Checkpointer,
    pub records: Arc<Records>,
}

impl Store {
    /// Opens or creates a data directory.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with(path, Upgrades::RELEASED)
    }

    fn open_with(path: &Path, upgrades: Upgrades) -> Result<Self, Error> {
        tracing::debug!("opening the data directory");
        let store = Self::open_in(Directory::open(path)?, upgrades)?;
        if store.records.directory.is_new {
            store.records.directory.declare_whole()?;
        }
        tracing::debug!("the data directory is open");
        Ok(store)
    }

    fn open_in(directory: Directory, upgrades: Upgrades) -> Result<Self, Error> {
        let noted = Marker::read(directory.path())?;
        let database = Database::open(&directory)?;
        upgrade::read_format(&database, upgrades)?;
        let summary = database.summary;
        let groups = Journal::read(&directory, summary.store, summary.frames)?;
        let frames = summary.frames + groups.len() as u64;
        ensure_nothing_lost(noted, summary, frames)?;
        if noted.is_none() && !directory.is_new {
            tracing::warn!("the file {:?} is gone, so nothing can show that the last commits are there", marker::FILE);
        }

        let records = Records::recover(directory, database, groups, frames);
        records.read(|_| Ok(()))?;
        let journal = Journal::begin(records.directory.path(), summary.store, frames)?;
        let marker = Marker::write(records.directory.path(), Noted { store: summary.store, commits: frames })?;
        records.directory.sync_all()?;
        let _checkpointer = Checkpointer::start(records.clone())?;
        let mut store = Self { journal, marker, is_staging: false, has_failed: false, _checkpointer, records };
        store.upgrade(upgrades)?;
        Ok(store)
    }

    /// Returns once the group would survive a power cut. No key may be the beginning of another. After an error every
    /// write fails.
    pub fn write(&mut self, group: Group) -> Result<(), Error> {
        // On the disk it would fail every start.
        assert!(self.is_staging || !group.continues(), "a part of a change set came without its first");
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(Error::after_failure());
        }
        let was_staging = self.is_staging;
        self.is_staging = group.leaves_unfinished(was_staging);
        // The parts of a change set stay in one file, which a start then reads from the first of them.
        if !was_staging {
            self.turn_if_due();
        }
        if self.is_staging && !was_staging {
            tracing::debug!("staging a change set");
        }
        self.journal.append(&group)?;
        if was_staging && !self.is_staging {
            tracing::debug!("the change set is staged");
        }
        self.marker.note(self.journal.frames)?;
        self.records.add(group, self.is_staging);
        self.has_failed = false;
        Ok(())
    }

    /// Writes one change set of any size, all or none.
    pub fn commit(&mut self, changes: &ChangeSet) -> Result<(), Error> {
        Group::split(changes, PART_BYTES).try_for_each(|group| self.write(group))
    }

    /// Leaves the next start nothing to replay.
    pub fn close(self) -> Result<(), Error> {
        self.marker.sync()?;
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

/// sled's files may be older than they were, as long as the journal makes up for it.
fn ensure_nothing_lost(noted: Option<Noted>, summary: Summary, frames: u64) -> Result<(), Error> {
    if noted.is_some_and(|noted| noted.store != summary.store) {
        return Err(Error::Damaged("its files come from different data directories".into()));
    }
    let held = noted.map_or(0, |noted| noted.commits).max(summary.frames_begun);
    if frames < held { Err(Error::Lost(format!("it held {held} commits, and now holds {frames}"))) } else { Ok(()) }
}
