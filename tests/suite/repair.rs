//! An operator's repairs, through the command line. The core's transcripts have their rules.

use std::time::Duration;

use ddlgate_client::{Action, ConsumerName, File, Key, Reason, Rows, Statement, Table};
use ddlgate_tests::*;
use serde_json::{Value, json};

const LONG: Duration = Duration::from_secs(600);

async fn feed_with(ddls: &[&str]) -> Gate {
    let gate = Gate::start().await;
    gate.run("feed create main --dialect mariadb");
    gate.run("tier create lake --feed main");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    for (n, sql) in (1..).zip(ddls) {
        producer.register_ddl(10 * n, &Statement::new(*sql).in_database("d")).await.unwrap();
    }
    producer.start_alter(90, &Statement::new("ALTER TABLE d.slow FORCE"), "1").await.unwrap();
    producer.advance_watermark(100, "").await.unwrap();
    gate
}

fn repair(gate: &Gate, words: &str) -> String {
    gate.run(&format!("{words} --feed main --reason incident-7"))
}

fn refusal(gate: &Gate, words: &str) -> String {
    let output = gate.cli(words).output().unwrap();
    assert!(!output.status.success(), "{words}");
    String::from_utf8(output.stderr).unwrap()
}

fn audited(gate: &Gate) -> Vec<String> {
    let log: Value = serde_json::from_str(&gate.run("audit --feed main --json")).unwrap();
    log["entries"].as_array().unwrap().iter().map(|entry| entry["action"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_waiting_consumer_gets_what_an_operator_approves_replaces_or_names() {
    let mut gate = feed_with(&["DROP TABLE t", "CREATE TABLE t (a TIDBISM)", "TRUNCATE t", "FROBNICATE u"]).await;
    repair(&gate, "tier policy lake --approval on");
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "lake")).await.unwrap();
    consumer.check(&[], 100).await.unwrap();
    assert_contains(&gate.run("explain --feed main --tier lake"), &["APPROVAL_NEEDED", "ddlgate ddl approve"]);

    assert_contains(&refusal(&gate, "ddl approve 10 --feed main --tier lake"), &["--reason"]);
    assert_contains(&gate.run("ddl approve 10 --feed main --tier lake --dry-run"), &["Dry run", "DROP TABLE t"]);
    assert_eq!(consumer.next_tasks(Duration::ZERO).await.unwrap(), []);
    let mut replace = gate.cli("ddl replace 0-1-2 --feed main --tier lake --reason incident-7");
    assert!(replace.arg("CREATE TABLE t (a INT)").status().unwrap().success());
    repair(&gate, "ddl skip 30 --tier lake");
    assert_contains(&repair(&gate, "ddl skip 30 --tier lake"), &["Nothing to do"]);
    repair(&gate, "ddl tables 40 d.u");
    repair(&gate, "ddl approve 40 --tier lake");
    repair(&gate, "ddl revert 40 --tier lake");
    gate.restart().await;

    let waiting = tokio::spawn(async move {
        assert_eq!(consumer.wait_for(&[Key::ddl(10)], LONG).await.unwrap()[0].blockers, []);
        let mut ran = Vec::new();
        while ran.len() < 3 {
            for task in consumer.next_tasks(LONG).await.unwrap() {
                let Action::RunDdl(statement) = &task.action else { panic!("{task:?}") };
                ran.push(statement.sql.clone());
                consumer.finish(task).await.unwrap();
            }
        }
        ran
    });
    tokio::time::sleep(Duration::from_millis(100)).await;
    repair(&gate, "ddl approve 10 --tier lake");
    until("the tier to pass the skipped DDL", async || gate.status().await.tiers[0].checkpoint == 39).await;
    repair(&gate, "tier policy lake --approval off");
    assert_eq!(waiting.await.unwrap(), ["DROP TABLE t", "CREATE TABLE t (a INT)", "FROBNICATE u"]);

    let actions = "SetTierPolicy ReplaceDdl SkipDdl NameDdlTables ApproveDdl RevertDdl ApproveDdl SetTierPolicy";
    assert_eq!(audited(&gate).join(" "), actions);
    assert_contains(&gate.run("audit --feed main"), &["SkipDdl by 127.0.0.1", "incident-7", "(TRUNCATE t)"]);
    assert_contains(&gate.run("ddl list --feed main --from 0-1-3"), &["DDLs: 2", "TRUNCATE t"]);
}

#[tokio::test]
async fn agents_come_and_go_and_keys_are_dismissed_without_any_epoch() {
    let gate = feed_with(&[]).await;
    gate.run("tier create c --feed main --mode replica");
    repair(&gate, "producer add second");
    repair(&gate, "producer retire default");
    repair(&gate, "consumer add p1 --tier lake");
    let name = ConsumerName::new(FEED, "lake").named("default");
    let mut consumer = gate.client.join_consumer(&name).await.unwrap();
    let table = Table::new("d", "t");
    consumer.check(&[Rows::new(table.clone(), 5, 9).into(), File::new(table, 3, 7).into()], 50).await.unwrap();

    repair(&gate, "dismiss --tier lake file d.t 3 7");
    let retire = "consumer retire default --tier lake";
    assert_contains(&refusal(&gate, &format!("{retire} --feed main --dry-run")), &["has pending keys", "successor"]);
    assert_contains(&repair(&gate, &format!("{retire} --successor p1")), &["Keys that it takes: 1"]);
    assert_eq!(consumer.check(&[], 60).await.unwrap_err().reason(), Some(Reason::AgentNotFound));
    repair(&gate, "dismiss --tier lake rows d.t 1 50");
    assert_eq!(gate.client.pending_keys(&name.named("p1"), 9).await.unwrap(), []);

    assert_contains(&repair(&gate, "abort-alter 90"), &["owe its abort: c"]);
    repair(&gate, "dismiss --tier c abort 90");
    assert_eq!(gate.status().await.unsettled_alters, []);
    assert_contains(&repair(&gate, "tier reset lake --checkpoint 70"), &["stands at 70"]);
    assert_contains(&repair(&gate, "feed rewind --to 80"), &["was rewound"]);
    assert_eq!(audited(&gate).len(), 10);
}

#[tokio::test]
async fn deleting_ends_waits_and_leaves_only_the_audit_log() {
    let mut gate = feed_with(&["TRUNCATE t"]).await;
    for (words, reason) in
        [("tier delete lake --feed main", Reason::TierNotFound), ("feed delete main", Reason::FeedNotFound)]
    {
        gate.run("tier create lake --feed main");
        let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "lake")).await.unwrap();
        let waiting = tokio::spawn(async move { consumer.wait_for(&[Key::ddl(500)], LONG).await });
        gate.run(&format!("{words} --dry-run"));
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(!waiting.is_finished());
        gate.run(&format!("{words} --reason unused"));
        assert_eq!(waiting.await.unwrap().unwrap_err().reason(), Some(reason));
    }
    gate.restart().await;
    assert_eq!(serde_json::from_str::<Value>(&gate.run("status --json")).unwrap(), json!({ "feeds": [] }));
    assert_contains(&refusal(&gate, "status --feed main"), &["FEED_NOT_FOUND"]);
    assert_eq!(audited(&gate), ["DeleteTier", "DeleteFeed"]);
    gate.run("feed create main --dialect tidb");
    assert_eq!(gate.client.ddls(FEED, 0).await.unwrap(), []);
}
