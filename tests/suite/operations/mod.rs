//! Restores, compaction and repairs, under running agents.

mod binlog;
mod storage;
mod workloads;

use std::path::PathBuf;

use ddlgate_tests::*;

const KEEP_NOTHING: &[&str] = &["--retention", "0s"];

/// It lies beside the data directory, and goes with the gate.
fn back_up(gate: &Gate) -> PathBuf {
    let file = gate.data_dir().with_file_name("backup");
    gate.run(&format!("backup {}", file.display()));
    file
}

fn repair(gate: &Gate, words: &str) -> String {
    gate.run(&format!("{words} --feed {FEED} --reason test"))
}

/// Runs the last command of a text that begins with these words, as it stands there.
#[track_caller]
fn paste(gate: &Gate, text: &str, beginning: &str) {
    let (_, rest) = text.rsplit_once(&format!("`ddlgate {beginning}")).expect(text);
    gate.run(&format!("{beginning}{}", rest.split('`').next().unwrap()));
}

async fn until_compacted(gate: &Gate, through: u64) {
    until(&format!("compaction through {through}"), async || gate.status().await.compacted_through >= through).await;
}

async fn until_at(gate: &Gate, tier: &str, checkpoint: u64) {
    until(&format!("tier {tier} to reach {checkpoint}"), async || {
        let status = gate.client.status(FEED).await;
        status.is_ok_and(|status| status.tiers.iter().any(|one| one.tier == tier && one.checkpoint >= checkpoint))
    })
    .await;
}
