//! Three real nodes.

mod failover;
mod faults;
mod members;
mod showing;

use ddlgate_client::{Client, Dialect, FeedOptions, Statement};
use ddlgate_tests::*;

/// Creates the feed if need be, and makes a DDL stable at each position.
async fn write(client: &Client, positions: impl Iterator<Item = u64>, comment_bytes: usize) {
    client.create_feed(FEED, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    client.create_group("g", &[FEED.into()]).await.unwrap();
    let mut producer = client.join_producer(FEED, "").await.unwrap();
    for position in positions {
        let sql = format!("CREATE TABLE d.t{position} (a INT) /*{}*/", " ".repeat(comment_bytes));
        producer.register_ddl(position, &Statement::new(sql)).await.unwrap();
        producer.advance_watermark(position, "").await.unwrap();
    }
}

/// Kills leaders until this node leads, and so shows what it holds itself.
async fn crown(cluster: &mut Cluster, id: u64) {
    loop {
        let leader = cluster.until_whole().await[0];
        if leader == id {
            return;
        }
        // Only the node with the longest log can win, so the third is made to miss a write.
        let third = *cluster.nodes.keys().find(|other| ![id, leader].contains(other)).unwrap();
        cluster.node(third).server.kill();
        cluster.client.join_producer(FEED, "").await.unwrap();
        cluster.node(leader).server.kill();
        cluster.node(third).restart().await;
        cluster.leader().await;
        cluster.node(leader).restart().await;
    }
}

async fn assert_holds_ddls(client: &Client, count: usize) {
    assert_eq!(client.ddls(FEED, 0).await.unwrap().len(), count);
    assert_eq!(client.tables(FEED, "d", 0).await.unwrap().len(), count);
    assert_eq!(client.groups("g", "").await.unwrap().len(), 1);
}
