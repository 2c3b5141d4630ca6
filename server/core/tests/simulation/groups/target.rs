//! A strict database with one merged table. It goes by names, as SQL does, and knows nothing of shards.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::{
    group::{Step, Work},
    schema::{Column, IndexKind, IndexPart, Table, Value},
};

use super::scripts::Cells;

#[derive(Default)]
pub struct Target {
    pub table: Table,
    pub rows: Vec<Cells>,
    /// The last step that has changed the table's definition.
    pub layout_step: u64,
    /// The last step that has ended, and why it was refused.
    last: (u64, Option<String>),
    /// One line for each step.
    pub history: Vec<String>,
    /// The generation in which a label last got rows.
    pub written: BTreeMap<String, u64>,
}

pub fn cell(value: Option<&Value>) -> Option<String> {
    match value? {
        Value::Null => None,
        Value::Text(text) => Some(text.to_string()),
        other => panic!("no script has {other:?}"),
    }
}

fn fits(column: &Column, value: &Option<String>) -> bool {
    match (value, column.data_type.name.as_str()) {
        (None, _) => column.nullable,
        (Some(text), "smallint") => text.parse::<i16>().is_ok(),
        (Some(text), "int") => text.parse::<i32>().is_ok(),
        (Some(text), "bigint") => text.parse::<i64>().is_ok(),
        (Some(text), "varchar") => Some(text.len() as u32) <= column.data_type.length,
        (_, other) => panic!("no script needs a {other}"),
    }
}

/// Why a server would refuse these rows in this table.
pub fn objection(table: &Table, rows: &[Cells]) -> Option<String> {
    let names = BTreeSet::from_iter(table.columns.iter().map(|column| column.name.as_str()));
    assert_eq!(names.len(), table.columns.len(), "every_name_stands_once");
    for row in rows {
        assert!(row.keys().eq(&names), "every_step_names_real_columns: {row:?}");
        if let Some(column) = table.columns.iter().find(|column| !fits(column, &row[column.name.as_str()])) {
            return Some(format!("{} does not take {:?}", column.name, row[column.name.as_str()]));
        }
    }
    let mut keys = table.indexes.iter().filter(|key| matches!(key.kind, IndexKind::Primary | IndexKind::Unique));
    keys.find_map(|key| {
        let value = |row: &Cells, part: &IndexPart| match part {
            IndexPart::Column { name, .. } => row[name.as_str()].clone(),
            other => panic!("no script has {other:?}"),
        };
        let values = rows.iter().map(|row| Vec::from_iter(key.parts.iter().map(|part| value(row, part))));
        (BTreeSet::from_iter(values).len() < rows.len()).then(|| format!("two rows are equal in {}", key.name))
    })
}

impl Target {
    /// Runs a step unless it has run, and gives its refusal. `None` if the table is past it.
    pub fn run(&mut self, step: &Step) -> Option<Option<String>> {
        if self.last.0 < step.id {
            self.history.push(match &step.work {
                Work::Reshape { after, .. } => {
                    after.columns.iter().map(|it| format!("{}#{} ", it.name, it.id)).collect()
                }
                other => format!("{other:?}"),
            });
            assert_eq!(step.after, self.last.0, "every_step_follows_the_last");
            self.last = (step.id, self.work(step));
        }
        (self.last.0 == step.id).then(|| self.last.1.clone())
    }

    fn work(&mut self, step: &Step) -> Option<String> {
        let is_meant = |row: &Cells, labels: &[ddlgate_core::Name]| {
            labels.is_empty() || labels.iter().any(|label| row[step.shard_column.as_str()].as_deref() == Some(label))
        };
        match &step.work {
            Work::Reshape { before, after, conversion, .. } => {
                assert_eq!(*before.clone().unwrap_or_default(), self.table, "every_step_follows_the_last");
                assert_ne!(**after, self.table, "every_ddl_runs_once");
                let value = |row: &Cells, new: &Column| match self.table.columns.iter().find(|old| old.id == new.id) {
                    // A conversion is not strict.
                    Some(old) => row[old.name.as_str()].clone().map(|text| {
                        if conversion.is_none() || fits(new, &Some(text.clone())) { text } else { "0".into() }
                    }),
                    None => cell(new.default.as_ref()),
                };
                let reshaped = |row| after.columns.iter().map(|new| (new.name.to_string(), value(row, new))).collect();
                let rows = Vec::from_iter(self.rows.iter().map(reshaped));
                if let Some(refusal) = objection(after, &rows) {
                    return Some(refusal);
                }
                (self.table, self.rows, self.layout_step) = (Table::clone(after), rows, step.id);
            }
            Work::Delete { labels } => self.rows.retain(|row| !is_meant(row, labels)),
            Work::Set { labels, values } => {
                for row in self.rows.iter_mut().filter(|row| is_meant(row, labels)) {
                    row.extend(values.iter().map(|(name, value)| (name.to_string(), cell(Some(value)))));
                }
            }
            Work::Copy { labels, from, to, unless } => {
                for row in self.rows.iter_mut().filter(|row| is_meant(row, labels)) {
                    let value = row[from.as_str()].clone();
                    row.extend((unless.is_none() || value != cell(unless.as_ref())).then(|| (to.to_string(), value)));
                }
            }
        }
        assert_eq!(objection(&self.table, &self.rows), None, "every_step_on_rows_fits_the_table: {:#?}", self.history);
        None
    }
}
