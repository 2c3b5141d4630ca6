//! Refusals as gRPC statuses with a `google.rpc.ErrorInfo`.

use std::collections::HashMap;

use ddlgate_core::{Error, limits};
use ddlgate_proto::{ERROR_DOMAIN, Reason};
use http::Response;
use tonic::{Code, Status, body::Body};
use tonic_types::{ErrorDetails, StatusExt};
use tower::BoxError;

use crate::{access::Denial, coordinator::Refusal};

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
            },
        };
        status(reason, refusal.to_string(), field)
    }
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        let reason = match denial {
            Denial::NoCredentials(_) => Reason::NoCredentials,
            Denial::WrongRole(_) => Reason::WrongRole,
        };
        status(reason, denial.to_string(), None)
    }
}

/// For what is refused before it reaches the coordinator.
pub fn refuse(error: Error) -> Status {
    Refusal::Rule(error).into()
}

fn status(reason: Reason, message: String, field: Option<&str>) -> Status {
    let metadata: HashMap<String, String> = field.map(|field| ("field".into(), field.into())).into_iter().collect();
    Status::with_error_details(
        reason.code(),
        message,
        ErrorDetails::with_error_info(reason.as_str(), ERROR_DOMAIN, metadata),
    )
}

/// Answers a call that the load shedder failed, which is the only error that the routes can give.
pub async fn refuse_shed_call(_: BoxError) -> Response<Body> {
    Status::from(Refusal::Overloaded("--max-calls calls are in progress")).into_http()
}

/// Gives a reason to the refusals that tonic makes itself.
pub fn give_reason(response: Response<Body>) -> Response<Body> {
    let Some(bare) = Status::from_header_map(response.headers()).filter(|status| status.details().is_empty()) else {
        return response;
    };
    match bare.code() {
        Code::OutOfRange => {
            let (field, limit) = ("the request".into(), limits::REQUEST_BYTES);
            refuse(Error::LimitExceeded { field, limit, unit: "bytes", advice: "split the call" }).into_http()
        }
        // No handler answers INTERNAL, so this is the decoder, whose message names the field.
        Code::Internal => {
            status(Reason::InvalidField, format!("{}; correct the request", bare.message()), None).into_http()
        }
        _ => response,
    }
}
