//! The backup file, which holds raw records and owes nothing to sled.
//!
//! It has the lines `ddlgate backup` and `format N`, then entries, then the SHA-256 of all that. An entry is a byte for
//! its kind and its fields, each after its length as four big-endian bytes. A later entry overrides an earlier one.

use std::io::{self, BufRead, BufReader, Read};

use sha2::{Digest, Sha256};

use crate::{Format, Records};

/// Every format keeps this line and the next, so that an older release can say why it refuses.
pub const FIRST_LINE: &[u8] = b"ddlgate backup\n";
const END: u8 = 0;
const PUT: u8 = 1;
const DELETE: u8 = 2;

/// Makes the file piece by piece.
pub struct Writer {
    piece: Vec<u8>,
    checksum: Sha256,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            piece: [FIRST_LINE, format!("format {}\n", Format::CURRENT).as_bytes()].concat(),
            checksum: Sha256::new(),
        }
    }
}

impl Writer {
    /// A record, or its deletion.
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.piece.push(if value.is_some() { PUT } else { DELETE });
        for field in [key].into_iter().chain(value) {
            self.piece.extend(u32::try_from(field.len()).expect("no record nears 4 GiB").to_be_bytes());
            self.piece.extend(field);
        }
    }

    /// The size of what [`Self::take_piece`] would give now.
    pub fn piece_bytes(&self) -> usize {
        self.piece.len()
    }

    /// Gives the bytes that were added since the last piece.
    pub fn take_piece(&mut self) -> Vec<u8> {
        self.checksum.update(&self.piece);
        std::mem::take(&mut self.piece)
    }

    /// Gives the last piece.
    pub fn finish(mut self) -> Vec<u8> {
        self.piece.push(END);
        [self.take_piece(), self.checksum.finalize().to_vec()].concat()
    }
}

/// Why a backup cannot be read. Each message continues "the file X".
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It does not begin as a backup does.
    #[error("is no ddlgate backup; give a file that `ddlgate backup` wrote, and unpack it first if it is compressed")]
    NotBackup,
    /// It ends early, or its checksum is wrong.
    #[error("is cut short or damaged; copy it again, or take another backup")]
    Damaged,
    /// Reading it failed.
    #[error("cannot be read: {0}; check the path and its permissions")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Damaged } else { Self::Io(error) }
    }
}

/// A file of which the first two lines are read.
pub struct Reader<Input> {
    /// It must be readable before the rest is read.
    pub format: Format,
    input: BufReader<Input>,
    checksum: Sha256,
}

impl<Input: Read> Reader<Input> {
    /// Reads the first two lines, which give the format.
    pub fn new(input: Input) -> Result<Self, Error> {
        let (mut input, mut lines) = (BufReader::new(input), Vec::new());
        for _ in 0..2 {
            input.by_ref().take(32).read_until(b'\n', &mut lines)?;
        }
        let second_line = String::from_utf8_lossy(lines.strip_prefix(FIRST_LINE).ok_or(Error::NotBackup)?);
        let number = second_line.strip_prefix("format ").and_then(|rest| rest.strip_suffix('\n')?.parse().ok());
        Ok(Self { format: Format(number.ok_or(Error::Damaged)?), input, checksum: Sha256::new_with_prefix(&lines) })
    }

    /// The records, if the whole file is sound.
    pub fn records(mut self) -> Result<Records, Error> {
        let mut records = Records::new();
        loop {
            match self.bytes(1)?[0] {
                PUT => records.insert(self.field()?, self.field()?),
                DELETE => records.remove(&self.field()?),
                END => break,
                _ => return Err(Error::Damaged),
            };
        }
        let (expected, mut rest) = (self.checksum.finalize(), Vec::new());
        self.input.take(expected.len() as u64 + 1).read_to_end(&mut rest)?;
        if rest == expected[..] { Ok(records) } else { Err(Error::Damaged) }
    }

    fn field(&mut self) -> Result<Vec<u8>, Error> {
        let length = self.bytes(4)?.into_iter().fold(0, |length, byte| length << 8 | u64::from(byte));
        self.bytes(length)
    }

    /// Grows with what is there, since a damaged length can be anything.
    fn bytes(&mut self, count: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(count.min(4_096) as usize);
        if (self.input.by_ref().take(count).read_to_end(&mut bytes)? as u64) < count {
            return Err(Error::Damaged);
        }
        self.checksum.update(&bytes);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file() -> Vec<u8> {
        let mut writer = Writer::default();
        writer.add(b"a", Some(b"old"));
        writer.add(b"b", Some(b""));
        let first = writer.take_piece();
        writer.add(b"c", Some(b"3"));
        writer.add(b"a", Some(b"new"));
        writer.add(b"c", None);
        [first, writer.finish()].concat()
    }

    fn read(file: &[u8]) -> Result<Records, Error> {
        Reader::new(file)?.records()
    }

    #[test]
    fn a_later_entry_overrides_an_earlier_one() {
        assert_eq!(read(&file()).unwrap(), [(b"a".into(), b"new".into()), (b"b".into(), b"".into())].into());
    }

    #[test]
    fn any_cut_flipped_bit_or_added_byte_is_refused() {
        let file = file();
        for at in 0..file.len() {
            assert!(read(&file[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut flipped = file.clone();
                flipped[at] ^= 1 << bit;
                assert!(read(&flipped).is_err(), "bit {bit} of byte {at}");
            }
        }
        assert!(read(&[&file[..], b"\n"].concat()).is_err());
    }
}
