//! TiDB lets a table's columns add up to any size. On the target they may have 65,535 bytes together, of which a TEXT or
//! a BLOB takes only a few.

use super::columns::redefine;
use super::table::Draft;
use super::{Writer, same};
use crate::parser::definition::ColumnSpec;
use crate::schema::table::key_length;
use crate::schema::types::{self, Family};
use crate::schema::{DataType, charset};

const MOST_BYTES: u64 = 65_535;
/// The most that a TEXT or a BLOB takes of a row.
const POINTER_BYTES: u64 = 12;

impl Writer<'_> {
    /// Turns the widest VARCHAR and VARBINARY columns into TEXT and BLOB until the row fits. Columns that the statement
    /// defines go first, and those in an index or in the partitioning stay as they are.
    pub(super) fn fit_row_size(&mut self, draft: &mut Draft) {
        if !self.context.is_tidb() || draft.edits.columns.is_empty() && draft.edits.convert_to.is_none() {
            return;
        }
        let sized: Vec<_> = draft.columns().map(|column| (column, self.bytes_in_row(column, draft))).collect();
        let null_flags = sized.iter().filter(|(column, _)| column.nullable != Some(false)).count().div_ceil(8);
        let mut total = sized.iter().map(|(_, bytes)| bytes).sum::<u64>() + null_flags as u64;
        if total <= MOST_BYTES {
            return;
        }
        let mut fixed =
            draft.final_partitioning().map(|partitioning| self.names_in(&partitioning.by)).unwrap_or_default();
        fixed.extend(draft.indexes().flat_map(|key| &key.parts).filter_map(|part| part.column().cloned()));
        let can_change = |column: &ColumnSpec| {
            column.spec.data_type.name.starts_with("var") && !fixed.iter().any(|name| same(name, &column.name))
        };
        let mut candidates: Vec<_> = (sized.iter().enumerate())
            .filter(|(_, (column, bytes))| can_change(column) && *bytes > POINTER_BYTES)
            .map(|(place, (column, bytes))| (place < draft.edits.columns.len(), *bytes, place, column.name.clone()))
            .collect();
        candidates.sort();
        while total > MOST_BYTES
            && let Some((_, bytes, _, name)) = candidates.pop()
        {
            let Some(ColumnSpec { spec, .. }) = redefine(draft, &name) else { continue };
            let type_name = types::large_object(bytes.max(256), spec.data_type.family() == Family::Binary);
            self.note(format!("the column {name:?} is a {type_name}, since the target's rows are too short for it"));
            spec.data_type = DataType { name: type_name, ..DataType::default() };
            total -= bytes - POINTER_BYTES;
        }
    }

    fn bytes_in_row(&self, column: &ColumnSpec, draft: &Draft) -> u64 {
        let (written, old_table) =
            (&column.spec.data_type, self.collation(&draft.old.edits.encoding, &draft.collation));
        if written.is_string() && written.capacity().is_none() {
            let is_old = draft.old.columns().any(|old| std::ptr::eq(old, column));
            let collation = match draft.edits.convert_to {
                Some(_) => draft.collation.clone(),
                None => self.collation(&column.spec.encoding, if is_old { &old_table } else { &draft.collation }),
            };
            let width = if written.has_charset() { charset::width(&collation.charset).unwrap_or(4) } else { 1 };
            let bytes = u64::from(written.length.unwrap_or(1)) * u64::from(width);
            return bytes + if written.name.starts_with("var") { 1 + u64::from(bytes > 255) } else { 0 };
        }
        let resolved = types::resolve(&column.spec, &draft.collation, None, &self.context);
        match resolved.map(|(data_type, _)| key_length::units(&data_type)) {
            Ok(bytes) if bytes < MOST_BYTES => bytes,
            _ => POINTER_BYTES,
        }
    }
}
