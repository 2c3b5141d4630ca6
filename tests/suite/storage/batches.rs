//! Batches that are large enough to be written in place and in bulk, and more tables than are taken on at once.

use ddlgate_tests::changefeed::*;

use super::{Rig, insert, row, update};

const ROWS: i32 = 100;

/// How many rows the table has with each value, as in `a:50 b:50`.
async fn counts(rig: &Rig) -> String {
    let groups = "SELECT CONCAT(v, ':', COUNT(*)) counted FROM d.a GROUP BY v";
    rig.target.value(&format!("SELECT GROUP_CONCAT(counted ORDER BY counted SEPARATOR ' ') FROM ({groups}) g")).await
}

async fn status(rig: &Rig, name: &str) -> u64 {
    rig.target.rows(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).await[0].get(1).unwrap()
}

/// With the table `a`, whose rows all have the value `a`.
async fn filled() -> (Rig, Shape) {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    rig.rows(&a, &Vec::from_iter((0..ROWS).map(|id| insert(20, id, "a"))));
    rig.catch_up(21, "").await;
    (rig, a)
}

#[tokio::test]
async fn rows_that_the_target_has_are_updated_in_place() {
    let (rig, a) = filled().await;
    let (updates, deletes) = ((0..50).map(|id| update(30, id, "a", "b")), (90..ROWS).map(|id| row(id, "a")));
    let inserts = (ROWS..ROWS + 20).map(|id| insert(31, id, "c"));
    rig.rows(&a, &Vec::from_iter(updates.chain(deletes.map(|row| (30, Change::Delete(row)))).chain(inserts)));
    let deleted = status(&rig, "Handler_delete").await;
    rig.catch_up(32, "").await;
    assert_eq!(counts(&rig).await, "a:40 b:50 c:20");
    assert_eq!(status(&rig, "Handler_delete").await - deleted, 10);
}

#[tokio::test]
async fn a_target_that_is_ahead_of_its_position_ends_equal() {
    let (rig, a) = filled().await;
    let ahead =
        "UPDATE d.a SET v = 'b' WHERE id < 10; DELETE FROM d.a WHERE id = 99; INSERT INTO d.a VALUES (100, 'x')";
    rig.target.run(&format!("{ahead}, (200, 'x')")).await;
    let mut changes = Vec::from_iter((0..50).map(|id| update(30, id, "a", "b")));
    changes.extend([(30, Change::Delete(row(99, "a"))), insert(30, 100, "c"), insert(30, 200, "x")]);
    changes.push((31, Change::Delete(row(200, "x"))));
    rig.rows(&a, &changes);
    rig.catch_up(32, "").await;
    assert_eq!(counts(&rig).await, "a:49 b:50 c:1");
}

#[tokio::test]
async fn an_update_of_a_missing_row_holds_its_whole_batch() {
    let (rig, a) = filled().await;
    rig.target.run("DELETE FROM d.a WHERE id = 7").await;
    rig.rows(&a, &Vec::from_iter((0..50).map(|id| update(30, id, "a", "b"))));
    ddlgate_tests::assert_contains(&rig.refusal(31, "").await, &["line 8", "the update's old key is lost"]);
    assert_eq!(counts(&rig).await, "a:99");
}

#[tokio::test]
async fn ddls_share_connections_and_many_tables_all_get_their_rows() {
    const TABLES: u64 = 100;
    let rig = Rig::new(Options::default()).await;
    for n in 0..TABLES {
        let shape = Shape::new("d", &format!("t{n}"), [Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
        let create = format!("CREATE TABLE t{n} (id INT PRIMARY KEY, v VARCHAR(9))");
        rig.directory.ddl(&shape, 10 + n, Action::CreateTable, &create);
        rig.directory.rows(&shape, 10 + n, &[insert(1_000, 1, "a")]);
    }
    let connections = status(&rig, "Connections").await;
    rig.catch_up(1_001, "--parallel 2").await;
    assert!(status(&rig, "Connections").await - connections < TABLES / 2);
    let all = Vec::from_iter((0..TABLES).map(|n| format!("SELECT * FROM d.t{n}"))).join(" UNION ALL ");
    assert_eq!(rig.target.rows(&all).await.len() as u64, TABLES);
}
