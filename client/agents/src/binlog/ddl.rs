//! What the feed is to hear of a DDL in the log: the statement as it ran, or a gap where that cannot be had.

use ddlgate_client::{Gap, GapKind, Statement, Table};
use ddlgate_sql::{Claims, Dialect, Limits, Namespace, Session, tokens};

/// The coordinator enforces its own.
const NO_LIMITS: Limits = Limits { nesting: usize::MAX, name_bytes: usize::MAX };
/// The coordinator refuses a longer statement, and more tables in one call.
pub(super) const MOST_SQL_BYTES: usize = 1 << 20;
const MOST_TABLES: usize = 10_000;
/// The words that say what kind of object a statement is about lie within this.
const HEAD_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Ddl {
    /// If it has a [`Flaw::NotKept`], it serves only to tell its tables, and never leaves this process.
    pub statement: Statement,
    pub flaw: Option<Flaw>,
}

/// Each has a phrase that says why, and that quotes nothing of the statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Flaw {
    /// A tier can run the statement, but its text does not settle what its tables are like afterwards.
    Unsettled(&'static str),
    /// The feed cannot have the statement as it ran.
    NotKept(String),
}

/// The names that a DDL changes.
#[derive(Default)]
pub(super) struct Changed {
    /// `None` if they cannot be listed.
    pub tables: Option<Vec<Table>>,
    /// The view that it creates or alters.
    pub view: Option<Table>,
}

impl Ddl {
    pub fn new(statement: Statement, flaw: Option<Flaw>) -> Self {
        let bytes = statement.sql.len();
        let too_long =
            || Flaw::NotKept(format!("a DDL of {bytes} bytes ran, and a feed keeps at most {MOST_SQL_BYTES}"));
        Self { statement, flaw: (bytes > MOST_SQL_BYTES).then(too_long).or(flaw) }
    }

    pub fn changed(&self, dialect: Dialect) -> Changed {
        let Statement { sql, database, sql_mode, .. } = &self.statement;
        let session = Session { dialect, database, sql_mode };
        let claims =
            claims_of(sql, &session).filter(|claims| !claims.everything && claims.dropped_databases.is_empty());
        let Some(claims) = claims else { return Changed::default() };
        let names = claims.changes.into_iter().filter(|object| object.namespace == Namespace::Table);
        let mut tables: Vec<Table> = names.map(|name| Table::new(name.database, name.name)).collect();
        let is_garbled = |table: &Table| (table.database.chars().chain(table.name.chars())).any(|c| c == STRAY);
        if tables.len() > MOST_TABLES || tables.iter().any(is_garbled) {
            return Changed::default();
        }
        let head = tokens(crate::charsets::beginning(sql, HEAD_BYTES), &session);
        let mut words =
            head.iter().filter(|word| ["DROP", "VIEW", "TABLE", "SEQUENCE", "INDEX"].iter().any(|w| word.is(w)));
        match (words.next(), words.next()) {
            (Some(object), _) if object.is("VIEW") => Changed { view: tables.pop(), tables: Some(Vec::new()) },
            (Some(verb), Some(object)) if verb.is("DROP") && object.is("VIEW") => {
                Changed { view: None, tables: Some(Vec::new()) }
            }
            _ => Changed { tables: Some(tables), view: None },
        }
    }
}

/// The tables that a statement changes, as far as they can be listed.
pub(crate) fn changed_tables(statement: Statement, dialect: Dialect) -> Vec<Table> {
    Ddl { statement, flaw: None }.changed(dialect).tables.unwrap_or_default()
}

impl Changed {
    pub fn gap(&self, cause: String) -> Gap {
        Gap::new(GapKind::StatementNotKept, cause, self.tables.clone())
    }
}

/// `None` if the coordinator would refuse the statement.
pub(super) fn claims_of(sql: &str, session: &Session) -> Option<Claims> {
    ddlgate_sql::claims(sql, session, &NO_LIMITS).ok()
}

/// Stands for bytes that are not valid in a statement's character set.
const STRAY: char = char::REPLACEMENT_CHARACTER;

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

    #[test]
    fn a_gap_is_on_the_tables_that_the_statement_changes_and_on_no_view() {
        let changed = |sql: &str| {
            let changed = Ddl::new(Statement::new(sql).in_database("d"), None).changed(Dialect::MySql);
            let tables =
                changed.tables.map(|tables| Vec::from_iter(tables.into_iter().map(|table| table.name)).join(","));
            (tables, changed.view.map(|view| view.name))
        };
        assert_eq!(changed("RENAME TABLE a TO view"), (Some("a,view".into()), None));
        assert_eq!(changed("CREATE DEFINER=`x`@`%` VIEW v AS TABLE t"), (Some("".into()), Some("v".into())));
        assert_eq!(changed("DROP VIEW v, w"), (Some("".into()), None));
        assert_eq!(changed("CREATE PROCEDURE p() DROP TABLE t"), (Some("".into()), None));
        assert_eq!(changed("DROP DATABASE d"), (None, None));
        assert_eq!(changed("DROP TABLE `a\u{FFFD}`"), (None, None));
    }
}
