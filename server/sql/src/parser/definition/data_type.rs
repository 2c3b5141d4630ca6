//! Column types, under all of their names.

use super::{Encoding, TypeSpec, expression, lower_name};
use crate::Dialect;
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::names;

/// A longer phrase comes before its start.
#[rustfmt::skip]
const ALIASES: &[(&str, &str)] = &[
    ("INTEGER", "int"), ("INT1", "tinyint"), ("INT2", "smallint"), ("INT3", "mediumint"), ("MIDDLEINT", "mediumint"),
    ("INT4", "int"), ("INT8", "bigint"), ("DEC", "decimal"), ("NUMERIC", "decimal"), ("FIXED", "decimal"),
    ("FLOAT4", "float"), ("FLOAT8 PRECISION", "double"), ("FLOAT8", "double"), ("DOUBLE PRECISION", "double"),
    ("CHAR VARYING", "varchar"), ("CHARACTER VARYING", "varchar"), ("CHARACTER", "char"), ("VARCHARACTER", "varchar"),
    ("LONG VARBINARY", "mediumblob"), ("LONG VARCHAR", "mediumtext"), ("LONG VARCHARACTER", "mediumtext"),
    ("LONG CHAR VARYING", "mediumtext"), ("LONG CHARACTER VARYING", "mediumtext"), ("LONG", "mediumtext"),
    ("SQL_TSI_YEAR", "year"), ("GEOMCOLLECTION", "geometrycollection"),
];

#[rustfmt::skip]
const NATIONAL: &[(&str, &str)] = &[
    ("NVARCHAR", "varchar"), ("NCHAR VARCHAR", "varchar"), ("NCHAR VARCHARACTER", "varchar"),
    ("NCHAR VARYING", "varchar"), ("NCHAR", "char"), ("NATIONAL VARCHAR", "varchar"),
    ("NATIONAL VARCHARACTER", "varchar"), ("NATIONAL CHAR VARYING", "varchar"),
    ("NATIONAL CHARACTER VARYING", "varchar"), ("NATIONAL CHAR", "char"), ("NATIONAL CHARACTER", "char"),
];

#[rustfmt::skip]
const TYPES: &[&str] = &[
    "tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "float", "double", "bit", "year", "date", "time",
    "datetime", "timestamp", "char", "varchar", "binary", "varbinary", "tinytext", "text", "mediumtext", "longtext",
    "tinyblob", "blob", "mediumblob", "longblob", "enum", "set", "json", "vector", "geometry", "point", "linestring",
    "polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection",
];

const MARIADB_TYPES: &[&str] = &["uuid", "inet4", "inet6", "xmltype"];

const ORACLE_ALIASES: &[(&str, &str)] = &[("VARCHAR2", "varchar"), ("RAW", "varbinary"), ("CLOB", "longtext")];

pub(super) fn parse(cursor: &mut Cursor) -> Option<TypeSpec> {
    let mut spec = TypeSpec::default();
    let name = name(cursor, &mut spec)?;
    spec.data_type.name = name.into();
    if name == "vector" && cursor.eat_symbol(b'<') {
        cursor.expect("FLOAT")?;
        cursor.expect_symbol(b'>')?;
    }
    if matches!(name, "enum" | "set") {
        cursor.expect_symbol(b'(')?;
        let start = cursor.clone();
        spec.labels = names::list(cursor, expression::literal)?;
        spec.written_labels = start.up_to(cursor).spelling().into();
        cursor.expect_symbol(b')')?;
    } else if cursor.eat_symbol(b'(') {
        spec.data_type.length = Some(expression::unsigned(cursor)?);
        if cursor.eat_symbol(b',') {
            spec.data_type.scale = Some(expression::unsigned(cursor)?);
        }
        cursor.expect_symbol(b')')?;
    }
    loop {
        if cursor.eat("UNSIGNED") {
            spec.data_type.unsigned = true;
        } else if cursor.eat("ZEROFILL") {
            (spec.data_type.unsigned, spec.data_type.zerofill) = (true, true);
        } else if !cursor.eat("SIGNED") {
            return Some(spec);
        }
    }
}

fn name(cursor: &mut Cursor, spec: &mut TypeSpec) -> Option<&'static str> {
    let syntax = cursor.syntax();
    let mariadb = syntax.dialect == Dialect::MariaDb;
    let (mut oracle, mut maxdb) = (syntax.pl_sql, syntax.maxdb_types);
    let qualified = mariadb && cursor.ahead().is_symbol(b'.');
    if qualified {
        (oracle, maxdb) = match lower_name_part(cursor)?.as_str() {
            "mariadb_schema" => (false, false),
            "oracle_schema" => (true, false),
            "maxdb_schema" => (false, true),
            _ => return None,
        };
        cursor.advance();
    }
    if let Some(name) = cursor.one_of(NATIONAL) {
        spec.encoding.charset = Some("utf8mb3".into());
        return Some(name);
    }
    if cursor.eat_any(&["BOOL", "BOOLEAN"]) {
        spec.data_type.length = Some(1);
        return Some("tinyint");
    }
    if cursor.eat("SERIAL") {
        (spec.serial, spec.data_type.unsigned) = (true, true);
        return Some("bigint");
    }
    if cursor.eat("REAL") {
        return Some(if syntax.real_as_float { "float" } else { "double" });
    }
    if oracle && cursor.eat("NUMBER") {
        return Some(if cursor.is_symbol(b'(') { "decimal" } else { "double" });
    }
    if let Some(name) = cursor.one_of(ALIASES).or_else(|| oracle.then(|| cursor.one_of(ORACLE_ALIASES)).flatten()) {
        return Some(name);
    }
    let mut known = TYPES.iter().chain(MARIADB_TYPES.iter().filter(|_| mariadb));
    let name = *known.find(|name| cursor.text().trim_matches('`').eq_ignore_ascii_case(name))?;
    cursor.advance();
    Some(match name {
        "date" if oracle => "datetime",
        "timestamp" if maxdb => "datetime",
        "blob" if syntax.pl_sql && !cursor.is_symbol(b'(') => "longblob",
        _ => name,
    })
}

fn lower_name_part(cursor: &mut Cursor) -> Option<String> {
    Some(names::identifier(cursor)?.to_ascii_lowercase())
}

/// Takes one attribute that bears on the character set. False if none stands here.
pub(super) fn encoding_attribute(cursor: &mut Cursor, encoding: &mut Encoding) -> Option<bool> {
    if let Some(charset) = cursor.one_of(&[("ASCII", "latin1"), ("UNICODE", "ucs2"), ("BYTE", "binary")]) {
        encoding.charset = Some(charset.into());
    } else if cursor.eat("BINARY") {
        encoding.binary = true;
    } else {
        return charset_or_collation(cursor, encoding);
    }
    Some(true)
}

/// False if neither stands here.
pub(super) fn charset_or_collation(cursor: &mut Cursor, encoding: &mut Encoding) -> Option<bool> {
    let field = if cursor.eat_one_of(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
        &mut encoding.charset
    } else if cursor.eat("COLLATE") {
        &mut encoding.collation
    } else {
        return Some(false);
    };
    cursor.eat_kind(Kind::Symbol(b'='));
    *field = Some(lower_name(cursor)?);
    Some(true)
}
