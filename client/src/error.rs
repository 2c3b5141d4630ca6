//! Why a call failed, and which failures are worth another attempt.

use ddlgate_proto::{ERROR_DOMAIN, Reason};
use tonic::{Code, Status};
use tonic_types::StatusExt;

/// The result of a call to the coordinator.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Branch on [`Error::reason`]; the message is for people.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the message of each variant says what its fields are")]
pub enum Error {
    /// An endpoint is not `HOST:PORT`.
    #[error("{0:?} is no endpoint; give HOST:PORT, or https://HOST:PORT for TLS")]
    InvalidEndpoint(String),

    /// A token, certificate or key cannot be read or used.
    #[error("{0}")]
    InvalidCredentials(String),

    /// One side does not accept the other's certificate, or the coordinator speaks no TLS.
    #[error("no TLS with the coordinator at {endpoint}: {cause}")]
    #[non_exhaustive]
    Tls { endpoint: String, cause: String },

    /// The coordinator refused the call, which changed nothing.
    #[error("{reason}: {message}")]
    #[non_exhaustive]
    Refused {
        reason: Reason,
        /// The field of the request that is at fault, if one is.
        field: Option<String>,
        message: String,
    },

    /// The client's patience ran out. The call may or may not have taken effect, and can be repeated.
    #[error("no answer from the coordinator at {endpoint}: {cause}; check that it runs, and the endpoint")]
    #[non_exhaustive]
    Unavailable { endpoint: String, cause: String },

    /// The producer was to promise a position at which one of its own reports has not been confirmed.
    #[error(
        "what was reported at position {0} was refused or got no answer; report it again before advancing the watermark"
    )]
    Unconfirmed(u64),

    /// A row was given to a projection for another shape.
    #[error("the row has {found} fields, and its schema {expected} columns; check the row's schema version")]
    #[non_exhaustive]
    RowWidth { expected: usize, found: usize },

    /// The coordinator is of a release that lacks what this library's sessions rely on.
    #[error("the coordinator is of an older release than this agent; upgrade the coordinator first")]
    OlderCoordinator,

    /// An answer that this library cannot place.
    #[error("unexpected answer: {0}; check that the endpoint is a ddlgate coordinator, and not an older one")]
    Unexpected(String),
}

/// A failed TLS handshake that another attempt would not cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Mismatch(pub String);

impl Error {
    /// Why the coordinator refused the call, if it did.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Refused { reason, .. } => Some(*reason),
            _ => None,
        }
    }

    /// [`Error::Unavailable`] for a failure that another attempt may cure.
    pub(crate) fn from_status(status: &Status, endpoint: &str) -> Self {
        if let Some(Mismatch(cause)) = causes(status).find_map(|cause| cause.downcast_ref()) {
            return Self::Tls { endpoint: endpoint.into(), cause: cause.clone() };
        }
        let info = status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN);
        let reason = info.as_ref().and_then(|info| Reason::from_wire(&info.reason));
        match (reason, status.code()) {
            // A connection that breaks in mid-call shows as any of the last four codes.
            (Some(Reason::Overloaded | Reason::Stopping | Reason::NoLeader), _)
            | (None, Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded | Code::Internal) => {
                Self::Unavailable { endpoint: endpoint.into(), cause: root_cause(status) }
            }
            (Some(reason), _) => {
                let field = info.and_then(|mut info| info.metadata.remove("field"));
                Self::Refused { reason, field, message: status.message().into() }
            }
            (None, code) => Self::Unexpected(format!("{code:?} {:?}", status.message())),
        }
    }
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(std::error::Error::source(status), |error| error.source())
}

fn root_cause(status: &Status) -> String {
    causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
