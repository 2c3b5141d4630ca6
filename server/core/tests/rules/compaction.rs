//! Compaction changes no answer, and holds a steady workload's state flat.

use ddlgate_core::*;

use crate::player::Player;

/// Holds a compacted feed against one that took the same commands and kept everything.
pub fn hold_against_twin(feed: &Feed, twin: &Feed, tables: &[&str], consumers: &[&str], head: u64) {
    let (horizon, mut feeds) = (feed.status().compacted_through, [feed.clone(), twin.clone()]);
    for at in 1..=head {
        for table in tables {
            let (database, name) = table.split_once('.').unwrap();
            let table = TableName { database: database.into(), name: name.into() };
            match feed.schema(&table, Position(at)) {
                Err(Error::Compacted { .. }) => assert!(at < horizon.0),
                schema => assert_eq!(schema, twin.schema(&table, Position(at))),
            }
        }
        let on_tables =
            tables.iter().flat_map(|table| [format!("rows {table} {at} {at}"), format!("file {table} {at} 1")]);
        for key in on_tables.chain(["ddl", "start", "abort"].map(|kind| format!("{kind} {at}"))) {
            let check = Player::default().check(&format!("check {} dry: {key}", consumers[at as usize % 2]));
            // It names the last DDL, which may be gone, or else the version, which says the same of the table.
            let without_version = |mut checked: Checked| {
                checked.decisions[0].schema_version = Position::ZERO;
                checked
            };
            match feeds.each_mut().map(|feed| feed.execute(&check).map(|outcome| without_version(outcome.reply))) {
                [Err(Error::Compacted { .. }), _] => assert!(at <= horizon.0, "{key}"),
                [ours, theirs] => assert_eq!(ours, theirs, "{key}"),
            }
        }
    }
}

#[test]
fn a_steady_workload_keeps_as_many_records_as_it_began_with() {
    let mut player = Player::default();
    let mut run = |call: String| {
        assert!(!player.call(&call).concat().contains("refused"), "{call}");
        player.records.len()
    };
    for call in ["feed mariadb", "tier x", "ddl 1: CREATE TABLE t (id INT)", "watermark 1", "check x seen=1: ddl 1"] {
        run(call.into());
    }
    run("mark x: ddl 1".into());
    let mut counts = Vec::new();
    for round in 1..=6 {
        let at = |n: usize| round * 100 + n;
        let ddls = [
            format!("CREATE DATABASE d{round}"),
            format!("CREATE TABLE d{round}.u{round} (c{round} INT, KEY k{round} (c{round}))"),
            format!("CREATE TABLE new{round} LIKE t"),
            format!("ALTER TABLE new{round} ADD c{round} INT"),
            format!("CREATE TRIGGER g{round} BEFORE INSERT ON t FOR EACH ROW SET @a = 1"),
            format!("RENAME TABLE t TO old{round}, new{round} TO t"),
            format!("DROP TRIGGER g{round}"),
            format!("DROP TABLE old{round}"),
            format!("ALTER TABLE t DROP c{round}"),
            format!("DROP DATABASE d{round}"),
        ];
        for (n, sql) in ddls.iter().enumerate() {
            let (position, next) = (at(2 * n), at(2 * n + 1));
            run(format!("ddl {position}: {sql}"));
            run(format!("watermark {next}"));
            run(format!("check x seen={position}: ddl {position}"));
            run(format!("mark x: ddl {position}"));
            let table = match n {
                1 => format!("d{round}.u{round}"),
                2 | 3 => format!("new{round}"),
                5 | 8 => "t".into(),
                _ => continue,
            };
            let keys = format!("rows {table} {next} {next}, file {table} {position} 1");
            run(format!("check x seen={next}: {keys}"));
            run(format!("mark x: {keys}"));
        }
        run(format!("start {}: ALTER TABLE t FORCE", at(30)));
        run(format!("rollback {} of={}", at(31), at(30)));
        run(format!("import {}: CREATE TABLE t (id INT)", at(32)));
        run(format!("watermark {}", at(40)));
        run(format!("check x seen={}", at(40)));
        counts.push(run(format!("sweep keep=1 now={round}")));
    }
    assert!(counts[2..].iter().all(|count| *count == counts[2]), "{counts:?}");
}

#[test]
fn a_large_drop_is_compacted_in_small_steps() {
    let mut feed = Feed::create(&settings(), "first".into()).unwrap().reply;
    let producer = ProducerId::default();
    let tables = (1..=2_000).map(|n| format!("CREATE TABLE t{n} (c{n} INT)")).chain(["DROP DATABASE d".into()]);
    for (position, sql) in (1..).map(Position).zip(tables) {
        let statement = Statement { sql, database: "d".into(), ..Statement::default() }.into();
        let id = DdlId { position, ordinal: 0 };
        feed.execute(&RegisterDdl { producer: producer.clone(), id, statement, also_changes: Vec::new() }).unwrap();
    }
    let (resume_token, source_position) = Default::default();
    feed.execute(&AdvanceWatermark {
        producer,
        watermark: Position(3_000),
        resume_token,
        source_position,
        anchors: Vec::new(),
    })
    .unwrap();
    let step = CompactionStep { retention: Some(Default::default()), now: Timestamp::default() };
    loop {
        let Outcome { reply: has_more, changes, .. } = feed.execute(&step).unwrap();
        assert!(changes.iter().count() < 2 * limits::COMPACTION_STEP_RECORDS);
        if !has_more {
            break;
        }
    }
    assert_eq!(feed.records_after(&[]).count(), 2, "only the header and the producer are left");
}

fn settings() -> FeedSettings {
    FeedSettings {
        dialect: Dialect::MySql,
        producers: Vec::new(),
        ignore_name_case: false,
        initial_watermark: Position::ZERO,
    }
}
