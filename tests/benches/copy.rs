//! How fast `ddlgate agent apply` makes a first copy, beside mydumper with myloader, and drains a backlog, beside a serial
//! and a four-worker native replica. docs/performance.md has the method. A ratio above 1 is in ddlgate's favour.

use std::{
    env, fmt,
    process::{Command, ExitCode},
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use tempfile::TempDir;

const TABLES: [&str; 4] = ["a", "b", "c", "e"];
const COLUMNS: &str = "id BIGINT PRIMARY KEY, customer INT NOT NULL, amount DECIMAL(10,2), placed DATETIME, \
                       email VARCHAR(60), note VARCHAR(100), KEY (customer)";
const ROW: &str = "seq * 7919 % 100000, seq % 500000 / 100, '2031-04-01' + INTERVAL seq SECOND, \
                   CONCAT('customer', seq, '@example.com'), IF(seq % 5, CONCAT('Leave it at door ', seq % 977), NULL)";
const ROOMY: [&str; 2] = ["--innodb-buffer-pool-size=512M", "--innodb-log-file-size=256M"];
/// Each contestant does each work so often, and its median counts.
const TURNS: usize = 3;
/// Debian 12's mydumper hangs now and then, and is then run again.
const DUMP_ENDS_WITHIN: Duration = Duration::from_secs(20);

/// The tables of one run, and what is done to them.
struct Workload {
    columns: String,
    /// The values of all columns but the key, as expressions of `seq`.
    row: String,
    rows_per_table: u64,
    backlogs: Vec<Backlog>,
}

/// Transactions in which an insert, two updates and a delete take turns over the tables.
#[derive(Clone, Copy)]
struct Backlog {
    transactions: u64,
    rows: u64,
    /// The distance between the keys of a transaction's rows.
    step: u64,
    is_synced: bool,
}

impl Workload {
    fn named(name: &str) -> Option<Self> {
        let backlog = |(transactions, rows, step, is_synced)| Backlog { transactions, rows, step, is_synced };
        match name {
            "narrow" => Some(Self {
                columns: COLUMNS.into(),
                row: ROW.into(),
                rows_per_table: 200_000,
                backlogs: [(20_000, 1, 1, true), (200, 1000, 1, true), (40_000, 1, 1, false), (200, 1000, 1, false)]
                    .into_iter()
                    .chain([(160, 1000, 2, false)])
                    .map(backlog)
                    .collect(),
            }),
            "wide" => {
                let twelve = |part: fn(u32) -> String| String::from_iter((0..12).map(part));
                let columns = twelve(|n| format!("n{n} INT NOT NULL, s{n} VARCHAR(40) NOT NULL, "));
                let values = twelve(|n| format!("seq * 31 + {n}, MD5(seq + {n}), "));
                Some(Self {
                    columns: format!("{COLUMNS}, {columns}body TEXT"),
                    row: format!("{ROW}, {values}REPEAT(SHA1(seq), 12)"),
                    rows_per_table: 50_000,
                    backlogs: [(400, 200, 1, true), (400, 200, 1, false)].map(backlog).into(),
                })
            }
            _ => None,
        }
    }

    /// It inserts into the first of the tables and deletes from the last, where earlier backlogs have used so many keys.
    fn sql(&self, backlog: Backlog, [a, b, c, e]: [&str; 4], keys_used: u64) -> String {
        let (Self { row, rows_per_table, .. }, Backlog { rows, step, .. }) = (self, backlog);
        let keys = rows * step;
        let above = |key: &str| format!("id BETWEEN {key} + 1 AND {key} + {keys} AND id % {step} = 0");
        let (next, anywhere) =
            (format!("{keys_used} + i * {keys}"), format!("i * {keys} * 7919 % {}", rows_per_table - keys));
        let (oldest, scattered) = (above(&next), above(&anywhere));
        format!(
            "USE d; BEGIN NOT ATOMIC FOR i IN 0 .. {} DO \
             INSERT INTO {a} SELECT {rows_per_table} + {next} + seq * {step}, {row} FROM seq_1_to_{rows}; \
             UPDATE {b} SET amount = amount + 1 WHERE {scattered}; \
             UPDATE {c} SET customer = customer + 1, note = 'moved' WHERE {scattered}; \
             DELETE FROM {e} WHERE {oldest}; END FOR; END",
            backlog.transactions / 4 - 1
        )
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let apart = if self.step > 1 { " that lie apart" } else { "" };
        let synced = if self.is_synced { "synced" } else { "not synced" };
        write!(f, "{} transactions of {} rows{apart}, {synced}", self.transactions, self.rows)
    }
}

/// One contestant's turn, in seconds.
struct Turn {
    wall: f64,
    /// The CPU time of the target, of the source, and of the programs that ran between them.
    cpu: [f64; 3],
}

impl Turn {
    async fn of(source: &MariaDb, target: &MariaDb, work: impl Future) -> Self {
        let cpu = || [cpu_time(&[target.id()]), cpu_time(&[source.id()]), cpu_time_of_ended_children()];
        let (before, began) = (cpu(), Instant::now());
        work.await;
        let (wall, after) = (began.elapsed().as_secs_f64(), cpu());
        Self { wall, cpu: [0, 1, 2].map(|index| (after[index] - before[index]).as_secs_f64()) }
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { wall, cpu: [target, source, programs] } = self;
        write!(f, "{wall:6.2} s   CPU: target {target:.2} s, source {source:.2} s, programs {programs:.2} s")
    }
}

/// The first contestant is ddlgate.
fn report<const N: usize>(title: &str, names: [&str; N], turns: [Vec<Turn>; N]) {
    let medians = turns.map(|mut turns| {
        turns.sort_by(|one, other| one.wall.total_cmp(&other.wall));
        turns.swap_remove(turns.len() / 2)
    });
    let best = medians[1..].iter().map(|turn| turn.wall).fold(f64::INFINITY, f64::min);
    println!("{title}: ratio {:.2}", best / medians[0].wall);
    names.iter().zip(medians).for_each(|(name, turn)| println!("  {name:22}{turn}"));
}

async fn server(id: u32) -> MariaDb {
    MariaDb::new(&[ROOMY[0], ROOMY[1], &format!("--server-id={id}")]).await
}

/// A server goes on purging after its turn, which would take the cores from the next contestant.
async fn until_idle(servers: &[&MariaDb]) {
    let processes = Vec::from_iter(servers.iter().map(|server| server.id()));
    until("the servers to be idle", async || {
        let before = cpu_time(&processes);
        tokio::time::sleep(Duration::from_millis(300)).await;
        cpu_time(&processes) - before <= Duration::from_millis(20)
    })
    .await;
}

async fn checksum(server: &MariaDb) -> Vec<u64> {
    let rows = server.rows(&format!("CHECKSUM TABLE d.{}", TABLES.join(", d."))).await;
    rows.iter().map(|row| row.get(1).unwrap()).collect()
}

async fn apply(gate: &Gate, tier: usize, source: &MariaDb, target: &MariaDb) -> Turn {
    let (from, to) = (source.url("root"), target.url("root"));
    let flags = format!("agent apply --feed {FEED} --tier copy{tier} --source {from} --target {to} --until-caught-up");
    let mut agent = gate.cli(&format!("{flags} --log warn"));
    let turn = Turn::of(source, target, async { assert!(agent.status().unwrap().success()) }).await;
    assert_eq!(checksum(target).await, checksum(source).await);
    turn
}

async fn dump_and_load(source: &MariaDb, target: &MariaDb, rows_per_file: u64) -> Turn {
    let peer = |name: &str, server: &MariaDb| {
        let mut command = Command::new(tool(name));
        command.args(["--defaults-file=/dev/null", "--user=root", "--host=127.0.0.1", "--threads=4"]);
        command.arg(format!("--port={}", server.port));
        command
    };
    loop {
        let (folder, mut is_loaded) = (TempDir::new().unwrap(), false);
        let turn = Turn::of(source, target, async {
            let flags = ["--database=d", &format!("--rows={rows_per_file}"), "--outputdir"];
            let dump = Process::spawn(peer("mydumper", source).args(flags).arg(folder.path()));
            if tokio::time::timeout(DUMP_ENDS_WITHIN, dump.success()).await.is_ok() {
                // The agent's writes go to the target's binary log too.
                let load =
                    peer("myloader", target).args(["--enable-binlog", "--directory"]).arg(folder.path()).status();
                assert!(load.unwrap().success());
                is_loaded = true;
            }
        })
        .await;
        if is_loaded {
            assert_eq!(checksum(target).await, checksum(source).await);
            return turn;
        }
    }
}

async fn replicate(source: &MariaDb, replica: &MariaDb) -> Turn {
    let catch_up = format!("START SLAVE; DO MASTER_GTID_WAIT('{}')", source.end_of_log().await);
    let turn = Turn::of(source, replica, replica.run(&catch_up)).await;
    replica.run("STOP SLAVE").await;
    turn
}

fn durability(is_synced: bool) -> String {
    format!("SET GLOBAL sync_binlog = {0}, GLOBAL innodb_flush_log_at_trx_commit = {0}", u8::from(is_synced))
}

async fn measure(workload: &Workload) {
    let (gate, source, target, serial, parallel) =
        tokio::join!(Gate::start(), server(1), server(2), server(3), server(4));
    let (servers, Workload { columns, row, rows_per_table, .. }) = ([&source, &target, &serial, &parallel], workload);
    source.run(&format!("{}; CREATE DATABASE d CHARACTER SET utf8mb4", durability(false))).await;
    for table in TABLES {
        let rows = format!("SELECT seq, {row} FROM seq_1_to_{rows_per_table}");
        source.run(&format!("USE d; CREATE TABLE {table} ({columns}); INSERT INTO {table} {rows}")).await;
    }
    source.run("FLUSH BINARY LOGS").await;
    let _producer = gate.producer(&source, "").await;
    gate.until_read(&source).await;

    let mut turns = [Vec::new(), Vec::new()];
    for turn in 1..=TURNS {
        for server in [&target, &serial] {
            server.run("DROP DATABASE IF EXISTS d; DROP DATABASE IF EXISTS ddlgate").await;
        }
        until_idle(&servers).await;
        turns[1].push(dump_and_load(&source, &serial, rows_per_table / 4).await);
        until_idle(&servers).await;
        turns[0].push(apply(&gate, turn, &source, &target).await);
    }
    report("first copy", ["ddlgate", "mydumper and myloader"], turns);
    dump_and_load(&source, &parallel, rows_per_table / 4).await;
    for (replica, workers) in [(&serial, 0), (&parallel, 4)] {
        let position =
            format!("gtid_slave_pos = '{}', GLOBAL slave_parallel_threads = {workers}", source.end_of_log().await);
        replica.run(&format!("RESET MASTER; SET GLOBAL {position}")).await;
        replica.replicate_from(&source).await;
        replica.run("STOP SLAVE").await;
    }

    // The table that grows and the one that shrinks change places after each turn.
    let (mut tables, mut keys_used) = (TABLES, [0, 0]);
    for &backlog in &workload.backlogs {
        for server in [&target, &serial, &parallel] {
            server.run(&durability(backlog.is_synced)).await;
        }
        let mut turns = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..TURNS {
            source.run(&workload.sql(backlog, tables, keys_used[0])).await;
            keys_used = [keys_used[1], keys_used[0] + backlog.transactions / 4 * backlog.rows * backlog.step];
            tables.swap(0, 3);
            gate.until_read(&source).await;
            until_idle(&servers).await;
            turns[0].push(apply(&gate, TURNS, &source, &target).await);
            for (replica, turns) in [&serial, &parallel].into_iter().zip(&mut turns[1..]) {
                until_idle(&servers).await;
                turns.push(replicate(&source, replica).await);
            }
        }
        report(&backlog.to_string(), ["ddlgate", "serial replica", "four workers"], turns);
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let name = env::args().skip(1).find(|word| word != "--bench").unwrap_or("narrow".into());
    let Some(workload) = Workload::named(&name) else {
        eprintln!("error: {name:?} is not known; give narrow or wide");
        return ExitCode::from(2);
    };
    measure(&workload).await;
    ExitCode::SUCCESS
}
