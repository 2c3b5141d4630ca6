//! The MariaDB servers of a contest, and MariaDB's own programs.

use std::process::{Command, Stdio};

use ddlgate_tests::{FEED, Gate, MariaDb, Process, tool};
use tempfile::NamedTempFile;

use crate::{contest, workload::Workload};

/// All tables fit in its memory, and stay open.
const ROOMY: [&str; 4] = [
    "--innodb-buffer-pool-size=512M",
    "--innodb-log-file-size=256M",
    "--table-open-cache=16000",
    "--table-definition-cache=4000",
];

/// It keeps a binary log, and syncs no commit.
pub async fn server(id: u32) -> MariaDb {
    let server = MariaDb::new(&[&ROOMY[..], &[&format!("--server-id={id}")]].concat()).await;
    set_synced(&server, false).await;
    server
}

/// Says whether each commit is synced, in InnoDB and in the binary log.
pub async fn set_synced(server: &MariaDb, is_synced: bool) {
    let value = u8::from(is_synced);
    server.run(&format!("SET GLOBAL sync_binlog = {value}, GLOBAL innodb_flush_log_at_trx_commit = {value}")).await;
}

fn program(name: &str, server: &MariaDb) -> Command {
    let mut program = Command::new(tool(name));
    program.args(["--no-defaults", "--user=root", "--host=127.0.0.1", &format!("--port={}", server.port)]);
    program
}

/// The `mariadb` client, which runs this file.
pub fn client(server: &MariaDb, sql: &NamedTempFile) -> Command {
    let mut client = program("mariadb", server);
    client.stdin(sql.reopen().unwrap()).stdout(Stdio::null());
    client
}

pub fn load(server: &MariaDb, sql: &NamedTempFile) {
    contest::run(&mut client(server, sql));
}

/// `mariadb-binlog`, which reads from this file of the log on. It is spared the statements' own text, as ddlgate is.
pub fn mariadb_binlog(server: &MariaDb, file: &str) -> Command {
    let mut reader = program("mariadb-binlog", server);
    reader.args(["--read-from-remote-server", "--skip-annotate-row-events", "--to-last-log", file]);
    reader
}

/// A seeded source, and a feed that begins after the seed.
pub struct Source {
    pub gate: Gate,
    pub server: MariaDb,
    /// The file of the log with which the feed begins.
    first_file: String,
    pub producer: Process,
}

impl Source {
    pub async fn start(seed: &NamedTempFile) -> Self {
        let (gate, server) = tokio::join!(Gate::start(), server(1));
        load(&server, seed);
        server.run("FLUSH BINARY LOGS").await;
        let (first_file, producer) = (server.value("SHOW MASTER STATUS").await, gate.producer(&server, "").await);
        gate.until_read(&server).await;
        Self { gate, server, first_file, producer }
    }

    /// Runs the next backlog, and waits until the producer has read it.
    pub async fn write(&self, workload: &mut Workload) {
        load(&self.server, &workload.backlog());
        self.gate.until_read(&self.server).await;
    }

    /// The ids of its processes, and of these.
    pub fn with(&self, others: &[u32]) -> Vec<u32> {
        [&[self.server.id(), self.gate.server.id(), self.producer.id()], others].concat()
    }

    /// `ddlgate` with these words, and those that name the feed and the source.
    pub fn cli(&self, words: &str) -> Command {
        self.gate.cli(&format!("{words} --feed {FEED} --source {}", self.server.url("root")))
    }

    /// `mariadb-binlog -vv`, which prints the rows of the feed.
    pub fn decoded_log(&self) -> Command {
        let mut reader = mariadb_binlog(&self.server, &self.first_file);
        reader.args(["-vv", "--base64-output=decode-rows"]);
        reader
    }
}
