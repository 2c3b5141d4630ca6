//! MariaDB keeps a sequence as a table of one row.

use super::DataType;
use crate::cursor::Cursor;
use crate::parser::definition::{self, ColumnEdit, ColumnSpec, Edits, TypeSpec, Why};

/// These have the sequence's own type.
const VALUE_COLUMNS: [&str; 4] = ["next_not_cached_value", "minimum_value", "maximum_value", "start_value"];

pub(super) fn definition<'a>(options: &Cursor) -> Result<Edits<'a>, Why> {
    let values = definition::sequence_type(options)?.map_or_else(|| integer("bigint", false), widened);
    let flag = DataType { length: Some(1), ..integer("tinyint", true) };
    let others = [
        ("increment", integer("bigint", false)),
        ("cache_size", integer("bigint", true)),
        ("cycle_option", flag),
        ("cycle_count", integer("bigint", false)),
    ];
    let columns = VALUE_COLUMNS.map(|name| (name, values.clone())).into_iter().chain(others);
    let columns = columns.map(|(name, data_type)| column(name, data_type)).collect();
    Ok(Edits { columns, sequence: Some(true), ..Edits::default() })
}

pub(super) fn change<'a>(options: &Cursor) -> Result<Edits<'a>, Why> {
    let Some(values) = definition::sequence_type(options)?.map(widened) else { return Ok(Edits::default()) };
    let columns = VALUE_COLUMNS.map(|name| ColumnEdit { replaces: Some(name.into()), ..column(name, values.clone()) });
    Ok(Edits { columns: columns.into(), ..Edits::default() })
}

fn widened(spec: TypeSpec) -> DataType {
    integer(&spec.data_type.name, spec.data_type.unsigned)
}

fn integer(name: &str, unsigned: bool) -> DataType {
    let widths = [("tinyint", 5), ("smallint", 7), ("mediumint", 10), ("int", 12), ("bigint", 21)];
    let length = widths.iter().find(|(known, _)| *known == name).map(|&(_, width)| width);
    DataType { name: name.into(), length, unsigned, ..DataType::default() }
}

fn column(name: &str, data_type: DataType) -> ColumnEdit {
    let spec = TypeSpec { data_type, ..TypeSpec::default() };
    let column = ColumnSpec { name: name.into(), spec, nullable: Some(false), ..ColumnSpec::default() };
    ColumnEdit { column, replaces: None, place: None, optional: false }
}
