//! Reading a data file record by record, a piece at a time.

use std::rc::Rc;

use ddlgate_change::RowChange;

use super::{
    Dialect, Fingerprint, Found, Layout, Settings, canal,
    csv::{Fields, NAME_FIELDS},
    first_line, integer,
    leading::lowest_commit_ts,
};
use crate::{
    cursor::Cursor,
    error::{Error, ErrorKind, Result},
    store::Store,
};

/// Small, since many a file is opened only to see its next commit-ts. Each piece is twice the one before.
const FIRST_PIECE_BYTES: usize = 8 << 10;
/// Above the 120 MiB that TiDB allows a row at most.
pub const RECORD_BYTES: usize = 128 << 20;

/// Reads one data file. [`peek`](Self::peek) finds the next record, and [`take`](Self::take) or [`skip`](Self::skip)
/// passes it. It holds no more of the file than one piece, or one record if that is longer.
pub struct Reader {
    /// The file's path within the directory.
    pub path: Rc<str>,
    /// How the file is written.
    pub dialect: Rc<Dialect>,
    /// Of the next record.
    cursor: Cursor,
    buffer: Vec<u8>,
    /// Where the cursor is in the buffer.
    start: usize,
    pub(super) piece_bytes: usize,
    /// The length of the next record, once it has been found.
    record: Option<usize>,
    fields: Fields,
    has_stepped_back: bool,
}

impl Reader {
    /// `size` is the file's, now.
    pub fn new(path: String, dialect: Rc<Dialect>, cursor: Cursor, size: u64) -> Self {
        let cursor = if cursor.size == size { cursor } else { Cursor { size, ..Cursor::start_of(cursor.file) } };

        Self {
            path: path.into(),
            dialect,
            cursor,
            buffer: Vec::new(),
            start: 0,
            piece_bytes: FIRST_PIECE_BYTES,
            record: None,
            fields: Fields::default(),
            has_stepped_back: false,
        }
    }

    /// The place of the next record.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The number of the line on which the next record begins.
    pub fn line(&self) -> u64 {
        self.cursor.lines + 1
    }

    /// The file and line of the next record, for a message.
    pub fn place(&self) -> String {
        format!("{}, line {}", self.path, self.line())
    }

    pub(crate) fn locate(&self, error: Error) -> Error {
        error.at(self.place())
    }

    /// The commit-ts of the next record, 0 if it has none, and `None` at the end of the file. A half-written record
    /// is no error if it shows that it lies above `needed_through`.
    pub async fn peek(&mut self, input: &Input<'_>, needed_through: u64) -> Result<Option<u64>> {
        while self.record.is_none() {
            let text = &self.buffer[self.start..];
            let unread = self.cursor.size - self.cursor.offset - text.len() as u64;
            // The last byte of a piece may be the first of a terminator.
            let text = text.strip_suffix(b"\r").filter(|_| unread > 0).unwrap_or(text);
            let terminator = input.settings.terminator();
            let found = match &*self.dialect {
                _ if text.is_empty() && unread == 0 => return Ok(None),
                _ if self.cursor.offset == 0 && text.starts_with("\u{feff}".as_bytes()) => {
                    Ok(Found::Filler { bytes: 3 })
                }
                Dialect::Csv(csv) => csv.find(text, terminator, &mut self.fields),
                Dialect::CanalJson { is_stamped } => canal::find(text, terminator, unread == 0, *is_stamped),
            };
            match found.map_err(|error| self.locate(error))? {
                Found::Record { commit_ts, .. } if commit_ts < self.cursor.at_least => {
                    self.has_stepped_back = true;
                    return Err(
                        self.locate(Error::invalid(format!("the commit-ts steps back to {commit_ts} inside the file")))
                    );
                }
                Found::Record { bytes, commit_ts } => (self.record, self.cursor.at_least) = (Some(bytes), commit_ts),
                Found::Filler { bytes } => self.pass(bytes),
                Found::Unfinished { .. } if unread > 0 => self.read_on(input, unread).await?,
                Found::Unfinished { commit_ts: Some(commit_ts) } if commit_ts > needed_through => {
                    return Ok(Some(commit_ts));
                }
                Found::Unfinished { .. } => return Err(self.locate(ErrorKind::HalfWritten.into())),
            }
        }
        Ok(Some(self.cursor.at_least))
    }

    /// Fails if a commit-ts steps back in the rest of the file. All other damage can wait for its turn.
    pub(crate) async fn check_order(mut self, input: &Input<'_>) -> Result<()> {
        loop {
            match self.peek(input, u64::MAX).await {
                Ok(Some(_)) => self.skip(),
                Err(error) if self.has_stepped_back => return Err(error),
                _ => return Ok(()),
            }
        }
    }

    async fn read_on(&mut self, input: &Input<'_>, unread: u64) -> Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        if self.buffer.len() >= RECORD_BYTES {
            return Err(
                self.locate(Error::invalid("the record is over 128 MiB long, or a quote in it is never closed"))
            );
        }
        let wanted = self.piece_bytes.max(self.buffer.len()).min(RECORD_BYTES / 8);
        self.piece_bytes = (2 * self.piece_bytes).min(input.most_piece_bytes).max(FIRST_PIECE_BYTES);
        let from = self.cursor.size - unread;
        let piece = input.store.read(&self.path, from..from + unread.min(wanted as u64)).await?;
        self.buffer.shrink_to(self.buffer.len() + 2 * piece.len());
        self.buffer.reserve_exact(piece.len());
        self.buffer.extend_from_slice(&piece);
        Ok(())
    }

    fn pass(&mut self, bytes: usize) {
        self.cursor.lines += memchr::memchr_iter(b'\n', &self.buffer[self.start..][..bytes]).count() as u64;
        self.cursor.offset += bytes as u64;
        self.start += bytes;
    }

    /// The record that [`Reader::peek`] has found. That of canal-json comes without its terminator.
    fn record(&self, settings: &Settings) -> &[u8] {
        let record = &self.buffer[self.start..][..self.record.unwrap_or_default()];
        match &*self.dialect {
            Dialect::Csv(_) => record,
            Dialect::CanalJson { .. } => {
                first_line(record, settings.terminator()).map_or(record, |(end, _)| &record[..end])
            }
        }
    }

    /// Whether that record may have been written with other options than the dialect's. `version` is its folder's.
    pub(crate) fn is_unlike_its_dialect(&self, version: u64, settings: &Settings) -> bool {
        let record = self.record(settings);
        match &*self.dialect {
            Dialect::Csv(csv) => {
                let first = self.fields.spans.get(NAME_FIELDS).filter(|span| !span.is_quoted);
                let first = first.and_then(|span| integer(&record[span.bytes.clone()]));
                let may_be_stamp = first.is_some_and(|number| number >= lowest_commit_ts(version));
                self.fields.spans.len() != csv.width || may_be_stamp != csv.is_stamped
            }
            Dialect::CanalJson { is_stamped } => !is_stamped && canal::commit_ts(record).is_ok_and(|ts| ts.is_some()),
        }
    }

    /// Whether that record has the layout's columns, as far as its format shows.
    pub fn fits(&self, layout: &Layout, settings: &Settings) -> bool {
        match &*self.dialect {
            Dialect::Csv(csv) => self.fields.spans.len() == csv.leading() + layout.fields.len(),
            Dialect::CanalJson { .. } => canal::fits(self.record(settings), layout),
        }
    }

    /// The fingerprint of that record, which each replay of it has too.
    pub fn fingerprint(&self, settings: &Settings) -> Result<Fingerprint> {
        match &*self.dialect {
            Dialect::Csv(csv) => Ok(csv.fingerprint(self.record(settings), &self.fields)),
            Dialect::CanalJson { .. } => canal::fingerprint(self.record(settings)).map_err(|error| self.locate(error)),
        }
    }

    /// Whether that record shows at a glance that it only inserts.
    pub fn is_plainly_an_insert(&self) -> bool {
        let record = &self.buffer[self.start..][..self.record.unwrap_or_default()];
        match &*self.dialect {
            Dialect::Csv(_) => self.fields.spans.first().is_some_and(|span| record[span.bytes.clone()] == *b"I"),
            Dialect::CanalJson { .. } => canal::is_plainly_an_insert(record),
        }
    }

    /// Passes over the record that [`Reader::peek`] has found.
    pub fn skip(&mut self) {
        let bytes = self.record.take().unwrap_or_default();
        self.pass(bytes);
    }

    /// Decodes the record that [`Reader::peek`] has found, and passes over it. An update whose old row the file lacks
    /// has an image before in which no column is known.
    pub fn take(
        &mut self,
        layout: &Layout,
        settings: &Settings,
        mut take: impl FnMut(RowChange<'static>),
    ) -> Result<()> {
        let record = self.record(settings);
        let decoded = match &*self.dialect {
            Dialect::Csv(csv) => csv.decode(record, &self.fields, layout, settings).map(take),
            Dialect::CanalJson { .. } => canal::decode(record, layout, &mut take),
        };
        decoded.map_err(|error| self.locate(error))?;
        self.skip();
        Ok(())
    }
}

/// What readers share.
pub struct Input<'a> {
    /// Where the files are.
    pub store: &'a Store,
    /// The changefeed's options.
    pub settings: &'a Settings,
    /// The most that a reader asks for at a time.
    pub(crate) most_piece_bytes: usize,
}
