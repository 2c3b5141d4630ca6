//! The CREATE statements that make a table of the catalog, for a copy that cannot ask the source.

use ddlgate_change::{
    Dialect, Snapshot, Table,
    schema::{Column, ForeignKey, Generation, Index, IndexKind, Partitioning, TableSchema, ValueKind},
};

use crate::{create_text::to_import, literal, qualified, quoted};

/// What a source of this dialect would show of a table and its database. The catalog has no comments, no table options
/// but the collation, and no SRID of a column.
pub fn of(table: &Table, schema: &TableSchema, dialect: Dialect) -> Snapshot {
    let collation = collation(&schema.charset, &schema.collation);
    let columns = schema.columns.iter().map(|it| column(it, schema, dialect));
    let checks = schema.checks.iter().filter(|check| check.column.is_empty()).map(|check| {
        let enforced = if check.enforced { "" } else { " NOT ENFORCED" };
        format!("CONSTRAINT {} CHECK ({}){enforced}", quoted(&check.name), check.condition)
    });
    let keys = schema.indexes.iter().map(index).chain(schema.foreign_keys.iter().map(foreign_key));
    let parts = Vec::from_iter(columns.chain(keys).chain(checks)).join(",\n  ");
    let partitions = schema.partitioning.as_ref().map(partitioning).unwrap_or_default();
    let sql = format!("CREATE TABLE {} (\n  {parts}\n) ENGINE=InnoDB{collation}{partitions}", quoted(&table.name));
    let database = format!("CREATE DATABASE {}{collation}", quoted(&table.database));
    Snapshot {
        dialect,
        database: to_import(&table.database, &database, ""),
        table: to_import(&table.database, &sql, ""),
        may_defer_indexes: false,
    }
}

fn clause(keyword: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" {keyword} {text}") }
}

fn collation(charset: &str, name: &str) -> String {
    clause("CHARACTER SET", charset) + &clause("COLLATE", name)
}

fn names(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| quoted(name))).join(", ")
}

fn column(column: &Column, schema: &TableSchema, dialect: Dialect) -> String {
    let mut sql = format!("{} ", quoted(&column.name));
    sql += &match column.labels.is_empty() {
        true => column.r#type.clone(),
        false => {
            let labels = Vec::from_iter(column.labels.iter().map(|label| literal(label)));
            format!("{}({})", column.data_type, labels.join(","))
        }
    };
    sql += &collation(&column.charset, &column.collation);
    let is_generated = matches!(column.generation(), Generation::Virtual | Generation::Stored);
    if is_generated {
        let kind = if column.generation() == Generation::Virtual { "VIRTUAL" } else { "STORED" };
        sql += &format!(" GENERATED ALWAYS AS ({}) {kind}", column.generation_expression);
    }
    if !is_generated || dialect != Dialect::Mariadb {
        sql += if column.nullable { " NULL" } else { " NOT NULL" };
    }
    let default = match column.default_value.as_ref().and_then(|default| default.kind.as_ref()) {
        Some(ValueKind::Text(text)) => literal(text),
        Some(ValueKind::Binary(bytes)) => {
            format!("x'{}'", String::from_iter(bytes.iter().map(|it| format!("{it:02x}"))))
        }
        Some(ValueKind::Expression(now)) if now.starts_with("current_timestamp") && !now.contains(' ') => now.clone(),
        Some(ValueKind::Expression(expression)) => format!("({expression})"),
        _ => String::new(),
    };
    // MySQL takes only an expression as the default of these types.
    let needs_parentheses = ["text", "blob", "json"].iter().any(|name| column.data_type.ends_with(name))
        && dialect != Dialect::Mariadb
        && !default.is_empty()
        && !default.starts_with('(');
    sql += &clause("DEFAULT", &if needs_parentheses { format!("({default})") } else { default });
    sql += &clause("ON UPDATE", &column.on_update);
    sql.extend(column.auto_increment.then_some(" AUTO_INCREMENT"));
    sql.extend(column.invisible.then_some(" INVISIBLE"));
    match schema.checks.iter().find(|check| check.column == column.name) {
        Some(check) => sql + &format!(" CHECK ({})", check.condition),
        None if column.json && column.data_type != "json" => {
            sql + &format!(" CHECK (json_valid({}))", quoted(&column.name))
        }
        None => sql,
    }
}

fn index(index: &Index) -> String {
    let parts = index.parts.iter().map(|part| {
        let subject = match part.prefix_length {
            _ if part.column.is_empty() => format!("({})", part.expression),
            0 => quoted(&part.column),
            length => format!("{}({length})", quoted(&part.column)),
        };
        if part.descending { subject + " DESC" } else { subject }
    });
    let (name, parts) = (quoted(&index.name), Vec::from_iter(parts).join(", "));
    match index.kind() {
        IndexKind::Primary => format!("PRIMARY KEY ({parts})"),
        IndexKind::Unique => format!("UNIQUE KEY {name} ({parts})"),
        IndexKind::Fulltext => format!("FULLTEXT KEY {name} ({parts})"),
        IndexKind::Spatial => format!("SPATIAL KEY {name} ({parts})"),
        IndexKind::Vector => format!("VECTOR KEY {name} ({parts})"),
        _ => format!("KEY {name} ({parts})"),
    }
}

fn foreign_key(key: &ForeignKey) -> String {
    let parent = qualified(&Table::from_wire(key.parent.clone().unwrap_or_default()));
    let (name, own, theirs) = (quoted(&key.name), names(&key.columns), names(&key.parent_columns));
    let actions = clause("ON DELETE", &key.on_delete) + &clause("ON UPDATE", &key.on_update);
    format!("CONSTRAINT {name} FOREIGN KEY ({own}) REFERENCES {parent} ({theirs}){actions}")
}

fn partitioning(Partitioning { method, expression, subpartitioning, partitions, .. }: &Partitioning) -> String {
    let partitions = partitions.iter().map(|partition| {
        let subpartitions = partition.subpartitions.iter().map(|name| format!("SUBPARTITION {}", quoted(name)));
        let subpartitions = Vec::from_iter(subpartitions).join(", ");
        let values =
            if partition.values == "DEFAULT" { " DEFAULT".into() } else { clause("VALUES", &partition.values) };
        let head = format!("PARTITION {}{values}", quoted(&partition.name));
        if subpartitions.is_empty() { head } else { format!("{head} ({subpartitions})") }
    });
    let (within, partitions) = (clause("SUBPARTITION BY", subpartitioning), Vec::from_iter(partitions).join(",\n  "));
    format!("\nPARTITION BY {method} ({expression}){within} (\n  {partitions}\n)")
}
