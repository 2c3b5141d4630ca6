//! CREATE statements as a server prints them, whether they are read from it or from a dump.

use ddlgate_change::Statement;

use crate::{literals::leading_string, quoted};

/// These hold characters that SHOW CREATE TABLE prints as question marks.
const WIDE_CHARSETS: [&str; 5] = ["utf8mb4", "utf16", "utf32", "gb18030", "binary"];

/// `version` is the server's, or empty.
pub fn to_import(database: &str, sql: &str, version: &str) -> Statement {
    let mut statement = Statement::new(sql).in_database(database);
    // The text spells out every default, so none may be added.
    let variables = [("explicit_defaults_for_timestamp", "ON"), ("foreign_key_checks", "OFF"), ("version", version)];
    let known = variables.into_iter().filter(|(_, value)| !value.is_empty());
    statement.variables = known.map(|(name, value)| (name.into(), value.into())).collect();
    statement
}

/// The catalog keeps only that the name is a view, and its real text would take more privileges.
pub fn view(name: &str) -> String {
    format!("CREATE VIEW {} AS SELECT 1", quoted(name))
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
    let table_charset = word_after(sql.rsplit("\n) ").next().unwrap_or_default(), " DEFAULT CHARSET=");
    let is_wide = |column: &DoubtfulColumn| {
        let (_, attributes) = column.around_labels;
        let attributes = attributes.split('\'').next().unwrap_or_default();
        let charset = word_after(attributes, " CHARACTER SET ").or(table_charset).unwrap_or_default();
        WIDE_CHARSETS.iter().any(|wide| charset.starts_with(wide))
    };
    // Each column has a line, since line breaks in literals are escaped.
    sql.split('\n').filter(|line| line.contains('?')).filter_map(with_question_mark).filter(is_wide).collect()
}

fn with_question_mark(line: &str) -> Option<DoubtfulColumn<'_>> {
    let quoted_name = line.trim_start();
    let (name, marker) = ["` enum(", "` set("].into_iter().find_map(|marker| {
        let (name, _) = quoted_name.split_once(marker)?;
        // Within a quoted name, a backtick is doubled.
        (!name.strip_prefix('`')?.replace("``", "").contains('`')).then_some((name, marker))
    })?;
    let (before, mut rest) = line.split_at(line.len() - quoted_name.len() + name.len() + marker.len());
    let mut labels = Vec::new();
    while let Some((label, after)) = leading_string(rest) {
        labels.push(label);
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    let (name, is_set) = (&quoted_name[..=name.len()], marker == "` set(");
    let is_doubtful = rest.starts_with(')') && labels.iter().any(|label| label.contains('?'));
    is_doubtful.then_some(DoubtfulColumn { line, name, is_set, labels, around_labels: (before, rest) })
}

fn word_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker)?.1.split([' ', ',']).next()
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
}
