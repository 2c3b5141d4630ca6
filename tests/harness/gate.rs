use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use ddlgate_client::{AlterState, Client, ConditionKind, proto::Condition, proto::GetStatusResponse};
use tempfile::TempDir;

use crate::{MariaDb, Process, free_port, process::launched, program, until};

/// The feed of the agents that a gate starts.
pub const FEED: &str = "main";
/// Of the agents' database users.
pub const PASSWORD: &str = "s3cret pa55";

/// A coordinator, and the programs that talk to it.
pub struct Gate {
    pub address: String,
    /// What the programs that it starts are told.
    pub endpoints: String,
    pub client: Client,
    pub server: Process,
    /// For the next start.
    pub flags: Vec<String>,
    /// A command that runs the server's, and keeps its process id.
    pub launcher: Vec<String>,
    folder: TempDir,
}

impl Gate {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        Self::launch(&format!("127.0.0.1:{}", free_port()), &[], flags.iter().map(|&flag| flag.into()).collect()).await
    }

    pub async fn launch(address: &str, launcher: &[&str], flags: Vec<String>) -> Self {
        let (folder, launcher) = (TempDir::new().unwrap(), Vec::from_iter(launcher.iter().map(|&word| word.into())));
        let server = Process::spawn(server_command(&launcher, address, &folder.path().join("data")).args(&flags));
        let (client, address) = (Client::new([address]).unwrap(), address.to_owned());
        let mut gate = Self { endpoints: address.clone(), address, client, server, flags, launcher, folder };
        gate.until_listening().await;
        gate
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Another server on the same address and data.
    pub fn spawn_server(&self) -> Process {
        Process::spawn(self.server_command().args(&self.flags))
    }

    /// With only the address and the data directory.
    pub fn server_command(&self) -> Command {
        server_command(&self.launcher, &self.address, &self.data_dir())
    }

    /// `kill -9` if it runs, and start again.
    pub async fn restart(&mut self) {
        self.server.kill();
        self.server = self.spawn_server();
        self.until_listening().await;
    }

    /// The server loses its data, and comes back from a backup.
    pub async fn restore(&mut self, backup: &Path) {
        self.server.kill();
        fs::remove_dir_all(self.data_dir()).unwrap();
        let mut restore = program("ddlgate-server");
        let restore = restore.arg("restore").arg(backup).arg("--data-dir").arg(self.data_dir());
        assert!(Process::spawn(restore).exit_status().await.success());
        self.restart().await;
    }

    async fn until_listening(&mut self) {
        until("the coordinator to listen", async || {
            assert!(self.server.is_running(), "the coordinator did not start");
            TcpStream::connect(&self.address).is_ok()
        })
        .await;
    }

    /// `ddlgate` with these words, which are split at spaces.
    pub fn cli(&self, words: &str) -> Command {
        let mut command = program("ddlgate");
        command.env("DDLGATE_ENDPOINT", &self.endpoints).args(words.split_whitespace());
        command
    }

    /// Runs `ddlgate`, which must succeed, and returns what it printed.
    pub fn run(&self, words: &str) -> String {
        let output = self.cli(words).output().unwrap();
        assert!(output.status.success(), "ddlgate {words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// `ddlgate agent binlog`, with the least privileges and its password in a variable.
    pub fn spawn_producer(&self, source: &MariaDb, flags: &str) -> Process {
        let words = format!("agent binlog --feed {FEED} --source {} {flags}", source.url("producer"));
        Process::spawn(self.cli(&words).env("DDLGATE_PASSWORD", PASSWORD))
    }

    pub async fn producer(&self, source: &MariaDb, flags: &str) -> Process {
        let producer = self.spawn_producer(source, flags);
        producer.until_logged("reading the binary log").await;
        producer
    }

    /// `ddlgate agent replica`, with the least privileges and its password in a file. The tier is the server's name.
    pub fn spawn_guard(&self, replica: &MariaDb, flags: &str) -> Process {
        let file = self.folder.path().join(format!("password-{}", replica.name));
        fs::write(&file, format!("{PASSWORD}\r\n")).unwrap();
        let words =
            format!("agent replica --feed {FEED} --tier {} --replica {} {flags}", replica.name, replica.url("guard"));
        Process::spawn(self.cli(&words).arg("--password-file").arg(file))
    }

    pub async fn guard(&self, replica: &MariaDb, flags: &str) -> Process {
        let guard = self.spawn_guard(replica, flags);
        guard.until_logged("guarding the replica").await;
        guard
    }

    pub async fn guards(&self, replicas: &[MariaDb]) -> Vec<Process> {
        let mut guards = Vec::new();
        for replica in replicas {
            guards.push(self.guard(replica, "").await);
        }
        guards
    }

    pub async fn status(&self) -> GetStatusResponse {
        self.client.status(FEED).await.unwrap()
    }

    pub async fn alter_states(&self) -> Vec<AlterState> {
        self.client.alters(FEED, 0, None).await.unwrap().iter().map(|alter| alter.state()).collect()
    }

    /// The conditions of one kind, each with the name of its tier.
    pub async fn conditions(&self, kind: ConditionKind) -> Vec<(String, Condition)> {
        let listed = self.client.conditions(FEED, None).await.unwrap().conditions.into_iter();
        listed.map(|one| (one.tier, one.condition.unwrap())).filter(|(_, one)| one.kind() == kind).collect()
    }

    /// Waits until the first ALTER is orphaned and exactly these tiers owe its abort.
    pub async fn until_owed_by(&self, tiers: &[&str]) {
        until(&format!("the abort to be owed by {tiers:?}"), async || {
            let orphans = self.client.alters(FEED, 0, Some(AlterState::Orphaned)).await.unwrap();
            orphans.first().is_some_and(|orphan| orphan.tiers_owing_abort == tiers)
        })
        .await;
    }

    /// Waits until the stable watermark is at the end of the source's log.
    pub async fn until_read(&self, source: &MariaDb) {
        let end = source.end_of_log().await;
        until(&format!("the watermark to reach {end}"), async || {
            self.status().await.producers[0].source_position == end
        })
        .await;
    }
}

fn server_command(launcher: &[String], address: &str, data_dir: &Path) -> Command {
    let mut command = launched(launcher, program("ddlgate-server"));
    command.args(["--listen", address, "--data-dir"]).arg(data_dir);
    command
}
