//! The records in sled.
//!
//! sled's `flush()` commits neither the file's size nor the drive's cache, and values past a quarter of a segment
//! go to files that it never syncs. So: one writer, one tree, one batch at a time, large segments, small values,
//! and an `fdatasync` of our own after every flush.
//!
//! A record's first chunk is in a page, after a byte that says whether another follows. A page is under `r/` and its
//! last key. Further chunks are under `c/`, the key and their number.
//!
//! sled skips what is damaged in its log, and opens with the rest. So each batch also stores the sum of all entries'
//! checksums, and a start adds them up again.

use std::{
    borrow::Cow,
    fs::{self, File, OpenOptions},
    io,
    ops::RangeInclusive,
    path::PathBuf,
};

use ddlgate_core::Change;
use sled::IVec;
use uuid::Uuid;

use super::{
    Error, OWN_KEYS,
    directory::Directory,
    page::{Cursor, Page},
    watchdog::Watchdog,
};

pub const LOG_FILE: &str = "db";

/// The size of one sled batch, which sled holds in memory until it is whole.
const BATCH_BYTES: usize = 1 << 20;
/// Of the changes that go into one page at once. All that becomes of a page must be in one batch.
const MERGE_BYTES: usize = 256 << 10;
/// Cannot change once a directory exists.
const SEGMENT_BYTES: usize = 4 << 20;
const CACHE_BYTES: u64 = 16 << 20;
/// sled logs up to a whole leaf of about 17 entries as one message.
const CHUNK_BYTES: usize = 16 << 10;
/// About what sled adds to each entry in its log.
const ENTRY_OVERHEAD_BYTES: usize = 32;

const PAGES: &[u8] = b"r/";
const FURTHER_CHUNKS: &[u8] = b"c/";
const SUMMARY_KEY: &[u8] = b"summary";

/// The sled database, as a sorted map of records. It is reached through `Records::read`, which first brings it up to
/// date.
pub struct Database {
    pub path: PathBuf,
    pub(super) db: sled::Db,
    /// Our own handle to sled's log, for the sync that sled leaves out.
    log_file: File,
    /// The records that have more than one chunk. A batch that was cut off can leave gaps among those.
    chunk_counts: foldhash::HashMap<Vec<u8>, u32>,
    pub(super) summary: Summary,
    // After the database, which flushes as it is dropped.
    watchdog: Watchdog,
}

#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub store: Uuid,
    /// The journal's last frame that is stored whole.
    pub frames: u64,
    /// The last one of which anything may be stored.
    pub frames_begun: u64,
    checksum: u64,
}

#[derive(Default)]
struct Batch {
    writes: sled::Batch,
    bytes: usize,
}

impl Database {
    pub(super) fn open(directory: &Directory) -> Result<Self, Error> {
        remove_unfinished_snapshots(directory)?;
        // Before sled writes anything, since a sync reports only the failures since its handle was opened.
        let log_file =
            OpenOptions::new().write(true).create(true).truncate(false).open(directory.path().join(LOG_FILE))?;
        let config = sled::Config::new().path(directory.path()).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES);
        // That thread moves pages, and can reuse their old place before the new one is synced. Batches move them too.
        let config = config.flush_every_ms(None);
        let watchdog = Watchdog::start(config.clone())?;
        let summary = Summary { store: Uuid::new_v4(), frames: 0, frames_begun: 0, checksum: 0 };
        let (path, db) = (directory.path().into(), config.open()?);
        let mut database = Self { path, db, log_file, chunk_counts: Default::default(), summary, watchdog };
        if !directory.is_new {
            database.load_and_verify()?;
        }
        Ok(database)
    }

    fn load_and_verify(&mut self) -> Result<(), Error> {
        let (mut entries, mut summary, mut sum) = (self.db.iter(), None, 0u64);
        while let Some((entry_key, value)) = self.watchdog.limit(|| entries.next()).transpose()? {
            if entry_key == SUMMARY_KEY {
                summary = Summary::from_bytes(&value);
                continue;
            }
            sum = sum.wrapping_add(checksum(&entry_key, Some(&value)));
            if let Some((key, number)) = entry_key.strip_prefix(FURTHER_CHUNKS).and_then(<[u8]>::split_last_chunk) {
                self.chunk_counts.insert(key.to_vec(), u32::from_be_bytes(*number).saturating_add(1));
            }
        }
        self.summary = summary.ok_or_else(|| Error::Lost("sled's files hold nothing of ddlgate's".into()))?;
        match sum == self.summary.checksum {
            true => Ok(()),
            false => Err(Error::Damaged("the records in sled's files do not match their checksum".into())),
        }
    }

    /// Stores the last change of each key. Of `frames`, the first is then stored whole, and the others in part. If it
    /// is cut off, it can be run again on the same changes or on more.
    pub(super) fn store<'a>(
        &mut self,
        changes: impl Iterator<Item = Change<'a>>,
        frames: RangeInclusive<u64>,
    ) -> Result<(), Error> {
        self.summary.frames_begun = *frames.end();
        let latest: foldhash::HashMap<_, _> = changes.map(|change| (change.key, change.value)).collect();
        let mut latest: Vec<_> = latest.into_iter().map(|(key, value)| Change { key, value }).collect();
        latest.sort_unstable_by_key(|change| change.key);
        let (mut batch, mut rest) = (Batch::default(), &latest[..]);
        while let Some(first) = rest.first() {
            let page = self.pages_from(first.key).next().transpose()?;
            let is_in_page = |change: &Change| page.as_ref().is_none_or(|(key, _)| change.key <= &key[PAGES.len()..]);
            let mut bytes = 0;
            let fits = |change: &&Change| {
                let has_room = bytes < MERGE_BYTES;
                bytes += change.key.len() + change.value.map_or(0, |value| value.len().min(CHUNK_BYTES));
                has_room && is_in_page(change)
            };
            let (changes, later) = rest.split_at(rest.iter().take_while(fits).count());
            let page_is_needed_again = later.first().is_some_and(is_in_page);
            for change in changes {
                self.write_further_chunks(&mut batch, *change)?;
            }
            self.write_page(&mut batch, page, changes)?;
            if batch.bytes >= BATCH_BYTES || (page_is_needed_again && batch.bytes > 0) {
                self.commit(std::mem::take(&mut batch))?;
            }
            rest = later;
        }
        self.summary.frames = *frames.start();
        self.commit(batch)
    }

    /// The first is the one in which the key belongs.
    fn pages_from(&self, key: &[u8]) -> impl Iterator<Item = sled::Result<(IVec, IVec)>> + use<> {
        let is_page =
            |entry: &sled::Result<(IVec, IVec)>| entry.as_ref().map_or(true, |(key, _)| key.starts_with(PAGES));
        self.db.range([PAGES, key].concat()..).take_while(is_page)
    }

    fn write_page(
        &mut self,
        batch: &mut Batch,
        mut old: Option<(IVec, IVec)>,
        changes: &[Change],
    ) -> Result<(), Error> {
        let first_chunks = changes.iter().map(|change| (change.key, change.value.and_then(|value| chunk(value, 0))));
        for page in Page::merge(old.as_ref().map_or(&[], |(_, bytes)| bytes), first_chunks)? {
            let key = [PAGES, &page.last_key].concat();
            let replaced = old.take_if(|(old_key, _)| *old_key == key);
            self.write(batch, &key, replaced.as_ref().map(|(_, bytes)| &bytes[..]), Some(page.bytes));
        }
        if let Some((key, bytes)) = old {
            self.write(batch, &key, Some(&bytes), None);
        }
        Ok(())
    }

    fn write_further_chunks(&mut self, batch: &mut Batch, Change { key, value }: Change) -> Result<(), Error> {
        let value = value.unwrap_or_default();
        let count = value.len().div_ceil(CHUNK_BYTES) as u32;
        for number in 1..count.max(self.chunk_counts.remove(key).unwrap_or(1)) {
            let entry_key = further_key(key, number);
            let old = self.db.get(&entry_key)?;
            self.write(batch, &entry_key, old.as_deref(), chunk(value, number));
            if batch.bytes >= BATCH_BYTES {
                self.commit(std::mem::take(batch))?;
            }
        }
        if count > 1 {
            self.chunk_counts.insert(key.to_vec(), count);
        }
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch, key: &[u8], old: Option<&[u8]>, value: Option<Vec<u8>>) {
        if old == value.as_deref() {
            return;
        }
        let (added, removed) = (checksum(key, value.as_deref()), checksum(key, old));
        self.summary.checksum = self.summary.checksum.wrapping_add(added).wrapping_sub(removed);
        batch.bytes += key.len() + value.as_ref().map_or(0, Vec::len) + ENTRY_OVERHEAD_BYTES;
        match value {
            Some(value) => batch.writes.insert(key, value),
            None => batch.writes.remove(key),
        }
    }

    fn commit(&mut self, mut batch: Batch) -> Result<(), Error> {
        batch.writes.insert(SUMMARY_KEY, self.summary.to_bytes());
        self.db.apply_batch(batch.writes)?;
        self.db.flush()?;
        Ok(self.log_file.sync_data()?)
    }

    /// Visits the records whose keys begin with `prefix`, in the order of their keys.
    pub fn scan(&self, prefix: &[u8], mut visit: impl FnMut(Change) -> Result<(), Error>) -> Result<(), Error> {
        for page in self.pages_from(prefix) {
            let (_, bytes) = page?;
            let mut cursor = Cursor::new(&bytes)?;
            while let Some((key, first_chunk)) = cursor.record() {
                if key.starts_with(prefix) {
                    visit(Change { key, value: Some(&self.whole_value(key, first_chunk)?) })?;
                } else if key > prefix {
                    return Ok(());
                }
                cursor.advance()?;
            }
        }
        Ok(())
    }

    fn whole_value<'a>(&self, key: &[u8], first_chunk: &'a [u8]) -> Result<Cow<'a, [u8]>, Error> {
        let (&first_flag, bytes) = first_chunk.split_first().ok_or_else(torn)?;
        let (mut value, mut more, mut number) = (Cow::Borrowed(bytes), first_flag, 0);
        while more != 0 {
            number += 1;
            let chunk = self.db.get(further_key(key, number))?.ok_or_else(torn)?;
            let (&flag, bytes) = chunk.split_first().ok_or_else(torn)?;
            value.to_mut().extend_from_slice(bytes);
            more = flag;
        }
        Ok(value)
    }

    /// Visits the key and the value of every feed's records.
    pub fn scan_feeds(&self, mut visit: impl FnMut(&[u8], &[u8])) -> Result<(), Error> {
        self.scan(&[], |Change { key, value }| {
            value.filter(|_| !key.starts_with(&[OWN_KEYS])).into_iter().for_each(|value| visit(key, value));
            Ok(())
        })
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let mut found = None;
        self.scan(key, |record| {
            found = record.value.filter(|_| record.key == key).map(Vec::from).or(found.take());
            Ok(())
        })?;
        Ok(found)
    }
}

impl Summary {
    fn to_bytes(self) -> Vec<u8> {
        let fields = (self.store.as_bytes(), self.frames, self.frames_begun, self.checksum);
        postcard::to_stdvec(&fields).expect("numbers can be encoded")
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (store, frames, frames_begun, checksum) = postcard::from_bytes(bytes).ok()?;
        Some(Self { store: Uuid::from_bytes(store), frames, frames_begun, checksum })
    }
}

/// `None` past the value's end. An empty value has one.
fn chunk(value: &[u8], number: u32) -> Option<Vec<u8>> {
    let rest = value.get(number as usize * CHUNK_BYTES..).filter(|rest| number == 0 || !rest.is_empty())?;
    Some([&[u8::from(rest.len() > CHUNK_BYTES)], &rest[..rest.len().min(CHUNK_BYTES)]].concat())
}

fn further_key(key: &[u8], number: u32) -> Vec<u8> {
    [FURTHER_CHUNKS, key, &number.to_be_bytes()].concat()
}

fn torn() -> Error {
    Error::Damaged("a part of a record is missing".into())
}

fn checksum(key: &[u8], value: Option<&[u8]>) -> u64 {
    let Some(value) = value else { return 0 };
    let mut hasher = crc32fast::Hasher::new();
    [&(key.len() as u64).to_le_bytes(), key, value].into_iter().for_each(|field| hasher.update(field));
    hasher.finalize().into()
}

pub(super) fn is_sleds(name: &str) -> bool {
    [LOG_FILE, "conf", "blobs"].contains(&name) || name.starts_with("snap.")
}

/// sled writes a snapshot at every start. It takes one that it never finished for its newest, and then gives up.
///
/// One that is whole stays: a power cut may have undone its renaming after sled had begun to rely on it.
fn remove_unfinished_snapshots(directory: &Directory) -> io::Result<()> {
    for path in directory.own_files()?.into_iter().filter(|path| path.extension() == Some("generating".as_ref())) {
        let bytes = fs::read(&path)?;
        // It ends with its length and its checksum.
        let is_whole = bytes.split_last_chunk::<12>().is_some_and(|(snapshot, end)| {
            !snapshot.is_empty() && end.ends_with(&crc32fast::hash(snapshot).to_le_bytes())
        });
        if !is_whole {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
