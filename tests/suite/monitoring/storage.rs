//! Each way in which the storage agent gets stuck shows in `status`, in `explain` and on the page.

use std::{fs, time::Duration};

use ddlgate_client::ConditionKind;
use ddlgate_tests::{changefeed::*, *};

use super::Onlooker;
use crate::storage::{Rig, insert};

async fn start(options: Options) -> (Rig, Onlooker) {
    let (mut rig, onlooker) = tokio::join!(Rig::new(options), Onlooker::start(&[]));
    rig.gate.endpoints.clone_from(&onlooker.gate.endpoints);
    (rig, onlooker)
}

#[tokio::test]
async fn the_storage_agent_names_its_held_table_without_the_data_of_its_rows() {
    let (rig, onlooker) = start(Options::default()).await;
    let path = rig.rows(&rig.create("a", true), &[insert(20, 1, "a")]);
    let text = fs::read_to_string(&path).unwrap();
    rig.directory.write(&path, text.replace(",1,", ",\"private\","));
    rig.directory.checkpoint(50);
    let agent = rig.spawn("");
    agent.until_logged("private").await;
    let shown = onlooker.until_shown("lake", "Table held", &["TABLE_HELD", "`d`.`a`", ".csv, line 1"]).await;
    assert!(!shown.contains("private"), "{shown}");
    until("the hold to need a person", async || onlooker.needs_person()).await;

    rig.directory.write(&path, text);
    onlooker.until_well("lake").await;
}

#[tokio::test]
async fn a_lost_target_a_late_file_and_a_ddl_that_is_not_understood_each_show_their_cause() {
    let (mut rig, onlooker) = start(Options { commit_ts: false, ..Options::default() }).await;
    let a = rig.create("a", true);
    rig.directory.ddl(&a, 30, Action::Truncate, "TRUNCATE TABLE a");
    rig.catch_up(31, "").await;

    rig.target.shut_down().await;
    let mut agent = rig.spawn("");
    let cause = format!("no connection to 127.0.0.1:{}", rig.target.port);
    onlooker.until_shown("lake", "Unreachable", &["TARGET_UNREACHABLE", &cause, "Check that the server runs"]).await;
    rig.target.start().await;
    onlooker.until_well("lake").await;

    rig.rows(&a, &[insert(20, 1, "private")]);
    let parts = ["the row is STALE", "TABLE_HELD", "`d`.`a`", ".csv, line 1", "--dismiss-stale"];
    let shown = onlooker.until_shown("lake", "", &parts).await;
    // The page has words of its own for the coordinator's conditions.
    assert_contains(&shown, &["STALE_FILES", "1 await a review", "To review: 1 stale file"]);
    assert!(!shown.contains("private") && onlooker.needs_person() && agent.is_running(), "{shown}");
    agent.kill();
    let _agent = rig.spawn("--dismiss-stale");
    onlooker.until_well("lake").await;

    rig.directory.ddl(&Shape::of_database("d"), 400, Action::DatabaseCharset, "REFURBISH DATABASE d");
    rig.directory.checkpoint(401);
    let shown = onlooker.until_shown("lake", "", &["the DDL at 400 is held"]).await;
    assert_contains(
        &shown,
        &["DDL_NOT_UNDERSTOOD", "The DDL at 400 was not understood", "ddlgate ddl tables", "Not understood"],
    );
    assert!(onlooker.needs_person());
}

#[tokio::test]
async fn a_tier_whose_tables_stay_held_is_stuck_and_each_hold_shows_its_cure() {
    let (rig, onlooker) = start(Options { commit_ts: false, ..Options::default() }).await;
    let (a, b) = (rig.create("a", false), rig.create("b", true));
    let c = Shape::new("d", "c", [Column::key("id", "INT"), Column::new("v", "TIMESTAMP")]);
    rig.directory.ddl(&c, 12, Action::CreateTable, "CREATE TABLE c (id INT PRIMARY KEY, v TIMESTAMP NULL)");
    let (d, e) = (rig.create("d", true), rig.create("e", true));
    rig.catch_up(15, "").await;
    rig.target.run("ALTER TABLE d.d ADD UNIQUE (v); SET GLOBAL max_allowed_packet = 65536").await;
    rig.rows(&a, &[insert(20, 1, "private")]);
    for dispatcher in ["1", "2"] {
        rig.directory.data(
            "d/b/11",
            Some(dispatcher),
            rig.directory.options.encode(&b, &[insert(20, 1, "private")], 0),
        );
    }
    rig.rows(&c, &[insert(20, 1, "2031-04-09 17:05:00")]);
    rig.rows(&d, &[insert(20, 1, "private"), insert(20, 2, "private")]);
    rig.rows(&e, &[insert(20, 1, &"private".repeat(10_000))]);
    rig.directory.checkpoint(21);
    // It has no time zone, and looks seldom, since a tier counts as stuck only after a minute.
    let words = format!("agent storage --feed {FEED} --tier lake --poll-ms 2000 --target {}", rig.target.url("root"));
    let _agent = Process::spawn(rig.gate.cli(&words).arg("--source").arg(rig.directory.path()));
    let causes = ["has no key", "split between dispatchers", "TIMESTAMP column `v`", "collides", "max_allowed_packet"];
    let cures = ["include-commit-ts", "--time-zone", "the upstream's keys and collations", "SET GLOBAL"];
    onlooker.until_shown("lake", "Table held", &[&causes[..], &cures].concat()).await;

    until("the tier to count as stuck", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let listed = onlooker.gate.client.conditions(FEED, None).await.unwrap().conditions;
        listed.iter().flat_map(|one| &one.condition).any(|condition| condition.kind() == ConditionKind::Stuck)
    })
    .await;
    let shown = onlooker.until_shown("lake", "", &["has no key"]).await;
    assert_contains(&shown, &["STUCK", "Its oldest pending key is still file 1 of d.a", "Pending for"]);
    assert!(!shown.contains("private") && !shown.contains("2031"), "{shown}");
    // The checkpoint has stood still for that minute, yet the producer is alive.
    assert!(!shown.contains("SILENT"), "{shown}");
}
