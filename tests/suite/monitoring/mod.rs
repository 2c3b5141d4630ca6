//! The port of `--http-listen`, the alert rules and the runbook.

mod manual;
mod metrics;
mod page;

use ddlgate_client::{Consumer, ConsumerName, TierMode, TierOptions};
use ddlgate_tests::*;

/// A coordinator, and the URL of its status page.
async fn monitored(flags: &[&str]) -> (Gate, String) {
    let address = format!("127.0.0.1:{}", free_port());
    (Gate::start_with(&[&["--http-listen", &address], flags].concat()).await, format!("http://{address}/"))
}

pub async fn scrape(url: &str) -> String {
    let response = web_client().build().unwrap().get(format!("{url}metrics")).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

async fn new_tier(gate: &Gate, feed: &str, tier: &str, mode: TierMode) -> Consumer {
    gate.client.create_tier(feed, tier, &TierOptions::new(mode)).await.unwrap();
    gate.client.join_consumer(&ConsumerName::new(feed, tier)).await.unwrap()
}

#[track_caller]
pub fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics.lines().find_map(|line| line.strip_prefix("ddlgate_")?.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("{series} is not in:\n{metrics}")).parse().unwrap()
}
