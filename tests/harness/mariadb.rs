use std::{fs, path::PathBuf, process::Command};

use mysql_async::{Conn, OptsBuilder, Row, prelude::Queryable};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::{Flavor, PASSWORD, Process, flavor::copy_data, free_port, least_grants, process::launched, until};

/// The server only heeds `--user` when it is started as root, which it otherwise refuses.
const AS_WHOEVER_RUNS_US: &str = "--user=root";

/// A MariaDB server, or with [`Flavor::MySql`] a MySQL with GTIDs.
pub struct MariaDb {
    pub name: char,
    pub port: u16,
    /// The `TZ` of its next start.
    pub time_zone: String,
    /// Of its next start.
    pub flags: Vec<String>,
    /// Of its next start: a command that runs the server's, and keeps its process id.
    pub launcher: Vec<String>,
    process: Option<Process>,
    folder: TempDir,
    pub flavor: Flavor,
}

impl MariaDb {
    /// A server with a new data directory, not yet started. It is called A, and its server id is 1.
    pub fn install(flags: &[&str]) -> Self {
        Self::install_as(Flavor::MariaDb, flags)
    }

    pub fn install_as(flavor: Flavor, flags: &[&str]) -> Self {
        let server = Self::named('A', flavor, flags.iter().map(|&flag| flag.into()).collect());
        flavor.install(&server.data_dir(), flags);
        server
    }

    /// A running server with the agents' users.
    pub async fn new(flags: &[&str]) -> Self {
        Self::new_as(Flavor::MariaDb, flags).await
    }

    pub async fn new_as(flavor: Flavor, flags: &[&str]) -> Self {
        let mut server = Self::install_as(flavor, flags);
        server.start().await;
        server.create_agent_users().await;
        server
    }

    /// The server with the next name and id, with a copy of this stopped one's data.
    pub fn next_copy(&self) -> Self {
        let copy = Self::named((self.name as u8 + 1).into(), self.flavor, self.flags.clone());
        copy_data(&self.data_dir(), &copy.data_dir());
        copy
    }

    fn named(name: char, flavor: Flavor, flags: Vec<String>) -> Self {
        Self {
            name,
            port: free_port(),
            time_zone: "UTC".into(),
            launcher: Vec::new(),
            process: None,
            flavor,
            flags,
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn socket(&self) -> String {
        self.folder.path().join("socket").display().to_string()
    }

    pub fn url(&self, user: &str) -> String {
        format!("mysql://{user}@127.0.0.1:{}", self.port)
    }

    pub async fn start(&mut self) {
        let folder = self.folder.path().display();
        let settings = format!(
            "--no-defaults {AS_WHOEVER_RUNS_US} --bind-address=127.0.0.1 --port={} --skip-name-resolve --server-id={} \
             --log-bin=bin --relay-log=relay --sync-binlog=1 --innodb-buffer-pool-size=32M {}",
            self.port,
            self.name as u8 - b'A' + 1,
            self.flavor.settings(),
        );
        let mut server = launched(&self.launcher, Command::new(self.flavor.server()));
        server.args(settings.split(' ')).arg(format!("--tmpdir={folder}")).args(&self.flags).env("TZ", &self.time_zone);
        // It would take seconds to generate a key of its own, which the flag --ssl asks for.
        if self.flavor == Flavor::MariaDb11 && !self.flags.iter().any(|flag| flag.starts_with("--ssl")) {
            let made = rcgen::generate_simple_self_signed([]).unwrap();
            for (name, pem) in [("cert", made.cert.pem()), ("key", made.signing_key.serialize_pem())] {
                fs::write(format!("{folder}/{name}.pem"), pem).unwrap();
                server.arg(format!("--ssl-{name}={folder}/{name}.pem"));
            }
        }
        server.args([format!("--datadir={folder}/data"), format!("--socket={}", self.socket())]);
        let mut process = Process::spawn(&mut server);
        until("MariaDB to start", async || {
            assert!(process.is_running(), "MariaDB did not start");
            self.try_connect().await.is_ok()
        })
        .await;
        self.process = Some(process);
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Its log, if it has ended without being told to.
    pub fn crash_log(&mut self) -> Option<String> {
        self.process.as_mut().and_then(|process| (!process.is_running()).then(|| process.log()))
    }

    /// `STOP` makes it hang with its connections open, until `CONT`.
    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }

    pub async fn shut_down(&mut self) {
        let mut process = self.process.take().unwrap();
        process.ask_to_stop();
        assert!(process.exit_status().await.success());
    }

    /// With the privileges that the manual lists, taken from there.
    pub async fn create_agent_users(&self) {
        let block = if self.flavor == Flavor::MySql { "On MySQL" } else { "On MariaDB" };
        let grants = ["producer", "guard"].map(|user| least_grants(block, user)).concat();
        let users = ["producer", "guard"].map(|user| format!("{user} IDENTIFIED BY '{PASSWORD}'")).join(", ");
        self.run(&format!("SET sql_log_bin = 0; CREATE USER {users}; {grants}")).await;
        if self.flavor == Flavor::MySql {
            // MariaDB comes with this account.
            let root = "root@'127.0.0.1'";
            self.run(&format!("SET sql_log_bin = 0; CREATE USER {root}; GRANT ALL ON *.* TO {root} WITH GRANT OPTION"))
                .await;
        }
    }

    /// Through its own socket, so that no statement can reach another server that has taken the port.
    async fn try_connect(&self) -> mysql_async::Result<Conn> {
        Conn::new(
            OptsBuilder::default().user(Some("root")).socket(Some(self.socket())).max_allowed_packet(Some(1 << 30)),
        )
        .await
    }

    pub async fn connect(&self) -> Conn {
        self.try_connect().await.unwrap()
    }

    /// Runs statements in a session of their own.
    pub async fn run(&self, sql: &(impl AsRef<[u8]> + ?Sized)) {
        let mut session = self.connect().await;
        session.query_drop(sql.as_ref()).await.unwrap();
        session.disconnect().await.unwrap();
    }

    /// Runs statements that are going to block. The result says whether they succeeded.
    pub async fn spawn(&self, sql: &str) -> JoinHandle<bool> {
        let (mut session, sql) = (self.connect().await, sql.to_owned());
        tokio::spawn(async move { session.query_drop(sql).await.is_ok() })
    }

    pub async fn rows(&self, sql: &str) -> Vec<Row> {
        self.try_rows(sql).await.unwrap()
    }

    pub async fn try_rows(&self, sql: &str) -> mysql_async::Result<Vec<Row>> {
        let mut session = self.try_connect().await?;
        let rows = session.query(sql).await?;
        session.disconnect().await.map(|()| rows)
    }

    pub async fn value(&self, sql: &str) -> String {
        self.rows(sql).await[0].get(0).unwrap()
    }

    /// A column of SHOW SLAVE STATUS.
    pub async fn replication(&self, column: &str) -> String {
        let sql = if self.flavor == Flavor::MySql { "SHOW REPLICA STATUS" } else { "SHOW ALL SLAVES STATUS" };
        self.rows(sql).await[0].get(column).unwrap()
    }

    /// Makes this server a replica of another, by GTID.
    pub async fn replicate_from(&self, source: &Self) {
        let port = source.port;
        self.run(&match self.flavor {
            Flavor::MariaDb | Flavor::MariaDb11 => format!(
                "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}, master_user = 'root', \
                 master_use_gtid = slave_pos, master_connect_retry = 1; START SLAVE"
            ),
            Flavor::MySql => format!(
                "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {port}, source_user = 'root', \
                 source_auto_position = 1, source_connect_retry = 1, source_retry_count = 600; START REPLICA"
            ),
        })
        .await;
    }

    /// As a producer spells it: GTIDs, or on a MySQL without them `FILE:OFFSET`.
    pub async fn end_of_log(&self) -> String {
        if self.flavor.is_mariadb() {
            return self.value("SELECT @@gtid_binlog_pos").await;
        }
        if self.value("SELECT @@gtid_mode").await == "ON" {
            return self.value("SELECT @@global.gtid_executed").await.replace('\n', "");
        }
        self.end_of_last_file().await
    }

    /// The end of its log as `FILE:OFFSET`.
    pub async fn end_of_last_file(&self) -> String {
        let last = self.rows("SHOW BINARY LOGS").await.pop().unwrap();
        format!("{}:{}", last.get::<String, _>(0).unwrap(), last.get::<u64, _>(1).unwrap())
    }

    /// The ids of the threads that meet a condition.
    pub async fn threads(&self, condition: &str) -> Vec<u64> {
        let sql = format!("SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND {condition}");
        self.rows(&sql).await.iter().map(|row| row.get(0).unwrap()).collect()
    }

    pub async fn until_threads(&self, count: usize, condition: &str) {
        until(&format!("{count} threads on {} with {condition}", self.name), async || {
            self.threads(condition).await.len() >= count
        })
        .await;
    }

    /// Changes whenever the applier is stopped or started.
    pub async fn applier_thread(&self) -> Vec<u64> {
        self.threads("command = 'Slave_SQL'").await
    }

    pub async fn has_applied_all_of(&self, primary: &Self) -> bool {
        let end = primary.end_of_log().await;
        match self.flavor {
            Flavor::MariaDb | Flavor::MariaDb11 => {
                self.value(&format!("SELECT MASTER_GTID_WAIT('{end}', 0)")).await == "0"
            }
            Flavor::MySql => self.value(&format!("SELECT GTID_SUBSET('{end}', @@global.gtid_executed)")).await == "1",
        }
    }

    pub async fn until_caught_up_with(&self, primary: &Self) {
        until(&format!("{} to catch up", self.name), async || self.has_applied_all_of(primary).await).await;
    }
}
