//! The options of a changefeed that no file names, or that change while it runs.

use std::fs;

use ddlgate_tests::{changefeed::*, *};

use super::{Rig, at, insert, row, update};

const DAY: u64 = 86_400;

#[tokio::test]
async fn commit_ts_may_be_turned_on_and_off_within_a_folder() {
    let mut rig = Rig::new(Options::default()).await;
    let tables =
        [("a", false), ("b", true), ("c", false), ("d", true)].map(|(name, is_on)| (rig.create(name, true), is_on));
    let changes = [
        insert(at(1), 1, "a"),
        update(at(2), 1, "a", "b"),
        (at(3), Change::Delete(row(1, "b"))),
        insert(at(4), 2, "a"),
        update(at(5), 2, "a", "b"),
        update(at(6), 2, "b", "c"),
        insert(at(7), 3, "a"),
    ];
    // Each switch is a restart, and so begins with a replay. The agent finds the last three switches at once.
    for (life, part) in [0..3, 1..4, 3..5, 4..6, 5..7].into_iter().enumerate() {
        for (shape, is_on) in &tables {
            let is_csv = shape.table.as_str() < "c";
            let format = if is_csv { Format::Csv(Csv::default()) } else { Format::Canal(Canal::default()) };
            rig.directory.options = Options { format, commit_ts: is_on ^ (life % 2 == 1), ..Options::default() };
            rig.rows(shape, &changes[part.clone()]);
        }
        if life < 2 {
            rig.catch_up(at(part.end as u64) + 1, "").await;
        }
    }
    // The rows must come before it, and find their table under its old name.
    for ((shape, _), second) in tables.iter().zip(10..) {
        let query = format!("RENAME TABLE d.{0} TO d.{0}2", shape.table);
        rig.directory.ddl(&shape.renamed(&format!("{}2", shape.table)), at(second), Action::Rename, &query);
    }
    rig.catch_up(at(20), "").await;
    for table in ["a2", "b2", "c2", "d2"] {
        rig.assert_holds(table, "2c 3a").await;
    }
}

#[tokio::test]
async fn what_depends_on_the_time_zone_waits_until_it_is_given() {
    let rig = Rig::new(Options { time_zone: "", ..Options::default() }).await;
    let a = Shape::new("d", "a", [Column::key("id", "INT"), Column::new("v", "TIMESTAMP")]);
    rig.directory.ddl(&a, 10, Action::CreateTable, "CREATE TABLE a (id INT PRIMARY KEY, v TIMESTAMP NULL)");
    rig.rows(&a, &[insert(at(0), 1, "2026-03-10 14:00:00")]);
    let (mut b, c) = (rig.create("b", true), rig.create("c", true));
    for shape in [&b, &c] {
        rig.rows(shape, &[insert(at(0), 1, "a")]);
    }
    b.columns.push(Column::new("made", "DATETIME"));
    rig.directory.ddl(&b, at(1), Action::AddColumn, "ALTER TABLE b ADD made DATETIME DEFAULT CURRENT_TIMESTAMP()");
    rig.directory.checkpoint(at(2));
    let mut agent = rig.spawn("");
    agent.until_logged("line 1: the TIMESTAMP column `v` depends on the time zone").await;
    agent.until_logged("what the DDL puts in the rows of `d`.`b` depends on the time zone").await;
    rig.until_holds("c", "1a").await;
    rig.assert_holds("a", "").await;
    agent.kill();

    rig.catch_up(at(2), "--time-zone +08:00").await;
    assert_eq!(rig.target.value("SELECT UNIX_TIMESTAMP(v) FROM d.a").await, "1773122400");
    assert_eq!(rig.target.value("SELECT CAST(made AS CHAR) FROM d.b").await, "2026-03-10 14:00:01");
}

#[tokio::test]
async fn days_that_may_have_expired_unread_hold_the_feed() {
    let rig = Rig::new(Options { date_separator: DateSeparator::Day, expiration_days: 2, ..Options::default() }).await;
    // The changefeed begins on day 0, with a table that was seeded.
    fs::remove_dir_all(rig.directory.path().join("d")).unwrap();
    let a = Shape::new("d", "a", [Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    rig.target.run("CREATE DATABASE d; CREATE TABLE d.a (id INT PRIMARY KEY, v TEXT)").await;
    rig.directory.shape_only(&a, at(0));
    let folder = |day: u64| format!("{}/2026-03-{}", at(0), 10 + day);
    let write = |day: u64| drop(rig.rows_in(&a, &folder(day), &[insert(at(day * DAY + 1), day as i32, "a")]));
    let expire = |day: u64| fs::remove_dir_all(rig.directory.path().join("d/a").join(folder(day))).unwrap();
    let end_of = |day: u64| at(day * DAY + 2);
    [0, 1].into_iter().for_each(write);
    rig.catch_up(end_of(1), "").await;

    // The day on which the agent left is still there.
    [2, 3].into_iter().for_each(write);
    expire(0);
    rig.catch_up(end_of(3), "").await;
    rig.assert_holds("a", "0a 1a 2a 3a").await;

    [4, 7].into_iter().for_each(write);
    [1, 2, 3, 4].into_iter().for_each(expire);
    let advice = format!("--skip-expired {}", end_of(7) - 1);
    assert_contains(&rig.refusal(end_of(7), "").await, &["may have expired unread", &folder(3), &advice]);
    rig.assert_holds("a", "0a 1a 2a 3a").await;

    let mut new_tier = rig.directory.agent(&rig.gate, "new", &rig.target);
    new_tier
        .args(["--until-caught-up", "--give-up-after", "0", "--changefeed-config"])
        .arg(rig.directory.config_path());
    assert_contains(&Process::spawn(&mut new_tier).failure().await, &["may have expired", "file-expiration-days is 2"]);

    rig.catch_up(end_of(7), &advice).await;
    rig.catch_up(end_of(7) + 1, "").await;
    rig.assert_holds("a", "0a 1a 2a 3a 7a").await;
}

#[tokio::test]
async fn a_short_row_is_never_read_as_another_table_suggests() {
    let mut rig = Rig::new(Options { commit_ts: false, ..Options::default() }).await;
    rig.rows(&rig.create("a", true), &[insert(at(1), 1, "a")]);
    let columns = [Column::key("id", "BIGINT"), Column::new("v", "INT"), Column::new("w", "INT")];
    let (old, new) = (Shape::new("d", "b", columns[..2].to_vec()), Shape::new("d", "b", columns));
    rig.directory.ddl(&old, 11, Action::CreateTable, "CREATE TABLE b (id BIGINT PRIMARY KEY, v INT)");
    rig.directory.ddl(&new, at(2), Action::AddColumn, "ALTER TABLE b ADD w INT DEFAULT 7");
    rig.directory.checkpoint(at(3));
    let agent = rig.spawn("");
    rig.until_holds("a", "1a").await;

    // The process has seen a table without commit-ts. Read in that way, this row would have its commit-ts as its id.
    rig.directory.options.commit_ts = true;
    rig.directory.rows(&old, at(2), &[(at(4), Change::Insert(vec![1.into(), 2.into()]))]);
    rig.directory.checkpoint(at(5));
    agent.until_logged("it is unclear whether it begins with the fields of include-commit-ts").await;
    rig.assert_holds("b", "").await;

    // The next file of its folder reads in only one way.
    rig.directory.rows(&new, at(2), &[(at(6), Change::Insert(vec![3.into(), 4.into(), 5.into()]))]);
    rig.directory.checkpoint(at(7));
    rig.until_holds("b", "12 34").await;
    assert_eq!(rig.target.value("SELECT GROUP_CONCAT(w ORDER BY id) FROM d.b").await, "7,5");
}

#[tokio::test]
async fn folders_by_table_id_get_their_databases_and_are_never_mixed() {
    let rig = Rig::new(Options::default()).await;
    fs::remove_dir_all(rig.directory.path().join("d")).unwrap();
    let a = Shape::new("d", "a", [Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    let ddl = |id: u64, shape: &Shape, version, action, query: &str| {
        let file = SchemaFile::new(shape, version, action, query);
        rig.directory.write(file.path_in(&id.to_string()), file.bytes());
    };
    let rows = |id: u64, shape: &Shape, version: u64, change| {
        rig.directory.data(&format!("{id}/{version}"), None, rig.directory.options.encode(shape, &[change], 0));
    };
    let create = |name| format!("CREATE TABLE IF NOT EXISTS {name} (id INT PRIMARY KEY, v VARCHAR(9))");
    let (b, spare) = (a.renamed("b"), Shape { database: "e".into(), ..a.renamed("t") });
    ddl(101, &a, 10, Action::CreateTable, &create("a"));
    ddl(102, &b, 11, Action::CreateTable, &create("b"));
    rows(101, &a, 10, insert(20, 1, "a"));
    // A swap through a new database leaves two names at one version in the folder of 101.
    ddl(101, &spare, 30, Action::Rename, "RENAME TABLE d.a TO e.t");
    ddl(102, &a, 30, Action::Rename, "RENAME TABLE d.b TO d.a");
    ddl(101, &b, 30, Action::Rename, "RENAME TABLE e.t TO d.b");
    rows(101, &b, 30, insert(40, 2, "b"));
    rig.catch_up(41, "").await;
    rig.assert_holds("b", "1a 2b").await;

    ddl(105, &b, 50, Action::CreateTable, &create("b"));
    rows(105, &b, 50, insert(60, 3, "c"));
    assert_contains(&rig.refusal(61, "").await, &["`d`.`b`", "use-table-id-as-path", "DROP DATABASE `d`"]);
    rig.assert_holds("b", "1a 2b").await;
    rig.target.run("DROP DATABASE d").await;
    rig.catch_up(61, "").await;
    rig.assert_holds("b", "3c").await;
}
