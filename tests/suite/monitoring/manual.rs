//! The alert rules, the list of metrics and the runbook keep in step with the programs.

use std::{collections::BTreeSet, fs};

use ddlgate_client::{BlockerReason, TierMode};
use ddlgate_tests::*;

use super::{monitored, new_tier, scrape};

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("ddlgate_")).map(|word| word.trim_end_matches("_bucket")).collect()
}

#[tokio::test]
async fn every_metric_that_is_named_exists_and_every_one_that_exists_is_listed() {
    let (gate, url) = monitored(&[]).await;
    gate.run("feed create main --dialect mysql");
    new_tier(&gate, FEED, "x", TierMode::Gated).await;
    gate.client.status("none").await.unwrap_err();
    let scraped = scrape(&url).await;
    let served: BTreeSet<&str> =
        scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(metrics_named_in(&read("docs/monitoring.md")), served);
    for file in ["monitoring/alerts.yml", "docs/runbook.md"] {
        let text = read(file);
        let missing: Vec<_> = metrics_named_in(&text).difference(&served).copied().collect();
        assert!(missing.is_empty(), "{file} names {missing:?}");
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_blocker_and_each_alert_and_no_other() {
    let (rules, runbook) = (read("monitoring/alerts.yml"), read("docs/runbook.md"));
    let reasons = (1..1_000).filter_map(|number| BlockerReason::try_from(number).ok());
    let reasons = reasons.map(|reason| reason.as_str_name().trim_start_matches("BLOCKER_REASON_"));
    let alerts = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    let entries = runbook.split("\n### ").skip(1).map(|entry| {
        assert_contains(entry, &["**Means:**", "**See:**", "**Ends:**"]);
        entry.lines().next().unwrap()
    });
    assert_eq!(entries.collect::<BTreeSet<_>>(), reasons.chain(alerts).collect());
}
