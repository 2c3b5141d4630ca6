//! `ddlgate tail` prints for every column type what a SELECT gives.

use std::collections::HashMap;

use ddlgate_tests::*;
use fastrand::Rng;
use mysql_async::prelude::Queryable;
use serde_json::Value;

/// How a value is printed, and so how it is compared.
#[derive(Clone, Copy)]
enum Printed {
    Exact,
    Float,
    Double,
    Text,
    Base64,
    Members,
    Json,
    Geometry,
}

use Printed::*;

struct Case {
    column: String,
    printed: Printed,
    /// As SQL.
    values: Vec<String>,
}

struct Cases {
    all: Vec<Case>,
    random: Rng,
}

impl Cases {
    /// `extremes` has a `|` between each two.
    fn add(&mut self, column: &str, printed: Printed, extremes: &str, mut value: impl FnMut(&mut Rng) -> String) {
        let count = std::env::var("TAIL_VALUES").map_or(12, |count| count.parse().unwrap());
        let random = (0..count).map(|_| value(&mut self.random));
        let values = extremes.split('|').chain(["NULL"]).map(String::from).chain(random).collect();
        self.all.push(Case { column: column.into(), printed, values });
    }

    /// Outside strict mode the server cuts each value down to what its column holds.
    fn numbers(&mut self) {
        let any_size = |random: &mut Rng| (random.i128(..) >> random.u32(63..127)).to_string();
        for name in ["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"] {
            for sign in ["", "UNSIGNED", "ZEROFILL"] {
                self.add(&format!("{name} {sign}"), Exact, "0|-1|1e30|-1e30", any_size);
            }
        }
        for (precision, scale) in
            [(65, 30), (65, 0), (38, 38), (1, 0), (1, 1), (9, 0), (18, 9), (10, 2), (21, 7), (11, 3)]
        {
            self.add(&format!("DECIMAL({precision},{scale})"), Exact, "0|1e70|-1e70|-0.5|0.01|1000000000", |random| {
                let sign = if random.bool() { "-" } else { "" };
                let whole = random.usize(..=precision - scale);
                format!("'{sign}0{}.{}'", digits(random, whole), digits(random, scale))
            });
        }
        let real = |random: &mut Rng| format!("{}e{}", random.f64() - 0.5, random.i32(-40..40));
        for column in ["FLOAT", "FLOAT(7,3)", "FLOAT UNSIGNED"] {
            self.add(column, Float, "0|0.1|1e39|-1e39|1.4e-45|16777217", real);
        }
        self.add("DOUBLE", Double, "0|0.1|1.7976931348623157e308|-5e-324", real);
        for bits in [1, 7, 8, 9, 33, 63, 64] {
            self.add(&format!("BIT({bits})"), Exact, "0|~0", |random| (random.u64(..) >> (64 - bits)).to_string());
        }
        self.add("YEAR", Exact, "0|1901|2155", |random| random.u32(1901..2156).to_string());
        self.add("BOOL", Exact, "TRUE|FALSE", any_size);
    }

    fn times(&mut self) {
        let clock = |random: &mut Rng| format!("{}:{}.{}", random.u8(..60), random.u8(..60), digits(random, 6));
        let date = |random: &mut Rng| format!("{:04}-{}-{}", random.u32(..10_000), random.u8(..13), random.u8(..32));
        self.add("DATE", Text, "'0000-00-00'|'9999-12-31'|'2023-02-31'", |random| format!("'{}'", date(random)));
        for decimals in 0..=6 {
            let extremes = "0|'838:59:59.999999'|'-838:59:59.999999'|'-0:0:0.000001'|'-0:0:0.1'|'-0:0:1'|'-0:0:1.01'";
            self.add(&format!("TIME({decimals})"), Text, extremes, |random| {
                format!("'{}:{}'", random.i32(-838..839), clock(random))
            });
            let extremes = "0|'9999-12-31 23:59:59.999999'|'0001-01-01 0:0:0.000001'";
            self.add(&format!("DATETIME({decimals})"), Text, extremes, |random| {
                format!("'{} {}:{}'", date(random), random.u8(..24), clock(random))
            });
            let extremes = "0|FROM_UNIXTIME(1)|FROM_UNIXTIME(2147483647.999999)";
            self.add(&format!("TIMESTAMP({decimals}) NULL"), Text, extremes, |random| {
                format!("FROM_UNIXTIME({}.{})", random.u32(1..1 << 31), digits(random, 6))
            });
        }
    }

    fn strings(&mut self) {
        let bytes = |random: &mut Rng| {
            let length = random.usize(..600) >> random.u32(..8);
            format!("x'{}'", hex::encode(std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>()))
        };
        let binary = "BINARY(0)|BINARY(5)|BINARY(255)|VARBINARY(255)|VARBINARY(256)|VARBINARY(255) COMPRESSED|TINYBLOB|\
                      BLOB|MEDIUMBLOB|LONGBLOB|BLOB COMPRESSED|CHAR(4) CHARSET binary|TEXT CHARSET binary";
        for column in binary.split('|') {
            self.add(column, Base64, "''|x'00'|x'610000'|'a  '|REPEAT('ab', 40000)", bytes);
        }
        let text = |random: &mut Rng| {
            let length = random.usize(..300) >> random.u32(..8);
            let character =
                || random.choice(['\0'..='\x7F', '¡'..='я', '一'..='龥', '😀'..='🙏']).map(|range| random.char(range));
            let text: String = std::iter::from_fn(character).take(length).collect();
            format!("_utf8mb4 x'{}'", hex::encode(text))
        };
        let texts = "CHAR(0)|CHAR(63)|CHAR(64)|CHAR(255)|CHAR(200) CHARSET utf8mb3|CHAR(255) CHARSET utf32|\
                     CHAR(9) CHARSET ucs2|CHAR(70) CHARSET utf16|CHAR(70) CHARSET utf16le|CHAR(255) CHARSET latin1|\
                     VARCHAR(63)|VARCHAR(64)|VARCHAR(255) CHARSET latin1|VARCHAR(254) COMPRESSED CHARSET latin1|\
                     VARCHAR(255) COMPRESSED CHARSET latin1|VARCHAR(9000) COMPRESSED|TINYTEXT|TEXT|TEXT CHARSET utf16|\
                     MEDIUMTEXT CHARSET gbk|LONGTEXT|LONGTEXT COLLATE utf8mb4_bin|LONGTEXT COMPRESSED";
        for column in texts.split('|') {
            self.add(column, Text, r#"''|' a  '|'12'|'"\\\n'|_utf8mb4 x'EFBBBF61'|'†'|REPEAT('é', 40000)"#, text);
        }
        for (kind, count) in
            [("ENUM", 2), ("ENUM", 255), ("ENUM", 700), ("SET", 8), ("SET", 9), ("SET", 33), ("SET", 64)]
        {
            let members: Vec<_> = (0..count).map(|n| format!("'é''{n}'")).collect();
            let column = format!("{kind}({})", members.join(","));
            match kind {
                "ENUM" => self.add(&column, Text, &format!("0|1|{count}"), |random| random.u32(1..=count).to_string()),
                _ => self.add(&column, Members, "0|1|~0", |random| (random.u64(..) >> (64 - count)).to_string()),
            }
        }
    }

    fn others(&mut self) {
        let sparse = |random: &mut Rng, groups| {
            let group = || format!("{:04x}", [0, 0, 0xFFFF, random.u16(..)][random.usize(..4)]);
            format!("x'{}'", std::iter::repeat_with(group).take(groups).collect::<String>())
        };
        let uuids = "'00000000-0000-0000-0000-000000000000'|'123e4567-e89b-12d3-a456-426655440000'|\
                     '123e4567-e89b-42d3-a456-426655440001'|'018f6b2c-7d3e-7abc-8def-0123456789ab'";
        self.add("UUID", Text, uuids, |random| sparse(random, 8));
        self.add("INET4", Text, "'0.0.0.0'|'10.0.0.0'|'255.255.255.255'", |random| sparse(random, 2));
        let addresses = "'::'|'::1'|'::1.2.3.4'|'::0.0.1.0'|'::ffff:1.2.3.0'|'1:0:2:3:4:5:6:7'|'0:1:2:3:4:5:6:0'|\
                         '1:2:3:4:5:6:7:0'|'1:0:0:2:3:0:0:7'|'2001:db8::'";
        self.add("INET6", Text, addresses, |random| sparse(random, 8));
        self.add("JSON", Json, r#"'{}'|'null'|'"a"'|'{\n "a": [1, 2.50, "é\\n"]\r\n}'"#, |random| {
            format!("JSON_OBJECT('n', {}, 'list', JSON_ARRAY({}))", random.i64(..), random.bool())
        });
        self.add("TEXT CHARSET latin1 CHECK (json_valid(v))", Json, r#"'["é"]'"#, |random| random.u8(..).to_string());
        let shapes = [
            ("POINT", "POINT(1 -2.5)"),
            ("LINESTRING", "LINESTRING(0 0,1 1,2 0.125)"),
            ("POLYGON", "POLYGON((0 0,9 0,9 9,0 0),(5 1,8 1,8 4,5 1))"),
            ("MULTIPOINT", "MULTIPOINT(1 2,3 4)"),
            ("MULTILINESTRING", "MULTILINESTRING((0 0,1 1),(2 2,3 3))"),
            ("MULTIPOLYGON", "MULTIPOLYGON(((0 0,1 1,1 0,0 0)),((5 5,6 6,6 5,5 5)))"),
            ("GEOMETRYCOLLECTION", "GEOMETRYCOLLECTION(POINT(1 2),MULTILINESTRING((0 0,1 1)),POINT(3 4))"),
            ("GEOMETRY", "GEOMETRYCOLLECTION EMPTY"),
        ];
        for (column, shape) in shapes {
            self.add(column, Geometry, &format!("ST_GeomFromText('{shape}', 4326)"), |random| match column {
                "POINT" | "GEOMETRY" => format!("POINT({}, {})", random.f64() * 360.0 - 180.0, random.i32(..)),
                _ => format!("ST_GeomFromText('{shape}')"),
            });
        }
    }

    /// Every byte, every pair of bytes that can be a character, and all of the plane that Unicode began with.
    fn charset(&mut self, name: &str, most_bytes: u32) {
        let converted = |code: &str, from: &str, numbers: &str| {
            let character = format!("CONVERT(CONVERT(CHAR({code}) USING {from}) USING {name})");
            format!("(SELECT GROUP_CONCAT({character} SEPARATOR ' ') FROM seq_{numbers})")
        };
        let values = match most_bytes {
            _ if name.starts_with("utf") || name == "ucs2" => vec![converted("seq", "utf32", "0_to_55000_step_97")],
            1 => vec![converted("seq", name, "0_to_255"), "'plain [ascii]'".into()],
            _ => vec![
                converted("seq", name, "0_to_255"),
                converted("seq", name, "32768_to_65535"),
                converted("seq + 0x8F0000", name, "41377_to_65278"),
                converted("seq", "utf32", "0_to_55000"),
            ],
        };
        self.all.push(Case { column: format!("MEDIUMTEXT CHARSET {name}"), printed: Text, values });
    }
}

fn digits(random: &mut Rng, count: usize) -> String {
    std::iter::repeat_with(|| random.digit(10)).take(count).collect()
}

impl Printed {
    fn select(self) -> &'static str {
        match self {
            Exact => "v + 0",
            Float | Double => "CAST(v AS DOUBLE)",
            Text | Members | Json => "v",
            Base64 => r"REPLACE(TO_BASE64(v), '\n', '')",
            Geometry => "ST_AsText(v)",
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
            Geometry => {
                let tight = parsed.as_str().unwrap().replace(" (", "(").replace(", ", ",");
                tight == selected.replace("MULTIPOINT(1 2,3 4)", "MULTIPOINT((1 2),(3 4))")
            }
        }
    }
}

/// Each case gets a table, whose last column shows that the value before it was read to its end and no further.
async fn compare(tailed: &Tailed, add_cases: impl FnOnce(&mut Cases)) {
    let mut cases = Cases { all: Vec::new(), random: Rng::with_seed(3) };
    add_cases(&mut cases);
    let mut session = tailed.source.connect().await;
    session.query_drop("USE d; SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES'").await.unwrap();
    let mut selected = Vec::new();
    for (n, Case { column, printed, values }) in cases.all.iter().enumerate() {
        let table = format!("CREATE OR REPLACE TABLE t{n} (id INT, v {column}, z INT DEFAULT 7) ENGINE=MyISAM");
        let rows: Vec<_> = values.iter().enumerate().map(|(id, value)| format!("({id}, {value})")).collect();
        let fill = format!("SET time_zone = '-03:30'; INSERT INTO t{n} (id, v) VALUES {}", rows.join(","));
        session.query_drop(format!("{table}; {fill}; SET time_zone = '+00:00'")).await.expect(column);
        let select = format!("SELECT {} FROM t{n} ORDER BY id", printed.select());
        selected.push(session.query::<Option<String>, _>(select).await.unwrap());
    }

    let (output, mut by_table) = (tailed.catch_up("types", "").await, HashMap::<_, Vec<_>>::new());
    for line in output.lines() {
        let value = line.split_once(r#","v":"#).unwrap().1.rsplit_once(r#","z":7}"#).unwrap().0;
        by_table.entry(line.split('"').nth(7).unwrap()).or_default().push(value);
    }
    for (n, (case, selected)) in cases.all.iter().zip(selected).enumerate() {
        let printed = &by_table[format!("t{n}").as_str()];
        assert_eq!(printed.len(), case.values.len(), "{:.60}", case.column);
        for ((printed, selected), given) in printed.iter().zip(selected).zip(&case.values) {
            let agrees =
                selected.as_ref().map_or(*printed == "null", |selected| case.printed.agrees(printed, selected));
            let selected = selected.unwrap_or("NULL".into());
            assert!(agrees, "{:.60} given {given:.200}: printed {printed:.300}, selected {selected:.300}", case.column);
        }
    }
}

#[tokio::test]
async fn every_type_is_printed_as_it_is_selected() {
    let tailed = Tailed::start(&[]).await;
    compare(&tailed, |cases| {
        cases.numbers();
        cases.times();
        cases.strings();
        cases.others();
    })
    .await;

    let other_formats = "SET GLOBAL mysql56_temporal_format = OFF, GLOBAL log_bin_compress = ON, \
                         GLOBAL log_bin_compress_min_len = 10, GLOBAL column_compression_zlib_wrap = ON, \
                         GLOBAL binlog_row_metadata = FULL";
    tailed.run(other_formats).await;
    compare(&tailed, |cases| {
        cases.times();
        cases.add("TEXT COMPRESSED", Text, "''", |random| format!("REPEAT('x', {})", random.u32(..999)));
    })
    .await;
}

#[tokio::test]
async fn every_character_set_is_printed_as_it_is_selected() {
    let tailed = Tailed::start(&[]).await;
    let list =
        "SELECT character_set_name, maxlen FROM information_schema.character_sets WHERE character_set_name <> 'binary'";
    let charsets: Vec<(String, u32)> = tailed.source.connect().await.query(list).await.unwrap();
    assert!(charsets.len() >= 39);
    compare(&tailed, |cases| charsets.iter().for_each(|(name, most_bytes)| cases.charset(name, *most_bytes))).await;
}
