use std::io;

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

    /// The server does not follow the feed's source. A guard waits until it does.
    #[error("{0}")]
    OtherChain(String),

    /// MySQL sends no transaction without a GTID while its `gtid_mode` is ON, and none with one while it is OFF.
    #[error(
        "the source will not send transactions from before its change of gtid_mode ({0}); set gtid_mode to \
         ON_PERMISSIVE or OFF_PERMISSIVE until this reader has passed them, and start it again"
    )]
    GtidModeWithholds(String),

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
         stays below the event. Look at it with mariadb-binlog"
    )]
    #[non_exhaustive]
    Unreadable { after: String, problem: Unreadable },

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
    /// Whether trying again can help though nobody has changed anything.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Disconnected(_) | Self::Coordinator(ddlgate_client::Error::Unavailable { .. }) => true,
            Self::Database { code, .. } => !crate::outage::is_lasting(*code),
            _ => false,
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) mod code {
    pub const ACCESS_DENIED: u16 = 1045;
    pub const NO_SUCH_COLUMN: u16 = 1054;
    pub const NO_SUCH_THREAD: u16 = 1094;
    pub const HOST_NOT_ALLOWED: u16 = 1130;
    pub const LOCK_WAIT_TIMEOUT: u16 = 1205;
    pub const NOT_A_REPLICA: u16 = 1200;
    pub const PRIVILEGE_NEEDED: u16 = 1227;
    pub const BINLOG_UNAVAILABLE: u16 = 1236;
    pub const QUERY_INTERRUPTED: u16 = 1317;
    pub const NO_SUCH_CONNECTION: u16 = 1617;
    pub const ACCESS_DENIED_NO_PASSWORD: u16 = 1698;
    pub const CONNECTION_KILLED: u16 = 1927;
    pub const PRIOR_COMMIT_FAILED: u16 = 1964;
    pub const TLS_NEEDED: u16 = 3159;
}
