//! Reading a lane from its cursor on, file after file.

use std::rc::Rc;

use super::Known;
use crate::storage::{
    context::Context,
    directory::{Cursor, End, Lane},
    format::{Dialect, Input, Reader},
    trouble::{Result, held},
};

pub(super) struct Feeder {
    pub lane: Rc<Lane>,
    pub dialect: Rc<Dialect>,
    /// As listed before any file was opened, so that each file before it is known to be whole.
    pub end: End,
    /// Stands for the reader's while there is none.
    cursor: Cursor,
    reader: Option<Reader>,
}

impl Feeder {
    pub fn new((lane, dialect): Known) -> Self {
        Self { end: lane.end.get(), cursor: lane.cursor.get(), lane, dialect, reader: None }
    }

    pub fn cursor(&self) -> Cursor {
        self.reader.as_ref().map_or(self.cursor, Reader::cursor)
    }

    pub fn go_to(&mut self, cursor: Cursor) {
        (self.cursor, self.reader) = (cursor, None);
    }

    /// At the record that [`Feeder::peek`] has found.
    pub fn reader(&mut self) -> &mut Reader {
        self.reader.as_mut().expect("a record was found")
    }

    /// The commit-ts of the next record, or 0 if the dialect has none. `None` if there is none at or below `through`.
    pub async fn peek(&mut self, context: &Context, piece_bytes: usize, through: u64) -> Result<Option<u64>> {
        let input =
            Input { store: &context.directory.store, settings: &context.settings, most_piece_bytes: piece_bytes };
        loop {
            if let Some(reader) = &mut self.reader {
                match reader.peek(&input, through).await? {
                    Some(commit_ts) if commit_ts <= through => return Ok(Some(commit_ts)),
                    Some(_) => return Box::pin(self.stop(&input)).await.map(|()| None),
                    None if reader.cursor().file >= self.end.file => {
                        self.go_to(self.cursor());
                        return Ok(None);
                    }
                    None => self.go_to(Cursor::start_of(self.cursor().file + 1)),
                }
            }
            if self.cursor.file > self.end.file || !Box::pin(self.open(context, &input, through)).await? {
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

    /// Nor those of the next file. Where it begins at or below `through`, it must be a replay of what is `applied`.
    pub async fn check_next_file(&self, context: &Context, applied: u64, through: u64) -> Result<()> {
        let input = Input { store: &context.directory.store, settings: &context.settings, most_piece_bytes: 1 << 20 };
        let next = self.lane.first_file(input.store, self.cursor().file.saturating_add(1), self.end.file).await?;
        let Some(next) = next.filter(|next| !context.skips_file(&self.lane.path(next.file))) else { return Ok(()) };
        let cursor = Cursor::start_of(next.file);
        let mut reader = Reader::new(self.lane.path(next.file), self.dialect.clone(), cursor, next.size);
        while let Ok(Some(commit_ts)) = reader.peek(&input, u64::MAX).await.map(|ts| ts.filter(|ts| *ts <= through)) {
            if commit_ts > applied {
                let cause = "is no replay, yet the file before has a higher one; one of the two is damaged";
                return Err(reader.blame(held!("the commit-ts {commit_ts} {cause}")));
            }
            reader.skip();
        }
        Ok(())
    }

    /// Opens the cursor's file or passes over it. `false` if it is missing, and not needed yet.
    async fn open(&mut self, context: &Context, input: &Input<'_>, through: u64) -> Result<bool> {
        let (number, path) = (self.cursor.file, self.lane.path(self.cursor.file));
        let is_skipped = context.skips_file(&path);
        match input.store.size(&path).await?.filter(|size| *size > 0 && !is_skipped) {
            Some(size) => self.reader = Some(Reader::new(path, self.dialect.clone(), self.cursor, size)),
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
                let mut reader = Reader::new(self.lane.path(later.file), self.dialect.clone(), cursor, later.size);
                let is_later = reader.peek(input, through).await?.is_some_and(|commit_ts| commit_ts > through);
                return if is_later { Ok(false) } else { Err(self.lane.lacks(number)) };
            }
        }
        Ok(true)
    }
}
