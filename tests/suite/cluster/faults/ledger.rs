//! A counter that is raised and read through every node at once. A read that begins after a write was acknowledged must
//! show it, so neither a lost write nor a deposed leader's answer can pass.

use std::{
    collections::BTreeMap,
    fmt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use ddlgate_client::{Client, Dialect, FeedOptions};
use ddlgate_proto::v1::{AdvanceWatermarkRequest, GetStatusRequest};
use ddlgate_tests::*;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::raw::Raw;

#[derive(Default)]
pub struct Ledger {
    /// The highest value that any reply has shown.
    known: AtomicU64,
    replies: AtomicU64,
}

impl Ledger {
    pub async fn keep(&self, addresses: &BTreeMap<u64, String>, is_over: &AtomicBool) {
        let client = Client::new(addresses.values()).unwrap();
        client.create_feed(FEED, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
        // Readers call on their own, since a write that hangs on a deposed leader would keep its reader from asking.
        let call = async |address: &String, writes: bool| {
            let raw = Raw::at(address);
            while !is_over.load(SeqCst) {
                let before = self.known.load(SeqCst);
                let reply = async {
                    let advance =
                        AdvanceWatermarkRequest { feed: FEED.into(), watermark: before + 1, ..Default::default() };
                    let status = GetStatusRequest { feed: FEED.into() };
                    match writes {
                        true => raw
                            .producer()
                            .advance_watermark(advance)
                            .await
                            .map(|reply| reply.get_ref().stable_watermark),
                        false => raw.query().get_status(status).await.map(|reply| reply.get_ref().stable_watermark),
                    }
                };
                if let Ok(Ok(shown)) = timeout(Duration::from_secs(2), reply).await {
                    assert!(shown >= before, "acknowledged_writes_are_durable: {address} shows {shown} after {before}");
                    self.known.fetch_max(shown, SeqCst);
                    self.replies.fetch_add(1, SeqCst);
                }
                sleep(Duration::from_millis(if writes { 40 } else { 10 })).await;
            }
        };
        join_all(addresses.values().flat_map(|address| [call(address, true), call(address, false)])).await;
    }

    pub async fn until_it_grows(&self) {
        let before = self.known.load(SeqCst);
        until("the cluster to take writes", async || self.known.load(SeqCst) > before + 3).await;
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} writes and {} replies of the counter checked", self.known.load(SeqCst), self.replies.load(SeqCst))
    }
}
