use std::process::Command;

use serde_json::Value;

use crate::{FEED, Flavor, Gate, MariaDb, PASSWORD, Process};

/// The kinds of binary log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Log {
    MariaDb,
    MariaDb11,
    MySql,
    MySqlWithoutGtids,
}

impl Log {
    pub fn either<T>(self, on_mariadb: T, on_mysql: T) -> T {
        if self.flavor().is_mariadb() { on_mariadb } else { on_mysql }
    }

    pub fn flavor(self) -> Flavor {
        match self {
            Self::MariaDb => Flavor::MariaDb,
            Self::MariaDb11 => Flavor::MariaDb11,
            Self::MySql | Self::MySqlWithoutGtids => Flavor::MySql,
        }
    }

    pub async fn server(self) -> MariaDb {
        let flags: &[&str] = match self {
            Self::MySqlWithoutGtids => &["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"],
            _ => &[],
        };
        MariaDb::new_as(self.flavor(), flags).await
    }
}

/// A source whose feed begins with the creation of its database `d`.
pub struct Tailed {
    pub producer: Process,
    pub source: MariaDb,
    pub gate: Gate,
}

impl Tailed {
    pub async fn start(log: Log) -> Self {
        Self::start_at(Gate::start().await, log).await
    }

    pub async fn start_at(gate: Gate, log: Log) -> Self {
        let source = log.server().await;
        let producer = gate.producer(&source, "--from earliest").await;
        source.run("CREATE DATABASE d CHARACTER SET utf8mb4").await;
        Self { producer, source, gate }
    }

    /// Runs statements in `d`, in a session of their own.
    pub async fn run(&self, sql: &str) {
        self.source.run(&format!("USE d; {sql}")).await;
    }

    /// `ddlgate tail`, with the producer's privileges.
    pub fn tail(&self, tier: &str, flags: &str) -> Command {
        self.tail_of(&self.source, tier, flags)
    }

    pub fn tail_of(&self, source: &MariaDb, tier: &str, flags: &str) -> Command {
        let mut command =
            self.gate.cli(&format!("tail --feed {FEED} --tier {tier} --source {} {flags}", source.url("producer")));
        command.env("DDLGATE_PASSWORD", PASSWORD);
        command
    }

    /// The lines of rows among [`Self::all_lines`].
    pub async fn catch_up(&self, tier: &str, flags: &str) -> String {
        self.all_lines(tier, flags).await.split_inclusive('\n').filter(|line| is_row(line)).collect()
    }

    /// All that it prints until it has caught up, which must go well.
    pub async fn all_lines(&self, tier: &str, flags: &str) -> String {
        let mut tail = Process::spawn(&mut self.tail(tier, &format!("--until-caught-up --log error {flags}")));
        assert!(tail.exit_status().await.success());
        tail.log()
    }

    pub async fn checkpoint(&self, tier: &str) -> u64 {
        self.gate.status().await.tiers.iter().find(|one| one.tier == tier).map_or(0, |one| one.checkpoint)
    }

    /// The position at which the source's log ends.
    pub async fn end(&self) -> u64 {
        self.gate.until_read(&self.source).await;
        self.gate.status().await.stable_watermark
    }
}

/// Whether a line that `ddlgate tail` printed is an insert, an update or a delete. It need not be whole.
pub fn is_row(line: &str) -> bool {
    let kind = line.split_once(r#","type":""#).and_then(|(_, rest)| rest.split('"').next());
    line.starts_with('{') && matches!(kind, Some("insert" | "update" | "delete"))
}

/// The whole lines of rows in what `ddlgate tail` printed, each as `TYPE TABLE DATA [OLD] [EDITS]` without double quotes.
pub fn changes(printed: &str) -> Vec<String> {
    let describe = |line: &str| {
        let change: Value = serde_json::from_str(line).unwrap();
        let parts = ["type", "table", "data", "old", "json_edits"].into_iter().filter_map(|part| change.get(part));
        parts.map(|part| part.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    printed.split_inclusive('\n').filter(|line| is_row(line) && line.ends_with('\n')).map(describe).collect()
}
