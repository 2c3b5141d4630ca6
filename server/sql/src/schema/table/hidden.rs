//! The columns that MariaDB adds of its own accord, and the length of keys, on which some of them depend.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::format_smolstr;

use super::indexes::Columns;
use super::{Setting, fold};
use crate::Dialect;
use crate::parser::definition::Why;
use crate::schema::context::Context;
use crate::schema::types::Family;
use crate::schema::{Column, DataType, Generation, Index, IndexKind, IndexPart, Options, Table, charset, value};

/// Gives a table the period of system versioning, unless it has its own, and a hash for each long unique key.
pub(super) fn add(table: &mut Table, old: &Table, setting: &Setting) {
    let mut wanted = Vec::new();
    let has_period = table.columns.iter().any(|column| column.generation == Some(Generation::RowStart));
    if table.options.system_versioned && !has_period {
        for (name, generation) in [("row_start", Generation::RowStart), ("row_end", Generation::RowEnd)] {
            let data_type = DataType { name: "timestamp".into(), length: Some(6), ..DataType::default() };
            wanted.push(Column { name: name.into(), data_type, generation: Some(generation), ..Column::default() });
        }
    }
    let hashed = table.indexes.iter().filter(|index| index.hashed);
    let taken: HashSet<_> = table.columns.iter().map(|column| fold(&column.name)).collect();
    let names = (1..).map(|number| format_smolstr!("DB_ROW_HASH_{number}")).filter(|name| !taken.contains(&fold(name)));
    for (index, name) in hashed.zip(names) {
        let parts: Vec<_> =
            index.parts.iter().filter_map(IndexPart::column).map(|name| name.replace('`', "``")).collect();
        wanted.push(Column {
            name,
            data_type: DataType { name: "bigint".into(), length: Some(20), unsigned: true, ..DataType::default() },
            nullable: true,
            generation: Some(Generation::Virtual(format_smolstr!("hash(`{}`)", parts.join("`,`")))),
            ..Column::default()
        });
    }
    for mut column in wanted {
        let same = |old: &&Arc<Column>| old.name == column.name && old.generation == column.generation;
        table.hidden_columns.push(old.hidden_columns.iter().find(same).cloned().unwrap_or_else(|| {
            table.last_column_id += 1;
            (column.id, column.invisible) = (table.last_column_id, true);
            column.origin_default = setting.has_rows.then(|| value::origin(&column, None, setting.context).value);
            Arc::new(column)
        }));
    }
}

/// A unique key that is too long for the engine is hashed, and a plain one is cut to a prefix.
pub(super) fn fit_key(index: &mut Index, columns: &Columns, options: &Options, context: &Context) -> Result<(), Why> {
    let limit: u64 = match options.engine.as_str() {
        "myisam" | "mrg_myisam" | "merge" => 1000,
        "aria" => 2300,
        _ => 3072,
    };
    let hashes = index.kind == IndexKind::Unique && context.since(Dialect::MariaDb, 100_400);
    index.hashed &= hashes && options.engine != "memory";
    // The length of the key if unknown character sets are the narrowest, and if they are the widest.
    let mut totals = [0_u64; 2];
    for part in &mut index.parts {
        let IndexPart::Column { name, prefix_length } = part else { continue };
        let Some(draft) = columns.get(&fold(name)) else { continue };
        let (data_type, charset) = (&draft.column.data_type, &draft.column.collation.charset);
        let is_text = data_type.family() == Family::Text;
        let width = if is_text { charset::width(charset).map(u64::from) } else { Some(1) };
        let length = prefix_length.map_or_else(|| key_units(data_type), u64::from);
        if let Some(width) = width.filter(|width| index.kind == IndexKind::Plain && length * width > limit)
            && data_type.is_string()
        {
            *prefix_length = u32::try_from(limit / width).ok();
        }
        totals = [totals[0] + length * width.unwrap_or(1), totals[1] + length * width.unwrap_or(4)];
    }
    if hashes && !index.hashed {
        (totals[0] > limit || totals[1] <= limit).then_some(()).ok_or_else(charset::unknown_charset)?;
        index.hashed = totals[0] > limit;
    }
    Ok(())
}

/// The characters or bytes that a whole column takes in a key.
fn key_units(data_type: &DataType) -> u64 {
    let length = u64::from(data_type.length.unwrap_or(0));
    let packed = |digits: u64| digits / 9 * 4 + (digits % 9).div_ceil(2);
    match data_type.family() {
        Family::Text | Family::Binary if data_type.capacity().is_none() => length,
        Family::Geometry if data_type.name == "point" => 25,
        Family::Text | Family::Binary | Family::Json | Family::Geometry | Family::Vector => u32::MAX.into(),
        Family::Integer { bytes } => bytes.into(),
        Family::Decimal => {
            let scale = u64::from(data_type.scale.unwrap_or(0));
            packed(length - scale) + packed(scale)
        }
        Family::Float | Family::Inet4 => 4,
        Family::Double => 8,
        Family::Bit => length.div_ceil(8),
        Family::Year => 1,
        Family::Date => 3,
        Family::Time => 3 + length.div_ceil(2),
        Family::Timestamp => 4 + length.div_ceil(2),
        Family::DateTime => 5 + length.div_ceil(2),
        Family::Enum => 1 + u64::from(data_type.labels.len() > 255),
        Family::Set if data_type.labels.len() > 32 => 8,
        Family::Set => data_type.labels.len().div_ceil(8) as u64,
        Family::Uuid | Family::Inet6 => 16,
    }
}
