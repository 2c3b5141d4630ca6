//! Bad input holds its own table, names its cause, and loses nothing.

use std::fs;

use ddlgate_tests::{changefeed::*, *};

use super::{Rig, insert, row};

#[tokio::test]
async fn damage_holds_its_table_until_the_cause_is_gone() {
    let rig = Rig::new(Options::default()).await;
    let mut files = Vec::new();
    for name in ["a", "b", "c", "d", "e", "f", "g"] {
        let shape = rig.create(name, true);
        let path = rig.rows(&shape, &[insert(20, 1, "a"), insert(21, 2, "b"), insert(22, 3, "c")]);
        rig.rows(&shape, &[insert(23, 4, "d")]);
        rig.directory.ddl(
            &shape,
            30 + files.len() as u64,
            Action::DropPrimaryKey,
            &format!("ALTER TABLE {name} DROP PRIMARY KEY"),
        );
        files.push((fs::read_to_string(&path).unwrap(), path));
    }
    type Spoil = fn(&str) -> String;
    let damage: [(Spoil, &str); 6] = [
        (|text| text[..text.len() - 4].into(), "d/a/10/CDC00000000000000000001.csv, line 3: the file is half written"),
        (
            |text| text.replace("\"b\"\r", "\"b\",7\r"),
            "d/b/11/CDC00000000000000000001.csv, line 2: the row has the wrong width",
        ),
        (|_| String::new(), "d/c/12/CDC00000000000000000001.csv is missing or empty"),
        (
            |text| text.replace("\"b\"", &format!("\"{}\"", "b".repeat(201))),
            "line 2: the target refused it with error 1406",
        ),
        (|text| text.replace(",21,", ",91,"), "d/e/14/CDC00000000000000000001.csv, line 3: the commit-ts steps back"),
        (
            |text| text.replace(",22,", ",92,"),
            "d/f/15/CDC00000000000000000002.csv, line 1: the commit-ts 23 is no replay",
        ),
    ];
    for ((text, path), (spoil, _)) in files.iter().zip(damage) {
        rig.directory.write(path, spoil(text));
    }
    let seeded = Shape::new("d", "h", [Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    rig.directory.shape_only(&seeded, 17);
    rig.rows(&seeded, &[insert(20, 1, "a")]);
    rig.directory.checkpoint(50);
    let mut agent = rig.spawn("--until-caught-up --give-up-after 600");
    for (_, message) in damage {
        agent.until_logged(message).await;
    }
    agent.until_logged("d/h/17/CDC00000000000000000001.csv, line 1: the target table `d`.`h` does not exist").await;
    rig.until_holds("g", "1a 2b 3c 4d").await;
    assert!(rig.gate.status().await.tiers[0].checkpoint < 20);

    files.iter().for_each(|(text, path)| drop(rig.directory.write(path, text)));
    rig.target.run("CREATE TABLE d.h (id INT PRIMARY KEY, v TEXT)").await;
    assert!(agent.exit_status().await.success());
    for name in ["a", "b", "c", "d", "e", "f"] {
        rig.assert_holds(name, "1a 2b 3c 4d").await;
    }
    rig.assert_holds("h", "1a").await;
}

#[tokio::test]
async fn a_stale_file_stops_the_agent_until_it_is_dismissed() {
    for commit_ts in [false, true] {
        let rig = Rig::new(Options { commit_ts, gives_config: true, ..Options::default() }).await;
        let a = rig.create("a", true);
        rig.rows(&a, &[insert(20, 1, "a")]);
        rig.directory.ddl(&a, 30, Action::Truncate, "TRUNCATE TABLE a");
        rig.directory.rows(&a, 30, &[insert(40, 2, "b")]);
        let log = rig.catch_up(41, "").await;
        assert_eq!(log.matches("carry no commit-ts").count(), usize::from(!commit_ts));
        rig.rows(&a, &[insert(if commit_ts { 20 } else { 0 }, 1, "a")]);
        if commit_ts {
            // That was a replay, while this row was lost.
            rig.catch_up(41, "").await;
            rig.directory.ddl(&a, 50, Action::Comment, "ALTER TABLE a COMMENT 'x'");
            rig.catch_up(51, "").await;
            rig.directory.rows(&a, 30, &[insert(45, 3, "c")]);
        }
        assert_contains(&rig.spawn("").failure().await, &["CDC00000000000000000002.csv", "STALE", "--dismiss-stale"]);
        rig.catch_up(60, "--dismiss-stale").await;
        rig.catch_up(61, "").await;
        rig.assert_holds("a", "2b").await;
    }
}

#[tokio::test]
async fn an_update_that_has_lost_its_old_key_is_refused() {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(20, 1, "a"), (30, Change::Update(row(1, "a"), row(2, "a")))]);
    assert_contains(&rig.refusal(31, "").await, &["line 2: the update's old key is lost", "output-old-value"]);
    assert!(!rig.contents("a").await.unwrap().contains('2'));
}

#[tokio::test]
async fn an_option_in_doubt_is_looked_for_in_other_files_and_else_named() {
    let rig =
        Rig::new(Options { format: Format::Csv(Csv { hex: true, ..Csv::default() }), ..Options::default() }).await;
    let a = Shape::new("d", "a", [Column::key("id", "INT"), Column::new("v", "BLOB")]);
    rig.directory.ddl(&a, 10, Action::CreateTable, "CREATE TABLE a (id INT PRIMARY KEY, v BLOB)");
    let bytes = |ts, id: i32, v: &str| [(ts, Change::Insert(vec![id.into(), Value::Bytes(v.into())]))];
    rig.rows(&a, &bytes(20, 1, "ab"));
    rig.directory.checkpoint(21);
    assert_contains(&rig.spawn("").failure().await, &["line 1", "binary-encoding-method", "--changefeed-config"]);
    rig.rows(&a, &bytes(30, 2, "abc"));
    rig.catch_up(21, "").await;
    rig.assert_holds("a", "1ab").await;
}

#[tokio::test]
async fn a_ddl_that_fails_or_comes_late_is_never_passed_over() {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(20, 1, "a")]);
    rig.target.run("CREATE DATABASE d").await;
    // The second run finds it in doubt.
    for _ in 0..2 {
        assert_contains(&rig.refusal(21, "").await, &["error 1007", "--skip-ddl 1"]);
    }
    rig.catch_up(40, "--skip-ddl 1").await;
    rig.directory.ddl(&a, 30, Action::Truncate, "TRUNCATE TABLE a");
    rig.directory.rows(&a, 30, &[insert(50, 2, "b")]);
    assert_contains(&rig.refusal(51, "").await, &["turned up after the checkpoint", "--skip-ddl 30"]);
    rig.assert_holds("a", "1a").await;
    rig.catch_up(51, "--skip-ddl 30").await;
    rig.catch_up(52, "").await;
    rig.assert_holds("a", "1a 2b").await;
}
