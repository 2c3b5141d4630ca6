//! Checks the events as they come off the wire, and takes a compressed transaction's out of it one at a time.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use mysql_common::{
    binlog::{
        consts::{EventFlags, EventType},
        events::BinlogEventHeader,
    },
    io::{ParseBuf, ReadMysqlExt},
};

use super::kind;
use crate::Unreadable;

const HEADER_BYTES: usize = BinlogEventHeader::LEN;
const CHECKSUM_BYTES: usize = 4;
const CRC32: u8 = 1;
const FLAGS_OFFSET: usize = 17;

pub struct Unpacked {
    pub(super) header: BinlogEventHeader,
    /// Without the checksum.
    pub(super) body: bytes::Bytes,
    /// It came out of a compressed transaction, and has no offset of its own.
    pub was_compressed: bool,
    checksum: Option<[u8; CHECKSUM_BYTES]>,
}

/// Checks each event of a stream against its checksum, and takes compressed transactions apart.
#[derive(Default)]
pub struct Unpacker {
    /// As the format description of the file at hand says.
    has_checksums: bool,
    /// What is left of a compressed transaction, up to the length that it claims.
    payload: Option<io::Take<Box<dyn BufRead + Send>>>,
}

/// It stands in for an event that could not be unpacked.
impl Default for Unpacked {
    fn default() -> Self {
        let header = BinlogEventHeader::new(0, EventType::UNKNOWN_EVENT, 0, 0, 0, EventFlags::empty());
        Self { header, body: bytes::Bytes::new(), was_compressed: false, checksum: None }
    }
}

impl Unpacked {
    pub fn header(&self) -> BinlogEventHeader {
        self.header
    }

    pub fn data(&self) -> &[u8] {
        &self.body
    }

    pub fn checksum(&self) -> Option<[u8; CHECKSUM_BYTES]> {
        self.checksum
    }

    /// A reader that does not know its type may pass over it.
    pub(crate) fn is_ignorable(&self) -> bool {
        self.header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F)
    }

    /// The server makes these up as it sends, not always under the checksum setting of the file at hand.
    pub(crate) fn is_made_up(&self) -> bool {
        match self.header.event_type_raw() {
            kind::ROTATE | kind::GTID_LIST => self.header.flags().contains(EventFlags::LOG_EVENT_ARTIFICIAL_F),
            other => matches!(other, kind::HEARTBEAT | kind::HEARTBEAT_V2 | kind::START_ENCRYPTION),
        }
    }
}

impl Unpacker {
    /// Whether a compressed transaction has more events, which must be taken before the stream's next.
    pub fn is_inflating(&self) -> bool {
        self.payload.is_some()
    }

    /// Takes the stream's next event.
    pub fn unpack(&mut self, mut bytes: bytes::Bytes) -> Result<Unpacked, Unreadable> {
        let header = header(&bytes).filter(|header| header.event_size() as usize == bytes.len());
        let mut event = Unpacked { header: header.ok_or(Unreadable::Malformed)?, ..Unpacked::default() };
        let is_format = event.header.event_type_raw() == kind::FORMAT_DESCRIPTION;
        if is_format {
            // It has room for a checksum under any setting, and the setting just before that.
            self.has_checksums = bytes[bytes.len() - CHECKSUM_BYTES - 1] == CRC32;
        }
        if self.has_checksums || is_format {
            let (checked, sum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
            event.checksum = sum.try_into().ok().filter(|_| self.has_checksums && !event.is_made_up());
            if event.checksum().is_some_and(|sum| checksum(checked, is_format).to_le_bytes() != sum) {
                return Err(Unreadable::Checksum);
            }
            bytes.truncate(checked.len());
        }
        event.body = bytes.split_off(HEADER_BYTES.min(bytes.len()));
        if event.header.event_type_raw() == kind::TRANSACTION_PAYLOAD {
            self.payload = Some(payload(event.body.clone()).map_err(|_| Unreadable::Malformed)?);
        }
        Ok(event)
    }

    /// The next event of the compressed transaction that [`Self::unpack`] gave last.
    pub fn inflate(&mut self) -> Result<Unpacked, Unreadable> {
        let mut rest = self.payload.take().ok_or(Unreadable::Malformed)?;
        let mut head = [0; HEADER_BYTES];
        let header = rest.read_exact(&mut head).ok().and_then(|()| header(&head)).ok_or(Unreadable::Malformed)?;
        let length = (header.event_size() as usize).checked_sub(HEADER_BYTES).ok_or(Unreadable::Malformed)?;
        let mut body = Vec::with_capacity(length.min(1 << 20));
        let read = (&mut rest).take(length as u64).read_to_end(&mut body);
        if read.ok() != Some(length) || header.event_type_raw() == kind::TRANSACTION_PAYLOAD {
            return Err(Unreadable::Malformed);
        }
        self.payload = (rest.limit() > 0).then_some(rest);
        Ok(Unpacked { header, body: body.into(), was_compressed: true, checksum: None })
    }
}

fn header(event: &[u8]) -> Option<BinlogEventHeader> {
    ParseBuf(event.get(..HEADER_BYTES)?).parse(()).ok()
}

/// A file's first event has a flag set while the file is open, which its checksum leaves out.
fn checksum(event: &[u8], is_format: bool) -> u32 {
    if !is_format {
        return crc32fast::hash(event);
    }
    let mut closed = event.to_vec();
    if let Some(flags) = closed.get_mut(FLAGS_OFFSET) {
        *flags &= !(EventFlags::LOG_EVENT_BINLOG_IN_USE_F.bits() as u8);
    }
    crc32fast::hash(&closed)
}

/// The body begins with fields that each have a number and a length, up to a field 0.
fn payload(body: bytes::Bytes) -> io::Result<io::Take<Box<dyn BufRead + Send>>> {
    const METHOD: u64 = 2;
    const INFLATED_LENGTH: u64 = 3;
    const ZSTD: u64 = 0;
    const NOT_COMPRESSED: u64 = 255;

    let mut body = Cursor::new(body);
    let (mut method, mut length) = (None, None);
    while let field @ 1.. = body.read_lenenc_int()? {
        let width = body.read_lenenc_int()?;
        let mut value = (&mut body).take(width);
        match field {
            METHOD => method = Some(value.read_lenenc_int()?),
            INFLATED_LENGTH => length = Some(value.read_lenenc_int()?),
            _ => {}
        }
        io::copy(&mut value, &mut io::sink())?;
    }
    let left = body.get_ref().len() as u64 - body.position();
    let (events, length): (Box<dyn BufRead + Send>, _) = match (method, length) {
        (Some(ZSTD), Some(length)) => (Box::new(BufReader::new(zstd::Decoder::with_buffer(body)?)), length),
        (Some(NOT_COMPRESSED), _) => (Box::new(body), left),
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    Ok(events.take(length))
}
