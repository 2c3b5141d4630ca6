//! The server and the session, as far as they decide what a statement does.

use super::{Execution, TableName};
use crate::ast::Name;
use crate::{Dialect, Session};

pub(crate) struct Context<'a> {
    pub session: &'a Session<'a>,
    pub execution: &'a Execution<'a>,
    pub dialect: Dialect,
    /// As in a versioned comment: 10.11.2 is 101102.
    version: u32,
    /// TIMESTAMP columns get NOT NULL and defaults of their own accord.
    pub implicit_timestamps: bool,
    pub rounds_fractions: bool,
    pub empty_string_is_null: bool,
    /// A date whose month or day is zero becomes the zero date.
    pub zeroes_partial_dates: bool,
    /// What the name `utf8` stands for.
    pub utf8: &'static str,
}

impl<'a> Context<'a> {
    pub fn new(session: &'a Session<'a>, execution: &'a Execution<'a>) -> Self {
        let dialect = session.dialect;
        let mariadb = dialect == Dialect::MariaDb;
        let variable = |name| execution.variables.get(name).map(|value| value.as_str());
        let assumed = match dialect {
            Dialect::MariaDb => 101_199,
            Dialect::MySql => 80_499,
            Dialect::TiDb => 80_599,
        };
        let version = variable("version").and_then(version_number).unwrap_or(assumed);
        let implicit_timestamps = match (variable("explicit_defaults_for_timestamp"), dialect) {
            (_, Dialect::TiDb) => false,
            (Some(value), _) => means_off(value),
            (None, Dialect::MariaDb) => version < 101_000,
            (None, Dialect::MySql) => version < 80_000,
        };
        // MariaDB has the flag from 10.6.1 on, and no longer sets it by default from 13.1 on.
        let has_flag = |modes: &str| modes.split(',').any(|mode| mode.trim().eq_ignore_ascii_case("UTF8_IS_UTF8MB3"));
        let is_utf8mb3 = !mariadb || version < 100_601 || variable("old_mode").map_or(version < 130_100, has_flag);
        let has = |mode| session.has_mode(mode);
        Self {
            session,
            execution,
            dialect,
            version,
            implicit_timestamps,
            rounds_fractions: if mariadb { has("TIME_ROUND_FRACTIONAL") } else { !has("TIME_TRUNCATE_FRACTIONAL") },
            zeroes_partial_dates: has("NO_ZERO_IN_DATE") || has("TRADITIONAL"),
            utf8: if is_utf8mb3 { "utf8mb3" } else { "utf8mb4" },
            empty_string_is_null: mariadb && has("EMPTY_STRING_IS_NULL"),
        }
    }

    pub fn with_explicit_timestamps(&self) -> Self {
        Self { implicit_timestamps: false, ..*self }
    }

    /// An unqualified name is in the session's database.
    pub fn resolve(&self, name: &Name) -> TableName {
        let database = name.database.as_deref().unwrap_or(self.session.database);
        TableName { database: database.into(), name: name.name.as_ref().into() }
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.execution.variables.get(name).map(|value| value.as_str()).filter(|value| !value.is_empty())
    }

    pub fn is_off(&self, name: &str) -> bool {
        self.variable(name).is_some_and(means_off)
    }

    /// Whether the log shows that a CREATE with IF NOT EXISTS had something to do. MySQL 8 gives only such a one an
    /// XID, and TiDB has no job for any other.
    pub fn has_surely_created(&self) -> bool {
        self.is_tidb() || self.variable("ddl_xid").is_some()
    }

    /// The producer has imported every name that its source had, so a name that the catalog lacks was free.
    pub fn has_every_name(&self) -> bool {
        self.variable("catalog_is_complete").is_some()
    }

    pub fn is_mariadb(&self) -> bool {
        self.dialect == Dialect::MariaDb
    }

    pub fn is_mysql(&self) -> bool {
        self.dialect == Dialect::MySql
    }

    pub fn is_tidb(&self) -> bool {
        self.dialect == Dialect::TiDb
    }

    /// Whether the server is of this dialect, and at least this version.
    pub fn since(&self, dialect: Dialect, version: u32) -> bool {
        self.dialect == dialect && self.version >= version
    }
}

fn means_off(value: &str) -> bool {
    value.eq_ignore_ascii_case("OFF") || value == "0"
}

/// TiDB gives its own version after that of the MySQL that it stands in for.
pub(crate) fn version_number(version: &str) -> Option<u32> {
    let version = version.split_once("TiDB-v").map_or(version.trim_start_matches("5.5.5-"), |(_, own)| own);
    let mut numbers = version.split(['.', '-']).map(|number| number.parse::<u8>().ok().map(u32::from));
    Some(numbers.next()?? * 10_000 + numbers.next()?? * 100 + numbers.next().flatten().unwrap_or(99).min(99))
}
