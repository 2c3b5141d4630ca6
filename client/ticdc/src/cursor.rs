//! Places in a lane.

/// The lane's last file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct End {
    /// Its number.
    pub file: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// The place of a record in a lane.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The file's number.
    pub file: u64,
    /// The count of bytes before it in that file.
    pub offset: u64,
    /// The line breaks before it.
    pub(crate) lines: u64,
    /// The file's size when this was noted. With another size the offset is void.
    pub size: u64,
    /// No record from here to the end of the file has a lower commit-ts.
    pub(crate) at_least: u64,
}

impl Cursor {
    /// The place of a file's first record.
    pub fn start_of(file: u64) -> Self {
        Self { file, ..Self::default() }
    }

    /// The place after a file's last record.
    pub fn end_of(End { file, size }: End) -> Self {
        Self { file, offset: size, size, ..Self::default() }
    }

    /// Whether no record of its file follows.
    pub(crate) fn is_at_end(self) -> bool {
        self.size > 0 && self.offset == self.size
    }

    /// Orders the cursors of one lane.
    pub fn file_and_offset(self) -> (u64, u64) {
        (self.file, self.offset)
    }

    /// The first file that is not read to its end.
    pub fn next_file(self) -> u64 {
        self.file.saturating_add(self.is_at_end().into())
    }
}
