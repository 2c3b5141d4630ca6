//! Counts the rows of an event by its table map alone, without a schema.

use super::{
    Field, Result, RowsEvent, TableMap, is_set,
    table_map::Stored,
    value::{Format, Meaning},
};

impl TableMap {
    /// Fields that find where each value ends, and do not know what it means.
    pub fn bare_fields(&self) -> Vec<Field> {
        let bare = |stored| match stored {
            Stored::Json { length_bytes } | Stored::Blob { length_bytes, .. } => {
                Stored::Blob { length_bytes, compressed: false }
            }
            other => other,
        };
        let formats = self.columns.iter().map(|it| Format { stored: bare(it.stored), meaning: Meaning::AsStored });
        formats
            .map(|format| Field {
                name: "".into(),
                is_hidden: false,
                is_row_end: false,
                defaults_to_zero: false,
                format,
            })
            .collect()
    }
}

impl RowsEvent<'_> {
    /// Whether its rows have an image before, and one after.
    pub fn images(&self) -> (bool, bool) {
        (self.before.is_some(), self.after.is_some())
    }

    /// Whether its images have the whole value of every column.
    pub fn is_whole(&self) -> bool {
        let has_all = |present: &&[u8]| (0..self.columns).all(|index| is_set(present, index));
        !self.is_partial && self.before.iter().chain(&self.after).all(has_all)
    }

    /// How many rows it changes.
    pub fn count(&self, fields: &[Field]) -> Result<u64> {
        self.logged_changes(fields).try_fold(0, |count, change| change.map(|_| count + 1))
    }
}
