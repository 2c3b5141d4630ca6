//! When a table is snapshotted, and when it must not be.

use mysql_async::prelude::Queryable;
use serde_json::Value;

use super::*;

#[tokio::test]
async fn a_table_is_snapshotted_whenever_the_log_cannot_keep_it_right() {
    let copied = Copied::start(Log::MariaDb, Flavor::MySql).await;
    copied.run(&filled(&["first", "later", "random", "unlogged", "asked", "real_table", "shop"])).await;
    copied
        .run(
            "CREATE TABLE cart (id INT PRIMARY KEY, shop INT, FOREIGN KEY (shop) REFERENCES shop (id) ON DELETE CASCADE); \
             CREATE TABLE item (id INT PRIMARY KEY, cart INT, FOREIGN KEY (cart) REFERENCES cart (id) ON DELETE CASCADE); \
             INSERT INTO cart VALUES (1, 1), (2, 2); INSERT INTO item VALUES (1, 1), (2, 2)",
        )
        .await;
    let mut taken = vec!["first", "random", "unlogged", "asked", "real_table", "item"];
    let include = |names: &[&str]| format!("--include d.{}", names.join(",d."));
    copied.catch_up(&include(&taken)).await;
    copied.difference(&taken).await.unwrap();

    copied.target.run("UPDATE d.asked SET v = 'drifted'").await;
    copied.gate.run(&format!("tier snapshot --feed {FEED} --tier {TIER} --reason drifted d.asked"));
    copied
        .run(
            "INSERT INTO later VALUES (4, 'left out'); ALTER TABLE random ADD token CHAR(36) DEFAULT (UUID()); \
             SET sql_log_bin = 0; ALTER TABLE unlogged ADD n INT DEFAULT 7; SET sql_log_bin = 1; \
             INSERT INTO unlogged VALUES (4, 'd', 8); DELETE FROM shop WHERE id = 1; \
             CREATE TABLE _ghost LIKE real_table; ALTER TABLE _ghost ADD n INT; INSERT INTO _ghost SELECT *, id FROM real_table; \
             RENAME TABLE real_table TO _old, _ghost TO real_table; DROP TABLE _old; INSERT INTO first VALUES (4, 'by the log')",
        )
        .await;
    taken.push("later");
    let log = copied.catch_up(&include(&taken)).await;
    copied.difference(&taken).await.unwrap();
    assert!(!log.contains("the snapshot of d.first"), "{log}");
    assert!(copied.gate.client.requested_snapshots(FEED, TIER).await.unwrap().is_empty());
}

#[tokio::test]
async fn rows_that_it_did_not_write_are_never_emptied() {
    let copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    copied.run(&filled(&["seeded", "fresh"])).await;
    copied.target.run(&format!("CREATE DATABASE d CHARACTER SET utf8mb4; USE d; {}", filled(&["seeded"]))).await;
    copied.end().await;
    let failure = copied.spawn("--until-caught-up --give-up-after 2").failure().await;
    assert_contains(&failure, &["d.seeded", "--no-snapshot"]);
    assert!(copied.has("d.seeded WHERE id = 3").await && copied.has("d.fresh WHERE id = 3").await);

    copied.run("UPDATE seeded SET v = 'new' WHERE id = 1").await;
    let log = copied.catch_up("--no-snapshot").await;
    assert!(!log.contains("the snapshot of d.seeded"), "{log}");
    copied.difference(&[]).await.unwrap();
}

async fn takes_in_a_prepared_xa_transaction(log: Log) {
    let copied = Copied::start(log, Flavor::MariaDb).await;
    copied.run(&format!("{} CREATE TABLE heap (n INT); INSERT INTO heap VALUES (1)", filled(&["t"]))).await;
    let mut session = copied.source.connect().await;
    let work = "UPDATE d.t SET v = 'xa' WHERE id = 1; INSERT INTO d.heap VALUES (1)";
    session.query_drop(format!("XA START 'x'; {work}; XA END 'x'; XA PREPARE 'x'")).await.unwrap();
    copied.end().await;
    copied.catch_up("").await;
    copied.difference(&[]).await.unwrap();
    session.query_drop("XA COMMIT 'x'").await.unwrap();
    copied.catch_up("").await;
    copied.difference(&[]).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_of_mariadb_takes_in_a_prepared_xa_transaction() {
    takes_in_a_prepared_xa_transaction(Log::MariaDb11).await;
}

#[tokio::test]
async fn a_snapshot_of_a_mysql_source_takes_in_a_prepared_xa_transaction() {
    takes_in_a_prepared_xa_transaction(Log::MySql).await;
}

/// Each line as its type and its table.
fn kinds(lines: &str) -> Vec<String> {
    let kind =
        |line: Value| format!("{} {}", line["type"].as_str().unwrap(), line["table"].as_str().unwrap_or_default());
    lines.lines().filter_map(|line| serde_json::from_str(line).ok()).map(kind).collect()
}

#[tokio::test]
async fn tail_snapshots_once_and_begins_where_it_is_told() {
    let tailed = Tailed::start(Log::MySqlWithoutGtids).await;
    tailed.source.run("GRANT SELECT, LOCK TABLES ON *.* TO producer").await;
    tailed.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let first = tailed.end().await;
    let whole = ["bootstrap-start t", "bootstrap-insert t", "bootstrap-complete t"];
    assert_eq!(kinds(&tailed.all_lines("s", "--snapshot").await), whole);
    tailed.run("INSERT INTO t VALUES (2)").await;
    let second = tailed.end().await;
    tailed.run("DELETE FROM t WHERE id = 1").await;
    assert_eq!(kinds(&tailed.all_lines("s", "--snapshot").await), ["insert t", "delete t"]);
    assert_eq!(kinds(&tailed.all_lines("s", &format!("--snapshot --after {second}")).await), ["delete t"]);
    tailed.gate.run(&format!("tier snapshot --feed {FEED} --tier s --reason lost d.t"));
    assert_eq!(kinds(&tailed.all_lines("s", "--snapshot").await), whole);

    let without_tier = |flags: &str| {
        let mut tail =
            tailed.gate.cli(&format!("tail --feed {FEED} --source {} {flags}", tailed.source.url("producer")));
        Process::spawn(tail.env("DDLGATE_PASSWORD", PASSWORD))
    };
    assert_eq!(
        kinds(&without_tier(&format!("--until-caught-up --after {first}")).success().await),
        ["insert t", "delete t"]
    );
    let following = without_tier("--log info");
    following.until_logged("reading the binary log").await;
    tailed.run("TRUNCATE t").await;
    following.until_logged("TRUNCATE").await;
    assert_eq!(kinds(&following.log()), ["ddl t"]);
    assert_eq!(tailed.gate.status().await.tiers.len(), 1);
}

#[tokio::test]
async fn a_table_that_only_a_temporary_table_seemed_to_rename_ends_under_its_own_name() {
    let copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    copied.run(&filled(&["t"])).await;
    copied.catch_up("").await;
    // In the second backlog, a real table takes the name that the first seemed to get.
    for then in ["INSERT INTO t VALUES (4, 'd')", &filled(&["scratch"])] {
        copied.run("CREATE TEMPORARY TABLE t (x INT); RENAME TABLE t TO scratch").await;
        copied.end().await;
        until("the producer to correct the catalog", async || {
            let tables = copied.gate.client.tables(FEED, "d", 0).await.unwrap();
            tables.iter().map(|version| &version.table.as_ref().unwrap().name).eq(["t"])
        })
        .await;
        copied.run(then).await;
        copied.catch_up("").await;
        copied.difference(&[]).await.unwrap();
    }
}

/// Each snapshot stops at a row that is too large. DDLs then name two of the tables, and a reader on the target keeps
/// the indexes of the third from being built.
async fn builds_the_indexes_of_large_tables_last(target: Flavor) {
    let (copied, large) = (Copied::start(Log::MariaDb, target).await, ["waits", "altered", "model"]);
    let columns = "id INT PRIMARY KEY, n INT, v VARCHAR(20), b LONGBLOB, UNIQUE u (v), KEY z (n, v(3)), KEY a (v, n)";
    let rows = "SELECT seq, seq % 7, seq, IF(seq = 1001, REPEAT('x', 2 << 20), NULL) FROM seq_1_to_25000";
    for name in large {
        copied.run(&format!("CREATE TABLE {name} ({columns}); INSERT INTO {name} {rows}; ANALYZE TABLE {name}")).await;
    }
    copied.run(&filled(&["small"])).await;
    copied.end().await;
    let keys = async |name: &str| {
        let names = "SELECT GROUP_CONCAT(DISTINCT LOWER(index_name) ORDER BY LOWER(index_name))";
        copied.target.value(&format!("{names} FROM information_schema.statistics WHERE table_name = '{name}'")).await
    };

    copied.target.run("SET GLOBAL max_allowed_packet = 1 << 20").await;
    let mut agent = copied.spawn("");
    for name in large {
        copied.until_held(&[&format!("d.{name}"), "max_allowed_packet"]).await;
        assert_eq!(keys(name).await, "primary,u");
    }
    copied
        .run("ALTER TABLE altered DROP KEY z; CREATE TABLE alike LIKE model; INSERT INTO alike (id) VALUES (1)")
        .await;
    copied.until_has("d.alike").await;
    agent.kill();

    let mut reader = copied.target.connect().await;
    reader.query_drop("SET GLOBAL max_allowed_packet = 16 << 20; BEGIN; SELECT 1 FROM d.waits LIMIT 1").await.unwrap();
    for id in [4, 5] {
        agent.kill();
        agent = copied.spawn("--log info");
        until("a hold", async || {
            agent.log().lines().any(|line| line.contains("d.waits is held") && line.contains("indexes"))
        })
        .await;
        copied
            .run(&format!("UPDATE waits SET n = {id} WHERE id < 9; INSERT INTO small VALUES ({id}, 'goes on')"))
            .await;
        copied.until_has(&format!("d.small WHERE id = {id}")).await;
    }
    reader.query_drop("COMMIT").await.unwrap();
    copied.until_equal(&mut agent).await;
    for (name, wanted) in [("waits", "a,primary,u,z"), ("altered", "a,primary,u"), ("alike", "a,primary,u,z")] {
        assert_eq!(keys(name).await, wanted);
    }
}

#[tokio::test]
async fn mariadb_builds_the_indexes_of_large_tables_last() {
    builds_the_indexes_of_large_tables_last(Flavor::MariaDb).await;
}

#[tokio::test]
async fn a_mysql_target_builds_the_indexes_of_large_tables_last() {
    builds_the_indexes_of_large_tables_last(Flavor::MySql).await;
}

#[tokio::test]
async fn a_table_takes_the_name_of_a_parent_that_awaits_its_snapshot() {
    let copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    let child = "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id))";
    copied
        .run(&format!("{} {child}; INSERT INTO child VALUES (1); CREATE TABLE heap (id INT)", filled(&["parent"])))
        .await;
    copied.catch_up("").await;
    let swap = "RENAME TABLE heap TO spare, parent TO heap, spare TO parent";
    copied.run(&format!("ALTER TABLE parent ADD token CHAR(36) DEFAULT (UUID()); {swap}")).await;
    copied.end().await;
    assert_contains(&copied.catch_up("").await, &["errno: 150"]);
    copied.difference(&[]).await.unwrap();
}
