//! `ddlgate agent binlog`, on the logs that a real MySQL writes.

use ddlgate_tests::*;

#[tokio::test]
async fn a_replica_follows_a_primary_through_kill_9() {
    let (mut primary, replica) =
        tokio::join!(MariaDb::new_as(Flavor::MySql, &[]), MariaDb::new_as(Flavor::MySql, &["--server-id=2"]));
    replica.replicate_from(&primary).await;
    primary.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)").await;
    primary.kill();
    primary.start().await;
    primary.run("INSERT INTO d.t VALUES (7)").await;
    replica.until_caught_up_with(&primary).await;
    assert_eq!(replica.value("SELECT id FROM d.t").await, "7");
    assert_eq!(replica.end_of_log().await, format!("{}:1-3", primary.value("SELECT @@server_uuid").await));
}
