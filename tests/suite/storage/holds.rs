//! Bad input holds its own table, names its cause, and loses nothing.

use std::fs;

use ddlgate_tests::{changefeed::*, *};

use super::{Rig, insert, row, update};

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
async fn a_late_row_that_is_no_replay_holds_its_table_until_it_is_dismissed() {
    let mut rig = Rig::new(Options::default()).await;
    let [a, b, c, d, e, f] = ["a", "b", "c", "d", "e", "f"].map(|name| rig.create(name, true));
    rig.rows(&a, &[insert(20, 1, "a")]);
    rig.directory.ddl(&a, 30, Action::Truncate, "TRUNCATE TABLE a");
    rig.rows_in(&b, "11/102", &[insert(30, 1, "a")]);
    rig.rows(&c, &[insert(30, 1, "a"), insert(90, 9, "z")]);
    rig.rows(&e, &[insert(20, 1, "a"), update(30, 1, "a", "b")]);
    rig.directory.options.commit_ts = false;
    rig.rows(&f, &[insert(0, 1, "a")]);
    rig.directory.ddl(&f, 31, Action::Truncate, "TRUNCATE TABLE f");
    rig.catch_up(41, "").await;

    rig.rows(&f, &[insert(0, 1, "a"), insert(0, 2, "b")]);
    rig.directory.options.commit_ts = true;
    // Behind a DDL, behind another partition, behind a row above the checkpoint, and twice behind a newer row.
    rig.rows(&a, &[insert(20, 1, "a"), insert(25, 2, "b")]);
    rig.rows_in(&b, "11/101", &[insert(30, 2, "b")]);
    rig.rows(&c, &[insert(20, 2, "b")]);
    rig.rows(&d, &[insert(50, 1, "a")]);
    for _ in 0..2 {
        rig.rows(&d, &[insert(45, 2, "b"), insert(50, 1, "a")]);
    }
    rig.rows(&e, &[insert(20, 1, "a")]);
    rig.directory.checkpoint(60);
    let mut agent = rig.spawn("");
    for (folder, file, line) in [("a/10", 2, 2), ("b/11/101", 1, 1), ("c/12", 2, 1), ("d/13", 2, 1), ("f/15", 2, 2)] {
        agent.until_logged(&format!("d/{folder}/CDC{file:020}.csv, line {line}: the row is STALE")).await;
    }
    rig.rows(&e, &[insert(65, 2, "b")]);
    rig.directory.checkpoint(70);
    rig.until_holds("e", "1b 2b").await;
    agent.kill();
    assert!(!agent.log().contains("`e` is held"), "{}", agent.log());

    rig.catch_up(100, "--dismiss-stale").await;
    rig.catch_up(101, "").await;
    for (table, rows) in [("a", ""), ("b", "1a"), ("c", "1a 9z"), ("d", "1a"), ("f", "")] {
        rig.assert_holds(table, rows).await;
    }
}

#[tokio::test]
async fn a_row_past_max_allowed_packet_is_held_with_its_line() {
    let rig = Rig::new(Options::default()).await;
    rig.target.run("SET GLOBAL max_allowed_packet = 65536").await;
    let a = Shape::new("d", "a", [Column::key("id", "INT"), Column::new("v", "LONGTEXT")]);
    rig.directory.ddl(&a, 10, Action::CreateTable, "CREATE TABLE a (id INT PRIMARY KEY, v LONGTEXT)");
    // Together these are past the limit too.
    rig.rows(&a, &(1..=9).map(|id| insert(20, id, &"x".repeat(30_000))).collect::<Vec<_>>());
    rig.catch_up(21, "").await;
    rig.rows(&a, &[insert(30, 10, "x"), insert(30, 11, &"x".repeat(70_000))]);
    rig.directory.checkpoint(31);
    let mut agent = rig.spawn("--until-caught-up --give-up-after 600");
    agent.until_logged("CDC00000000000000000002.csv, line 2: the row needs a packet of").await;
    rig.target.run("SET GLOBAL max_allowed_packet = 131072").await;
    assert!(agent.exit_status().await.success());
    assert!(agent.log().contains("max_allowed_packet is 65536") && !agent.log().contains("no connection"));
    assert_eq!(rig.target.value("SELECT SUM(LENGTH(v)) FROM d.a").await, "340001");
}

#[tokio::test]
async fn a_looser_key_on_the_target_overwrites_no_row() {
    for commit_ts in [false, true] {
        let rig = Rig::new(Options { commit_ts, ..Options::default() }).await;
        let create = |name, version, columns: [Column; 2], key| {
            let (shape, query) =
                (Shape::new("d", name, columns), format!("CREATE TABLE {name} (id INT, v VARCHAR(9){key})"));
            rig.directory.ddl(&shape, version, Action::CreateTable, &query);
            shape
        };
        let a = create("a", 10, [Column::new("id", "INT"), Column::key("v", "VARCHAR")], ", PRIMARY KEY (v)");
        let b = create("b", 11, [Column::key("id", "INT"), Column::key("v", "VARCHAR")], ", PRIMARY KEY (id, v)");
        let c = rig.create("c", true);
        let d = create("d", 13, [Column::new("id", "INT"), Column::new("v", "VARCHAR")], " NOT NULL UNIQUE");
        rig.catch_up(15, "").await;
        let alter = async |clauses: [&str; 4]| {
            for (table, clause) in ["a", "b", "c", "d"].iter().zip(clauses) {
                rig.target.run(&format!("ALTER TABLE d.{table} {clause}")).await;
            }
        };
        let collation = |name| format!("MODIFY v VARCHAR(9) COLLATE utf8mb4_{name}");
        alter([
            &collation("general_ci"),
            "DROP PRIMARY KEY, ADD PRIMARY KEY (id)",
            "ADD UNIQUE (v)",
            "ADD PRIMARY KEY (id)",
        ])
        .await;
        let rows = [(&a, 2, "A"), (&b, 1, "b"), (&c, 2, "a"), (&d, 1, "b")];
        rows.iter().for_each(|(shape, ..)| drop(rig.rows(shape, &[insert(20, 1, "a")])));
        rig.catch_up(21, "").await;
        rows.iter().for_each(|(shape, id, v)| drop(rig.rows(shape, &[insert(30, *id, v)])));
        rig.directory.checkpoint(31);
        let mut agent = rig.spawn("--until-caught-up --give-up-after 600");
        for (table, version) in ["a", "b", "c", "d"].iter().zip(10..) {
            agent.until_logged(&format!("d/{table}/{version}/CDC{:020}.csv, line 1: the row collides", 2)).await;
            rig.assert_holds(table, "1a").await;
        }
        alter([&collation("bin"), "DROP PRIMARY KEY, ADD PRIMARY KEY (id, v)", "DROP KEY v", "DROP PRIMARY KEY"]).await;
        assert!(agent.exit_status().await.success());
        for (shape, id, v) in rows {
            rig.assert_holds(&shape.table, &format!("1a {id}{v}")).await;
        }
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
