//! Durable records in sled.
//!
//! sled's `flush()` commits neither the file's size nor the drive's cache, and values past a quarter of a segment
//! go to files that it never syncs. So: one writer, one tree, one batch at a time, large segments, small values,
//! and an `fdatasync` of our own after every flush.

mod chunks;
mod create;
mod directory;
mod staging;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod upgrade_tests;

use std::{ffi::OsString, fs::File, io, path::Path};

use ddlgate_core::Change;
use ddlgate_migrations::{Format, Stage, UnreadableFormat, Upgrades};

use self::{
    chunks::{Chunker, Write},
    directory::Directory,
};

/// The size of one sled batch. It stays well below a segment, which sled may reuse between two syncs.
pub const BATCH_BYTES: usize = 1 << 20;
/// Cannot change once a directory exists.
const SEGMENT_BYTES: usize = 4 << 20;
const CACHE_BYTES: u64 = 64 << 20;

const FORMAT_KEY: &[u8] = b"m/format";
/// Counts the commits, so that a store that went back in time shows.
const COMMIT_KEY: &[u8] = b"m/commit";

/// Each message continues "the data directory X".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is in use by another process; stop that one, or give --data-dir another directory")]
    InUse,
    #[error(transparent)]
    Format(#[from] UnreadableFormat),
    #[error(
        "has lost its contents: {0}; starting on it could release work twice, so restore a backup, \
         or remove the whole directory to begin anew"
    )]
    Lost(String),
    #[error("is damaged: {0}; restore a backup, or remove the whole directory to begin anew")]
    Damaged(String),
    #[error("already holds {0:?}, and a restore never overwrites anything; give --data-dir a new or empty directory")]
    NotEmpty(OsString),
    #[error("holds a restore that did not finish; run the restore again")]
    Unfilled,
    #[error("cannot be read or written: {0}; check the path, its permissions and the free space")]
    Io(#[from] io::Error),
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            // sled has no other way to say so.
            sled::Error::Io(error) if error.to_string().contains("could not acquire lock") => Self::InUse,
            sled::Error::Io(error) => Self::Io(error),
            sled::Error::Corruption { .. } => Self::Lost("sled cannot find data that it had written".into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// A key and its value.
pub type Record = (Vec<u8>, Vec<u8>);

pub struct Store {
    db: sled::Db,
    /// Our own handle to sled's log, for the sync that sled leaves out.
    log_file: File,
    chunker: Chunker,
    commits: u64,
    // Last, so that the lock outlives the database.
    directory: Directory,
}

impl Store {
    /// Opens or creates a data directory, and reads all of its records in the order of their keys.
    pub fn open(path: &Path) -> Result<(Self, Vec<Record>), Error> {
        Self::open_in(Directory::open(path)?, Upgrades::RELEASED)
    }

    fn open_in(directory: Directory, upgrades: Upgrades) -> Result<(Self, Vec<Record>), Error> {
        let config = sled::Config::new().path(directory.path());
        let db = config.segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES).open()?;
        upgrades.ensure_readable(read_format(&db)?.unwrap_or(upgrades.newest()))?;
        let commits = read_number(&db, COMMIT_KEY)?.unwrap_or(0);
        directory.ensure_nothing_lost(commits)?;

        let log_file = File::open(directory.sled_log())?;
        let mut store = Self { db, log_file, chunker: Chunker::default(), commits, directory };
        // What is staged may be a step of an upgrade, and so change the format.
        store.finish_staged()?;
        let format = read_format(&store.db)?.unwrap_or(upgrades.newest());
        upgrades.ensure_readable(format)?;
        let mut records = store.chunker.read_all(&store.db)?;
        // This also syncs whatever a killed process wrote and never synced, before any reply can show it.
        store.write_all(vec![write_of(format)])?;
        store.directory.sync_all()?;
        if format < upgrades.newest() {
            tracing::info!(from = %format, to = %upgrades.newest(), "upgrading the data directory");
            let upgraded = upgrades.run(format, records.into_iter().collect(), |stage| store.commit_stage(stage))?;
            records = upgraded.into_iter().collect();
        }
        Ok((store, records))
    }

    fn commit_stage(&mut self, Stage { format, changes }: Stage) -> Result<(), Error> {
        let changes = changes.into_iter().map(|(key, value)| Change { key: key.into(), value: value.map(Vec::from) });
        let mut writes = self.chunker.split(changes.collect());
        writes.push(write_of(format));
        self.write_all(writes)
    }

    /// Stores the changes, all or none, and returns once they would survive a power cut. No key may be the
    /// beginning of another. After an error the store must not be used again: sled's reads would show the failed write.
    pub fn commit(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        let writes = self.chunker.split(changes);
        self.write_all(writes)
    }

    fn write_all(&mut self, writes: Vec<Write>) -> Result<(), Error> {
        let bytes: usize = writes.iter().map(|write| Write::size_of(&write.key, write.value.as_deref())).sum();
        // A group is filled by the size of its changes, to which their chunks add a little.
        if bytes > BATCH_BYTES + BATCH_BYTES / 4 {
            self.stage(writes)?;
            self.seal_staged()?;
            return self.finish_staged();
        }
        let mut batch = sled::Batch::default();
        writes.into_iter().for_each(|write| write.add_to(&mut batch));
        self.commit_batch(batch)
    }

    fn commit_batch(&mut self, mut batch: sled::Batch) -> Result<(), Error> {
        self.commits += 1;
        batch.insert(COMMIT_KEY, &self.commits.to_be_bytes());
        self.db.apply_batch(batch)?;
        self.db.flush()?;
        self.log_file.sync_data()?;
        Ok(self.directory.note_commits(self.commits)?)
    }
}

/// About what the changes take in sled's log.
pub fn size_of_changes(changes: &[Change]) -> usize {
    changes.iter().map(|change| Write::size_of(&change.key, change.value.as_deref())).sum()
}

fn write_of(format: Format) -> Write {
    Write { key: FORMAT_KEY.into(), value: Some(u64::from(format.0).to_be_bytes().into()) }
}

fn read_format(db: &sled::Db) -> Result<Option<Format>, Error> {
    Ok(read_number(db, FORMAT_KEY)?.map(|format| Format(u32::try_from(format).unwrap_or(u32::MAX))))
}

fn read_number(db: &sled::Db, key: &[u8]) -> Result<Option<u64>, Error> {
    let damaged = |_| Error::Damaged(format!("the entry {} is no number", key.escape_ascii()));
    db.get(key)?.map(|value| value.as_ref().try_into().map(u64::from_be_bytes).map_err(damaged)).transpose()
}
