use ddlgate_client::proto::GetStatusResponse;

use super::*;

const BOTH: [Flavor; 2] = [Flavor::MariaDb, Flavor::MySql];

/// Leaves a feed that has read this statement, and no producer.
async fn feed_through(source: &MariaDb, sql: &str) -> Gate {
    let gate = Gate::start().await;
    let _producer = gate.producer(source, "").await;
    source.run(sql).await;
    gate.until_read(source).await;
    gate
}

async fn assert_refused(gate: &Gate, source: &MariaDb, parts: &[&str]) {
    // The coordinator's own notes for compaction take room at any time.
    let status = async || GetStatusResponse { stored_bytes: 0, ..gate.status().await };
    let before = status().await;
    assert_contains(&gate.spawn_producer(source, "--auto-rewind").failure().await, parts);
    assert_eq!(status().await, before);
}

#[tokio::test]
async fn a_missing_privilege_a_purged_position_silence_and_no_log_are_named() {
    for flavor in BOTH {
        let source = MariaDb::new_as(flavor, &[]).await;
        let gate = feed_through(&source, "CREATE DATABASE a").await;

        let producer = gate.producer(&source, "--max-silence 2").await;
        source.signal("STOP");
        producer.until_logged("without even a heartbeat; check whether the server hangs").await;
        source.signal("CONT");
        source.run("CREATE DATABASE b").await;
        gate.until_read(&source).await;
        drop(producer);

        let to_see_replication = if flavor == Flavor::MySql { "REPLICATION CLIENT" } else { "SLAVE MONITOR" };
        for (privilege, flags) in
            [("REPLICATION SLAVE", String::new()), (to_see_replication, format!("--source {}", source.url("producer")))]
        {
            source.run(&format!("SET sql_log_bin = 0; REVOKE {privilege} ON *.* FROM producer")).await;
            assert_contains(
                &gate.spawn_producer(&source, &flags).failure().await.to_uppercase(),
                &[privilege, "GRANT"],
            );
            source.run(&format!("SET sql_log_bin = 0; GRANT {privilege} ON *.* TO producer")).await;
        }

        source.run("CREATE DATABASE c; FLUSH BINARY LOGS; CREATE DATABASE d").await;
        until("the first file to go", async || {
            source.run("PURGE BINARY LOGS TO 'bin.000002'").await;
            source.rows("SHOW BINARY LOGS").await.len() == 1
        })
        .await;
        assert_refused(&gate, &source, &["was purged from the log of", "keep logs for longer"]).await;

        drop(source);
        let without_log = MariaDb::new_as(flavor, &["--skip-log-bin"]).await;
        assert_refused(&gate, &without_log, &["keeps no binary log; start it with --log-bin"]).await;
    }
}

#[tokio::test]
async fn a_gtid_that_goes_backwards_is_no_lost_tail() {
    let source = MariaDb::new(&["--gtid-strict-mode=OFF"]).await;
    let gate = feed_through(&source, "CREATE DATABASE a; CREATE DATABASE b; CREATE DATABASE c").await;
    let producer = gate.producer(&source, "--auto-rewind").await;
    source.run("SET gtid_seq_no = 2; CREATE DATABASE d").await;
    let parts = ["GTID 0-1-2 comes again, or goes back", "gtid_strict_mode=ON", " pass "];
    assert_contains(&producer.failure().await, &parts);
    assert_refused(&gate, &source, &parts).await;
    source.run("CREATE DATABASE e").await;
    assert_refused(&gate, &source, &parts).await;
}

#[tokio::test]
async fn a_source_of_another_feed_is_refused_whatever_its_id_and_length() {
    for flavor in BOTH {
        let (source, other) = tokio::join!(MariaDb::new_as(flavor, &[]), MariaDb::new_as(flavor, &[]));
        let gate = feed_through(&source, "CREATE DATABASE a; CREATE DATABASE b").await;
        let parts = ["is not the one that the feed has read", "belongs to another feed; check --source"];
        for sql in ["CREATE DATABASE x", "SET timestamp = 1700000000; CREATE DATABASE y; CREATE DATABASE z"] {
            other.run(sql).await;
            assert_refused(&gate, &other, &parts).await;
        }
        // Now it is like a replica of that other primary.
        other.run("SET GLOBAL server_id = 7").await;
        assert_refused(&gate, &other, &parts).await;

        // The same server hands out its GTIDs again, which is the only way that they go back on MySQL.
        let reset = if flavor == Flavor::MySql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" };
        until("the producer's stream to end", async || source.threads("command LIKE 'Binlog Dump%'").await.is_empty())
            .await;
        source.run(&format!("{reset}; CREATE DATABASE x; CREATE DATABASE y; CREATE DATABASE z")).await;
        assert_refused(&gate, &source, &["is not the one that the feed has read", "was reset"]).await;
    }
}

#[tokio::test]
async fn a_lone_source_that_only_lags_is_waited_for() {
    let chain = Chain::start(1).await;
    let b = &chain.replicas[0];
    b.run("STOP SLAVE").await;
    let gate = feed_through(&chain.primary, "CREATE DATABASE a").await;
    let producer = gate.spawn_producer(b, "--auto-rewind");
    producer.until_logged("may be a replica that lags").await;
    b.run("START SLAVE").await;
    chain.primary.run("CREATE DATABASE b").await;
    gate.until_read(&chain.primary).await;
    assert_eq!(texts(&gate).await, ["CREATE DATABASE a", "CREATE DATABASE b"]);
}

#[tokio::test]
async fn without_gtids_there_is_no_failover_but_a_guard_reports() {
    let flags = ["--gtid-mode=OFF", "--server-id=2"];
    let (source, mut replica) =
        tokio::join!(MariaDb::new_as(Flavor::MySql, &flags[..1]), MariaDb::new_as(Flavor::MySql, &flags));
    let gate = Gate::start().await;
    let both = gate.spawn_producer(&source, &format!("--source {}", replica.url("producer")));
    assert_contains(&both.failure().await, &["does not have gtid_mode=ON", "give one --source"]);

    replica.name = 'B';
    let place = format!("source_host = '127.0.0.1', source_port = {}, source_user = 'root'", source.port);
    replica.run(&format!("CHANGE REPLICATION SOURCE TO {place}; START REPLICA")).await;
    let _agents = (gate.spawn_guard(&replica, ""), gate.producer(&source, "").await);
    source.run("CREATE DATABASE d").await;
    until_reported(&gate, &["B"], &source).await;
}
