//! Files as text, through the sniffer and the reader, to rows.

use ddlgate_change::{RowChange, Table, Value};
use serde_json::json;

use super::{ChangefeedConfig, Expected, Field, Input, Layout, Reader, Schemas, Settings, Sniffed, sniff};
use crate::{
    cursor::Cursor,
    error::{Error, ErrorKind},
    layout::Format,
    schema::Column,
    store::{Source, Store},
};

const VERSION: u64 = 470_000_000_000_000_000;

/// Reads a file of `d`.`t`, with a nullable column of each of these types. `TS` stands for a commit-ts. Gives each
/// change
/// as its operation and values, or the refusal.
async fn read(types: &[&str], config: Option<&str>, text: &str) -> String {
    let (folder, text) = (tempfile::tempdir().unwrap(), text.replace("TS", &(VERSION + 1).to_string()));
    std::fs::write(folder.path().join("f"), &text).unwrap();
    let store = Store::open(&Source::new(folder.path().to_str().unwrap()).unwrap()).unwrap();
    let settings = Settings::new(config.map(|text| ChangefeedConfig::from_toml(text).unwrap()));
    let column = |(slot, name): (usize, &&str)| json!({"ColumnName": format!("c{slot}"), "ColumnType": name});
    let columns: Vec<Column> = serde_json::from_value(types.iter().enumerate().map(column).collect()).unwrap();
    let fields = columns.iter().enumerate().map(|(slot, column)| Field::new(column, Some(slot))).collect();
    let layout = Layout { table: Table::new("d", "t"), fields, template: vec![None; types.len()] };
    let expected = Expected {
        format: if text.starts_with('{') { Format::CanalJson } else { Format::Csv },
        table: &layout.table,
        version: VERSION,
        checkpoint: VERSION + 9,
        columns: Some(&columns),
        schemas: Some(Schemas::default()),
        is_stamped: None,
    };
    let all = async {
        let Sniffed::Sure(dialect) = sniff(text.as_bytes(), true, &expected, &settings)? else {
            return Err(ErrorKind::HalfWritten.into());
        };
        let mut reader = Reader::new("f".into(), dialect.into(), Cursor::start_of(1), text.len() as u64);
        let (input, mut changes) = (Input { store: &store, settings: &settings, most_piece_bytes: 0 }, Vec::new());
        while reader.peek(&input, u64::MAX).await?.is_some() {
            reader.take(&layout, &settings, |change| changes.push(shown(&change)))?;
        }
        Ok::<_, Error>(changes.join("; "))
    };
    all.await.unwrap_or_else(|error| error.to_string())
}

fn shown(change: &RowChange) -> String {
    let value = |value: &Option<Value>| match value {
        None => "-".into(),
        Some(Value::Null) => "NULL".into(),
        Some(Value::Signed(number)) => number.to_string(),
        Some(Value::Unsigned(number)) => number.to_string(),
        Some(Value::Text(text)) => format!("'{text}'"),
        Some(Value::Binary(bytes)) => format!("'{}'", bytes.escape_ascii()),
        Some(other) => format!("{other:?}"),
    };
    match [&change.before, &change.after]
        .map(|row| row.as_ref().map(|row| Vec::from_iter(row.iter().map(value)).join(" ")))
    {
        [Some(before), Some(after)] => format!("Update {before} to {after}"),
        [Some(before), None] => format!("Delete {before}"),
        [None, after] => format!("Insert {}", after.unwrap()),
    }
}

#[tokio::test]
async fn the_two_lines_of_an_update_are_one_change() {
    let (old, new) = ("\"D\",\"t\",\"d\",TS,true,1\r\n", "\"I\",\"t\",\"d\",TS,true,2\r\n");
    let changes = read(&["INT"], None, &[old, new].concat().repeat(2_000)).await;
    assert!(changes == ["Update 1 to 2"; 2_000].join("; "));
    assert_eq!(read(&["INT"], None, &[old, &new.replace("true", "false")].concat()).await, "Delete 1; Insert 2");
    assert!(read(&["INT"], None, old).await.contains("half written"));
}

#[tokio::test]
async fn a_row_that_fits_with_and_without_a_commit_ts_is_never_guessed() {
    let read = async |types: &[&str], config, rows: &[&str]| {
        read(types, config, &rows.iter().map(|row| format!("\"I\",\"t\",\"d\",{row}\n")).collect::<String>()).await
    };
    // This is the refusal of a row that is taken to have a commit-ts, and so to be older than its table.
    let (is_short, ts) = (|text: String| text.contains("1 columns, where its schema file gives 2"), VERSION + 1);
    for first in ["BIGINT", "DECIMAL", "DOUBLE", "BIT"] {
        assert!(read(&[first, "INT"], None, &["TS,7", "TS,8"]).await.contains("it is unclear"), "{first}");
    }
    let wide = ["BIGINT", "INT"];
    assert!(read(&wide, None, &[&format!("{},7", VERSION - 5)]).await.contains("it is unclear"));
    // The table's types, a later row or the configuration decides.
    assert!(is_short(read(&["INT", "BIGINT"], None, &["TS,7"]).await));
    assert!(is_short(read(&["BIGINT", "TEXT"], None, &["TS,7"]).await));

    assert!(is_short(read(&wide, None, &["TS,7", "TS,8,9"]).await));
    assert_eq!(read(&wide, None, &["TS,7", "5,8"]).await, format!("Insert {ts} 7; Insert 5 8"));
    assert!(is_short(read(&wide, Some("sink.csv.include-commit-ts = true"), &["TS,7"]).await));
    assert_eq!(read(&wide, Some(""), &["TS,7"]).await, format!("Insert {ts} 7"));
}

#[tokio::test]
async fn the_options_of_csv_are_worked_out() {
    for text in [
        "\"I\",\"t\",\"d\",TS,7,\"a,b\",\\N\r\n",
        "\u{feff}\"I\",\"t\",\"d\",7,\"a,b\",NULL\n\n",
        "'I'|@|'t'|@|'d'|@|TS|@|false|@|7|@|'a,b'|@|\r\n",
        "I,t,d,false,7,a\\,b,\\N\r\n",
        "ticdc-meta$operation\tticdc-meta$table\tticdc-meta$schema\tc0\tc1\tc2\n\"I\"\t\"t\"\t\"d\"\t7\t\"a,b\"\t\\N\n",
    ] {
        assert_eq!(read(&["INT", "TEXT", "INT"], None, text).await, "Insert 7 'a,b' NULL", "{text}");
    }
}

#[tokio::test]
async fn quotes_tell_text_from_null() {
    let text = "\"U\",\"t\",\"d\",TS,\"\\N\",\\N,\"say \"\"hi\"\"\r\n\"\r\n";
    assert_eq!(read(&["TEXT"; 3], None, text).await, "Update - - - to '\\N' NULL 'say \"hi\"\r\n'");
}

#[tokio::test]
async fn a_value_that_reads_in_two_ways_names_its_option() {
    let (binary, bare) = ("\"I\",\"t\",\"d\",TS,\"6162\"\n", "I,t,d,TS,NULL\n");
    assert!(read(&["BLOB"], None, binary).await.contains("binary-encoding-method"));
    assert_eq!(read(&["BLOB"], Some("sink.csv.binary-encoding-method = 'hex'"), binary).await, "Insert 'ab'");
    assert!(read(&["TEXT"], None, bare).await.contains("the option null"));
    assert_eq!(read(&["TEXT"], Some("sink.csv.null = 'NULL'"), bare).await, "Insert NULL");
    assert_eq!(read(&["TEXT"], Some(""), bare).await, "Insert 'NULL'");
}

#[tokio::test]
async fn damage_is_named_with_its_line() {
    for (second, cause) in [
        ("\"I\",\"t\",\"d\",TS,2\n", "wrong width"),
        ("\"I\",\"t\",\"d\",TS,2,\"2031-", "half written"),
        ("\"I\",\"t\",\"d\",TS,2,\"04/09/2031\"\n", "not a date"),
        ("\"I\",\"t\",\"d\",TS,2.0,\\N\n", "not an integer"),
        ("\"X\",\"t\",\"d\",TS,2,\\N\n", "none of I, U and D"),
        ("\"I\",\"u\",\"d\",TS,2,\\N\n", "of table \"u\""),
        ("\"I\",\"t\",\"d\",5,2,\\N\n", "steps back"),
    ] {
        let refusal = read(&["INT", "DATE"], None, &format!("\"I\",\"t\",\"d\",TS,1,\\N\n{second}")).await;
        assert!(refusal.starts_with("f, line 2: ") && refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_record_may_lie_across_the_pieces_that_are_read() {
    let (line, rows) = ("\"I\",\"t\",\"d\",TS,\"\"\"ü\r\n\"\r\n", 9_000);
    for padding in 0..3 {
        let changes = read(&["TEXT"], None, &("\n".repeat(padding) + &line.repeat(rows))).await;
        assert!(changes == vec!["Insert '\"ü\r\n'"; rows].join("; "));
    }
}

#[tokio::test]
async fn canal_json_may_leave_out_parts_of_old_rows_only() {
    let line = |rest: &str| format!(r#"{{"database":"d","table":"t",{rest},"_tidb":{{"commitTs":TS}}}}"#);
    let read = async |rest| read(&["INT", "BLOB", "ENUM"], None, &line(rest)).await;
    let update = r#""type":"UPDATE","old":[{"c2":null}],"data":[{"c2":"2","c1":"\u0041","c0":"7"}]"#;
    assert_eq!(read(update).await, "Update 7 'A' NULL to 7 'A' 2");
    assert_eq!(read(r#""type":"DELETE","old":null,"data":[{"c0":"7"}]"#).await, "Delete 7 - -");
    assert!(read(r#""type":"INSERT","old":null,"data":[{"c0":"7"}]"#).await.contains("wrong width"));
}
