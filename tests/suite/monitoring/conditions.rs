//! The conditions of any agent, and those that the coordinator sees by itself.

use std::time::Duration;

use ddlgate_agents::Conditions;
use ddlgate_client::{ConditionKind as Kind, *};
use ddlgate_tests::*;

use super::{Onlooker, check_looks, new_tier, scrape, value};

async fn kinds(client: &Client) -> Vec<Kind> {
    let listed = client.conditions(FEED, None).await.unwrap();
    listed.conditions.into_iter().map(|one| one.condition.unwrap().kind()).collect()
}

#[tokio::test]
async fn a_report_is_checked_and_cut_and_stays_text() {
    let onlooker = Onlooker::start(&[]).await;
    let Onlooker { gate, browser, .. } = &onlooker;
    let lake = AgentName::from(ConsumerName::new(FEED, "lake"));
    let report = async |name: &AgentName, conditions: Vec<Condition>| {
        gate.client.report_conditions(name, &conditions.into_iter().collect()).await.map_err(|error| error.reason())
    };
    assert_eq!(report(&lake, vec![]).await, Err(Some(Reason::FeedNotFound)));
    gate.run("feed create main --dialect mysql");
    assert_eq!(report(&lake, vec![]).await, Err(Some(Reason::TierNotFound)));
    assert_eq!(report(&AgentName::producer(FEED, "nobody"), vec![]).await, Err(Some(Reason::AgentNotFound)));
    new_tier(gate, FEED, "lake", TierMode::Gated).await;
    for (kind, cause) in [(Kind::Unspecified, "Some."), (Kind::Silent, "Some."), (Kind::Other, "")] {
        assert_eq!(report(&lake, vec![Condition::new(kind, cause, "")]).await, Err(Some(Reason::InvalidField)));
    }

    let mut many = vec![Condition::new(Kind::Other, "é".repeat(10_000), ""); 100];
    many.push(Condition::new(Kind::SchemaDrift, "The last.", "").needing_person());
    report(&lake, many).await.unwrap();
    let listed = gate.client.conditions(FEED, Some("lake")).await.unwrap().conditions;
    let causes: Vec<&str> = listed.iter().map(|one| &*one.condition.as_ref().unwrap().cause).collect();
    assert_eq!((causes.len(), causes[0], causes[1].len()), (32, "The last.", 8_191));

    let markup = "<img src=x onerror=alert(1)>\x1b[2J";
    let odd = Condition::new(Kind::SchemaDrift, markup, "Run these:\nALTER TABLE d.t FORCE;\nFeed other");
    report(&lake, vec![odd.needing_person()]).await.unwrap();
    onlooker.until_shown("lake", "Drift", &["SCHEMA_DRIFT", "<img src=x onerror=alert(1)>\\u{1b}[2J"]).await;
    assert_contains(&gate.run("status"), &["\n  ALTER TABLE d.t FORCE;\n  Feed other"]);
    assert_eq!(browser.texts(".cure").await, ["Run these:\nALTER TABLE d.t FORCE;\nFeed other"]);
    assert_eq!(browser.value("all('img').length").await, 1);
    let series = r#"conditions{feed="main",tier="lake",kind="SCHEMA_DRIFT",needs_person="true"}"#;
    assert_eq!(value(&scrape(&onlooker.url).await, series), 1.0);
    assert!(onlooker.needs_person());
    report(&lake, vec![]).await.unwrap();
    assert!(!onlooker.needs_person());
}

#[tokio::test]
async fn conditions_outlast_a_restart_of_the_coordinator_and_come_to_need_a_person() {
    let (mut gate, conditions) = (Gate::start().await, Conditions::default());
    let (client, name) = (gate.client.clone(), AgentName::producer(FEED, ""));
    let outage = Condition::new(Kind::SourceUnreachable, "The source is away.", "");
    conditions.set(outage.needing_person_after(Duration::from_secs(2)));
    let work = async {
        gate.run("feed create main --dialect mysql");
        let watch = Process::spawn(&mut gate.cli("status --watch --feed main"));
        watch.until_logged("Producer default: SOURCE_UNREACHABLE, needs a person").await;
        gate.restart().await;
        until("the condition to be back", async || kinds(&client).await == [Kind::SourceUnreachable]).await;
        let back = client.conditions(FEED, None).await.unwrap().conditions.remove(0).condition.unwrap();
        assert!(back.needs_person && back.age.unwrap().seconds >= 2, "{back:?}");
        conditions.clear(Kind::SourceUnreachable, "");
        until("the condition to be gone", async || kinds(&client).await.is_empty()).await;
    };
    conditions.report_during(&client, &name, work).await;
}

#[tokio::test]
async fn conditions_outlast_a_change_of_leader() {
    let (mut cluster, conditions) = (Cluster::start().await, Conditions::default());
    let (client, name) = (cluster.client.clone(), AgentName::producer(FEED, ""));
    client.create_feed(FEED, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    conditions.set(Condition::new(Kind::Other, "Something.", ""));
    let work = async {
        until("the condition", async || kinds(&client).await == [Kind::Other]).await;
        let leader = cluster.leader().await;
        cluster.node(leader).server.kill();
        until("the condition to be back", async || kinds(&client).await == [Kind::Other]).await;
    };
    conditions.report_during(&client, &name, work).await;
}

#[tokio::test]
async fn a_gap_an_approval_a_hold_and_the_quota_need_a_person() {
    let onlooker = Onlooker::start(&["--quota", "100KiB"]).await;
    let Onlooker { gate, browser, .. } = &onlooker;
    gate.run("feed create main --dialect mariadb");
    let mut lake = new_tier(gate, FEED, "lake", TierMode::Gated).await;
    let client = gate.client.clone().with_patience(Duration::ZERO);
    let mut producer = client.join_producer(FEED, "").await.unwrap();
    let assert_needs = async |kind| assert_eq!((kinds(&client).await, onlooker.needs_person()), (vec![kind], true));
    assert!(!onlooker.needs_person());

    let gap = Gap::new(GapKind::StatementNotKept, "it was too long", Some(vec![Table::new("d", "t")]));
    producer.register_gap(10, 0, &gap, "").await.unwrap();
    producer.advance_watermark(10, "").await.unwrap();
    lake.check(&[], 10).await.unwrap();
    onlooker.until_shown("lake", "Gap", &["GAP", "it was too long", "ddlgate ddl skip"]).await;
    assert_needs(Kind::Gap).await;
    gate.run("ddl skip 10 --feed main --tier lake --reason checked");
    lake.check(&[Key::ddl(10)], 10).await.unwrap();
    assert!(!onlooker.needs_person());

    client.repair(FEED, "a test").set_tier_policy("lake", true).await.unwrap();
    producer.register_ddl(20, &Statement::new("TRUNCATE d.t")).await.unwrap();
    producer.advance_watermark(20, "").await.unwrap();
    lake.check(&[], 20).await.unwrap();
    onlooker.until_shown("lake", "Approval", &["APPROVAL", "ddlgate ddl approve"]).await;
    assert_needs(Kind::ApprovalAwaited).await;
    gate.run("ddl approve 20 --feed main --tier lake --reason checked");
    lake.check(&[Key::ddl(20)], 20).await.unwrap();
    lake.mark(&[Key::ddl(20)]).await.unwrap();

    gate.run("feed rewind --feed main --to 10 --reason test");
    onlooker.until_shown("lake", "Held", &["rewound to 10", "ddlgate tier reset"]).await;
    assert_needs(Kind::TierHeld).await;
    gate.run("tier reset lake --feed main --reason checked");

    let mut producer = client.join_producer(FEED, "").await.unwrap();
    let statement = Statement::new(format!("ALTER TABLE d.t FORCE /*{}*/", " ".repeat(10_000)));
    for position in 11.. {
        if producer.register_ddl(position, &statement).await.is_err() {
            break;
        }
    }
    assert_needs(Kind::QuotaReached).await;
    browser.open(&onlooker.url).await;
    assert_contains(&browser.texts(".feed").await[0], &["Quota reached"]);
    check_looks(browser, "quota").await;
}

#[tokio::test]
async fn the_abort_that_a_delayed_replica_has_yet_to_reach_alarms_nobody() {
    let onlooker = Onlooker::start(&[]).await;
    let gate = &onlooker.gate;
    gate.run("feed create main --dialect mariadb");
    let mut guard = new_tier(gate, FEED, "late", TierMode::Replica).await;
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    producer.start_alter(20, &Statement::new("ALTER TABLE d.t FORCE"), "1").await.unwrap();
    producer.report_crash("1", 20).await.unwrap();
    producer.advance_watermark(30, "").await.unwrap();
    guard.report_position(10, "").await.unwrap();
    onlooker.until_shown("late", "Abort owed", &[]).await;

    let (conditions, mut delay) = (Conditions::default(), Condition::new(Kind::Delay, "An hour.", ""));
    delay.delay = Some(Duration::from_secs(3_600));
    conditions.set(delay);
    let work = async {
        onlooker.until_shown("late", "Delayed", &["An hour."]).await;
        // What DdlgateAbortOwed goes by.
        let metrics = scrape(&onlooker.url).await;
        assert_eq!(value(&metrics, r#"delay_seconds{feed="main",tier="late"}"#), 3_600.0);
        assert_eq!(value(&metrics, r#"blocked{feed="main",tier="late",reason="CONSUMER_BEHIND"}"#), 1.0);
        guard.report_position(20, "").await.unwrap();
        onlooker.until_shown("late", "Abort owed", &[]).await;
    };
    conditions.report_during(&gate.client, &ConsumerName::new(FEED, "late").into(), work).await;
}
