//! Columns of every type, each with its extreme values and some random ones.

use ddlgate_tests::Log;
use fastrand::Rng;

/// How a value is printed, and so how it is compared.
#[derive(Clone, Copy)]
pub enum Printed {
    Exact,
    Float,
    Double,
    Text,
    Base64,
    Members,
    Json,
    Geometry,
    Vector,
}

use Printed::*;

pub struct Case {
    pub column: String,
    pub printed: Printed,
    /// As SQL.
    pub values: Vec<String>,
}

pub struct Cases {
    pub all: Vec<Case>,
    pub random: Rng,
    pub log: Log,
}

impl Cases {
    /// `extremes` has a `|` between each two.
    pub fn add(&mut self, column: &str, printed: Printed, extremes: &str, mut value: impl FnMut(&mut Rng) -> String) {
        let count = std::env::var("TAIL_VALUES").map_or(12, |count| count.parse().unwrap());
        let random = (0..count).map(|_| value(&mut self.random));
        let values = extremes.split('|').chain(["NULL"]).map(String::from).chain(random).collect();
        self.all.push(Case { column: column.into(), printed, values });
    }

    /// Outside strict mode the server cuts each value down to what its column holds.
    pub fn numbers(&mut self) {
        let any_size = |random: &mut Rng| (random.i128(..) >> random.u32(63..127)).to_string();
        for name in ["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"] {
            for sign in ["", "UNSIGNED", "ZEROFILL"] {
                self.add(&format!("{name} {sign}"), Exact, "0|-1|1e30|-1e30", any_size);
            }
        }
        for (precision, scale) in
            [(65, 30), (65, 0), (30, 30), (1, 0), (1, 1), (9, 0), (18, 9), (10, 2), (21, 7), (11, 3)]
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

    pub fn times(&mut self) {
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

    pub fn strings(&mut self) {
        let is_mariadb = self.log.flavor().is_mariadb();
        let bytes = |random: &mut Rng| {
            let length = random.usize(..600) >> random.u32(..8);
            format!("x'{}'", hex::encode(std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>()))
        };
        let binary = "BINARY(0)|BINARY(5)|BINARY(255)|VARBINARY(255)|VARBINARY(256)|VARBINARY(255) COMPRESSED|TINYBLOB|\
                      BLOB|MEDIUMBLOB|LONGBLOB|BLOB COMPRESSED|CHAR(4) CHARSET binary|TEXT CHARSET binary";
        let has_it = |column: &&str| is_mariadb || !column.contains("COMPRESSED");
        for column in binary.split('|').filter(has_it) {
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
        for column in texts.split('|').filter(has_it) {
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

    /// Only values that Debezium does not lose by itself.
    pub fn that_debezium_keeps(&mut self) {
        self.numbers();
        self.strings();
        self.shapes();
        let is_lossy = |column: &str| {
            ["FLOAT", "YEAR", "BOOL", "ENUM", "SET(", "(0)"].iter().any(|part| column.contains(part))
                || column.contains("CHARSET") && !column.contains("utf8")
        };
        self.all.retain(|case| !is_lossy(&case.column));
        self.add("FLOAT", Float, "0|0.5|-1e30", |random| format!("{}e{}", random.i16(..), random.i32(-9..9)));
        self.add("YEAR NULL", Exact, "1901|2155", |random| random.u32(1901..2156).to_string());
        self.add("ENUM('a', 'é', 'b c') NULL", Text, "1", |random| random.u32(1..=3).to_string());
        self.add("SET('a', 'é', 'b c')", Members, "0", |random| random.u32(..8).to_string());
        let date = |random: &mut Rng| format!("{}-{}-{}", random.u32(1600..10_000), random.u8(1..13), random.u8(1..29));
        let clock = |random: &mut Rng| format!("{:02}:{:02}.{}", random.u8(..60), random.u8(..60), digits(random, 6));
        self.add("DATE NULL", Text, "'1970-01-01'", |random| format!("'{}'", date(random)));
        for decimals in [0, 2, 3, 6] {
            self.add(&format!("TIME({decimals}) NULL"), Text, "'00:00:00'|'-01:00:01'", |random| {
                format!("'{}:{}'", random.i32(1..838), clock(random))
            });
            self.add(&format!("DATETIME({decimals}) NULL"), Text, "'1969-12-31 23:59:59'", |random| {
                format!("'{} {}:{}'", date(random), random.u8(..23), clock(random))
            });
            self.add(&format!("TIMESTAMP({decimals}) NULL"), Text, "FROM_UNIXTIME(1)", |random| {
                format!("FROM_UNIXTIME({}.{})", random.u32(1..1 << 30), digits(random, 6))
            });
        }
    }

    pub fn mariadbs_own(&mut self) {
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
        self.add("DECIMAL(38,38)", Exact, "0|1|-1", |random| format!("'0.{}'", digits(random, 38)));
        self.add("TEXT CHARSET latin1 CHECK (json_valid(v))", Json, r#"'["é"]'"#, |random| random.u8(..).to_string());
    }

    pub fn json(&mut self) {
        self.add("JSON", Json, r#"'{}'|'[]'|'null'|'"a"'|'{\n "a": [1, 2.50, "é\\n"]\r\n}'"#, |random| {
            format!("JSON_OBJECT('n', {}, 'list', JSON_ARRAY({}))", random.i64(..), random.bool())
        });
    }

    /// Each kind of value in binary JSON: alone, in a small container, and in one with offsets of four bytes.
    pub fn mysqls_own(&mut self) {
        let scalars = "TRUE|FALSE|CAST('null' AS JSON)|-32768|32768|-2147483648|2147483648|-9223372036854775808|\
                       CAST(65535 AS UNSIGNED)|CAST(4294967295 AS UNSIGNED)|~0|1e0|-1e300|0.1e0|-0.000001|1.50|\
                       CAST(0 AS DECIMAL)|JSON_ARRAY(REPEAT('é', 200), '')|DATE '2020-01-02'|CAST(0 AS DATE)|\
                       TIME '-838:59:58.000001'|TIME '0:0:1'|TIMESTAMP '9999-12-31 23:59:59.5'|x''|x'cafe'|\
                       CAST(REPEAT('x', 57) AS BINARY)|CAST(REPEAT('x', 200) AS BINARY)|POINT(1, 2)";
        for form in
            ["CAST(? AS JSON)", "JSON_ARRAY(?, 1)", "JSON_OBJECT('é', ?, '', JSON_ARRAY(?, REPEAT('x', 70000)))"]
        {
            let values = scalars.split('|').map(|scalar| form.replace('?', scalar)).collect();
            self.all.push(Case { column: "JSON".into(), printed: Json, values });
        }
        // Only a column gives a value its exact type.
        for source in ["TIMESTAMP(3) DEFAULT '2020-01-02 3:4:5.678'", "BIT(9) DEFAULT 5", "BINARY(2) DEFAULT 'a'"] {
            let column = format!("JSON AS (JSON_ARRAY(w)) STORED, w {source}");
            self.all.push(Case { column, printed: Json, values: vec!["DEFAULT".into()] });
        }
    }

    pub fn vectors(&mut self) {
        self.add("VECTOR(3)", Vector, "x'0000803F000000C001000000'", |random| {
            format!("x'{}'", hex::encode([(); 3].map(|()| (random.f32() - 0.5).to_le_bytes()).concat()))
        });
    }

    pub fn shapes(&mut self) {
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
    pub fn charset(&mut self, name: &str, most_bytes: u32) {
        let converted = |code: &str, from: &str, condition: &str| {
            let character = format!("CONVERT(CONVERT(CHAR({code}) USING {from}) USING {name})");
            format!("(SELECT GROUP_CONCAT({character} SEPARATOR ' ') FROM numbers WHERE {condition})")
        };
        let values = match most_bytes {
            _ if name.starts_with("utf") || name == "ucs2" => vec![converted("n", "utf32", "n < 55000 AND n % 97 = 0")],
            1 => vec![converted("n", name, "n < 256"), "'plain [ascii]'".into()],
            _ => vec![
                converted("n", name, "n < 256"),
                converted("n", name, "n >= 32768"),
                match most_bytes {
                    3 => converted("n + 0x8F0000", name, "n >= 41377"),
                    _ => converted("n + 0x20000", "utf32", "n % 97 = 0"),
                },
                converted("n", "utf32", "n NOT BETWEEN 0xD800 AND 0xDFFF"),
            ],
        };
        self.all.push(Case { column: format!("MEDIUMTEXT CHARSET {name}"), printed: Text, values });
    }
}

fn digits(random: &mut Rng, count: usize) -> String {
    std::iter::repeat_with(|| random.digit(10)).take(count).collect()
}
