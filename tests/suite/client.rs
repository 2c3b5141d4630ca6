//! The client library, against a real coordinator.

use std::time::Duration;

use ddlgate_client::*;
use ddlgate_tests::*;

use crate::raw::{self, TIER};

const NOW: Duration = Duration::ZERO;
/// Longer than any test runs.
const LONG: Duration = Duration::from_secs(3_000);

fn sql(text: &str) -> Statement {
    Statement::new(text).in_database("d")
}

fn rows(table: &str, first: u64, last: u64) -> Rows {
    Rows::new(Table::new("d", table), first, last)
}

fn name() -> ConsumerName {
    ConsumerName::new(FEED, TIER)
}

async fn joined() -> (Gate, Producer, Consumer) {
    let gate = Gate::start().await;
    raw::set_up(&gate).await;
    let (producer, consumer) = (gate.client.join_producer(FEED, "").await, gate.client.join_consumer(&name()).await);
    (gate, producer.unwrap(), consumer.unwrap())
}

async fn only_task(consumer: &mut Consumer) -> Task {
    let [task] = <[Task; 1]>::try_from(consumer.next_tasks(LONG).await.unwrap()).unwrap();
    task
}

#[tokio::test]
async fn the_example_runs() {
    let gate = Gate::start().await;
    let output = program("examples/rename").env("DDLGATE_ENDPOINT", &gate.address).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(printed, "row 10 into cart\nRENAME TABLE cart TO orders\nrow 30 into orders\ncheckpoint 30\n");
}

#[tokio::test]
async fn handles_ride_out_a_restart_of_the_coordinator() {
    let (mut gate, mut producer, mut consumer) = joined().await;
    consumer.check(&[], 10).await.unwrap();
    let waiting = tokio::spawn(async move { (only_task(&mut consumer).await, consumer) });
    gate.server.kill();
    let statement = sql("TRUNCATE t");
    let (registered, ()) = tokio::join!(producer.register_ddl(10, &statement), gate.restart());
    assert_eq!((registered, producer.advance_watermark(10, "ten").await), (Ok(false), Ok(10)));

    let (task, mut consumer) = waiting.await.unwrap();
    assert_eq!(task.action, Action::RunDdl(statement));
    gate.restart().await;
    assert_eq!(consumer.finish(task).await, Ok(10));
    let successor = gate.client.join_producer(FEED, "").await.unwrap();
    assert_eq!((successor.watermark(), successor.resume_token()), (10, "ten"));
    assert_eq!(producer.advance_watermark(20, "").await.unwrap_err().reason(), Some(Reason::Fenced));
}

#[tokio::test]
async fn a_successor_is_handed_all_that_was_pending_and_no_statement_twice_without_a_warning() {
    let (gate, mut producer, mut consumer) = joined().await;
    producer.register_ddl(10, &sql("TRUNCATE t")).await.unwrap();
    producer.advance_watermark(30, "").await.unwrap();
    consumer.check(&[rows("t", 11, 20).into()], 30).await.unwrap();
    let run = Action::RunDdl(sql("TRUNCATE t"));
    assert_eq!(only_task(&mut consumer).await.action, run);
    assert_eq!(only_task(&mut consumer).await.action, Action::InDoubt(run.clone().into()));

    let mut successor = gate.client.join_consumer(&name()).await.unwrap();
    assert_eq!(consumer.next_tasks(NOW).await.unwrap_err().reason(), Some(Reason::Fenced));
    let task = only_task(&mut successor).await;
    assert_eq!((successor.seen_through(), &task.action), (30, &Action::InDoubt(run.into())));
    successor.finish(task).await.unwrap();
    let task = only_task(&mut successor).await;
    assert!(
        matches!(&task.action, Action::ApplyRows { rows: all, schema_version: 10, .. } if *all == rows("t", 11, 20))
    );
    assert_eq!(successor.finish(task).await, Ok(30));
    assert_eq!(successor.next_tasks(NOW).await, Ok(vec![]));
}

#[tokio::test]
async fn each_phase_of_an_alter_and_each_kind_of_file_is_an_action_of_its_own() {
    let (_gate, mut producer, mut consumer) = joined().await;
    let alter = sql("ALTER TABLE t FORCE");
    let expect = async |consumer: &mut Consumer, action| {
        let task = only_task(consumer).await;
        assert_eq!(task.action, action);
        consumer.finish(task).await.unwrap();
    };
    for (start, end) in [(10, Action::FinishAlter(alter.clone())), (30, Action::AbortAlter(alter.clone()))] {
        producer.start_alter(start, &alter, "1").await.unwrap();
        consumer.check(&[Key::AlterStart(start)], start + 10).await.unwrap();
        producer.advance_watermark(start, "").await.unwrap();
        expect(&mut consumer, Action::StartAlter(alter.clone())).await;
        match end {
            Action::FinishAlter(_) => producer.commit_alter(start + 10, start, &alter).await.unwrap(),
            _ => producer.rollback_alter(start + 10, start).await.unwrap(),
        }
        producer.advance_watermark(start + 10, "").await.unwrap();
        expect(&mut consumer, end).await;
    }
    let file = |version| File::new(Table::new("d", "t"), version, 1);
    consumer.check(&[file(0).into()], 0).await.unwrap();
    expect(&mut consumer, Action::ReviewStaleFile(file(0))).await;
    consumer.check(&[file(20).into()], 0).await.unwrap();
    expect(&mut consumer, Action::ApplyFile(file(20))).await;
}

#[tokio::test]
async fn more_keys_than_a_call_takes_are_all_declared_before_the_promise() {
    let (_gate, mut producer, mut consumer) = joined().await;
    producer.advance_watermark(10, "").await.unwrap();
    let keys: Vec<Key> = (0..20_001).map(|n| rows(&format!("t{n}"), 5, 5).into()).collect();
    let decisions = consumer.check(&keys, 10).await.unwrap();
    assert!(decisions.iter().map(|decision| &decision.key).eq(&keys));
    assert!(decisions.iter().all(|decision| decision.verdict == Verdict::Safe));
    assert_eq!(consumer.mark(&keys).await, Ok(10));
}

#[tokio::test]
async fn work_is_found_behind_more_waiting_statements_than_a_reply_holds() {
    let (_gate, mut producer, mut consumer) = joined().await;
    let long = sql(&format!("TRUNCATE t /*{}*/", "x".repeat(1_000_000)));
    for position in 11..=30 {
        producer.register_ddl(position, &long).await.unwrap();
    }
    producer.advance_watermark(50, "").await.unwrap();
    consumer.check(&[rows("u", 40, 40).into()], 5).await.unwrap();
    assert_eq!(consumer.next_tasks(NOW).await, Ok(vec![]));
    consumer.check(&[], 50).await.unwrap();
    assert_eq!(only_task(&mut consumer).await.key, Key::ddl(11));
}

#[tokio::test]
async fn the_watermark_cannot_pass_a_report_that_did_not_get_through() {
    let (mut gate, ..) = joined().await;
    let mut producer =
        gate.client.clone().with_patience(Duration::from_millis(300)).join_producer(FEED, "").await.unwrap();
    gate.server.kill();
    assert!(matches!(producer.register_ddl(10, &sql("TRUNCATE t")).await, Err(Error::Unavailable { .. })));
    gate.restart().await;
    assert_eq!(producer.advance_watermark(10, "").await, Err(Error::Unconfirmed(10)));
    until("the report to get through", async || producer.register_ddl(10, &sql("TRUNCATE t")).await.is_ok()).await;
    until("the watermark to follow", async || producer.advance_watermark(10, "").await == Ok(10)).await;

    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    producer.register_ddl(20, &sql("GRANT ALL ON *.* TO u")).await.unwrap_err();
    producer.register_ddl(30, &Statement::new("TRUNCATE t")).await.unwrap_err();
    assert_eq!(producer.advance_watermark(30, "").await, Err(Error::Unconfirmed(30)));
}

#[tokio::test]
async fn a_dead_endpoint_is_passed_over_and_errors_are_typed() {
    let gate = Gate::start().await;
    let client = Client::new([format!("127.0.0.1:{}", free_port()), format!("http://{}", gate.address)]).unwrap();
    assert_eq!(client.status("none").await.unwrap_err().reason(), Some(Reason::FeedNotFound));
    let Err(Error::Refused { reason: Reason::InvalidField, field, .. }) = client.status("").await else { panic!() };
    assert_eq!(field.as_deref(), Some("feed"));

    for endpoint in ["", "localhost", "ftp://host:1", "host:1/path", "mysql://user:s3cret@host:1"] {
        let error = Client::new([endpoint]).unwrap_err();
        assert!(matches!(error, Error::InvalidEndpoint(_)) && !error.to_string().contains("s3cret"), "{endpoint}");
    }
}

#[tokio::test]
async fn a_session_joins_again_only_after_a_new_incarnation_or_the_end_of_a_hold() {
    let gate = Gate::start().await;
    let (mut producing, mut consuming) = (gate.client.session(FEED), gate.client.session(FEED));
    let (feed, gated) = (FeedOptions::new(Dialect::Mariadb), TierOptions::new(TierMode::Gated));
    // The consumer comes first, and waits for the feed.
    let (tier, _) = tokio::try_join!(consuming.ensure_tier("x", &gated), producing.ensure_feed(&feed)).unwrap();
    assert_eq!(tier.mode(), TierMode::Gated);
    assert_eq!(consuming.ensure_tier("x", &TierOptions::new(TierMode::Replica)).await.unwrap(), tier);
    let mut producer = producing.join_producer("").await.unwrap();
    producer.advance_watermark(50, "").await.unwrap();
    let repair = gate.client.repair(FEED, "test");

    for (event, may_rejoin) in
        [("rewind", true), ("reset", true), ("takeover", false), ("reset", false), ("delete", false)]
    {
        let mut consumer = consuming.join_consumer("x", "").await.unwrap();
        match event {
            "rewind" => {
                consumer.check(&[], 50).await.unwrap();
                repair.rewind(&RewindPoint::new(20)).await.unwrap();
            }
            "reset" => drop(repair.reset_tier("x", Some(20)).await.unwrap()),
            "takeover" => drop(gate.client.join_consumer(&ConsumerName::new(FEED, "x")).await.unwrap()),
            _ => drop(repair.delete_tier("x").await.unwrap()),
        }
        let error = consumer.check(&[], 0).await.unwrap_err();
        assert_eq!(consuming.may_rejoin(&error).await.unwrap(), may_rejoin, "{event}: {error}");
    }
    assert!(producing.may_rejoin(&producer.advance_watermark(60, "").await.unwrap_err()).await.unwrap());

    repair.compact(0).await.unwrap();
    assert_eq!(consuming.ensure_tier("late", &gated).await.unwrap().checkpoint, 20);
}
