use std::io;

use mysql_async::{DriverError, IoError};

use crate::binlog::Unreadable;

/// Why an agent stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Coordinator(#[from] ddlgate_client::Error),

    #[error("{0}")]
    InvalidUrl(String),

    /// The database is down, or the connection broke. The agents wait and connect again.
    #[error("{0}")]
    Disconnected(String),

    /// A setting of the server or the feed rules out going on. The text says what to change.
    #[error("{0}")]
    Unsuitable(String),

    #[error("cannot write the output: {0}")]
    Output(io::Error),

    #[error("cannot keep a large transaction in a temporary file: {0}; make room, or point TMPDIR elsewhere")]
    Spool(io::Error),

    /// The source lacks transactions that the feed has. The text says which, and how to go on.
    #[error("{0}")]
    LostTail(String),

    #[error("the database refused a request with error {code}: {message}; {advice}")]
    #[non_exhaustive]
    Database { code: u16, message: String, advice: &'static str },

    #[error(
        "cannot read the binary log after GTID position {after:?}: {problem}. Nothing was skipped, and the watermark \
         stays below the event. Look at it with mariadb-binlog; to go on without it, start a new feed"
    )]
    #[non_exhaustive]
    Unreadable { after: String, problem: Unreadable },

    #[error(
        "the coordinator refused the event at {gtid}, and the watermark stays below it ({refusal}); to go on without it, start a new feed"
    )]
    #[non_exhaustive]
    EventRefused { gtid: String, refusal: ddlgate_client::Error },

    #[error("{0}")]
    NotRun(String),

    #[error(
        "request {request_id:?} may or may not have run: {cause}. Look at the server, and if it did not, run it with a \
         new request id"
    )]
    #[non_exhaustive]
    InDoubt { request_id: String, cause: String },

    #[error("the statement ran, but request {request_id:?} could not be marked as done ({error}); do not run it again")]
    #[non_exhaustive]
    Unrecorded { request_id: String, error: ddlgate_client::Error },
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) mod code {
    pub const TOO_MANY_CONNECTIONS: u16 = 1040;
    pub const OUT_OF_RESOURCES: u16 = 1041;
    pub const ACCESS_DENIED: u16 = 1045;
    pub const SHUTTING_DOWN: u16 = 1053;
    pub const NO_SUCH_COLUMN: u16 = 1054;
    pub const NO_SUCH_THREAD: u16 = 1094;
    pub const CANNOT_CREATE_THREAD: u16 = 1135;
    pub const NETWORK: std::ops::RangeInclusive<u16> = 1152..=1161;
    pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
    pub const NOT_A_REPLICA: u16 = 1200;
    pub const TOO_MANY_USER_CONNECTIONS: u16 = 1203;
    pub const USER_LIMIT_REACHED: u16 = 1226;
    pub const PRIVILEGE_NEEDED: u16 = 1227;
    pub const BINLOG_UNAVAILABLE: u16 = 1236;
    pub const QUERY_INTERRUPTED: u16 = 1317;
    pub const NO_SUCH_CONNECTION: u16 = 1617;
    pub const ACCESS_DENIED_NO_PASSWORD: u16 = 1698;
    pub const CONNECTION_KILLED: u16 = 1927;
    pub const PRIOR_COMMIT_FAILED: u16 = 1964;
    pub const OFFLINE_MODE: u16 = 3032;
    pub const TLS_NEEDED: u16 = 3159;
    pub const SERVER_UNAVAILABLE: u16 = 3168;
    pub const SESSION_KILLED: u16 = 3169;
}

pub(crate) const PLUGIN_ADVICE: &str = "give the user caching_sha2_password or mysql_native_password";

const TLS_ADVICE: &str = "check the server's certificate, and the URL's host, ssl-ca, ssl-cert and ssl-key";

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        let refusal = match error {
            mysql_async::Error::Server(refusal) => refusal,
            mysql_async::Error::Io(IoError::Io(error)) if error.kind() != io::ErrorKind::InvalidData => {
                return Self::Disconnected(error.to_string());
            }
            mysql_async::Error::Driver(closed @ DriverError::ConnectionClosed) => {
                return Self::Disconnected(closed.to_string());
            }
            mysql_async::Error::Io(IoError::Io(error))
                if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) =>
            {
                return Self::Unsuitable(format!("TLS failed: {error}; {TLS_ADVICE}"));
            }
            failed @ (mysql_async::Error::Io(IoError::Tls(_))
            | mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer | DriverError::NoKeyFound)) => {
                return Self::Unsuitable(format!("TLS failed: {failed}; {TLS_ADVICE}"));
            }
            mysql_async::Error::Driver(DriverError::UnknownAuthPlugin { name }) => {
                return Self::Unsuitable(format!("the server asks for the login plugin {name:?}; {PLUGIN_ADVICE}"));
            }
            other => {
                return Self::Unsuitable(format!(
                    "cannot understand the server: {other}; check that it is MySQL or MariaDB"
                ));
            }
        };
        let advice = match refusal.code {
            code::ACCESS_DENIED | code::ACCESS_DENIED_NO_PASSWORD => {
                "check the user, the password, whether the server wants TLS (?ssl-mode=REQUIRED), and the privileges \
                 that docs/agents.md lists"
            }
            code::TLS_NEEDED => "add ?ssl-ca=FILE or ?ssl-mode=REQUIRED to the URL",
            code::PRIVILEGE_NEEDED => "grant it to the agent's user",
            code::BINLOG_UNAVAILABLE => {
                "if the log was purged or reset, or this is another server, start a new feed with --from earliest"
            }
            code::TOO_MANY_CONNECTIONS
            | code::TOO_MANY_USER_CONNECTIONS
            | code::USER_LIMIT_REACHED
            | code::OUT_OF_RESOURCES
            | code::CANNOT_CREATE_THREAD
            | code::SHUTTING_DOWN
            | code::OFFLINE_MODE
            | code::SERVER_UNAVAILABLE
            | code::SESSION_KILLED
            | code::QUERY_INTERRUPTED
            | code::CONNECTION_KILLED => return Self::Disconnected(refusal.to_string()),
            other if code::NETWORK.contains(&other) => return Self::Disconnected(refusal.to_string()),
            _ => "see the server's error log",
        };
        Self::Database { code: refusal.code, message: refusal.message, advice }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_is_full_or_offline_is_waited_for_and_one_that_forbids_is_not() {
        let is_waited_for = |code| {
            let refusal = mysql_async::ServerError { code, message: String::new(), state: "HY000".into() };
            matches!(mysql_async::Error::Server(refusal).into(), Error::Disconnected(_))
        };
        for code in [1040, 1041, 1053, 1135, 1159, 1203, 1226, 1927, 3032, 3168, 3169] {
            assert!(is_waited_for(code), "{code}");
        }
        for code in [1045, 1129, 1227, 1236] {
            assert!(!is_waited_for(code), "{code}");
        }
    }
}
