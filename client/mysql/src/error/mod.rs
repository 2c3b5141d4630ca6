//! Why a request to a server failed, sorted by what can be done about it.

pub mod code;
mod kind;
mod outage;

use std::time::Duration;

use tokio::time::timeout;

pub use self::kind::{ErrorKind, Recovery};

/// Why a request to a server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A database's URL, or a file that it names, cannot be used.
    #[error("{0}")]
    InvalidUrl(String),

    /// The server is down or busy, or the connection broke. Connecting again can help.
    #[error("{0}")]
    Disconnected(String),

    /// The two sides have understood each other, and disagree on TLS.
    #[error("TLS failed: {0}")]
    Tls(String),

    /// The server asks for a way to log in that this client does not have.
    #[error("{0}")]
    Login(String),

    /// The user lacks a privilege. The text has the GRANT.
    #[error("{0}")]
    MissingPrivilege(String),

    /// A setting of the server rules out going on. The text says what to change.
    #[error("{0}")]
    Setting(String),

    /// The server's answer is not what a MySQL or MariaDB gives.
    #[error("{0}")]
    NotUnderstood(String),

    /// The server is up, and has said no.
    #[error(transparent)]
    Refused(Refusal),
}

impl Error {
    /// What sort of cause it has.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Disconnected(_) => ErrorKind::Outage,
            Self::InvalidUrl(_) => ErrorKind::Config,
            Self::Tls(_) | Self::Login(_) | Self::MissingPrivilege(_) => ErrorKind::Access,
            Self::Setting(_) | Self::NotUnderstood(_) => ErrorKind::UnfitServer,
            Self::Refused(refusal) => outage::kind_of_refusal(refusal.code),
        }
    }

    /// The server's number for a refusal.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(refusal) = self { Some(refusal.code) } else { None }
    }
}

/// A server's own error, other than one that tells of an outage.
#[derive(Debug, thiserror::Error)]
#[error("the database refused a request with error {code}: {message}; {advice}")]
pub struct Refusal {
    /// The server's number for it.
    pub code: u16,
    /// The server's message, with any password masked.
    pub message: String,
    advice: &'static str,
}

/// The result of a request to a server.
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) async fn within<T>(limit: Duration, request: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
    Ok(timeout(limit, request).await.map_err(|_| no_answer(limit))??)
}

pub(crate) fn no_answer(limit: Duration) -> Error {
    Error::Disconnected(format!("no answer within {} s", limit.as_secs()))
}
