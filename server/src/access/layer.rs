//! The tower layer that lets calls in or refuses them. It is in front of every handler, so none has to check access
//! itself.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use futures_util::{
    future::{BoxFuture, FutureExt},
    stream,
};
use http::{HeaderMap, Request, Response, header::CONTENT_TYPE};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use tokio::sync::watch;
use tonic::{Status, body::Body};
use tower::{Layer, Service, ServiceExt};

use super::{
    Access, Denial, Peer,
    methods::{Method, Need, served_methods},
    presented_token,
    target::Target,
    tokens::{Digest, Tokens},
};
use crate::admission::{BudgetPermit, whole_messages};

const HEALTH_REQUEST_BYTES: usize = 1_024;

/// Authenticates each call, checks its role and the feed and tier that it names, and ends it if its token is revoked.
/// The request that it passes on has a `Principal` in its extensions, and one whole message in each frame.
#[derive(Clone)]
pub struct AccessLayer(Arc<Rules>);

struct Rules {
    access: Access,
    methods: HashMap<String, Method>,
}

/// A service behind the [`AccessLayer`].
#[derive(Clone)]
pub struct Guarded<S> {
    rules: Arc<Rules>,
    inner: S,
}

impl AccessLayer {
    pub fn new(access: Access) -> Result<Self, prost::DecodeError> {
        Ok(Self(Arc::new(Rules { access, methods: served_methods()? })))
    }
}

impl<S> Layer<S> for AccessLayer {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { rules: self.0.clone(), inner }
    }
}

impl<S> Service<Request<Body>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// The inner service is asked only once a call is let in, so that strangers use up no permit of the call limit.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { rules, inner } = self.clone();
        Box::pin(async move {
            let peer = request.extensions().get::<Peer>().expect("every connection comes from Access::accept").clone();
            let share = BudgetPermit::default();
            let (request, lasting) = match rules.admit(request, &peer, &share).await {
                Ok(admitted) => admitted,
                Err(status) => return Ok(status.into_http()),
            };
            let response = match lasting.map(|call| call.until_revoked().boxed()) {
                None => inner.oneshot(request).await?,
                Some(mut revoked) => tokio::select! {
                    response = inner.oneshot(request) => response?.map(|body| until(revoked, body)),
                    status = &mut revoked => status.into_http(),
                },
            };
            Ok(response.map(|body| peer.reader.counting(body)))
        })
    }
}

impl Rules {
    /// Also returns the call, if it must be watched for as long as it lasts.
    async fn admit(
        &self,
        mut request: Request<Body>,
        peer: &Peer,
        share: &BudgetPermit,
    ) -> Result<(Request<Body>, Option<Arc<Call>>), Status> {
        let method = self.methods.get(request.uri().path()).copied();
        if method.is_some_and(|method| method.need == Need::Nothing) {
            // Read whole, or a stranger could hold a connection's memory by never finishing it.
            let (head, body) = request.into_parts();
            let body = Limited::new(body, HEALTH_REQUEST_BYTES).collect().await;
            let body = body.map_err(|_| Status::internal("the health check is too long, or was cut short"))?;
            return Ok((Request::from_parts(head, Body::new(Full::new(body.to_bytes()))), None));
        }
        // Any web page can make a browser post a form here, with the certificate that it has for the status page.
        if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            return Err(Status::internal("the content-type is not application/grpc"));
        }
        let principal = self.access.authenticate(request.headers(), peer).map_err(|no| self.access.refuse(peer, no))?;
        request.extensions_mut().insert(principal);
        // A flood of clients must not stop the cluster's log.
        let share = method.is_none_or(|method| method.need != Need::Peer).then(|| share.clone());
        let Some(tokens) = self.access.tokens.clone() else {
            return Ok((request.map(|body| whole_messages(body, share, |_| Ok(()))), None));
        };
        let method = method.ok_or_else(|| Status::unimplemented("this coordinator has no such method"))?;
        let token = presented_token(request.headers())?;
        let call = Arc::new(Call {
            access: self.access.clone(),
            peer: peer.clone(),
            tokens,
            token,
            method,
            target: Mutex::default(),
        });
        call.check()?;
        let lasting = method.may_last.then(|| call.clone());
        Ok((request.map(|body| whole_messages(body, share, move |message| call.check_message(message))), lasting))
    }
}

impl Access {
    fn refuse(&self, peer: &Peer, denial: Denial) -> Status {
        self.log_refusal(peer.address, &denial);
        denial.into()
    }
}

/// A call with a token.
struct Call {
    access: Access,
    peer: Peer,
    tokens: watch::Receiver<Tokens>,
    token: Digest,
    method: Method,
    /// Of its latest message.
    target: Mutex<Option<Target>>,
}

impl Call {
    /// By the tokens of this moment, and all that is known of the call so far.
    fn check(&self) -> Result<(), Status> {
        let grant = self.tokens.borrow().grant(&self.token);
        let verdict = grant.and_then(|grant| match &*self.target.lock().expect("a panic ends the process") {
            Some(target) => grant.permit(self.method.need, target),
            None => grant.permit_method(self.method.need),
        });
        verdict.map_err(|denial| self.access.refuse(&self.peer, denial))
    }

    async fn until_revoked(self: Arc<Self>) -> Status {
        let mut tokens = self.tokens.clone();
        loop {
            tokens.mark_unchanged();
            if let Err(status) = self.check() {
                return status;
            }
            if tokens.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// The handler's decoder gets a message only once it is whole and allowed, and otherwise gets the refusal.
    fn check_message(&self, message: &[u8]) -> Result<(), Status> {
        let target = self.method.fields.read(message).map_err(|error| Status::internal(error.to_string()))?;
        *self.target.lock().expect("a panic ends the process") = Some(target);
        self.check()
    }
}

/// Passes a reply's body on, and ends it with the status that `revoked` gives if that comes first.
pub fn until(revoked: BoxFuture<'static, Status>, body: Body) -> Body {
    // A refusal has its status in the headers, and must stay without a body.
    if body.is_end_stream() {
        return body;
    }
    let frames = stream::unfold(Some((revoked, body)), |state| async move {
        let (mut revoked, mut body) = state?;
        tokio::select! {
            biased;
            status = &mut revoked => {
                let mut trailers = HeaderMap::new();
                Some((status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)), None))
            }
            frame = body.frame() => Some((frame?, Some((revoked, body)))),
        }
    });
    Body::new(StreamBody::new(frames))
}
