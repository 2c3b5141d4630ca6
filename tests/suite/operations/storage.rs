//! The storage agent.

use ddlgate_tests::{changefeed::*, *};

use super::{KEEP_NOTHING, back_up, paste, repair, until_at, until_compacted};
use crate::storage::{Rig, insert};

async fn rig(commit_ts: bool, flags: &[&str]) -> Rig {
    let rig = Rig::new(Options { commit_ts, gives_config: true, ..Options::default() }).await;
    Rig { gate: Gate::start_with(flags).await, ..rig }
}

#[tokio::test]
async fn after_a_restore_nothing_runs_twice_and_what_never_ran_does() {
    for commit_ts in [true, false] {
        let mut rig = rig(commit_ts, &[]).await;
        // A table without a key shows a row that is applied twice, but it needs commit-ts.
        let (a, b) = (rig.create("a", !commit_ts), rig.create("b", !commit_ts));
        rig.rows(&a, &[insert(15, 1, "a")]);
        rig.directory.checkpoint(16);
        let agent = rig.spawn("");
        until_at(&rig.gate, "lake", 15).await;
        let backup = back_up(&rig.gate);

        rig.directory.ddl(&b, 20, Action::Truncate, "TRUNCATE TABLE b");
        rig.directory.rows(&b, 20, &[insert(25, 2, "b")]);
        for shape in [&a, &b] {
            rig.directory.ddl(shape, 30, Action::Rename, "RENAME TABLE d.a TO d.x, d.b TO d.a, d.x TO d.b");
        }
        rig.directory.rows(&a, 30, &[insert(35, 3, "c")]);
        rig.directory.checkpoint(36);
        until_at(&rig.gate, "lake", 35).await;

        rig.gate.server.kill();
        rig.directory.ddl(&b, 40, Action::Truncate, "TRUNCATE TABLE b");
        rig.directory.rows(&b, 40, &[insert(45, 4, "d")]);
        rig.directory.checkpoint(46);
        rig.gate.restore(&backup).await;
        until_at(&rig.gate, "lake", 45).await;
        rig.assert_holds("a", "2b 3c").await;
        rig.assert_holds("b", "4d").await;
        assert_eq!(agent.log().matches("ran a DDL").count(), 6);
    }
}

#[tokio::test]
async fn a_failed_ddl_is_replaced_or_skipped_and_a_held_one_approved() {
    let rig = rig(true, KEEP_NOTHING).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(15, 1, "a")]);
    rig.directory.ddl(&a, 20, Action::Comment, "ALTER TABLE a COLLATE only_in_tidb");
    rig.directory.ddl(&a, 30, Action::Comment, "ALTER TABLE a COLLATE only_in_tidb_too");
    rig.directory.ddl(&a, 40, Action::Truncate, "TRUNCATE TABLE a");
    rig.directory.ddl(&a, 45, Action::RemoveTtl, "ALTER TABLE a REMOVE TTL");
    rig.directory.rows(&a, 45, &[insert(50, 2, "b")]);
    rig.directory.checkpoint(51);
    let agent = rig.spawn("");
    agent.until_logged("the DDL at 20 is held").await;
    repair(&rig.gate, "tier policy lake --approval on");
    for (position, sql) in [(45, "ALTER TABLE a ADD KEY k (v)"), (20, "ALTER TABLE a COMMENT 'x'")] {
        let mut replace = rig.gate.cli(&format!("ddl replace {position} --feed {FEED} --tier lake --reason test"));
        assert!(replace.arg(sql).output().unwrap().status.success());
    }
    agent.until_logged("the DDL at 30 is held").await;
    repair(&rig.gate, "ddl skip 30 --tier lake");
    until_at(&rig.gate, "lake", 39).await;
    rig.assert_holds("a", "1a").await;
    paste(&rig.gate, &rig.gate.run("explain --feed main --tier lake"), "ddl approve");
    until_compacted(&rig.gate, 50).await;
    drop(agent);

    rig.catch_up(52, "--give-up-after 5").await;
    rig.assert_holds("a", "2b").await;
    let definition: String = rig.target.rows("SHOW CREATE TABLE d.a").await[0].get(1).unwrap();
    assert_contains(&definition, &["COMMENT='x'", "KEY `k`"]);
}

#[tokio::test]
async fn a_skip_holds_though_the_agent_was_stopped_or_the_coordinator_forgets_it() {
    for commit_ts in [true, false] {
        let mut rig = rig(commit_ts, &[]).await;
        let a = rig.create("a", true);
        rig.rows(&a, &[insert(15, 1, "a")]);
        rig.catch_up(16, "").await;
        let backup = back_up(&rig.gate);
        repair(&rig.gate, "tier policy lake --approval on");
        for (version, id) in [(20, 2), (30, 3)] {
            rig.directory.ddl(&a, version, Action::Truncate, "TRUNCATE TABLE a");
            rig.directory.rows(&a, version, &[insert(version + 5, id, "b")]);
            assert_contains(&rig.refusal(version + 6, "").await, &["nothing is released"]);
            repair(&rig.gate, &format!("ddl skip {version} --tier lake"));
            rig.catch_up(version + 6, "--give-up-after 5").await;
        }
        // As if the agent had never learnt of the second.
        rig.target.run("DELETE FROM ddlgate.ddls WHERE position = 30").await;
        rig.gate.restore(&backup).await;
        assert_contains(&rig.refusal(36, "").await, &["has gone on without it", "--skip-ddl 30"]);
        rig.catch_up(36, "--skip-ddl 30").await;
        rig.assert_holds("a", "1a 2b 3b").await;
    }
}

/// The agent reads the audit log's words, so this fails if the coordinator changes them.
#[tokio::test]
async fn a_skip_that_was_compacted_while_the_agent_was_stopped_holds_unless_it_was_taken_back() {
    let rig = rig(true, KEEP_NOTHING).await;
    let a = rig.create("a", true);
    rig.catch_up(16, "").await;
    repair(&rig.gate, "tier policy lake --approval on");
    for version in [20, 30, 40] {
        rig.directory.ddl(&a, version, Action::Truncate, "TRUNCATE TABLE a");
    }
    assert_contains(&rig.refusal(41, "").await, &["nothing is released"]);
    for words in ["skip 30", "revert 30", "skip 40"] {
        repair(&rig.gate, &format!("ddl {words} --tier lake"));
    }
    repair(&rig.gate, "ddl skip 20 --tier lake");
    until_compacted(&rig.gate, 20).await;
    repair(&rig.gate, "ddl approve 30 --tier lake");
    assert_eq!(rig.catch_up(41, "--give-up-after 5").await.matches("ran a DDL").count(), 1);
    until_compacted(&rig.gate, 40).await;

    // As after a restore of the target.
    rig.target.run("DELETE FROM ddlgate.ddls WHERE position >= 20").await;
    assert_contains(&rig.refusal(41, "").await, &["--skip-ddl 30"]);
    assert_eq!(rig.target.value("SELECT GROUP_CONCAT(position) FROM ddlgate.ddls WHERE position >= 20").await, "20,40");
}

#[tokio::test]
async fn compacted_history_costs_no_row_and_hides_no_ddl() {
    let rig = rig(true, KEEP_NOTHING).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(15, 1, "a")]);
    let mut later = a.clone();
    later.columns[1].name = "w".into();
    rig.directory.ddl(&later, 20, Action::ModifyColumn, "ALTER TABLE a CHANGE v w VARCHAR(200)");
    later.columns.push(Column::new("v", "VARCHAR"));
    rig.directory.ddl(&later, 25, Action::AddColumn, "ALTER TABLE a ADD v VARCHAR(9) DEFAULT 'new'");
    let b = rig.create("b", true);
    rig.rows(&b, &[insert(16, 1, "a")]);
    rig.directory.ddl(&b, 30, Action::DropTable, "DROP TABLE b");
    rig.catch_up(31, "").await;
    until_compacted(&rig.gate, 30).await;

    // A replay for a table that is forgotten, and then a new row in a shape that is.
    rig.rows(&b, &[insert(16, 1, "a")]);
    rig.catch_up(31, "").await;
    rig.rows(&a, &[insert(15, 1, "a"), insert(35, 2, "b")]);
    rig.catch_up(36, "--give-up-after 5").await;
    assert_eq!(rig.target.value("SELECT GROUP_CONCAT(id, w, v ORDER BY id) FROM d.a").await, "1anew,2bnew");

    let other = fast_server().await;
    let new_tier =
        |flags: &str| Process::spawn(rig.directory.agent(&rig.gate, "new", &other).args(flags.split_whitespace()));
    assert_contains(&new_tier("").failure().await, &["compacted through", "--feed", "--start-ts"]);
    assert!(new_tier("--start-ts 35 --until-caught-up").exit_status().await.success());

    // As after a restore of the target.
    rig.target.run("CREATE TABLE d.b (id INT); DELETE FROM ddlgate.ddls WHERE position = 30").await;
    paste(&rig.gate, &rig.refusal(36, "").await, "feed delete");
    rig.catch_up(36, "").await;
    assert_eq!(rig.contents("b").await, None);
}

#[tokio::test]
async fn a_deleted_tier_stops_the_agent_and_a_deleted_feed_is_made_anew() {
    let rig = rig(false, &[]).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(15, 1, "a")]);
    rig.directory.ddl(&a, 20, Action::Comment, "ALTER TABLE a COMMENT 'x'");
    rig.directory.checkpoint(21);
    let agent = rig.spawn("");
    until_at(&rig.gate, "lake", 20).await;
    // This shows whether the file is applied again.
    rig.target.run("UPDATE d.a SET v = 'x'").await;
    rig.gate.run("feed delete main --reason test");
    until_at(&rig.gate, "lake", 20).await;
    repair(&rig.gate, "tier delete lake");
    assert_contains(&agent.failure().await, &["TIER_NOT_FOUND"]);

    rig.catch_up(21, "").await;
    rig.rows(&a, &[insert(15, 1, "a")]);
    rig.catch_up(21, "").await;
    rig.assert_holds("a", "1x").await;
}

#[tokio::test]
async fn far_past_the_quota_what_is_pending_is_still_applied() {
    let rig = rig(true, &["--quota", "20KiB"]).await;
    let a = rig.create("a", true);
    rig.directory.checkpoint(16);
    let agent = rig.spawn("");
    until_at(&rig.gate, "lake", 15).await;
    repair(&rig.gate, "tier policy lake --approval on");
    rig.directory.ddl(&a, 20, Action::Truncate, "TRUNCATE TABLE a");
    rig.directory.rows(&a, 20, &[insert(25, 1, "a")]);
    rig.directory.checkpoint(26);
    until("the rows to be declared", async || rig.gate.status().await.tiers[0].consumers[0].seen_through == 25).await;

    let b = Shape::new("d", "b", vec![Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    let create = format!("CREATE TABLE b (id INT PRIMARY KEY, v VARCHAR(9)) /* {} */", "x".repeat(30_000));
    rig.directory.ddl(&b, 30, Action::CreateTable, &create);
    rig.directory.rows(&b, 30, &[insert(35, 2, "b")]);
    rig.directory.checkpoint(36);
    agent.until_logged("QUOTA_REACHED").await;
    repair(&rig.gate, "ddl approve 20 --tier lake");
    rig.until_holds("a", "1a").await;
}
