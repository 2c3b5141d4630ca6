//! The schemas that `ddlgate agent binlog` imports. `DDLGATE_TEST_IMPORTS` says how many feeds begin under running DDL,
//! and `DDLGATE_TEST_TABLES` how many tables the large import has.

use std::{collections::BTreeMap, env};

use ddlgate_client::{Reason, Table, proto::TableState};
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

fn count(variable: &str, default: usize) -> usize {
    env::var(variable).map_or(default, |count| count.parse().unwrap())
}

async fn start(flavor: Flavor) -> (MariaDb, Gate) {
    (MariaDb::new_as(flavor, &["--default-time-zone=+05:30"]).await, Gate::start().await)
}

async fn producer_of(feed: &str, gate: &Gate, source: &MariaDb, flags: &str) -> Process {
    let words = format!("agent binlog --feed {feed} --source {} {flags}", source.url("producer"));
    let producer = Process::spawn(gate.cli(&words).env("DDLGATE_PASSWORD", PASSWORD));
    producer.until_logged("reading the binary log").await;
    producer
}

/// The columns and the parents of each known table in `d` and `e`.
async fn shapes(gate: &Gate, feed: &str, position: u64) -> BTreeMap<String, Vec<String>> {
    // The watermark may move between the calls.
    let position = if position == 0 { gate.client.status(feed).await.unwrap().stable_watermark } else { position };
    let mut shapes = BTreeMap::new();
    for database in ["d", "e"] {
        let versions = gate.client.tables(feed, database, position).await.unwrap().into_iter();
        for name in versions.filter(|version| version.state() == TableState::Known).flat_map(|version| version.table) {
            let schema = gate.client.schema(feed, &Table::new(database, &name.name), position).await.unwrap();
            let parents = schema.foreign_keys.into_iter().flat_map(|key| key.parent).map(|parent| parent.name);
            let parts = schema.columns.into_iter().map(|column| column.name).chain(parents);
            shapes.insert(format!("{database}.{}", name.name), parts.collect());
        }
    }
    shapes
}

async fn until_known(gate: &Gate, table: &str) {
    until(&format!("the schema of {table}"), async || shapes(gate, FEED, 0).await.contains_key(table)).await;
}

async fn the_tables_that_predate_a_feed_are_imported(flavor: Flavor) {
    let (source, gate) = start(flavor).await;
    source
        .run(
            "SET NAMES utf8mb4; CREATE DATABASE d CHARSET latin2; USE d;
             CREATE TABLE t (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, token BINARY(3) DEFAULT 0xFF0027,
                 seen TIMESTAMP NULL DEFAULT '2020-01-02 03:04:05', twice BIGINT AS (LENGTH(token) * 2));
             CREATE TABLE `名;``前` (t BIGINT UNSIGNED, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
             CREATE VIEW v AS SELECT id FROM t",
        )
        .await;
    let producer = gate.producer(&source, "").await;
    assert!(!producer.log().contains("WARN"), "{}", producer.log());
    source.run("ALTER TABLE d.t ADD c TEXT; CREATE TABLE d.u (a TEXT); RENAME TABLE d.v TO d.w").await;
    assert_contains(&gate.verified(&source).await, &["3 tables match"]);
    assert_eq!(gate.client.schema(FEED, &Table::new("d", "u"), 0).await.unwrap().charset, "latin2");

    let _without = producer_of("bare", &gate, &source, "--no-import").await;
    assert_eq!(gate.client.tables("bare", "", 0).await.unwrap(), []);
}

/// A feed that has the whole log says what each import should have been.
async fn an_import_holds_at_its_position_while_ddls_run(flavor: Flavor) {
    let (source, gate) = start(flavor).await;
    let _whole = gate.producer(&source, "--no-import").await;
    let feeds: Vec<String> = (0..count("DDLGATE_TEST_IMPORTS", 5)).map(|n| format!("late{n}")).collect();
    under_ddls(&source, &gate, async {
        for feed in &feeds {
            drop(producer_of(feed, &gate, &source, "").await);
        }
    })
    .await;
    let mut imported = 0;
    for feed in &feeds {
        let beginning = gate.client.status(feed).await.unwrap().initial_watermark;
        let (ours, right) = (shapes(&gate, feed, beginning).await, shapes(&gate, FEED, beginning).await);
        assert!(ours.iter().all(|(name, shape)| right.get(name) == Some(shape)), "{feed}: {ours:?}, not {right:?}");
        imported += ours.len();
    }
    // On a slow machine a table may never hold still for long enough, and is then imported later.
    println!("{imported} tables were imported at the beginning of {} feeds", feeds.len());
    assert!(imported > feeds.len() * CHURNED_TABLES / 2, "{imported}");

    let _resumed = producer_of(&feeds[0], &gate, &source, "").await;
    until("the first feed to match the source", async || {
        Process::spawn(&mut gate.verify(&feeds[0], &source, "")).exit_status().await.success()
    })
    .await;
}

async fn a_table_that_is_locked_holds_up_no_other(flavor: Flavor) {
    let (source, gate) = start(flavor).await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (a INT); CREATE TABLE d.a (a INT); CREATE TABLE d.z (z INT)").await;
    // The rename locks its names in order, so it holds `a` while it waits for `z`.
    let mut reader = source.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.z").await.unwrap();
    let rename = source.spawn("RENAME TABLE d.a TO d.b, d.z TO d.y").await;
    source.until_threads(1, "state = 'Waiting for table metadata lock'").await;

    let producer = gate.producer(&source, "").await;
    assert_contains(&producer.log(), &["imported later", "d.a"]);
    assert_eq!(Vec::from_iter(shapes(&gate, FEED, 0).await.into_keys()), ["d.t", "d.z"]);
    reader.disconnect().await.unwrap();
    assert!(rename.await.unwrap());
    until_known(&gate, "d.b").await;
    assert_contains(&gate.verified(&source).await, &["3 tables match"]);
}

async fn kill_9_within_a_large_import_leaves_nothing_stale(flavor: Flavor) {
    let (source, mut gate) = start(flavor).await;
    let tables = count("DDLGATE_TEST_TABLES", 2_100);
    let creates: String = (0..tables).map(|n| format!("CREATE TABLE t{n:06} (a INT) ENGINE=MEMORY;")).collect();
    source.run(&format!("SET sql_log_bin = 0; CREATE DATABASE d; USE d; {creates}")).await;
    source.run("CREATE DATABASE e").await;
    let producer = gate.spawn_producer(&source, "--log info,ddlgate_agents=debug");
    producer.until_logged("sent a batch").await;
    drop(producer);
    gate.restart().await;

    source.run("DROP TABLE d.t000000; ALTER TABLE d.t000001 ADD b INT").await;
    let _producer = gate.producer(&source, "").await;
    assert_contains(&gate.verified(&source).await, &[&format!("{} tables match", tables - 1)]);
}

async fn without_the_grant_it_runs_and_says_what_it_lacks(flavor: Flavor) {
    let (source, gate) = start(flavor).await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (a INT); CREATE DATABASE e; CREATE TABLE e.t (a INT)").await;
    source.run("SET sql_log_bin = 0; REVOKE REFERENCES ON *.* FROM producer").await;
    let producer = gate.producer(&source, "").await;
    assert_contains(&producer.log(), &["WARN", "the schemas of any table", "GRANT REFERENCES ON *.*"]);
    source.run("ALTER TABLE d.t ADD b INT; CREATE TABLE d.new (a INT)").await;
    gate.until_read(&source).await;
    assert_eq!(Vec::from_iter(shapes(&gate, FEED, 0).await.into_keys()), ["d.new"]);

    // The source is idle from here on, and the imports must not wait for its next transaction.
    drop(producer);
    source.run("SET sql_log_bin = 0; GRANT REFERENCES ON d.* TO producer").await;
    let producer = gate.producer(&source, "").await;
    until_known(&gate, "d.t").await;
    assert_contains(&producer.log(), &["the tables that its user cannot see", "GRANT REFERENCES ON *.*"]);
    drop(producer);
    source.run("SET sql_log_bin = 0; GRANT REFERENCES ON *.* TO producer").await;
    let producer = gate.producer(&source, "").await;
    until_known(&gate, "e.t").await;
    assert!(!producer.log().contains("WARN"), "{}", producer.log());
    source.run("CREATE TABLE e.copy SELECT 1 AS a; ALTER TABLE e.t ADD b INT").await;
    assert_contains(&gate.verified(&source).await, &["4 tables match"]);
}

async fn a_feed_that_begins_in_the_past_never_takes_a_later_schema_for_an_earlier(flavor: Flavor) {
    let source = start(flavor).await.0;
    let tables = ["same", "changed", "moved"].map(|name| format!("CREATE TABLE d.{name} (a INT);")).concat();
    source
        .run(&format!("SET sql_log_bin = 0; CREATE DATABASE d; {tables} SET sql_log_bin = 1; CREATE DATABASE e"))
        .await;
    let gtids = source.end_of_log().await;
    source.run("ALTER TABLE d.changed ADD b INT; RENAME TABLE d.moved TO e.moved; CREATE TABLE d.new (a INT)").await;
    source.run("ALTER TABLE d.new ADD b INT; INSERT INTO d.same VALUES (1)").await;
    for from in ["earliest", &gtids] {
        let gate = Gate::start().await;
        let _producer = gate.producer(&source, &format!("--from {from}")).await;
        until_known(&gate, "d.changed").await;
        assert_contains(&gate.verified(&source).await, &["4 tables match"]);
        let created = gate.client.table_history(FEED, &Table::new("d", "new")).await.unwrap()[0].schema_version;
        let then = shapes(&gate, FEED, created).await;
        let mut expected = BTreeMap::from(["d.new", "d.same", "e.moved"].map(|name| (name.into(), vec!["a".into()])));
        expected.insert("d.changed".into(), vec!["a".into(), "b".into()]);
        assert_eq!(then, expected, "{from}");
        // What the source shows holds from the table's last DDL on, and not before it.
        let altered = gate.client.table_history(FEED, &Table::new("d", "changed")).await.unwrap()[0].schema_version;
        let before = gate.client.schema(FEED, &Table::new("d", "changed"), altered - 1).await.unwrap_err();
        assert_eq!((altered, before.reason()), (created - 20, Some(Reason::TableNotFound)));
    }
}

mod mysql {
    use super::*;

    on_flavor!(
        Flavor::MySql,
        the_tables_that_predate_a_feed_are_imported,
        an_import_holds_at_its_position_while_ddls_run,
        without_the_grant_it_runs_and_says_what_it_lacks,
    );
}

mod mariadb_11 {
    use super::*;

    on_flavor!(
        Flavor::MariaDb11,
        the_tables_that_predate_a_feed_are_imported,
        an_import_holds_at_its_position_while_ddls_run,
        without_the_grant_it_runs_and_says_what_it_lacks,
    );
}

mod mariadb {
    use super::*;

    on_flavor!(
        Flavor::MariaDb,
        the_tables_that_predate_a_feed_are_imported,
        an_import_holds_at_its_position_while_ddls_run,
        a_table_that_is_locked_holds_up_no_other,
        kill_9_within_a_large_import_leaves_nothing_stale,
        without_the_grant_it_runs_and_says_what_it_lacks,
        a_feed_that_begins_in_the_past_never_takes_a_later_schema_for_an_earlier,
    );

    #[tokio::test]
    async fn a_feed_that_begins_within_a_two_phase_alter_has_the_old_shape_until_its_commit() {
        let mut chain = Chain::start(0).await;
        for window in [Window::Copy, Window::Online, Window::Recovered] {
            let (alter, gate) = (chain.pause_alter(window).await, Gate::start().await);
            let _producer = gate.producer(&chain.primary, "").await;
            assert_eq!(shapes(&gate, FEED, 0).await["d.t"], ["id", "v"], "{window:?}");
            chain.unpause().await;
            assert!(alter.await.unwrap());
            assert_contains(&gate.verified(&chain.primary).await, &["2 tables match"]);
            assert_eq!(shapes(&gate, FEED, 0).await["d.t"], ["id", "v", "c"], "{window:?}");
            chain.primary.run("ALTER TABLE d.t DROP c").await;
        }
    }

    /// InnoDB shows the new name in the child before the log has the statement, and the child is not locked.
    #[tokio::test]
    async fn a_child_is_not_imported_while_its_parent_is_being_renamed() {
        let (mut source, gate) = (MariaDb::install(&[]), Gate::start().await);
        source.launcher = with_fault("./d/slow.frm".as_ref(), "/^rename", "delay_enter=10s");
        source.start().await;
        source.create_agent_users().await;
        source
            .run(
                "CREATE DATABASE d; CREATE TABLE d.old (id INT PRIMARY KEY); CREATE TABLE d.slow (a INT) ENGINE=MEMORY",
            )
            .await;
        source
            .run("CREATE TABLE d.child (p INT, FOREIGN KEY (p) REFERENCES d.old (id)); CREATE TABLE d.z (z INT)")
            .await;
        let rename = source.spawn("RENAME TABLE d.old TO d.new, d.slow TO d.late").await;
        until("the parent to be renamed", async || source.data_dir().join("d/new.frm").exists()).await;

        let producer = gate.producer(&source, "").await;
        assert!(rename.await.unwrap());
        until_known(&gate, "d.new").await;
        assert_contains(&gate.verified(&source).await, &["4 tables match"]);
        let beginning = gate.client.status(FEED).await.unwrap().initial_watermark;
        let first = shapes(&gate, FEED, beginning).await;
        assert!(first.contains_key("d.new") || !first.contains_key("d.child"), "{first:?}\n{}", producer.log());
    }

    #[tokio::test]
    async fn a_label_that_shows_as_a_question_mark_is_looked_up_or_left_unknown() {
        let (source, gate) = start(Flavor::MariaDb).await;
        let columns = "e ENUM('🙂','why?','🙃!') DEFAULT '🙂', s SET('a','x🙂') DEFAULT 'a,x🙂'";
        source
            .run(&format!("SET NAMES utf8mb4; CREATE DATABASE d CHARSET utf8mb4; CREATE TABLE d.t ({columns})"))
            .await;
        let producer = gate.producer(&source, "").await;
        assert_contains(&producer.log(), &["skipped the schema of d.t", "grant SELECT on its database"]);
        drop(producer);
        source.run("GRANT SELECT ON d.t TO producer").await;
        let _producer = gate.producer(&source, "").await;
        until_known(&gate, "d.t").await;
        let shown = gate.run(&format!("schema show --feed {FEED} d.t"));
        assert_contains(&shown, &["enum('🙂','why?','🙃!')", "DEFAULT '🙂'", "set('a','x🙂')", "DEFAULT 'a,x🙂'"]);
    }
}
