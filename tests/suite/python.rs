//! The examples in Python, with stubs that are generated here.

use std::{
    fs::{self, File},
    process::Command,
};

use ddlgate_client::{Dialect, FeedOptions, Statement};
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use tempfile::TempDir;

use crate::copies::judge::{self, Form};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../client/examples/python");

fn stubs() -> TempDir {
    let (stubs, mut with_tools) = (TempDir::new().unwrap(), Command::new(tool("with-python-tools")));
    let generated = with_tools.arg(format!("{EXAMPLE}/generate")).arg(stubs.path()).output().unwrap();
    assert!(generated.status.success(), "{generated:?}");
    stubs
}

/// It runs in the folder of the stubs.
fn spawn(stubs: &TempDir, gate: &Gate, words: &str) -> Process {
    let mut python = Command::new(tool("with-python-tools"));
    let (script, arguments) = words.split_once(' ').unwrap();
    python.args(["python3", &format!("{EXAMPLE}/{script}"), FEED]).args(arguments.split(' ')).current_dir(stubs);
    Process::spawn(python.env("PYTHONPATH", stubs.path()).env("DDLGATE_ENDPOINT", &gate.address))
}

#[tokio::test]
async fn it_prints_each_stable_ddl_once_and_its_successor_fences_it() {
    let (stubs, gate) = (stubs(), Gate::start().await);
    let example = || spawn(&stubs, &gate, "print_ddls.py printer");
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

#[tokio::test]
async fn three_consumers_keep_a_copy_and_settle_a_swap_that_is_in_doubt() {
    let (stubs, mut tailed, target) = (stubs(), Tailed::start(Log::MariaDb).await, MariaDb::new(&[]).await);
    fs::write(stubs.path().join("target"), format!("[client]\nhost=127.0.0.1\nport={}\nuser=root\n", target.port))
        .unwrap();
    let lines = File::create(stubs.path().join("lines")).unwrap();
    let _tail = Process::spawn_into(&mut tailed.tail("queue", "--watermarks"), lines);
    let start =
        |gate: &Gate| [0, 1, 2].map(|name| spawn(&stubs, gate, &format!("apply_lines.py copy {name} lines target")));
    let until_equal = async |tailed: &Tailed, consumers: &mut [Process; 3]| {
        let end = tailed.end().await;
        until("the consumers to catch up", async || {
            assert!(consumers.iter_mut().all(Process::is_running));
            tailed.checkpoint("copy").await == end
        })
        .await;
        judge::compare_servers(&tailed.source, judge::read(&tailed.source, Form::Bytes).await, &target).await.unwrap();
    };

    let mut consumers = start(&tailed.gate);
    let columns =
        "id INT PRIMARY KEY, n DECIMAL(30, 2), bytes BLOB, labels SET('x', 'y'), doc JSON, twice INT AS (id * 2)";
    for name in ["a", "b", "c", "e", "f", "g"] {
        let row = format!("1, 1234567890123456789012.5, '{name}%\\0', 'x,y', 'null', DEFAULT");
        tailed.run(&format!("CREATE TABLE {name} ({columns}); INSERT INTO {name} VALUES ({row})")).await;
    }
    let work = "BEGIN; UPDATE a SET id = 2; DELETE FROM e; UPDATE f SET doc = '[1]'; COMMIT; RENAME TABLE c TO h; \
                ALTER TABLE h ADD at TIMESTAMP(3) DEFAULT NOW(3); UPDATE h SET id = 3; CREATE TABLE c (PRIMARY KEY (id)) \
                SELECT id FROM h";
    tailed.run(work).await;
    until_equal(&tailed, &mut consumers).await;
    assert_eq!(target.value("SELECT COUNT(*) FROM ddlgate.example WHERE position > 0").await, "3");

    // The two tables differ in nothing but their rows.
    for has_run in [true, false] {
        let mut lock = target.connect().await;
        lock.query_drop("BEGIN; SELECT 1 FROM d.a").await.unwrap();
        tailed.run("RENAME TABLE a TO spare, b TO a, spare TO b; UPDATE a SET id = id + 10").await;
        target.until_threads(1, "info LIKE 'RENAME%' AND state LIKE '%metadata lock'").await;
        tailed.gate.server.kill();
        if !has_run {
            target.run(&format!("KILL {}", target.threads("info LIKE 'RENAME%'").await[0])).await;
            until("the swap to be given up", async || target.threads("info LIKE 'RENAME%'").await.is_empty()).await;
        }
        lock.query_drop("COMMIT").await.unwrap();
        until("the swap to end", async || target.threads("info LIKE 'RENAME%'").await.is_empty()).await;
        consumers.iter_mut().for_each(Process::kill);
        tailed.gate.restart().await;
        consumers = start(&tailed.gate);
        until_equal(&tailed, &mut consumers).await;
        let said = String::from_iter(consumers.iter().map(Process::log));
        assert_contains(&said, &[if has_run { "was in doubt, and had run" } else { "was in doubt, and had not run" }]);
    }
}
