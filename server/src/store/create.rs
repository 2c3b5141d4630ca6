//! Filling a new data directory, as a restore does.

use ddlgate_core::Change;
use ddlgate_migrations::Upgrades;

use super::{BATCH_BYTES, Error, Path, Record, Store, directory::Directory};

impl Store {
    /// Refuses a directory that holds anything, except what an earlier attempt left. No server starts on that.
    pub fn create(path: &Path, records: impl Iterator<Item = Record>) -> Result<(), Error> {
        let (mut store, _) = Self::open_in(Directory::open_to_fill(path)?, Upgrades::RELEASED)?;
        let mut records = records.peekable();
        while records.peek().is_some() {
            let (mut changes, mut bytes) = (Vec::new(), 0);
            // Half, so that a batch seldom needs staging.
            while let Some((key, value)) = records.next_if(|_| bytes < BATCH_BYTES / 2) {
                bytes += super::Write::size_of(&key, Some(&value));
                changes.push(Change { key, value: Some(value) });
            }
            store.commit(changes)?;
        }
        Ok(store.directory.declare_filled()?)
    }
}
