//! The verbs that override the rules.

pub mod agents;
pub mod audit;
pub mod ddl;
pub mod feeds;
pub mod rewind;
pub mod waits;

use ddlgate_client::{Client, GroupRepair, Repair, proto::RepairResult};
use serde_json::json;

use crate::output::Report;

/// The flags of every repair.
#[derive(clap::Args)]
pub struct Why {
    /// Why, for the audit log
    #[arg(long, required_unless_present = "dry_run", value_name = "TEXT")]
    reason: Option<String>,
    /// Only say what it would do
    #[arg(long)]
    dry_run: bool,
}

impl Why {
    fn repair(&self, client: &Client, feed: &str) -> Repair {
        match &self.reason {
            Some(reason) if !self.dry_run => client.repair(feed, reason),
            _ => client.preview_repair(feed),
        }
    }

    pub fn repair_group(&self, client: &Client, group: &str) -> GroupRepair {
        client.repair_group(group, self.reason.as_deref().filter(|_| !self.dry_run))
    }

    pub fn report(&self, RepairResult { changed, summary }: RepairResult) -> Report {
        let outcome = match (changed, self.dry_run) {
            (false, _) => "Nothing to do",
            (true, true) => "Dry run",
            (true, false) => "Done",
        };
        let json = json!({ "changed": changed, "dry_run": self.dry_run, "summary": summary });
        Report { lines: vec![format!("{outcome}: {summary}")], json }
    }
}
