//! The harness's broker and Kafka Connect, on which the tests of the agents' topics rely.

use ddlgate_tests::{Broker, Connect, Flavor, MariaDb, until};
use serde_json::Value;

/// The `op` and the new `id` of each change in a topic, sorted.
async fn changes(broker: &Broker, topic: &str) -> Vec<String> {
    let values = broker.records(topic).await.into_iter().filter_map(|record| record.value);
    let payloads = values.map(|value| serde_json::from_str::<Value>(&value).unwrap()["payload"].take());
    let mut changes = Vec::from_iter(payloads.map(|it| format!("{}{}", it["op"].as_str().unwrap(), it["after"]["id"])));
    changes.sort();
    changes
}

#[tokio::test]
#[ignore = "it takes minutes, and tries only the harness"]
async fn debezium_writes_the_rows_of_each_source_and_its_sink_reads_them() {
    let mut broker = Broker::start().await;
    broker.create_topic("notes", 2, &[("retention.ms", "-1")]).await;
    assert_eq!(broker.send("notes", 1, None, Some("old")).await, 0);
    assert_eq!(broker.send("notes", 1, Some("key"), None).await, 1);
    broker.start_again().await;
    broker.delete_records("notes", 1, 1).await;
    let left = Vec::from_iter(broker.records("notes").await.into_iter().map(|it| (it.partition, it.offset, it.key)));
    assert_eq!(left, [(1, 1, Some("key".into()))]);
    assert_eq!(broker.records("missing").await, []);

    let mut connect = Connect::start(&broker).await;
    for (name, flavor) in [("maria", Flavor::MariaDb), ("mysql", Flavor::MySql)] {
        let (server, topic) = (MariaDb::new_as(flavor, &[]).await, format!("{name}.shop.item"));
        server.run("CREATE DATABASE shop; CREATE TABLE shop.item (id INT PRIMARY KEY)").await;
        server.run("INSERT INTO shop.item VALUES (1)").await;
        connect.add_source(name, &server, &[("database.include.list", "shop")]).await;
        server.run("INSERT INTO shop.item VALUES (2)").await;
        until("the rows", async || changes(&broker, &topic).await == ["c2", "r1"]).await;

        let target = MariaDb::new_as(flavor, &[]).await;
        target.run("CREATE DATABASE copy").await;
        connect.add_jdbc_sink("sink", &topic, &target, "copy", &[]).await;
        until("the copy", async || {
            assert_eq!(connect.failure("sink").await, "");
            target.try_rows("SELECT * FROM copy.item").await.is_ok_and(|rows| rows.len() == 2)
        })
        .await;
        connect.remove("sink").await;

        if flavor == Flavor::MySql {
            connect.start_again().await;
        }
        connect.snapshot_again(name).await;
        until("a second snapshot", async || changes(&broker, &topic).await.contains(&"r2".into())).await;
        connect.remove(name).await;
    }
}
