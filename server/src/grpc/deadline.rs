//! Ends a call with DEADLINE_EXCEEDED when its `grpc-timeout` is over.
//!
//! tonic's server reads the header too. But it answers CANCELLED, which a caller would see whenever its own timer is a
//! little late, and it lets a stream go on once that has begun. This layer's timer starts first, and so ends first.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::{BoxFuture, Either, FutureExt};
use http::{Request, Response};
use tonic::{Status, body::Body};
use tower::Service;

use crate::access::until;

/// The tower service that applies each call's deadline to the service inside it.
#[derive(Clone)]
pub struct Deadline<Inner>(pub Inner);

impl<Inner> Service<Request<Body>> for Deadline<Inner>
where
    Inner: Service<Request<Body>, Response = Response<Body>, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Inner::Error;
    type Future = Either<Inner::Future, BoxFuture<'static, Result<Response<Body>, Inner::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let timeout = request.headers().get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
        let answer = self.0.call(request);
        let Some(timeout) = timeout else { return Either::Left(answer) };
        let advice = "the call's deadline is over, and it may or may not have taken effect; repeat it with a later one";
        let mut is_over = tokio::time::sleep(timeout).map(move |()| Status::deadline_exceeded(advice)).boxed();
        Either::Right(Box::pin(async move {
            tokio::select! {
                biased;
                status = &mut is_over => Ok(status.into_http()),
                response = answer => Ok(response?.map(|body| until(is_over, body))),
            }
        }))
    }
}

/// Reads up to eight digits and a unit. Like tonic, the server takes anything else for no deadline.
fn parse_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1).filter(|digits| *digits <= 8)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3_600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_up_to_eight_digits_and_a_unit() {
        let nanos = |text| parse_timeout(text).map(|timeout| timeout.as_nanos());
        let expected = [7, 7_000, 7_000_000, 7_000_000_000, 420_000_000_000, 99_999_999 * 3_600_000_000_000];
        assert_eq!(["7n", "7u", "7m", "7S", "7M", "99999999H"].map(nanos), expected.map(Some));
        assert_eq!(["", "S", "7", "7s", "-7S", "123456789S", "7é"].map(nanos), [None; 7]);
    }
}
