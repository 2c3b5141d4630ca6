//! Watches, through the raw API, the client library and the command line.

use std::time::Duration;

use ddlgate_client::{Action, ConsumerName, Reason, Statement, Table, TierState, Watch};
use ddlgate_proto::v1::{watch_response::State, *};
use ddlgate_tests::*;
use tonic::{Code, Status, Streaming, transport::Channel};

use crate::raw::{self, Raw, TIER, refusal};

async fn open(raw: &Raw, tier: &str) -> Result<Streaming<WatchResponse>, Status> {
    Ok(raw.query().watch(WatchRequest { feed: FEED.into(), tier: tier.into() }).await?.into_inner())
}

async fn next(stream: &mut Streaming<WatchResponse>) -> State {
    stream.message().await.unwrap().unwrap().state.unwrap()
}

async fn until_state(watch: &mut Watch<TierState>, is_wanted: impl Fn(&TierState) -> bool) -> TierState {
    loop {
        let state = tokio::time::timeout(Duration::from_secs(90), watch.next()).await.unwrap().unwrap();
        if is_wanted(&state) {
            return TierState::clone(&state);
        }
    }
}

#[tokio::test]
async fn a_watch_sends_what_changed_for_it_and_ends_when_the_server_stops() {
    let mut gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let (mut of_feed, mut of_tier) = (open(&raw, "").await.unwrap(), open(&raw, TIER).await.unwrap());
    assert_eq!(next(&mut of_feed).await, State::Feed(gate.status().await));
    let State::Tier(first) = next(&mut of_tier).await else { panic!() };
    assert_eq!((first.clear_through, first.work_revision), (0, 1));

    raw.advance(10).await;
    let moved = ddlgate_proto::v1::TierState { stable_watermark: 10, clear_through: 10, ..first };
    assert_eq!(next(&mut of_tier).await, State::Tier(moved));
    assert_eq!(next(&mut of_feed).await, State::Feed(gate.status().await));

    gate.server.ask_to_stop();
    for mut stream in [of_feed, of_tier] {
        assert_eq!(refusal(stream.message().await), (Code::Unavailable, "STOPPING".into()));
    }
    assert!(gate.server.exit_status().await.success());
}

#[tokio::test]
async fn watches_have_a_cap_of_their_own_and_take_no_calls_place() {
    let gate = Gate::start_with(&["--max-calls", "1", "--max-waits", "1", "--max-watches", "2"]).await;
    let raw = raw::set_up(&gate).await;
    assert_eq!(refusal(open(&raw, "none").await), (Code::NotFound, "TIER_NOT_FOUND".into()));
    assert_eq!(refusal(open(&raw, &"x".repeat(257)).await), (Code::InvalidArgument, "LIMIT_EXCEEDED tier".into()));
    let (first, _second) = (open(&raw, "").await.unwrap(), open(&raw, TIER).await.unwrap());
    assert_eq!(refusal(open(&raw, "").await), (Code::ResourceExhausted, "OVERLOADED".into()));

    // A consumer that gets no watch still finds its work.
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, TIER)).await.unwrap();
    consumer.check(&[], 10).await.unwrap();
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    assert_eq!(consumer.next_tasks(Duration::from_millis(50)).await, Ok(vec![]));
    let meanwhile = async {
        producer.register_ddl(10, &Statement::new("TRUNCATE d.t")).await.unwrap();
        producer.advance_watermark(10, "").await.unwrap();
    };
    let (tasks, ()) = tokio::join!(consumer.next_tasks(Duration::MAX), meanwhile);
    assert_eq!(tasks.unwrap().len(), 1);

    drop((first, consumer));
    until("the place to be freed", async || open(&raw, "").await.is_ok()).await;
}

#[tokio::test]
async fn a_reader_that_stalls_skips_to_the_latest_state() {
    const STATES: u64 = 150;
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    let small_window =
        Channel::from_shared(format!("http://{}", gate.address)).unwrap().initial_stream_window_size(1_000);
    let mut stalled = open(&Raw(small_window.connect().await.unwrap()), "").await.unwrap();
    let mut attentive = gate.client.watch_feed(FEED);
    for watermark in 1..=STATES {
        let source_position = "x".repeat(60_000);
        let request = AdvanceWatermarkRequest { feed: FEED.into(), watermark, source_position, ..Default::default() };
        raw.producer().advance_watermark(request).await.unwrap();
        while attentive.next().await.unwrap().stable_watermark < watermark {}
    }
    let mut received = 1;
    while !matches!(next(&mut stalled).await, State::Feed(status) if status.stable_watermark == STATES) {
        received += 1;
    }
    assert!(received < 20, "{received} states were kept for it");
}

#[tokio::test]
async fn the_clients_watch_resumes_after_a_restart_and_knows_each_tables_position() {
    let mut gate = Gate::start().await;
    gate.run("feed create main --dialect tidb");
    gate.run("tier create x --feed main");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let mut watch = gate.client.watch_tier(FEED, TIER);
    producer.register_ddl(10, &Statement::new("TRUNCATE d.ΟΔΟΣ")).await.unwrap();
    producer.advance_watermark(15, "").await.unwrap();
    let before = until_state(&mut watch, |state| state.stable_watermark == 15).await;

    gate.restart().await;
    producer.register_ddl(20, &Statement::new("DROP DATABASE e")).await.unwrap();
    producer.advance_watermark(30, "").await.unwrap();
    let after = until_state(&mut watch, |state| state.stable_watermark == 30).await;
    assert!(after.work_revision > before.work_revision);
    let tables = [("D", "ΟΔΟΣ"), ("E", "any"), ("d", "other")].map(|(database, name)| Table::new(database, name));
    assert_eq!(tables.map(|table| after.clear_through(&table)), [10, 20, 30]);

    let mut of_none = gate.client.watch_tier(FEED, "none");
    for _ in 0..2 {
        assert_eq!(of_none.next().await.unwrap_err().reason(), Some(Reason::TierNotFound));
    }
}

#[tokio::test]
async fn an_idle_consumer_makes_no_calls_and_hears_of_an_abort_and_of_its_successor() {
    let gate = Gate::start_with(&["--log", "info,tower_http=debug"]).await;
    raw::set_up(&gate).await;
    gate.run("tier create r --feed main --mode replica");
    let name = ConsumerName::new(FEED, "r");
    let (alter, mut producer) =
        (Statement::new("ALTER TABLE d.t FORCE"), gate.client.join_producer(FEED, "").await.unwrap());
    producer.start_alter(10, &alter, "1").await.unwrap();
    let mut consumer = gate.client.join_consumer(&name).await.unwrap();
    consumer.report_position(10, "").await.unwrap();
    let waiting = tokio::spawn(async move {
        let task = consumer.next_tasks(Duration::MAX).await.unwrap().remove(0);
        let action = task.action.clone();
        consumer.finish(task).await.unwrap();
        (action, consumer.next_tasks(Duration::MAX).await)
    });

    let lists = || {
        gate.server.log().lines().filter(|line| line.contains("ListPendingKeys") && line.contains("started")).count()
    };
    until("the consumer to look again once it has its watch", async || lists() >= 2).await;
    for watermark in 10..30 {
        producer.advance_watermark(watermark, "").await.unwrap();
    }
    assert!(lists() < 10, "only heartbeats may have come");
    producer.report_crash("1", 20).await.unwrap();
    gate.until_owed_by(&[]).await;
    gate.client.join_consumer(&name).await.unwrap();
    let (action, fenced) = waiting.await.unwrap();
    assert_eq!((action, fenced.unwrap_err().reason()), (Action::AbortAlter(alter), Some(Reason::Fenced)));
}

#[tokio::test]
async fn status_watch_prints_each_change_through_a_restart() {
    let mut gate = Gate::start().await;
    raw::set_up(&gate).await;
    let mut as_json = Process::spawn(&mut gate.cli("status --watch --json --feed main"));
    let of_all = Process::spawn(&mut gate.cli("status --watch"));
    as_json.until_logged(r#""stable_watermark":"0""#).await;
    of_all.until_logged("Feed main").await;

    gate.server.kill();
    of_all.until_logged("The coordinator does not answer").await;
    gate.restart().await;
    gate.client.join_producer(FEED, "").await.unwrap().advance_watermark(70, "").await.unwrap();
    gate.run("feed create later --dialect mysql");
    as_json.until_logged(r#""stable_watermark":"70""#).await;
    of_all.until_logged("stable watermark 70").await;
    of_all.until_logged("Feed later").await;
    as_json.ask_to_stop();
    assert!(as_json.exit_status().await.success());
    assert_contains(&Process::spawn(&mut gate.cli("status --watch --feed none")).failure().await, &["FEED_NOT_FOUND"]);
}

#[tokio::test]
async fn a_heartbeat_asks_only_when_there_is_news_and_so_finds_a_successor() {
    let gate = Gate::start_with(&["--log", "info,tower_http=debug"]).await;
    raw::set_up(&gate).await;
    let name = ConsumerName::new(FEED, TIER);
    let mut consumer = gate.client.join_consumer(&name).await.unwrap();
    consumer.until_work().await;
    until("the watch", async || consumer.watch().is_connected()).await;
    for _ in 0..50 {
        consumer.heartbeat().await.unwrap();
    }
    let checks =
        gate.server.log().lines().filter(|line| line.contains("CheckKeys") && line.contains("started")).count();
    assert!((1..10).contains(&checks), "{checks} calls");

    gate.client.join_consumer(&name).await.unwrap();
    consumer.until_work().await;
    assert_eq!(consumer.heartbeat().await.unwrap_err().reason(), Some(Reason::Fenced));
}

#[tokio::test]
async fn a_watch_ends_when_its_tier_or_its_feed_goes() {
    let gate = Gate::start().await;
    let raw = raw::set_up(&gate).await;
    gate.run("tier create y --feed main");
    let end_of = async |mut stream: Streaming<WatchResponse>| loop {
        if let Err(status) = stream.message().await.map(Option::unwrap) {
            break refusal::<()>(Err(status)).1;
        }
    };
    let (of_x, of_y, of_feed) = (open(&raw, TIER).await.unwrap(), open(&raw, "y").await.unwrap(), open(&raw, "").await);
    let of_all = Process::spawn(&mut gate.cli("status --watch"));
    of_all.until_logged("Feed main").await;
    gate.run("tier delete x --feed main --reason test");
    assert_eq!(end_of(of_x).await, "TIER_NOT_FOUND");
    gate.run("feed delete main --reason test");
    assert_eq!([end_of(of_y).await, end_of(of_feed.unwrap()).await], ["FEED_NOT_FOUND"; 2]);
    of_all.until_logged("There are no feeds").await;
}
