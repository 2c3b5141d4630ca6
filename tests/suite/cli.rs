//! The operator's verbs.

use ddlgate_client::{ConsumerName, Key, Rows, Statement, Table};
use ddlgate_tests::*;
use serde_json::{Value, json};

fn logged(sql: &str, gtid: &str) -> Statement {
    let mut statement = Statement::new(sql).in_database("d");
    statement.source_position = gtid.into();
    statement
}

fn json_of(gate: &Gate, words: &str) -> Value {
    serde_json::from_str(&gate.run(&format!("{words} --json"))).unwrap()
}

/// Two ALTERs on two servers, a replica that has begun both, and a rename that waits for a consumer's rows.
async fn incident() -> Gate {
    let gate = Gate::start().await;
    gate.run("feed create main --dialect mariadb --initial-watermark 0-1-1");
    gate.run("tier create c --feed main --mode replica");
    gate.run("tier create lake --feed main --consumer p0 --consumer p1");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    producer.register_ddl(30, &logged("RENAME TABLE a\nTO b", "0-1-3")).await.unwrap();
    producer.start_alter(50, &logged("ALTER TABLE t ADD c INT", "0-1-5"), "1").await.unwrap();
    producer.start_alter(60, &logged("ALTER TABLE u FORCE", "7-2-1"), "2").await.unwrap();
    producer.advance_watermark_to(80, "", "0-1-7,7-2-1").await.unwrap();

    let consumer = |tier, name| gate.client.unjoined_consumer(&ConsumerName::new(FEED, tier).named(name));
    let rows = |table, at| Key::from(Rows::new(Table::new("d", table), at, at));
    consumer("c", "").report_position(60, "0-1-5,7-2-1").await.unwrap();
    consumer("lake", "p0").check(&[rows("a", 20)], 20).await.unwrap();
    consumer("lake", "p1").check(&[rows("b", 40)], 80).await.unwrap();
    gate
}

#[tokio::test]
async fn status_shows_everything_that_may_need_an_operator() {
    let gate = incident().await;
    let report = json_of(&gate, "report-crash --feed main --origin-server 1 --last-position 0-1-6,7-2-1");
    assert_eq!((&report["orphaned"][0]["start_position"], &report["deferred"]), (&json!("50"), &json!(false)));
    assert_contains(
        &gate.run("report-crash --feed main --origin-server 2 --last-position 900"),
        &["Deferred", "7-2-1"],
    );

    let expected = "\
Feed main (mariadb), stable watermark 80 (0-1-7,7-2-1)

PRODUCER  WATERMARK
default   80 (0-1-7,7-2-1)

TIER  MODE     CHECKPOINT          LAG             OWED ABORTS
c     replica  60 (0-1-5,7-2-1)    2 transactions  1
lake  gated    19 (transaction 1)  7 transactions  0

TIER  CONSUMER  SEEN THROUGH
lake  p0        20 (transaction 2)
lake  p1        80 (0-1-7,7-2-1)

ALTER STARTED AT  SERVER  STATE     ABORT OWED BY  STATEMENT
50 (0-1-5)        1       ORPHANED  c              ALTER TABLE t ADD c INT
60 (7-2-1)        2       OPEN      -              ALTER TABLE u FORCE

DEFERRED CRASH OF SERVER  LAST POSITION
2                         900 (transaction 90)

UNKNOWN TABLE  SINCE               CAUSE
d.b            30 (transaction 3)  it is older than the feed, and has not been imported

History is pinned by tier lake.
";
    assert_eq!(gate.run("status"), expected);

    let status = json_of(&gate, "status --feed main");
    assert_eq!(json_of(&gate, "status"), json!({ "feeds": [status] }));
    assert_eq!((&status["stable_watermark"], &status["source_position"]), (&json!("80"), &json!("0-1-7,7-2-1")));
    assert_eq!((&status["tiers"][0]["lag"], &status["tiers"][0]["owed_aborts"]), (&json!("20"), &json!(1)));
    assert_eq!(status["open_alters"][0]["source_position"], "7-2-1");
    assert_eq!(status["owed_aborts"][0]["tiers_owing_abort"], json!(["c"]));
    assert_eq!(status["deferred_crashes"], json!([{ "origin_server": "2", "last_position": "900" }]));
}

#[tokio::test]
async fn explain_follows_a_wait_down_to_its_root_causes_and_takes_nothing() {
    let gate = incident().await;
    let expected = "\
Tier lake is at 19 (transaction 1); the stable watermark is 80 (0-1-7,7-2-1).

rows d.b 40 40, for p1: WAIT
- EARLIER_DDL: The tier must first apply and mark the DDL at 30.
  ddl 30 (0-1-3: RENAME TABLE a TO b), for p1: WAIT
  - CONSUMER_BEHIND: Consumer \"p0\" must raise its seen_through from 20 to 30.
  - EARLIER_ROWS: Consumer \"p0\" must first apply and mark the rows of d.a from 20 to 20.
    rows d.a 20 20, for p0: SAFE

Root causes:
  Consumer \"p0\" has seen through 20 (transaction 2). It must read on and report that, even without rows: check that it runs.
  `rows d.a 20 20` is safe. Consumer \"p0\" must apply and mark it: check that it runs.
";
    assert_eq!(gate.run("explain --feed main --tier lake --consumer p1 rows d.b 0-1-4,7-2-0 40"), expected);
    assert_eq!(json_of(&gate, "explain --feed main --tier lake")["root_causes"].as_array().unwrap().len(), 2);

    assert_eq!(json_of(&gate, "explain --feed main --tier lake rows d.a 20 20")["steps"].as_array().unwrap().len(), 1);

    // A consumer that never started holds the tier, although no key waits for it.
    gate.run("tier create pond --feed main --consumer p0 --consumer absent --initial-checkpoint 70");
    let mut consumer = gate.client.unjoined_consumer(&ConsumerName::new(FEED, "pond").named("p0"));
    consumer.check(&[Rows::new(Table::new("d", "a"), 90, 90).into()], 90).await.unwrap();
    assert_contains(
        &gate.run("explain --feed main --tier pond"),
        &["Producer \"default\" is at 80", "Consumer \"absent\""],
    );

    // A GTID names an ALTER even where the other domains are needed to work out its position.
    assert_contains(&gate.run("explain --feed main --tier c abort 7-2-1"), &["abort 60", "ALTER_OPEN", "report-crash"]);
    assert_contains(
        &gate.run("explain --feed main --tier c"),
        &["The replica last reported 60", "is open on server \"1\""],
    );
    gate.run("report-crash --feed main --origin-server 1 --last-position 80");
    assert_contains(&gate.run("explain --feed main --tier c"), &["`abort 50` is due", "ddlgate agent replica"]);

    let guard = ConsumerName::new(FEED, "c");
    gate.client.join_consumer(&guard).await.unwrap();
    let decisions = gate.client.preview(&guard, &[Key::AlterAbort(50)], 0).await.unwrap();
    assert_eq!(decisions[0].verdict, ddlgate_client::Verdict::Safe, "explain took the abort in hand");
}

#[tokio::test]
async fn users_text_cannot_steer_the_terminal() {
    let gate = Gate::start().await;
    let name = "x\u{1b}[2J";
    let mut printed = gate.run(&format!("feed create {name} --dialect tidb --producer {name}"));
    printed += &gate.run(&format!("tier create {name} --feed {name}"));
    let mut producer = gate.client.join_producer(name, "").await.unwrap();
    producer.register_ddl(1, &logged(name, name)).await.unwrap();
    producer.advance_watermark_to(1, "", name).await.unwrap();
    printed += &(gate.run("status") + &gate.run(&format!("explain --feed {name} --tier {name}")));
    assert_contains(&printed, &["x\\u{1b}[2J", "DDL NOT UNDERSTOOD"]);
    assert!(!(printed + &gate.server.log()).contains('\u{1b}'));
}

#[tokio::test]
async fn a_mistake_ends_with_its_cause_and_the_next_step() {
    let mut gate = incident().await;
    let cases = [
        ("status --feed nope", "FEED_NOT_FOUND"),
        ("explain --feed main --tier nope", "`ddlgate status` lists its tiers"),
        ("explain --feed main --tier c ddl", "is no key; give"),
        ("feed create main --dialect mysql", "another value of dialect"),
        ("tier create t --feed main --initial-checkpoint 0-1-99,7-2-1", "NOT_STABLE"),
        ("report-crash --feed main --origin-server 1 --last-position bin.000001:4", "such as 0-1-12"),
        ("agent binlog --feed main --source nonsense", "give mysql://USER"),
        ("agent binlog --feed main --source mysql://u@127.0.0.1:1 --password-file /no/such/file", "password file"),
    ];
    for (words, message) in cases {
        assert_contains(&Process::spawn(&mut gate.cli(words)).failure().await, &[message]);
    }
    gate.server.kill();
    assert_contains(&Process::spawn(&mut gate.cli("status")).failure().await, &[&gate.address, "check that it runs"]);
}
