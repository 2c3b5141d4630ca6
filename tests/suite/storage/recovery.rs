//! The target's own progress, against a second process, a lost coordinator and a replaced target.

use std::{fs, process::Command};

use ddlgate_tests::{changefeed::*, *};
use mysql_async::prelude::Queryable;

use super::{Rig, insert, with_old_values};

#[tokio::test]
async fn a_process_that_wakes_up_after_it_was_replaced_changes_nothing() {
    let rig = Rig::new(with_old_values()).await;
    let a = rig.create("a", false);
    rig.catch_up(11, "").await;
    rig.rows(&a, &[insert(20, 1, "a")]);
    rig.directory.checkpoint(21);
    let mut locker = rig.target.connect().await;
    locker.query_drop("LOCK TABLES d.a READ").await.unwrap();
    let zombie = rig.spawn("");
    rig.target.until_threads(1, "state LIKE 'Waiting for table%'").await;
    let signal = |name| {
        assert!(
            Command::new("sh").args(["-c", "kill -$0 $1", name, &zombie.id().to_string()]).status().unwrap().success()
        );
    };
    signal("STOP");
    locker.disconnect().await.unwrap();
    rig.catch_up(21, "").await;
    signal("CONT");
    assert_contains(&zombie.failure().await, &["FENCED"]);
    rig.assert_holds("a", "1a").await;
}

#[tokio::test]
async fn a_feed_that_is_made_anew_goes_on_from_the_targets_progress() {
    let mut rig = Rig::new(with_old_values()).await;
    let a = rig.create("a", false);
    rig.rows(&a, &[insert(20, 1, "a")]);
    rig.directory.ddl(&a, 30, Action::Truncate, "TRUNCATE TABLE a");
    rig.directory.rows(&a, 30, &[insert(40, 2, "b"), insert(50, 3, "c")]);
    rig.directory.checkpoint(41);
    let mut agent = rig.spawn("");
    rig.until_holds("a", "2b").await;
    rig.gate.server.kill();
    fs::remove_dir_all(rig.gate.data_dir()).unwrap();
    rig.gate.restart().await;
    rig.directory.checkpoint(51);
    rig.until_holds("a", "2b 3c").await;
    until("the tier to catch up", async || rig.gate.status().await.tiers[0].checkpoint == 50).await;
    rig.assert_holds("a", "2b 3c").await;
    agent.ask_to_stop();
    assert!(agent.exit_status().await.success());
}

#[tokio::test]
async fn a_target_that_is_not_where_the_tier_is_gets_nothing() {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(20, 1, "a"), insert(30, 2, "b")]);
    rig.directory.ddl(&a, 40, Action::Comment, "ALTER TABLE a COMMENT 'x'");
    rig.catch_up(41, "").await;

    // As after a restore from a backup.
    rig.target.run("DELETE FROM ddlgate.ddls WHERE position = 40").await;
    assert_contains(&rig.refusal(41, "").await, &["not by the target's own progress", "tier reset"]);
    rig.gate.run(&format!("tier reset lake --feed {FEED} --checkpoint 0 --reason test"));
    rig.catch_up(41, "").await;

    // As after seeding it anew.
    rig.target.run("DELETE FROM d.a WHERE id = 2").await;
    rig.gate.run(&format!("tier reset lake --feed {FEED} --checkpoint 25 --reason test"));
    let log = rig.refusal(41, "").await;
    let forget = log.split_once("run \"").and_then(|(_, rest)| rest.split_once('"')).expect(&log).0;
    rig.target.run(forget).await;
    rig.catch_up(41, "").await;
    rig.assert_holds("a", "1a 2b").await;

    rig.target.run("DROP DATABASE ddlgate").await;
    assert_contains(&rig.refusal(41, "").await, &["this target has no progress of it"]);
}

#[tokio::test]
async fn repairs_and_compaction_at_the_coordinator_are_followed() {
    let rig = Rig::new(Options { commit_ts: false, ..Options::default() }).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(15, 1, "a")]);
    rig.directory.ddl(&a, 20, Action::Truncate, "TRUNCATE TABLE a");
    rig.directory.ddl(&a, 30, Action::Comment, "ALTER TABLE a COLLATE only_in_tidb");
    rig.gate.run(&format!("feed create {FEED} --dialect tidb"));
    rig.gate.run(&format!("tier create lake --feed {FEED}"));
    rig.gate.run(&format!("tier policy lake --feed {FEED} --approval on --reason test"));
    assert_contains(&rig.refusal(31, "").await, &["nothing is released"]);
    rig.gate.run(&format!("ddl skip 20 --feed {FEED} --tier lake --reason test"));
    let mut replace = rig.gate.cli(&format!("ddl replace 30 --feed {FEED} --tier lake --reason test"));
    assert!(replace.arg("ALTER TABLE a COMMENT 'x'").output().unwrap().status.success());
    for _ in 0..2 {
        rig.catch_up(31, "").await;
    }
    rig.gate.run(&format!("feed compact --feed {FEED} --reason test"));
    assert_eq!(rig.gate.status().await.compacted_through, 30);
    rig.rows(&a, &[insert(16, 2, "b")]);
    assert_contains(&rig.refusal(31, "").await, &["STALE"]);
    rig.directory.rows(&a, 30, &[insert(40, 3, "c")]);
    rig.catch_up(41, "--dismiss-stale").await;
    rig.catch_up(42, "").await;
    rig.assert_holds("a", "1a 3c").await;
}

#[tokio::test]
async fn the_agent_outlasts_its_target_with_the_privileges_of_the_manual() {
    let mut rig = Rig::new(with_old_values()).await;
    let grants = least_grants("On either", "loader");
    rig.target.run(&format!("CREATE USER loader; {}", grants.replace("shop", "d"))).await;
    let (a, b) = (rig.create("a", false), rig.create("b", false));
    rig.rows(&a, &[insert(20, 1, "a"), insert(30, 2, "b")]);
    rig.directory.checkpoint(21);
    let mut command = rig.gate.cli(&format!("agent storage --feed {FEED} --tier lake --poll-ms 30"));
    let agent =
        Process::spawn(command.args(["--target", &rig.target.url("loader"), "--source"]).arg(rig.directory.path()));
    rig.until_holds("a", "1a").await;
    rig.target.shut_down().await;
    rig.directory.ddl(&b.renamed("c"), 40, Action::Rename, "RENAME TABLE d.b TO d.c");
    rig.directory.ddl(&b, 40, Action::Rename, "RENAME TABLE d.a TO d.b");
    rig.directory.checkpoint(41);
    agent.until_logged("no connection to the target").await;
    rig.target.start().await;
    rig.until_holds("b", "1a 2b").await;
}

#[tokio::test]
async fn a_file_above_the_checkpoint_has_no_say_in_the_order_of_a_rename() {
    let rig = Rig::new(Options::default()).await;
    rig.catch_up(5, "").await;
    let table = "(id INT PRIMARY KEY, v VARCHAR(9))";
    let seed = format!("CREATE TABLE d.a {table}; CREATE TABLE d.b {table}; INSERT d.a VALUE (1, 'a')");
    rig.target.run(&format!("{seed}; INSERT d.b VALUE (2, 'b')")).await;
    let shape = |name| Shape::new("d", name, vec![Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    rig.directory.ddl(&shape("c"), 20, Action::Rename, "RENAME TABLE d.a TO d.c");
    rig.directory.ddl(&shape("a"), 20, Action::Rename, "RENAME TABLE d.b TO d.a");
    // The DROP before it is not there yet, so the name looks as if it had been free.
    rig.directory.ddl(&shape("a"), 40, Action::CreateTable, &format!("CREATE TABLE a {table}"));
    rig.catch_up(21, "--give-up-after 2").await;
    rig.assert_holds("c", "1a").await;
    rig.assert_holds("a", "2b").await;
}
