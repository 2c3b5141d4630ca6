use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Map, Value as Json, json};

use super::{
    Change, Column, Row, Shape, Value,
    value::{escaped_as_in_go, plain_decimal},
};

#[derive(Debug, Clone, Default)]
pub struct Canal {
    pub only_updated_columns: bool,
    pub only_keys_of_deletes: bool,
    pub content_compatible: bool,
}

impl Canal {
    /// `copy` differs between two encodings of one change, and so do their bytes.
    pub fn line(&self, shape: &Shape, ts: u64, extension: bool, change: &Change, copy: usize) -> String {
        let (kind, row, old) = match change {
            Change::Insert(row) => ("INSERT", row, None),
            Change::Delete(row) => ("DELETE", row, None),
            Change::Update(old, new) => ("UPDATE", new, Some(old)),
        };
        let trimmed = self.only_keys_of_deletes && kind == "DELETE";
        let mut columns: Vec<(usize, &Column)> = shape.stored().enumerate().collect();
        columns.retain(|(_, column)| !trimmed || shape.keys[0].contains(&column.name));
        let object = |columns: &[(usize, &Column)], value: &dyn Fn(usize, &Column) -> Json| {
            columns.iter().map(|&(at, column)| (column.name.clone(), value(at, column))).collect::<Map<_, _>>()
        };
        let image = |columns: &[(usize, &Column)], row: &Row| [object(columns, &|at, _| text(&row[at]))];
        let old = old.map(|old| {
            let mut columns = columns.clone();
            columns.retain(|&(at, _)| !self.only_updated_columns || old[at] != row[at]);
            image(&columns, old)
        });
        let mut in_map_order = columns.clone();
        in_map_order.rotate_left(copy % columns.len());
        let mysql_type = |column: &Column| {
            if self.content_compatible { column.full_type.clone() } else { column.kind.to_lowercase() }
        };
        let mut line = json!({
            "id": 0,
            "database": shape.database,
            "table": shape.table,
            "pkNames": Some(shape.primary_key()).filter(|key| !key.is_empty()),
            "isDdl": false,
            "type": kind,
            "es": ts >> 18,
            "ts": (ts >> 18) + 1000 + copy as u64,
            "sql": "",
            "sqlType": object(&columns, &|_, column| java_type(column).into()),
            "mysqlType": object(&in_map_order, &|_, column| mysql_type(column).into()),
            "old": old,
            "data": image(&columns, row),
        });
        if extension {
            line["_tidb"] = json!({ "commitTs": ts });
        }
        escaped_as_in_go(&line.to_string())
    }

    /// A DDL's record in a topic. The shape is that of its table afterwards, or of its database.
    pub fn ddl(shape: &Shape, ts: u64, sql: &str) -> String {
        without_rows(shape, "QUERY", sql, ts, json!({ "commitTs": ts }))
    }

    pub fn watermark(ts: u64) -> String {
        without_rows(&Shape::default(), "TIDB_WATERMARK", "", ts, json!({ "watermarkTs": ts }))
    }

    /// A row's line as `output-row-key` has it.
    pub fn with_row_key(line: &str, key: &str) -> String {
        format!("{},\"rowkey\":\"{}\"}}}}", line.strip_suffix("}}").unwrap(), BASE64.encode(key))
    }
}

fn without_rows(shape: &Shape, kind: &str, sql: &str, ts: u64, extension: Json) -> String {
    let record = json!({
        "id": 0,
        "database": shape.database,
        "table": shape.table,
        "pkNames": null,
        "isDdl": !sql.is_empty(),
        "type": kind,
        "es": ts >> 18,
        "ts": (ts >> 18) + 1000,
        "sql": sql,
        "sqlType": null,
        "mysqlType": null,
        "data": null,
        "old": null,
        "_tidb": extension,
    });
    escaped_as_in_go(&record.to_string())
}

fn text(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Integer(number) => number.to_string().into(),
        Value::Float(float) => plain_decimal(float).into(),
        Value::Text(text) => text.as_str().into(),
        Value::Bytes(bytes) => bytes.iter().map(|&byte| char::from(byte)).collect::<String>().into(),
        Value::Members(_, number) => number.to_string().into(),
    }
}

/// TiCDC also widens the type of a large unsigned value, which is left out here.
fn java_type(column: &Column) -> i32 {
    match column.kind.trim_end_matches(" UNSIGNED") {
        "TINYINT" => -6,
        "SMALLINT" => 5,
        "INT" | "MEDIUMINT" | "ENUM" => 4,
        "BIGINT" => -5,
        "FLOAT" => 7,
        "DOUBLE" => 8,
        "DECIMAL" => 3,
        "DATE" => 91,
        "TIME" => 92,
        "DATETIME" | "TIMESTAMP" => 93,
        "BIT" | "SET" => -7,
        "CHAR" => 1,
        kind if kind.ends_with("BLOB") || kind.ends_with("BINARY") => 2004,
        kind if kind.ends_with("TEXT") => 2005,
        _ => 12,
    }
}
