//! A DDL as the log has it, and what may be wrong with its text.

use ddlgate_change::Statement;
use ddlgate_sql::{Session, tokens};

/// A DDL from the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ddl {
    /// If it has a [`Flaw::NotKept`], it serves only to tell its tables, and never leaves this process.
    pub statement: Statement,
    /// What is wrong with its text, if anything.
    pub flaw: Option<Flaw>,
}

/// Each has a phrase that says why, and that quotes nothing of the statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Flaw {
    /// A tier can run the statement, but its text does not settle what its tables are like afterwards.
    Unsettled(&'static str),
    /// The feed cannot have the statement as it ran.
    NotKept(String),
}

/// Stands for bytes that are not valid in a statement's character set.
pub const STRAY: char = char::REPLACEMENT_CHARACTER;

/// Servers take any bytes in a comment, and keep a question mark for each. `None` if one is anywhere else.
pub(super) fn without_stray_bytes(lossy: &str, session: &Session) -> Option<String> {
    let tokens = tokens(lossy, session);
    let is_comment_text = |at: usize| {
        let before = tokens[..at].iter().rev().find(|token| !token.is("="));
        tokens[at].name.is_none() && before.is_some_and(|token| token.is("COMMENT"))
    };
    let is_harmless = (0..tokens.len()).all(|at| !tokens[at].text.contains(STRAY) || is_comment_text(at));
    is_harmless.then(|| lossy.replace(STRAY, "?"))
}

#[cfg(test)]
mod tests {
    use ddlgate_sql::Dialect;

    use super::*;

    #[test]
    fn a_stray_byte_is_harmless_only_in_a_comment() {
        let session = Session { dialect: Dialect::MariaDb, database: "d", sql_mode: "" };
        let mended = |sql: &str| without_stray_bytes(&sql.replace('~', "\u{FFFD}"), &session);
        for sql in ["DROP /* ~ */ TABLE t -- ~", "CREATE TABLE t (a INT COMMENT '~') COMMENT = \"~\" # ~"] {
            assert_eq!(mended(sql), Some(sql.replace('~', "?")));
        }
        for sql in ["CREATE TABLE t (e ENUM('~'))", "DROP TABLE `~`", "ALTER TABLE t /*!50100 ADD a~ INT */"] {
            assert_eq!(mended(sql), None, "{sql}");
        }
    }
}
