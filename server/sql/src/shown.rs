//! What a server prints of a table, in SHOW CREATE TABLE and in information_schema.
//!
//! Such text has backticks and backslash escapes, and a line for each column, since line breaks in literals are escaped.

use std::collections::BTreeMap;

use crate::ast::{Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::model::{DataType, Table};
use crate::parser::definition::{self, string};
use crate::parser::{self, names};
use crate::schema::context::Context;
use crate::schema::{self, Execution};
use crate::session::Syntax;
use crate::{Dialect, Limits, Session};

/// These hold characters that SHOW CREATE TABLE prints as question marks.
const WIDE_CHARSETS: [&str; 5] = ["utf8mb4", "utf16", "utf32", "gb18030", "binary"];

fn tokens(text: &str) -> Cursor<'_> {
    Cursor::new(text, Syntax::of(&Session { dialect: Dialect::MariaDb, database: "", sql_mode: "" }))
}

/// Takes apart the text of `information_schema.COLUMNS.COLUMN_TYPE`, but for the labels of an ENUM or SET. `None` for
/// a type that is not known.
pub fn column_type(text: &str) -> Option<DataType> {
    definition::column_type(&mut tokens(text))
}

/// The table of which a server of this version has printed the definition. `None` if that is not understood.
pub fn table(sql: &str, dialect: Dialect, version: &str) -> Option<Table> {
    let session = Session { dialect, database: "", sql_mode: "" };
    let variables = BTreeMap::from([("version".into(), version.into())]);
    let execution = Execution { time: None, time_zone: "", variables: &variables };
    let context = Context::new(&session, &execution).with_explicit_timestamps();
    let Ok(Statement::CreateTable(create)) = parser::parse(Cursor::new(sql, Syntax::of(&session)), &Limits::NONE)
    else {
        return None;
    };
    let TableDefinition::Listed { elements, tail } = &create.definition else { return None };
    let edits = definition::create_table(elements, tail).ok()?;
    schema::table::describe(&context.resolve(&create.name), edits, &context).ok()
}

/// A CREATE TABLE without its AUTO_INCREMENT option, which changes with the table's rows.
pub fn without_next_id(sql: &str) -> String {
    let mut cursor = options_of(sql);
    cursor.take_until(|cursor| cursor.is("AUTO_INCREMENT"));
    let before = &sql[..sql.len() - cursor.remaining_text().len()];
    match cursor.eat("AUTO_INCREMENT") && cursor.eat_symbol(b'=') {
        true => [before.trim_end(), &cursor.remaining_text()[cursor.text().len()..]].concat(),
        false => sql.into(),
    }
}

/// What follows the parentheses around the columns.
fn options_of(sql: &str) -> Cursor<'_> {
    tokens(sql.rfind("\n) ").map_or("", |end| &sql[end + 2..]))
}

/// An ENUM or SET with a "?" in a label, which may stand for a character of four bytes.
pub struct DoubtfulColumn<'a> {
    /// Its whole line.
    pub line: &'a str,
    /// With its quotes.
    pub name: &'a str,
    /// It is a SET, and not an ENUM.
    pub is_set: bool,
    /// Its labels as the server printed them.
    pub labels: Vec<String>,
    /// The line, up to the first label and from the end of the last.
    pub around_labels: (&'a str, &'a str),
}

/// The columns of a CREATE TABLE whose labels the server may have printed wrongly.
pub fn doubtful_columns(sql: &str) -> Vec<DoubtfulColumn<'_>> {
    let is_wide = |column: &DoubtfulColumn| {
        let own = word_after("CHARACTER SET", tokens(&column.around_labels.1[1..]));
        let charset = own.or_else(|| word_after("DEFAULT CHARSET", options_of(sql))).unwrap_or_default();
        WIDE_CHARSETS.iter().any(|wide| charset.starts_with(wide))
    };
    sql.split('\n').filter(|line| line.contains('?')).filter_map(with_question_mark).filter(is_wide).collect()
}

fn with_question_mark(line: &str) -> Option<DoubtfulColumn<'_>> {
    let mut cursor = tokens(line);
    let name = cursor.text();
    cursor.eat_kind(Kind::QuotedName).then_some(())?;
    let is_set = cursor.one_of(&[("ENUM", false), ("SET", true)])?;
    cursor.expect_symbol(b'(')?;
    let before = &line[..line.len() - cursor.remaining_text().len()];
    let labels = names::list(&mut cursor, string)?;
    let is_doubtful = cursor.is_symbol(b')') && labels.iter().any(|label| label.contains('?'));
    is_doubtful.then(|| DoubtfulColumn { line, name, is_set, labels, around_labels: (before, cursor.remaining_text()) })
}

fn word_after<'a>(phrase: &str, mut cursor: Cursor<'a>) -> Option<&'a str> {
    cursor.take_until(|cursor| cursor.clone().eat_words(phrase));
    cursor.eat_words(phrase).then_some(())?;
    cursor.eat_symbol(b'=');
    Some(cursor.text())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_mark_is_in_doubt_only_in_a_label_that_could_hold_a_wide_character() {
        let sql = "CREATE TABLE `t` (
  `a``b` enum('x','it''s ?') DEFAULT 'x' COMMENT ' CHARACTER SET ascii',
  `narrow` enum('?') CHARACTER SET latin1 COLLATE latin1_bin DEFAULT NULL,
  `plain` set('x') DEFAULT NULL COMMENT 'why?',
  `text` varchar(40) DEFAULT '` enum(''?'')',
  `s` set('?') DEFAULT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4";
        let columns = doubtful_columns(sql);
        let found: Vec<_> =
            columns.iter().map(|column| (column.name, column.is_set, column.labels.join("|"))).collect();
        assert_eq!(found, [("`a``b`", false, "x|it's ?".into()), ("`s`", true, "?".into())]);
        assert_eq!(columns[1].around_labels, ("  `s` set(", ") DEFAULT NULL"));
        assert!(doubtful_columns(&sql.replace("utf8mb4", "utf8mb3")).is_empty());
    }

    #[test]
    fn only_the_option_of_the_next_id_is_taken_out() {
        let create = |options| format!("CREATE TABLE `t` (\n  `a` int AUTO_INCREMENT\n) ENGINE=InnoDB{options}");
        assert_eq!(without_next_id(&create(" AUTO_INCREMENT=17 COMMENT='x'")), create(" COMMENT='x'"));
        assert_eq!(without_next_id(&create(" AUTO_INCREMENT=17")), create(""));
        assert_eq!(without_next_id(&create(" COMMENT=' AUTO_INCREMENT=1'")), create(" COMMENT=' AUTO_INCREMENT=1'"));
    }
}
