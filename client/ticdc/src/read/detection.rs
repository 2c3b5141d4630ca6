//! Searching the directory for a value that shows an option, after one that did not.

use ddlgate_change::same_name;

use super::Changefeed;
use crate::{
    cursor::Cursor,
    directory::Lane,
    error::Result,
    format::{Field, Input, Layout, Reader, Settings},
};

const BYTES_PER_LANE: u64 = 16 << 20;
const BYTES_IN_ALL: u64 = 256 << 20;

impl Changefeed {
    /// Searches the files for a value that shows an option, and returns whether more options are known now. Call it
    /// after
    /// an [`ErrorKind::AmbiguousValue`](crate::ErrorKind::AmbiguousValue).
    pub async fn detect_options(&self) -> bool {
        let (search, known) = (Settings::default(), self.settings.options_known());
        search.is_searching.set(true);
        search.learn_from(&self.settings);
        let mut left = BYTES_IN_ALL;
        for lane in self.directory.lanes(|_| true) {
            let mut budget = left.min(BYTES_PER_LANE);
            left -= budget;
            // A damaged file shows nothing, and is reported when its turn comes.
            let _ = self.search_lane(&lane, &search, &mut budget).await;
            left += budget;
            if search.options_known() > known || left == 0 {
                break;
            }
        }
        self.settings.learn_from(&search);
        self.settings.options_known() > known
    }

    async fn search_lane(&self, lane: &Lane, search: &Settings, budget: &mut u64) -> Result<()> {
        let (store, mut next) = (&self.directory.store, 1);
        let (shape, left_out) = (self.shape(lane).await?, self.virtual_columns(lane).await?);
        let columns = shape.columns.iter().filter(|column| !left_out.iter().any(|name| same_name(name, &column.name)));
        let fields: Vec<Field> = columns.enumerate().map(|(slot, column)| Field::new(column, Some(slot))).collect();
        let layout = Layout { table: lane.table.clone(), template: vec![None; fields.len()], fields };
        let input = Input { store, settings: search, most_piece_bytes: 1 << 20 };
        while let Some(file) = lane.first_file(store, next, lane.end.get().file).await?.filter(|_| *budget > 0) {
            next = file.file.saturating_add(1);
            let Some(dialect) = self.dialect_of_file(lane, file, u64::MAX).await? else { continue };
            let mut reader = Reader::new(lane.path(file.file), dialect.into(), Cursor::start_of(file.file), file.size);
            let allowed = std::mem::replace(budget, budget.saturating_sub(file.size));
            while reader.cursor().offset < allowed && reader.peek(&input, u64::MAX).await?.is_some() {
                reader.take(&layout, search, drop)?;
            }
        }
        Ok(())
    }
}
