//! Connecting to a MariaDB or MySQL server.

use std::{fmt, time::Duration};

use ddlgate_change::Dialect;
use mysql_async::{Opts, OptsBuilder};
use tokio::time::timeout;
use url::Url;

use crate::{
    Error, Result, Session,
    error::no_answer,
    tls,
    tls::{Mode, Tls},
    wire,
    wire::Wire,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A DDL has no time limit, so only the kernel's probes show that its server has vanished.
const PROBE_AFTER: Duration = Duration::from_secs(30);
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
    pub fn counting_by_offsets(&self, counts_by_offsets: bool) -> Self {
        Self { counts_by_offsets, ..self.clone() }
    }

    /// Another server, with this one's login and TLS settings.
    pub fn at(&self, host: &str, port: u16) -> Self {
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let opts = OptsBuilder::from_opts(self.opts.clone()).ip_or_hostname(host).tcp_port(port);
        Self { opts: opts.socket(None::<&str>).db_name(None::<&str>).into(), ..self.clone() }
    }

    /// The same server with another user, another password, or both.
    pub fn with_login(&self, user: Option<&str>, password: Option<&str>) -> Self {
        let opts = OptsBuilder::from_opts(self.opts.clone());
        Self { opts: opts.user(user.or(self.opts.user())).pass(password.or(self.opts.pass())).into(), ..self.clone() }
    }

    /// The URL's host. An IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        self.opts.ip_or_hostname().trim_matches(['[', ']'])
    }

    /// The URL's port.
    pub fn port(&self) -> u16 {
        self.opts.tcp_port()
    }

    /// The path of the Unix socket, if that is used in place of the host and the port.
    pub fn socket(&self) -> Option<&str> {
        self.opts.socket()
    }

    /// Whether a password is known.
    pub fn has_password(&self) -> bool {
        self.opts.pass().is_some()
    }

    /// Whether the URL names this machine, so that nothing crosses a network.
    pub fn is_on_loopback(&self) -> bool {
        let host = self.host();
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    /// Refuses MySQL.
    pub async fn connect(&self) -> Result<Session> {
        match self.connect_to_any().await? {
            (session, Dialect::Mariadb, _) => Ok(session),
            (_, _, version) => Err(Error::NotUnderstood(format!(
                "the server's version is {version:?}; it was MariaDB before; check the URL"
            ))),
        }
    }

    /// Logs in on a connection that is read as packets, as the binary log must be.
    pub async fn connect_for_log(&self) -> Result<Wire> {
        Wire::connect(&self.opts, &self.tls).await
    }

    /// Takes MySQL too, and says which server and version it is.
    pub async fn connect_to_any(&self) -> Result<(Session, Dialect, String)> {
        let login = timeout(CONNECT_TIMEOUT, wire::connect_driver(&self.opts, &self.tls)).await;
        let (connection, login) = login.map_err(|_| no_answer(CONNECT_TIMEOUT))??;
        let (session, version) = Session::begin(connection, login, self.counts_by_offsets).await?;
        let dialect = session.dialect();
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
