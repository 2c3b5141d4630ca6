//! Holds the events of a transaction until it is known to commit: in memory while they are few, then in a file.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 1 << 20;

/// The table maps and rows events of one transaction.
pub struct Spool {
    file: SpooledTempFile,
    length: u64,
}

/// One event in a [`Spool`].
pub struct Record {
    /// The number of its kind.
    pub kind: u8,
    /// When the statement began, in seconds since 1970.
    pub seconds: u32,
    /// Its body, without the header and the checksum.
    pub body: Vec<u8>,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: SpooledTempFile::new(IN_MEMORY), length: 0 }
    }
}

impl Spool {
    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn push(&mut self, kind: u8, seconds: u32, body: &[u8]) -> io::Result<()> {
        let record = [&[kind][..], &seconds.to_le_bytes(), &(body.len() as u64).to_le_bytes(), body].concat();
        self.length += record.len() as u64;
        self.file.write_all(&record)
    }

    /// Goes back to an earlier length.
    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.length = self.file.seek(SeekFrom::Start(length))?;
        Ok(())
    }

    /// Nothing may be pushed after this.
    pub fn records(&mut self) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
        self.file.rewind()?;
        let mut rest = (&mut self.file).take(self.length);
        Ok(std::iter::from_fn(move || (rest.limit() > 0).then(|| read_record(&mut rest))))
    }
}

fn read_record(from: &mut impl Read) -> io::Result<Record> {
    let mut head = [0; 13];
    from.read_exact(&mut head)?;
    let [kind, s0, s1, s2, s3, length @ ..] = head;
    let mut body = vec![0; u64::from_le_bytes(length) as usize];
    from.read_exact(&mut body)?;
    Ok(Record { kind, seconds: u32::from_le_bytes([s0, s1, s2, s3]), body })
}
