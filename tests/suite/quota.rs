//! One feed cannot stop another, and the server refuses work before it outgrows its memory.

use std::time::Duration;

use ddlgate_client::*;
use ddlgate_tests::*;
use futures_util::future::try_join_all;

use crate::raw::Raw;

/// Its producer does not wait at the quota.
async fn new_feed(gate: &Gate, feed: &str, tiers: &[&str]) -> Producer {
    let client = gate.client.clone().with_patience(Duration::ZERO);
    client.create_feed(feed, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    for tier in tiers {
        client.create_tier(feed, tier, &TierOptions::new(TierMode::Gated)).await.unwrap();
    }
    client.join_producer(feed, "").await.unwrap()
}

/// Makes a DDL of a kilobyte stable, at the next position.
async fn write(producer: &mut Producer) -> Result<()> {
    let (position, sql) = (producer.watermark() + 1, format!("TRUNCATE d.t /*{}*/", " ".repeat(1_000)));
    producer.register_ddl(position, &Statement::new(sql)).await?;
    producer.advance_watermark(position, "").await.map(drop)
}

async fn until_refused(mut work: impl AsyncFnMut() -> Result<()>) {
    loop {
        if let Err(error) = work().await {
            return assert_eq!(error.reason(), Some(Reason::QuotaReached), "{error}");
        }
    }
}

#[tokio::test]
async fn only_the_feeds_at_fault_are_refused_and_they_go_on_once_their_tier_has_drained() {
    let gate = Gate::start_with(&["--quota", "100KiB"]).await;
    let mut quiet = new_feed(&gate, "quiet", &[]).await;
    write(&mut quiet).await.unwrap();
    let (mut first, mut second) = (new_feed(&gate, FEED, &["lake"]).await, new_feed(&gate, "dev", &["old"]).await);
    until_refused(async || write(&mut first).await).await;
    until_refused(async || write(&mut second).await).await;
    assert_eq!(gate.client.status("quiet").await.unwrap().compacted_through, 0);
    for _ in 0..20 {
        write(&mut quiet).await.unwrap();
    }

    for text in [gate.run("status --feed main"), gate.run("explain --feed main --tier lake"), gate.server.log()] {
        assert_contains(&text, &["refused", "quota", "\"lake\""]);
    }
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "lake")).await.unwrap();
    for position in 1..=first.watermark() {
        consumer.check(&[Key::ddl(position)], position).await.unwrap();
        consumer.mark(&[Key::ddl(position)]).await.unwrap();
    }
    // The history that has come free makes room for the other feed too.
    write(&mut second).await.unwrap();
    write(&mut first).await.unwrap();
    assert!(!gate.status().await.quota_reached);
}

#[tokio::test]
async fn the_oldest_history_goes_before_any_call_is_refused_unless_it_is_to_be_kept_for_ever() {
    let mut gate = Gate::start_with(&["--quota", "100KiB"]).await;
    let mut producer = new_feed(&gate, FEED, &[]).await;
    for _ in 0..300 {
        write(&mut producer).await.unwrap();
    }
    assert!((180..250).contains(&gate.status().await.compacted_through));
    gate.server.until_logged("history that no tier needs goes").await;

    // Now it is far above its quota, and still stops no other feed.
    gate.flags = ["--quota", "20KiB", "--retention", "forever"].map(String::from).into();
    gate.restart().await;
    until("the status to say so", async || gate.status().await.quota_reached).await;
    let mut producer = gate.client.clone().with_patience(Duration::ZERO).join_producer(FEED, "").await.unwrap();
    assert_eq!(write(&mut producer).await.unwrap_err().reason(), Some(Reason::QuotaReached));
    write(&mut new_feed(&gate, "other", &[]).await).await.unwrap();
}

/// With default flags.
async fn in_little_memory() -> Gate {
    let limit = format!("--data={}", 256 << 20);
    Gate::launch(&format!("127.0.0.1:{}", free_port()), &["prlimit", "--core=0", &limit], Vec::new()).await
}

async fn assert_starts_again_and_can_be_emptied(mut gate: Gate) {
    let before = gate.status().await;
    gate.restart().await;
    assert_eq!(gate.status().await.stable_watermark, before.stable_watermark);
    gate.run("feed delete main --reason test");
}

/// `sql` gives the statement for a position. They become stable a `batch` at a time, or else only at the end.
async fn assert_ddls_fit(batch: Option<u64>, sql: impl Fn(u64) -> String) {
    let gate = in_little_memory().await;
    gate.run("feed create main --dialect mariadb");
    gate.run("tier create lake --feed main");
    let (raw, mut last) = (Raw::to(&gate), 0);
    loop {
        let statements = (last + 1..=last + batch.unwrap_or(10)).map(|position| (position, sql(position)));
        let registered = try_join_all(statements.map(async |(at, sql)| raw.register(at, &sql).await)).await;
        last += batch.unwrap_or(10);
        if batch.is_some() || registered.is_err() {
            raw.advance(last).await;
        }
        if registered.is_err() {
            assert_eq!(crate::raw::refusal(registered).1, "QUOTA_REACHED");
            return assert_starts_again_and_can_be_emptied(gate).await;
        }
    }
}

#[tokio::test]
async fn in_little_memory_wide_tables_are_refused_in_time() {
    let create = |table| {
        let columns: Vec<_> = (0..400).map(|column| format!("c{table}_{column} INT")).collect();
        format!("CREATE TABLE d.t{table} ({})", columns.join(","))
    };
    assert_ddls_fit(Some(20), create).await;
    assert_ddls_fit(None, create).await;
}

#[tokio::test]
async fn in_little_memory_many_small_ddls_are_refused_in_time() {
    assert_ddls_fit(Some(200), |table| format!("CREATE TABLE d{table}.t (a INT)")).await;
}

#[tokio::test]
async fn in_little_memory_pending_rows_and_files_are_refused_in_time() {
    let kinds: [fn(Table) -> Key; 2] = [|table| Rows::new(table, 5, 6).into(), |table| File::new(table, 0, 1).into()];
    for key_of in kinds {
        let (gate, mut tables) = (in_little_memory().await, 0..);
        new_feed(&gate, FEED, &["lake"]).await;
        let impatient = gate.client.clone().with_patience(Duration::ZERO);
        let mut consumer = impatient.join_consumer(&ConsumerName::new(FEED, "lake")).await.unwrap();
        until_refused(async || {
            let tables = tables.by_ref().take(1_000).map(|n| Table::new(format!("d{n}"), "t"));
            consumer.check(&tables.map(key_of).collect::<Vec<_>>(), 0).await.map(drop)
        })
        .await;
        assert_starts_again_and_can_be_emptied(gate).await;
    }
}

#[tokio::test]
async fn in_little_memory_feeds_are_refused_in_time() {
    let (gate, options, mut numbers) = (in_little_memory().await, FeedOptions::new(Dialect::Mysql), 0..);
    new_feed(&gate, FEED, &[]).await;
    let client = gate.client.clone().with_patience(Duration::ZERO);
    let create = async |number| client.create_feed(&format!("f{number}"), &options).await;
    until_refused(async || try_join_all(numbers.by_ref().take(100).map(create)).await.map(drop)).await;
    assert_starts_again_and_can_be_emptied(gate).await;
}
