//! `ddlgate init` and `ddlgate run`.

mod discovery;
mod file;
mod process;

use std::{fs, path::PathBuf};

use ddlgate_client::{ConditionKind, proto::Condition};
use ddlgate_tests::*;
use tempfile::TempDir;

/// The user `ddlgate`, with the least privileges, as the manual gives them. Replication takes it to the replicas.
async fn create_user(primary: &MariaDb) {
    let page = if primary.flavor.is_mariadb() { "docs/guides/guard-a-chain.md" } else { "docs/fleet.md" };
    primary.run(&block_of(page, "sql", "CREATE USER ddlgate").replace("...", PASSWORD)).await;
}

/// A file for `ddlgate run`, beside one named `password`.
struct File {
    folder: TempDir,
    path: PathBuf,
}

impl File {
    fn new(text: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("password"), PASSWORD).unwrap();
        let file = Self { path: folder.path().join("ddlgate.toml"), folder };
        file.write(text);
        file
    }

    fn write(&self, text: &str) {
        fs::write(&self.path, text).unwrap();
    }

    fn run(&self, gate: &Gate, flags: &str) -> Process {
        Process::spawn(gate.cli(&format!("run {flags}")).arg("--config").arg(&self.path))
    }

    /// Writes the text, sends SIGHUP, and waits until the process has applied it.
    async fn apply(&self, text: &str, process: &Process) {
        let applied = || process.log().matches("applied the file").count();
        let before = applied();
        self.write(text);
        process.signal("HUP");
        until("the file to be applied", async || applied() > before).await;
    }
}

pub fn tier_of(replica: &MariaDb) -> String {
    format!("127.0.0.1:{}", replica.port)
}

/// Waits until the replica's guard says whom it follows.
pub async fn until_guarded_below(gate: &Gate, replica: &MariaDb, source: &MariaDb) {
    let source = source.value("SELECT @@server_id").await;
    until(&format!("a guard on {} below server {source}", replica.name), async || {
        let tiers = gate.client.status(FEED).await.map(|feed| feed.tiers).unwrap_or_default();
        tiers.iter().any(|one| one.tier == tier_of(replica) && one.source_server == source)
    })
    .await;
}

/// Waits for a condition of this kind whose cause has these words, and gives it with its tier.
async fn until_condition(gate: &Gate, kind: ConditionKind, words: &str) -> (String, Condition) {
    let mut found = None;
    until(&format!("{kind:?} with {words:?}"), async || {
        let listed = gate.client.conditions(FEED, None).await.map(|listed| listed.conditions).unwrap_or_default();
        let mut all = listed.into_iter().map(|one| (one.tier, one.condition.unwrap()));
        found = all.find(|(_, one)| one.kind() == kind && one.cause.contains(words));
        found.is_some()
    })
    .await;
    found.unwrap()
}
