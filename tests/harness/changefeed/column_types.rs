//! The workload's column types, each with literals that readers get wrong.

use super::Column;

const TEXTS: &[&str] = &[
    "''",
    "' '",
    "'a'",
    "'A'",
    "'a '",
    "'NULL'",
    r"'\\N'",
    r"'\\'",
    r"'a\\nb'",
    r#"'"'"#,
    r#"'say "hi",""'"#,
    "'it''s ?'",
    r"',|\t|@<=>'",
    r"'x\r\ny'",
    r"'\n'",
    r"'\r'",
    r#"'\r\n"I","t","d",1\r\n'"#,
    r"'\0\Z'",
    "'é表😀\u{2028}'",
    "'007'",
    "'true'",
    "'470000000000000123'",
    "'''); DROP TABLE t; -- '",
];
const BYTES: &[&str] = &["''", "X'00'", "X'ff80c328'", "X'5c4e'", "X'0d0a222c'", "X'69b71d'", "X'c3a9'", "'a'", "'A'"];
const DATETIMES: &[&str] = &["'1000-01-01'", "'9999-12-31 23:59:59.999999'", "'2031-03-30 02:30:00.5'", "'0000-00-00'"];
const TIMESTAMPS: &[&str] =
    &["'1970-01-02 00:00:01'", "'2038-01-18 03:14:07.12'", "'2031-10-26 02:30'", "'0000-00-00'"];
const TIMES: &[&str] = &["'-838:59:59'", "'838:59:59'", "'00:00:00'", "'-00:00:01.25'"];

/// Spelled as `information_schema` spells them.
pub const TYPES: &[(&str, &[&str])] = &[
    ("TINYINT(1)", &["0", "1", "-128", "127"]),
    ("TINYINT(3) UNSIGNED", &["0", "255"]),
    ("SMALLINT(6)", &["-32768", "32767", "0"]),
    ("MEDIUMINT(8) UNSIGNED", &["16777215", "0"]),
    ("INT(11)", &["-2147483648", "2147483647", "0", "7"]),
    ("BIGINT(20)", &["-9223372036854775808", "9007199254740993", "9007199254740992", "470000000000000123"]),
    ("BIGINT(20) UNSIGNED", &["18446744073709551615", "18446744073709551614", "0"]),
    ("FLOAT", &["0.1", "-1.5e-7", "16777216", "1234567.9", "3.4028234e38", "1e-38", "0"]),
    ("DOUBLE", &["0.1", "1.7976931348623157e308", "-2.2250738585072014e-308", "0.30000000000000004", "1e21", "0"]),
    ("DECIMAL(10,2)", &["0", "-0.01", "99999999.99"]),
    ("DECIMAL(65,30)", &["12345678901234567890123456789012345.000000000000000000000000000001", "-1e-30", "1"]),
    ("BIT(1)", &["0", "1"]),
    ("BIT(12)", &["0", "49", "4095"]),
    ("BIT(64)", &["18446744073709551615", "9223372036854775808", "1"]),
    ("YEAR(4)", &["0", "1901", "2000", "2155"]),
    ("DATE", &["'1000-01-01'", "'9999-12-31'", "'0000-00-00'", "'2031-00-00'", "'2032-02-29'"]),
    ("TIME", TIMES),
    ("TIME(3)", TIMES),
    ("DATETIME", DATETIMES),
    ("DATETIME(6)", DATETIMES),
    ("TIMESTAMP", TIMESTAMPS),
    ("TIMESTAMP(3)", TIMESTAMPS),
    ("CHAR(30)", TEXTS),
    ("VARCHAR(40)", TEXTS),
    ("VARCHAR(90)", TEXTS),
    ("TINYTEXT", TEXTS),
    ("TEXT", TEXTS),
    ("MEDIUMTEXT", &["REPEAT('\"é,\\n', 3000)", "''"]),
    ("BINARY(4)", BYTES),
    ("VARBINARY(20)", BYTES),
    ("BLOB", BYTES),
    ("LONGBLOB", &["REPEAT(X'00ff0a', 4000)", "''"]),
    ("ENUM('b','2','1','','x y')", &["1", "2", "3", "4", "5"]),
    ("SET('4','b','1','x y')", &["0", "1", "4", "6", "15"]),
    ("JSON", &["'null'", r#"'{"a": [1, "x\\"y\\n"], "é": null}'"#, r#"'"\\\\N"'"#, "'1'", "'[]'"]),
];

pub fn is_binary(definition: &str) -> bool {
    definition.contains("BINARY") || definition.contains("BLOB")
}

pub fn literals(column: &Column) -> &'static [&'static str] {
    let found = TYPES.iter().find(|(definition, _)| definition.eq_ignore_ascii_case(&column.full_type));
    found.unwrap_or_else(|| panic!("no literals for {}", column.full_type)).1
}
