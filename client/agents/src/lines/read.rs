//! Takes a line apart again, with the schema that the catalog has for it.

use std::{borrow::Cow, collections::BTreeMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use ddlgate_change::{
    Document, Edit, Image, JsonText, Members, Operation, RowChange, Value, same_name,
    schema::{Column, TableSchema},
};
use serde::Deserialize;
use serde_json::{from_str, value::RawValue};

/// The fields of any line that a copy needs.
#[derive(Deserialize)]
pub(crate) struct Line<'a> {
    #[serde(borrow, default)]
    pub database: Cow<'a, str>,
    #[serde(borrow, default)]
    pub table: Cow<'a, str>,
    pub r#type: Kind,
    #[serde(deserialize_with = "from_digits")]
    pub position: u64,
    #[serde(default)]
    pub ts: Option<u32>,
    #[serde(default)]
    pub commit: bool,
    #[serde(default)]
    pub ordinal: u32,
    #[serde(default)]
    pub tables: Vec<TableEntry>,
    pub parent: Option<Name>,
    #[serde(default)]
    pub foreign_key: String,
    #[serde(default)]
    pub action: String,
    #[serde(borrow, default)]
    data: Members<'a>,
    #[serde(borrow, default)]
    old: Members<'a>,
    #[serde(borrow, default)]
    r#where: Members<'a>,
    #[serde(borrow, default)]
    set: Members<'a>,
    #[serde(borrow, default)]
    json_edits: Members<'a>,
    #[serde(default)]
    json_nulls: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    invalid_json: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Insert,
    Update,
    Delete,
    Cascade,
    Ddl,
    BootstrapStart,
    BootstrapInsert,
    BootstrapComplete,
    Watermark,
}

/// What a DDL's line says of one table.
#[derive(Deserialize)]
pub(crate) struct TableEntry {
    pub rows: String,
    pub before: Option<Name>,
    pub after: Option<Name>,
}

#[derive(Deserialize)]
pub(crate) struct Name {
    pub database: String,
    pub table: String,
}

#[derive(Deserialize)]
struct EditEntry<'a> {
    op: &'a str,
    path: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

fn from_digits<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    <&str>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

impl<'a> Line<'a> {
    /// It fails with a phrase that quotes nothing of the line, as the other methods do.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        serde_json::from_slice(bytes)
            .map_err(|error| format!("it is no line of ddlgate's, from byte {} on", error.column()))
    }

    /// The row of an insert, a delete or a snapshot.
    pub fn row(&self, schema: &TableSchema) -> Result<Image<'a>, String> {
        self.image(&self.data, "data", schema)
    }

    /// `is_in_key` says which columns name a row in a minimal image.
    pub fn change(&self, schema: &TableSchema, is_in_key: impl Fn(&str) -> bool) -> Result<RowChange<'a>, String> {
        let mut row = self.row(schema)?;
        match self.r#type {
            Kind::Update => {}
            Kind::Delete => return Ok(RowChange { before: Some(row), after: None }),
            _ => return Ok(RowChange { before: None, after: Some(row) }),
        }
        // A column that `old` lacks has kept its value, or the log has not told its former one. Only a full image has an
        // old value beyond the key, and even that may lack those of large columns.
        let mut before = self.image(&self.old, "old", schema)?;
        let is_full = self.old.iter().any(|(name, _)| !is_in_key(name));
        let is_large = |column: &Column| column.data_type.ends_with("blob") || column.data_type.ends_with("text");
        for ((column, old), new) in schema.columns.iter().zip(&mut before).zip(&row) {
            let is_told = is_full && !is_large(column) && !column.json && !is_geometry(column);
            if old.is_none() && (is_told || is_in_key(&column.name)) {
                old.clone_from(new);
            }
        }
        let edits = self.json_edits.by_column(schema, |_, _, json| edits(json).ok_or("an edit is damaged".into()))?;
        row.iter_mut().zip(edits).filter(|(_, edits)| edits.is_some()).for_each(|(value, edits)| *value = edits);
        Ok(RowChange { before: Some(before), after: Some(row) })
    }

    /// The values in a cascade's `where`, and those in its `set`, in the order of the foreign key's columns.
    pub fn cascade_values(&self, schema: &TableSchema, columns: &[String]) -> Result<[Vec<Value<'a>>; 2], String> {
        let in_order = |mut image: Image<'a>| {
            let places =
                columns.iter().filter_map(|name| schema.columns.iter().position(|it| same_name(&it.name, name)));
            Vec::from_iter(places.filter_map(|place| image[place].take()))
        };
        Ok([self.image(&self.r#where, "where", schema)?, self.image(&self.set, "set", schema)?].map(in_order))
    }

    fn image(&self, members: &Members<'a>, field: &str, schema: &TableSchema) -> Result<Image<'a>, String> {
        members.by_column(schema, |column, name, json| {
            let is_in = |lists: &BTreeMap<String, Vec<String>>| {
                lists.get(field).is_some_and(|it| it.iter().any(|own| own == name))
            };
            let value = match column.json {
                _ if json == "null" && !is_in(&self.json_nulls) => Some(Value::Null),
                true if is_in(&self.invalid_json) => text(json).map(Value::Json),
                true => Some(Value::Json(json.into())),
                false => value(json, column),
            };
            value.ok_or_else(|| format!("the value of the column {name:?} is none of the type {:.80}", column.r#type))
        })
    }
}

fn is_geometry(column: &Column) -> bool {
    ["geom", "point", "linestring", "polygon"].iter().any(|part| column.data_type.contains(part))
}

fn text(json: &str) -> Option<Cow<'_, str>> {
    from_str(json).ok().map(|JsonText(text)| text)
}

fn value<'a>(json: &'a str, column: &Column) -> Option<Value<'a>> {
    match column.data_type.as_str() {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if !column.unsigned => {
            json.parse().ok().map(Value::Signed)
        }
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "bit" => {
            json.parse().ok().map(Value::Unsigned)
        }
        "float" => json.parse().ok().map(Value::Float),
        "double" => json.parse().ok().map(Value::Double),
        "decimal" => json.parse::<f64>().ok().map(|_| Value::Decimal(json.into())),
        "set" => {
            from_str::<Vec<JsonText>>(json).ok().map(|all| Value::Set(all.into_iter().map(|JsonText(it)| it).collect()))
        }
        "vector" => from_str(json).ok().map(Value::Vector),
        name if name.ends_with("binary") || name.ends_with("blob") => {
            BASE64_STANDARD.decode(&*text(json)?).ok().map(|bytes| Value::Binary(bytes.into()))
        }
        _ if json == r#""""# && is_geometry(column) => Some(Value::Binary(Cow::default())),
        _ => text(json).map(Value::Text),
    }
}

fn edits(json: &str) -> Option<Value<'static>> {
    let edits = from_str::<Vec<EditEntry>>(json).ok()?.into_iter().map(|EditEntry { op, path, value }| {
        let part = Document::Scalar(value.map_or("null", RawValue::get).into());
        let operation = match op {
            "replace" => Operation::Replace(part),
            "insert" => Operation::Insert(part),
            "remove" => Operation::Remove,
            _ => return None,
        };
        Some(Edit { path, operation })
    });
    edits.collect::<Option<_>>().map(Value::Edits)
}
