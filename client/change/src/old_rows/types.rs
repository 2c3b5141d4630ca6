//! Which changes of a column's type leave each value as it is, and as it prints.

use ddlgate_sql::{
    Session,
    schema::{DataType, widening},
};

use crate::schema::Column;

pub(super) fn holds_every_value(old: &Column, new: &Column, session: &Session) -> bool {
    let (from, to, pads_chars) = (data_type(old), data_type(new), session.has_mode("PAD_CHAR_TO_FULL_LENGTH"));
    old.json == new.json && widening::keeps_every_value((&from, &old.charset), (&to, &new.charset), pads_chars)
}

/// A column's type, as the reader of statements has it.
pub fn data_type(column: &Column) -> DataType {
    DataType {
        name: column.data_type.as_str().into(),
        length: column.length,
        scale: column.scale,
        unsigned: column.unsigned,
        zerofill: column.zerofill,
        labels: column.labels.iter().map(Into::into).collect(),
        compressed: column.compressed,
    }
}
