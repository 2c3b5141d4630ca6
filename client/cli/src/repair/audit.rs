//! `ddlgate audit`.

use ddlgate_client::{Client, proto::AuditEntry};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Result, output::Report};

#[derive(clap::Args)]
pub struct Args {
    /// The feed, which may be deleted
    #[arg(long, env = "DDLGATE_FEED", required_unless_present = "groups")]
    feed: Option<String>,
    /// List the repairs of the groups instead
    #[arg(long)]
    groups: bool,
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let feed = args.feed.filter(|_| !args.groups);
    let mut entries = match &feed {
        Some(feed) => client.audit_entries(feed).await?,
        None => client.audit_entries_of_groups().await?,
    };
    entries.reverse();
    let mut lines = Vec::new();
    for entry in &entries {
        let AuditEntry { number, operator, action, summary, reason, .. } = entry;
        lines.push(format!("{number}  {}  {action} by {operator}: {reason}", time_of(entry)));
        lines.push(format!("   {summary}"));
    }
    if lines.is_empty() {
        lines.push(format!(
            "Nobody has repaired {}.",
            feed.as_ref().map_or("a group".into(), |feed| format!("feed {feed}"))
        ));
    }
    let entries = entries.iter().map(|entry| {
        json!({
            "number": entry.number,
            "time": time_of(entry),
            "operator": entry.operator,
            "action": entry.action,
            "summary": entry.summary,
            "reason": entry.reason,
        })
    });
    Ok(Report { lines, json: json!({ "feed": feed, "entries": Value::from_iter(entries) }) })
}

fn time_of(entry: &AuditEntry) -> String {
    Timestamp::from_second(entry.time.unwrap_or_default().seconds).unwrap_or_default().to_string()
}
