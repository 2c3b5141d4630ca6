//! What statements make of tables, where the differential test has no server to ask. `definitions/README.md` has the
//! format.

#[path = "support/memory.rs"]
mod memory;
mod support;

use ddlgate_sql::schema::{Column, Generation, IndexPart, Relation, Table, Value};
use memory::Memory;
use support::cases;

#[test]
fn scripts_leave_their_expected_tables() {
    let mut failures = Vec::new();
    for case in cases("definitions") {
        for session in case.sessions() {
            let mut catalog = Memory::default();
            for line in case.sql.lines() {
                let setting = line.strip_prefix("SET ").filter(|setting| !setting.starts_with("STATEMENT "));
                match setting.and_then(|setting| setting.split_once('=')) {
                    Some((name, value)) => drop(catalog.variables.insert(name.into(), value.into())),
                    None => catalog.apply(line, &session).unwrap(),
                }
            }
            let actual = catalog.relations.values().map(describe).collect::<Vec<_>>().join(" | ");
            if actual != case.expected {
                failures.push(format!("{}\n  in {session:?}\n  expected {}\n  got {actual}", case.sql, case.expected));
            }
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

/// A clause is read before it is held against the table, so any table will do.
#[test]
fn every_kind_of_statement_is_understood_by_the_dialect_that_has_it() {
    let kinds = include_str!("cases/kinds.txt");
    let cases: Vec<_> =
        cases("cases").into_iter().filter(|case| kinds.contains(&format!("\n{}\n", case.sql))).collect();
    assert!(cases.len() > 100);
    for case in cases {
        let is_understood = |session| {
            let mut catalog = Memory::default();
            for sql in ["CREATE DATABASE app", "CREATE TABLE t (a INT)", &case.sql] {
                catalog.apply(sql, session).unwrap();
            }
            !catalog.relations.values().any(|relation| describe(relation).contains("not understood"))
        };
        assert!(case.sessions().iter().any(is_understood), "{}", case.sql);
    }
}

fn describe(relation: &Relation) -> String {
    let Table { columns, hidden_columns, indexes, foreign_keys, .. } = match relation {
        Relation::Table(table) => table,
        Relation::Unknown { why } => return format!("unknown: {why}"),
        Relation::View => return "view".into(),
    };
    let mut parts: Vec<_> = columns.iter().map(|column| describe_column(column)).collect();
    parts.extend(hidden_columns.iter().map(|column| format!("hidden {}", column.name)));
    parts.extend(indexes.iter().map(|index| {
        let parts = index.parts.iter().map(|part| match part {
            IndexPart::Column { name, prefix_length: Some(length) } => format!("{name}({length})"),
            IndexPart::Column { name, .. } | IndexPart::Expression(name) => name.to_string(),
        });
        format!("{:?} {} ({})", index.kind, index.name, parts.collect::<Vec<_>>().join(" "))
    }));
    parts.extend(foreign_keys.iter().map(|key| format!("Foreign {} to {}", key.name, key.parent)));
    parts.join(", ")
}

fn describe_column(column: &Column) -> String {
    let value = |value: &Value| match value {
        Value::Null => "NULL".into(),
        Value::Text(text) => format!("'{text}'"),
        Value::Binary(bytes) => format!("x'{}'", hex::encode(bytes)),
        Value::Expression(sql) => sql.to_string(),
    };
    let words = [
        Some(format!("{} {}", column.name, column.data_type)),
        Some(column.collation.charset.to_string()).filter(|charset| !charset.is_empty()),
        (!column.nullable).then(|| "not null".into()),
        column.default.as_ref().filter(|default| **default != Value::Null).map(|it| format!("default {}", value(it))),
        column.on_update.as_ref().map(|sql| format!("on update {sql}")),
        matches!(column.generation, Some(Generation::Virtual(_) | Generation::Stored(_))).then(|| "generated".into()),
        column.origin_default.as_ref().map(|origin| format!("origin {}", value(origin))),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
