//! The last event that was read, by its place in one server's files.
//!
//! GTIDs cannot show that a log is the one that was read: a server that lost its tail in a crash hands out the same
//! ones again, and so does any other server with its id. But no server writes twice to one place of a file.

use std::{fmt, str::FromStr};

use crate::{
    Error, GtidPosition, InvalidGtid, Result,
    event::{Event, RawEvent, kind},
    gtid::FileOffset,
    source::{Source, Stream},
};

/// What tells one event from any other that could lie at its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    start: FileOffset,
    /// When the server began the file.
    file_began: u32,
    time: u32,
    digest: u64,
}

/// What a search for a fingerprint's event has found.
#[derive(Debug, PartialEq, Eq)]
pub enum Sought {
    /// The log has that very event, and so is the one that was read.
    Found,
    /// Its file is there and ends before it, at this position.
    CutOff(GtidPosition),
    /// Its file was purged, or this is another log.
    Missing,
}

/// Follows a stream from file to file.
#[derive(Default)]
pub(super) struct Fingerprinter {
    /// Its offset is the end of the last event. `None` in a file that has outgrown its offsets.
    place: Option<FileOffset>,
    file_began: u32,
    seen: Option<Fingerprint>,
    marked: Option<Fingerprint>,
}

impl Fingerprinter {
    pub fn new(marked: Option<Fingerprint>) -> Self {
        Self { marked, ..Self::default() }
    }

    pub fn see(&mut self, event: &RawEvent) {
        let header = event.header();
        match header.event_type_raw() {
            kind::ROTATE if event.is_made_up() => (self.place, self.seen) = (file_of(event), None),
            kind::FORMAT_DESCRIPTION => self.file_began = header.timestamp(),
            _ if event.is_made_up() || event.was_compressed || header.log_pos() == 0 => {}
            kind => {
                let start = header.log_pos().checked_sub(header.event_size());
                let start = self.place.zip(start).filter(|(place, start)| *start >= place.offset);
                self.place = start.map(|(place, _)| place.at(header.log_pos()));
                self.seen = start.map(|(place, start)| Fingerprint {
                    start: place.at(start),
                    file_began: self.file_began,
                    time: header.timestamp(),
                    digest: digest(event),
                });
                // Until a transaction comes, the beginning of its file is all there is to know a log by.
                if self.marked.is_none() && matches!(kind, kind::GTID_LIST | kind::PREVIOUS_GTIDS) {
                    self.mark();
                }
            }
        }
    }

    pub fn mark(&mut self) {
        self.marked = self.seen;
    }

    pub fn last(&self) -> Option<Fingerprint> {
        self.marked
    }
}

/// The beginning of the file that a rotate event names.
pub fn file_of(rotate: &RawEvent) -> Option<FileOffset> {
    FileOffset::beginning_of(str::from_utf8(rotate.data().get(8..)?).ok()?).ok()
}

/// The checksum covers all of the event. Without one, its first bytes hold the id of its transaction or thread.
fn digest(event: &RawEvent) -> u64 {
    let first = event.data().iter().take(4).fold(0, |number, byte| number << 8 | u64::from(*byte));
    first << 32 | u64::from(event.checksum().map_or(event.header().event_size(), u32::from_le_bytes))
}

impl Fingerprint {
    /// The name of the file that the event is in.
    pub fn file_name(&self) -> String {
        self.start.file_name()
    }

    /// Looks for the event in a server's log.
    pub async fn seek(&self, source: &mut Source) -> Result<Sought> {
        let beginning = self.start.beginning_of_file_at(self.start.position());
        // In another file the place may lie within an event, whose bytes the server would take for one.
        if Self::first_from(source, beginning).await?.is_none_or(|first| first.file_began != self.file_began) {
            return Ok(Sought::Missing);
        }
        match Self::first_from(source, self.start).await? {
            Some(found) if found == *self => return Ok(Sought::Found),
            Some(found) if found.start == self.start => return Ok(Sought::Missing),
            _ => {}
        }
        if source.end.as_offset().is_some() {
            return Ok(source.end_of_file(beginning).await?.map_or(Sought::Missing, |end| Sought::CutOff(end.into())));
        }
        // A server that starts again begins a new file, and that says what its log has.
        let next = beginning.beginning_of_file_at(beginning.position() + (1 << 32));
        let survivors = async { first_position(&mut source.stream_at(next).await?).await };
        Ok(unless_unavailable(survivors.await)?.map_or(Sought::Missing, Sought::CutOff))
    }

    /// `None` if the log has no event from this place on.
    async fn first_from(source: &mut Source, place: FileOffset) -> Result<Option<Self>> {
        let search = async {
            let mut stream = source.stream_at(place).await?;
            let mut fingerprinter = Fingerprinter::default();
            while fingerprinter.seen.is_none() {
                let event = stream.next().await?;
                if matches!(event.header().event_type_raw(), kind::HEARTBEAT | kind::HEARTBEAT_V2) {
                    break;
                }
                fingerprinter.see(&event);
            }
            Ok(fingerprinter.seen)
        };
        Ok(unless_unavailable(search.await)?.flatten())
    }
}

/// What the log held before the first file of a stream.
async fn first_position(stream: &mut Stream) -> Result<GtidPosition> {
    loop {
        match Event::decode(&stream.next().await?) {
            Ok(Event::FileBegins(position)) => return Ok(position),
            Ok(_) => {}
            Err(problem) => return Err(problem.after(&"")),
        }
    }
}

/// `None` if the server cannot or will not send that part of its log.
pub fn unless_unavailable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_unavailable() || matches!(error, Error::GtidModeWithholds(_)) => Ok(None),
        result => result.map(Some),
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}:{}:{}", self.file_began, self.start.offset, self.time, self.digest, self.file_name())
    }
}

impl FromStr for Fingerprint {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidGtid> {
        let parse = || {
            let [file_began, offset, time, digest, name] = text.splitn(5, ':').collect::<Vec<_>>().try_into().ok()?;
            let start = FileOffset::beginning_of(name).ok()?.at(offset.parse().ok()?);
            Some(Self {
                start,
                file_began: file_began.parse().ok()?,
                time: time.parse().ok()?,
                digest: digest.parse().ok()?,
            })
        };
        parse().ok_or(InvalidGtid::Malformed)
    }
}
