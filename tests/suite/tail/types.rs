//! `ddlgate tail` prints for every column type what a SELECT gives.

use std::collections::HashMap;

use ddlgate_tests::*;
use fastrand::Rng;
use mysql_async::prelude::Queryable;
use serde_json::Value;

use super::type_cases::{
    Case, Cases,
    Printed::{self, *},
};

on_every_log!(every_type_is_printed_as_it_is_selected, every_character_set_is_printed_as_it_is_selected);

impl Printed {
    pub fn select(self, column: &str, flavor: Flavor) -> String {
        match self {
            Exact => format!("{column} + 0"),
            Float | Double => format!("CAST({column} AS DOUBLE)"),
            Text | Members | Json => column.into(),
            Base64 => format!(r"REPLACE(TO_BASE64({column}), '\n', '')"),
            Geometry => {
                let order = if flavor.is_mariadb() { "" } else { ", 'axis-order=long-lat'" };
                let srid = format!("IF(ST_SRID({column}), CONCAT('SRID=', ST_SRID({column}), ';'), '')");
                format!("CONCAT({srid}, ST_AsText({column}{order}))")
            }
            Vector => format!("HEX({column})"),
        }
    }

    /// `printed` is the JSON as it stands in the line, with all of a number's digits.
    fn agrees(self, printed: &str, selected: &str) -> bool {
        let parsed: Value = serde_json::from_str(printed).unwrap();
        match self {
            Exact => printed == selected,
            Float => f64::from(printed.parse::<f32>().unwrap()) == selected.parse::<f64>().unwrap(),
            Double => printed.parse::<f64>().unwrap() == selected.parse::<f64>().unwrap(),
            Text | Base64 => parsed == selected,
            Members => parsed == Value::from_iter(selected.split_terminator(',')),
            Json => parsed == serde_json::from_str::<Value>(selected).unwrap(),
            Vector => {
                let numbers = printed.trim_matches(['[', ']']).split(',').map(|number| number.parse::<f32>().unwrap());
                hex::encode_upper(numbers.flat_map(f32::to_le_bytes).collect::<Vec<_>>()) == selected
            }
            Geometry => {
                let tight = parsed.as_str().unwrap().replace(" (", "(").replace(", ", ",");
                tight == selected.replace("MULTIPOINT(1 2,3 4)", "MULTIPOINT((1 2),(3 4))")
            }
        }
    }
}

/// From just before the place where two long texts part.
fn difference(printed: &str, selected: &str) -> String {
    let printed = serde_json::from_str::<String>(printed).unwrap_or(printed.into());
    let same = printed.chars().zip(selected.chars()).take_while(|(one, other)| one == other).count();
    let [printed, selected] =
        [&printed, selected].map(|text| text.chars().skip(same.saturating_sub(20)).take(80).collect::<String>());
    format!("after {same} characters, printed {printed:?} and selected {selected:?}")
}

/// Each case gets a table, whose last column shows that the value before it was read to its end and no further.
async fn compare(tailed: &Tailed, log: Log, add_cases: impl FnOnce(&mut Cases)) {
    let mut cases = Cases { all: Vec::new(), random: Rng::with_seed(3), log };
    add_cases(&mut cases);
    let mut session = tailed.source.connect().await;
    let settings = "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', group_concat_max_len = 1 << 20";
    session.query_drop(format!("USE d; {settings}")).await.unwrap();
    let mut selected = Vec::new();
    for (n, Case { column, printed, values }) in cases.all.iter().enumerate() {
        let table =
            format!("DROP TABLE IF EXISTS t{n}; CREATE TABLE t{n} (id INT, v {column}, z INT DEFAULT 7) ENGINE=MyISAM");
        let rows: Vec<_> = values.iter().enumerate().map(|(id, value)| format!("({id}, {value})")).collect();
        let fill = format!("SET time_zone = '-03:30'; INSERT INTO t{n} (id, v) VALUES {}", rows.join(","));
        session.query_drop(format!("{table}; {fill}; SET time_zone = '+00:00'")).await.expect(column);
        let select = format!("SELECT {} FROM t{n} ORDER BY id", printed.select("v", log.flavor()));
        selected.push(session.query::<Option<String>, _>(select).await.unwrap());
    }

    let (output, mut by_table) = (tailed.catch_up("types", "").await, HashMap::<_, Vec<_>>::new());
    for line in output.lines() {
        let value = line.split_once(r#","v":"#).unwrap().1.rsplit_once(r#","z":7}"#).unwrap().0;
        let value = value.rsplit_once(r#","w":"#).map_or(value, |(value, _its_source)| value);
        by_table.entry(line.split('"').nth(7).unwrap()).or_default().push(value);
    }
    for (n, (case, selected)) in cases.all.iter().zip(selected).enumerate() {
        let printed = &by_table[format!("t{n}").as_str()];
        assert_eq!(printed.len(), case.values.len(), "{:.60}", case.column);
        for ((printed, selected), given) in printed.iter().zip(selected).zip(&case.values) {
            let agrees =
                selected.as_ref().map_or(*printed == "null", |selected| case.printed.agrees(printed, selected));
            let selected = selected.unwrap_or("NULL".into());
            assert!(agrees, "{:.60} given {given:.200}: {}", case.column, difference(printed, &selected));
        }
    }
}

async fn every_type_is_printed_as_it_is_selected(log: Log) {
    let tailed = Tailed::start(log).await;
    let has_vectors = tailed.source.connect().await.query_drop("CREATE TABLE d.vectors (v VECTOR(1))").await.is_ok();
    compare(&tailed, log, |cases| {
        cases.numbers();
        cases.times();
        cases.strings();
        cases.shapes();
        cases.json();
        log.either(Cases::mariadbs_own as fn(&mut Cases), Cases::mysqls_own)(cases);
        // From MySQL 9 and MariaDB 11.7 on.
        if has_vectors {
            cases.vectors();
        }
    })
    .await;

    let other_formats = log.either(
        "GLOBAL mysql56_temporal_format = OFF, GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10, \
         GLOBAL column_compression_zlib_wrap = ON",
        "GLOBAL binlog_transaction_compression = ON",
    );
    tailed.run(&format!("SET GLOBAL binlog_row_metadata = FULL, {other_formats}")).await;
    compare(&tailed, log, |cases| {
        cases.times();
        let column = log.either("TEXT COMPRESSED", "TEXT");
        cases.add(column, Text, "''", |random| format!("REPEAT('x', {})", random.u32(..999)));
    })
    .await;
}

async fn every_character_set_is_printed_as_it_is_selected(log: Log) {
    let tailed = Tailed::start(log).await;
    let doublings: String =
        (0..16).map(|bit| format!("INSERT INTO numbers SELECT n + {} FROM numbers;", 1 << bit)).collect();
    let numbers = "CREATE TABLE numbers (n INT) ENGINE=MyISAM; INSERT INTO numbers VALUES (0)";
    tailed.run(&format!("SET sql_log_bin = 0; {numbers}; {doublings}")).await;
    let list =
        "SELECT character_set_name, maxlen FROM information_schema.character_sets WHERE character_set_name <> 'binary'";
    let charsets: Vec<(String, u32)> = tailed.source.connect().await.query(list).await.unwrap();
    assert!(charsets.len() >= 39);
    compare(&tailed, log, |cases| charsets.iter().for_each(|(name, most_bytes)| cases.charset(name, *most_bytes)))
        .await;
}
