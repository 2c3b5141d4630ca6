//! What decides the meaning of a statement, apart from its text.

/// The kind of server that ran the statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dialect {
    MySql,
    MariaDb,
    TiDb,
}

/// The session in which the statement ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Session<'a> {
    pub dialect: Dialect,
    /// The default database, or empty if there is none.
    pub database: &'a str,
    /// As `@@sql_mode` prints it, in any case. Combination modes are expanded, and unknown words are ignored.
    pub sql_mode: &'a str,
}

impl Session<'_> {
    /// Whether its `sql_mode` has this word.
    pub fn has_mode(&self, wanted: &str) -> bool {
        self.sql_mode.split(',').any(|mode| mode.trim().eq_ignore_ascii_case(wanted))
    }
}

/// The most that a statement may hold. Each bound is included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Parentheses open at once.
    pub nesting: usize,
    /// The length of a claimed object's or database's name, without quotes.
    pub name_bytes: usize,
}

impl Limits {
    /// For a statement that the coordinator has taken, or will judge by its own limits.
    pub const NONE: Self = Self { nesting: usize::MAX, name_bytes: usize::MAX };
}

/// The settings of a session that change how text is read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Syntax {
    pub dialect: Dialect,
    pub ansi_quotes: bool,
    pub backslash_escapes: bool,
    pub bracket_quotes: bool,
    pub pl_sql: bool,
    pub real_as_float: bool,
    pub maxdb_types: bool,
}

const MODES_WITH_ANSI_QUOTES: &[&str] = &["ANSI_QUOTES", "ANSI", "DB2", "MAXDB", "MSSQL", "ORACLE", "POSTGRESQL"];

impl Syntax {
    pub fn of(session: &Session) -> Self {
        let has = |mode| session.has_mode(mode);
        let mariadb = session.dialect == Dialect::MariaDb;
        Self {
            dialect: session.dialect,
            ansi_quotes: MODES_WITH_ANSI_QUOTES.iter().any(|mode| has(mode)),
            backslash_escapes: !has("NO_BACKSLASH_ESCAPES"),
            bracket_quotes: mariadb && has("MSSQL"),
            pl_sql: mariadb && has("ORACLE"),
            real_as_float: has("REAL_AS_FLOAT") || has("ANSI"),
            maxdb_types: session.dialect != Dialect::TiDb && has("MAXDB"),
        }
    }
}

impl Dialect {
    /// That of a server whose `VERSION()` says this.
    pub fn of_version(version: &str) -> Self {
        let marks = [("MariaDB", Self::MariaDb), ("TiDB", Self::TiDb)];
        marks.into_iter().find(|(mark, _)| version.contains(mark)).map_or(Self::MySql, |(_, dialect)| dialect)
    }
}
