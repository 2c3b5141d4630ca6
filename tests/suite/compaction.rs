//! Compaction in a running server.

use ddlgate_client::{ConsumerName, Reason, Statement};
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
