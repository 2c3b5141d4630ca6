//! `ddlgate schema show`, and how the parts of a schema are spelled.

use ddlgate_client::{
    Client, Table,
    proto::{self, Generation, TableState, value::Kind},
};
use serde_json::{Value, json};

use super::position_or_stable;
use crate::{
    Result, keys,
    output::{self, Report, short_name},
    positions::Positions,
};

#[derive(clap::Args)]
pub struct Args {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The table, by the name that it has at the position [default: list the tables]
    #[arg(value_name = "DB.TABLE")]
    table: Option<String>,
    /// List only this database
    #[arg(long, conflicts_with = "table", value_name = "DB")]
    database: Option<String>,
    /// After every DDL at or below this [default: the stable watermark]
    #[arg(long, visible_alias = "at")]
    position: Option<String>,
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let status = client.status(&args.feed).await?;
    let (position, positions) =
        (position_or_stable(client, &args.feed, &status, args.position.as_deref()).await?, Positions::of(&status));
    if position == 0 && status.stable_watermark > 0 {
        return Err("position 0 is before everything; give a later one, or none for the stable watermark".into());
    }
    let Some(table) = args.table else {
        let tables = client.tables(&args.feed, &args.database.unwrap_or_default(), position).await?;
        return Ok(list(&tables, position, &positions));
    };
    let schema = client.schema(&args.feed, &keys::table(&table)?, position).await?;
    let (version, through) = (positions.show(schema.schema_version, ""), positions.show(schema.valid_through, ""));
    let mut lines = vec![
        format!("Table {}, uid {}", name_of(&schema.table), schema.table_uid),
        format!("Version {version}, valid through {through}"),
    ];
    let columns = schema.columns.iter().map(|column| {
        [column.id.to_string(), column.name.clone(), column_definition(column), spell(&column.origin_default)]
    });
    lines.extend(output::table(["ID", "COLUMN", "DEFINITION", "OLDER ROWS HOLD"], columns));
    let mut others = other_parts(&schema);
    let flags = [
        (schema.checks_known, "its checks"),
        (schema.partitioning_known, "its partitions"),
        (schema.directions_known, "the directions of its indexes"),
    ];
    let unknown: Vec<_> = flags.into_iter().filter_map(|(is_known, what)| (!is_known).then_some(what)).collect();
    others.extend((!unknown.is_empty()).then(|| format!("Not known: {}.", unknown.join(", "))));
    lines.extend((!others.is_empty()).then(String::new).into_iter().chain(others));
    Ok(Report { lines, json: schema_json(&schema) })
}

fn list(tables: &[proto::TableVersion], position: u64, positions: &Positions) -> Report {
    let mut lines = vec![format!("Tables at {}: {}", positions.show(position, ""), tables.len())];
    let rows = tables.iter().map(|table| {
        [name_of(&table.table), table.table_uid.to_string(), table.schema_version.to_string(), columns_state(table)]
    });
    lines.extend(output::table(["TABLE", "UID", "VERSION", "COLUMNS"], rows));
    let tables: Vec<Value> = tables.iter().map(version_json).collect();
    Report { lines, json: json!({ "position": position.to_string(), "tables": tables }) }
}

pub fn table_of(name: &Option<proto::TableName>) -> Table {
    let name = name.clone().unwrap_or_default();
    Table::new(name.database, name.name)
}

pub fn name_of(name: &Option<proto::TableName>) -> String {
    keys::show_table(&table_of(name))
}

pub fn columns_state(version: &proto::TableVersion) -> String {
    match version.state() {
        TableState::Unknown => format!("unknown: {}", version.why_unknown),
        state => short_name(state.as_str_name()).to_lowercase(),
    }
}

pub fn column_definition(column: &proto::Column) -> String {
    let generated = |kind| format!("AS ({}) {kind}", column.generation_expression);
    let has_default = column.default_value.as_ref().is_some_and(|value| !matches!(value.kind, Some(Kind::Null(_))));
    let words = [
        column.r#type.clone(),
        labelled("CHARSET", &column.charset),
        labelled("COLLATE", &column.collation),
        match column.generation() {
            Generation::Virtual => generated("VIRTUAL"),
            Generation::Stored => generated("STORED"),
            Generation::RowStart => "AS ROW START".into(),
            Generation::RowEnd => "AS ROW END".into(),
            _ => String::new(),
        },
        only_if(!column.nullable, "NOT NULL"),
        only_if(has_default, &labelled("DEFAULT", &spell(&column.default_value))),
        labelled("ON UPDATE", &column.on_update),
        only_if(column.auto_increment, "AUTO_INCREMENT"),
        only_if(column.invisible, "INVISIBLE"),
    ];
    joined(words)
}

/// A line for each index, foreign key, check, option and partition.
pub fn other_parts(schema: &proto::TableSchema) -> Vec<String> {
    let indexes = schema.indexes.iter().map(|index| {
        let parts = index.parts.iter().map(|part| {
            let subject = match part.prefix_length {
                _ if part.column.is_empty() => format!("({})", part.expression),
                0 => part.column.clone(),
                length => format!("{}({length})", part.column),
            };
            joined([subject, only_if(part.descending, "DESC")])
        });
        let head = match index.kind() {
            proto::IndexKind::Primary => "PRIMARY KEY".into(),
            proto::IndexKind::Plain => format!("KEY {}", index.name),
            kind => format!("{} KEY {}", short_name(kind.as_str_name()), index.name),
        };
        format!("{head} ({})", parts.collect::<Vec<_>>().join(", "))
    });
    let foreign_keys = schema.foreign_keys.iter().map(|key| {
        let (own, parent, theirs) = (key.columns.join(", "), name_of(&key.parent), key.parent_columns.join(", "));
        let head = format!("FOREIGN KEY {} ({own}) REFERENCES {parent} ({theirs})", key.name);
        joined([head, labelled("ON DELETE", &key.on_delete), labelled("ON UPDATE", &key.on_update)])
    });
    let checks = schema.checks.iter().map(|check| {
        joined([format!("CHECK {} ({})", check.name, check.condition), only_if(!check.enforced, "NOT ENFORCED")])
    });
    let partitioning = schema.partitioning.iter().flat_map(|scheme| {
        let head = format!("PARTITION BY {} ({})", scheme.method, scheme.expression);
        let partitions = scheme.partitions.iter().map(|partition| {
            let subpartitions = labelled("WITH SUBPARTITIONS", &partition.subpartitions.join(", "));
            joined([format!("PARTITION {}", partition.name), partition.values.clone(), subpartitions])
        });
        [joined([head, labelled("SUBPARTITION BY", &scheme.subpartitioning)])].into_iter().chain(partitions)
    });
    let options = [
        labelled("ENGINE", &schema.engine),
        joined([labelled("DEFAULT CHARSET", &schema.charset), labelled("COLLATE", &schema.collation)]),
        only_if(schema.system_versioned, "WITH SYSTEM VERSIONING"),
        only_if(schema.sequence, "SEQUENCE"),
    ];
    indexes
        .chain(foreign_keys)
        .chain(checks)
        .chain(options)
        .chain(partitioning)
        .filter(|line| !line.is_empty())
        .collect()
}

fn spell(value: &Option<proto::Value>) -> String {
    match value.as_ref().and_then(|value| value.kind.as_ref()) {
        Some(Kind::Null(_)) => "NULL".into(),
        Some(Kind::Text(text)) => format!("'{}'", text.replace('\'', "''")),
        Some(Kind::Binary(bytes)) => format!("x'{}'", hex::encode(bytes)),
        Some(Kind::Expression(sql)) => format!("({sql})"),
        _ => String::new(),
    }
}

fn labelled(label: &str, text: &str) -> String {
    only_if(!text.is_empty(), &format!("{label} {text}"))
}

fn only_if(holds: bool, text: &str) -> String {
    if holds { text.into() } else { String::new() }
}

fn joined<const N: usize>(words: [String; N]) -> String {
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

pub fn name_json(name: &Option<proto::TableName>) -> Value {
    let table = table_of(name);
    json!({ "database": table.database, "name": table.name })
}

pub fn version_json(version: &proto::TableVersion) -> Value {
    json!({
        "table": name_json(&version.table),
        "table_uid": version.table_uid.to_string(),
        "schema_version": version.schema_version.to_string(),
        "state": short_name(version.state().as_str_name()),
        "why_unknown": version.why_unknown,
    })
}

pub fn schema_json(schema: &proto::TableSchema) -> Value {
    let indexes = schema.indexes.iter().map(|index| {
        let parts = index.parts.iter().map(|part| {
            json!({
                "column": part.column,
                "prefix_length": part.prefix_length,
                "expression": part.expression,
                "descending": part.descending,
            })
        });
        json!({ "name": index.name, "kind": short_name(index.kind().as_str_name()), "parts": Value::from_iter(parts) })
    });
    let foreign_keys = schema.foreign_keys.iter().map(|key| {
        json!({
            "name": key.name,
            "columns": key.columns,
            "parent": name_json(&key.parent),
            "parent_columns": key.parent_columns,
            "on_delete": key.on_delete,
            "on_update": key.on_update,
        })
    });
    let checks = schema.checks.iter().map(|check| {
        json!({ "name": check.name, "condition": check.condition, "enforced": check.enforced, "column": check.column })
    });
    let partitioning = schema.partitioning.as_ref().map(|scheme| {
        let partitions = (scheme.partitions.iter())
            .map(|one| json!({ "name": one.name, "values": one.values, "subpartitions": one.subpartitions }));
        json!({
            "method": scheme.method,
            "expression": scheme.expression,
            "subpartitioning": scheme.subpartitioning,
            "partitions": Value::from_iter(partitions),
        })
    });
    json!({
        "table": name_json(&schema.table),
        "table_uid": schema.table_uid.to_string(),
        "schema_version": schema.schema_version.to_string(),
        "valid_through": schema.valid_through.to_string(),
        "columns": Value::from_iter(schema.columns.iter().map(column_json)),
        "hidden_columns": Value::from_iter(schema.hidden_columns.iter().map(column_json)),
        "primary_key": schema.primary_key,
        "indexes": Value::from_iter(indexes),
        "foreign_keys": Value::from_iter(foreign_keys),
        "charset": schema.charset,
        "collation": schema.collation,
        "system_versioned": schema.system_versioned,
        "sequence": schema.sequence,
        "engine": schema.engine,
        "checks": Value::from_iter(checks),
        "checks_known": schema.checks_known,
        "partitioning": partitioning,
        "partitioning_known": schema.partitioning_known,
        "directions_known": schema.directions_known,
    })
}

fn column_json(column: &proto::Column) -> Value {
    let value = |value: &Option<proto::Value>| match value.as_ref().and_then(|value| value.kind.as_ref()) {
        Some(Kind::Null(_)) => json!({ "null": true }),
        Some(Kind::Text(text)) => json!({ "text": text }),
        Some(Kind::Binary(bytes)) => json!({ "hex": hex::encode(bytes) }),
        Some(Kind::Expression(sql)) => json!({ "expression": sql }),
        _ => Value::Null,
    };
    let generation = Some(column.generation()).filter(|kind| *kind != Generation::Unspecified);
    json!({
        "id": column.id,
        "name": column.name,
        "type": column.r#type,
        "data_type": column.data_type,
        "unsigned": column.unsigned,
        "length": column.length,
        "scale": column.scale,
        "labels": column.labels,
        "charset": column.charset,
        "collation": column.collation,
        "nullable": column.nullable,
        "default_value": value(&column.default_value),
        "origin_default": value(&column.origin_default),
        "generation": generation.map(|kind| short_name(kind.as_str_name())),
        "generation_expression": column.generation_expression,
        "invisible": column.invisible,
        "auto_increment": column.auto_increment,
        "on_update": column.on_update,
        "json": column.json,
    })
}
