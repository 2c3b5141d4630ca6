//! How long a new producer takes to read a log of 200,000 transactions, from its start until the stable watermark is at
//! the end, beside `mariadb-binlog --read-from-remote-server` on the same log. The two take turns.

use std::{
    process::{Command, Stdio},
    time::Instant,
};

use ddlgate_tests::*;

const TRANSACTIONS: usize = 200_000;
const TRANSACTIONS_PER_DDL: usize = 2_000;
const RUNS: usize = 5;

async fn source_with_a_log() -> MariaDb {
    let source = MariaDb::new(&["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0"]).await;
    source
        .run(&format!(
            "CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, at DATETIME, note VARCHAR(100));
             BEGIN NOT ATOMIC FOR n IN 3 .. {TRANSACTIONS} DO
                 IF n % {TRANSACTIONS_PER_DDL} = 0 THEN EXECUTE IMMEDIATE CONCAT('CREATE TABLE d.t', n, ' (a INT)');
                 ELSE INSERT INTO d.t VALUES (n, NOW(), SHA2(n, 256));
                 END IF;
             END FOR; END"
        ))
        .await;
    assert_eq!(source.end_of_log().await, format!("0-1-{TRANSACTIONS}"));
    source
}

fn time_mariadb_binlog(source: &MariaDb) -> f64 {
    let mut command = Command::new(tool("mariadb-binlog"));
    let flags = "--no-defaults --read-from-remote-server --protocol=tcp --host=127.0.0.1 --user=root --to-last-log";
    command.args(flags.split(' ')).args([&format!("--port={}", source.port), "bin.000001"]).stdout(Stdio::null());
    let began = Instant::now();
    assert!(command.status().unwrap().success());
    began.elapsed().as_secs_f64()
}

/// With its peak memory in MiB.
async fn time_producer(source: &MariaDb, flags: &str) -> (f64, f64) {
    let gate = Gate::start().await;
    let began = Instant::now();
    let producer = gate.producer(source, &format!("--from earliest {flags}")).await;
    gate.until_read(source).await;
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(gate.client.ddls(FEED, 0).await.unwrap().len(), 2 + TRANSACTIONS / TRANSACTIONS_PER_DDL);
    (seconds, producer.peak_mib())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

#[tokio::main]
async fn main() {
    let source = source_with_a_log().await;
    for flags in ["", "--no-import"] {
        let (mut theirs, mut ours, mut peak) = (Vec::new(), Vec::new(), 0.0_f64);
        for _ in 0..RUNS {
            theirs.push(time_mariadb_binlog(&source));
            let (seconds, mib) = time_producer(&source, flags).await;
            ours.push(seconds);
            peak = peak.max(mib);
        }
        let (theirs, ours) = (median(theirs), median(ours));
        println!(
            "agent binlog {flags}: {ours:.2} s in {peak:.0} MiB; mariadb-binlog: {theirs:.2} s; ratio {:.2}",
            ours / theirs
        );
    }
}
