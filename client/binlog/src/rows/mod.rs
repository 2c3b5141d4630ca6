//! Decodes the rows of a binlog's events, with a table's schema for what the log leaves out. The driver's own decoder
//! knows neither MariaDB's compressed events and columns nor its old fractional times, and panics on some bad input.

mod count;
mod current;
mod decimal;
mod digits;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod geometry;
mod json;
mod json_edit;
mod metadata;
mod plan;
mod selection;
mod table_map;
mod temporal;
#[cfg(test)]
mod tests;
mod value;

use ddlgate_change::{Image, RowChange, Value};

pub use self::{
    plan::{Field, Plan},
    selection::Selection,
    table_map::TableMap,
};
use crate::{Unreadable, event::Bytes};

type Result<T> = std::result::Result<T, Unreadable>;

const PARTIAL_UPDATE: u8 = 39;
/// An event's flag that says that its session had `foreign_key_checks` off.
const NO_FOREIGN_KEY_CHECKS: u16 = 1 << 1;
/// With this flag, MySQL 9.6 and later say that the log has the rows which foreign keys changed.
const LOGS_CASCADED_ROWS: u16 = 1 << 4;

/// A write, update or delete event.
pub struct RowsEvent<'a> {
    flags: u16,
    columns: usize,
    /// The bitmaps of the columns that the images have.
    before: Option<&'a [u8]>,
    after: Option<&'a [u8]>,
    /// Each image after says which of its JSON values are logged as edits.
    is_partial: bool,
    rows: std::borrow::Cow<'a, [u8]>,
}

/// Table maps and rows events both begin with it.
pub fn table_id(body: &[u8]) -> Result<u64> {
    Bytes(body).number(6)
}

impl<'a> RowsEvent<'a> {
    /// Reads the body of an event of this kind, up to its rows.
    pub fn decode(kind: u8, body: &'a [u8]) -> Result<Self> {
        // Each family numbers its write, update and delete in this order.
        let (kind, is_partial) = if kind == PARTIAL_UPDATE { (31, true) } else { (kind, false) };
        let (write, has_extra_data, is_compressed) = match kind {
            23..=25 => (23, false, false),
            30..=32 => (30, true, false),
            166..=168 => (166, false, true),
            169..=171 => (169, true, true),
            _ => return Err(Unreadable::UnknownType(kind)),
        };
        let mut body = Bytes(body);
        let (_table_id, flags) = (body.take(6)?, body.u16()?);
        if has_extra_data {
            let length_with_itself = body.u16()?;
            body.take(length_with_itself.saturating_sub(2).into())?;
        }
        let columns = table_map::packed_length(&mut body)?;
        let mut bitmap = |is_there: bool| is_there.then(|| body.take(columns.div_ceil(8))).transpose();
        let (before, after) = (bitmap(kind != write)?, bitmap(kind != write + 2)?);
        let rows = if is_compressed { body.inflate()?.into() } else { body.0.into() };
        Ok(Self { flags, columns, before, after, is_partial, rows })
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether foreign keys may have changed further rows for these, which the log lacks.
    pub fn may_cascade(&self) -> bool {
        self.before.is_some() && self.flags & (NO_FOREIGN_KEY_CHECKS | LOGS_CASCADED_ROWS) == 0
    }

    /// The changes to the table's current rows. Stop at the first error.
    ///
    /// An image has an entry for each field, and none is given for a field that is hidden. The image after an update
    /// also has what a minimal image leaves to the one before.
    pub fn changes<'b>(&'b self, fields: &'b [Field]) -> impl Iterator<Item = Result<RowChange<'b>>> {
        self.logged_changes(fields).filter_map(|change| change.map(|change| current::of(change, fields)).transpose())
    }

    fn logged_changes<'b>(&'b self, fields: &'b [Field]) -> impl Iterator<Item = Result<RowChange<'b>>> {
        let mut rest = Bytes(&self.rows);
        let mut is_first = true;
        std::iter::from_fn(move || {
            // A minimal image of a row that is all defaults takes no bytes, and the event then stands for one row.
            let is_one_empty_row = std::mem::take(&mut is_first) && self.has_no_columns();
            (is_one_empty_row || !rest.0.is_empty()).then(|| self.change(&mut rest, fields))
        })
    }

    fn has_no_columns(&self) -> bool {
        self.before.iter().chain(&self.after).all(|present| (0..self.columns).all(|index| !is_set(present, index)))
    }

    fn change<'b>(&self, rest: &mut Bytes<'b>, fields: &'b [Field]) -> Result<RowChange<'b>> {
        if self.columns != fields.len() {
            return Err(Unreadable::Malformed);
        }
        let left = rest.0.len();
        let before = self.before.map(|present| image(rest, present, fields, &[], None)).transpose()?;
        let edited = if self.is_partial { edited_columns(rest, fields)? } else { Vec::new() };
        let after = self.after.map(|present| image(rest, present, fields, &edited, before.as_ref())).transpose()?;
        if left > 0 && rest.0.len() == left { Err(Unreadable::Malformed) } else { Ok(RowChange { before, after }) }
    }
}

/// There is a bit for each JSON column, whether or not the image has it.
fn edited_columns(rest: &mut Bytes, fields: &[Field]) -> Result<Vec<usize>> {
    let json =
        || (0..fields.len()).filter(|index| matches!(fields[*index].format.stored, table_map::Stored::Json { .. }));
    match table_map::packed_length(rest)? {
        0 => Ok(Vec::new()),
        1 => {
            let bits = rest.take(json().count().div_ceil(8))?;
            Ok(json().enumerate().filter(|(nth, _)| is_set(bits, *nth)).map(|(_, index)| index).collect())
        }
        _ => Err(Unreadable::Misplaced("a row has unknown binlog_row_value_options")),
    }
}

fn image<'a>(
    rest: &mut Bytes<'a>,
    present: &[u8],
    fields: &'a [Field],
    edited: &[usize],
    before: Option<&Image>,
) -> Result<Image<'a>> {
    let nulls = rest.take((0..fields.len()).filter(|index| is_set(present, *index)).count().div_ceil(8))?;
    let (mut image, mut nth) = (Vec::with_capacity(fields.len()), 0);
    for (index, field) in fields.iter().enumerate() {
        if !is_set(present, index) {
            image.push(None);
            continue;
        }
        if is_set(nulls, nth) {
            image.push(Some(Value::Null));
        } else if edited.contains(&index) {
            image.push(value::read_edited(rest, before.and_then(|before| before[index].as_ref()))?);
        } else {
            field.format.read_onto(rest, &mut image)?;
        }
        nth += 1;
    }
    Ok(image)
}

fn is_set(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] >> (index % 8) & 1 == 1
}
