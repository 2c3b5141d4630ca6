//! How fast `ddlgate agent apply` drains a Debezium connector's topics, and in how much memory, beside Debezium's JDBC sink.
//! docs/performance.md has the method. A ratio above 1 is in ddlgate's favour.

use std::time::{Duration, Instant};

use ddlgate_tests::*;

const TABLES: [&str; 4] = ["a", "b", "c", "e"];
const COLUMNS: &str = "id BIGINT PRIMARY KEY, customer INT NOT NULL, amount DECIMAL(10,2), placed DATETIME, \
                       email VARCHAR(60), note VARCHAR(100)";
const ROW: &str = "seq * 7919 % 100000, seq % 500000 / 100, '2031-04-01' + INTERVAL seq SECOND, \
                   CONCAT('customer', seq, '@example.com'), IF(seq % 5, CONCAT('Leave it at door ', seq % 977), NULL)";
/// Each table gets so many inserts, half as many updates and a quarter as many deletes, in transactions of a hundred keys.
const KEYS: u64 = 50_000;
const ROOMY: [&str; 2] = ["--innodb-buffer-pool-size=512M", "--innodb-log-file-size=256M"];
const TUNED: [(&str, &str); 4] = [
    ("tasks.max", "2"),
    ("use.reduction.buffer", "true"),
    ("batch.size", "2000"),
    ("consumer.override.max.poll.records", "2000"),
];
/// It is told by the rows, since asking more often would take the target's time.
const LOOK_EVERY: Duration = Duration::from_millis(250);

async fn server(id: u32) -> MariaDb {
    MariaDb::new(&[ROOMY[0], ROOMY[1], &format!("--server-id={id}")]).await
}

/// The sink chooses its own column types, so only values are compared.
async fn sums(server: &MariaDb) -> Option<Vec<String>> {
    let of = |table| format!("SELECT CONCAT_WS(' ', COUNT(*), SUM(id), SUM(customer), SUM(amount)) FROM d.{table}");
    let rows = server.try_rows(&TABLES.map(of).join(" UNION ALL ")).await.ok()?;
    rows.iter().map(|row| row.get(0)).collect()
}

/// From the target's first table to its last row.
async fn time_to_fill(target: &MariaDb, wanted: &Option<Vec<String>>) -> f64 {
    until("the first table", async || !target.rows("SHOW TABLES FROM d").await.is_empty()).await;
    let (began, mut written) = (Instant::now(), (String::new(), Instant::now()));
    loop {
        tokio::time::sleep(LOOK_EVERY / 5).await;
        let end = target.end_of_log().await;
        if end != written.0 {
            written = (end, Instant::now());
        } else if written.1.elapsed() >= 4 * LOOK_EVERY && sums(target).await == *wanted {
            return (written.1 - began).as_secs_f64();
        }
        assert!(written.1.elapsed() < Duration::from_secs(60), "the target has stopped short of the source");
    }
}

#[tokio::main]
async fn main() {
    let (gate, source, own, peers, broker) =
        tokio::join!(Gate::start(), server(1), server(2), server(3), Broker::start());
    let _producer = gate.producer(&source, "").await;
    let mut connect = Connect::start_with(&broker, &[], &[]).await;
    connect.add_source("db", &source, &[]).await;
    source.run("CREATE DATABASE d CHARACTER SET utf8mb4").await;
    let mut statements = String::new();
    for table in TABLES {
        source.run(&format!("CREATE TABLE d.{table} ({COLUMNS})")).await;
        let near = "id BETWEEN i * 7919 % (i + 1) * 100 + 1 AND i * 7919 % (i + 1) * 100 + 100";
        statements += &format!(
            "INSERT INTO {table} SELECT seq, {ROW} FROM (SELECT i * 100 + seq seq FROM seq_1_to_100) numbers; \
             UPDATE {table} SET amount = amount + 1 WHERE {near} AND id % 2 = 0; \
             DELETE FROM {table} WHERE id BETWEEN i * 100 + 1 AND i * 100 + 100 AND id % 4 = 1; "
        );
    }
    source.run(&format!("USE d; BEGIN NOT ATOMIC FOR i IN 0 .. {} DO {statements} END FOR; END", KEYS / 100 - 1)).await;
    source.run("CREATE TABLE d.last (id INT PRIMARY KEY); INSERT INTO d.last VALUES (1)").await;
    while broker.records("db.d.last").await.is_empty() {
        assert_eq!(connect.failure("db").await, "");
        tokio::time::sleep(4 * LOOK_EVERY).await;
    }
    tokio::time::sleep(8 * LOOK_EVERY).await;
    connect.kill();
    let (wanted, changes) = (sums(&source).await, TABLES.len() as u64 * KEYS * 7 / 4);

    own.run("CREATE DATABASE d").await;
    let (topics, target) = (broker.url("db.d.*"), own.url("root"));
    let words = format!("agent apply --feed {FEED} --tier copy --source {topics} --format debezium --target {target}");
    let agent = Process::spawn(&mut gate.cli(&words));
    let own = (time_to_fill(&own, &wanted).await, agent.peak_mib());
    drop(agent);

    peers.run("CREATE DATABASE d").await;
    let worker = [("group.id", "sink")].into_iter().chain([
        ("config.storage.topic", "sink-config"),
        ("offset.storage.topic", "sink-offset"),
        ("status.storage.topic", "sink-status"),
    ]);
    let connect = Connect::start_with(&broker, &Vec::from_iter(worker), &["-Xmx512m", "-XX:+UseSerialGC"]).await;
    let (seconds, ()) =
        tokio::join!(time_to_fill(&peers, &wanted), connect.add_jdbc_sink("sink", r"db\.d\..*", &peers, "d", &TUNED));
    let peer = (seconds, memory_bytes(connect.pid(), "VmHWM").unwrap() as f64 / f64::from(1 << 20));

    for (name, (seconds, mib)) in [("ddlgate", own), ("JDBC sink", peer)] {
        println!("{name:10} {seconds:6.2} s  {:7.0} changes/s  {mib:4.0} MiB", changes as f64 / seconds);
    }
    println!("{changes} changes: ratio {:.2} in time, {:.2} in memory", peer.0 / own.0, peer.1 / own.1);
}
