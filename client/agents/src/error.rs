use std::io;

use ddlgate_binlog::UnreadableAfter;
use ddlgate_mysql::Refusal;

/// Why an agent stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Coordinator(#[from] ddlgate_client::Error),

    /// The URL of a database or a directory cannot be used.
    #[error("{0}")]
    InvalidUrl(String),

    /// The database is down, or the connection broke. The agents wait and connect again.
    #[error("{0}")]
    Disconnected(String),

    /// A setting of the server or the feed rules out going on. The text says what to change.
    #[error("{0}")]
    Config(String),

    /// The server does not follow the feed's source. A guard waits until it does.
    #[error("{0}")]
    OtherChain(String),

    /// A pipeline's sink has failed, with its own error.
    #[error("cannot write the output: {0}")]
    Sink(Box<dyn std::error::Error + Send + Sync>),

    #[error("cannot keep a large transaction in a temporary file: {0}; make room, or point TMPDIR elsewhere")]
    Spool(io::Error),

    /// The source lacks transactions that the feed has. The text says which, and how to go on.
    #[error("{0}")]
    LostTail(String),

    /// A database is up, and has said no.
    #[error(transparent)]
    Refused(Refusal),

    /// The log has an event that cannot be read.
    #[error(transparent)]
    Unreadable(UnreadableAfter),

    #[error(
        "the coordinator refused the event at {gtid}, and the watermark stays below it ({refusal}); if the feed has \
         something else there, look at it with `ddlgate ddl list`, and void it with `ddlgate feed rewind`"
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

impl Error {
    pub(crate) fn of_sink(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Sink(Box::new(error))
    }

    /// Whether trying again can help though nobody has changed anything.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Disconnected(_) | Self::Coordinator(ddlgate_client::Error::Unavailable { .. }) => true,
            Self::Refused(refusal) => !refusal.is_lasting(),
            _ => false,
        }
    }
}

impl From<ddlgate_binlog::Error> for Error {
    fn from(error: ddlgate_binlog::Error) -> Self {
        match error {
            ddlgate_binlog::Error::Disconnected(cause) => Self::Disconnected(cause),
            ddlgate_binlog::Error::Refused(refusal) => Self::Refused(refusal),
            ddlgate_binlog::Error::Unreadable(event) => Self::Unreadable(event),
            ddlgate_binlog::Error::Config(_) | ddlgate_binlog::Error::GtidModeWithholds(_) => {
                Self::Config(error.to_string())
            }
        }
    }
}

impl From<ddlgate_mysql::Error> for Error {
    fn from(error: ddlgate_mysql::Error) -> Self {
        match error {
            ddlgate_mysql::Error::InvalidUrl(cure) => Self::InvalidUrl(cure),
            other => ddlgate_binlog::Error::from(other).into(),
        }
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        ddlgate_mysql::Error::from(error).into()
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
