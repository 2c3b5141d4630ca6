//! Taking a data directory to the newest format. The format is a record, and so changes together with the others.

use ddlgate_core::{Change, ChangeSet};
use ddlgate_migrations::{Format, Stage, Upgrades};

use super::{Database, Error, OWN_KEYS, Store};

pub(super) const FORMAT_KEY: &[u8] = &[OWN_KEYS, b'f'];

impl Store {
    pub(super) fn upgrade(&mut self, upgrades: Upgrades) -> Result<(), Error> {
        match self.records.read(|database| read_format(database, upgrades))? {
            None => self.commit_stage(Stage { format: upgrades.newest(), changes: Vec::new() }),
            Some(format) if format == upgrades.newest() => Ok(()),
            Some(format) => {
                tracing::info!(from = %format, to = %upgrades.newest(), "upgrading the data directory");
                let records = self.records.read(feeds_records)?;
                upgrades.run(format, records, |stage| self.commit_stage(stage))?;
                tracing::info!("the data directory is upgraded");
                Ok(())
            }
        }
    }

    fn commit_stage(&mut self, Stage { format, changes }: Stage) -> Result<(), Error> {
        let mut changes: ChangeSet = changes.into_iter().map(|(key, value)| Change { key, value }).collect();
        changes.push(FORMAT_KEY, Some(&format.0.to_be_bytes()));
        self.commit(&changes)?;
        // An older release looks for the format in sled, before it reads a journal that it may not understand.
        self.records.read(|_| Ok(()))
    }
}

/// `None` in a new directory. Refuses a format that cannot be read.
pub(super) fn read_format(database: &Database, upgrades: Upgrades) -> Result<Option<Format>, Error> {
    let Some(bytes) = database.get(FORMAT_KEY)? else { return Ok(None) };
    let number = bytes.try_into().map_err(|_| Error::Damaged("its format is no number".into()))?;
    let format = Format(u32::from_be_bytes(number));
    upgrades.ensure_readable(format)?;
    Ok(Some(format))
}

pub(super) fn feeds_records(database: &Database) -> Result<ddlgate_migrations::Records, Error> {
    let mut records = ddlgate_migrations::Records::new();
    database.scan_feeds(|key, value| drop(records.insert(key.into(), value.into())))?;
    Ok(records)
}
