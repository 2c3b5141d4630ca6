//! Joins the pieces into which MariaDB cuts a rows event beyond `binlog_row_event_fragment_threshold`.

use mysql_common::binlog::events::BinlogEventHeader;

use crate::{
    Unreadable,
    event::{Bytes, kind},
};

const HAS_WHOLE_LENGTH: u8 = 0x01;
const KIND_OFFSET: usize = 4;

#[derive(Default)]
pub(super) struct Fragments {
    /// How many pieces have come.
    count: u32,
    length: Option<u64>,
    /// The event with its header, and without a checksum.
    joined: Vec<u8>,
}

impl Fragments {
    pub(crate) const INCOMPLETE: Unreadable = Unreadable::Misplaced("a piece of a large rows event is missing");

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Gives the type and the body of the event that this piece completes.
    pub fn push(&mut self, piece: &[u8]) -> Result<Option<(u8, Vec<u8>)>, Unreadable> {
        let mut piece = Bytes(piece);
        let (total, number, flags) = (piece.u32()?, piece.u32()?, piece.u8()?);
        if number.checked_sub(1) != Some(self.count) || number > total {
            return Err(Self::INCOMPLETE);
        }
        if flags & HAS_WHOLE_LENGTH != 0 {
            self.length = Some(piece.u64()?);
        }
        self.count = number;
        self.joined.extend(piece.0);
        if number < total {
            return Ok(None);
        }
        let Self { length, mut joined, .. } = std::mem::take(self);
        let is_whole =
            joined.len() >= BinlogEventHeader::LEN && length.is_none_or(|length| length == joined.len() as u64);
        let kind = joined.get(KIND_OFFSET).copied().filter(|kind| is_whole && kind::ROWS.contains(kind));
        let kind = kind.ok_or(Unreadable::Malformed)?;
        joined.drain(..BinlogEventHeader::LEN);
        Ok(Some((kind, joined)))
    }
}
