//! A layer that hands some calls to another service, past the layers below it.

use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, Either};
use http::{Request, Response};
use tonic::body::Body;
use tower::{Layer, Service, ServiceExt, util::Oneshot};

/// `to` gives a request back if it is not for the other service.
#[derive(Clone)]
pub struct Divert<To, Inner = ()> {
    to: To,
    inner: Inner,
}

pub type Diverted = Either<BoxFuture<'static, Response<Body>>, Request<Body>>;

impl<To: Fn(Request<Body>) -> Diverted> Divert<To> {
    pub fn layer(to: To) -> Self {
        Self { to, inner: () }
    }
}

impl<To: Clone, Inner> Layer<Inner> for Divert<To> {
    type Service = Divert<To, Inner>;

    fn layer(&self, inner: Inner) -> Self::Service {
        Divert { to: self.to.clone(), inner }
    }
}

impl<To, Inner> Service<Request<Body>> for Divert<To, Inner>
where
    To: Fn(Request<Body>) -> Diverted,
    Inner: Service<Request<Body>, Response = Response<Body>, Error: 'static> + Clone,
{
    type Response = Response<Body>;
    type Error = Inner::Error;
    type Future = Either<BoxFuture<'static, Result<Response<Body>, Inner::Error>>, Oneshot<Inner, Request<Body>>>;

    /// Asking the inner service would take a place under the call limit for a call that may not need one.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match (self.to)(request) {
            Either::Left(reply) => Either::Left(Box::pin(async { Ok(reply.await) })),
            Either::Right(request) => Either::Right(self.inner.clone().oneshot(request)),
        }
    }
}
