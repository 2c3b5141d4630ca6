//! Whatever callers do, memory stays bounded, what is too much is `OVERLOADED`, and a quiet feed is still served.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use ddlgate_client::{Client, ConsumerName, Dialect, FeedOptions};
use ddlgate_core::limits;
use ddlgate_proto::v1::*;
use ddlgate_tests::*;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tonic::{Code, transport::Channel};

use crate::raw::{self, Raw, TIER, check, ddl, refusal, rows};

/// Each test offers several times as much.
const MOST_MIB: f64 = 1_024.0;
const CONNECTIONS: usize = 1_000;
const LONG_POLLS: usize = 10_000;
const LONG: Duration = Duration::from_secs(3_000);

/// Writes to a feed of its own, with no retries.
struct QuietFeed(ddlgate_client::Producer);

impl QuietFeed {
    async fn new(gate: &Gate) -> Self {
        let client = Client::new([&gate.address]).unwrap().with_patience(Duration::ZERO);
        client.create_feed("quiet", &FeedOptions::new(Dialect::Mysql)).await.unwrap();
        Self(client.join_producer("quiet", "").await.unwrap())
    }

    async fn assert_is_served(&mut self) {
        let next = self.0.watermark() + 1;
        self.0
            .register_ddl(next, &ddlgate_client::Statement::new("TRUNCATE d.t"))
            .await
            .expect("limits_spare_a_quiet_feed");
        assert_eq!(self.0.advance_watermark(next, "").await.expect("limits_spare_a_quiet_feed"), next);
    }
}

fn assert_bounded(gate: &Gate) {
    println!("peak memory: {:.0} MiB", gate.server.peak_mib());
    assert!(gate.server.peak_mib() < MOST_MIB, "limits_bound_memory");
}

fn large_statement() -> String {
    format!("TRUNCATE t /*{}*/", "x".repeat(limits::STATEMENT_BYTES - 100))
}

#[tokio::test]
async fn limits_bound_memory_with_a_thousand_connections_and_ten_thousand_long_polls() {
    shell(&format!("prlimit --pid {} --nofile=$(ulimit -Hn)", std::process::id()));
    let gate = Gate::start_with(&["--max-waits", &LONG_POLLS.to_string()]).await;
    let (raw, mut quiet, mut polls) = (raw::set_up(&gate).await, QuietFeed::new(&gate).await, JoinSet::new());
    let connections: Vec<Raw> = (0..CONNECTIONS).map(|_| Raw::to(&gate)).collect();
    let name = ConsumerName::new(FEED, TIER);
    while polls.len() < LONG_POLLS {
        for connection in &connections {
            let (connection, key) = (connection.clone(), rows(&format!("t{}", polls.len()), 5));
            polls.spawn(async move { connection.check(check(vec![key], 0, LONG)).await });
        }
        let is_declared = async || gate.client.pending_keys(&name, usize::MAX).await.unwrap().len() == polls.len();
        until("the polls to wait", is_declared).await;
        quiet.assert_is_served().await;
    }
    until("one more to be shed", async || {
        let one_more = raw.check(check(vec![rows("t0", 5)], 0, Duration::from_millis(1))).await;
        one_more.is_err() && refusal(one_more) == (Code::ResourceExhausted, "OVERLOADED".into())
    })
    .await;

    raw.check(check(vec![], 5, Duration::ZERO)).await.unwrap();
    raw.advance(5).await;
    quiet.assert_is_served().await;
    assert!(polls.join_all().await.into_iter().all(|poll| poll.unwrap()[0].verdict() == Verdict::Safe));
    assert_bounded(&gate);
}

#[tokio::test]
async fn limits_bound_memory_with_readers_that_never_read() {
    let gate = Gate::start().await;
    let (raw, mut quiet) = (raw::set_up(&gate).await, QuietFeed::new(&gate).await);
    raw.register(1, &large_statement()).await.unwrap();
    raw.advance(1).await;
    let mut unread = Vec::new();
    for _ in 0..6 {
        let endpoint = Channel::from_shared(format!("http://{}", gate.address)).unwrap();
        let stalled = Raw(endpoint.initial_stream_window_size(1_024).connect_lazy());
        // A stream's headers are taken, and its messages never are.
        for _ in 0..60 {
            let mut grpc = tonic::client::Grpc::new(stalled.0.clone());
            let request = tonic::Request::new(check(vec![ddl(1); 10], 0, Duration::ZERO));
            let path = "/ddlgate.v1.ConsumerService/CheckKeys".parse().unwrap();
            grpc.ready().await.unwrap();
            unread.push(
                grpc.server_streaming::<_, CheckKeysResponse, _>(request, path, tonic_prost::ProstCodec::default())
                    .await,
            );
        }
        quiet.assert_is_served().await;
        assert_eq!(raw.check(check(vec![ddl(1); 10], 0, Duration::ZERO)).await.unwrap().len(), 10);
    }
    assert_contains(&gate.server.log(), &["closing a connection that does not read its replies"]);
    assert_bounded(&gate);
}

#[tokio::test]
async fn limits_spare_a_quiet_feed_beside_a_producer_that_floods() {
    let gate = Gate::start_with(&["--quota", "64MiB"]).await;
    raw::set_up(&gate).await;
    let (mut quiet, shed, statement) = (QuietFeed::new(&gate).await, Cell::new(0), large_statement());
    let connections: Vec<Raw> = (0..20).map(|_| Raw::to(&gate)).collect();
    let is_over = Cell::new(false);
    // The same few positions, so that it is the load that is shed and not the quota that stops it.
    let flood = async |caller: usize| {
        for _ in 0..4 {
            if let Err(status) = connections[caller % 20].register(caller as u64 % 50 + 1, &statement).await {
                assert_eq!(refusal::<()>(Err(status)), (Code::ResourceExhausted, "OVERLOADED".into()));
                shed.update(|count| count + 1);
            }
        }
    };
    let floods = async {
        join_all((0..800).map(flood)).await;
        is_over.set(true);
    };
    let meanwhile = async {
        while !is_over.get() {
            quiet.assert_is_served().await;
        }
    };
    tokio::join!(floods, meanwhile);
    assert!(shed.get() > 0);
    assert_bounded(&gate);
}

#[tokio::test]
async fn limits_spare_a_quiet_feed_when_calls_pile_up_on_another() {
    let gate = Gate::start_with(&["--max-calls", "16"]).await;
    let (raw, mut quiet) = (raw::set_up(&gate).await, QuietFeed::new(&gate).await);
    let (position, shed) = (Cell::new(0), RefCell::new(Vec::new()));
    let call = async |tables: usize| {
        let keys = (0..tables).map(|n| rows(&n.to_string(), position.get())).collect();
        let answer = raw.check(check(keys, 0, Duration::ZERO)).await;
        shed.borrow_mut().extend(answer.err().map(|status| status.message().to_owned()));
    };
    // While one long command has the feed's lock, the short calls of 14 callers queue behind it.
    until("a call to be shed", async || {
        position.update(|last| last + 2);
        let is_over = Cell::new(false);
        let long = async {
            call(10_000).await;
            is_over.set(true);
        };
        let short = async |_| {
            while !is_over.get() {
                call(1).await;
            }
        };
        let meanwhile = async {
            while !is_over.get() {
                quiet.assert_is_served().await;
            }
        };
        tokio::join!(long, join_all((0..14).map(short)), meanwhile);
        !shed.borrow().is_empty()
    })
    .await;
    assert!(shed.borrow().iter().all(|message| message.contains("this feed has its share")), "{shed:?}");
}

#[tokio::test]
async fn limits_refuse_a_request_that_would_swell_as_it_is_decoded() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let refused = async |fields: usize| {
        // The feed, the tier and the wait are three.
        refusal(raw.check(check(vec![Key::default(); fields - 3], 0, Duration::ZERO)).await).1
    };
    assert_eq!(refused(limits::REQUEST_FIELDS).await, "LIMIT_EXCEEDED keys");
    assert_eq!(refused(limits::REQUEST_FIELDS + 1).await, "LIMIT_EXCEEDED the request");
}

#[tokio::test]
async fn health_is_answered_while_other_calls_are_shed() {
    let gate = Gate::start_with(&["--max-calls", "2"]).await;
    let (raw, mut unfinished) = (Raw::to(&gate), JoinSet::new());
    let impatient = gate.client.clone().with_patience(Duration::ZERO);
    until("calls to be shed", async || {
        // Its request never arrives.
        let mut client = tonic::client::Grpc::new(raw.0.clone());
        unfinished.spawn(async move {
            client.ready().await.unwrap();
            let request = tonic::Request::new(futures_util::stream::pending::<ListFeedsRequest>());
            let codec = tonic_prost::ProstCodec::<_, ListFeedsResponse>::default();
            client.client_streaming(request, "/ddlgate.v1.QueryService/ListFeeds".parse().unwrap(), codec).await
        });
        impatient.feeds().await.is_err_and(|error| error.to_string().contains("overloaded"))
    })
    .await;
    let mut probe = program("ddlgate-server");
    assert!(Process::spawn(probe.args(["--listen", &gate.address, "health"])).exit_status().await.success());
}
