//! The example in Python, with stubs that are generated here.

use std::process::Command;

use ddlgate_client::{Dialect, FeedOptions, Statement};
use ddlgate_tests::*;
use tempfile::TempDir;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../client/examples/python");

#[tokio::test]
async fn it_prints_each_stable_ddl_once_and_its_successor_fences_it() {
    let (stubs, with_tools) = (TempDir::new().unwrap(), || Command::new(tool("with-python-tools")));
    let generated = with_tools().arg(format!("{EXAMPLE}/generate")).arg(stubs.path()).output().unwrap();
    assert!(generated.status.success(), "{generated:?}");

    let gate = Gate::start().await;
    let example = || {
        let mut python = with_tools();
        python.args(["python3", &format!("{EXAMPLE}/print_ddls.py"), FEED, "printer"]);
        Process::spawn(python.env("PYTHONPATH", stubs.path()).env("DDLGATE_ENDPOINT", &gate.address))
    };
    assert_contains(&example().failure().await, &["error: NOT_FOUND"]);

    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    for (position, sql) in [(20, "RENAME TABLE d.a TO d.b"), (10, "CREATE TABLE d.a (id INT)"), (40, "DROP TABLE d.b")]
    {
        producer.register_ddl(position, &Statement::new(sql)).await.unwrap();
    }
    let until_checkpoint = async |position| {
        let is_there = async || gate.status().await.tiers.first().is_some_and(|tier| tier.checkpoint == position);
        until("the example to catch up", is_there).await;
    };
    let first = example();
    producer.advance_watermark(30, "").await.unwrap();
    until_checkpoint(30).await;
    assert_eq!(first.log(), "10: 'CREATE TABLE d.a (id INT)'\n20: 'RENAME TABLE d.a TO d.b'\n");

    let second = example();
    assert_contains(&first.failure().await, &["error: FAILED_PRECONDITION"]);
    producer.advance_watermark(50, "").await.unwrap();
    until_checkpoint(50).await;
    assert_eq!(second.log(), "40: 'DROP TABLE d.b'\n");
}
