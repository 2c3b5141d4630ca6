//! Finding out how each lane is written, which decides between `rows` keys and `file` keys.

use std::rc::Rc;

use ddlgate_client::proto::Generation;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::storage::{
    context::Context,
    directory::{Column, Cursor, End, Lane},
    format::{Dialect, Expected, RECORD_BYTES, Sniffed, half_written, sniff},
    names::same,
    sink::TargetTable,
    trouble::{Result, Trouble},
};

const LANES_AT_ONCE: usize = 8;
const FIRST_BYTES: u64 = 8 << 10;

fn holds_large_numbers(column: &Column) -> bool {
    ["BIGINT", "BIT", "DECIMAL", "DOUBLE", "FLOAT"].iter().any(|kind| column.bare_type().eq_ignore_ascii_case(kind))
}

impl Context {
    /// Looks at the lanes up to a version that have something new, and no dialect yet.
    pub(super) async fn find_dialects(&self, through: u64, checkpoint: u64) -> Result<()> {
        let lanes =
            self.directory.lanes(|lane| lane.version <= through && lane.has_unread() && lane.known_dialect().is_none());
        let look = async |lane: Rc<Lane>| {
            *lane.dialect.borrow_mut() = match self.dialect(&lane, checkpoint).await {
                Err(fatal @ Trouble::Fatal(_)) => return Err(fatal),
                found => found.map_err(|trouble| trouble.to_string()).transpose(),
            };
            Ok(())
        };
        stream::iter(lanes).map(look).buffer_unordered(LANES_AT_ONCE).try_collect().await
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
                self.dialect_of_file(lane, file, checkpoint).await.map_err(|trouble| trouble.at(place))?
            {
                return Ok(Some(dialect.into()));
            }
            is_blank.then(|| lane.cursor.set(Cursor::end_of(file)));
            next = file.file.saturating_add(1);
        }
        if is_blank { Ok(None) } else { Err(lane.lacks(lane.cursor.get().next_file())) }
    }

    pub(in crate::storage) async fn dialect_of_file(
        &self,
        lane: &Lane,
        file: End,
        checkpoint: u64,
    ) -> Result<Option<Dialect>> {
        // Rows above the checkpoint may be listed before their schema file is.
        let shape = self.shape(lane).await;
        let selected = |columns: &[Column]| {
            columns
                .iter()
                .filter(|column| self.settings.selects(&lane.table, &column.name))
                .cloned()
                .collect::<Vec<_>>()
        };
        let columns = shape.as_ref().ok().map(|shape| selected(&shape.columns));
        let mut expected = Expected {
            format: lane.format,
            table: &lane.table,
            version: lane.version,
            checkpoint,
            columns: columns.as_ref().map(Vec::len),
            virtual_columns: None,
            has_only_small_numbers: columns.as_ref().is_some_and(|columns| !columns.iter().any(holds_large_numbers)),
            is_stamped: lane.is_stamped.get(),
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
                (Ok(Sniffed::TooShort), _) => return Err(half_written()),
                (Ok(Sniffed::NeedsVirtualColumns), Some(columns)) => {
                    let names = self.virtual_columns(lane).await?;
                    let is_virtual = |column: &&Column| names.iter().any(|name| same(name, &column.name));
                    expected.virtual_columns = Some(columns.iter().filter(is_virtual).count());
                }
                (Ok(Sniffed::NeedsVirtualColumns) | Err(_), None) if shape.is_err() => return shape.map(|_| None),
                (other, _) => return other.map(|_| None),
            }
        }
    }

    /// From the catalog, since the target may not have got that far. What the catalog imported from a schema file has
    /// none, though.
    pub(super) async fn virtual_columns(&self, lane: &Lane) -> Result<Vec<String>> {
        let schema = self.client.schema(&self.options.feed, &lane.table, lane.version).await;
        let columns = schema.iter().flat_map(|schema| &schema.columns);
        let known =
            columns.filter(|column| column.generation() == Generation::Virtual).map(|column| column.name.clone());
        let names: Vec<String> = known.collect();
        if !names.is_empty() || self.directory.history.borrow().creates(&lane.table, lane.version) && schema.is_ok() {
            return Ok(names);
        }
        let mut session = self.target.session().await?;
        let table = TargetTable::find(&mut session, self.target.server, &lane.table).await?;
        self.target.give_back(session);
        let columns = table.into_iter().flat_map(|table| table.columns);
        Ok(columns.filter(|column| column.is_virtual).map(|column| column.name).collect())
    }
}
