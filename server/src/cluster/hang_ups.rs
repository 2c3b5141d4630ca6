//! A forwarded LockDdl ends both when its caller closes it and when the node in between fails. Only the first releases
//! the lock, so that node tells the leader which it was.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use ddlgate_core::limits;
use ddlgate_proto::v1::HangUpRequest;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use tokio::{sync::watch, time::timeout};
use tonic::body::Body;

use super::{Node, links::Link};
use crate::coordinator::HungUp;

/// The number of a forwarded LockDdl.
pub const CALL_HEADER: &str = "ddlgate-call";

/// On the leader: the forwarded `LockDdl` calls whose callers may yet be reported to have hung up.
#[derive(Default)]
pub struct HangUps(Mutex<HashMap<u64, watch::Sender<bool>>>);

impl HangUps {
    pub fn await_one(&self, call: u64) -> HungUp {
        let mut calls = self.calls();
        calls.retain(|_, hung_up| !hung_up.is_closed());
        HungUp(calls.entry(call).or_default().subscribe())
    }

    pub fn tell(&self, call: u64) {
        self.calls().remove(&call).map(|hung_up| hung_up.send_replace(true));
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<u64, watch::Sender<bool>>> {
        self.0.lock().expect("a panic ends the process")
    }
}

/// On the forwarding node: dropping it tells the leader that the caller hung up.
pub struct HangUpNotifier(Option<(Arc<Node>, Link, u64)>);

impl HangUpNotifier {
    pub fn new(node: Arc<Node>, leader: Link, call: u64) -> Self {
        Self(Some((node, leader, call)))
    }

    /// Sends nothing after all, because the call has ended for another reason.
    pub fn disarm(&mut self) {
        self.0 = None;
    }

    /// Ties the notifier to the reply, so that it fires if the caller drops that before its end.
    pub fn attached_to(self, reply: Body) -> Body {
        let frames = stream::unfold((self, reply), async |(mut notifier, mut reply)| {
            let frame = reply.frame().await;
            if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
                notifier.disarm();
            }
            Some((frame?, (notifier, reply)))
        });
        Body::new(StreamBody::new(frames))
    }
}

impl Drop for HangUpNotifier {
    fn drop(&mut self) {
        if let Some((_, mut leader, call)) = self.0.take().filter(|(node, ..)| !node.leadership.borrow().is_stopping) {
            tokio::spawn(
                async move { timeout(limits::LOCK_GRACE, leader.control.hang_up(HangUpRequest { call })).await },
            );
        }
    }
}
