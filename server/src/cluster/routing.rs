//! Takes a call to the leader, wherever that is, and holds it through an election.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::{BufMut, Bytes};
use ddlgate_proto::{CALL_ID_HEADER, v1::CheckKeysRequest};
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, request::Parts};
use http_body::Body as _;
use http_body_util::{BodyExt, Full};
use prost::Message;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;

use super::{
    Leadership, Node, NodeId,
    hang_ups::{CALL_HEADER, HangUpNotifier},
    leader_term::LeaderTerm,
};
use crate::{
    access::{CALLER_HEADER, Principal, until},
    admission::PREFIX_BYTES,
    clock::random_number,
    latency::MayHaveWaited,
    refusal::Refusal,
};

const CHECK_KEYS: &str = "/ddlgate.v1.ConsumerService/CheckKeys";
const LOCK_DDL: &str = "/ddlgate.v1.LockService/LockDdl";
/// How long a call is held for a leader to appear, in election timeouts.
const HOLD: u32 = 4;
/// A forwarded CheckKeys that has taken this long counts as one that waits.
const WAITS_AFTER: Duration = Duration::from_millis(20);

fn is_audited(path: &str) -> bool {
    path.starts_with("/ddlgate.v1.RepairService/") || path == "/ddlgate.v1.ProducerService/ReportLostTail"
}

impl Node {
    /// A call whose leader was lost is made again. Those that could not simply be repeated get an id for that.
    pub async fn route(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (mut head, mut body) = request.into_parts();
        if is_audited(head.uri.path()) && head.headers.get(CALL_ID_HEADER).is_none_or(HeaderValue::is_empty) {
            head.headers.insert(CALL_ID_HEADER, random_number().into());
        }
        // The access layer hands on whole messages, and these methods take one.
        let first = match body.frame().await.transpose() {
            Ok(frame) => frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default(),
            Err(status) => return status.into_http(),
        };
        let was_forwarded = head.headers.contains_key(CALLER_HEADER);
        let (began, mut first_failure, mut message) = (Instant::now(), None, first.clone());
        let mut changes = self.leadership.subscribe();
        loop {
            let Leadership { leader_term, heard, since, is_stopping } = changes.borrow_and_update().clone();
            let (reply, has_leader) = match (leader_term, heard) {
                _ if is_stopping => return Status::from(Refusal::Stopping).into_http(),
                (Some(leader_term), _) => (self.answer(&leader_term, &head, message).await, true),
                (None, Some(leader)) if !was_forwarded => (self.forward(leader, &head, message).await, true),
                _ => (None, false),
            };
            if let Some(reply) = reply.filter(|reply| code_of(reply) != Some(Code::Unavailable)) {
                return reply;
            }
            let failed = *first_failure.get_or_insert_with(Instant::now);
            let held_since = if has_leader { failed } else { since.min(failed) };
            // The node that forwarded it holds it, and knows best where to try next.
            if was_forwarded || held_since.elapsed() >= HOLD * self.settings.election_timeout {
                return Status::from(Refusal::NoLeader).into_http();
            }
            let _ = timeout(self.settings.heartbeat() / 4, changes.changed()).await;
            message = with_rest_of_wait(&head, &first, began.elapsed()).unwrap_or_else(|| first.clone());
        }
    }

    async fn answer(&self, leader_term: &LeaderTerm, head: &Parts, message: Bytes) -> Option<Response<Body>> {
        let mut request = Request::from_parts(head.clone(), Body::new(Full::new(message)));
        if let Some(call) = head.headers.get(CALL_HEADER).and_then(|call| call.to_str().ok()?.parse().ok()) {
            request.extensions_mut().insert(self.hang_ups.await_one(call));
        }
        let Ok(reply) = leader_term.routes.clone().oneshot(request).await;
        // A feed that is missing has no log to wait for, but a later leader may have created it.
        if code_of(&reply) == Some(Code::NotFound) {
            leader_term.coordinator.confirm().await.ok()?;
        }
        Some(reply)
    }

    async fn forward(self: &Arc<Self>, leader: NodeId, head: &Parts, message: Bytes) -> Option<Response<Body>> {
        let link = self.links.to(&self.address_of(leader)?).ok()?;
        let mut request = Request::post(head.uri.path()).body(Body::new(Full::new(message))).ok()?;
        *request.headers_mut() = head.headers.clone();
        request.headers_mut().remove(http::header::CONTENT_LENGTH);
        let caller = head.extensions.get::<Principal>().and_then(|caller| caller.to_string().try_into().ok());
        request.headers_mut().insert(CALLER_HEADER, caller.unwrap_or(HeaderValue::from_static("?")));
        let mut notifier = (head.uri.path() == LOCK_DDL).then(|| {
            let call = random_number();
            request.headers_mut().insert(CALL_HEADER, call.into());
            HangUpNotifier::new(self.clone(), link.clone(), call)
        });

        let mut changes = self.leadership.subscribe();
        let mut is_gone = async move {
            let _ = changes.wait_for(|now| now.heard != Some(leader) || now.is_stopping).await;
            Status::from(Refusal::NoLeader)
        }
        .boxed();
        let (mut reply, mut wait_permit) = (pin!(link.forwarded.oneshot(request)), None);
        let mut may_wait = head.uri.path() == CHECK_KEYS;
        let reply = loop {
            tokio::select! {
                biased;
                reply = &mut reply => break reply.ok(),
                _ = &mut is_gone => break None,
                () = sleep(WAITS_AFTER), if may_wait => {
                    (wait_permit, may_wait) = (self.setup.admission.begin_waiting(), false);
                }
            }
        };
        let Some(mut reply) = reply else {
            notifier.iter_mut().for_each(HangUpNotifier::disarm);
            return None;
        };
        if wait_permit.is_some() {
            reply.extensions_mut().insert(MayHaveWaited);
        }
        Some(reply.map(|body| match notifier.filter(|_| !body.is_end_stream()) {
            Some(notifier) => notifier.attached_to(until(is_gone, body)),
            None => until(is_gone, body),
        }))
    }
}

/// Of a refusal, which has its status in the headers.
fn code_of(reply: &Response<Body>) -> Option<Code> {
    reply.headers().get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// `None` unless it is a CheckKeys that waits.
fn with_rest_of_wait(head: &Parts, message: &[u8], waited: Duration) -> Option<Bytes> {
    let bytes = message.get(PREFIX_BYTES..).filter(|_| head.uri.path() == CHECK_KEYS)?;
    let mut request = CheckKeysRequest::decode(bytes).ok()?;
    request.wait = Duration::try_from(request.wait?).ok()?.saturating_sub(waited).try_into().ok();
    let mut message = vec![0];
    message.put_u32(request.encoded_len().try_into().ok()?);
    request.encode(&mut message).ok()?;
    Some(message.into())
}
