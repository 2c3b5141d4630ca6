//! The alert rules, the list of metrics and the runbook keep in step with the programs.

use std::{collections::BTreeSet, env, path::Path, process::Command};

use ddlgate_client::*;
use ddlgate_tests::*;

use super::{monitored, new_tier, scrape};

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("ddlgate_")).map(|word| word.trim_end_matches("_bucket")).collect()
}

#[tokio::test]
async fn every_metric_that_is_named_exists_and_every_one_that_exists_is_listed() {
    // A cluster of one has the metrics of a lone coordinator, and a cluster's too.
    let (gate, url) = monitored(&["--node-id=1", "--peers=1=127.0.0.1:1"]).await;
    gate.run("feed create main --dialect mysql");
    new_tier(&gate, FEED, "x", TierMode::Gated).await;
    gate.client.status("none").await.unwrap_err();
    let scraped = scrape(&url).await;
    let served: BTreeSet<&str> =
        scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(metrics_named_in(&manual("docs/monitoring.md")), served);
    for file in ["docs/alerts.yml", "docs/runbook.md"] {
        let text = manual(file);
        let missing: Vec<_> = metrics_named_in(&text).difference(&served).copied().collect();
        assert!(missing.is_empty(), "{file} names {missing:?}");
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_blocker_and_each_alert_and_no_other() {
    let (rules, runbook) = (manual("docs/alerts.yml"), manual("docs/runbook.md"));
    let reasons = (1..1_000).filter_map(|number| BlockerReason::try_from(number).ok());
    let reasons = reasons.map(|reason| reason.as_str_name().trim_start_matches("BLOCKER_REASON_"));
    let alerts = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    let entries = runbook.split("\n### ").skip(1).map(|entry| {
        assert_contains(entry, &["**Cause:**", "**Check:**", "**Fix:**"]);
        entry.lines().next().unwrap()
    });
    assert_eq!(entries.collect::<BTreeSet<_>>(), reasons.chain(alerts).collect());
}

/// A feed with all the trouble that the runbook's examples speak of.
async fn troubled_feed(client: &Client, feed: &str) {
    let (mut options, mut lake) = (FeedOptions::new(Dialect::Mariadb), TierOptions::new(TierMode::Gated));
    (options.producers, lake.consumers) = (vec!["east".into(), "west".into()], vec!["p0".into(), "p1".into()]);
    client.create_feed(feed, &options).await.unwrap();
    client.create_tier(feed, "lake", &lake).await.unwrap();
    client.repair(feed, "a test").set_tier_policy("lake", true).await.unwrap();
    let mut east = client.join_producer(feed, "east").await.unwrap();
    east.register_ddl(20, &Statement::new("TRUNCATE d.t")).await.unwrap();
    east.start_alter(30, &Statement::new("ALTER TABLE d.v FORCE"), "1").await.unwrap();
    east.start_alter(40, &Statement::new("ALTER TABLE d.w FORCE"), "1").await.unwrap();
    east.register_ddl(50, &Statement::new("FROBNICATE")).await.unwrap();
    east.advance_watermark(60, "").await.unwrap();
    client.join_producer(feed, "west").await.unwrap().advance_watermark(60, "").await.unwrap();

    let consumer = async |name| client.join_consumer(&ConsumerName::new(feed, "lake").named(name)).await.unwrap();
    consumer("p1").await.check(&[], 60).await.unwrap();
    let (rows, file) = (Rows::new(Table::new("d", "t"), 10, 15), File::new(Table::new("d", "u"), 5, 1));
    consumer("p0").await.check(&[rows.into(), file.into(), Key::AlterStart(30)], 60).await.unwrap();
    east.report_crash("1", 35).await.unwrap();
}

#[tokio::test]
async fn the_runbooks_commands_run() {
    let (gate, runbook) = (Gate::start().await, manual("docs/runbook.md"));
    troubled_feed(&gate.client, FEED).await;
    let cli = gate.cli("");
    let path = format!("{}:{}", Path::new(cli.get_program()).parent().unwrap().display(), env::var("PATH").unwrap());
    let quoted = runbook.split('`').filter(|text| text.starts_with("ddlgate ") && !text.ends_with("--watch"));
    let mut commands: Vec<&str> = quoted.collect::<BTreeSet<_>>().into_iter().collect();
    // These two need the feed changed, or change it.
    commands.sort_by_key(|command| (command.contains("tier reset"), command.contains("report-crash")));
    assert!(commands.len() > 10);
    for command in commands {
        if command.contains("tier reset") {
            gate.run("feed rewind --feed main --to 10 --reason test");
        }
        let variables = [("PATH", path.as_str()), ("DDLGATE_ENDPOINT", &gate.address), ("DDLGATE_FEED", FEED)];
        let output = Command::new("sh").args(["-c", command]).env_clear().envs(variables).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{command}: {output:?}");
        assert!(!printed.contains("Nothing to do"), "{command}: {printed}");
    }
}
