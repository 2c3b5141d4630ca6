//! The time from sending an INSERT to reading its line from a pipe: `tail`, beside Debezium's embedded engine, and beside
//! `mariadb-binlog`, which waits for nothing and so is the limit.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::Command,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use ddlgate_tests::{Process, cpu_time, jars, tool};
use mysql_async::{Conn, prelude::Queryable};

use crate::{
    contest::median_by,
    servers::Source,
    workload::{DATABASE, Kinds, Plan, Workload},
};

/// How long each pace is kept up.
const TURN: Duration = Duration::from_secs(5);
const BEGINS_WITHIN: Duration = Duration::from_secs(90);
/// The variants, each with the mean pause between two statements. The busy one is first, so that a JVM is warm.
const PACES: [(&str, Duration); 2] = [("_busy", Duration::from_millis(1)), ("", Duration::from_millis(25))];
/// Each statement has it in its row, followed by a number and a semicolon.
const MARK: &str = "mark:";
const ONE_EMPTY_TABLE: Plan = Plan {
    tables: 1,
    seeded_rows: 0,
    is_wide: false,
    transactions: 0,
    rows: 0,
    kinds: Kinds::Inserts,
    transactions_per_ddl: None,
};

pub async fn compare() -> Vec<(String, f64)> {
    let source = Source::start(&Workload::new(ONE_EMPTY_TABLE).seed()).await;
    // With this, the source syncs as one with default settings does.
    source.server.run("SET GLOBAL innodb_flush_log_at_trx_commit = 1").await;
    let mut writer = Writer { session: source.server.connect().await, written: 0 };
    let mut limit = source.decoded_log();
    limit.arg("--stop-never");

    println!("\nFrom a statement to its line\n{:>45}{:>10}{:>24}", "p50 ms", "p99 ms", "share of a core: own");
    let own = writer.medians("tail", source.cli("tail --tier line"), &source).await;
    let mut ratios = Vec::new();
    for (ratio, name, peer) in [("line_debezium", "Debezium", engine(&source)), ("line_limit", "mariadb-binlog", limit)]
    {
        let peer = writer.medians(name, peer, &source).await;
        let ratio = |index: usize| (format!("{ratio}{}", PACES[index].0), peer[index].div_duration_f64(own[index]));
        ratios.extend((0..PACES.len()).rev().map(ratio));
    }
    ratios
}

fn engine(source: &Source) -> Command {
    let mut java = Command::new(tool("java"));
    java.args(["-XX:+UseSerialGC", "-Xmx512m", "-cp"]).arg(jars("debezium-embedded").join("*"));
    java.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/ratios/Engine.java"));
    java.arg(source.server.port.to_string());
    java
}

struct Writer {
    session: Conn,
    written: u64,
}

impl Writer {
    /// Returns when it was sent.
    async fn insert(&mut self) -> Instant {
        self.written += 1;
        let sql = format!("INSERT INTO {DATABASE}.t0 (id, note) VALUES ({0}, '{MARK}{0};')", self.written);
        let sent = Instant::now();
        self.session.query_drop(sql).await.unwrap();
        sent
    }

    /// Starts a reader, and gives its median at each pace.
    async fn medians(&mut self, name: &str, reader: Command, source: &Source) -> Vec<Duration> {
        let (reader, arrivals) = marks_printed_by(reader);
        let (began, earlier) = (Instant::now(), self.written);
        while !arrivals.try_iter().any(|(mark, _)| mark > earlier) {
            assert!(began.elapsed() < BEGINS_WITHIN, "{name} prints nothing: {}", reader.log());
            self.insert().await;
            thread::sleep(Duration::from_millis(100));
        }
        let mut medians = Vec::new();
        for (_, pause) in PACES {
            let cpu = || [reader.id(), source.producer.id(), source.gate.server.id()].map(|id| cpu_time(&[id]));
            let (first, before, began, mut sent) = (self.written + 1, cpu(), Instant::now(), Vec::new());
            while began.elapsed() < TURN {
                // A fixed pause could keep step with a reader's timer.
                thread::sleep(pause.mul_f64(0.5 + fastrand::f64()));
                sent.push(self.insert().await);
            }
            let shares = [0, 1, 2].map(|index| 100.0 * (cpu()[index] - before[index]).div_duration_f64(TURN));
            let mut times = Vec::new();
            while let Some(sent) = sent.get(times.len()) {
                let (mark, arrived) = arrivals.recv_timeout(BEGINS_WITHIN).expect("a line is missing");
                if mark >= first {
                    assert_eq!(mark, first + times.len() as u64, "a line of {name} is missing or repeated");
                    times.push(arrived - *sent);
                }
            }
            times.sort();
            let (p99, [own, producer, coordinator]) = (times[times.len() * 99 / 100], shares);
            let (rate, median) = (times.len() as u64 / TURN.as_secs(), median_by(times, Duration::as_secs_f64));
            let [p50, p99] = [median, p99].map(|time| time.as_secs_f64() * 1e3);
            println!(
                "  {name:16}{rate:>6} rows/s{p50:>14.2}{p99:>10.2}{own:>23.1}%, producer {producer:.1}%, coordinator \
                 {coordinator:.1}%"
            );
            medians.push(median);
        }
        medians
    }
}

/// Starts a program, and tells when each mark has come out of it.
fn marks_printed_by(mut program: Command) -> (Process, mpsc::Receiver<(u64, Instant)>) {
    let ((lines, output), (sender, arrivals)) = (std::io::pipe().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for line in BufReader::new(lines).lines().map_while(Result::ok) {
            let arrived = Instant::now();
            if let Some((mark, _)) = line.split_once(MARK).and_then(|(_, rest)| rest.split_once(';')) {
                let _ = sender.send((mark.parse().unwrap(), arrived));
            }
        }
    });
    (Process::spawn_into(&mut program, std::os::fd::OwnedFd::from(output).into()), arrivals)
}
