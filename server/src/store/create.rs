//! Filling a new data directory, as a restore does.

use ddlgate_core::ChangeSet;
use ddlgate_migrations::Upgrades;

use super::{Error, PART_BYTES, Path, Record, Store, directory::Directory};

impl Store {
    /// Refuses a directory that holds anything, except what an earlier attempt left. No server starts on that.
    pub fn create(path: &Path, records: impl Iterator<Item = Record>) -> Result<(), Error> {
        let mut store = Self::open_in(Directory::open_to_fill(path)?, Upgrades::RELEASED)?;
        let mut changes = ChangeSet::default();
        for (key, value) in records {
            changes.push(&key, Some(&value));
            if changes.as_bytes().len() >= PART_BYTES {
                store.commit(&std::mem::take(&mut changes))?;
            }
        }
        store.commit(&changes)?;
        store.records.read(|_| Ok(store.records.directory.declare_whole()?))
    }
}
