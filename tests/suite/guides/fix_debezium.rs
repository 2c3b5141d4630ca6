use ddlgate_tests::*;

use super::{Guide, assert_copy_follows, source_and_target, until_gives};

#[tokio::test]
async fn a_running_connector_with_default_settings_comes_to_give_a_right_copy() {
    let (mut guide, (source, target), broker) =
        tokio::join!(Guide::open("fix-debezium"), source_and_target(), Broker::start());
    let connect = Connect::start(&broker).await;
    connect.add_source("shop", &source, &[]).await;
    guide.server("db", &source);
    guide.server("copy", &target);
    guide.replace("kafka:9092", &broker.address);
    guide.replace("http://connect:8083", &connect.url);

    guide.sql(&[&source]).await;
    guide.sql(&[&target]).await;
    guide.shell().await;
    guide.gate.until_read(&source).await;
    for _stop_resume_and_agent in 0..3 {
        guide.shell().await;
    }
    until_gives(&target, "SELECT COUNT(*) FROM shop.orders JOIN shop.users ON users.id = user", "2").await;
    assert_contains(&guide.shell().await, &["gated", "2 tables match the source"]);
    assert_copy_follows(&source, &target).await;
}
