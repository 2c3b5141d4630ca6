use std::{collections::BTreeMap, sync::Arc};

use mysql_async::{Conn, prelude::Queryable};

use super::{Column, Row, Shape, Value, qualified, quoted};

/// Every database, table and view of a server, but for its own and ddlgate's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Contents(pub(super) BTreeMap<(String, String), Arc<Object>>);

#[derive(Debug, PartialEq)]
pub(super) struct Object {
    pub definition: String,
    /// Sorted.
    pub rows: Vec<Row>,
}

const NOT_THE_SERVERS: &str = "NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";

impl Contents {
    /// TIMESTAMP values are read in the session's zone.
    pub async fn read(session: &mut Conn) -> Self {
        let mut contents = Self::default();
        for database in databases(session).await.into_iter().filter(|name| !name.contains("ddlgate")) {
            contents.0.insert((database.clone(), String::new()), read_database(session, &database).await.into());
            let listing = format!("SHOW FULL TABLES FROM {}", quoted(&database));
            for (table, kind) in session.query::<(String, String), _>(listing).await.unwrap() {
                let object = if kind == "VIEW" {
                    read_view(session, &database, &table).await
                } else {
                    let shape = read_shape(session, &database, &table).await;
                    read_table(session, &shape).await
                };
                contents.0.insert((database.clone(), table), object.into());
            }
        }
        contents
    }

    /// Drops every database that is not the server's own.
    pub async fn wipe(session: &mut Conn) {
        for database in databases(session).await {
            session.query_drop(format!("DROP DATABASE {}", quoted(&database))).await.unwrap();
        }
    }

    /// A line for each way in which `found` is not this.
    pub fn differences(&self, found: &Self) -> Vec<String> {
        let extra = found.0.keys().filter(|name| !self.0.contains_key(name));
        let mut lines: Vec<String> = extra.map(|name| format!("{name:?} should not exist")).collect();
        for (name, expected) in &self.0 {
            let Some(found) = found.0.get(name) else {
                lines.push(format!("{name:?} is missing"));
                continue;
            };
            if found.definition != expected.definition {
                lines.push(format!("{name:?} should be {}\nbut is {}", expected.definition, found.definition));
            }
            let mut extra = found.rows.clone();
            for row in &expected.rows {
                match extra.iter().position(|other| other == row) {
                    Some(at) => drop(extra.remove(at)),
                    None => lines.push(format!("{name:?} lacks {:.600}", format!("{row:?}"))),
                }
            }
            lines.extend(extra.iter().map(|row| format!("{name:?} should not have {:.600}", format!("{row:?}"))));
        }
        lines
    }
}

async fn databases(session: &mut Conn) -> Vec<String> {
    let sql = format!("SELECT schema_name FROM information_schema.schemata WHERE schema_name {NOT_THE_SERVERS}");
    session.query(sql).await.unwrap()
}

async fn show_create(session: &mut Conn, what: String) -> String {
    let row: mysql_async::Row = session.query_first(format!("SHOW CREATE {what}")).await.unwrap().unwrap();
    row.get(1).unwrap()
}

pub(super) async fn read_database(session: &mut Conn, database: &str) -> Object {
    Object { definition: show_create(session, format!("DATABASE {}", quoted(database))).await, rows: Vec::new() }
}

/// By its stored text, which stays as it is when its tables go.
pub(super) async fn read_view(session: &mut Conn, database: &str, view: &str) -> Object {
    let sql = "SELECT view_definition FROM information_schema.views WHERE table_schema = ? AND table_name = ?";
    Object { definition: session.exec_first(sql, (database, view)).await.unwrap().unwrap(), rows: Vec::new() }
}

pub(super) async fn read_table(session: &mut Conn, shape: &Shape) -> Object {
    let definition = show_create(session, format!("TABLE {}", qualified(&shape.database, &shape.table))).await;
    // The counter also depends on inserts that failed.
    let words: Vec<&str> = definition.split(' ').filter(|word| !word.starts_with("AUTO_INCREMENT=")).collect();
    Object { definition: words.join(" "), rows: read_rows(session, shape).await }
}

pub(super) async fn read_rows(session: &mut Conn, shape: &Shape) -> Vec<Row> {
    let twice = shape.stored().map(|column| match (quoted(&column.name), &*column.kind) {
        (name, "BIT" | "YEAR" | "ENUM" | "SET") => format!("{name}, CAST({name} + 0 AS UNSIGNED)"),
        (name, "FLOAT") => format!("{name}, CAST({name} AS DOUBLE)"),
        (name, _) => format!("{name}, NULL"),
    });
    let sql =
        format!("SELECT {} FROM {}", twice.collect::<Vec<_>>().join(", "), qualified(&shape.database, &shape.table));
    let row = |row: mysql_async::Row| {
        let values = shape.stored().enumerate().map(|(at, column)| match row.get::<Option<Vec<u8>>, _>(2 * at) {
            Some(Some(bytes)) => value(column, bytes, row.get(2 * at + 1).unwrap()),
            _ => Value::Null,
        });
        values.collect()
    };
    let mut rows: Vec<Row> = session.query_map(sql, row).await.unwrap();
    rows.sort();
    rows
}

fn value(column: &Column, bytes: Vec<u8>, number: Option<String>) -> Value {
    let text = || String::from_utf8(bytes.clone()).unwrap();
    match column.kind.trim_end_matches(" UNSIGNED") {
        "BIT" | "YEAR" => Value::Integer(number.unwrap().parse().unwrap()),
        "ENUM" | "SET" => Value::Members(text(), number.unwrap().parse().unwrap()),
        "FLOAT" => Value::Float(format!("{:e}", number.unwrap().parse::<f64>().unwrap() as f32)),
        "DOUBLE" => Value::Float(format!("{:e}", text().parse::<f64>().unwrap())),
        kind if kind.ends_with("INT") => Value::Integer(text().parse().unwrap()),
        kind if super::column_types::is_binary(kind) => Value::Bytes(bytes),
        _ => Value::Text(text()),
    }
}

/// A table or view as TiDB would describe it.
pub(super) async fn read_shape(session: &mut Conn, database: &str, table: &str) -> Shape {
    let name = qualified(database, table);
    let columns = session.query_map(format!("SHOW FULL COLUMNS FROM {name}"), column).await.unwrap();
    let mut shape = Shape::new(database, table, columns);
    let mut last_index = String::new();
    // MariaDB lists the primary key first, and then the unique keys without NULLs.
    for part in
        session.query::<mysql_async::Row, _>(format!("SHOW INDEX FROM {name} WHERE NOT non_unique")).await.unwrap()
    {
        let [index, name] = ["Key_name", "Column_name"].map(|field| part.get::<String, _>(field).unwrap());
        shape.columns.iter_mut().find(|column| column.name == name).unwrap().in_primary_key |= index == "PRIMARY";
        if index != last_index {
            shape.keys.push(Vec::new());
            last_index = index;
        }
        shape.keys.last_mut().unwrap().push(name);
    }
    shape
}

fn column(row: mysql_async::Row) -> Column {
    let field = |name: &str| row.get::<Option<String>, _>(name).unwrap();
    let (mut full_type, extra) = (field("Type").unwrap(), field("Extra").unwrap());
    // That is what MariaDB makes of JSON, and the workload has no other LONGTEXT.
    if full_type == "longtext" {
        full_type = "json".into();
    }
    let mut parts = full_type.split(['(', ')']);
    let base = parts.next().unwrap().to_uppercase();
    let mut arguments = parts.next().into_iter().flat_map(|list| list.split(',')).map(|a| a.trim_matches('\'').into());
    let (precision, scale, members) = match &*base {
        "ENUM" | "SET" => (None, None, arguments.collect()),
        "TIME" | "DATETIME" | "TIMESTAMP" => (None, arguments.next(), Vec::new()),
        _ => (arguments.next(), arguments.next(), Vec::new()),
    };
    let is_timed = |default: &str| default.starts_with("current_timestamp");
    Column {
        name: field("Field").unwrap(),
        kind: if full_type.ends_with(" unsigned") { base + " UNSIGNED" } else { base },
        default: field("Default").map(|default| if is_timed(&default) { "CURRENT_TIMESTAMP".into() } else { default }),
        precision,
        scale,
        members,
        not_null: field("Null").unwrap() == "NO",
        is_generated: extra.contains("GENERATED"),
        is_virtual: extra.contains("VIRTUAL"),
        full_type,
        ..Column::default()
    }
}
