//! How fast `ddlgate agent storage` loads a million rows into one table, beside the `mariadb` client with the same rows
//! as multi-row INSERTs. The two take turns on one server. Then the agent's peak memory, at ten times the rows.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use ddlgate_tests::{changefeed::*, *};

const ROWS: u64 = 1_000_000;
const TURNS: usize = 3;
const ROWS_PER_TRANSACTION: u64 = 10;
const ROWS_PER_INSERT: u64 = 5_000;
/// TiCDC's default.
const FILE_BYTES: usize = 64 << 20;
const FIRST_TS: u64 = 470_000_000_000_000_000;
const CREATE: &str = "CREATE TABLE d.t (id BIGINT PRIMARY KEY, customer INT NOT NULL, amount DECIMAL(10,2), \
    placed DATETIME, email VARCHAR(60), note VARCHAR(100)) CHARACTER SET utf8mb4";

fn shape() -> Shape {
    let others =
        [("customer", "INT"), ("amount", "DECIMAL"), ("placed", "DATETIME"), ("email", "VARCHAR"), ("note", "VARCHAR")];
    let others = others.map(|(name, kind)| Column::new(name, kind));
    Shape::new("d", "t", [&[Column::key("id", "BIGINT")], &others[..]].concat())
}

fn row(id: u64) -> Row {
    let note = format!("Leave it at door {}, and ring \"twice\"", id % 977);
    vec![
        Value::Integer(id.into()),
        Value::Integer((id * 7919 % 100_000).into()),
        Value::Text(format!("{}.{:02}", id % 5000, id % 100)),
        Value::Text(format!("2031-04-{:02} {:02}:{:02}:00", id % 28 + 1, id % 24, id % 60)),
        Value::Text(format!("customer{id}@example.com")),
        if id.is_multiple_of(5) { Value::Null } else { Value::Text(note) },
    ]
}

fn write_changefeed(options: &Options, rows: u64) -> Directory {
    let (directory, shape, mut file) = (Directory::new(options.clone()), shape(), Vec::new());
    directory.shape_only(&shape, FIRST_TS);
    let transactions = rows / ROWS_PER_TRANSACTION;
    for n in 1..=transactions {
        let ids = (n - 1) * ROWS_PER_TRANSACTION..n * ROWS_PER_TRANSACTION;
        let changes: Vec<_> = ids.map(|id| (FIRST_TS + n, Change::Insert(row(id)))).collect();
        file.extend(options.encode(&shape, &changes, 0));
        if file.len() >= FILE_BYTES || n == transactions {
            directory.data(&format!("d/t/{FIRST_TS}"), None, std::mem::take(&mut file));
        }
    }
    directory.checkpoint(FIRST_TS + transactions + 1);
    directory
}

fn write_inserts(path: &Path) {
    let literal = |value| match value {
        Value::Integer(number) => number.to_string(),
        Value::Text(text) => format!("'{text}'"),
        _ => "NULL".into(),
    };
    let mut file = BufWriter::new(File::create(path).unwrap());
    for first in (0..ROWS).step_by(ROWS_PER_INSERT as usize) {
        let tuple = |id| format!("({})", row(id).into_iter().map(literal).collect::<Vec<_>>().join(","));
        let tuples: Vec<String> = (first..first + ROWS_PER_INSERT).map(tuple).collect();
        writeln!(file, "INSERT INTO d.t VALUES {};", tuples.join(",")).unwrap();
    }
    file.flush().unwrap();
}

/// User and system time, from that field of `/proc/PID/stat` and the next.
fn cpu_seconds(process: &str, field: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(field - 3);
    fields.take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

fn peak_mib(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

struct Load {
    seconds: f64,
    cpu: f64,
    server_cpu: f64,
    peak_mib: f64,
    checksum: u64,
}

impl std::fmt::Display for Load {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { seconds, cpu, server_cpu, peak_mib, .. } = self;
        write!(out, "{seconds:.1} s (CPU {cpu:.1} s, server {server_cpu:.1} s, peak {peak_mib:.0} MiB)")
    }
}

/// Runs a loader against an empty table.
async fn load(server: &MariaDb, loader: &mut Command, rows: u64) -> Load {
    Contents::wipe(&mut server.connect().await).await;
    server.run(&format!("CREATE DATABASE d; {CREATE}")).await;
    let server_process = fs::read_to_string(server.value("SELECT @@pid_file").await).unwrap();
    let cpu = || (cpu_seconds("self", 16), cpu_seconds(server_process.trim(), 14));
    let (before, began, mut peak) = (cpu(), Instant::now(), 0.0);
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut child = loader.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        peak = peak_mib(child.id()).unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let (seconds, after) = (began.elapsed().as_secs_f64(), cpu());
    assert!(child.wait().unwrap().success(), "{}", fs::read_to_string(log.path()).unwrap());
    assert_eq!(server.value("SELECT COUNT(*) FROM d.t").await, rows.to_string());
    let checksum = server.rows("CHECKSUM TABLE d.t").await[0].get(1).unwrap();
    Load { seconds, cpu: after.0 - before.0, server_cpu: after.1 - before.1, peak_mib: peak, checksum }
}

async fn by_agent(server: &MariaDb, directory: &Directory, rows: u64) -> Load {
    let gate = Gate::start().await;
    load(server, directory.agent(&gate, "bench", server).arg("--until-caught-up"), rows).await
}

async fn by_client(server: &MariaDb, inserts: &Path) -> Load {
    let mut client = Command::new(tool("mariadb"));
    client.args(["--no-defaults", "--user=root", "--host=127.0.0.1", &format!("--port={}", server.port)]);
    load(server, client.stdin(File::open(inserts).unwrap()), ROWS).await
}

#[tokio::main]
async fn main() {
    let server = MariaDb::new(&["--skip-log-bin", "--innodb-buffer-pool-size=1G", "--innodb-log-file-size=512M"]).await;
    let inserts = tempfile::NamedTempFile::new().unwrap();
    write_inserts(inserts.path());
    let csv = Options::default();
    for (name, options) in [
        ("CSV", csv.clone()),
        ("CSV without commit-ts", Options { commit_ts: false, ..csv.clone() }),
        ("canal-json", Options { format: Format::Canal(Canal::default()), ..csv.clone() }),
    ] {
        let (directory, mut ratios) = (write_changefeed(&options, ROWS), Vec::new());
        for _ in 0..TURNS {
            let (client, agent) = (by_client(&server, inserts.path()).await, by_agent(&server, &directory, ROWS).await);
            assert_eq!(agent.checksum, client.checksum, "the two loaded different rows");
            println!("{name}: client {client}, agent {agent}");
            ratios.push(client.seconds / agent.seconds);
        }
        ratios.sort_by(f64::total_cmp);
        println!("{name}: the agent's rate is {:.2} of the client's (median of {ratios:.2?})", ratios[TURNS / 2]);
    }
    println!(
        "CSV, ten times the rows: agent {}",
        by_agent(&server, &write_changefeed(&csv, 10 * ROWS), 10 * ROWS).await
    );
}
