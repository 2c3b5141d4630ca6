//! The one place where calls are let in or refused. No handler has to remember.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use bytes::{Bytes, BytesMut};
use ddlgate_core::limits;
use futures_util::{
    future::{BoxFuture, FutureExt},
    stream,
};
use http::{HeaderMap, Request, Response, header::CONTENT_TYPE};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use tokio::sync::watch;
use tonic::{Status, body::Body};
use tower::{BoxError, Layer, Service, ServiceExt};

use super::{
    Access, Denial, Peer,
    methods::{Method, Need, served_methods},
    presented_token,
    target::Target,
    tokens::{Digest, Tokens},
};

/// Before each gRPC message: a byte that says whether it is compressed, and four for its length.
const PREFIX_BYTES: usize = 5;
const HEALTH_REQUEST_BYTES: usize = 1_024;

#[derive(Clone)]
pub struct AccessLayer(Arc<Rules>);

struct Rules {
    access: Access,
    methods: HashMap<String, Method>,
}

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
    S: Service<Request<Body>, Response = Response<Body>, Error = BoxError, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    /// The inner service is asked only once a call is let in, so that strangers take no place under the call limit.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { rules, inner } = self.clone();
        Box::pin(async move {
            let (request, lasting) = match rules.admit(request).await {
                Ok(admitted) => admitted,
                Err(status) => return Ok(status.into_http()),
            };
            let Some(call) = lasting else { return inner.oneshot(request).await };
            let mut revoked = call.until_revoked().boxed();
            tokio::select! {
                response = inner.oneshot(request) => Ok(response?.map(|body| until(revoked, body))),
                status = &mut revoked => Ok(status.into_http()),
            }
        })
    }
}

impl Rules {
    /// Also returns the call, if it must be watched for as long as it lasts.
    async fn admit(&self, mut request: Request<Body>) -> Result<(Request<Body>, Option<Arc<Call>>), Status> {
        let method = self.methods.get(request.uri().path()).copied();
        if method.is_some_and(|method| method.need == Need::Nothing) {
            // Read whole, or a stranger could hold a place by never finishing it.
            let (head, body) = request.into_parts();
            let body = Limited::new(body, HEALTH_REQUEST_BYTES).collect().await;
            let body = body.map_err(|_| Status::internal("the health check is too long, or was cut short"))?;
            return Ok((Request::from_parts(head, Body::new(Full::new(body.to_bytes()))), None));
        }
        // Any web page can make a browser post a form here, with the certificate that it has for the status page.
        if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
            return Err(Status::internal("the content-type is not application/grpc"));
        }
        let peer = request.extensions().get::<Peer>().expect("every connection comes from Access::accept").clone();
        let principal =
            self.access.authenticate(request.headers(), &peer).map_err(|no| self.access.refuse(&peer, no))?;
        request.extensions_mut().insert(principal);
        let Some(tokens) = self.access.tokens.clone() else { return Ok((request, None)) };
        let method = method.ok_or_else(|| Status::unimplemented("this coordinator has no such method"))?;
        let token = presented_token(request.headers())?;
        let call =
            Arc::new(Call { access: self.access.clone(), peer, tokens, token, method, target: Mutex::default() });
        call.check()?;
        Ok((request.map(|body| call.clone().checking_each_message(body)), method.may_last.then_some(call)))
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
    fn checking_each_message(self: Arc<Self>, body: Body) -> Body {
        let messages = stream::try_unfold((self, body, BytesMut::new()), |(call, mut body, mut unread)| async move {
            let Some(message) = next_message(&mut body, &mut unread).await? else { return Ok(None) };
            let target = call.method.fields.read(&message[PREFIX_BYTES..]);
            let target = target.map_err(|error| Status::internal(error.to_string()))?;
            *call.target.lock().expect("a panic ends the process") = Some(target);
            call.check()?;
            Ok::<_, Status>(Some((Frame::data(message), (call, body, unread))))
        });
        Body::new(StreamBody::new(messages))
    }
}

/// With its prefix. The codes are those of tonic's decoder, so these refusals get the same reasons as its own.
async fn next_message(body: &mut Body, unread: &mut BytesMut) -> Result<Option<Bytes>, Status> {
    loop {
        if let Some(&[is_compressed, ref length @ ..]) = unread.first_chunk::<PREFIX_BYTES>() {
            let length = u32::from_be_bytes(*length) as usize;
            if is_compressed != 0 {
                return Err(Status::internal("the message is compressed, and the coordinator takes only plain ones"));
            }
            if length > limits::REQUEST_BYTES {
                return Err(Status::out_of_range("the message is too long"));
            }
            if unread.len() >= PREFIX_BYTES + length {
                return Ok(Some(unread.split_to(PREFIX_BYTES + length).freeze()));
            }
        }
        match body.frame().await.transpose()? {
            Some(frame) => unread.extend_from_slice(&frame.into_data().unwrap_or_default()),
            None if unread.is_empty() => return Ok(None),
            None => return Err(Status::internal("the message was cut short")),
        }
    }
}

/// Passes a reply on, and ends it with the status of `revoked` if that comes first.
fn until(revoked: BoxFuture<'static, Status>, body: Body) -> Body {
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
