//! Holds `tail`'s lines against what SELECT gives.

use std::collections::BTreeMap;

use ddlgate_client::proto::{Column, Generation, TableSchema};
use ddlgate_tests::Flavor;
use mysql_async::{Conn, Row, prelude::Queryable};
use serde_json::Value;

use crate::{
    scripts::judge::{printed_as, quoted},
    tail::type_cases::Printed::*,
};

/// A larger table is not compared.
const MOST_ROWS: usize = 500;

/// How often each row is there. Its values are in one form for all that count as equal.
pub type Rows = BTreeMap<Vec<String>, i64>;

/// One table across statements that change no definition.
pub struct Span {
    pub schema: TableSchema,
    pub before: Rows,
    pub after: Rows,
    /// The positions of the statements.
    pub positions: std::ops::RangeInclusive<u64>,
    /// Their text, for the report.
    pub statements: String,
}

/// The log lacks the rows that a foreign key's action changes, and has a sequence's only now and then.
pub fn is_in_the_log(schema: &TableSchema) -> bool {
    let mut actions = schema.foreign_keys.iter().flat_map(|key| [&key.on_delete, &key.on_update]);
    !schema.sequence && !actions.any(|action| matches!(action.as_str(), "CASCADE" | "SET NULL"))
}

/// Parts of the names of functions whose result depends on the session, the time or chance.
#[rustfmt::skip]
const VOLATILE: &[&str] = &[
    "rand", "uuid", "cur", "now", "utc_", "sysdate", "unix", "user", "database", "connection_id", "@", "format", "name(",
    "week", "encrypt", "timestamp",
];

/// The log has what a virtual column gave when the row was written, and SELECT works it out anew. Tail leaves out one
/// that reads an AUTO_INCREMENT column.
fn compared(schema: &TableSchema) -> impl Iterator<Item = &Column> {
    let counter = schema.columns.iter().find(|column| column.auto_increment).map(|column| column.name.to_lowercase());
    schema.columns.iter().filter(move |column| {
        let expression = column.generation_expression.to_lowercase();
        let mut changing = VOLATILE.iter().copied().chain(counter.as_deref());
        column.generation() != Generation::Virtual || !changing.any(|part| expression.contains(part))
    })
}

/// One form for a value as it was selected, which is a string, and as it was printed.
fn plain(column: &Column, value: &Value) -> String {
    match (printed_as(&column.data_type), value) {
        // ST_AsText gives NULL for the value without any bytes that a new NOT NULL column has, and 0 for -0.
        (Geometry, Value::String(shape)) if shape.is_empty() => Value::Null.to_string(),
        (Geometry, Value::String(shape)) => {
            let words = shape.split([' ', '(', ')', ',']).filter(|word| !word.is_empty() && *word != "EMPTY");
            let words =
                words.map(|word| word.parse().map_or(word.into(), |number: f64| format!("{:.12e}", number + 0.0)));
            words.collect::<Vec<String>>().join(" ")
        }
        // Text is printed as JSON if its column has the check for that.
        (Exact | Float | Double | Text, Value::String(text)) => {
            serde_json::from_str(text).map_or_else(|_| value.to_string(), |parsed| plain(column, &parsed))
        }
        (Float, Value::Number(number)) => (number.as_f64().unwrap() as f32 + 0.0).to_string(),
        (printed, Value::Number(number)) if matches!(printed, Double) || number.is_f64() => {
            format!("{:.13e}", number.as_f64().unwrap() + 0.0)
        }
        (Members, Value::Array(members)) => {
            Value::from(members.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")).to_string()
        }
        _ => value.to_string(),
    }
}

/// None if the table is too large, or cannot be read.
pub async fn select(session: &mut Conn, schema: &TableSchema) -> Option<Rows> {
    let table = schema.table.as_ref()?;
    let fields: Vec<_> = compared(schema)
        .map(|column| printed_as(&column.data_type).select(&quoted(&column.name), Flavor::MariaDb))
        .collect();
    let (fields, database, name) = (fields.join(", "), quoted(&table.database), quoted(&table.name));
    let found: Vec<Row> =
        session.query(format!("SELECT {fields} FROM {database}.{name} LIMIT {MOST_ROWS}")).await.ok()?;
    // A value whose printed form outgrows `max_allowed_packet` is selected as NULL.
    if session.get_warnings() > 0 {
        let warnings: Vec<(String, u16, String)> = session.query("SHOW WARNINGS").await.ok()?;
        if warnings.iter().any(|(_, code, _)| *code == 1301) {
            return None;
        }
    }
    let mut rows = Rows::new();
    for row in &found {
        // The server sends a lone surrogate as three bytes that are no UTF-8, and tail prints one U+FFFD for it.
        let text = |bytes: Vec<u8>| {
            String::from_utf8(bytes).unwrap_or_else(|invalid| {
                String::from_utf8_lossy(invalid.as_bytes()).replace("\u{FFFD}\u{FFFD}\u{FFFD}", "\u{FFFD}")
            })
        };
        let value = |at| row.get::<Option<Vec<u8>>, _>(at).unwrap().map(text);
        let values = compared(schema).enumerate().map(|(at, column)| plain(column, &value(at).into()));
        *rows.entry(values.collect()).or_default() += 1;
    }
    (found.len() < MOST_ROWS).then_some(rows)
}

pub fn position_of(line: &Value) -> u64 {
    line["position"].as_str().unwrap().parse().unwrap()
}

impl Span {
    /// How many of the lines are its own, if they make the rows after of the rows before. Otherwise the difference.
    pub fn judge(mut self, lines: &[Value]) -> Result<usize, String> {
        let table = self.schema.table.clone().unwrap();
        let within = &lines[lines.partition_point(|line| position_of(line) < *self.positions.start())..];
        let within = within.iter().take_while(|line| self.positions.contains(&position_of(line)));
        let own: Vec<_> =
            within.filter(|line| line["database"] == *table.database && line["table"] == *table.name).collect();
        for line in &own {
            let row = |images: &[&str]| -> Vec<String> {
                let value = |column: &Column| images.iter().find_map(|image| line[image].get(&column.name));
                let field = |column| value(column).map_or("absent".into(), |value| plain(column, value));
                compared(&self.schema).map(field).collect()
            };
            let (old, new) = (row(&["old", "data"]), row(&["data"]));
            match line["type"].as_str().unwrap() {
                "insert" => *self.before.entry(new).or_default() += 1,
                "delete" => *self.before.entry(old).or_default() -= 1,
                "update" => {
                    *self.before.entry(old).or_default() -= 1;
                    *self.before.entry(new).or_default() += 1;
                }
                _ => {}
            }
        }
        for (row, count) in self.after {
            *self.before.entry(row).or_default() -= count;
        }
        let first = |sign: i64| {
            let row = self.before.iter().find(|(_, count)| count.signum() == sign);
            row.map(|(row, _)| row.iter().map(|value| format!("{value:.60}")).collect::<Vec<_>>().join(", "))
        };
        let types: Vec<_> =
            compared(&self.schema).map(|column| format!("{} {:.40}", column.name, column.r#type)).collect();
        match [first(1), first(-1)] {
            [None, None] => Ok(own.len()),
            sides => {
                let [printed, selected] = sides.map(|row| row.unwrap_or("nothing".into()));
                Err(format!(
                    "{}.{} ({:.300})\n    only tail has: {printed:.400}\n    only SELECT has, or tail removes: \
                     {selected:.400}\n    after: {:.500}",
                    table.database,
                    table.name,
                    types.join(", "),
                    self.statements
                ))
            }
        }
    }
}
