//! Files as text, through the sniffer and the reader, to rows.

use ddlgate_client::Table;
use serde_json::json;

use super::*;
use crate::storage::directory::{Cursor, Format, Source, Store};

const VERSION: u64 = 470_000_000_000_000_000;

/// Reads a file of `d`.`t`, with a nullable column of each of these types. `TS` stands for a commit-ts. Gives each change
/// as its operation and values, or the refusal.
async fn read(types: &[&str], config: Option<&str>, text: &str) -> String {
    let (folder, text) = (tempfile::tempdir().unwrap(), text.replace("TS", &(VERSION + 1).to_string()));
    std::fs::write(folder.path().join("f"), &text).unwrap();
    let store = Store::open(&Source::new(folder.path().to_str().unwrap()).unwrap()).unwrap();
    let settings = Settings::new(config.map(|text| ChangefeedConfig::from_toml(text).unwrap()));
    let field = |(slot, name): (usize, &&str)| {
        let column = json!({"ColumnName": format!("c{slot}"), "ColumnType": name});
        Field::new(&serde_json::from_value(column).unwrap(), Some(slot))
    };
    let fields = types.iter().enumerate().map(field).collect();
    let layout = Layout { table: Table::new("d", "t"), fields, template: vec![None; types.len()] };
    let expected = Expected {
        has_only_small_numbers: false,
        format: if text.starts_with('{') { Format::CanalJson } else { Format::Csv },
        table: &layout.table,
        version: VERSION,
        checkpoint: VERSION + 9,
        columns: Some(types.len()),
        virtual_columns: Some(0),
        is_stamped: None,
    };
    let all = async {
        let Sniffed::Sure(dialect) = sniff(text.as_bytes(), true, &expected, &settings)? else {
            return Err(half_written());
        };
        let mut reader = Reader::new("f".into(), dialect.into(), Cursor::start_of(1), text.len() as u64);
        let (input, mut changes) = (Input { store: &store, settings: &settings, most_piece_bytes: 0 }, Vec::new());
        while reader.peek(&input, u64::MAX).await?.is_some() {
            reader.take(&layout, &settings, |Change { operation, row, .. }| {
                let values = row.iter().map(|cell| cell.as_ref().map_or("-".into(), |value| value.as_sql(true)));
                changes.push(format!("{operation:?} {}", values.collect::<Vec<_>>().join(" ")));
            })?;
        }
        Ok(changes.join("; "))
    };
    all.await.unwrap_or_else(|trouble| trouble.to_string())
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
    assert_eq!(read(&["TEXT"; 3], None, text).await, "Update '\\N' NULL 'say \"hi\"\r\n'");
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
    assert_eq!(read(update).await, "Delete 7 'A' NULL; Insert 7 'A' 2");
    assert_eq!(read(r#""type":"DELETE","old":null,"data":[{"c0":"7"}]"#).await, "Delete 7 - -");
    assert!(read(r#""type":"INSERT","old":null,"data":[{"c0":"7"}]"#).await.contains("wrong width"));
}
