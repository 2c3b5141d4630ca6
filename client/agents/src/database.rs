//! Connecting to a MariaDB or MySQL server.

use std::{fmt, time::Duration};

use ddlgate_client::{Dialect, proto::GetStatusResponse};
use mysql_async::{Conn, Opts, OptsBuilder, Value, prelude::*};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::{
    Error, GtidPosition,
    error::Result,
    producers,
    tls::{self, Mode, Tls},
    wire::{self, Login, Wire},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// A DDL has no time limit, so only the kernel's probes show that its server has vanished.
const PROBE_AFTER: Duration = Duration::from_secs(30);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// The driver would otherwise ask the server for its `max_allowed_packet`, which a definition can exceed.
const PACKET_BYTES: usize = 1 << 30;

/// Where a server is, and how to log in. It never prints its password.
#[derive(Clone)]
pub struct Database {
    opts: Opts,
    tls: Tls,
    /// Whether its log is measured in files and offsets even if it has GTIDs.
    counts_by_offsets: bool,
}

impl Database {
    /// Reads `mysql://USER[:PASSWORD]@HOST[:PORT][?socket=PATH][&ssl-mode=MODE…]`. `password` is used if the URL has
    /// none.
    pub fn new(url: &str, password: Option<String>) -> std::result::Result<Self, Error> {
        let url = url.strip_prefix("mariadb://").map_or_else(|| url.to_owned(), |rest| format!("mysql://{rest}"));
        // The driver's own message can quote a piece of a password that holds an unescaped "?" or "/".
        let invalid = || {
            let form = "mysql://USER[:PASSWORD]@HOST[:PORT], with special characters percent-encoded";
            Error::InvalidUrl(format!("the database URL cannot be read; give {form}"))
        };
        let mut url = Url::parse(&url).map_err(|_| invalid())?;
        let tls = tls::Settings::take_from(&mut url);
        let opts = Opts::from_url(url.as_str()).ok().filter(|opts| opts.user().is_some()).ok_or_else(invalid)?;
        // The driver's own parameters, such as require_ssl, must not be passed over in silence.
        let tls = tls.load(match opts.ssl_opts() {
            None => Mode::Preferred,
            Some(asked) if asked.accept_invalid_certs() => Mode::Required,
            Some(_) => Mode::VerifyIdentity,
        })?;
        let password = opts.pass().map(str::to_owned).or(password);
        let keepalive = opts.tcp_keepalive().or(Some(PROBE_AFTER));
        // By default the driver moves to the socket that the server names, which here may be another server's.
        let opts =
            OptsBuilder::from_opts(opts).pass(password).prefer_socket(false).max_allowed_packet(Some(PACKET_BYTES));
        Ok(Self { opts: opts.tcp_keepalive(keepalive).into(), tls, counts_by_offsets: false })
    }

    /// The same server, for a feed that does or does not count by offsets. A feed that began on a MySQL without GTIDs
    /// goes on counting so after they are turned on, since its positions must keep their meaning.
    pub(crate) fn counting_by_offsets(&self, counts_by_offsets: bool) -> Self {
        Self { counts_by_offsets, ..self.clone() }
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        let host = self.opts.ip_or_hostname().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    /// Refuses MySQL.
    pub(crate) async fn connect(&self) -> Result<Session> {
        match self.connect_to_any().await? {
            (session, Dialect::Mariadb, _) => Ok(session),
            (_, _, version) => Err(Error::Unsuitable(format!(
                "the server's version is {version:?}; it was MariaDB before; check the URL"
            ))),
        }
    }

    pub(crate) async fn connect_for_log(&self) -> Result<Wire> {
        Wire::connect(&self.opts, &self.tls).await
    }

    /// Takes MySQL too, and says which server and version it is.
    pub(crate) async fn connect_to_any(&self) -> Result<(Session, Dialect, String)> {
        let login = timeout(CONNECT_TIMEOUT, wire::connect_driver(&self.opts, &self.tls)).await;
        let (connection, login) = login.map_err(|_| no_answer(CONNECT_TIMEOUT))??;
        let mut session =
            Session { connection, dialect: Dialect::Unspecified, login, counts_by_offsets: self.counts_by_offsets };
        let version: String = session.one("SELECT VERSION()").await?;
        let (dialect, time_limit) = match version.contains("MariaDB") {
            true => (Dialect::Mariadb, "max_statement_time"),
            false => (Dialect::Mysql, "max_execution_time"),
        };
        session.dialect = dialect;
        // The server's defaults must not change what a query means, cut its answer short, or interrupt a stop. It may
        // ignore the login's character set, and within a transaction MySQL's information_schema stands still.
        let limits = format!("{time_limit} = 0, sql_select_limit = {}", u64::MAX);
        session.run(&format!("SET NAMES utf8mb4, autocommit = 1, sql_mode = '', {limits}")).await?;
        Ok((session, dialect, version))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.opts.socket() {
            Some(socket) => write!(f, "{}", socket.escape_debug()),
            None => write!(f, "{}:{}", self.opts.ip_or_hostname().escape_debug(), self.opts.tcp_port()),
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Database({self})")
    }
}

/// A connection whose queries time out, so that a silent peer counts as a lost one.
pub(crate) struct Session {
    pub connection: Conn,
    dialect: Dialect,
    login: Login,
    counts_by_offsets: bool,
}

impl Session {
    pub async fn rows<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        self.rows_within(QUERY_TIMEOUT, sql).await
    }

    pub async fn rows_within<T: FromRow + Send + 'static>(&mut self, limit: Duration, sql: &str) -> Result<Vec<T>> {
        let rows: Vec<mysql_async::Row> = within(limit, self.connection.query(sql)).await?;
        rows.into_iter().map(|row| T::from_row_opt(row).map_err(|_| unexpected_answer(sql))).collect()
    }

    pub async fn one<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<T> {
        self.rows(sql).await?.pop().ok_or_else(|| unexpected_answer(sql))
    }

    pub async fn run(&mut self, sql: &str) -> Result<()> {
        within(QUERY_TIMEOUT, self.connection.query_drop(sql)).await
    }

    /// The driver quotes the value. A prepared statement would fail on a server that has run out of them.
    pub async fn set(&mut self, variable: &'static str, value: impl Into<Value>) -> Result<()> {
        self.run(&format!("SET {variable} = {}", value.into().as_sql(false))).await
    }

    pub async fn gtid_position(&mut self, variable: &str) -> Result<GtidPosition> {
        let text: String = self.one(&format!("SELECT @@global.{variable}")).await?;
        text.parse().map_err(|invalid| Error::Unsuitable(format!("@@{variable} is {text:?}, but {invalid}")))
    }

    /// GTIDs, or a file and offset on a MySQL that has none or whose [`Database`] counts by offsets.
    pub async fn end_of_log(&mut self) -> Result<GtidPosition> {
        self.end_of_log_by(self.counts_by_offsets).await
    }

    /// The end of the log as this feed counts it.
    pub async fn end_of_log_in(&mut self, feed: &GetStatusResponse) -> Result<GtidPosition> {
        self.end_of_log_by(producers::count_by_offsets(feed)).await
    }

    async fn end_of_log_by(&mut self, offsets: bool) -> Result<GtidPosition> {
        if self.dialect == Dialect::Mariadb {
            return self.gtid_position("gtid_binlog_pos").await;
        }
        if !offsets && self.one("SELECT @@global.gtid_mode = 'ON'").await? {
            return self.gtid_position("gtid_executed").await;
        }
        let sql = self.log_status_statement();
        let Some(row) = self.rows::<mysql_async::Row>(sql).await?.pop() else {
            return Err(Error::Unsuitable("the server has neither GTIDs nor a binary log, and so no position".into()));
        };
        let end = || Some(format!("{}:{}", row.get_opt::<String, _>(0)?.ok()?, row.get_opt::<u64, _>(1)?.ok()?));
        end().and_then(|end| end.parse().ok()).ok_or_else(|| unexpected_answer(sql))
    }

    /// The statement that shows the newest file of the binary log, its length and the log's filters.
    pub fn log_status_statement(&self) -> &'static str {
        let has_new_name = self.dialect == Dialect::Mysql && self.connection.server_version() >= (8, 2, 0);
        if has_new_name { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn login(&self) -> &Login {
        &self.login
    }

    pub async fn ignores_name_case(&mut self) -> Result<bool> {
        self.one("SELECT @@lower_case_table_names > 0").await
    }
}

pub(crate) fn for_parser(dialect: Dialect) -> ddlgate_sql::Dialect {
    match dialect {
        Dialect::Mariadb => ddlgate_sql::Dialect::MariaDb,
        Dialect::Tidb => ddlgate_sql::Dialect::TiDb,
        _ => ddlgate_sql::Dialect::MySql,
    }
}

/// A name as SQL.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Text as SQL, for a [`Session`], whose `sql_mode` has backslash escapes.
pub(crate) fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}

/// A column of a row from a SHOW statement. `None` if it is NULL or missing.
pub(crate) fn text_in(row: &mysql_async::Row, column: &str) -> Option<String> {
    let bytes: Vec<u8> = row.get_opt(column)?.ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

pub(crate) fn unexpected_answer(sql: &str) -> Error {
    Error::Unsuitable(format!(
        "the server's answer to {sql:?} has an unexpected shape; check that it is MySQL or MariaDB"
    ))
}

pub(crate) async fn within<T>(limit: Duration, request: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
    Ok(timeout(limit, request).await.map_err(|_| no_answer(limit))??)
}

fn no_answer(limit: Duration) -> Error {
    Error::Disconnected(format!("no answer within {} s", limit.as_secs()))
}

/// Runs `work` again whenever it loses the database, however long that stays away.
pub(crate) async fn until_connected<T>(
    database: &impl fmt::Display,
    mut work: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let mut warned: Option<(Instant, String)> = None;
    loop {
        match work().await {
            Err(Error::Disconnected(cause)) => {
                if warned.as_ref().is_none_or(|(at, about)| *about != cause || at.elapsed() >= WARN_EVERY) {
                    tracing::warn!(cause, "no connection to {database}; trying again");
                    warned = Some((Instant::now(), cause));
                }
                sleep(RECONNECT_PAUSE).await;
            }
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_printed() {
        let database = Database::new("mariadb://agent:s3cret@db.internal", None).unwrap();
        assert_eq!(format!("{database} {database:?}"), "db.internal:3306 Database(db.internal:3306)");
        assert_eq!(database.opts.pass(), Some("s3cret"));
        for url in [
            "mysql://agent:1?s3cret@db",
            "mysql://agent:s3cret@",
            "postgres://agent:s3cret@db",
            "mysql://a:1/s3cret@db",
        ] {
            assert!(!Database::new(url, None).unwrap_err().to_string().contains("s3cret"), "{url}");
        }
    }

    #[test]
    fn a_silent_connection_is_probed_unless_the_url_says_when() {
        let keepalive = |url| Database::new(url, None).unwrap().opts.tcp_keepalive();
        assert_eq!(keepalive("mysql://agent@db"), Some(PROBE_AFTER));
        assert_eq!(keepalive("mysql://agent@db?tcp_keepalive=5000"), Some(Duration::from_secs(5)));
    }
}
