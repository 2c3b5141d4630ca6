//! How fast `ddlgate agent apply` makes a first copy, beside mydumper with myloader, and drains a backlog, beside a serial
//! and a four-worker native replica. Each has a MariaDB of its own, and they take turns. A ratio above 1 is in ddlgate's
//! favour.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use tempfile::TempDir;

const TABLES: [&str; 4] = ["a", "b", "c", "e"];
const ROWS_PER_TABLE: u64 = 200_000;
const COLUMNS: &str = "id BIGINT PRIMARY KEY, customer INT NOT NULL, amount DECIMAL(10,2), placed DATETIME, \
                       email VARCHAR(60), note VARCHAR(100), KEY (customer)";
const ROW: &str = "seq * 7919 % 100000, seq % 500000 / 100, '2031-04-01' + INTERVAL seq SECOND, \
                   CONCAT('customer', seq, '@example.com'), IF(seq % 5, CONCAT('Leave it at door ', seq % 977), NULL)";
const ROOMY: [&str; 2] = ["--innodb-buffer-pool-size=512M", "--innodb-log-file-size=256M"];
/// Debian 12's mydumper hangs now and then, and is then run again.
const DUMP_ENDS_WITHIN: Duration = Duration::from_secs(20);

async fn server(id: u32) -> MariaDb {
    MariaDb::new(&[ROOMY[0], ROOMY[1], &format!("--server-id={id}")]).await
}

async fn timed(work: impl Future) -> f64 {
    let began = Instant::now();
    work.await;
    began.elapsed().as_secs_f64()
}

async fn checksum(server: &MariaDb) -> Vec<u64> {
    let rows = server.rows(&format!("CHECKSUM TABLE d.{}", TABLES.join(", d."))).await;
    rows.iter().map(|row| row.get(1).unwrap()).collect()
}

async fn apply(gate: &Gate, source: &MariaDb, target: &MariaDb) -> f64 {
    let (from, to) = (source.url("root"), target.url("root"));
    let flags = format!("agent apply --feed {FEED} --tier copy --source {from} --target {to} --until-caught-up");
    gate.until_read(source).await;
    let seconds = timed(async { assert!(gate.cli(&format!("{flags} --log warn")).status().unwrap().success()) }).await;
    assert_eq!(checksum(target).await, checksum(source).await);
    seconds
}

async fn dump_and_load(source: &MariaDb, target: &MariaDb) -> f64 {
    let peer = |name: &str, server: &MariaDb| {
        let mut command = Command::new(tool(name));
        command.args(["--defaults-file=/dev/null", "--user=root", "--host=127.0.0.1", "--threads=4"]);
        command.arg(format!("--port={}", server.port));
        command
    };
    loop {
        let (folder, began) = (TempDir::new().unwrap(), Instant::now());
        let dump = Process::spawn(
            peer("mydumper", source).args(["--database=d", "--rows=50000", "--outputdir"]).arg(folder.path()),
        );
        if tokio::time::timeout(DUMP_ENDS_WITHIN, dump.success()).await.is_ok() {
            // The agent's writes go to the target's binary log too.
            assert!(
                peer("myloader", target)
                    .args(["--enable-binlog", "--directory"])
                    .arg(folder.path())
                    .status()
                    .unwrap()
                    .success()
            );
            let seconds = began.elapsed().as_secs_f64();
            assert_eq!(checksum(target).await, checksum(source).await);
            return seconds;
        }
    }
}

async fn replicate(replica: &MariaDb, source: &MariaDb) -> f64 {
    let end = source.end_of_log().await;
    let seconds = timed(replica.run(&format!("START SLAVE; DO MASTER_GTID_WAIT('{end}')"))).await;
    replica.run("STOP SLAVE").await;
    seconds
}

/// Transactions of so many rows each, in which an insert, two updates and a delete take turns over the tables.
fn backlog(round: u64, transactions: u64, rows: u64) -> String {
    let [a, b, c, e] = TABLES;
    let (span, new, old) = (rows - 1, ROWS_PER_TABLE * (round + 1), ROWS_PER_TABLE / 4 * round);
    let scattered = format!("i * {rows} * 7919 % {}", ROWS_PER_TABLE - rows);
    format!(
        "USE d; BEGIN NOT ATOMIC FOR i IN 0 .. {} DO \
         INSERT INTO {a} SELECT {new} + i * {rows} + seq, {ROW} FROM seq_1_to_{rows}; \
         UPDATE {b} SET amount = amount + 1 WHERE id BETWEEN {scattered} + 1 AND {scattered} + 1 + {span}; \
         UPDATE {c} SET customer = customer + 1, note = 'moved' WHERE id BETWEEN {scattered} + 1 AND {scattered} + 1 + {span}; \
         DELETE FROM {e} WHERE id BETWEEN {old} + i * {rows} + 1 AND {old} + i * {rows} + 1 + {span}; END FOR; END",
        transactions / 4 - 1
    )
}

fn durability(is_synced: bool) -> String {
    format!("SET GLOBAL sync_binlog = {0}, GLOBAL innodb_flush_log_at_trx_commit = {0}", u8::from(is_synced))
}

#[tokio::main]
async fn main() {
    let (gate, source, target, serial, parallel) =
        tokio::join!(Gate::start(), server(1), server(2), server(3), server(4));
    source.run(&format!("{}; CREATE DATABASE d CHARACTER SET utf8mb4", durability(false))).await;
    for table in TABLES {
        let rows = format!("SELECT seq, {ROW} FROM seq_1_to_{ROWS_PER_TABLE}");
        source.run(&format!("USE d; CREATE TABLE {table} ({COLUMNS}); INSERT INTO {table} {rows}")).await;
    }
    source.run("FLUSH BINARY LOGS").await;
    let _producer = gate.producer(&source, "").await;

    let (peer, own) = (dump_and_load(&source, &serial).await, apply(&gate, &source, &target).await);
    println!("first copy: ddlgate {own:.2} s, mydumper and myloader {peer:.2} s, ratio {:.2}", peer / own);
    dump_and_load(&source, &parallel).await;
    for (replica, workers) in [(&serial, 0), (&parallel, 4)] {
        let position =
            format!("gtid_slave_pos = '{}', GLOBAL slave_parallel_threads = {workers}", source.end_of_log().await);
        replica.run(&format!("RESET MASTER; SET GLOBAL {position}")).await;
        replica.replicate_from(&source).await;
        replica.run("STOP SLAVE").await;
    }

    let kinds = [(true, 20_000, 1), (true, 200, 1000), (false, 40_000, 1), (false, 200, 1000)];
    for (round, (is_synced, transactions, rows)) in (0..).zip(kinds) {
        for server in [&target, &serial, &parallel] {
            server.run(&durability(is_synced)).await;
        }
        source.run(&backlog(round, transactions, rows)).await;
        let own = apply(&gate, &source, &target).await;
        let (one, four) = (replicate(&serial, &source).await, replicate(&parallel, &source).await);
        println!(
            "{transactions} transactions of {rows} rows, {}: ddlgate {own:.2} s, serial {one:.2} s, four workers {four:.2} s, ratio {:.2}",
            if is_synced { "synced" } else { "not synced" },
            one.min(four) / own
        );
    }
}
