//! Why a piece of the agent's work failed, sorted by what the agent does about it.

use ddlgate_mysql::sink::ApplyError;
use ddlgate_ticdc::ErrorKind;

use crate::Error;

/// Why a round or a job failed. Unless it is [`Fatal`](Self::Fatal), its work is held and tried again.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkError {
    /// Something in the directory cannot be read.
    #[error(transparent)]
    Read(ddlgate_ticdc::Error),
    /// The target does not take the work, or cannot be reached.
    #[error(transparent)]
    Apply(ApplyError),
    /// The agent stops.
    #[error(transparent)]
    Fatal(Error),
}

pub(crate) type Result<T> = std::result::Result<T, WorkError>;

impl WorkError {
    /// A hold whose cause is only for people to read.
    pub fn held(cause: impl Into<String>) -> Self {
        Self::Apply(ApplyError::held(cause))
    }

    /// Says where in the directory it happened.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Read(error) => Self::Read(error.at(place)),
            Self::Apply(error) => Self::Apply(error.at(place)),
            Self::Fatal(_) => self,
        }
    }

    /// Whether the target could not be reached.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Apply(ApplyError::Disconnected(_)))
    }

    /// Whether rows have turned up too late, which `--dismiss-stale` drops.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Read(error) if matches!(error.kind, ErrorKind::Stale(_)))
    }

    /// Whether a value reads in two ways, by an option of the changefeed that is not known.
    pub fn is_ambiguous(&self) -> bool {
        matches!(self, Self::Read(error) if matches!(error.kind, ErrorKind::AmbiguousValue { .. }))
    }
}

/// An error of the target comes back out of the reader that it was passed through.
impl From<ddlgate_ticdc::Error> for WorkError {
    fn from(error: ddlgate_ticdc::Error) -> Self {
        let own = if let ErrorKind::Downstream(own) = &error.kind { own.downcast_ref::<ApplyError>() } else { None };
        match own.cloned() {
            Some(own) if error.place.is_empty() => own.into(),
            Some(own) => own.at(error.place).into(),
            None => Self::Read(error),
        }
    }
}

impl From<ApplyError> for WorkError {
    fn from(error: ApplyError) -> Self {
        match error {
            ApplyError::Fatal(cause) => Self::Fatal(Error::Config(cause)),
            other => Self::Apply(other),
        }
    }
}

impl From<ddlgate_mysql::Error> for WorkError {
    fn from(error: ddlgate_mysql::Error) -> Self {
        ApplyError::from(error).into()
    }
}

impl From<Error> for WorkError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<ddlgate_client::Error> for WorkError {
    fn from(error: ddlgate_client::Error) -> Self {
        Self::Fatal(error.into())
    }
}

impl From<WorkError> for Error {
    fn from(error: WorkError) -> Self {
        match error {
            WorkError::Fatal(error) => error,
            WorkError::Read(error) => error.into(),
            WorkError::Apply(ApplyError::Disconnected(cause)) => Self::outage(cause),
            WorkError::Apply(other) => Self::Unfinished(other.to_string()),
        }
    }
}

impl From<ddlgate_ticdc::Error> for Error {
    fn from(error: ddlgate_ticdc::Error) -> Self {
        match error.kind {
            ErrorKind::InvalidSource | ErrorKind::Config(_) => Self::Config(error.to_string()),
            _ => Self::UnreadableData(error.to_string()),
        }
    }
}
