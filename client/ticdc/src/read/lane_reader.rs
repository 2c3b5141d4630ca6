//! Reading a lane from its cursor on, file after file.

use std::{iter::Rev, ops::RangeInclusive, rc::Rc};

use super::Changefeed;
use crate::{
    cursor::{Cursor, End},
    directory::Lane,
    error::{ErrorKind, Result},
    format::{Dialect, Input, Reader},
};

/// For each of the readers that look at one file at a time.
pub const PIECE_BYTES: usize = 1 << 20;
/// A stray file can have any number, so a search does not go back through all below it.
const MOST_REOPENED: u64 = 1_000_000;

/// A lane, with the dialect that it was last known to have.
pub type KnownLane = (Rc<Lane>, Rc<Dialect>);

/// How far a lane has been read. Store it with the rows, and then call [`commit`](Self::commit).
pub struct LaneProgress {
    /// The lane.
    pub lane: Rc<Lane>,
    /// The place of its next record.
    pub cursor: Cursor,
    /// Whether all that was read had a commit-ts.
    pub is_stamped: bool,
}

impl LaneProgress {
    /// Moves the lane's own cursor here, from where later readers begin.
    pub fn commit(self) {
        self.lane.cursor.set(self.cursor);
        self.lane.is_stamped.set(Some(self.is_stamped && self.lane.is_stamped.get() != Some(false)));
    }
}

/// Reads one lane from its cursor to the end that it had when this was made. It does not move the lane's cursor.
///
/// Call [`peek`](Self::peek), take or skip the record with the [`reader`](Self::reader), and repeat.
pub struct LaneReader {
    /// The lane that it reads.
    pub lane: Rc<Lane>,
    /// That of the last file that was opened.
    dialect: Rc<Dialect>,
    /// Whether all files that were opened have a commit-ts.
    is_stamped: bool,
    /// It has stopped at a file that needs the other kind of key, since `include-commit-ts` was turned on or off.
    pub has_switched: bool,
    /// As listed before any file was opened, so that each file before it is known to be whole.
    pub end: End,
    /// Stands for the reader's while there is none.
    cursor: Cursor,
    reader: Option<Reader>,
}

impl LaneReader {
    /// A reader at the lane's cursor.
    pub fn new((lane, dialect): KnownLane) -> Self {
        let (end, cursor, is_stamped) = (lane.end.get(), lane.cursor.get(), dialect.is_stamped());
        Self { end, cursor, lane, dialect, is_stamped, has_switched: false, reader: None }
    }

    /// Another that reads from the lane's cursor to the same end.
    pub fn restarted(&self) -> Self {
        Self { end: self.end, ..Self::new((self.lane.clone(), self.dialect.clone())) }
    }

    /// How far it has read.
    pub fn progress(&self) -> LaneProgress {
        LaneProgress { lane: self.lane.clone(), cursor: self.cursor(), is_stamped: self.is_stamped }
    }

    /// Once its cursor is saved: fails if it stopped at a switch, so that the next round looks at the lane afresh.
    pub fn ensure_not_switched(&self) -> Result<()> {
        if !self.has_switched {
            return Ok(());
        }
        self.lane.declared.take();
        let path = self.lane.path(self.cursor.file);
        Err(ErrorKind::CommitTsSwitched { path }.into())
    }

    /// The place of its next record.
    pub fn cursor(&self) -> Cursor {
        self.reader.as_ref().map_or(self.cursor, Reader::cursor)
    }

    /// Goes on from another place.
    pub fn go_to(&mut self, cursor: Cursor) {
        (self.cursor, self.reader) = (cursor, None);
    }

    /// The reader that stands at the record which [`peek`](Self::peek) has found. It panics if none was found.
    pub fn reader(&mut self) -> &mut Reader {
        self.reader.as_mut().expect("a record was found")
    }

    /// The same, with the lane.
    pub fn lane_and_reader(&mut self) -> (&Lane, &mut Reader) {
        (&self.lane, self.reader.as_mut().expect("a record was found"))
    }

    /// The commit-ts of the next record, or the lowest that it can have. `None` if there is none at or below `through`.
    pub async fn peek(&mut self, changefeed: &Changefeed, piece_bytes: usize, through: u64) -> Result<Option<u64>> {
        let input = changefeed.input(piece_bytes);
        loop {
            if let Some(reader) = &mut self.reader {
                match reader.peek(&input, through).await? {
                    Some(commit_ts) if commit_ts <= through => {
                        return Ok(Some(position(&self.lane, reader, commit_ts)));
                    }
                    Some(_) => return Box::pin(self.stop(&input)).await.map(|()| None),
                    None if reader.cursor().file >= self.end.file => {
                        self.go_to(self.cursor());
                        return Ok(None);
                    }
                    None => self.go_to(Cursor::start_of(self.cursor().file + 1)),
                }
            }
            if self.has_switched
                || self.cursor.file > self.end.file
                || !Box::pin(self.open(changefeed, &input, through)).await?
            {
                return Ok(None);
            }
        }
    }

    /// One damaged commit-ts must not hide the rows after it.
    async fn stop(&mut self, input: &Input<'_>) -> Result<()> {
        self.cursor = self.cursor();
        let file = End { file: self.cursor.file, size: self.cursor.size };
        if let Some(reader) = self.reader.take().filter(|_| self.lane.in_order.get() != file) {
            reader.check_order(input).await?;
            self.lane.in_order.set(file);
        }
        Ok(())
    }

    /// A reader at the start of the file after the cursor's, if that can be read and has commit times too.
    pub async fn next_file(&self, changefeed: &Changefeed, input: &Input<'_>) -> Result<Option<Reader>> {
        let next = self.lane.first_file(input.store, self.cursor().file.saturating_add(1), self.end.file).await?;
        let Some(next) = next.filter(|next| !changefeed.skips_file(&self.lane.path(next.file))) else {
            return Ok(None);
        };
        let reader = open(changefeed, input, &self.lane, &self.dialect, Cursor::start_of(next.file), next.size).await;
        Ok(reader.ok().filter(|reader| !reader.dialect.goes_by_files()))
    }

    /// Opens the cursor's file or passes over it. `false` if it is missing, and not needed yet.
    async fn open(&mut self, changefeed: &Changefeed, input: &Input<'_>, through: u64) -> Result<bool> {
        let (number, path) = (self.cursor.file, self.lane.path(self.cursor.file));
        let is_skipped = changefeed.skips_file(&path);
        match input.store.size(&path).await?.filter(|size| *size > 0 && !is_skipped) {
            Some(size) => {
                let reader = open(changefeed, input, &self.lane, &self.dialect, self.cursor, size).await?;
                self.has_switched = reader.dialect.goes_by_files() != self.dialect.goes_by_files();
                if self.has_switched {
                    self.cursor = Cursor::start_of(number);
                    return Ok(false);
                }
                self.dialect = reader.dialect.clone();
                self.is_stamped &= self.dialect.is_stamped();
                self.reader = Some(reader);
            }
            None if is_skipped || self.cursor.is_at_end() => {
                is_skipped.then(|| tracing::warn!(file = path, "skipping a file, as told"));
                self.cursor = Cursor::start_of(number.saturating_add(1));
            }
            None => {
                // A listing can miss a file and show a later one, as long as the checkpoint needs neither.
                let Some(later) = self.lane.first_file(input.store, number, self.end.file).await? else {
                    return Err(self.lane.lacks(number));
                };
                if later.file == number {
                    return Ok(true);
                }
                let cursor = Cursor::start_of(later.file);
                let mut reader = open(changefeed, input, &self.lane, &self.dialect, cursor, later.size).await?;
                let is_later = reader.peek(input, through).await?.is_some_and(|commit_ts| commit_ts > through);
                return if is_later { Ok(false) } else { Err(self.lane.lacks(number)) };
            }
        }
        Ok(true)
    }
}

/// Where a record lies among the feed's DDLs, from the commit-ts that its reader gives. Without an exact one, its
/// folder still shows that it came after a DDL of the same millisecond.
pub(super) fn position(lane: &Lane, reader: &Reader, commit_ts: u64) -> u64 {
    if reader.dialect.is_stamped() { commit_ts } else { commit_ts.max(lane.version.saturating_add(1)) }
}

/// A reader with the `usual` dialect, unless the file was written with other options.
async fn open(
    changefeed: &Changefeed,
    input: &Input<'_>,
    lane: &Lane,
    usual: &Rc<Dialect>,
    cursor: Cursor,
    size: u64,
) -> Result<Reader> {
    let with = |dialect| Reader::new(lane.path(cursor.file), dialect, cursor, size);
    let mut reader = with(usual.clone());
    let is_readable = match reader.peek(input, u64::MAX).await {
        Ok(Some(_)) if reader.is_unlike_its_dialect(lane.version, input.settings) => true,
        Ok(_) => return Ok(reader),
        Err(_) => false,
    };
    match dialect_of(changefeed, lane, End { file: cursor.file, size }).await {
        Ok(Some(dialect)) if dialect != **usual => Ok(with(dialect.into())),
        Err(error) if is_readable => Err(reader.locate(error)),
        // The reader names the damage, unless that lies above what is needed.
        _ => Ok(with(usual.clone())),
    }
}

async fn dialect_of(changefeed: &Changefeed, lane: &Lane, file: End) -> Result<Option<Dialect>> {
    let checkpoint = changefeed.directory.history.borrow().complete_through;
    changefeed.dialect_of_file(lane, file, checkpoint).await
}

impl Changefeed {
    /// A reader at the start of a file that was applied. `None` if the file is gone, empty or skipped.
    pub async fn reopen(&self, lane: &Lane, file: u64) -> Result<Option<Reader>> {
        let path = lane.path(file);
        let size = self.directory.store.size(&path).await?;
        let Some(size) = size.filter(|size| *size > 0 && !self.skips_file(&path)) else { return Ok(None) };
        let dialect = dialect_of(self, lane, End { file, size }).await.map_err(|error| error.at(&path))?;
        Ok(dialect.map(|dialect| Reader::new(path, dialect.into(), Cursor::start_of(file), size)))
    }

    /// The numbers of a lane's files that begin before a file and offset, the last first.
    pub async fn files_before(&self, lane: &Lane, (file, offset): (u64, u64)) -> Result<Rev<RangeInclusive<u64>>> {
        let last = file.saturating_sub((offset == 0).into()).min(lane.end.get().file);
        let first = lane.first_file(&self.directory.store, 1, last).await?.map_or(u64::MAX, |first| first.file);
        Ok((first.max(last.saturating_sub(MOST_REOPENED))..=last).rev())
    }
}
