use super::*;
use crate::Dialect::{MariaDb, MySql, TiDb};
use crate::Session;

fn lex<'a>(sql: &'a str, dialect: Dialect, sql_mode: &str) -> Vec<(Kind, &'a str)> {
    let syntax = Syntax::of(&Session { dialect, database: "", sql_mode });
    Lexer::new(sql, syntax).map(|token| (token.kind, &sql[token.start..token.end])).collect()
}

fn texts(sql: &str, dialect: Dialect) -> String {
    lex(sql, dialect, "").iter().map(|(_, text)| *text).collect::<Vec<_>>().join(" ")
}

#[test]
fn single_tokens() {
    let samples: [(Kind, &[&str]); 6] = [
        (Kind::Word, &["a", "1st", "1e", "0x1g", "0X1", "0b12", "$x", "$$", "名前", "_utf8mb4"]),
        (Kind::Number, &["1", "1.", ".5", "1.5e-3", "1e3", "0xfF", "0b01"]),
        (Kind::String, &["''", "'it''s'", r"'it\'s'", r"'\\'", "\"a\"", "N'a'", "x'ff'", "b'01'", r"'\é'"]),
        (Kind::QuotedName, &["`a`", "`a``b`", r"`a\`", "`/*`"]),
        (Kind::Variable, &["@a", "@a.b", "@@global.x", "@'a b'", "@`%`", "@127.0.0.1"]),
        (Kind::Unterminated, &["'a", r"'a\", "`a``", "x'", "@'a", "/*", "/*/", "/*!999999 /* */"]),
    ];
    for (kind, texts) in samples {
        for text in texts {
            assert_eq!(lex(text, MySql, ""), [(kind, *text)]);
        }
    }
}

#[test]
fn the_parts_of_a_dotted_name_are_neither_numbers_nor_keywords() {
    let dot = (Kind::Symbol(b'.'), ".");
    assert_eq!(lex("db.1e3", MySql, ""), [(Kind::NamePart, "db"), dot, (Kind::NamePart, "1e3")]);
    assert_eq!(lex("`db`.select", MySql, ""), [(Kind::QuotedName, "`db`"), dot, (Kind::NamePart, "select")]);
}

#[test]
fn modes_change_quoting() {
    assert_eq!(lex(r#""a\""#, MySql, "strict_all_tables, ansi"), [(Kind::QuotedName, r#""a\""#)]);
    assert_eq!(lex(r"'a\'", MySql, "NO_BACKSLASH_ESCAPES"), [(Kind::String, r"'a\'")]);
    assert_eq!(lex("[a]]b]", MariaDb, "MSSQL"), [(Kind::QuotedName, "[a]]b]")]);
    assert_eq!(lex("[a]", MySql, "MSSQL").len(), 3);
}

#[test]
fn blanks_and_plain_comments() {
    assert_eq!(texts("\u{feff}a\x0b# b\nc -- d\ne --\tf\ng /*+ h */ i /* /* */ j --", MySql), "a c e g i j");
    assert_eq!(texts("1--2", MySql), "1 - - 2");
}

#[test]
fn versioned_comments() {
    let samples = [
        ("/*! a */", ["a", "a", "a"]),
        ("/*!50699a*/", ["a", "a", "a"]),
        ("/*!50700 a */", ["a", "", "a"]),
        ("/*!99999 a */", ["", "", "a"]),
        ("/*!100100 a */", ["a", "a", "a"]),
        ("/*!1001001a */", ["01a", "1a", "01a"]),
        ("/*!1234 */", ["1234", "1234", "1234"]),
        ("/*M!50700 a */", ["", "a", ""]),
        ("/*M!999999 a */", ["", "", ""]),
        ("/*m! a */", ["", "", ""]),
        ("/*T![ttl,placement] a */", ["", "", "a"]),
        ("/*T! a */", ["", "", "a"]),
        ("/*!80000 a /* b */ c */ d", ["a c d", "d", "a c d"]),
        ("/*!40000 '*/' */", ["'*/'", "'*/'", "'*/'"]),
    ];
    for (sql, expected) in samples {
        assert_eq!([MySql, MariaDb, TiDb].map(|dialect| texts(sql, dialect)), expected, "{sql}");
    }
}

#[test]
fn a_versioned_comment_must_end() {
    assert_eq!(lex("/*! a", MySql, ""), [(Kind::Word, "a"), (Kind::Unterminated, "")]);
}

#[test]
fn dollar_quotes_hold_only_the_body_of_a_routine() {
    assert_eq!(lex("LANGUAGE js AS $x$ '$$ $x$", MySql, "")[3..], [(Kind::String, "$x$ '$$ $x$")]);
    assert_eq!(lex("AS $x$", MySql, "")[1..], [(Kind::Word, "$x$")]);
}
