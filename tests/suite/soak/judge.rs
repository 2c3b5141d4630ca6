//! The verdict. It asks MariaDB, and takes nothing but tail's lines from ddlgate.

use std::collections::BTreeMap;

use ddlgate_tests::*;
use mysql_async::{Conn, Params, Row, Value, prelude::Queryable};
use serde_json::{Map, Value as Json};

use super::{
    Run,
    workload::{kind_of, tables},
};

/// Each table's definition and rows.
async fn contents(server: &MariaDb) -> BTreeMap<String, Vec<Vec<Value>>> {
    let (mut session, mut contents) = (server.connect().await, BTreeMap::new());
    for table in tables(&mut session).await.unwrap() {
        let mut rows = server.rows(&format!("SHOW CREATE TABLE {}", table.name)).await;
        rows.extend(server.rows(&format!("SELECT * FROM {} ORDER BY id", table.name)).await);
        rows.extend(server.rows(&format!("CHECKSUM TABLE {}", table.name)).await);
        contents.insert(table.name, rows.into_iter().map(Row::unwrap).collect());
    }
    contents
}

pub async fn replicas_equal_the_primary(chain: &Chain, gate: &Gate) {
    let expected = contents(&chain.primary).await;
    assert!(expected.values().any(|rows| rows.len() > 1), "the primary has no rows to compare");
    gate.verified(&chain.primary).await;
    for replica in &chain.replicas {
        assert_eq!(contents(replica).await, expected, "{} differs from the primary", replica.name);
        assert_eq!(replica.end_of_log().await, chain.primary.end_of_log().await);
        assert!(Chain::alter_workers(replica).await.is_empty(), "{} still runs an ALTER", replica.name);
        gate.verified(replica).await;
    }
}

/// Replays the primary's DDLs and tail's lines into an empty server, in the order of their GTIDs. Each line must find
/// its table, its columns and its former values there.
pub async fn tail_rebuilds_the_primary(primary: &MariaDb, printed: &[Vec<u8>], run: &Run) {
    let copy = MariaDb::new(&["--sql-mode=", "--innodb-flush-log-at-trx-commit=0"]).await;
    let mut session = copy.connect().await;
    session.query_drop("SET sql_log_bin = 0").await.unwrap();
    let (ddls, lines) = (ddls(primary).await, lines(printed, run));
    run.count("DDLs", ddls.len());
    run.count("row changes", lines.len());

    let mut ddls = ddls.into_iter().peekable();
    for ((transaction, _), line) in &lines {
        // The rows of a CREATE … SELECT have its GTID.
        while let Some((_, sql)) = ddls.next_if(|(at, _)| at <= transaction) {
            session.query_drop(sql).await.unwrap();
        }
        apply(&mut session, line).await;
    }
    for (_, sql) in ddls {
        session.query_drop(sql).await.unwrap();
    }
    assert_eq!(contents(&copy).await, contents(primary).await, "tail's lines do not rebuild the primary");
}

fn sequence_number(gtid: &str) -> u64 {
    gtid.rsplit('-').next().unwrap().parse().unwrap()
}

/// Those that took effect, from the server's own listing of its log.
pub async fn ddls(primary: &MariaDb) -> Vec<(u64, String)> {
    let (mut ddls, mut transaction) = (Vec::new(), None);
    for file in primary.rows("SHOW BINARY LOGS").await {
        for event in primary.rows(&format!("SHOW BINLOG EVENTS IN '{}'", file.get::<String, _>(0).unwrap())).await {
            let text = |column| String::from_utf8_lossy(&event.get::<Vec<u8>, _>(column).unwrap()).into_owned();
            let info = text("Info");
            match text("Event_type").as_str() {
                "Gtid" if info.contains("START ALTER") || info.contains("ROLLBACK ALTER") => transaction = None,
                "Gtid" => transaction = info.split(' ').find(|word| word.contains('-')).map(sequence_number),
                "Query" if info != "COMMIT" => ddls.extend(transaction.map(|number| (number, info))),
                _ => {}
            }
        }
    }
    ddls
}

/// By transaction and offset. A kill may cut the last line short and make tail repeat lines, but never change or
/// reorder them.
fn lines(printed: &[Vec<u8>], run: &Run) -> BTreeMap<(u64, u64), Json> {
    let mut lines = BTreeMap::new();
    let whole_lines = printed.iter().flat_map(|life| life.split_inclusive(|byte| *byte == b'\n'));
    for line in whole_lines.filter(|line| line.ends_with(b"\n") && is_row(&String::from_utf8_lossy(line))) {
        let line: Json = serde_json::from_slice(line).unwrap();
        let place = (sequence_number(line["gtid"].as_str().unwrap()), line["xoffset"].as_u64().unwrap());
        if let Some(earlier) = lines.get(&place) {
            assert_eq!(*earlier, line);
            run.count("lines that tail repeated", 1);
        } else {
            assert!(lines.last_key_value().is_none_or(|(last, _)| *last < place), "{line} comes too late");
            lines.insert(place, line);
        }
    }
    lines
}

async fn apply(session: &mut Conn, line: &Json) {
    let table = format!("{}.{}", line["database"].as_str().unwrap(), line["table"].as_str().unwrap());
    let after = line["data"].as_object().unwrap();
    let mut before = after.clone();
    before.extend(line["old"].as_object().cloned().unwrap_or_default());
    let (set, former) = (clauses(after, "=", ", "), clauses(&before, "<=>", " AND "));
    let (sql, values) = match line["type"].as_str().unwrap() {
        "insert" => (format!("INSERT INTO {table} SET {set}"), values(after)),
        "update" => (format!("UPDATE {table} SET {set} WHERE {former}"), [values(after), values(&before)].concat()),
        _ => (format!("DELETE FROM {table} WHERE {former}"), values(&before)),
    };
    let applied = session.exec_drop(sql, Params::Positional(values)).await;
    assert!(applied.is_ok() && session.affected_rows() == 1, "{line} does not fit its table: {applied:?}");
}

fn clauses(row: &Map<String, Json>, operator: &str, separator: &str) -> String {
    let clause = |column: &String| match kind_of(column) {
        "bytes" => format!("{column} {operator} FROM_BASE64(?)"),
        "amount" => format!("{column} {operator} CAST(? AS DECIMAL(12, 3))"),
        _ => format!("{column} {operator} ?"),
    };
    row.keys().map(clause).collect::<Vec<_>>().join(separator)
}

fn values(row: &Map<String, Json>) -> Vec<Value> {
    let value = |json: &Json| match json {
        Json::Null => Value::NULL,
        Json::String(text) => text.into(),
        number => number.to_string().into(),
    };
    row.values().map(value).collect()
}
