use std::io::Read;

use flate2::bufread::{DeflateDecoder, ZlibDecoder};

use crate::Unreadable;

/// What is left of an event's body. Numbers are little-endian.
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    /// The next bytes.
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Unreadable> {
        // An error that is made in advance would have to be dropped for each value of each row.
        let Some(taken) = self.0.split_off(..count) else { return Err(Unreadable::Malformed) };
        Ok(taken)
    }

    pub(crate) fn take_counted(&mut self) -> Result<&'a [u8], Unreadable> {
        let count = self.u8()?;
        self.take(count.into())
    }

    /// The next number, of so many bytes.
    #[inline]
    pub fn number(&mut self, width: usize) -> Result<u64, Unreadable> {
        Ok(match *self.take(width)? {
            [a] => a.into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            ref bytes => bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)),
        })
    }

    #[inline]
    pub(crate) fn big_endian(&mut self, width: usize) -> Result<u64, Unreadable> {
        Ok(self.take(width)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// All that is left, which is compressed. The first byte says how many more hold the inflated length, and whether
    /// zlib's wrapper is left out.
    pub fn inflate(mut self) -> Result<Vec<u8>, Unreadable> {
        let header = self.u8()?;
        let length = self.big_endian(usize::from(header & 0x07).min(4))?;
        let mut inflated = Vec::new();
        let read = match header & 0xF8 {
            0x80 => ZlibDecoder::new(self.0).take(length + 1).read_to_end(&mut inflated),
            0x88 => DeflateDecoder::new(self.0).take(length + 1).read_to_end(&mut inflated),
            _ => return Err(Unreadable::Malformed),
        };
        if read.is_ok_and(|read| read as u64 == length) { Ok(inflated) } else { Err(Unreadable::Malformed) }
    }

    /// The next byte.
    pub fn u8(&mut self) -> Result<u8, Unreadable> {
        Ok(self.number(1)? as u8)
    }

    /// The next number of two bytes.
    pub fn u16(&mut self) -> Result<u16, Unreadable> {
        Ok(self.number(2)? as u16)
    }

    /// The next number of four bytes.
    pub fn u32(&mut self) -> Result<u32, Unreadable> {
        Ok(self.number(4)? as u32)
    }

    /// The next number of eight bytes.
    pub fn u64(&mut self) -> Result<u64, Unreadable> {
        self.number(8)
    }
}
