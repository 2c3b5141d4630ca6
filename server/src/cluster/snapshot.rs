//! A snapshot is a backup of the stored records. It passes through a file, so that a slow node holds no lock.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::PathBuf,
    sync::Arc,
};

use ddlgate_migrations::{Records, UnreadableFormat, Upgrades, backup};
use tokio::task::spawn_blocking;

use super::{
    disk::{self, Disk},
    types::Applied,
};
use crate::store::{Database, Error};

pub const PIECE_BYTES: usize = 256 << 10;

/// The data of a Raft snapshot, on the node that sends it or on the one that has received it.
pub enum Dump {
    /// Whatever this node has stored by the time that it is read.
    Of(Arc<Disk>),
    Received(Records),
}

impl Dump {
    /// The file has no name, and so goes when it is closed.
    pub async fn to_file(disk: &Disk) -> io::Result<(Applied, File)> {
        let dump = |database: &Database| {
            let applied = disk::get(database, disk::APPLIED)?.unwrap_or_default();
            let mut file = tempfile::tempfile_in(&database.path);
            let written = file.as_mut().map_or(Ok(Ok(())), |file| write_backup(database, file))?;
            Ok(written.and(file).map(|file| (applied, file)))
        };
        let (applied, mut file) = disk.read(dump).await?;
        file.rewind()?;
        Ok((applied, file))
    }

    pub async fn from_file(mut file: File) -> io::Result<Records> {
        let read = move || {
            file.rewind()?;
            let reader = backup::Reader::new(file).map_err(io::Error::other)?;
            let (format, records) = (reader.format, reader.records().map_err(io::Error::other)?);
            Upgrades::RELEASED.run::<UnreadableFormat>(format, records, |_| Ok(())).map_err(io::Error::other)
        };
        spawn_blocking(read).await?
    }

    pub async fn into_records(self) -> io::Result<Records> {
        match self {
            Self::Of(disk) => Self::from_file(Self::to_file(&disk).await?.1).await,
            Self::Received(records) => Ok(records),
        }
    }
}

/// Where a snapshot is received. The system's folder for such files may be small, or be memory.
#[derive(Clone)]
pub struct Spool(pub PathBuf);

impl Spool {
    pub fn file(&self) -> io::Result<File> {
        tempfile::tempfile_in(&self.0)
    }
}

/// The outer error is the store's, and the inner one the output's.
pub fn write_backup(database: &Database, output: &mut impl Write) -> Result<io::Result<()>, Error> {
    let (mut writer, mut written) = (backup::Writer::default(), Ok(()));
    database.scan_feeds(|key, value| {
        writer.add(key, Some(value));
        if writer.piece_bytes() >= PIECE_BYTES {
            let piece = writer.take_piece();
            written = std::mem::replace(&mut written, Ok(())).and_then(|()| output.write_all(&piece));
        }
    })?;
    Ok(written.and_then(|()| output.write_all(&writer.finish())))
}
