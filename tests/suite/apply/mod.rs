//! `ddlgate agent apply`, case by case. The seeded workloads are in `copies`.

mod holds;
mod snapshots;

use std::{ops::Deref, process::Command};

use ddlgate_client::ConditionKind;
use ddlgate_tests::*;

use crate::copies::judge::{self, Form};

const TIER: &str = "copy";

/// A source with a database `d`, its feed, and an empty target. The agent has only the privileges that the manual lists.
struct Copied {
    tailed: Tailed,
    target: MariaDb,
}

impl Deref for Copied {
    type Target = Tailed;

    fn deref(&self) -> &Tailed {
        &self.tailed
    }
}

impl Copied {
    async fn start(log: Log, target: Flavor) -> Self {
        let (tailed, target) = tokio::join!(Tailed::start(log), MariaDb::new_as(target, &["--server-id=9"]));
        create_user(&tailed.source, "reader").await;
        create_user(&target, "writer").await;
        Self { tailed, target }
    }

    fn command(&self, flags: &str) -> Command {
        let (source, target) = (self.source.url("reader"), self.target.url("writer"));
        let mut command = self
            .gate
            .cli(&format!("agent apply --feed {FEED} --tier {TIER} --source {source} --target {target} {flags}"));
        command.env("DDLGATE_PASSWORD", PASSWORD);
        command
    }

    fn spawn(&self, flags: &str) -> Process {
        Process::spawn(&mut self.command(flags))
    }

    /// Returns its log.
    async fn catch_up(&self, flags: &str) -> String {
        self.spawn(&format!("--until-caught-up --give-up-after 60 {flags}")).success().await
    }

    /// The first difference in the tables of these names, or in all.
    async fn difference(&self, names: &[&str]) -> Result<(), String> {
        let mut wanted = judge::read(&self.source, Form::Bytes).await;
        wanted.retain(|(_, name), _| names.is_empty() || names.contains(&&**name));
        judge::compare_servers(&self.source, wanted, &self.target).await
    }

    /// Waits until the running agent has reported the source's end, with nothing held, and compares.
    async fn until_equal(&self, agent: &mut Process) {
        let end = self.end().await;
        until("the tier to reach the end", async || {
            assert!(agent.is_running(), "{}", agent.log());
            self.checkpoint(TIER).await >= end
        })
        .await;
        agent.ask_to_stop();
        assert!(agent.exit_status().await.success(), "{}", agent.log());
        self.catch_up("").await;
        self.difference(&[]).await.unwrap();
    }

    async fn has(&self, rows: &str) -> bool {
        self.target.try_rows(&format!("SELECT 1 FROM {rows}")).await.is_ok_and(|rows| !rows.is_empty())
    }

    async fn until_has(&self, rows: &str) {
        until(&format!("the target to have {rows}"), async || self.has(rows).await).await;
    }

    /// Waits until `status` would show a hold with all these words.
    async fn until_held(&self, words: &[&str]) {
        until(&format!("a hold with {words:?}"), async || {
            let held = self.gate.conditions(ConditionKind::TableHeld).await;
            held.iter().any(|(_, held)| words.iter().all(|word| held.cause.contains(word)))
        })
        .await;
    }
}

pub async fn create_user(server: &MariaDb, user: &str) {
    let grants = least_grants("On either", user);
    server.run(&format!("SET sql_log_bin = 0; CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; {grants}")).await;
}

/// Creates tables with an id and a text, and three rows.
fn filled(names: &[&str]) -> String {
    let create = |name| {
        format!(
            "CREATE TABLE {name} (id INT PRIMARY KEY, v VARCHAR(20)); INSERT INTO {name} VALUES (1, 'a'), (2, 'b'), (3, 'c');"
        )
    };
    names.iter().map(create).collect()
}

#[tokio::test]
async fn it_follows_a_failover_and_its_memory_does_not_follow_a_transaction() {
    let mut copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    let replica = MariaDb::new(&["--server-id=2"]).await;
    create_user(&replica, "reader").await;
    replica.replicate_from(&copied.source).await;
    copied.tailed.producer.kill();
    copied.tailed.producer =
        copied.gate.producer(&copied.source, &format!("--source {}", replica.url("producer"))).await;
    let mut agent = copied.spawn(&format!("--source {}", replica.url("reader")));
    copied.run("CREATE TABLE t (id INT PRIMARY KEY, v MEDIUMBLOB); INSERT INTO t VALUES (0, '')").await;
    copied.until_has("d.t").await;
    replica.until_caught_up_with(&copied.source).await;
    copied.end().await;

    copied.tailed.source.kill();
    replica.run("STOP SLAVE; RESET SLAVE ALL").await;
    copied.tailed.source = replica;
    let before = agent.peak_mib();
    copied.run("INSERT INTO t SELECT seq, REPEAT('x', 100000) FROM seq_1_to_1600").await;
    copied.until_has("d.t WHERE id = 1600").await;
    assert!(agent.peak_mib() - before < 80.0, "a transaction of 153 MiB took {} MiB", agent.peak_mib() - before);
    copied.run("UPDATE t SET v = id").await;
    copied.until_equal(&mut agent).await;
}

#[tokio::test]
async fn cascades_and_documents_of_a_mysql_source_arrive_exactly() {
    let copied = Copied::start(Log::MySql, Flavor::MySql).await;
    copied
        .run(
            "CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE); \
             INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, 1); \
             CREATE TABLE top (k CHAR(1) PRIMARY KEY); INSERT INTO top VALUES ('a'), ('b'); \
             CREATE TABLE middle (k CHAR(1) PRIMARY KEY, at TIMESTAMP DEFAULT '2001-01-01' ON UPDATE CURRENT_TIMESTAMP, \
             FOREIGN KEY (k) REFERENCES top (k) ON UPDATE CASCADE); INSERT INTO middle (k) VALUES ('A'), ('b'); \
             CREATE TABLE leaf (k CHAR(1), raw TEXT CHARSET cp1251, doc JSON, FOREIGN KEY (k) REFERENCES middle (k) ON UPDATE \
             CASCADE); INSERT INTO leaf VALUES ('a', X'98', JSON_ARRAY(1.50, 12345678901234567890.123)), ('b', '', '1.5')",
        )
        .await;
    copied.catch_up("").await;
    copied.run("DELETE FROM tree WHERE id = 2; UPDATE top SET k = IF(k = 'a', 'A', 'z'); UPDATE leaf SET doc = JSON_ARRAY(doc)").await;
    assert!(!copied.catch_up("").await.contains("snapshot"));
    copied.difference(&[]).await.unwrap();
    assert!(copied.has("d.leaf WHERE CAST(doc AS CHAR) = '[[1.50, 12345678901234567890.123]]'").await);
}

#[tokio::test]
async fn many_rows_arrive_whatever_statements_the_target_takes_and_a_missing_one_is_named() {
    let copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    let columns = "(id INT PRIMARY KEY, v VARCHAR(9) CHARSET latin1, n DECIMAL(9,2) NOT NULL)";
    let heap = "CREATE TABLE heap (`a:b` INT, `?` INT)";
    copied
        .run(&format!(
            "CREATE TABLE t {columns}; CREATE TABLE parts {columns} PARTITION BY HASH (id) PARTITIONS 3; {heap}"
        ))
        .await;
    let settings = [
        "binlog_format = ROW",
        "binlog_format = STATEMENT",
        "binlog_format = MIXED, GLOBAL max_prepared_stmt_count = 0",
    ];
    for (base, setting) in (0..).step_by(1000).zip(settings) {
        copied.target.run(&format!("SET GLOBAL {setting}")).await;
        for table in ["t", "parts"] {
            let rows = format!("{base} + seq, ELT(seq % 3, 'a', 'é'), seq / 4 FROM seq_1_to_400");
            copied
                .run(&format!("INSERT INTO {table} SELECT {rows}; INSERT INTO heap SELECT seq % 2, 1 FROM seq_1_to_40"))
                .await;
        }
        copied.catch_up("").await;
        for table in ["t", "parts"] {
            let update = format!("UPDATE {table} SET n = n + 1, v = ELT(id % 3, 'ü', 'b') WHERE id > {base} + 100");
            copied
                .run(&format!(
                    "{update} AND (id < {base} + 300 OR id % 2); DELETE FROM {table} WHERE id % 1000 < 99 AND id % 7"
                ))
                .await;
        }
        copied.catch_up("").await;
        copied.difference(&[]).await.unwrap();
        if base == 0 {
            let prepared =
                "information_schema.global_status WHERE variable_name = 'COM_STMT_PREPARE' AND variable_value > 0";
            assert!(copied.has(prepared).await);
        }
    }

    copied.target.run("SET GLOBAL max_prepared_stmt_count = DEFAULT; DELETE FROM d.t WHERE id = 234; INSERT INTO d.parts VALUES (5017, '', 0)").await;
    copied.run("UPDATE t SET n = 0; INSERT INTO parts SELECT 5000 + seq, 'x', 1 FROM seq_1_to_99").await;
    let _agent = copied.spawn("");
    copied.until_held(&["d.t", "id = 234", "missing"]).await;
    copied.until_held(&["d.parts", "id = 5017", "collides"]).await;
    assert!(!copied.has("d.t WHERE n = 0").await && !copied.has("d.parts WHERE v = 'x'").await);
}

#[tokio::test]
async fn utf8_means_on_the_target_what_it_meant_on_the_source() {
    let mut copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    copied.catch_up("").await;
    copied.tailed.producer.kill();
    copied.source.run("SET GLOBAL old_mode = ''").await;
    copied.tailed.producer = copied.gate.producer(&copied.source, "").await;
    copied.run("SET old_mode = ''; CREATE TABLE t (v TEXT) CHARSET utf8; INSERT INTO t VALUES (X'F09F9880')").await;
    assert!(!copied.catch_up("").await.contains("snapshot"));
    copied.difference(&[]).await.unwrap();
}

async fn fills_in_what_a_minimal_insert_leaves_out(log: Log, target: Flavor) {
    let copied = Copied::start(log, target).await;
    let types = "INT|DOUBLE|DECIMAL(65,30)|DECIMAL(3,3)|BIT(9)|YEAR|DATE|TIME(3)|DATETIME(6)|ENUM('a','b')|SET('a')|\
                 CHAR(3)|BINARY(100)|VARCHAR(300)|LONGTEXT|BLOB";
    let columns = types.split('|').enumerate().map(|(n, kind)| format!(", c{n} {kind} NOT NULL"));
    let wide =
        "w VARCHAR(9) DEFAULT 'a😼?', x CHAR(3) CHARACTER SET utf16 NOT NULL DEFAULT '😼', y CHAR(1) DEFAULT '?'";
    let insert = |id| format!("SET sql_mode = '', binlog_row_image = MINIMAL; INSERT INTO t (id) VALUES ({id})");
    let create = format!("CREATE TABLE t (id INT PRIMARY KEY, {wide}{}) CHARSET utf8mb4", String::from_iter(columns));
    copied.run(&format!("SET NAMES utf8mb4; {create}; {}", insert(1))).await;
    copied.catch_up("").await;
    copied.run(&insert(2)).await;
    copied.catch_up("").await;
    copied.difference(&[]).await.unwrap();
}

#[tokio::test]
async fn a_minimal_insert_of_mariadb_gets_its_defaults_and_zeros() {
    fills_in_what_a_minimal_insert_leaves_out(Log::MariaDb, Flavor::MySql).await;
}

#[tokio::test]
async fn a_minimal_insert_of_a_mysql_source_gets_its_defaults_and_zeros() {
    fills_in_what_a_minimal_insert_leaves_out(Log::MySql, Flavor::MariaDb).await;
}
