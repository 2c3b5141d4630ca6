//! What rows and DDLs do to the target.

use ddlgate_client::Table;
use ddlgate_tests::{changefeed::*, *};

use super::{Rig, SECOND, at, insert, row, with_old_values};

#[tokio::test]
async fn nothing_at_or_above_the_checkpoint_is_applied() {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(20, 1, "a"), insert(30, 2, "b"), insert(40, 3, "c")]);
    let log = rig.spawn("--until-caught-up --give-up-after 0").failure().await;
    assert_contains(&log, &["no file \"metadata\""]);
    assert_eq!(rig.contents("a").await, None);
    rig.catch_up(30, "").await;
    rig.assert_holds("a", "1a").await;
    rig.catch_up(30, "--include-checkpoint").await;
    rig.assert_holds("a", "1a 2b").await;
}

#[tokio::test]
async fn a_table_without_a_key_gets_equal_rows_once_each() {
    let rig = Rig::new(with_old_values()).await;
    let a = rig.create("a", false);
    let changes = [insert(20, 1, "a"), insert(20, 1, "a"), insert(20, 1, "A"), (30, Change::Delete(row(1, "a")))];
    rig.rows(&a, &changes[..3]);
    rig.rows(&a, &changes);
    rig.catch_up(25, "").await;
    rig.rows(&a, &changes);
    rig.catch_up(31, "").await;
    let sql = "SELECT GROUP_CONCAT(v ORDER BY BINARY v) FROM d.a";
    assert_eq!(rig.target.value(sql).await, "A,a");
}

#[tokio::test]
async fn a_transaction_larger_than_a_batch_may_shift_all_keys() {
    const ROWS: i32 = 12_000;
    let rig = Rig::new(with_old_values()).await;
    let text = |id: i32| format!("{id:0100}");
    let inserts = (0..ROWS).map(|id| insert(20, id, &text(id)));
    let shifts = (0..ROWS).map(|id| (30, Change::Update(row(id, &text(id)), row(id + 1, &text(id)))));
    let changes: Vec<_> = inserts.chain(shifts).collect();
    let (a, b) = (rig.create("a", true), rig.create("b", false));
    rig.rows(&a, &changes);
    rig.rows(&a, &changes[ROWS as usize..]);
    for _ in 0..2 {
        rig.rows(&b, &changes[..ROWS as usize]);
    }
    rig.catch_up(31, "").await;
    for (table, condition) in [("a", "id = v + 1"), ("b", "id = v")] {
        let sql = format!("SELECT CONCAT(COUNT(*), ' ', SUM({condition})) FROM d.{table}");
        assert_eq!(rig.target.value(&sql).await, format!("{ROWS} {ROWS}"));
    }
}

#[tokio::test]
async fn a_row_older_than_its_table_is_projected_and_a_seeded_table_is_imported() {
    const START: u64 = 1_798_600_000 * SECOND;
    let rig = Rig::new(Options { time_zone: "+08:00", ..Options::default() }).await;
    rig.target.run("CREATE DATABASE d; CREATE TABLE d.a (id INT PRIMARY KEY, gone INT, v VARCHAR(9))").await;
    let columns = [Column::key("id", "INT"), Column::new("gone", "INT"), Column::new("v", "VARCHAR")];
    let old = Shape::new("d", "a", columns.map(|column| Column { precision: Some("9".into()), ..column }));
    let mut new = old.clone();
    new.columns.remove(1);
    new.columns.extend([Column::new("n", "INT"), Column::new("at", "TIMESTAMP")]);
    let alter = "ALTER TABLE a DROP gone, ADD n INT DEFAULT 5, ADD at TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP";
    rig.directory.shape_only(&old, START);
    rig.directory.ddl(&new, START + SECOND, Action::MultiChange, alter);
    rig.directory.ddl(&new, START + 2 * SECOND, Action::SetDefault, "ALTER TABLE a ALTER n SET DEFAULT 9");
    let old_row = |ts, id: i32| (ts, Change::Insert(vec![id.into(), 0.into(), Value::Null]));
    rig.directory.rows(&old, START, &[old_row(START + 1, 1), old_row(START + 3 * SECOND, 2)]);
    let nulls = Change::Insert(vec![3.into(), "c".into(), Value::Null, Value::Null]);
    rig.directory.rows(&new, START + 2 * SECOND, &[(START + 3 * SECOND, nulls)]);
    rig.catch_up(START + 4 * SECOND, &format!("--start-ts {START}")).await;
    let sql = "SELECT GROUP_CONCAT(CONCAT_WS(' ', id, v, n, UNIX_TIMESTAMP(at)) ORDER BY id) FROM d.a";
    assert_eq!(rig.target.value(sql).await, "1 5 1798600001,2 5 1798600001,3 c");
    assert_eq!(rig.gate.client.schema(FEED, &Table::new("d", "a"), START).await.unwrap().columns[1].name, "gone");
}

#[tokio::test]
async fn a_long_alter_holds_up_no_other_table() {
    let rig = Rig::new(Options::default()).await;
    let (a, b) = (rig.create("a", true), rig.create("b", true));
    rig.catch_up(20, "").await;
    let mut reader = rig.target.connect().await;
    mysql_async::prelude::Queryable::query_drop(&mut reader, "BEGIN; SELECT * FROM d.a").await.unwrap();
    rig.directory.ddl(&a, 30, Action::AddIndex, "ALTER TABLE a ADD INDEX (v)");
    rig.directory.rows(&a, 30, &[insert(40, 1, "a")]);
    rig.directory.checkpoint(41);
    let mut agent = rig.spawn("--parallel 1");
    rig.target.until_threads(1, "info LIKE 'ALTER%'").await;
    rig.directory.ddl(&b, 50, Action::Truncate, "TRUNCATE TABLE b");
    rig.directory.rows(&b, 50, &[insert(60, 2, "b")]);
    rig.directory.checkpoint(61);
    rig.until_holds("b", "2b").await;

    // The next process finds the ALTER in doubt, and perhaps still running. Run twice, it would make two indexes.
    agent.kill();
    let _agent = rig.spawn("");
    reader.disconnect().await.unwrap();
    rig.until_holds("a", "1a").await;
    assert_eq!(rig.target.rows("SHOW INDEX FROM d.a WHERE column_name = 'v'").await.len(), 1);
}

#[tokio::test]
async fn mysql_is_a_target_too() {
    let (gate, target) = tokio::join!(Gate::start(), MariaDb::new_as(Flavor::MySql, &["--skip-log-bin"]));
    let types = [
        ("id", "INT PRIMARY KEY", Value::Integer(0)),
        ("bytes", "VARBINARY(9)", Value::Bytes(vec![0, 255, b'\''])),
        ("bits", "BIT(9)", Value::Integer(257)),
        ("member", "ENUM('2','1')", Value::Members("1".into(), 2)),
        ("document", "JSON", r#"{"a": "ü"}"#.into()),
        ("ratio", "FLOAT", Value::Float("1.1e0".into())),
        ("amount", "DECIMAL(30,2)", "1234567890123456789012345678.90".into()),
        ("twice", "INT AS (id * 2) STORED", Value::Integer(0)),
    ];
    let shown = "HEX(bytes), bits + 0, member, document, ratio, amount, twice";
    for (tier, format) in [("csv", with_old_values().format), ("canal", Format::Canal(Canal::default()))] {
        let directory = Directory::new(Options { format, ..Options::default() });
        let columns = types.iter().map(|(name, kind, _)| Column::new(name, kind.split([' ', '(']).next().unwrap()));
        let a = Shape::new(tier, "a", columns.collect::<Vec<_>>());
        let (b, definition) =
            (a.renamed("b"), types.clone().map(|(name, kind, _)| format!("`{name}` {kind}")).join(", "));
        directory.ddl(&Shape::of_database(tier), 1, Action::CreateDatabase, &format!("CREATE DATABASE {tier}"));
        directory.ddl(&a, 10, Action::CreateTable, &format!("CREATE TABLE a ({definition})"));
        directory.ddl(
            &b,
            11,
            Action::CreateTable,
            &format!("CREATE TABLE b ({})", definition.replace("PRIMARY KEY", "")),
        );
        let values: Row = types.iter().map(|(.., value)| value.clone()).collect();
        let (add, delete) = (Change::Insert(values.clone()), Change::Delete(values));
        directory.rows(&a, 10, &[(20, add.clone())]);
        directory.rows(&b, 11, &[(20, add.clone()), (20, add)]);
        for (old, new) in [("a", "t"), ("b", "a"), ("t", "b")] {
            directory.ddl(&a.renamed(new), 30, Action::Rename, &format!("RENAME TABLE {tier}.{old} TO {tier}.{new}"));
        }
        directory.rows(&a, 30, &[(40, delete)]);
        directory.ddl(&b, 50, Action::SetTtl, "ALTER TABLE b /*T![ttl] TTL = `c` + INTERVAL 1 DAY */");
        directory.checkpoint(51);
        let mut command = gate.cli(&format!("agent storage --feed {tier} --tier {tier} --until-caught-up"));
        let url = format!("mysql://root@localhost?socket={}", target.value("SELECT @@socket").await);
        let mut agent = Process::spawn(command.args(["--target", &url, "--source"]).arg(directory.path()));
        assert!(agent.exit_status().await.success());
        assert_contains(&agent.log(), &["skipping a DDL that only TiDB has"]);
        for table in ["a", "b"] {
            let sql = format!(
                "SELECT GROUP_CONCAT(CONCAT_WS(' ', {})) FROM {tier}.{table}",
                shown.replace("member", "`member`")
            );
            assert_eq!(target.value(&sql).await, r#"00FF27 257 1 {"a": "ü"} 1.1 1234567890123456789012345678.90 0"#);
        }
    }
}

#[tokio::test]
async fn the_hidden_column_of_an_expression_index_is_not_looked_for() {
    for format in [Format::Csv(Csv::default()), Format::Canal(Canal::default())] {
        let rig = Rig::new(Options { format, ..Options::default() }).await;
        let mut a = rig.create("a", true);
        a.columns.push(Column { is_generated: true, is_virtual: true, ..Column::new("_V$_by_case_0", "VARCHAR") });
        rig.directory.ddl(&a, 20, Action::AddIndex, "ALTER TABLE `a` ADD INDEX `by_case`((LOWER(`v`)))");
        rig.directory.rows(&a, 20, &[insert(25, 1, "a")]);
        // MariaDB has no such index.
        rig.catch_up(26, "--skip-ddl 20 --give-up-after 2").await;
        rig.assert_holds("a", "1a").await;
    }
}

#[tokio::test]
async fn a_row_in_the_new_folder_that_lacks_a_column_gets_its_first_default() {
    let mut rig = Rig::new(Options::default()).await;
    let formats = [Format::Csv(Csv::default()), Format::Canal(Canal::default())];
    let modes = formats.into_iter().flat_map(|format| [(format.clone(), true), (format, false)]);
    for ((name, (format, commit_ts)), version) in ["a", "b", "c", "d"].into_iter().zip(modes).zip((1..).step_by(2)) {
        rig.directory.options = Options { format, commit_ts, ..Options::default() };
        let old = rig.create(name, true);
        let mut new = old.clone();
        new.columns.insert(1, Column::new("n", "INT"));
        rig.directory.ddl(
            &new,
            at(version),
            Action::AddColumn,
            &format!("ALTER TABLE {name} ADD n INT DEFAULT 5 AFTER id"),
        );
        rig.directory.ddl(
            &new,
            at(version + 1),
            Action::SetDefault,
            &format!("ALTER TABLE {name} ALTER n SET DEFAULT 9"),
        );
        let whole = (at(21), Change::Insert(vec![2.into(), 7.into(), "b".into()]));
        rig.directory.rows(&old, at(version + 1), &[insert(at(20), 1, "a")]);
        rig.directory.rows(&new, at(version + 1), &[whole]);
        rig.directory.rows(&old, at(version + 1), &[insert(at(22), 3, "c")]);
    }
    rig.catch_up(at(30), "").await;
    for name in ["a", "b", "c", "d"] {
        assert_eq!(
            rig.target.value(&format!("SELECT GROUP_CONCAT(id, n, v ORDER BY id) FROM d.{name}")).await,
            "15a,27b,35c"
        );
    }
}
