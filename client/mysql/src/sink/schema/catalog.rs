//! The catalog's schemas, as the writer of statements takes them.

use std::sync::Arc;

use ddlgate_change::{
    Table, TableChange,
    schema::{self as wire, TableSchema, ValueKind},
};
use ddlgate_sql::{
    schema::{self, Collation, IndexKind, IndexPart, TableName, Value},
    write::Versions,
};

use super::steps::name_of;

pub(in crate::sink) fn table_name(table: Table) -> TableName {
    TableName { database: table.database.into(), name: table.name.into() }
}

pub(super) fn versions(change: &TableChange) -> Versions {
    let version = |schema: &TableSchema| (table_name(name_of(schema)), table(schema));
    Versions { before: change.before.as_deref().map(version), after: change.after.as_deref().map(version) }
}

pub(in crate::sink) fn table(table: &TableSchema) -> schema::Table {
    let options = schema::Options {
        collation: collation(&table.charset, &table.collation),
        system_versioned: table.system_versioned,
        sequence: table.sequence,
        ..schema::Options::default()
    };
    schema::Table {
        columns: table.columns.iter().map(column).map(Arc::new).collect(),
        indexes: table.indexes.iter().map(index).map(Arc::new).collect(),
        foreign_keys: table.foreign_keys.iter().map(foreign_key).map(Arc::new).collect(),
        options: Arc::new(options),
        ..schema::Table::default()
    }
}

fn collation(charset: &str, name: &str) -> Collation {
    Collation { charset: charset.into(), name: name.into() }
}

/// Without its expression, which the writer takes from the statement or from the target.
fn column(column: &wire::Column) -> schema::Column {
    schema::Column {
        id: column.id,
        name: column.name.as_str().into(),
        data_type: ddlgate_change::data_type(column),
        collation: collation(&column.charset, &column.collation),
        nullable: column.nullable,
        default: column.default_value.as_ref().and_then(|default| default.kind.as_ref()).map(value),
        origin_default: column.origin_default.as_ref().and_then(|default| default.kind.as_ref()).map(value),
        invisible: column.invisible,
        auto_increment: column.auto_increment,
        on_update: (!column.on_update.is_empty()).then(|| column.on_update.as_str().into()),
        json: column.json,
        ..schema::Column::default()
    }
}

fn value(value: &ValueKind) -> Value {
    match value {
        ValueKind::Text(text) => Value::Text(text.into()),
        ValueKind::Binary(bytes) => Value::Binary(bytes.clone()),
        ValueKind::Expression(text) => Value::Expression(text.into()),
        _ => Value::Null,
    }
}

fn index(index: &wire::Index) -> schema::Index {
    let kind = match index.kind() {
        wire::IndexKind::Primary => IndexKind::Primary,
        wire::IndexKind::Unique => IndexKind::Unique,
        wire::IndexKind::Fulltext => IndexKind::Fulltext,
        wire::IndexKind::Spatial => IndexKind::Spatial,
        wire::IndexKind::Vector => IndexKind::Vector,
        _ => IndexKind::Plain,
    };
    let parts = index.parts.iter().map(|part| match part.column.as_str() {
        "" => IndexPart::Expression(part.expression.as_str().into()),
        name => IndexPart::Column {
            name: name.into(),
            prefix_length: Some(part.prefix_length).filter(|length| *length > 0),
        },
    });
    let descending = (0..).zip(&index.parts).filter_map(|(place, part)| part.descending.then_some(place)).collect();
    schema::Index {
        descending,
        name: index.name.as_str().into(),
        kind,
        parts: parts.collect(),
        ..schema::Index::default()
    }
}

fn foreign_key(key: &wire::ForeignKey) -> schema::ForeignKey {
    schema::ForeignKey {
        name: key.name.as_str().into(),
        columns: key.columns.iter().map(Into::into).collect(),
        parent: table_name(Table::from_wire(key.parent.clone().unwrap_or_default())),
        parent_columns: key.parent_columns.iter().map(Into::into).collect(),
        on_delete: key.on_delete.as_str().into(),
        on_update: key.on_update.as_str().into(),
    }
}
