//! The columns that MariaDB adds of its own accord.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::format_smolstr;

use super::{Setting, fold};

use crate::schema::{Column, DataType, Generation, IndexPart, Table, value};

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
    let nullable: HashSet<_> =
        table.columns.iter().filter(|column| column.nullable).map(|column| &column.name).collect();
    let names = (1..).map(|number| format_smolstr!("DB_ROW_HASH_{number}")).filter(|name| !taken.contains(&fold(name)));
    for (index, name) in hashed.zip(names) {
        let parts: Vec<_> =
            index.parts.iter().filter_map(IndexPart::column).map(|name| name.replace('`', "``")).collect();
        wanted.push(Column {
            name,
            data_type: DataType { name: "bigint".into(), length: Some(20), unsigned: true, ..DataType::default() },
            nullable: index.parts.iter().any(|part| part.column().is_none_or(|name| nullable.contains(name))),
            generation: Some(Generation::Virtual(format_smolstr!("hash(`{}`)", parts.join("`,`")))),
            ..Column::default()
        });
    }
    for mut column in wanted {
        let same = |old: &&Arc<Column>| {
            old.name == column.name && old.generation == column.generation && old.nullable == column.nullable
        };
        table.hidden_columns.push(old.hidden_columns.iter().find(same).cloned().unwrap_or_else(|| {
            table.last_column_id += 1;
            (column.id, column.invisible) = (table.last_column_id, true);
            column.origin_default = setting.has_rows.then(|| value::origin(&column, None, setting.context).value);
            Arc::new(column)
        }));
    }
}
