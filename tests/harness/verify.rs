use std::process::Command;

use crate::{FEED, Gate, MariaDb, PASSWORD, Process};

impl Gate {
    /// `ddlgate verify`, with the producer's privileges.
    pub fn verify(&self, feed: &str, server: &MariaDb, flags: &str) -> Command {
        let mut command = self.cli(&format!("verify --feed {feed} --server {} {flags}", server.url("producer")));
        command.env("DDLGATE_PASSWORD", PASSWORD);
        command
    }

    /// What it prints of a server that must match the catalog.
    pub async fn verified(&self, server: &MariaDb) -> String {
        Process::spawn(&mut self.verify(FEED, server, "")).success().await
    }

    /// What it prints of a server that must not.
    pub async fn refuted(&self, server: &MariaDb, flags: &str) -> String {
        Process::spawn(&mut self.verify(FEED, server, flags)).failure().await
    }
}

impl Process {
    /// Waits for it to end with status 0, and returns what it printed.
    pub async fn success(mut self) -> String {
        assert!(self.exit_status().await.success());
        self.log()
    }
}
