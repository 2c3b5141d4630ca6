//! Why the server refuses a call, and the gRPC status that says so.

use std::collections::HashMap;

use ddlgate_core::{Error, Unresolved};
use ddlgate_proto::{ERROR_DOMAIN, Reason};
use tonic::Status;
use tonic_types::{ErrorDetails, StatusExt};

use crate::commit::Abandoned;

/// Why a call failed. Handlers return it, and it becomes a gRPC status whose reason clients branch on.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Rule(#[from] Error),
    #[error("the coordinator is overloaded: {0}; try again after a pause")]
    Overloaded(&'static str),
    #[error("the coordinator is stopping; repeat the call once it is back")]
    Stopping,
    #[error(
        "the cluster has no leader with a majority, or has just changed it; repeat the call, and if this lasts, see \
         `ddlgate cluster status`"
    )]
    NoLeader,
    #[error("the lock is not held with this attempt any more, and another may hold it; ask for it anew")]
    LockLost,
    #[error("{0}")]
    ClusterUnchanged(String),
}

impl From<Abandoned> for Refusal {
    fn from(_: Abandoned) -> Self {
        Self::NoLeader
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let (reason, field) = match &refusal {
            Refusal::Overloaded(_) => (Reason::Overloaded, None),
            Refusal::Stopping => (Reason::Stopping, None),
            Refusal::NoLeader => (Reason::NoLeader, None),
            Refusal::LockLost => (Reason::LockLost, None),
            Refusal::ClusterUnchanged(_) => (Reason::ClusterUnchanged, None),
            Refusal::Rule(error) => match error {
                Error::InvalidField { field, .. } => (Reason::InvalidField, Some(field.as_str())),
                Error::LimitExceeded { field, .. } => (Reason::LimitExceeded, Some(field.as_str())),
                Error::NotDdl => (Reason::NotDdl, Some("statement.sql")),
                Error::FeedNotFound(_) => (Reason::FeedNotFound, None),
                Error::TierNotFound(_) => (Reason::TierNotFound, None),
                Error::GroupNotFound(_) | Error::NotInGroup(_) | Error::ShardNotFound { .. } => {
                    (Reason::GroupNotFound, None)
                }
                Error::AgentNotFound { .. } => (Reason::AgentNotFound, None),
                Error::TableNotFound { .. } => (Reason::TableNotFound, None),
                Error::SchemaUnknown { .. } => (Reason::SchemaUnknown, None),
                Error::ConflictingDdl { .. } | Error::ConflictingImport { .. } | Error::ConflictingRequest => {
                    (Reason::ConflictingDdl, None)
                }
                Error::ConflictingSettings { field, .. } => (Reason::ConflictingSettings, Some(*field)),
                Error::Fenced { .. } | Error::OtherIncarnation => (Reason::Fenced, None),
                Error::BelowWatermark { .. } => (Reason::BelowWatermark, None),
                Error::NotReleased { .. } => (Reason::NotReleased, None),
                Error::Compacted { field, .. } => (Reason::Compacted, Some(field.as_str())),
                Error::QuotaReached => (Reason::QuotaReached, None),
                Error::NotStable { field, .. } => (Reason::NotStable, Some(*field)),
                Error::Unresolved(why) => (reason_of(*why), Some("source_position")),
            },
        };
        status(reason, refusal.to_string(), field)
    }
}

fn reason_of(unresolved: Unresolved) -> Reason {
    match unresolved {
        Unresolved::NoAnchors | Unresolved::NotReached(_) => Reason::NotStable,
        Unresolved::Compacted(_) => Reason::Compacted,
        Unresolved::BeforeFeed(_)
        | Unresolved::BeforeAnchors(_)
        | Unresolved::NearUnanchoredDdl(_)
        | Unresolved::Displaced => Reason::PositionUnknown,
    }
}

/// Returns a status with a `google.rpc.ErrorInfo`. `field` is the field of the request that is at fault.
pub fn status(reason: Reason, message: String, field: Option<&str>) -> Status {
    let metadata: HashMap<String, String> = field.map(|field| ("field".into(), field.into())).into_iter().collect();
    Status::with_error_details(
        reason.code(),
        message,
        ErrorDetails::with_error_info(reason.as_str(), ERROR_DOMAIN, metadata),
    )
}
