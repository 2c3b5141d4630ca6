//! The schemas that `ddlgate agent binlog` imports, checked with `ddlgate verify`.

use ddlgate_tests::*;

#[tokio::test]
async fn the_tables_that_predate_a_feed_are_imported() {
    let (source, gate) = (MariaDb::new(&[]).await, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, v TEXT); CREATE TABLE d.u (a INT)").await;
    let _producer = gate.producer(&source, "").await;
    source.run("ALTER TABLE d.t ADD c INT").await;
    let verify = format!("verify --feed {FEED} --server {}", source.url("root"));
    assert_contains(&gate.run(&verify), &["2 tables match"]);
}
