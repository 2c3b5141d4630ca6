//! Holds `tail`'s lines against what SELECT gives, and the catalog's keys against the server's.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_binlog::GtidPosition;
use ddlgate_client::Table;
use ddlgate_tests::*;
use mysql_async::{Conn, Row, prelude::Queryable};
use serde_json::Value;

use crate::tail::type_cases::Printed;

const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

/// What SELECT gave at one position, by database and table.
#[derive(Clone)]
pub struct Moment {
    position: u64,
    tables: BTreeMap<(String, String), Contents>,
}

#[derive(Clone, Default)]
struct Contents {
    columns: BTreeMap<String, Printed>,
    rows: Vec<Value>,
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub async fn databases(session: &mut Conn) -> Vec<String> {
    let all: Vec<String> = session.query("SHOW DATABASES").await.unwrap();
    all.into_iter().filter(|name| !SYSTEM_DATABASES.contains(&name.as_str())).collect()
}

pub async fn end_position(source: &MariaDb) -> u64 {
    source.end_of_log().await.parse::<GtidPosition>().unwrap().position()
}

impl Moment {
    pub async fn of(source: &MariaDb) -> Self {
        let (mut session, mut tables) = (source.connect().await, BTreeMap::new());
        session.query_drop("SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = ''").await.unwrap();
        for database in databases(&mut session).await {
            let list = format!("SHOW FULL TABLES FROM {} WHERE table_type <> 'VIEW'", quoted(&database));
            for (table, _) in session.query::<(String, String), _>(list).await.unwrap() {
                let name = format!("{}.{}", quoted(&database), quoted(&table));
                tables.insert((database.clone(), table), Contents::of(&mut session, &name, source.flavor).await);
            }
        }
        Self { position: end_position(source).await, tables }
    }
}

impl Contents {
    async fn of(session: &mut Conn, table: &str, flavor: Flavor) -> Self {
        let text = |row: &Row, index| String::from_utf8_lossy(&row.get::<Vec<u8>, _>(index).unwrap()).into_owned();
        let definition = text(&session.query_first(format!("SHOW CREATE TABLE {table}")).await.unwrap().unwrap(), 1);
        let described: Vec<Row> = session.query(format!("SHOW COLUMNS FROM {table}")).await.unwrap();
        let column = |row| {
            let is_json = definition.contains(&format!("CHECK (json_valid({}))", quoted(&text(row, 0))));
            (text(row, 0), if is_json { Printed::Json } else { printed_as(&text(row, 1)) })
        };
        let columns: BTreeMap<_, _> = described.iter().map(column).collect();
        let selected = columns.iter().map(|(name, printed)| printed.select(&quoted(name), flavor));
        let select = format!("SELECT {} FROM {table}", selected.collect::<Vec<_>>().join(", "));
        let as_line = |row: Row| {
            let value =
                |index, printed| row.get::<Option<String>, _>(index).unwrap().map(|text| as_json(printed, &text));
            Value::from_iter(columns.iter().enumerate().map(|(index, (name, printed))| (name, value(index, *printed))))
        };
        let rows = session.query(select).await.unwrap().into_iter().map(as_line).collect();
        Self { columns, rows }
    }

    /// One form for the rows that count as equal.
    fn canonical(&self, row: &Value) -> String {
        let canonical = |name, value: &Value| match (self.columns.get(name), value) {
            (Some(Printed::Float), Value::Number(number)) => (number.as_f64().unwrap() as f32).to_string(),
            (Some(Printed::Double), Value::Number(number)) => number.as_f64().unwrap().to_string(),
            (Some(Printed::Geometry), Value::String(shape)) => {
                shape.split([' ', '(', ')', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
            }
            _ => value.to_string(),
        };
        let columns = row.as_object().unwrap().iter().map(|(name, value)| (name, canonical(name, value)));
        format!("{:?}", columns.collect::<BTreeMap<_, _>>())
    }
}

pub fn printed_as(column_type: &str) -> Printed {
    match column_type.split(['(', ' ']).next().unwrap() {
        "float" => Printed::Float,
        "double" => Printed::Double,
        "set" => Printed::Members,
        "json" => Printed::Json,
        name if ["point", "linestring", "polygon", "geom"].iter().any(|part| name.contains(part)) => Printed::Geometry,
        name if name.ends_with("int") || ["bit", "year", "decimal"].contains(&name) => Printed::Exact,
        name if name.ends_with("blob") || name.ends_with("binary") => Printed::Base64,
        _ => Printed::Text,
    }
}

fn as_json(printed: Printed, selected: &str) -> Value {
    match printed {
        Printed::Exact | Printed::Float | Printed::Double | Printed::Json => serde_json::from_str(selected).unwrap(),
        Printed::Members => selected.split_terminator(',').collect(),
        _ => selected.into(),
    }
}

/// In each span, which holds no DDL, the rows before with the lines' changes must be the rows after.
pub fn rows(lines: &[Value], spans: &[(Moment, Moment)]) {
    let position = |line: &Value| line["position"].as_str().unwrap().parse::<u64>().unwrap();
    let table =
        |line: &Value| (line["database"].as_str().unwrap().to_owned(), line["table"].as_str().unwrap().to_owned());
    let is_within = |line: &Value, (before, after): &(Moment, Moment)| {
        (before.position + 1..=after.position).contains(&position(line))
    };
    for span @ (before, after) in spans {
        let within = || lines.iter().filter(|line| is_within(line, span));
        let names = before.tables.keys().chain(after.tables.keys()).cloned().chain(within().map(table));
        for name in names.collect::<BTreeSet<_>>() {
            let [before, after] = [before, after].map(|moment| moment.tables.get(&name).cloned().unwrap_or_default());
            let (mut came, mut went_or_stayed) = (before.rows, after.rows.clone());
            for line in within().filter(|line| table(line) == name) {
                let mut old = line["data"].as_object().unwrap().clone();
                old.extend(line["old"].as_object().cloned().unwrap_or_default());
                went_or_stayed.extend((line["type"] != "insert").then(|| old.into()));
                came.extend((line["type"] != "delete").then(|| line["data"].clone()));
            }
            let [came, went_or_stayed] = [came, went_or_stayed].map(|rows| {
                let mut rows: Vec<_> = rows.iter().map(|row| after.canonical(row)).collect();
                rows.sort();
                rows
            });
            assert_eq!(came, went_or_stayed, "the rows that came into {name:?}, and those that went or stayed");
        }
    }
    for line in lines.iter().filter(|line| position(line) > spans[0].0.position) {
        assert!(spans.iter().any(|span| is_within(line, span)), "a line where only DDLs ran: {line}");
    }
}

pub fn lines(lines: &[Value], wanted: &[Value]) {
    assert_eq!(lines.len(), wanted.len(), "{lines:#?}");
    for (line, wanted) in lines.iter().zip(wanted) {
        assert!(
            wanted.as_object().unwrap().iter().all(|(field, value)| line[field] == *value),
            "{line} lacks {wanted}"
        );
    }
}

pub async fn keys(gate: &Gate, source: &MariaDb, name: &str) {
    let (database, table) = name.split_once('.').unwrap();
    let sql = format!(
        "SELECT index_name, column_name, IFNULL(sub_part, 0) FROM information_schema.statistics \
         WHERE table_schema = '{database}' AND table_name = '{table}' ORDER BY seq_in_index"
    );
    let mut on_server = BTreeMap::<String, Vec<(String, u32)>>::new();
    for (index, column, prefix) in source.connect().await.query(sql).await.unwrap() {
        on_server.entry(index).or_default().push((column, prefix));
    }
    let indexes = gate.client.schema(FEED, &Table::new(database, table), 0).await.unwrap().indexes.into_iter();
    let in_catalog = indexes
        .map(|index| (index.name, index.parts.into_iter().map(|part| (part.column, part.prefix_length)).collect()));
    assert_eq!(in_catalog.collect::<BTreeMap<_, _>>(), on_server);
}
