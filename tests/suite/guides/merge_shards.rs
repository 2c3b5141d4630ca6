use ddlgate_tests::*;

use super::{Guide, until_gives};

#[tokio::test]
async fn two_servers_shards_are_merged_and_one_migrates_first() {
    let (mut guide, east, west, target) = tokio::join!(
        Guide::open("merge-shards"),
        MariaDb::new(&[]),
        MariaDb::new(&["--server-id=2"]),
        MariaDb::new(&["--server-id=3"])
    );
    for (host, source, table) in [("east", &east, "shop.orders_1"), ("west", &west, "shop.orders_2")] {
        let create = format!("CREATE DATABASE shop; CREATE TABLE {table} (id INT PRIMARY KEY)");
        source.run(&format!("{create}; INSERT INTO {table} VALUES (1)")).await;
        guide.server(host, source);
    }
    guide.server("copy", &target);
    guide.sql(&[&east, &west]).await;
    guide.sql(&[&target]).await;
    guide.shell().await;
    let shards = "SELECT GROUP_CONCAT(shard ORDER BY shard) FROM merged.orders";
    until_gives(&target, shards, "east/shop.orders_1,west/shop.orders_2").await;
    guide.shell().await;
    guide.sql(&[&east]).await;
    guide.shell().await;

    east.run("UPDATE shop.orders_1 SET paid = 5").await;
    west.run("INSERT INTO shop.orders_2 VALUES (2)").await;
    until_gives(&target, "SELECT CONCAT(COUNT(*), ' ', SUM(paid)) FROM merged.orders", "3 5").await;
}
