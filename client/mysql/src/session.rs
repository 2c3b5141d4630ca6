//! Queries on one connection.

use std::time::Duration;

use ddlgate_change::Dialect;
use mysql_async::{Conn, Value, prelude::*};

use crate::{Error, Result, error::within, wire::Login};

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection whose queries time out, so that a silent peer counts as a lost one.
pub struct Session {
    /// The driver's connection, for requests that must not time out.
    pub connection: Conn,
    dialect: Dialect,
    login: Login,
    counts_by_offsets: bool,
}

impl Session {
    /// Sets a new connection up, and also returns the server's version.
    pub(crate) async fn begin(connection: Conn, login: Login, counts_by_offsets: bool) -> Result<(Self, String)> {
        let mut session = Self { connection, dialect: Dialect::Unspecified, login, counts_by_offsets };
        let version: String = session.one("SELECT VERSION()").await?;
        session.dialect = if version.contains("MariaDB") { Dialect::Mariadb } else { Dialect::Mysql };
        session.set_up().await?;
        Ok((session, version))
    }

    /// Makes the session as it was when it was new. False if the server is too old for that.
    pub(crate) async fn reset(&mut self) -> Result<bool> {
        let is_reset = within(QUERY_TIMEOUT, self.connection.reset()).await?;
        self.set_up().await.map(|()| is_reset)
    }

    async fn set_up(&mut self) -> Result<()> {
        let time_limit = if self.dialect == Dialect::Mariadb { "max_statement_time" } else { "max_execution_time" };
        // The server's defaults must not change what a query means, cut its answer short, or interrupt a stop. It may
        // ignore the login's character set, and within a transaction MySQL's information_schema stands still.
        let limits = format!("{time_limit} = 0, sql_select_limit = {}", u64::MAX);
        self.run(&format!("SET NAMES utf8mb4, autocommit = 1, sql_mode = '', {limits}")).await
    }

    /// The rows of a query.
    pub async fn rows<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        self.rows_within(QUERY_TIMEOUT, sql).await
    }

    /// The same, with a time limit of its own.
    pub async fn rows_within<T: FromRow + Send + 'static>(&mut self, limit: Duration, sql: &str) -> Result<Vec<T>> {
        let rows: Vec<mysql_async::Row> = within(limit, self.connection.query(sql)).await?;
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| unexpected_answer(sql))).collect()
    }

    /// The last row of a query, which must have one.
    pub async fn one<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<T> {
        self.rows(sql).await?.pop().ok_or_else(|| unexpected_answer(sql))
    }

    /// Runs a statement, and drops any rows.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        within(QUERY_TIMEOUT, self.connection.query_drop(sql)).await
    }

    /// The driver quotes the value. A prepared statement would fail on a server that has run out of them.
    pub async fn set(&mut self, variable: &'static str, value: impl Into<Value>) -> Result<()> {
        self.run(&format!("SET {variable} = {}", value.into().as_sql(false))).await
    }

    /// Whether its [`Database`](crate::Database) has the log measured in offsets even if it has GTIDs.
    pub fn counts_by_offsets(&self) -> bool {
        self.counts_by_offsets
    }

    /// The statement that shows the newest file of the binary log, its length and the log's filters.
    pub fn log_status_statement(&self) -> &'static str {
        let has_new_name = self.dialect == Dialect::Mysql && self.connection.server_version() >= (8, 2, 0);
        if has_new_name { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
    }

    /// Whether the server is MySQL or MariaDB.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// How the login went.
    pub fn login(&self) -> &Login {
        &self.login
    }

    /// Whether the server ignores the case of table names.
    pub async fn ignores_name_case(&mut self) -> Result<bool> {
        self.one("SELECT @@lower_case_table_names > 0").await
    }
}

/// A column of a row from a SHOW statement. `None` if it is NULL or missing.
pub fn text_in(row: &mysql_async::Row, column: &str) -> Option<String> {
    let bytes: Vec<u8> = row.get_opt(column)?.ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// The error for an answer that no MySQL or MariaDB gives to this query.
pub fn unexpected_answer(sql: &str) -> Error {
    Error::NotUnderstood(format!(
        "the server's answer to {sql:?} has an unexpected shape; check that it is MySQL or MariaDB"
    ))
}
