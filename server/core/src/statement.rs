//! A statement with its session, as producers register it.

use std::{borrow::Cow, collections::BTreeMap};

use ddlgate_sql as sql;
use serde::{Deserialize, Serialize};

use crate::{Error, Name, Timestamp, limits, validate};

/// The SQL that an upstream speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    /// MySQL.
    MySql,
    /// MariaDB.
    MariaDb,
    /// TiDB.
    TiDb,
}

/// One DDL statement and the session in which it ran.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    /// Its text.
    pub sql: String,
    /// The session's default database, for unqualified names.
    pub database: Name,
    /// The session's mode, as `@@sql_mode` prints it.
    pub sql_mode: Name,
    /// When it ran upstream.
    pub execute_time: Option<Timestamp>,
    /// The session's time zone. Empty means UTC.
    pub time_zone: Name,
    /// Its position as the upstream prints it.
    pub source_position: Name,
    /// Other session variables that bear on a schema, such as `collation_server`.
    pub variables: BTreeMap<Name, Name>,
}

/// The years 1 to 9999, which is what `google.protobuf.Timestamp` can hold.
const VALID_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

impl Statement {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        validate::text("statement.sql", &self.sql, limits::STATEMENT_BYTES)?;
        validate::optional_name("statement.database", &self.database)?;
        validate::text("statement.sql_mode", &self.sql_mode, limits::SQL_MODE_BYTES)?;
        validate::optional_name("statement.time_zone", &self.time_zone)?;
        validate::text("statement.source_position", &self.source_position, limits::BOOKMARK_BYTES)?;
        validate::at_most("statement.variables", self.variables.len(), limits::VARIABLES, "entries", "send fewer")?;
        for (name, value) in &self.variables {
            validate::name("statement.variables", name)?;
            validate::text("statement.variables", value, limits::SQL_MODE_BYTES)?;
        }
        match self.execute_time {
            Some(time) if !VALID_SECONDS.contains(&time.seconds) || !(0..1_000_000_000).contains(&time.nanos) => {
                Err(Error::invalid("statement.execute_time", "is no valid timestamp; correct it or leave it out"))
            }
            _ => Ok(()),
        }
    }

    /// What the parser needs to know of its session.
    pub fn session(&self, dialect: Dialect) -> sql::Session<'_> {
        let dialect = match dialect {
            Dialect::MySql => sql::Dialect::MySql,
            Dialect::MariaDb => sql::Dialect::MariaDb,
            Dialect::TiDb => sql::Dialect::TiDb,
        };
        sql::Session { dialect, database: &self.database, sql_mode: &self.sql_mode }
    }

    pub(crate) fn execution(&self) -> sql::schema::Execution<'_> {
        let time = self.execute_time.map(|time| (time.seconds, time.nanos));
        sql::schema::Execution { time, time_zone: &self.time_zone, variables: &self.variables }
    }

    /// Whether registering `other` in this one's place is a repeat.
    pub(crate) fn is_repeated_by(&self, other: &Self) -> bool {
        self.sql == other.sql && self.database == other.database
    }

    /// Its SQL for people to read, without passwords.
    pub fn masked_sql(&self) -> Cow<'_, str> {
        sql::mask_passwords(&self.sql)
    }

    /// The beginning of the masked SQL, on one line.
    pub(crate) fn preview(&self) -> String {
        let sql = self.masked_sql();
        let mut letters = sql.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
        let beginning: String = letters.by_ref().take(limits::PREVIEW_SQL_CHARS).collect();
        if letters.next().is_some() { beginning + "…" } else { beginning }
    }

    /// The text that it adds to a reply.
    pub(crate) fn bytes(&self) -> usize {
        let session = [&self.database, &self.sql_mode, &self.time_zone, &self.source_position];
        let variables = self.variables.iter().flat_map(|(name, value)| [name, value]);
        self.sql.len() + session.into_iter().chain(variables).map(|text| text.len()).sum::<usize>()
    }
}
