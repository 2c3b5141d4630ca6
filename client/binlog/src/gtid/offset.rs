//! Offsets in the files of a MySQL that has no GTIDs. They mean nothing on any other server.

use std::{fmt, str::FromStr};

use ddlgate_change::source_position::BinlogOffset;

use super::{GtidPosition, InvalidGtid, intern};

/// A file begins with a magic number of this length.
const FIRST_OFFSET: u32 = 4;
const NAME_BYTES: usize = 255;

/// Files go by their number, since `bin.1000000` follows `bin.999999`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileOffset {
    stem: &'static str,
    /// The number at the end of the file's name.
    pub file: u32,
    /// The count of bytes before this place in the file.
    pub offset: u32,
}

impl FileOffset {
    /// The place of the first event in the file of this name.
    pub fn beginning_of(name: &str) -> Result<Self, InvalidGtid> {
        let (stem, digits) = name.rsplit_once('.').ok_or(InvalidGtid::Malformed)?;
        let is_a_name = (1..=NAME_BYTES).contains(&stem.len()) && !stem.contains(|c: char| c.is_control() || c == '/');
        let file = digits.parse().ok().filter(|_| is_a_name && !digits.starts_with('+'));
        Ok(Self { file: file.ok_or(InvalidGtid::Malformed)?, stem: intern(stem), offset: FIRST_OFFSET })
    }

    pub(crate) fn beginning_of_file_at(self, position: u64) -> Self {
        Self { file: (position >> 32) as u32, offset: FIRST_OFFSET, ..self }
    }

    /// The beginning of the file before this one.
    pub fn previous_file(self) -> Option<Self> {
        Some(Self { file: self.file.checked_sub(1)?, offset: FIRST_OFFSET, ..self })
    }

    /// Another place in the same file.
    pub fn at(self, offset: u32) -> Self {
        Self { offset, ..self }
    }

    /// The position in the feed.
    pub fn position(self) -> u64 {
        u64::from(self.file) << 32 | u64::from(self.offset)
    }

    /// The name of the file, as the server lists it.
    pub fn file_name(self) -> String {
        format!("{}.{:06}", self.stem, self.file)
    }
}

impl TryFrom<&BinlogOffset> for FileOffset {
    type Error = InvalidGtid;

    fn try_from(BinlogOffset { file, offset }: &BinlogOffset) -> Result<Self, InvalidGtid> {
        if *offset < FIRST_OFFSET { Err(InvalidGtid::Malformed) } else { Ok(Self::beginning_of(file)?.at(*offset)) }
    }
}

impl FromStr for FileOffset {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        text.parse::<GtidPosition>()?.as_offset().ok_or(InvalidGtid::Malformed)
    }
}

impl fmt::Display for FileOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file_name(), self.offset)
    }
}
