//! A table's schema as JSON, and what a DDL does to a table.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use ddlgate_change::{
    OldRows, TableChange, Value,
    schema::{Column, ForeignKey, Generation, Index, IndexKind, TableSchema},
};
use ddlgate_client::proto::TableName;
use serde_json::{Value as Json, json, to_writer};

use super::{
    stored,
    values::{Key, Objects},
};

pub(super) fn write_change(out: &mut Vec<u8>, TableChange { before, after, rows }: &TableChange) -> io::Result<()> {
    let word = match rows {
        OldRows::Same => "same",
        OldRows::Gone => "gone",
        OldRows::Converted | OldRows::Changed => "changed",
    };
    write!(out, r#"{{"rows":"{word}""#)?;
    for (field, schema) in [("before", before), ("after", after)] {
        write!(out, r#","{field}":"#)?;
        match schema {
            Some(schema) => write(out, schema)?,
            None => out.extend_from_slice(b"null"),
        }
    }
    if let (Some(before), Some(after), OldRows::Same) = (before, after, rows) {
        let old: HashSet<_> = before.columns.iter().map(|column| column.id).collect();
        let added = after.columns.iter().filter(|column| !old.contains(&column.id));
        write_values(out, "old_rows_read", added, stored::origin_of)?;
    }
    out.write_all(b"}")
}

pub(super) fn write(out: &mut Vec<u8>, schema: &TableSchema) -> io::Result<()> {
    let mut object = name(schema.table.as_ref());
    object["uid"] = schema.table_uid.to_string().into();
    object["columns"] = schema.columns.iter().map(column).collect();
    object["primary_key_columns"] = json!(schema.primary_key);
    object["keys"] = schema.indexes.iter().map(key).collect();
    object["foreign_keys"] = schema.foreign_keys.iter().map(foreign_key).collect();
    to_writer(&mut *out, &object)?;
    // The object goes on with values, whose numbers the library's own type would round.
    out.pop();
    write_values(out, "defaults", schema.columns.iter(), stored::default_of)?;
    out.write_all(b"}")
}

pub(super) fn name(table: Option<&TableName>) -> Json {
    json!({ "database": table.map(|table| &table.database), "table": table.map(|table| &table.name) })
}

fn write_values<'a>(
    out: &mut Vec<u8>,
    field: &'static str,
    columns: impl Iterator<Item = &'a Column>,
    value_of: fn(&'a Column) -> Option<Value<'a>>,
) -> io::Result<()> {
    let members = Vec::from_iter(columns.filter_map(|column| Some((Key::new(&column.name), value_of(column)?))));
    let mut objects = Objects::new(out);
    objects.write(field, members.iter().map(|(key, value)| (key, value)))?;
    objects.finish()
}

fn column(column: &Column) -> Json {
    let generated = match column.generation() {
        Generation::Virtual => "virtual",
        Generation::Stored => "stored",
        Generation::RowStart => "row-start",
        Generation::RowEnd => "row-end",
        _ => "",
    };
    let mut object = without_blanks(json!({
        "id": column.id,
        "name": column.name,
        "type": column.r#type,
        "data_type": column.data_type,
        "json": column.json,
        "labels": column.labels,
        "charset": column.charset,
        "collation": column.collation,
        "generated": generated,
        "expression": column.generation_expression,
        "invisible": column.invisible,
        "auto_increment": column.auto_increment,
    }));
    object["nullable"] = column.nullable.into();
    object
}

fn key(index: &Index) -> Json {
    let kind = match index.kind() {
        IndexKind::Primary => "primary",
        IndexKind::Unique => "unique",
        IndexKind::Fulltext => "fulltext",
        IndexKind::Spatial => "spatial",
        IndexKind::Vector => "vector",
        _ => "plain",
    };
    let parts = index.parts.iter().map(|part| {
        let prefix_length = Some(part.prefix_length).filter(|length| *length > 0);
        without_blanks(json!({ "column": part.column, "prefix_length": prefix_length, "expression": part.expression }))
    });
    json!({ "name": index.name, "kind": kind, "parts": Json::from_iter(parts) })
}

fn foreign_key(key: &ForeignKey) -> Json {
    let action = |rule: &str| match rule {
        "CASCADE" => "cascade",
        "SET NULL" => "set-null",
        _ => "restrict",
    };
    json!({
        "name": key.name,
        "columns": key.columns,
        "parent": name(key.parent.as_ref()),
        "parent_columns": key.parent_columns,
        "on_delete": action(&key.on_delete),
        "on_update": action(&key.on_update),
    })
}

/// Leaves out the members that are null, false or empty.
fn without_blanks(mut object: Json) -> Json {
    let blanks = [json!(null), json!(false), json!(""), json!([])];
    object.as_object_mut().into_iter().for_each(|members| members.retain(|_, value| !blanks.contains(value)));
    object
}
