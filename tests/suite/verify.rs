//! `ddlgate verify`, on primaries and replicas.

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};

async fn primary_and_replica(flavor: Flavor) -> (MariaDb, MariaDb) {
    let mut primary = MariaDb::install_as(flavor, &[]);
    let mut replica = primary.next_copy();
    for server in [&mut primary, &mut replica] {
        server.start().await;
        server.create_agent_users().await;
    }
    replica.replicate_from(&primary).await;
    (primary, replica)
}

async fn every_change_outside_the_log_is_named(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    source.run("CREATE DATABASE d CHARSET utf8mb4; CREATE TABLE d.early (a INT)").await;
    let _producer = gate.producer(&source, "--no-import").await;
    let drifts = [
        ("ADD c INT", "column c: the catalog has none, the server has int"),
        ("DROP e", "column e: the catalog has enum('x','y'), the server has none"),
        ("MODIFY n INT DEFAULT 1 FIRST", "column order: the catalog has (id, n, s, e), the server has (n, id, s, e)"),
        ("MODIFY n INT UNSIGNED DEFAULT 1", "type of column n"),
        ("MODIFY e ENUM('y','x')", "type of column e"),
        ("MODIFY n INT NOT NULL DEFAULT 1", "nullability of column n: the catalog has NULL, the server has NOT NULL"),
        ("MODIFY s VARCHAR(9) CHARSET latin1", "charset of column s: the catalog has utf8mb4, the server has latin1"),
        ("ALTER n SET DEFAULT 2", "default of column n: the catalog has '1', the server has '2'"),
        ("DROP PRIMARY KEY", "primary key: the catalog has (id), the server has none"),
        ("ADD UNIQUE u (s(3))", "index u: the catalog has none, the server has UNIQUE (s(3))"),
        ("ADD CONSTRAINT f FOREIGN KEY (id) REFERENCES same (id)", "foreign key f: the catalog has none"),
    ];
    let names = (0..drifts.len()).map(|n| format!("t{n}")).chain(["same".into(), "gone".into()]);
    let columns = "id INT PRIMARY KEY, n INT DEFAULT 1, s VARCHAR(9), e ENUM('x','y')";
    let tables: String = names.map(|name| format!("CREATE TABLE {name} ({columns}) CHARSET utf8mb4;")).collect();
    source
        .run(&format!("USE d; {tables} ALTER TABLE early ADD b INT; CREATE DATABASE e; CREATE TABLE e.t (a INT)"))
        .await;
    let unknown = gate.refuted(&source, "").await;
    assert_contains(&unknown, &["d.early: unknown", "schema import", "14 tables match the catalog, and 1 does not"]);

    let alters: String =
        drifts.iter().enumerate().map(|(n, (drift, _))| format!("ALTER TABLE t{n} {drift};")).collect();
    source.run(&format!("USE d; SET sql_log_bin = 0; {alters} DROP TABLE gone; CREATE TABLE `\x1b[2J` (a INT)")).await;
    let printed = gate.refuted(&source, "").await;
    for (n, (_, difference)) in drifts.iter().enumerate() {
        assert_contains(&printed, &[&format!("d.t{n}: {difference}")]);
    }
    assert_contains(&printed, &["d.gone: missing", "d.\\u{1b}[2J: extra", "2 tables match the catalog, and 14 do not"]);

    let report: Value = serde_json::from_str(&gate.refuted(&source, "--json").await).unwrap();
    let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["table"] == "t7").unwrap();
    let difference = json!({"aspect": "default", "subject": "n", "catalog": "'1'", "server": "'2'"});
    assert_eq!((&finding["problem"], &finding["differences"]), (&json!("differs"), &json!([difference])));

    assert_contains(&Process::spawn(&mut gate.verify(FEED, &source, "--database e")).success().await, &["1 table m"]);
    assert_contains(&gate.refuted(&source, "--database typo").await, &["neither the catalog nor the server"]);

    // A user who sees less gets no pass for it.
    source.run("SET sql_log_bin = 0; REVOKE REFERENCES ON *.* FROM producer").await;
    assert_contains(&gate.refuted(&source, "--database e").await, &["e.t: hidden", "GRANT REFERENCES ON *.*"]);
}

#[tokio::test]
async fn a_name_that_ends_in_a_capital_sigma_is_folded_as_the_server_folds_it() {
    let (source, gate) = (MariaDb::new(&["--lower-case-table-names=1"]).await, Gate::start().await);
    let _producer = gate.producer(&source, "").await;
    source.run("SET NAMES utf8mb4; CREATE DATABASE ΤΙΜΕΣ; CREATE TABLE ΤΙΜΕΣ.t (a INT)").await;
    let verified = Process::spawn(&mut gate.verify(FEED, &source, "--database ΤΙΜΕΣ")).success().await;
    assert_contains(&verified, &["1 table match"]);
}

async fn a_server_is_compared_at_its_own_position(flavor: Flavor) {
    let ((primary, replica), gate) = (primary_and_replica(flavor).await, Gate::start().await);
    primary.run("CREATE DATABASE d; CREATE TABLE d.t (a INT); CREATE TABLE d.u (a INT)").await;
    replica.until_caught_up_with(&primary).await;
    replica.run("STOP REPLICA").await;
    let (producer, stopped_at) = (gate.producer(&primary, "").await, primary.end_of_log().await);
    primary.run("ALTER TABLE d.t ADD b INT; DROP TABLE d.u; CREATE TABLE d.v (a INT); CREATE TABLE d.w (a INT)").await;
    assert_contains(&gate.verified(&primary).await, &["3 tables match"]);
    assert_contains(&gate.verified(&replica).await, &["2 tables match", &stopped_at]);

    // The feed's latest schema is not the right one for a server that is behind.
    replica.run("SET sql_log_bin = 0; ALTER TABLE d.t ADD b INT").await;
    assert_contains(&gate.refuted(&replica, "").await, &["d.t: column b: the catalog has none"]);

    let later_gate = Gate::start().await;
    let _later_producer = later_gate.producer(&primary, "").await;
    assert_contains(&later_gate.refuted(&replica, "").await, &["the feed begins at", "let the server catch up"]);

    drop(producer);
    primary.run("ALTER TABLE d.t ADD c INT").await;
    assert_contains(&gate.refuted(&primary, "--timeout 0").await, &["stable watermark is at", "producer runs"]);
    let waiting = Process::spawn(&mut gate.verify(FEED, &primary, ""));
    let _producer = gate.producer(&primary, "").await;
    assert_contains(&waiting.success().await, &["3 tables match", &primary.end_of_log().await]);
}

async fn running_ddls_are_no_difference_and_hide_none(flavor: Flavor) {
    let ((primary, replica), gate) = (primary_and_replica(flavor).await, Gate::start().await);
    let _producer = gate.producer(&primary, "").await;
    primary.run("CREATE DATABASE first").await;
    replica.until_caught_up_with(&primary).await;
    under_ddls(&primary, &gate, async {
        for server in [&primary, &replica].repeat(3) {
            assert_contains(&gate.verified(server).await, &["match the catalog"]);
        }
        replica.until_caught_up_with(&primary).await;
        replica.run("SET sql_log_bin = 0; ALTER TABLE d.altered ADD stray INT").await;
        assert_contains(&gate.refuted(&replica, "").await, &["d.altered: column stray", "and 1 does not"]);
    })
    .await;
}

mod mysql {
    use super::*;

    on_flavor!(
        Flavor::MySql,
        every_change_outside_the_log_is_named,
        a_server_is_compared_at_its_own_position,
        running_ddls_are_no_difference_and_hide_none,
    );
}

mod mariadb_11 {
    use super::*;

    on_flavor!(
        Flavor::MariaDb11,
        every_change_outside_the_log_is_named,
        a_server_is_compared_at_its_own_position,
        running_ddls_are_no_difference_and_hide_none,
    );
}

mod mariadb {
    use super::*;

    on_flavor!(
        Flavor::MariaDb,
        every_change_outside_the_log_is_named,
        a_server_is_compared_at_its_own_position,
        running_ddls_are_no_difference_and_hide_none,
    );

    /// Crashes the primary so that recovery completes an ALTER, and has the relay get that together with a write. The
    /// ALTER lacks its DDL flag, so the two race for the relay's log. True if the write won, and the relay stopped.
    async fn write_overtakes_recovered_alter(chain: &mut Chain, id: usize) -> bool {
        chain.pause_alter(Window::Recovered).await;
        chain.replicas[0].until_caught_up_with(&chain.primary).await;
        chain.replicas[0].run("STOP SLAVE IO_THREAD").await;
        chain.crash_primary().await;
        let (primary, relay) = (&chain.primary, &chain.replicas[0]);
        primary.run(&format!("INSERT INTO d.u VALUES ({id})")).await;
        // A reader holds the ALTER back until the write has come as far as it can.
        let mut reader = relay.connect().await;
        reader.query_drop("BEGIN; SELECT * FROM d.t").await.unwrap();
        relay.run("START SLAVE IO_THREAD").await;
        relay.until_threads(1, "state = 'Waiting for table metadata lock'").await;
        until("the write to commit or to wait", async || {
            relay.rows(&format!("SELECT * FROM d.u WHERE id = {id}")).await.len() == 1
                || relay.threads("state = 'Waiting for prior transaction to commit'").await.len() == 1
        })
        .await;
        reader.disconnect().await.unwrap();
        let has_stopped = async || relay.replication("Last_SQL_Errno").await == "1950";
        let last = &chain.replicas[1];
        until("the race to end", async || last.has_applied_all_of(primary).await).await;
        let was_overtaken = last.rows("SHOW COLUMNS FROM d.t LIKE 'c'").await.is_empty();
        if was_overtaken {
            until("the relay to stop", has_stopped).await;
        }
        was_overtaken
    }

    #[tokio::test]
    async fn a_replica_that_reaches_the_primarys_gtid_without_a_column_is_caught() {
        let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
        let _producer = gate.producer(&chain.primary, "").await;
        // A serial replica needs no guard.
        chain.replicas[1].run("STOP SLAVE; SET GLOBAL slave_parallel_threads = 0; START SLAVE").await;
        let mut attempts = 1;
        while !write_overtakes_recovered_alter(&mut chain, attempts).await {
            assert!(attempts < 40, "the write never won, so this MariaDB may not have the fault");
            chain.primary.run("SET binlog_alter_two_phase = OFF; ALTER TABLE d.t DROP c").await;
            chain.until_caught_up().await;
            attempts += 1;
        }
        println!("it took {attempts} crashes");
        let (primary, relay, last) = (&chain.primary, &chain.replicas[0], &chain.replicas[1]);
        relay.run("START SLAVE").await;
        primary.run("INSERT INTO d.u VALUES (0)").await;
        chain.until_caught_up().await;

        assert_eq!(last.value("SELECT @@gtid_slave_pos").await, primary.end_of_log().await);
        assert_eq!(last.replication("Last_SQL_Errno").await, "0");
        for server in [primary, relay] {
            assert_contains(&gate.verified(server).await, &["2 tables match"]);
        }
        assert_contains(&gate.refuted(last, "").await, &["d.t: column c: the catalog has int", "the server has none"]);
    }
}
