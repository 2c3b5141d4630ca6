//! A CREATE TABLE that the server wrote itself, in the place of what its client sent.
//!
//! In a row-based log that happens for `CREATE TABLE … SELECT`, for `LIKE` a temporary table, and on MySQL for a table
//! that gains a generated invisible key. The text is laid out as `SHOW CREATE TABLE` does it. It is UTF-8 and has
//! backslash escapes, whatever the event says of the session. It can lack the table's character set, and it has a
//! question mark for each character of four bytes.

use ddlgate_sql::{Dialect, Session, tokens};

/// Under these the server prints no table options.
const MODES_WITHOUT_OPTIONS: [&str; 7] = ["ANSI", "DB2", "MAXDB", "MSSQL", "NO_TABLE_OPTIONS", "ORACLE", "POSTGRESQL"];
const TEXT_TYPES: [&str; 8] = ["char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set"];
const ROWS_FOLLOW: &str = "\n) START TRANSACTION";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Client,
    Server,
    /// It looks like the server's, but a client can send the same, as when it loads a dump.
    Either,
}

/// What the log says around the text.
#[derive(Clone, Copy)]
pub(super) struct Circumstances {
    pub dialect: Dialect,
    /// The statement is part of a transaction, which its rows complete.
    pub is_in_transaction: bool,
    /// The statement opened a temporary table, or may have.
    pub is_thread_specific: bool,
}

pub(super) fn author_of(text: &[u8], around: Circumstances) -> Author {
    let text = String::from_utf8_lossy(text);
    let (head, options) = (text.lines().next().unwrap_or_default(), options_of(&text));
    let is_laid_out = ["CREATE TABLE ", "CREATE OR REPLACE TABLE "].iter().any(|words| head.starts_with(words))
        && text.contains(" (\n  ")
        && options.is_some();
    // MySQL logs the CREATE of an engine without transactions apart from its rows.
    let may_be_mysqls = || {
        text.contains("my_row_id")
            || options.is_some_and(|all| all.contains("ENGINE=") && !all.contains("ENGINE=InnoDB"))
    };
    match is_laid_out {
        true if around.is_in_transaction => Author::Server,
        true if may_copy_a_temporary_table(&text, around) || around.dialect == Dialect::MySql && may_be_mysqls() => {
            Author::Either
        }
        _ => Author::Client,
    }
}

/// MySQL adds words that only a replica's applier can run.
pub(super) fn without_start_transaction(sql: String) -> String {
    sql.replacen(ROWS_FOLLOW, "\n)", 1)
}

/// Why the server's text does not settle the table, if it does not.
pub(super) fn omission(sql: &str, session: &Session, around: Circumstances) -> Option<&'static str> {
    let lines = sql.lines().skip(1).map(|line| tokens(line, session));
    let columns: Vec<_> =
        lines.filter(|words| words.get(1).is_some_and(|word| TEXT_TYPES.contains(&word.text))).collect();
    let has_doubtful_label = columns
        .iter()
        .filter(|words| words[1].is("enum") || words[1].is("set"))
        .any(|words| words.iter().skip(2).take_while(|word| !word.is(")")).any(|label| label.text.contains('?')));
    if has_doubtful_label {
        return Some("the server wrote its CREATE, in which a \"?\" in a label may stand for another character");
    }
    let hides_options = session.sql_mode.split(',').any(|mode| MODES_WITHOUT_OPTIONS.contains(&mode))
        || may_copy_a_temporary_table(sql, around) && !around.is_in_transaction;
    let lacks_charset = hides_options && options_of(sql).is_some_and(|options| !options.contains(" DEFAULT CHARSET="));
    let inherits_it = columns.iter().any(|words| !words.iter().any(|word| word.is("CHARACTER")));
    (lacks_charset && inherits_it).then_some("the server wrote its CREATE, and left out its character set")
}

/// The tables of `information_schema` are temporary too. They set no flag, and have one of two engines.
fn may_copy_a_temporary_table(sql: &str, around: Circumstances) -> bool {
    let has_engine = |engine| options_of(sql).is_some_and(|options| options.starts_with(engine));
    around.is_thread_specific || has_engine(" ENGINE=MEMORY") || has_engine(" ENGINE=Aria")
}

/// What follows the columns. Line breaks within literals are escaped.
fn options_of(sql: &str) -> Option<&str> {
    sql.split_once("\n)").map(|(_, options)| options)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALONE: Circumstances =
        Circumstances { dialect: Dialect::MySql, is_in_transaction: false, is_thread_specific: false };
    const WITH_ROWS: Circumstances = Circumstances { is_in_transaction: true, ..ALONE };
    const LIKE_TEMPORARY: Circumstances = Circumstances { is_thread_specific: true, ..ALONE };

    fn create(column: &str, options: &str) -> String {
        format!("CREATE TABLE `t` (\n  `a` {column}\n){options}")
    }

    #[test]
    fn only_the_servers_layout_in_the_servers_circumstances_is_its_own() {
        let author = |sql: &str, around| author_of(sql.as_bytes(), around);
        assert_eq!(author(&create("text", ""), WITH_ROWS), Author::Server);
        assert_eq!(author(&create("text", " ENGINE=InnoDB"), LIKE_TEMPORARY), Author::Either);
        assert_eq!(author(&create("text", " ENGINE=MyISAM"), ALONE), Author::Either);
        assert_eq!(author(&create("text", " ENGINE=InnoDB"), ALONE), Author::Client);
        assert_eq!(author("CREATE TABLE t (a TEXT)", LIKE_TEMPORARY), Author::Client);
    }

    #[test]
    fn a_table_is_in_doubt_only_where_its_rows_depend_on_what_is_left_out() {
        let is_in_doubt = |column, options, sql_mode, around| {
            let session = Session { dialect: Dialect::MySql, database: "d", sql_mode };
            omission(&create(column, options), &session, around).is_some()
        };
        assert!(is_in_doubt("text", " ENGINE=InnoDB", "", LIKE_TEMPORARY));
        assert!(is_in_doubt("text", " ENGINE=Aria PAGE_CHECKSUM=0", "", ALONE));
        assert!(is_in_doubt("varchar(9)", "", "PIPES_AS_CONCAT,ANSI", WITH_ROWS));
        assert!(is_in_doubt("enum('a','? b')", "", "", WITH_ROWS));
        assert!(!is_in_doubt("text", "", "ANSI_QUOTES", WITH_ROWS));
        assert!(!is_in_doubt("int", "", "", LIKE_TEMPORARY));
        assert!(!is_in_doubt("text CHARACTER SET latin2", "", "", LIKE_TEMPORARY));
        assert!(!is_in_doubt("text", " ENGINE=InnoDB DEFAULT CHARSET=latin1", "", LIKE_TEMPORARY));
        assert!(!is_in_doubt("enum('a') COMMENT 'why?'", "", "", WITH_ROWS));
    }
}
