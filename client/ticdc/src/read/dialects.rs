//! Finding out how each lane is written, and above all whether its rows have a commit-ts.

use std::rc::Rc;

use ddlgate_change::same_name;
use futures_util::{StreamExt, stream};

use super::Changefeed;
use crate::{
    cursor::{Cursor, End},
    directory::Lane,
    error::{ErrorKind, Result},
    format::{Dialect, Expected, RECORD_BYTES, Schemas, Sniffed, sniff},
    schema::{Column, SchemaFile},
};

const LANES_AT_ONCE: usize = 8;
const FIRST_BYTES: u64 = 8 << 10;

/// So many of the next files in its folder may decide how to read a file whose rows fit several readings.
const LATER_FILES: usize = 16;

impl Changefeed {
    /// Looks at the lanes up to a version that have something new, and no dialect yet. A lane whose files do not tell
    /// keeps
    /// the error, which [`Lane::known`] returns.
    pub async fn find_dialects(&self, through: u64, checkpoint: u64) {
        let lanes =
            self.directory.lanes(|lane| lane.version <= through && lane.has_unread() && lane.known_dialect().is_none());
        let look = async |lane: Rc<Lane>| {
            let found = self.dialect(&lane, checkpoint).await;
            *lane.dialect.borrow_mut() = found.transpose();
        };
        stream::iter(lanes).for_each_concurrent(LANES_AT_ONCE, look).await;
    }

    /// `None` if the lane has no record so far, and then its cursor is at its end.
    async fn dialect(&self, lane: &Lane, checkpoint: u64) -> Result<Option<Rc<Dialect>>> {
        let (mut next, last) = (lane.cursor.get().file, lane.end.get().file);
        // Whether all files before `next` are known to have no record.
        let mut is_blank = true;
        while next <= last {
            if self.skips_file(&lane.path(next)) {
                next += 1;
                is_blank.then(|| lane.cursor.set(Cursor::start_of(next)));
                continue;
            }
            let Some(file) = lane.first_file(&self.directory.store, next, last).await? else {
                return Err(lane.lacks(next));
            };
            is_blank &= file.file == next;
            let place = format!("{}, line 1", lane.path(file.file));
            if let Some(dialect) =
                self.dialect_of_file(lane, file, checkpoint).await.map_err(|error| error.at(place))?
            {
                return Ok(Some(dialect.into()));
            }
            is_blank.then(|| lane.cursor.set(Cursor::end_of(file)));
            next = file.file.saturating_add(1);
        }
        if is_blank { Ok(None) } else { Err(lane.lacks(lane.cursor.get().next_file())) }
    }

    /// Returns `None` if the file has no record.
    pub(super) async fn dialect_of_file(&self, lane: &Lane, file: End, checkpoint: u64) -> Result<Option<Dialect>> {
        let ambiguous = match self.sniff_file(lane, file, checkpoint, lane.is_stamped.get()).await {
            Err(error) if matches!(error.kind, ErrorKind::AmbiguousRow) => error,
            sniffed => return sniffed,
        };
        let (store, mut last) = (&self.directory.store, file);
        for _ in 0..LATER_FILES {
            let Some(next) = lane.first_file(store, last.file.saturating_add(1), lane.end.get().file).await? else {
                break;
            };
            if let Ok(Some(later)) = self.sniff_file(lane, next, checkpoint, None).await {
                return self.sniff_file(lane, file, checkpoint, Some(later.is_stamped())).await;
            }
            last = next;
        }
        Err(ambiguous)
    }

    async fn sniff_file(
        &self,
        lane: &Lane,
        file: End,
        checkpoint: u64,
        is_stamped: Option<bool>,
    ) -> Result<Option<Dialect>> {
        let selected = |mut shape: SchemaFile| {
            shape.columns.retain(|column| self.settings.selects(&lane.table, &column.name));
            shape.columns
        };
        // Rows above the checkpoint may be listed before their schema file is.
        let columns = self.shape(lane).await.map(selected);
        let mut expected = Expected {
            format: lane.format,
            table: &lane.table,
            version: lane.version,
            checkpoint,
            columns: columns.as_deref().ok(),
            schemas: None,
            is_stamped,
        };
        let mut bytes = FIRST_BYTES.min(file.size);
        loop {
            let text = self.directory.store.read(&lane.path(file.file), 0..bytes).await?;
            match (sniff(&text, bytes == file.size, &expected, &self.settings), &columns) {
                (Ok(Sniffed::Sure(dialect)), _) => return Ok(Some(dialect)),
                (Ok(Sniffed::Empty), _) => return Ok(None),
                (Ok(Sniffed::TooShort), _) if bytes < file.size.min(RECORD_BYTES as u64) => {
                    bytes = (4 * bytes).min(file.size);
                }
                (Ok(Sniffed::TooShort), _) => return Err(ErrorKind::HalfWritten.into()),
                (Ok(Sniffed::NeedsSchemas), Ok(columns)) => {
                    let names = self.virtual_columns(lane).await?;
                    let is_virtual = |column: &&Column| names.iter().any(|name| same_name(name, &column.name));
                    expected.schemas = Some(Schemas {
                        virtual_columns: columns.iter().filter(is_virtual).count(),
                        older: self.older_shapes(lane).await?.into_iter().map(selected).collect(),
                    });
                }
                (_, Err(error)) => return Err(error.clone()),
                (Err(error), _) => return Err(error),
            }
        }
    }
}
