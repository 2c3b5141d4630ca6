//! Why an agent stopped, or has to wait.

use std::io;

use ddlgate_binlog::Error as LogError;
use ddlgate_mysql::{Error as ServerError, ErrorKind, Recovery, Refusal};

/// Why an agent stopped. Its [`kind`](Self::kind) says what to do about it, and its text is for people.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A call to the coordinator has failed.
    #[error(transparent)]
    Coordinator(#[from] ddlgate_client::Error),

    /// A request to a database has failed, whether that is a source or a target.
    #[error(transparent)]
    Server(#[from] ServerError),

    /// A source's log cannot be read. A request that failed is [`Self::Server`] instead.
    #[error(transparent)]
    Log(LogError),

    /// The agent's options, or the feed or tier that they name, rule out going on. The text says what to change.
    #[error("{0}")]
    Config(String),

    /// The part of the source's log that the agent needs has been purged.
    #[error("{0}")]
    Purged(String),

    /// A reader cannot get past a transaction or a gap. The text says whether an operator can let it pass.
    #[error("{0}")]
    StuckAtEvent(String),

    /// The server's log is not the one that the feed was read from, or ends too early.
    #[error("{0}")]
    OtherHistory(String),

    /// A row of a snapshot, or a file of a changefeed, cannot be read.
    #[error("{0}")]
    UnreadableData(String),

    /// The feed was rewound or made anew, and what was delivered may not fit it.
    #[error("{0}")]
    Rewound(String),

    /// The progress that a target stores cannot be read, or does not fit its tier or its source.
    #[error("{0}")]
    UnfitProgress(String),

    /// A run that was to reach an end has given up, or was stopped before it.
    #[error("{0}")]
    Unfinished(String),

    /// The server does not follow the feed's source. A guard waits until it does.
    #[error("{0}")]
    OtherChain(String),

    /// A pipeline's sink has failed, with its own error.
    #[error("cannot write the output: {0}")]
    Sink(Box<dyn std::error::Error + Send + Sync>),

    /// The temporary file of a large transaction has failed.
    #[error("cannot keep a large transaction in a temporary file: {0}; make room, or point TMPDIR elsewhere")]
    Spool(io::Error),

    /// The source lacks transactions that the feed has. The text says which, and how to go on.
    #[error("{0}")]
    LostTail(String),

    /// The coordinator has something else at the place of an event that the producer reported.
    #[error(
        "the coordinator refused the event at {gtid}, and the watermark stays below it ({refusal}); if the feed has \
         something else there, look at it with `ddlgate ddl list`, and void it with `ddlgate feed rewind`"
    )]
    #[non_exhaustive]
    EventRefused { gtid: String, refusal: ddlgate_client::Error },

    /// `exec` has not run its statement, for this cause.
    #[error("{0}")]
    NotRun(String),

    /// It is not known whether `exec` has run its statement.
    #[error(
        "request {request_id:?} may or may not have run: {cause}. Look at the server, and if it did not, run it with a \
         new request id"
    )]
    #[non_exhaustive]
    InDoubt { request_id: String, cause: String },

    /// `exec` has run its statement, and the coordinator does not know.
    #[error("the statement ran, but request {request_id:?} could not be marked as done ({error}); do not run it again")]
    #[non_exhaustive]
    Unrecorded { request_id: String, error: ddlgate_client::Error },
}

impl Error {
    pub(crate) fn of_sink(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Sink(Box::new(error))
    }

    /// A server is away for this cause, or is of no use just now.
    pub(crate) fn outage(cause: String) -> Self {
        Self::Server(ServerError::Disconnected(cause))
    }

    /// What sort of cause it has. [`ErrorKind::recovery`] says whether to retry, hold or stop.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Server(error) => error.kind(),
            Self::Log(error) => error.kind(),
            Self::Coordinator(ddlgate_client::Error::Unavailable { .. }) => ErrorKind::Outage,
            Self::Coordinator(_) | Self::EventRefused { .. } => ErrorKind::Coordinator,
            Self::Config(_) => ErrorKind::Config,
            Self::OtherChain(_) => ErrorKind::OtherChain,
            Self::Purged(_) | Self::StuckAtEvent(_) | Self::LostTail(_) | Self::OtherHistory(_) => ErrorKind::BrokenLog,
            Self::UnreadableData(_) => ErrorKind::BadData,
            Self::Rewound(_) | Self::UnfitProgress(_) => ErrorKind::Progress,
            Self::Unfinished(_) => ErrorKind::Unfinished,
            Self::Sink(_) | Self::Spool(_) => ErrorKind::Output,
            Self::NotRun(_) | Self::InDoubt { .. } | Self::Unrecorded { .. } => ErrorKind::Statement,
        }
    }

    /// Whether trying again can help though nobody has changed anything.
    pub fn may_pass(&self) -> bool {
        self.kind().recovery() == Recovery::Retry
    }

    /// Whether a database is away.
    pub(crate) fn is_disconnected(&self) -> bool {
        matches!(self, Self::Server(ServerError::Disconnected(_)))
    }

    /// A database's own error, if that is the cause.
    pub fn refusal(&self) -> Option<&Refusal> {
        if let Self::Server(ServerError::Refused(refusal)) = self { Some(refusal) } else { None }
    }
}

impl From<LogError> for Error {
    fn from(error: LogError) -> Self {
        if let LogError::Server(error) = error { Self::Server(error) } else { Self::Log(error) }
    }
}

impl From<ddlgate_kafka::Error> for Error {
    fn from(error: ddlgate_kafka::Error) -> Self {
        match error {
            ddlgate_kafka::Error::Unreachable(cause) => Self::outage(cause),
            ddlgate_kafka::Error::Denied(cause) => {
                Self::Config(format!("{cause}. Check the login in the file of --kafka-config, and its ACLs"))
            }
            other => Self::Config(other.to_string()),
        }
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        ddlgate_mysql::Error::from(error).into()
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
