//! The one judge. A contestant's time counts only if its tables or its lines agree with the generator's tally.

use std::collections::HashMap;

use ddlgate_tests::{
    MariaDb,
    changefeed::{Change, Row, Value},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::workload::{DATABASE, Workload};

const TABLES_PER_QUERY: usize = 100;

/// What some changes have done.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub inserts: i64,
    pub updates: i64,
    pub deletes: i64,
    /// The checksums of the rows that came, less those of the rows that went.
    sum: i64,
}

impl Tally {
    pub fn add(&mut self, change: &Change) {
        let of = |row: &Row| {
            Some(checksum(row.iter().filter_map(|value| match value {
                Value::Integer(number) => Some(number.to_string()),
                Value::Text(text) => Some(text.clone()),
                _ => None,
            })))
        };
        match change {
            Change::Insert(new) => self.note(None, of(new)),
            Change::Update(old, new) => self.note(of(old), of(new)),
            Change::Delete(old) => self.note(of(old), None),
        }
    }

    pub fn changes(&self) -> i64 {
        self.inserts + self.updates + self.deletes
    }

    fn note(&mut self, old: Option<i64>, new: Option<i64>) {
        match (old, new) {
            (None, _) => self.inserts += 1,
            (_, None) => self.deletes += 1,
            _ => self.updates += 1,
        }
        self.sum += new.unwrap_or(0) - old.unwrap_or(0);
    }
}

/// Takes the values of a row that are not NULL, and gives what `CRC32(CONCAT_WS('|', …))` does.
fn checksum(values: impl Iterator<Item = String>) -> i64 {
    crc32fast::hash(Vec::from_iter(values).join("|").as_bytes()).into()
}

/// Whether the server has exactly the rows that the workload has left. The types of its columns may differ.
pub async fn has_all_rows(server: &MariaDb, workload: &Workload) -> bool {
    let columns = workload.column_names().join(", ").replace("placed", "CAST(placed AS DATETIME)");
    let sums = format!("COUNT(*), CAST(IFNULL(SUM(CRC32(CONCAT_WS('|', {columns}))), 0) AS SIGNED)");
    let queries = Vec::from_iter(workload.shapes().map(|it| format!("SELECT {sums} FROM {DATABASE}.{}", it.table)));
    let mut found = (0, 0);
    for queries in queries.chunks(TABLES_PER_QUERY) {
        let Ok(rows) = server.try_rows(&queries.join(" UNION ALL ")).await else { return false };
        for (count, sum) in rows.into_iter().map(mysql_async::from_row::<(i64, i64)>) {
            found = (found.0 + count, found.1 + sum);
        }
    }
    let Workload { seeded, changed, .. } = workload;
    found == (seeded.inserts + changed.inserts - changed.deletes, seeded.sum + changed.sum)
}

pub async fn tables(server: &MariaDb, workload: &Workload) {
    assert!(has_all_rows(server, workload).await, "the target's rows differ from the workload's");
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(default, borrow)]
    data: HashMap<&'a str, &'a RawValue>,
    #[serde(default, borrow)]
    old: HashMap<&'a str, &'a RawValue>,
}

/// Judges the lines of `tail` or of a published topic, which must have every backlog.
pub fn lines<'a>(lines: impl Iterator<Item = &'a str>, workload: &Workload) {
    let (mut found, columns) = (Tally::default(), workload.column_names());
    for line in lines {
        let Line { r#type, data, old } = serde_json::from_str(line).unwrap();
        let with = |old: &HashMap<&str, &RawValue>| {
            Some(checksum(columns.iter().filter_map(|name| {
                let json = old.get(name.as_str()).unwrap_or(&data[name.as_str()]).get();
                serde_json::from_str(json).unwrap_or_else(|_| Some(json.to_owned()))
            })))
        };
        match r#type {
            "insert" => found.note(None, with(&data)),
            "update" => found.note(with(&old), with(&data)),
            "delete" => found.note(with(&data), None),
            _ => {}
        }
    }
    assert_eq!(found, workload.changed, "the lines differ from the workload's changes");
}

/// Judges what `mariadb-binlog -vv` has printed of every backlog, by its counts.
pub fn decoded_log(text: &str, workload: &Workload) {
    let found = ["### INSERT INTO ", "### UPDATE ", "### DELETE FROM "].map(|head| text.matches(head).count() as i64);
    let Tally { inserts, updates, deletes, .. } = workload.changed;
    assert_eq!(found, [inserts, updates, deletes], "the decoded log differs from the workload's changes");
}
