//! Two files that take turns in holding the groups that sled does not hold yet.
//!
//! A frame begins at a multiple of 32 bytes, with the store's id, the frame's number, a length and a checksum. Then
//! comes a group. No client knows the id, so nothing else can pass for a frame, and a start finds each frame on its
//! own: damage shows as a gap in the numbers, and not as the journal's end.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use rustix::fs::{Advice, fadvise};
use uuid::Uuid;

use super::{Error, Group, directory::Directory};

pub const FILES: [&str; 2] = ["journal.0", "journal.1"];
/// A file is filled with zeros ahead of its frames, so that a sync has no size or extent to commit.
pub const TURN_BYTES: u64 = 4 << 20;
const GROWTH_BYTES: u64 = 1 << 20;
/// Linux caches a file in pieces as large as the writes or the read-ahead that brought it in, and each append and sync
/// walks all blocks of its piece. So the zeros are written by pages, and nothing is read ahead.
const PAGE_BYTES: usize = 4 << 10;
const HEADER_BYTES: usize = 32;

/// The write-ahead log. When [`Journal::append`] returns, the group survives a power cut.
pub struct Journal {
    store: Uuid,
    current: JournalFile,
    other: JournalFile,
    /// The number of the last frame. The first is 1.
    pub frames: u64,
    /// The number of the last frame in the other file.
    pub frames_before_turn: u64,
}

struct JournalFile {
    file: File,
    allocated: u64,
    /// In this turn.
    written: u64,
}

impl Journal {
    /// The groups after frame `stored`.
    pub fn read(directory: &Directory, store: Uuid, stored: u64) -> Result<Vec<Group>, Error> {
        let mut frames = Vec::new();
        for name in FILES.iter().filter(|_| !directory.is_new) {
            let bytes = read_by_pages(&directory.path().join(name))?;
            if (bytes.len() as u64) < TURN_BYTES {
                return Err(Error::Lost(format!("the file {name:?} is cut short")));
            }
            let (rows, _) = bytes.as_chunks::<HEADER_BYTES>();
            let starts = (0..).step_by(HEADER_BYTES).zip(rows).filter(|(_, row)| row.starts_with(store.as_bytes()));
            frames.extend(starts.filter_map(|(start, _)| frame_after(stored, &bytes[start + size_of::<Uuid>()..])));
        }
        frames.sort_by_key(|(number, _)| *number);
        if let Some((missing, _)) = (stored + 1..).zip(&frames).find(|(expected, (number, _))| expected != number) {
            return Err(Error::Lost(format!("it lacks commit {missing}, and has later ones")));
        }
        Ok(frames.into_iter().map(|(_, group)| group).collect())
    }

    /// Overwrites both files from now on, so sled must hold all through `frames`.
    pub fn begin(directory: &Path, store: Uuid, frames: u64) -> io::Result<Self> {
        let [current, other] = FILES.map(|name| JournalFile::open(&directory.join(name)));
        Ok(Self { store, current: current?, other: other?, frames, frames_before_turn: frames })
    }

    pub fn append(&mut self, group: &Group) -> io::Result<()> {
        self.frames += 1;
        let (number, group) = (self.frames.to_le_bytes(), group.as_bytes());
        let length = u32::try_from(group.len()).expect("a large change set goes in parts").to_le_bytes();
        let checksum = checksum([&number, &length, group]).to_le_bytes();
        self.current.append(&[self.store.as_bytes(), &number[..], &length, &checksum, group].concat())
    }

    /// Of this turn.
    pub fn written_bytes(&self) -> u64 {
        self.current.written
    }

    /// Overwrites the other file from now on, so sled must hold all through `frames_before_turn`.
    pub fn turn(&mut self) {
        std::mem::swap(&mut self.current, &mut self.other);
        (self.current.written, self.frames_before_turn) = (0, self.frames);
    }
}

impl JournalFile {
    fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        let length = file.metadata()?.len();
        // One large change set would otherwise cost its room for good, and its reading at every start.
        if length > TURN_BYTES {
            file.set_len(TURN_BYTES)?;
        }
        let mut opened = Self { file, allocated: length.min(TURN_BYTES), written: 0 };
        opened.allocate(TURN_BYTES)?;
        Ok(opened)
    }

    fn allocate(&mut self, bytes: u64) -> io::Result<()> {
        while self.allocated < bytes.next_multiple_of(GROWTH_BYTES) {
            self.file.write_all_at(&[0; PAGE_BYTES], self.allocated)?;
            self.allocated += PAGE_BYTES as u64;
        }
        Ok(())
    }

    fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let end = self.written + frame.len().next_multiple_of(HEADER_BYTES) as u64;
        self.allocate(end)?;
        self.file.write_all_at(frame, self.written)?;
        self.written = end;
        self.file.sync_data()
    }
}

fn read_by_pages(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    // It is only a hint.
    let _ = fadvise(&file, 0, None, Advice::Random);
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Takes what follows the store's id. `None` for a frame that is torn, or not after `stored`.
fn frame_after(stored: u64, bytes: &[u8]) -> Option<(u64, Group)> {
    let (number, rest) = bytes.split_first_chunk().filter(|(number, _)| u64::from_le_bytes(**number) > stored)?;
    let (length, rest) = rest.split_first_chunk()?;
    let (expected, rest) = rest.split_first_chunk()?;
    let group = rest.get(..u32::from_le_bytes(*length) as usize)?;
    if checksum([number, length, group]) != u32::from_le_bytes(*expected) {
        return None;
    }
    Some((u64::from_le_bytes(*number), Group::from_bytes(group.to_vec())?))
}

fn checksum(fields: [&[u8]; 3]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    fields.into_iter().for_each(|field| hasher.update(field));
    hasher.finalize()
}
