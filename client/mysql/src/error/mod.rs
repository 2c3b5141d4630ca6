//! Why a request to a server failed, sorted by what can be done about it.

pub mod code;
mod outage;

use std::time::Duration;

use tokio::time::timeout;

/// Why a request to a server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A database's URL, or a file that it names, cannot be used.
    #[error("{0}")]
    InvalidUrl(String),

    /// The server is down or busy, or the connection broke. Connecting again can help.
    #[error("{0}")]
    Disconnected(String),

    /// A setting rules out going on. The text says what to change.
    #[error("{0}")]
    Config(String),

    /// The server is up, and has said no.
    #[error(transparent)]
    Refused(Refusal),
}

impl Error {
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

impl Refusal {
    /// Whether only a change of settings, grants or software ends it. Any other may be a full disk or the like.
    pub fn is_lasting(&self) -> bool {
        outage::is_lasting(self.code)
    }
}

/// The result of a request to a server.
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) async fn within<T>(limit: Duration, request: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
    Ok(timeout(limit, request).await.map_err(|_| no_answer(limit))??)
}

pub(crate) fn no_answer(limit: Duration) -> Error {
    Error::Disconnected(format!("no answer within {} s", limit.as_secs()))
}
