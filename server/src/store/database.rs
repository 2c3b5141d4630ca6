//! The records in sled.
//!
//! sled's `flush()` commits neither the file's size nor the drive's cache, and values past a quarter of a segment
//! go to files that it never syncs. So: one writer, one tree, one batch at a time, large segments, small values,
//! and an `fdatasync` of our own after every flush.
//!
//! A record's first chunk is under `r/` and its key, after a byte that says whether another follows. Further chunks are
//! under `c/`, the key and their number.

use std::{collections::HashMap, fs::File};

use ddlgate_core::{Change, ChangeSet};

use super::{Error, directory::Directory};

/// The size of one sled batch. It stays well below a segment, which sled may reuse between two syncs.
const BATCH_BYTES: usize = 1 << 20;
/// Cannot change once a directory exists.
const SEGMENT_BYTES: usize = 4 << 20;
const CACHE_BYTES: u64 = 16 << 20;
/// sled logs up to a whole leaf of about 17 entries as one message.
const CHUNK_BYTES: usize = 16 << 10;
/// About what sled adds to each entry in its log.
const ENTRY_OVERHEAD_BYTES: usize = 32;

const FIRST_CHUNKS: &[u8] = b"r/";
const FURTHER_CHUNKS: &[u8] = b"c/";
/// The journal's last frame that is stored whole.
const FRAMES_KEY: &[u8] = b"m/frames";
/// Counts the batches, so that a database that went back in time shows.
const BATCHES_KEY: &[u8] = b"m/batches";

pub struct Database {
    pub(super) db: sled::Db,
    /// Our own handle to sled's log, for the sync that sled leaves out.
    log_file: File,
    /// The records that have more than one chunk, so that replacing one needs no read.
    chunk_counts: HashMap<Vec<u8>, u32>,
    pub frames: u64,
    pub batches: u64,
}

#[derive(Default)]
struct Batch {
    writes: sled::Batch,
    bytes: usize,
}

impl Database {
    pub fn open(directory: &Directory) -> Result<Self, Error> {
        let config = sled::Config::new().path(directory.path());
        let db = config.segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES).open()?;
        let mut chunk_counts = HashMap::new();
        for entry_key in db.scan_prefix(FURTHER_CHUNKS).keys() {
            let entry_key = entry_key?;
            let (key, number) = entry_key[FURTHER_CHUNKS.len()..].split_last_chunk().ok_or_else(torn)?;
            chunk_counts.insert(key.to_vec(), u32::from_be_bytes(*number).saturating_add(1));
        }
        let (frames, batches) = (read_number(&db, FRAMES_KEY)?, read_number(&db, BATCHES_KEY)?);
        Ok(Self { log_file: File::open(directory.sled_log())?, db, chunk_counts, frames, batches })
    }

    /// Stores the last change of each key, and then that `frames` frames are stored. If it is cut off, it can be run
    /// again on the same changes or on more.
    pub fn store(&mut self, changes: &ChangeSet, frames: u64) -> Result<(), Error> {
        let latest: HashMap<_, _> = changes.iter().map(|change| (change.key, change.value)).collect();
        let mut latest: Vec<_> = latest.into_iter().collect();
        latest.sort_unstable_by_key(|(key, _)| *key);
        let mut batch = Batch::default();
        for (key, value) in latest {
            let mut chunks = value.unwrap_or_default().chunks(CHUNK_BYTES);
            let (first, count) = (chunks.next().unwrap_or_default(), 1 + chunks.len() as u32);
            let first = value.map(|_| [&[u8::from(count > 1)], first].concat());
            self.write(&mut batch, [FIRST_CHUNKS, key].concat(), first)?;
            for number in 1..count.max(self.chunk_counts.remove(key).unwrap_or(1)) {
                let chunk = chunks.next().map(|chunk| [&[u8::from(number + 1 < count)], chunk].concat());
                self.write(&mut batch, further_key(key, number), chunk)?;
            }
            if count > 1 {
                self.chunk_counts.insert(key.to_vec(), count);
            }
        }
        batch.writes.insert(FRAMES_KEY, &frames.to_be_bytes());
        self.commit(batch)?;
        self.frames = frames;
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<(), Error> {
        batch.bytes += key.len() + value.as_ref().map_or(0, Vec::len) + ENTRY_OVERHEAD_BYTES;
        match value {
            Some(value) => batch.writes.insert(key, value),
            None => batch.writes.remove(key),
        }
        if batch.bytes >= BATCH_BYTES { self.commit(std::mem::take(batch)) } else { Ok(()) }
    }

    fn commit(&mut self, mut batch: Batch) -> Result<(), Error> {
        self.batches += 1;
        batch.writes.insert(BATCHES_KEY, &self.batches.to_be_bytes());
        self.db.apply_batch(batch.writes)?;
        self.db.flush()?;
        Ok(self.log_file.sync_data()?)
    }

    /// Visits the records whose keys begin with `prefix`, in the order of their keys.
    pub fn scan(&self, prefix: &[u8], mut visit: impl FnMut(Change) -> Result<(), Error>) -> Result<(), Error> {
        let mut value = Vec::new();
        for entry in self.db.scan_prefix([FIRST_CHUNKS, prefix].concat()) {
            let (entry_key, mut chunk) = entry?;
            let key = &entry_key[FIRST_CHUNKS.len()..];
            value.clear();
            for number in 1.. {
                let (&more, bytes) = chunk.split_first().ok_or_else(torn)?;
                value.extend_from_slice(bytes);
                if more == 0 {
                    break;
                }
                chunk = self.db.get(further_key(key, number))?.ok_or_else(torn)?;
            }
            visit(Change { key, value: Some(&value) })?;
        }
        Ok(())
    }

    /// No key is the beginning of another.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let mut found = None;
        self.scan(key, |record| {
            found = record.value.map(Vec::from);
            Ok(())
        })?;
        Ok(found)
    }
}

fn further_key(key: &[u8], number: u32) -> Vec<u8> {
    [FURTHER_CHUNKS, key, &number.to_be_bytes()].concat()
}

fn torn() -> Error {
    Error::Damaged("a part of a record is missing".into())
}

fn read_number(db: &sled::Db, key: &[u8]) -> Result<u64, Error> {
    let damaged = |_| Error::Damaged(format!("the entry {} is no number", key.escape_ascii()));
    db.get(key)?.map_or(Ok(0), |value| value.as_ref().try_into().map(u64::from_be_bytes).map_err(damaged))
}
