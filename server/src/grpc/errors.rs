//! Gives the refusals of tonic and tower the same form as the coordinator's own.

use ddlgate_core::{Error, limits};
use ddlgate_proto::Reason;
use http::Response;
use tonic::{Code, Status, body::Body};
use tower::BoxError;

use crate::refusal::{Refusal, status};

/// For what is refused before it reaches the coordinator.
pub fn refuse(error: Error) -> Status {
    Refusal::Rule(error).into()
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
