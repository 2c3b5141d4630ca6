//! Two files that take turns in holding the groups that sled does not hold yet.
//!
//! A file begins with a random salt, and then come frames: a checksum, the length and the number of the frame, and a
//! group. The checksum covers the salt, so nothing that an earlier turn left in the file can pass for a frame.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use super::{Error, Group};

pub const FILES: [&str; 2] = ["journal.0", "journal.1"];
/// A file is filled with zeros ahead of its frames, so that a sync has no size or extent to commit.
pub const TURN_BYTES: u64 = 4 << 20;
const GROWTH_BYTES: u64 = 1 << 20;
const SALT_BYTES: usize = 8;
const HEADER_BYTES: usize = 16;

pub struct Journal {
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
    /// Zero until the turn's first frame.
    written: u64,
    salt: [u8; SALT_BYTES],
}

impl Journal {
    /// Gives the groups after frame `stored`. They must be stored before anything is appended.
    pub fn open(directory: &Path, stored: u64) -> Result<(Self, Vec<Group>), Error> {
        let mut frames = Vec::new();
        let [current, other] = FILES.map(|name| JournalFile::open(&directory.join(name), &mut frames));
        let (current, other) = (current?, other?);
        frames.retain(|(number, _)| *number > stored);
        frames.sort_by_key(|(number, _)| *number);
        if let Some((missing, _)) = (stored + 1..).zip(&frames).find(|(expected, (number, _))| expected != number) {
            return Err(Error::Lost(format!("its journal lacks commit {missing}")));
        }
        let last = stored + frames.len() as u64;
        let journal = Self { current, other, frames: last, frames_before_turn: last };
        Ok((journal, frames.into_iter().map(|(_, group)| group).collect()))
    }

    pub fn append(&mut self, group: &Group) -> io::Result<()> {
        self.frames += 1;
        self.current.append(self.frames, group.as_bytes())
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
    fn open(path: &Path, frames: &mut Vec<(u64, Group)>) -> io::Result<Self> {
        let mut file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        if let Some((salt, mut rest)) = bytes.split_first_chunk() {
            frames.extend(std::iter::from_fn(|| take_frame(salt, &mut rest)));
        }
        let mut opened = Self { file, allocated: bytes.len() as u64, written: 0, salt: Default::default() };
        opened.allocate(TURN_BYTES)?;
        Ok(opened)
    }

    fn allocate(&mut self, bytes: u64) -> io::Result<()> {
        while self.allocated < bytes {
            self.file.write_all_at(&vec![0; GROWTH_BYTES as usize], self.allocated)?;
            self.allocated += GROWTH_BYTES;
        }
        Ok(())
    }

    fn append(&mut self, number: u64, group: &[u8]) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(SALT_BYTES + HEADER_BYTES + group.len());
        if self.written == 0 {
            self.salt = uuid::Uuid::new_v4().as_u64_pair().1.to_le_bytes();
            bytes.extend(self.salt);
        }
        let length = u32::try_from(group.len()).expect("a large change set goes in parts").to_le_bytes();
        let number = number.to_le_bytes();
        for field in [&checksum([&self.salt, &length, &number, group]).to_le_bytes()[..], &length, &number, group] {
            bytes.extend_from_slice(field);
        }
        let end = self.written + bytes.len() as u64;
        self.allocate(end)?;
        self.file.write_all_at(&bytes, self.written)?;
        self.written = end;
        self.file.sync_data()
    }
}

fn take_frame(salt: &[u8; SALT_BYTES], bytes: &mut &[u8]) -> Option<(u64, Group)> {
    let (expected, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (number, rest) = rest.split_first_chunk()?;
    let (group, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    if checksum([salt, length, number, group]) != u32::from_le_bytes(*expected) {
        return None;
    }
    *bytes = rest;
    Some((u64::from_le_bytes(*number), Group::from_bytes(group.to_vec())?))
}

fn checksum(fields: [&[u8]; 4]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    fields.into_iter().for_each(|field| hasher.update(field));
    hasher.finalize()
}
