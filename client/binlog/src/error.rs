//! Why a log cannot be read.

use ddlgate_mysql::{Error as ServerError, ErrorKind, code};

use crate::InvalidGtid;

/// Why a log cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request to the server has failed. It is an outage too if none of several servers is the primary just now.
    #[error(transparent)]
    Server(#[from] ServerError),

    /// The position that was asked for is not in this server's log, or is not spelled as that log's are.
    #[error("{0}")]
    OtherLog(String),

    /// None of several servers can be read, or their log cannot be followed from one to another.
    #[error("{0}")]
    UnfitSources(String),

    /// MySQL sends no transaction without a GTID while its `gtid_mode` is ON, and none with one while it is OFF.
    #[error(
        "the source will not send transactions from before its change of gtid_mode ({0}); set gtid_mode to \
         ON_PERMISSIVE or OFF_PERMISSIVE until this reader has passed them, and start it again"
    )]
    GtidModeWithholds(String),

    /// The log has an event that cannot be read.
    #[error(transparent)]
    Unreadable(UnreadableAfter),
}

impl Error {
    /// What sort of cause it has.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Server(error) => error.kind(),
            Self::UnfitSources(_) => ErrorKind::Config,
            Self::GtidModeWithholds(_) => ErrorKind::UnfitServer,
            Self::OtherLog(_) | Self::Unreadable(_) => ErrorKind::BrokenLog,
        }
    }

    /// Whether the server does not have the part of its log that was asked for.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Server(error) if error.code() == Some(code::BINLOG_UNAVAILABLE))
    }
}

/// The result of reading a log.
pub type Result<T> = std::result::Result<T, Error>;

/// An event that cannot be read, and where it is.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read the binary log after GTID position {after:?}: {problem}. Nothing was skipped, and the watermark \
         stays below the event. Look at it with mariadb-binlog"
)]
pub struct UnreadableAfter {
    /// The position of the last whole transaction before it.
    pub after: String,
    /// What is wrong with it.
    pub problem: Unreadable,
}

/// What is wrong with an event. None of these quotes a statement, which might hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each has its message")]
pub enum Unreadable {
    #[error("an event has the unknown type {0}")]
    UnknownType(u8),
    #[error("an event is cut short or malformed")]
    Malformed,
    #[error("a table map has the unknown column type {0}")]
    UnknownColumnType(u8),
    #[error("an ENUM or SET has a member that its schema lacks")]
    UnknownMember,
    #[error("a value is not valid text in the character set that its schema gives it")]
    InvalidText,
    #[error("an event fails its checksum")]
    Checksum,
    #[error("the source logged an incident, which means that changes are missing from its log")]
    Incident,
    #[error(
        "GTID {0} comes again, or goes back in its domain, as when two servers write in one domain or a session sets \
         gtid_seq_no; give each writer a gtid_domain_id of its own, and set gtid_strict_mode=ON"
    )]
    GtidOutOfOrder(String),
    #[error("the source's gtid_mode was turned off, and the feed counts by GTIDs, which its log no longer has")]
    GtidMode,
    #[error("a file has grown past 4 GiB, where offsets end; such transactions need gtid_mode=ON")]
    FileTooLarge,
    #[error("the file is not the one of this name that the feed has read, so the log was reset or is another server's")]
    AnotherFile,
    #[error("{0}")]
    Misplaced(&'static str),
    #[error(transparent)]
    Position(#[from] InvalidGtid),
}

impl Unreadable {
    /// The error of a reader that meets it after this position.
    pub fn after(self, position: &impl ToString) -> Error {
        Error::Unreadable(UnreadableAfter { after: position.to_string(), problem: self })
    }

    /// False where the log's positions no longer mean what the feed's do, so that nothing after it can be read either.
    pub fn can_be_passed(&self) -> bool {
        !matches!(self, Self::GtidMode | Self::FileTooLarge | Self::AnotherFile | Self::Position(_))
    }
}
