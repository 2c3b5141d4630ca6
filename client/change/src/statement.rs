//! A DDL statement, with what its meaning depends on.

use std::{collections::BTreeMap, time::SystemTime};

use ddlgate_proto::v1 as proto;

/// One DDL statement and the session in which it ran.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statement {
    /// Its text, as the source ran it.
    pub sql: String,
    /// The session's default database, for unqualified names.
    pub database: String,
    /// As `@@sql_mode` prints it.
    pub sql_mode: String,
    /// When it ran. It is `None` for an ALTER that crash recovery logged, and where the source does not say.
    pub execute_time: Option<SystemTime>,
    /// An offset such as `+02:00`, or a name such as `Europe/Oslo`. Empty: UTC.
    pub time_zone: String,
    /// The position as the upstream prints it, such as `0-1-7`.
    pub source_position: String,
    /// Other session variables that bear on a schema, such as `collation_server`.
    pub variables: BTreeMap<String, String>,
}

impl Statement {
    /// A statement that ran with no default database and with default settings.
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }

    /// The same statement with this default database.
    pub fn in_database(self, database: impl Into<String>) -> Self {
        Self { database: database.into(), ..self }
    }

    /// What the parser needs to know of its session.
    pub fn session(&self, dialect: ddlgate_sql::Dialect) -> ddlgate_sql::Session<'_> {
        ddlgate_sql::Session { dialect, database: &self.database, sql_mode: &self.sql_mode }
    }

    /// Where it stands in the upstream's log, if the producer said so.
    pub fn parsed_source_position(&self) -> Option<proto::SourcePosition> {
        proto::SourcePosition::parse(&self.source_position)
    }

    /// The statement as the API's message.
    pub fn to_wire(&self) -> proto::Statement {
        let Self { sql, database, sql_mode, execute_time, time_zone, source_position, variables } = self.clone();
        let execute_time = execute_time.map(Into::into);
        // The coordinator takes the text apart itself.
        let parsed_source_position = None;
        proto::Statement {
            sql,
            database,
            sql_mode,
            execute_time,
            time_zone,
            source_position,
            variables,
            parsed_source_position,
        }
    }
}

impl From<proto::Statement> for Statement {
    fn from(statement: proto::Statement) -> Self {
        let proto::Statement { sql, database, sql_mode, execute_time, time_zone, source_position, variables, .. } =
            statement;
        let execute_time = execute_time.and_then(|time| time.try_into().ok());
        Self { sql, database, sql_mode, execute_time, time_zone, source_position, variables }
    }
}
