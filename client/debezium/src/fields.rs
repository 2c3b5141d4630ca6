//! What a record's own schema says of a table's columns.

use std::collections::HashMap;

use serde::Deserialize;

/// The types that Kafka Connect has given to the columns of one table.
#[derive(Debug, Default)]
pub struct Fields(HashMap<String, Field>);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Field {
    field: String,
    /// Such as `int64` or `bytes`.
    pub r#type: String,
    /// Such as `io.debezium.time.MicroTime`.
    pub name: String,
    fields: Vec<Field>,
}

impl Fields {
    pub(crate) fn parse(schema: &str) -> Option<Self> {
        let envelope = serde_json::from_str::<Option<Field>>(schema).ok()?.unwrap_or_default();
        let row = envelope.fields.into_iter().find(|image| image.field == "after").unwrap_or_default();
        Some(Self(row.fields.into_iter().map(|column| (column.field.clone(), column)).collect()))
    }

    pub(crate) fn get(&self, column: &str) -> Option<&Field> {
        self.0.get(column)
    }
}
