//! Schemas and projections in their wire form.

use std::sync::Arc;

use ddlgate_core::{
    Name, Projection, SchemaView, Source, UnknownTable, VersionView,
    schema::{CheckConstraint, Column, ForeignKey, Generation, Index, IndexKind, IndexPart, Table, Value},
};
use ddlgate_proto::v1::{self as wire, projected_column, value::Kind};

use super::convert::{statement_out, table_out};

pub fn schema_out(view: SchemaView) -> wire::TableSchema {
    let table = view.table;
    let indexes: Vec<wire::Index> = table.indexes.iter().map(index_out).collect();
    let primary = indexes.iter().filter(|index| index.kind() == wire::IndexKind::Primary);
    wire::TableSchema {
        table: table_out(view.name),
        table_uid: view.uid,
        schema_version: view.version.0,
        columns: table.columns.iter().map(|column| column_out(column)).collect(),
        primary_key: primary.flat_map(|index| &index.parts).map(|part| part.column.clone()).collect(),
        valid_through: view.valid_through.0,
        indexes,
        foreign_keys: table.foreign_keys.iter().map(foreign_key_out).collect(),
        hidden_columns: table.hidden_columns.iter().map(|column| column_out(column)).collect(),
        charset: table.options.collation.charset.to_string(),
        collation: table.options.collation.name.to_string(),
        system_versioned: table.options.system_versioned,
        sequence: table.options.sequence,
        engine: table.engine().into(),
        checks: table.checks.iter().map(check_out).collect(),
        checks_known: table.known.checks,
        partitioning: partitioning_out(&table),
        partitioning_known: table.known.partitioning,
        directions_known: table.known.directions,
    }
}

fn check_out(check: &Arc<CheckConstraint>) -> wire::Check {
    wire::Check {
        name: check.name.to_string(),
        condition: check.condition.to_string(),
        enforced: check.enforced,
        column: if check.of_column { check.name.to_string() } else { String::new() },
    }
}

fn partitioning_out(table: &Table) -> Option<wire::Partitioning> {
    let scheme = table.partition_scheme.as_ref()?;
    let partitions = table.partitions.iter().map(|partition| wire::Partition {
        name: partition.name.to_string(),
        values: partition.values.to_string(),
        subpartitions: names_out(&partition.subpartitions),
    });
    Some(wire::Partitioning {
        method: scheme.method.to_string(),
        expression: scheme.expression.to_string(),
        subpartitioning: scheme.subpartitioning.to_string(),
        partitions: partitions.collect(),
    })
}

pub fn column_out(column: &Column) -> wire::Column {
    let (generation, expression) = match &column.generation {
        None => (wire::Generation::Unspecified, ""),
        Some(Generation::Virtual(expression)) => (wire::Generation::Virtual, expression.as_str()),
        Some(Generation::Stored(expression)) => (wire::Generation::Stored, expression.as_str()),
        Some(Generation::RowStart) => (wire::Generation::RowStart, ""),
        Some(Generation::RowEnd) => (wire::Generation::RowEnd, ""),
    };
    wire::Column {
        id: column.id,
        name: column.name.to_string(),
        r#type: column.data_type.to_string(),
        nullable: column.nullable,
        default_value: column.default.clone().map(value_out),
        origin_default: column.origin_default.clone().map(value_out),
        origin_float_bits: column.origin_float,
        data_type: column.data_type.name.to_string(),
        unsigned: column.data_type.unsigned,
        labels: names_out(&column.data_type.labels),
        charset: column.collation.charset.to_string(),
        collation: column.collation.name.to_string(),
        generation: generation.into(),
        generation_expression: expression.into(),
        invisible: column.invisible,
        auto_increment: column.auto_increment,
        json: column.json,
        length: column.data_type.length,
        scale: column.data_type.scale,
        zerofill: column.data_type.zerofill,
        compressed: column.data_type.compressed,
        on_update: column.on_update.clone().unwrap_or_default().into(),
    }
}

pub fn value_out(value: Value) -> wire::Value {
    let kind = match value {
        Value::Null => Kind::Null(true),
        Value::Text(text) => Kind::Text(text.into()),
        Value::Binary(bytes) => Kind::Binary(bytes),
        Value::Expression(sql) => Kind::Expression(sql.into()),
    };
    wire::Value { kind: Some(kind) }
}

fn index_out(index: &Arc<Index>) -> wire::Index {
    let kind = match index.kind {
        IndexKind::Primary => wire::IndexKind::Primary,
        IndexKind::Unique => wire::IndexKind::Unique,
        IndexKind::Plain => wire::IndexKind::Plain,
        IndexKind::Fulltext => wire::IndexKind::Fulltext,
        IndexKind::Spatial => wire::IndexKind::Spatial,
        IndexKind::Vector => wire::IndexKind::Vector,
    };
    let part_out = |part: &IndexPart| match part {
        IndexPart::Column { name, prefix_length, .. } => wire::IndexPart {
            column: name.to_string(),
            prefix_length: prefix_length.unwrap_or(0),
            ..Default::default()
        },
        IndexPart::Expression(sql) => wire::IndexPart { expression: sql.to_string(), ..Default::default() },
    };
    let parts = (0..).zip(&index.parts).map(|(place, part)| wire::IndexPart {
        descending: index.descending.binary_search(&place).is_ok(),
        ..part_out(part)
    });
    wire::Index { name: index.name.to_string(), kind: kind.into(), parts: parts.collect() }
}

fn foreign_key_out(key: &Arc<ForeignKey>) -> wire::ForeignKey {
    wire::ForeignKey {
        name: key.name.to_string(),
        columns: names_out(&key.columns),
        parent: table_out(key.parent.clone()),
        parent_columns: names_out(&key.parent_columns),
        on_delete: key.on_delete.to_string(),
        on_update: key.on_update.to_string(),
    }
}

fn names_out(names: &[Name]) -> Vec<String> {
    names.iter().map(Name::to_string).collect()
}

pub fn projection_out(projection: Projection) -> wire::GetProjectionResponse {
    let columns = projection.columns.into_iter().map(|(name, source)| wire::ProjectedColumn {
        name: name.into(),
        source: Some(match source {
            Source::Field(index) => projected_column::Source::FromIndex(index),
            Source::Fill(value) => projected_column::Source::Fill(value_out(value)),
        }),
    });
    wire::GetProjectionResponse { columns: columns.collect(), written_columns: projection.written_columns }
}

pub fn version_out(view: VersionView) -> wire::TableVersion {
    let state = match (view.uid, &view.why_unknown) {
        (None, _) => wire::TableState::Gone,
        (Some(_), Some(_)) => wire::TableState::Unknown,
        (Some(_), None) => wire::TableState::Known,
    };
    wire::TableVersion {
        table: table_out(view.name),
        table_uid: view.uid.unwrap_or(0),
        schema_version: view.version.0,
        state: state.into(),
        why_unknown: view.why_unknown.unwrap_or_default(),
        statement: view.statement.as_deref().map(statement_out),
        imported: view.imported,
        is_view: view.is_view,
    }
}

pub fn unknown_tables_out(tables: Vec<UnknownTable>) -> Vec<wire::UnknownTable> {
    let unknown_table_out = |UnknownTable { name, since, cause }| wire::UnknownTable {
        table: table_out(name),
        since_position: since.0,
        cause: cause.into(),
    };
    tables.into_iter().map(unknown_table_out).collect()
}
