//! GTID sets, and files and offsets.

use super::*;

const OTHER: &str = "11111111-2222-3333-4444-555555555555";

#[tokio::test]
async fn a_set_with_several_servers_gaps_and_tags_is_resumed_after_kill_9() {
    let (mut source, gate) = (mysql(&[]).await, Gate::start().await);
    // As after a restore from a backup, these are in no file.
    source.run(&format!("SET GLOBAL gtid_purged = '{OTHER}:1-5:old:1-2'")).await;
    let mut expected = Vec::new();
    let names = ["AUTOMATIC", "AUTOMATIC:Admin", "$:9", "$:7", "$:t:300000000000", "$:6", "$:8", "AUTOMATIC:admin"];
    for (n, name) in names.iter().enumerate() {
        // Each run resumes from the set that the one before left, and has to be sent a transaction as it happens too.
        source.run(&format!("SET gtid_next = '{}'; CREATE DATABASE d{n}", name.replace('$', OTHER))).await;
        let _producer = gate.producer(&source, "--from earliest").await;
        source.run("SET gtid_next = 'AUTOMATIC:live'; FLUSH PRIVILEGES").await;
        gate.until_read(&source).await;
        expected.push(format!("{} CREATE DATABASE d{n}", 80 + 20 * n));
        if n == 3 {
            source.kill();
            source.start().await;
        }
    }
    assert_eq!((texts(&gate).await, gate.status().await.initial_watermark), (expected, 70));
    assert_eq!(ddls(&gate).await[4].1.source_position, format!("{OTHER}:t:300000000000"));

    let (_producer, end) = (gate.producer(&source, "").await, source.end_of_log().await);
    assert_contains(&gate.run(&format!("status --feed {FEED}")), &[&format!("230 ({end})")]);
    gate.run(&format!("schema show --feed {FEED} --position {end}"));
}

#[tokio::test]
async fn a_replicas_log_has_the_same_positions_with_a_backlog_and_without() {
    let (mut primary, replica) = tokio::join!(mysql(&[]), mysql(&["--server-id=2"]));
    replica.replicate_from(&primary).await;
    let gate = Gate::start().await;
    let producer = gate.producer(&primary, "").await;
    primary.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)").await;
    primary.kill();
    primary.start().await;
    primary.run("INSERT INTO d.t VALUES (7)").await;
    gate.until_read(&primary).await;

    drop(producer);
    primary.run("ALTER TABLE d.t ADD a INT").await;
    replica.until_caught_up_with(&primary).await;
    let _producer = gate.producer(&replica, "").await;
    replica.run("ALTER TABLE d.t ADD b INT").await;
    gate.until_read(&replica).await;
    assert_eq!(texts(&gate).await[2..], ["40 ALTER TABLE d.t ADD a INT", "50 ALTER TABLE d.t ADD b INT"]);
}

#[tokio::test]
async fn without_gtids_positions_rise_from_bin_999999_to_bin_1000000() {
    let (mut source, gate) = (mysql(&WITHOUT_GTIDS).await, Gate::start().await);
    source.run("RESET BINARY LOGS AND GTIDS TO 999999").await;
    let mut expected = Vec::new();
    for n in 0..4 {
        let _producer = gate.producer(&source, "").await;
        let sql = format!("CREATE DATABASE d{n}");
        expected.push(format!("{} {sql}", position_after(&source, &sql).await));
        match n {
            0 => source.run("FLUSH BINARY LOGS").await,
            2 => {
                source.kill();
                source.start().await;
            }
            _ => {}
        }
        gate.until_read(&source).await;
    }
    assert_eq!(texts(&gate).await, expected);
    let files: Vec<_> = ddls(&gate).await.iter().map(|(position, _)| position >> 32).collect();
    assert_eq!(files, [999_999, 1_000_000, 1_000_000, 1_000_001]);
    assert_eq!(ddls(&gate).await[3].1.source_position, source.end_of_log().await);

    // The new log has an event at the very offset where the feed stands.
    let began = source.value("SELECT UNIX_TIMESTAMP()").await;
    until("the next second", async || source.value("SELECT UNIX_TIMESTAMP()").await != began).await;
    source.run("RESET BINARY LOGS AND GTIDS TO 1000001; CREATE DATABASE e3; CREATE DATABASE e4").await;
    assert_contains(&gate.spawn_producer(&source, "").failure().await, &["the log was reset"]);
    assert_eq!(texts(&gate).await, expected);
}

#[tokio::test]
async fn from_says_where_a_new_feed_begins() {
    for flags in [&[][..], &WITHOUT_GTIDS] {
        let source = mysql(flags).await;
        let purged = source.end_of_log().await;
        source.run("CREATE DATABASE a; FLUSH BINARY LOGS; CREATE DATABASE b").await;
        let after_b = source.end_of_log().await;
        source.run("CREATE DATABASE c; PURGE BINARY LOGS TO 'bin.000002'").await;
        for (from, ddl_count) in [("now", 0), ("earliest", 2), (&after_b, 1)] {
            let gate = Gate::start().await;
            let _producer = gate.producer(&source, &format!("--from {from}")).await;
            gate.until_read(&source).await;
            assert_eq!(ddls(&gate).await.len(), ddl_count, "{from}");
        }

        let events = source.rows("SHOW BINLOG EVENTS IN 'bin.000002'").await;
        let within_b = format!("bin.000002:{}", events[3].get::<u64, _>("Pos").unwrap());
        let (foreign, never) = (format!("{OTHER}:1"), "bin.000003:4");
        let refusals: &[(&str, &str)] = match flags {
            [] => &[(&foreign, "log ends at"), (never, "gtid_mode=ON"), ("0-1-2", "position of MariaDB")],
            _ => &[
                (never, "log ends at"),
                (&purged, "purged"),
                (&within_b, "not between two transactions"),
                ("bin.000002:5", "not between two transactions"),
                (&foreign, "gtid_mode is not ON"),
            ],
        };
        let gate = Gate::start().await;
        for (from, cause) in refusals {
            assert_contains(&gate.spawn_producer(&source, &format!("--from {from}")).failure().await, &[cause]);
        }
        assert_eq!(gate.client.feeds().await.unwrap(), [""; 0]);
    }
}
