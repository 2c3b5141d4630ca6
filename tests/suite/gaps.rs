//! What the feed cannot keep or read becomes a gap. The producer goes on, and no reader passes it in silence.

use std::fs;

use ddlgate_client::{BlockerReason, ConsumerName, Gap, GapKind, Key, Table, Verdict};
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

on_every_flavor!(
    a_ddl_that_cannot_be_kept_is_a_gap_on_its_table,
    an_unlogged_alter_is_a_gap_before_the_first_row_that_shows_it,
    a_damaged_event_stops_the_producer_until_an_operator_passes_it,
);

mod of_mariadb {
    use super::*;

    on_each_mariadb!(an_incident_is_passed_once_and_for_all, a_gtid_that_goes_back_can_be_passed);
}

async fn tailed(flavor: Flavor, flags: &[&str]) -> Tailed {
    let (source, gate) = (MariaDb::new_as(flavor, flags).await, Gate::start().await);
    let producer = gate.producer(&source, "").await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)").await;
    Tailed { producer, source, gate }
}

async fn gaps(gate: &Gate) -> Vec<(u64, Gap)> {
    let ddls = gate.client.ddls(FEED, 0).await.unwrap();
    ddls.into_iter().filter_map(|ddl| Some((ddl.position, ddl.gap?.into()))).collect()
}

/// Tail prints these lines and stops at the gap. Then the gap is skipped.
async fn skip_after(tailed: &Tailed, gap: u64, lines: &[&str]) {
    let log = Process::spawn(&mut tailed.tail("x", "--until-caught-up")).failure().await;
    assert_eq!(changes(&log), lines);
    assert_contains(&log, &[&format!("ddlgate ddl skip {gap} ")]);
    tailed.gate.run(&format!("ddl skip {gap} --feed {FEED} --tier x --reason checked"));
}

/// Runs the command that the stopped producer gives, and starts it again.
async fn pass(tailed: &mut Tailed, cause: &str) {
    assert!(!tailed.producer.exit_status().await.success());
    let log = tailed.producer.log();
    assert_contains(&log, &[cause, "stays below"]);
    let command = log.split("`ddlgate ").last().and_then(|rest| rest.split('`').next()).unwrap();
    assert_contains(&tailed.gate.spawn_producer(&tailed.source, "").failure().await, &[command]);
    assert_contains(&tailed.gate.run(command), &["Done"]);
    assert_contains(&tailed.gate.run(command), &["Nothing to do"]);
    assert_contains(&tailed.gate.run(&format!("audit --feed {FEED}")), &["PassEvent"]);
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
}

async fn a_ddl_that_cannot_be_kept_is_a_gap_on_its_table(flavor: Flavor) {
    let tailed = tailed(flavor, &[]).await;
    tailed.run(&format!("ALTER TABLE t ADD a INT /* {} */", "x".repeat(1 << 20))).await;
    let mut session = tailed.source.connect().await;
    session.query_drop("SET NAMES binary").await.unwrap();
    session.query_drop(&b"CREATE TABLE d.odd (e ENUM('caf\xE9') CHARACTER SET latin1)"[..]).await.unwrap();
    tailed.run("INSERT INTO t VALUES (2, 3); INSERT INTO odd VALUES (1)").await;
    tailed.end().await;

    let gaps = gaps(&tailed.gate).await;
    let found = Vec::from_iter(gaps.iter().map(|(_, gap)| (gap.kind, gap.tables.clone())));
    assert_eq!(found, ["t", "odd"].map(|name| (GapKind::StatementNotKept, Some(vec![Table::new("d", name)]))));
    assert_contains(&tailed.gate.run(&format!("ddl list --feed {FEED}")), &["a gap", "bytes"]);

    // A copy is held there, and is given no SQL.
    tailed.gate.run(&format!("tier create copy --feed {FEED} --initial-checkpoint {}", gaps[0].0 - 10));
    let mut copy = tailed.gate.client.join_consumer(&ConsumerName::new(FEED, "copy")).await.unwrap();
    let decision = copy.check(&[Key::ddl(gaps[0].0)], gaps[0].0).await.unwrap().remove(0);
    assert_eq!(
        (decision.verdict, decision.blockers[0].reason, decision.statement),
        (Verdict::Wait, BlockerReason::Gap, None)
    );
    assert_contains(&tailed.gate.run(&format!("explain --feed {FEED} --tier copy")), &["GAP", "ddlgate ddl skip"]);

    skip_after(&tailed, gaps[0].0, &["insert t {id:1}"]).await;
    skip_after(&tailed, gaps[1].0, &[]).await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {id:2,a:3}", "insert odd {e:café}"]);
    tailed.gate.verified(&tailed.source).await;
}

async fn an_unlogged_alter_is_a_gap_before_the_first_row_that_shows_it(flavor: Flavor) {
    let tailed = tailed(flavor, &[]).await;
    tailed.run("CREATE TABLE other (id INT)").await;
    tailed.end().await;
    tailed
        .run("SET sql_log_bin = 0; ALTER TABLE t ADD a INT FIRST; SET sql_log_bin = 1; INSERT INTO t VALUES (5, 2)")
        .await;
    tailed.run("INSERT INTO other VALUES (3)").await;
    tailed.end().await;

    let [(position, gap)] = &gaps(&tailed.gate).await[..] else { panic!("there is not one gap") };
    assert_eq!((gap.kind, &gap.tables), (GapKind::SchemaContradicted, &Some(vec![Table::new("d", "t")])));
    assert_eq!(changes(&tailed.catch_up("y", "--exclude d.t").await), ["insert other {id:3}"]);
    skip_after(&tailed, *position, &["insert t {id:1}"]).await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:5,id:2}", "insert other {id:3}"]);
    tailed.gate.verified(&tailed.source).await;
}

async fn a_damaged_event_stops_the_producer_until_an_operator_passes_it(flavor: Flavor) {
    let mut tailed = tailed(flavor, &[]).await;
    tailed.end().await;
    tailed.producer.kill();
    tailed.run("ALTER TABLE t ADD damaged INT; INSERT INTO t VALUES (2, 3)").await;
    let files = fs::read_dir(tailed.source.data_dir()).unwrap().map(|file| file.unwrap().path());
    let is_log = |name: &str| name.contains("bin.0") && !name.ends_with(".idx");
    let file = files.filter(|file| is_log(file.to_str().unwrap())).max().unwrap();
    let bytes = fs::read(&file).unwrap();
    let at = bytes.windows(7).rposition(|window| window == b"damaged").unwrap();
    std::os::unix::fs::FileExt::write_at(&fs::File::options().write(true).open(file).unwrap(), b"D", at as u64)
        .unwrap();

    tailed.producer = tailed.gate.spawn_producer(&tailed.source, "");
    pass(&mut tailed, "checksum").await;
    tailed.end().await;
    let [(position, gap)] = &gaps(&tailed.gate).await[..] else { panic!("there is not one gap") };
    assert_eq!((gap.kind, &gap.tables), (GapKind::PassedEvent, &None));
    skip_after(&tailed, *position, &["insert t {id:1}"]).await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {id:2,damaged:3}"]);
    until("every table to be known", async || tailed.gate.status().await.unknown_table_count == 0).await;
    tailed.gate.verified(&tailed.source).await;
}

async fn an_incident_is_passed_once_and_for_all(flavor: Flavor) {
    let mut tailed = tailed(flavor, &["--binlog-stmt-cache-size=4096", "--max-binlog-stmt-cache-size=4096"]).await;
    tailed.run("CREATE TABLE m (v TEXT) ENGINE=MyISAM").await;
    // The rows are written, and do not fit in the log's cache.
    assert!(tailed.source.try_rows("INSERT INTO d.m VALUES (REPEAT('x', 60000))").await.is_err());
    pass(&mut tailed, "incident").await;
    tailed.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)").await;
    tailed.end().await;
    skip_after(&tailed, gaps(&tailed.gate).await[0].0, &["insert t {id:1}"]).await;
    assert_eq!(changes(&tailed.catch_up("x", "").await).len(), 3);

    // The incident is still in the file from which both read on.
    tailed.producer.kill();
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
    tailed.run("INSERT INTO t VALUES (5)").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {id:5}"]);
}

async fn a_gtid_that_goes_back_can_be_passed(flavor: Flavor) {
    let mut tailed = tailed(flavor, &["--gtid-strict-mode=OFF"]).await;
    tailed.end().await;
    tailed.run("SET server_id = 99, gtid_seq_no = 1; INSERT INTO t VALUES (2)").await;
    tailed.run("INSERT INTO t VALUES (3)").await;
    pass(&mut tailed, "goes back").await;
    tailed.end().await;
    skip_after(&tailed, gaps(&tailed.gate).await[0].0, &["insert t {id:1}"]).await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {id:3}"]);
}

#[tokio::test]
async fn a_stray_byte_in_a_comment_is_none_in_any_character_set() {
    let tailed = tailed(Flavor::MariaDb, &[]).await;
    for charset in ["sjis", "gbk", "utf8mb3"] {
        let mut session = tailed.source.connect().await;
        session.query_drop(format!("SET NAMES {charset}, sql_mode = ''")).await.unwrap();
        session
            .query_drop([b"CREATE TABLE d.", charset.as_bytes(), b" (a INT COMMENT '\xFF ') /* \xFF */"].concat())
            .await
            .unwrap();
    }
    tailed.end().await;
    assert_eq!(gaps(&tailed.gate).await, []);
    assert_contains(&tailed.gate.verified(&tailed.source).await, &["4 tables match"]);
}
