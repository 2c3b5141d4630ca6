//! At a limit a call works. Past it, or with a malformed field, it is refused by name and changes nothing.

use std::{fmt::Debug, time::Duration};

use ddlgate_core::limits;
use ddlgate_proto::v1::{key::Kind, *};
use ddlgate_tests::*;
use tonic::{Code, Status};

use crate::raw::{self, TIER, check, ddl, refusal, rows};

const NOW: Duration = Duration::ZERO;

#[track_caller]
fn assert_refused(result: Result<impl Debug, Status>, reason_and_field: &str) {
    assert_eq!(refusal(result), (Code::InvalidArgument, reason_and_field.into()));
}

fn statement_of(bytes: usize) -> String {
    format!("TRUNCATE t /*{}*/", "x".repeat(bytes - "TRUNCATE t /**/".len()))
}

#[tokio::test]
async fn limits_are_exact_for_statements() {
    let mut gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let nested =
        |levels: usize| format!("CREATE TABLE t (a INT CHECK {}1{})", "(".repeat(levels - 1), ")".repeat(levels - 1));
    let named = |bytes: usize| format!("DROP TABLE {}", "n".repeat(bytes));
    let cases: [(&dyn Fn(usize) -> String, usize); 3] =
        [(&statement_of, limits::STATEMENT_BYTES), (&nested, limits::NESTING_LEVELS), (&named, limits::NAME_BYTES)];
    for (position, (sql, limit)) in (1..).zip(cases) {
        assert_refused(raw.register(position, &sql(limit + 1)).await, "LIMIT_EXCEEDED statement.sql");
        assert!(!raw.register(position, &sql(limit)).await.unwrap().already_registered);
    }
    assert_refused(raw.register(9, &statement_of(limits::REQUEST_BYTES)).await, "LIMIT_EXCEEDED the request");

    raw.advance(3).await;
    gate.restart().await;
    let ddls = gate.client.ddls(FEED, 0).await.unwrap();
    assert!(ddls.len() == 3 && ddls[0].statement.as_ref().unwrap().sql == statement_of(limits::STATEMENT_BYTES));

    let raw = raw::set_up(&gate).await;
    let fitting = limits::REPLY_STATEMENT_BYTES / limits::STATEMENT_BYTES - 1;
    assert_refused(raw.check(check(vec![ddl(1); fitting + 1], 3, NOW)).await, "LIMIT_EXCEEDED keys");
    assert_eq!(gate.status().await.tiers[0].consumers[0].seen_through, 0);
    assert_eq!(raw.check(check(vec![ddl(1); fitting], 3, NOW)).await.unwrap().len(), fitting);
}

#[tokio::test]
async fn limits_are_exact_for_keys() {
    let mut gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let longest_key = |n: usize| {
        let name = format!("{n:0width$}", width = limits::NAME_BYTES);
        let table = Some(TableName { database: name.clone(), name: name.clone() });
        Key { kind: Some(Kind::Rows(RowsKey { table, first_position: 1, last_position: u64::MAX, lane: name })) }
    };
    let keys = |count| (0..count).map(longest_key).collect::<Vec<_>>();
    assert_refused(raw.check(check(keys(limits::KEYS_PER_CALL + 1), 0, NOW)).await, "LIMIT_EXCEEDED keys");
    let too_long = vec![rows("t", 1), rows(&"t".repeat(limits::NAME_BYTES + 1), 1)];
    assert_refused(raw.check(check(too_long, 0, NOW)).await, "LIMIT_EXCEEDED keys[1].rows.table.name");
    assert_refused(raw.check(check(vec![], 0, limits::WAIT + Duration::from_nanos(1))).await, "LIMIT_EXCEEDED wait");
    raw.check(check(vec![], 0, limits::WAIT)).await.unwrap();
    raw.check(check(keys(limits::KEYS_PER_CALL), 0, NOW)).await.unwrap();

    // That was a staged commit. Its keys come back in pages that a client with gRPC's default 4 MiB can take.
    gate.restart().await;
    let raw = raw::set_up(&gate).await;
    let mut request =
        ListPendingKeysRequest { feed: FEED.into(), tier: TIER.into(), page_size: i32::MAX, ..Default::default() };
    let mut listed = Vec::new();
    while listed.is_empty() || !request.page_token.is_empty() {
        let page = raw.query().list_pending_keys(request.clone()).await.unwrap().into_inner();
        listed.extend(page.keys);
        request.page_token = page.next_page_token;
    }
    // They are all at one position, where their order means nothing.
    listed.sort_by_cached_key(prost::Message::encode_to_vec);
    assert!(listed == keys(limits::KEYS_PER_CALL));

    // So do the most keys with ordinary names, although each has two blockers.
    let ordinary = (0..limits::KEYS_PER_CALL).map(|n| rows(&format!("orders_{n}"), 464_822_157_439_664_147)).collect();
    let decisions = raw.consumer().check_keys(check(ordinary, 0, NOW)).await.unwrap().into_inner().decisions;
    assert!(decisions.iter().all(|decision| decision.blockers.len() == 2));
}

#[tokio::test]
async fn limits_are_exact_for_feeds_tiers_and_agents() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let create = async |name_bytes, producer_count| {
        let producers = (0..producer_count).map(|n: usize| n.to_string()).collect();
        let request = CreateFeedRequest { feed: "f".repeat(name_bytes), dialect: 1, producers, ..Default::default() };
        raw.admin().create_feed(request).await
    };
    assert_refused(create(limits::NAME_BYTES + 1, 1).await, "LIMIT_EXCEEDED feed");
    assert_refused(create(limits::NAME_BYTES, limits::AGENTS + 1).await, "LIMIT_EXCEEDED producers");
    create(limits::NAME_BYTES, limits::AGENTS).await.unwrap();
    assert_eq!(gate.client.feeds().await.unwrap().len(), 2);

    let tier = async |n: usize| {
        let request = CreateTierRequest { feed: FEED.into(), tier: n.to_string(), mode: 1, ..Default::default() };
        raw.admin().create_tier(request).await
    };
    for n in 1..limits::TIERS {
        tier(n).await.unwrap();
    }
    assert_refused(tier(0).await, "LIMIT_EXCEEDED tier");
    tier(1).await.unwrap();

    let crash = async |n: usize| {
        let request = ReportCrashRequest { feed: FEED.into(), origin_server: "1".into(), last_position: n as u64 };
        raw.producer().report_crash(request).await
    };
    for n in 1..=limits::DEFERRED_CRASHES {
        crash(n).await.unwrap();
    }
    assert_refused(crash(limits::DEFERRED_CRASHES + 1).await, "LIMIT_EXCEEDED last_position");
    assert_eq!(gate.status().await.deferred_crashes.len(), limits::DEFERRED_CRASHES);

    let advance = async |bytes| {
        let request =
            AdvanceWatermarkRequest { feed: FEED.into(), resume_token: "t".repeat(bytes), ..Default::default() };
        raw.producer().advance_watermark(request).await
    };
    assert_refused(advance(limits::BOOKMARK_BYTES + 1).await, "LIMIT_EXCEEDED resume_token");
    advance(limits::BOOKMARK_BYTES).await.unwrap();
}

#[tokio::test]
async fn malformed_fields_are_named() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let feed = || FEED.to_owned();
    let before = gate.status().await;

    assert_refused(raw.query().get_status(GetStatusRequest::default()).await, "INVALID_FIELD feed");
    assert_refused(
        raw.admin().create_feed(CreateFeedRequest { feed: "f".into(), dialect: 9, ..Default::default() }).await,
        "INVALID_FIELD dialect",
    );
    assert_refused(
        raw.admin().create_tier(CreateTierRequest { feed: feed(), tier: "t".into(), ..Default::default() }).await,
        "INVALID_FIELD mode",
    );

    let register = async |statement| {
        raw.producer()
            .register_ddl(RegisterDdlRequest { feed: feed(), position: 1, statement, ..Default::default() })
            .await
    };
    let execute_time = Some(prost_types::Timestamp { seconds: 0, nanos: -1 });
    assert_refused(register(None).await, "INVALID_FIELD statement");
    assert_refused(register(Some(Statement::default())).await, "INVALID_FIELD statement.sql");
    assert_refused(
        register(Some(Statement { execute_time, ..Default::default() })).await,
        "INVALID_FIELD statement.execute_time",
    );

    let no_table = Key { kind: Some(Kind::File(FileKey::default())) };
    assert_refused(raw.check(check(vec![rows("t", 1), Key::default()], 5, NOW)).await, "INVALID_FIELD keys[1]");
    assert_refused(raw.check(check(vec![no_table], 5, NOW)).await, "INVALID_FIELD keys[0].file.table.database");
    let wait = Some(prost_types::Duration { seconds: -1, nanos: 0 });
    assert_refused(raw.check(CheckKeysRequest { wait, ..check(vec![], 5, NOW) }).await, "INVALID_FIELD wait");

    let list = async |page_size, page_token: &str| {
        raw.query()
            .list_alters(ListAltersRequest {
                feed: feed(),
                page_size,
                page_token: page_token.into(),
                ..Default::default()
            })
            .await
    };
    gate.run("feed create other --dialect tidb");
    let feeds =
        raw.query().list_feeds(ListFeedsRequest { page_size: 1, ..Default::default() }).await.unwrap().into_inner();
    assert_refused(list(-1, "").await, "INVALID_FIELD page_size");
    assert_refused(list(0, "no token").await, "INVALID_FIELD page_token");
    assert_refused(list(0, &feeds.next_page_token).await, "INVALID_FIELD page_token");
    let rest =
        raw.query().list_feeds(ListFeedsRequest { page_size: 1, page_token: feeds.next_page_token }).await.unwrap();
    assert_eq!(rest.into_inner(), ListFeedsResponse { feeds: vec!["other".into()], next_page_token: String::new() });

    // Bytes where the API has a string: the decoder itself refuses this one.
    let mut grpc = tonic::client::Grpc::new(raw.0.clone());
    grpc.ready().await.unwrap();
    let (path, codec) = ("/ddlgate.v1.QueryService/GetStatus".parse().unwrap(), tonic_prost::ProstCodec::default());
    let not_utf8 = grpc.unary::<_, GetStatusResponse, _>(tonic::Request::new(vec![0xFF_u8]), path, codec).await;
    assert_contains(not_utf8.as_ref().unwrap_err().message(), &["GetStatusRequest.feed"]);
    assert_refused(not_utf8, "INVALID_FIELD");

    assert_eq!(GetStatusResponse { stored_bytes: before.stored_bytes, ..gate.status().await }, before);
}
