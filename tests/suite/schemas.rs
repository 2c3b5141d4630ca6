//! The catalog through the client library and `ddlgate schema`.

use ddlgate_client::{
    ConsumerName, DdlKind, Dialect, Error, FeedOptions, Field, Key, Reason, SnapshotState, SourcePosition, Statement,
    Table,
    proto::{TableState, value::Kind},
};
use ddlgate_tests::*;
use serde_json::{Value, json};

fn sql(text: &str) -> Statement {
    Statement::new(text).in_database("d")
}

/// The DDLs are at 10, 20, and so on.
async fn feed_with(ddls: &[&str]) -> Gate {
    let mut gate = Gate::start().await;
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    for (n, ddl) in (1..).zip(ddls) {
        producer.register_ddl(n * 10, &sql(ddl)).await.unwrap();
    }
    producer.advance_watermark(ddls.len() as u64 * 10, "").await.unwrap();
    gate.restart().await;
    gate
}

const HISTORY: [&str; 6] = [
    "CREATE DATABASE d CHARSET utf8mb4",
    "CREATE TABLE t (id INT PRIMARY KEY, note TEXT, old INT)",
    "ALTER TABLE t ADD kind ENUM('a','b') NOT NULL DEFAULT 'b' FIRST, DROP old",
    "ALTER TABLE t ALTER kind SET DEFAULT 'a', CHANGE note `re\x1b[2Jmark` TEXT, ADD UNIQUE (kind, id)",
    "RENAME TABLE t TO u",
    "ALTER TABLE stranger ADD a INT",
];

#[tokio::test]
async fn a_projection_fills_what_an_older_row_lacks_and_keeps_its_nulls() {
    let gate = feed_with(&HISTORY).await;
    let projection = gate.client.projection(FEED, &Table::new("d", "u"), 20, 0).await.unwrap();
    assert_eq!(projection.names().collect::<Vec<_>>(), ["kind", "id", "re\x1b[2Jmark"]);
    let row = projection.apply([Some(7), None, Some(9)]).unwrap();
    assert_eq!(row, [Field::Filled(&Kind::Text("b".into())), Field::Own(Some(7)), Field::Own(None)]);
    assert!(matches!(projection.apply([1, 2]), Err(Error::RowWidth { expected: 3, found: 2, .. })));

    for (name, position, reason) in
        [("t", 0, Reason::TableNotFound), ("stranger", 0, Reason::SchemaUnknown), ("u", 61, Reason::NotStable)]
    {
        let refusal = gate.client.schema(FEED, &Table::new("d", name), position).await.unwrap_err();
        assert_eq!(refusal.reason(), Some(reason));
    }
}

#[tokio::test]
async fn an_import_larger_than_a_call_is_listed_in_pages() {
    let gate = feed_with(&[]).await;
    let statements: Vec<_> = (0..2_500).map(|n| sql(&format!("CREATE TABLE t{n:04} (a INT)"))).collect();
    gate.client.join_producer(FEED, "").await.unwrap().import_schema(0, &statements).await.unwrap();
    let tables = gate.client.tables(FEED, "d", 0).await.unwrap();
    assert!(tables.iter().all(|table| table.state() == TableState::Known));
    let names = tables.into_iter().map(|table| table.table.unwrap().name);
    assert!(names.eq((0..2_500).map(|n| format!("t{n:04}"))));
}

#[tokio::test]
async fn show_history_and_diff_work_at_any_position() {
    let gate = feed_with(&HISTORY).await;
    let run = |words: &str| gate.run(&format!("schema {words} --feed {FEED}"));
    let as_json = |words: &str| serde_json::from_str::<Value>(&run(&format!("{words} --json"))).unwrap();

    assert_contains(&run("show"), &["d.u", "known", "d.stranger", "unknown: at position 60"]);
    assert_contains(&run("show d.t --position 0-1-2"), &["Version 20", "old", "PRIMARY KEY (id)"]);
    let latest = run("show d.u");
    assert_contains(
        &latest,
        &["enum('a','b') CHARSET utf8mb4 NOT NULL DEFAULT 'a'", "'b'\n", "UNIQUE KEY kind (kind, id)"],
    );
    assert!(!latest.contains('\x1b'), "{latest}");
    assert_eq!(as_json("show d.u")["columns"][0]["origin_default"], json!({ "text": "b" }));

    let versions = |words| {
        let all = as_json(words)["versions"].as_array().unwrap().clone();
        all.iter().map(|one| format!("{} {}", one["schema_version"], one["state"]).replace('"', "")).collect::<Vec<_>>()
    };
    assert_eq!(versions("history d.t"), ["20 KNOWN", "30 KNOWN", "40 KNOWN", "50 GONE"]);
    assert_eq!(versions("history d.u --follow"), ["20 KNOWN", "30 KNOWN", "40 KNOWN", "50 KNOWN"]);
    assert_contains(&run("history d.u"), &["RENAME TABLE t TO u"]);

    let diff = run("diff --from 20");
    let lines = [
        "d.t was renamed to d.u",
        "  - old int",
        "  + kind enum",
        "  - note text",
        "+ UNIQUE KEY",
        "stranger was created",
    ];
    assert_contains(&diff, &lines);
    assert!(!diff.contains(" id int"), "{diff}");
    assert_eq!(run("diff d.u --from 50 --to 60"), "No differences.\n");
    assert_eq!(as_json("diff --from 0 --to 20")["tables"][0]["after"], "d.t");

    for (words, cause) in
        [("show d.stranger", "import its schema"), ("history d.x", "no table was ever"), ("show t", "DB.TABLE")]
    {
        let failure = Process::spawn(&mut gate.cli(&format!("schema {words} --feed {FEED}"))).failure().await;
        assert_contains(&failure, &[cause]);
    }
}

#[tokio::test]
async fn replies_say_what_agents_would_otherwise_read_from_text() {
    let create = "CREATE TABLE t (id INT, n DECIMAL(7,2) CHECK (n > 0), KEY (id DESC)) ENGINE=Aria \
                  PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (5))";
    let gate =
        feed_with(&[create, "ALTER TABLE t RENAME COLUMN n TO m", "RENAME TABLE t TO e.u", "DROP SCHEMA d"]).await;
    let lines =
        ["KEY id (id DESC)", "CHECK m (`m` > 0)", "ENGINE aria", "BY RANGE (id)", "PARTITION low LESS THAN (5)"];
    assert_contains(&gate.run(&format!("schema show e.u --feed {FEED}")), &lines);
    let column = gate.client.schema(FEED, &Table::new("e", "u"), 0).await.unwrap().columns.remove(1);
    assert_eq!((column.length, column.scale), (Some(7), Some(2)));

    let summaries = gate.client.ddls(FEED, 0).await.unwrap().into_iter().map(|ddl| ddl.summary.unwrap());
    let summaries = Vec::from_iter(summaries);
    let kinds = [DdlKind::CreateTable, DdlKind::AlterTable, DdlKind::RenameTable, DdlKind::DropDatabase];
    assert!(summaries.iter().map(|summary| summary.kind()).eq(kinds));
    assert_eq!(summaries[2].tables, [Table::new("d", "t").to_wire(), Table::new("e", "u").to_wire()]);
    assert_eq!((&summaries[3].databases[..], summaries[3].discards_data), (&["d".to_owned()][..], true));

    gate.run(&format!("tier create x --feed {FEED}"));
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "x")).await.unwrap();
    assert_eq!(consumer.check(&[Key::ddl(30)], 0).await.unwrap()[0].summary.as_ref(), Some(&summaries[2]));
    consumer.report_position(20, "0-1-2").await.unwrap();
    let reported = gate.status().await.tiers[0].consumers[0].parsed_source_position.clone();
    assert!(reported.is_some() && reported == SourcePosition::parse("0-1-2"));
}

#[tokio::test]
async fn snapshots_are_recorded_requested_and_listed_by_uid() {
    let mut gate = feed_with(&["CREATE TABLE a (c INT)", "CREATE TABLE b (c INT)", "RENAME TABLE b TO e"]).await;
    gate.run(&format!("tier create x --feed {FEED}"));
    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "x")).await.unwrap();
    let many = Vec::from_iter((1..=12_000).map(|uid| (uid, 30)));
    consumer.report_snapshots(&many, &[]).await.unwrap();

    let request = format!("tier snapshot --feed {FEED} --tier x --reason drift");
    assert_contains(&Process::spawn(&mut gate.cli(&format!("{request} d.a d.b"))).failure().await, &["d.b"]);
    assert_contains(&gate.run(&format!("{request} d.e")), &["Done"]);
    assert_contains(&gate.run(&format!("status --feed {FEED}")), &["SNAPSHOT REQUESTED OF", "d.e"]);
    assert_eq!(gate.client.audit_entries(FEED).await.unwrap()[0].action, "RequestSnapshots");

    gate.restart().await;
    consumer.report_snapshots(&[(2, 40)], &[]).await.unwrap();
    assert_eq!(gate.client.requested_snapshots(FEED, "x").await.unwrap(), [2]);
    let all = gate.client.snapshots(FEED, "x").await.unwrap();
    assert_eq!((all.len(), all[&1], all[&2]), (12_000, SnapshotState::Complete(30), SnapshotState::Requested));

    consumer.report_snapshots(&[(2, 50), (12_000, 50)], &Vec::from_iter(1..=12_000)).await.unwrap();
    let left = Vec::from_iter(gate.client.snapshots(FEED, "x").await.unwrap());
    assert_eq!(left, [2, 12_000].map(|uid| (uid, SnapshotState::Complete(50))));
}
