//! A position or a name that a person gives means what was meant, or is refused.

use ddlgate_tests::*;

const OTHER_CLUSTER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

async fn refusal(tailed: &Tailed, words: &str) -> String {
    Process::spawn(&mut tailed.gate.cli(&format!("{words} --feed {FEED}"))).failure().await
}

/// Every flag that takes a position refuses this one.
async fn all_refuse(tailed: &Tailed, position: &str, cause: &str) {
    for words in [
        "tier create new --initial-checkpoint",
        "tier reset x --reason test --checkpoint",
        "feed rewind --reason test --to",
        "feed compact --reason test --through",
        "report-crash --origin-server 1 --last-position",
        "ddl list --from",
        "ddl skip --tier x --reason test",
        "explain --tier x rows d.t 1",
        "schema show --position",
        "schema diff --from",
        "schema diff --from 1 --to",
    ] {
        assert_contains(&refusal(tailed, &format!("{words} {position}")).await, &[cause]);
    }
}

#[tokio::test]
async fn one_mysql_gtid_stands_for_all_up_to_it_and_a_foreign_one_is_refused() {
    let tailed = Tailed::start(Log::MySql).await;
    tailed
        .run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)")
        .await;
    let (end, uuid) = (tailed.end().await, tailed.source.value("SELECT @@server_uuid").await);
    tailed.gate.run(&format!("tier create x --feed {FEED} --initial-checkpoint {uuid}:4"));
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {id:3}"]);
    let rewind = tailed.gate.run(&format!("feed rewind --feed {FEED} --dry-run --to {uuid}:4"));
    assert_contains(&rewind, &[&format!("to 40 ({uuid}:1-4). Void DDLs: 0")]);
    let from = format!("agent binlog --feed later --from {uuid}:4 --source {}", tailed.source.url("producer"));
    let producer = Process::spawn(tailed.gate.cli(&from).env("DDLGATE_PASSWORD", PASSWORD));
    producer.until_logged("reading the binary log").await;
    assert_eq!(tailed.gate.client.status("later").await.unwrap().initial_watermark, 40);

    all_refuse(&tailed, &format!("{OTHER_CLUSTER}:1-4"), "another cluster's").await;
    all_refuse(&tailed, &format!("{uuid}:3-4"), "leaves out").await;
    all_refuse(&tailed, "bin.000001:4", "goes by GTIDs").await;
    assert_contains(&refusal(&tailed, &format!("feed rewind --reason test --to {}", end + 1)).await, &["above"]);
}

#[tokio::test]
async fn a_mariadb_position_needs_the_feeds_own_domains_and_servers() {
    let tailed = Tailed::start(Log::MariaDb).await;
    tailed.run("CREATE TABLE t (id INT); SET gtid_domain_id = 1; INSERT INTO t VALUES (1)").await;
    tailed.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)").await;
    tailed.end().await;
    tailed.gate.run(&format!("tier create x --feed {FEED} --initial-checkpoint 0-1-3,1-1-1"));
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {id:3}"]);
    all_refuse(&tailed, "0-1-3", "no GTID of domain 1").await;
    all_refuse(&tailed, "0-1-3,5-1-1", "another cluster's").await;
    all_refuse(&tailed, "0-9-3,1-1-1", "has not seen server 9").await;
    let from = format!("agent binlog --feed later --from 0-1-3 --source {}", tailed.source.url("producer"));
    assert_contains(
        &Process::spawn(tailed.gate.cli(&from).env("DDLGATE_PASSWORD", PASSWORD)).failure().await,
        &["1-1-0"],
    );
}

#[tokio::test]
async fn a_tier_passes_no_rows_for_a_place_before_the_feed_or_a_mistyped_name() {
    let (source, gate) = (Log::MariaDb.server().await, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT); INSERT INTO d.t VALUES (1)").await;
    let tailed = Tailed { producer: gate.producer(&source, "").await, source, gate };
    tailed.run("INSERT INTO t VALUES (2)").await;
    tailed.end().await;
    assert_contains(&refusal(&tailed, "tier create x --initial-checkpoint 0-1-2").await, &["beginning"]);
    for mistyped in ["d.tt", "dd", "dd.t*", "d.t,d.T"] {
        let tail = Process::spawn(&mut tailed.tail("x", &format!("--until-caught-up --include {mistyped}")));
        assert_contains(&tail.failure().await, &["--include", "spelling"]);
    }
    assert_contains(&refusal(&tailed, "tier reset x --reason test --checkpoint 20").await, &["beginning"]);

    let tail = Process::spawn(&mut tailed.tail("x", "--include d.t,d.later,d.never*"));
    tail.until_logged("until it is created").await;
    tailed.run("CREATE TABLE later (id INT); INSERT INTO later VALUES (3)").await;
    tail.until_logged(r#"{"id":3}"#).await;
    assert_eq!(changes(&tail.log()), ["insert t {id:2}", "insert later {id:3}"]);
}
