//! The coordinator as a gRPC server: waits, overload, stopping, reflection, health and logs.

use std::{
    io::{Read, Write},
    time::Duration,
};

use ddlgate_client::ConsumerName;
use ddlgate_proto::v1::{key::Kind, *};
use ddlgate_tests::*;
use futures_util::{StreamExt, future::join_all, stream};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::task::JoinHandle;
use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::raw::{self, Raw, TIER, check, ddl, refusal, rows};

/// Longer than any test runs, so a call that returns was woken.
const LONG: Duration = Duration::from_secs(3_000);

/// Begins a call, and returns once it waits. Its rows show that, since they are declared as it begins to.
async fn waiting(
    gate: &Gate,
    raw: &Raw,
    mut keys: Vec<Key>,
    seen_through: u64,
) -> JoinHandle<Result<Vec<Decision>, Status>> {
    let name = ConsumerName::new(FEED, TIER);
    let pending = async || gate.client.pending_keys(&name, usize::MAX).await.unwrap().len();
    let before = pending().await;
    keys.push(rows(&format!("far{before}"), 1_000_000));
    let raw = raw.clone();
    let call = tokio::spawn(async move { raw.check(check(keys, seen_through, LONG)).await });
    until("the call to wait", async || pending().await > before).await;
    call
}

#[tokio::test]
async fn a_wait_ends_when_a_key_need_not_wait_and_the_waiter_then_owns_it() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    raw.register(20, "TRUNCATE t").await.unwrap();
    let call = waiting(&gate, &raw, vec![ddl(20)], 20).await;
    raw.advance(19).await;
    raw.advance(20).await;
    assert_eq!(call.await.unwrap().unwrap()[0].verdict(), Verdict::Safe);

    let call = waiting(&gate, &raw, vec![rows("t", 21)], 30).await;
    raw.advance(30).await;
    let mark = MarkAppliedRequest { feed: FEED.into(), tier: TIER.into(), keys: vec![ddl(20)], ..Default::default() };
    raw.consumer().mark_applied(mark).await.unwrap();
    assert_eq!(call.await.unwrap().unwrap()[0].verdict(), Verdict::Safe);
}

#[tokio::test]
async fn a_wait_that_runs_out_gives_its_blockers() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let decisions = raw.check(check(vec![ddl(20)], 20, Duration::from_millis(50))).await.unwrap();
    let [blocker] = &decisions[0].blockers[..] else { panic!("{decisions:?}") };
    assert_eq!((decisions[0].verdict(), blocker.reason()), (Verdict::Wait, BlockerReason::Watermark));
    assert_eq!(blocker.message, "Producer \"default\" must advance its watermark from 0 to 20.");
    assert_eq!(raw.check(check(vec![], 30, LONG)).await.unwrap(), []);
}

#[tokio::test]
async fn grpc_timeout_ends_a_wait_and_a_stream() {
    fn hurried<Message>(message: Message) -> tonic::Request<Message> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(Duration::from_millis(300));
        request
    }
    let gate = Gate::start().await;
    raw::set_up(&gate).await;
    // Unlike tonic's channel, this client does not read the header, so only the server can end the calls.
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let origin = || format!("http://{}", gate.address).parse().unwrap();

    let mut consumer = consumer_service_client::ConsumerServiceClient::with_origin(client.clone(), origin());
    let status = consumer.check_keys(hurried(check(vec![ddl(20)], 20, LONG))).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded, "{status:?}");

    let mut query = query_service_client::QueryServiceClient::with_origin(client, origin());
    let watch = async {
        let request = hurried(WatchRequest { feed: FEED.into(), ..Default::default() });
        let mut states = query.watch(request).await?.into_inner();
        while states.message().await?.is_some() {}
        Ok::<_, Status>(())
    };
    assert_eq!(watch.await.unwrap_err().code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_join_ends_the_old_processs_wait() {
    let gate = Gate::start().await;
    let call = waiting(&gate, &raw::set_up(&gate).await, vec![], 0).await;
    gate.client.join_consumer(&ConsumerName::new(FEED, TIER)).await.unwrap();
    assert_eq!(refusal(call.await.unwrap()), (Code::FailedPrecondition, "FENCED".into()));
}

#[tokio::test]
async fn a_wait_does_not_take_a_replica_back_to_the_position_that_it_began_with() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    gate.run("tier create r --feed main --mode replica");
    let abort = Key { kind: Some(Kind::AlterAbort(AlterKey { start_position: 50 })) };
    let as_replica = |keys, position, wait| CheckKeysRequest { tier: "r".into(), ..check(keys, position, wait) };
    let position = async || gate.status().await.tiers[0].checkpoint;
    let meanwhile = async {
        until("the first report", async || position().await == 10).await;
        raw.check(as_replica(vec![], 20, Duration::ZERO)).await.unwrap();
        raw.advance(50).await;
    };
    let (decisions, ()) = tokio::join!(raw.check(as_replica(vec![abort], 10, LONG)), meanwhile);
    assert_eq!(decisions.unwrap()[0].verdict(), Verdict::UnknownKey);
    assert_eq!(position().await, 20);
}

#[tokio::test]
async fn waits_past_their_cap_are_shed_and_leave_room_for_other_calls() {
    let gate = Gate::start_with(&["--max-waits", "2", "--max-calls", "2"]).await;
    let raw = raw::set_up(&gate).await;
    let calls = [waiting(&gate, &raw, vec![ddl(5)], 0).await, waiting(&gate, &raw, vec![ddl(5)], 0).await];
    let third = async || raw.check(check(vec![ddl(5)], 7, Duration::from_millis(1))).await;
    // The first time it has progress to report, which is never dropped. It is answered without waiting.
    assert_eq!(third().await.unwrap()[0].verdict(), Verdict::Wait);
    assert_eq!(gate.status().await.tiers[0].consumers[0].seen_through, 7);
    assert_eq!(refusal(third().await), (Code::ResourceExhausted, "OVERLOADED".into()));

    // A caller that hangs up frees its place.
    let [gone, kept] = calls;
    gone.abort();
    until("the place to be freed", async || third().await.is_ok()).await;
    raw.advance(5).await;
    assert_eq!(kept.await.unwrap().unwrap()[0].verdict(), Verdict::UnknownKey);
}

#[tokio::test]
async fn calls_past_their_cap_are_shed() {
    let gate = Gate::start_with(&["--max-calls", "2"]).await;
    let raw = raw::set_up(&gate).await;
    // A request whose message never comes stays in progress.
    let unfinished = async || {
        let mut grpc = tonic::client::Grpc::new(raw.0.clone());
        grpc.ready().await.unwrap();
        let (path, codec) = ("/ddlgate.v1.QueryService/GetStatus".parse().unwrap(), tonic_prost::ProstCodec::default());
        let request = tonic::Request::new(stream::pending::<GetStatusRequest>());
        grpc.client_streaming::<_, _, GetStatusResponse, _>(request, path, codec).await
    };
    let mut calls: stream::FuturesUnordered<_> = (0..3).map(|_| unfinished()).collect();
    assert_eq!(refusal(calls.next().await.unwrap()), (Code::ResourceExhausted, "OVERLOADED".into()));
}

#[tokio::test]
async fn sigterm_ends_waits_and_stops_cleanly() {
    let mut gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let call = waiting(&gate, &raw, vec![], 0).await;
    let mut health = HealthClient::new(raw.0.clone()).watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    gate.server.ask_to_stop();
    assert_eq!(refusal(call.await.unwrap()), (Code::Unavailable, "STOPPING".into()));
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert!(gate.server.exit_status().await.success());

    gate.restart().await;
    assert_eq!(gate.client.pending_keys(&ConsumerName::new(FEED, TIER), 9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_peer_that_answers_no_ping_is_dropped() {
    let gate = Gate::start_with(&["--keepalive-seconds", "1"]).await;
    let mut peer = std::net::TcpStream::connect(&gate.address).unwrap();
    // HTTP/2's preface and an empty SETTINGS frame, and then silence.
    peer.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
    peer.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let mut frames = Vec::new();
    peer.read_to_end(&mut frames).unwrap();
    assert!(frames.windows(4).any(|header| header == b"\0\0\x08\x06"), "no PING frame in {frames:?}");
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_services_and_each_is_healthy() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    macro_rules! services {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::{
                server_reflection_client::*, server_reflection_request::*, server_reflection_response::*, *,
            };
            let list = ServerReflectionRequest {
                message_request: Some(MessageRequest::ListServices(String::new())),
                host: String::new(),
            };
            let mut client = ServerReflectionClient::new(raw.0.clone());
            let mut replies = client.server_reflection_info(stream::iter([list])).await.unwrap().into_inner();
            let Some(MessageResponse::ListServicesResponse(list)) =
                replies.message().await.unwrap().unwrap().message_response
            else {
                panic!()
            };
            list.service
                .into_iter()
                .map(|service| service.name)
                .filter(|name| name.starts_with("ddlgate."))
                .collect::<Vec<_>>()
        }};
    }
    let services = services!(v1);
    assert_eq!((services.len(), &services), (11, &services!(v1alpha)));
    let is_serving =
        async |service| HealthClient::new(raw.0.clone()).check(HealthCheckRequest { service }).await.unwrap();
    for reply in join_all(services.into_iter().map(is_serving)).await {
        assert_eq!(reply.get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn logs_can_be_json_and_hold_no_statement() {
    let gate = Gate::start_with(&["--log-format", "json", "--log", "trace"]).await;
    let raw = raw::set_up(&gate).await;
    let refused = raw.register(10, "CREATE USER u IDENTIFIED BY 'hunter2'").await;
    assert!(!format!("{refused:?}").contains("hunter2"));
    assert_eq!(refusal(refused), (Code::InvalidArgument, "NOT_DDL statement.sql".into()));
    raw.register(10, "CREATE TABLE t (a INT) ENGINE=FEDERATED CONNECTION='mysql://u:hunter2@h/d/t'").await.unwrap();

    let log = gate.server.log();
    assert!(!log.contains("hunter2"));
    let whole_lines = log.rsplit_once('\n').unwrap().0.lines();
    let lines: Vec<serde_json::Value> = whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "listening" && line["address"] == *gate.address));
    assert!(lines.iter().any(|line| line["span"]["method"] == "/ddlgate.v1.ProducerService/RegisterDdl"));
}

#[tokio::test]
async fn variables_stand_in_for_flags_and_a_taken_address_is_named() {
    let (gate, folder) = (Gate::start().await, tempfile::TempDir::new().unwrap());
    let mut server = program("ddlgate-server");
    server.env("DDLGATE_LISTEN", &gate.address).env("DDLGATE_DATA_DIR", folder.path());
    assert_contains(&Process::spawn(&mut server).failure().await, &["cannot listen on", &gate.address]);
    assert!(folder.path().join("db").exists());
}
