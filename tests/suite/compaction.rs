//! Compaction and the quota, in a running server.

use std::time::Duration;

use ddlgate_client::{ConsumerName, Key, Reason, Statement};
use ddlgate_tests::*;

#[tokio::test]
async fn history_goes_behind_the_slowest_tier_which_status_names() {
    let mut gate = Gate::start_with(&["--retention", "0s"]).await;
    gate.run("feed create main --dialect mysql");
    gate.run("tier create slow --feed main --mode replica");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    for (position, sql) in [(10, "CREATE TABLE d.t (a INT)"), (20, "ALTER TABLE d.t ADD b INT"), (30, "TRUNCATE d.t")] {
        producer.register_ddl(position, &Statement::new(sql)).await.unwrap();
    }
    producer.advance_watermark(40, "").await.unwrap();
    gate.client.unjoined_consumer(&ConsumerName::new(FEED, "slow")).report_position(25, "").await.unwrap();

    until("compaction", async || gate.status().await.compacted_through == 25).await;
    gate.restart().await;
    assert_contains(&gate.run("status"), &["History is compacted through 25", "pinned by tier slow"]);
    assert_eq!(gate.client.ddls(FEED, 20).await.unwrap_err().reason(), Some(Reason::Compacted));
    assert_eq!(gate.client.kept_ddls(FEED, 20).await.unwrap().len(), 1);
    assert_contains(&gate.run("schema show --feed main d.t"), &["b"]);
}

#[tokio::test]
async fn at_the_quota_a_producer_waits_until_the_tier_has_drained_and_history_is_compacted() {
    let gate = Gate::start_with(&["--quota", "20KiB"]).await;
    gate.run("feed create main --dialect mysql");
    gate.run("tier create lake --feed main");
    let large = Statement::new(format!("ALTER TABLE d.t COMMENT '{}'", "x".repeat(30_000)));
    let mut impatient = gate.client.clone().with_patience(Duration::ZERO).join_producer(FEED, "").await.unwrap();
    impatient.register_ddl(10, &large).await.unwrap();
    impatient.advance_watermark(10, "").await.unwrap();
    assert_eq!(impatient.register_ddl(20, &large).await.unwrap_err().reason(), Some(Reason::QuotaReached));
    let refused = gate.cli("feed create other --dialect mysql").output().unwrap();
    assert_contains(&String::from_utf8_lossy(&refused.stderr), &["QUOTA_REACHED", "ddlgate feed compact"]);

    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let waiting = tokio::spawn(async move { producer.register_ddl(20, &large).await });
    assert_contains(&gate.run("feed compact --feed main --reason full"), &["Nothing to do", "\"lake\" pins the rest"]);
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "lake")).await.unwrap();
    consumer.check(&[Key::ddl(10)], 10).await.unwrap();
    consumer.mark(&[Key::ddl(10)]).await.unwrap();
    assert!(!waiting.is_finished());
    assert_contains(&gate.run("feed compact --feed main --reason full"), &["compacted through 10"]);
    waiting.await.unwrap().unwrap();
}
