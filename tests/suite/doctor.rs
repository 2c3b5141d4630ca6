//! `ddlgate doctor`, on servers that are set up well and badly.

use ddlgate_tests::*;
use serde_json::Value;

/// The checks that are not fine, each with its level, and the messages of all.
fn examine(gate: &Gate, flags: &str) -> (Vec<String>, String) {
    let output = gate.cli(&format!("doctor --json {flags}")).env("DDLGATE_PASSWORD", PASSWORD).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), report["failures"] == 0);
    let amiss = report["findings"].as_array().unwrap().iter().filter(|one| one["level"] != "ok");
    let word = |one: &Value, field: &str| one[field].as_str().unwrap().to_owned();
    (amiss.map(|one| format!("{} {}", word(one, "level"), word(one, "check"))).collect(), report.to_string())
}

async fn names_what_is_amiss(flavor: Flavor, dialect: &str) {
    let (gate, server) = (Gate::start().await, MariaDb::new_as(flavor, &["--binlog-format=ROW"]).await);
    let source = format!("--feed main --source {}", server.url("producer"));
    assert_eq!(examine(&gate, &format!("{source} --replica {}", server.url("guard"))).0, [""; 0]);
    assert_eq!(gate.client.feeds().await.unwrap(), [""; 0]);

    server.run("SET GLOBAL binlog_format = MIXED, sync_binlog = 0, binlog_expire_logs_seconds = 600").await;
    server.run(&format!("CREATE USER bare IDENTIFIED BY '{PASSWORD}'")).await;
    gate.run("feed create main --dialect tidb");
    let (amiss, text) = examine(&gate, &format!("--feed main --source {0} --replica {0}", server.url("bare")));
    let purge = if flavor == Flavor::MariaDb11 { "warning slave_connections_needed_for_purge, " } else { "" };
    let expected = format!(
        "FAILURE feed_settings, warning binlog_format, warning sync_binlog, warning log_retention, {purge}\
         FAILURE log_privileges, warning schema_privileges, FAILURE feed_settings, FAILURE guard_privileges"
    );
    assert_eq!(amiss.join(", "), expected, "{text}");
    assert_contains(&text, &["REPLICATION SLAVE", "GRANT REFERENCES", "set it to ROW", "a feed of its own"]);

    gate.run("feed delete main --reason mistake");
    gate.run(&format!("feed create main --dialect {dialect}"));
    let mut producer = gate.producer(&server, "").await;
    gate.until_read(&server).await;
    assert_contains(&examine(&gate, &source).1, &["the log goes on from the feed's position"]);
    producer.kill();
    server.run("CREATE DATABASE unread; FLUSH BINARY LOGS").await;
    until("the purge", async || {
        server.run("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY").await;
        examine(&gate, &source).0.contains(&"FAILURE feed_position".into())
    })
    .await;
}

#[tokio::test]
async fn it_names_what_is_amiss_on_mariadb() {
    names_what_is_amiss(Flavor::MariaDb, "mariadb").await;
}

#[tokio::test]
async fn it_names_what_is_amiss_on_a_mysql_source() {
    names_what_is_amiss(Flavor::MySql, "mysql").await;
}

#[tokio::test]
async fn it_goes_on_past_a_server_without_a_log_a_wrong_user_and_a_closed_port() {
    let (gate, server) = (Gate::start().await, MariaDb::new(&["--skip-log-bin"]).await);
    let urls = [server.url("producer"), server.url("nobody"), format!("mysql://producer@127.0.0.1:{}", free_port())];
    let (amiss, text) = examine(&gate, &urls.map(|url| format!("--source {url}")).join(" "));
    assert_eq!(amiss, ["FAILURE log_bin", "FAILURE login", "FAILURE login"]);
    assert!(!text.contains(PASSWORD));
}

#[tokio::test]
async fn it_names_what_is_amiss_on_mariadb_11() {
    names_what_is_amiss(Flavor::MariaDb11, "mariadb").await;
}

#[tokio::test]
async fn it_knows_what_hides_a_ddl_or_purges_a_log() {
    let (gate, server) = (Gate::start().await, MariaDb::new_as(Flavor::MariaDb11, &["--binlog-do-db=d"]).await);
    let source = format!("--source {}", server.url("producer"));
    let (amiss, text) = examine(&gate, &source);
    assert_eq!(amiss, ["FAILURE binlog_filters"]);
    assert_contains(&text, &["binlog_do_db=d", "in use; to verify", "mysql_native_password", "taken for utf8mb3"]);

    server.run("SET GLOBAL binlog_row_metadata = FULL, max_binlog_total_size = 1 << 30, old_mode = ''").await;
    server.run("SET GLOBAL enforce_storage_engine = InnoDB").await;
    let (amiss, text) = examine(&gate, &source);
    let expected = "warning log_size_limit, warning binlog_filters, warning enforce_storage_engine, \
        warning slave_connections_needed_for_purge";
    assert_eq!(amiss.join(", "), expected, "{text}");
    assert_contains(&text, &["taken for utf8mb4", "names and labels against the catalog"]);
}

#[tokio::test]
async fn it_reads_the_retention_of_rds_and_compares_several_sources() {
    let flags = ["--server-id=2", "--default-storage-engine=MyISAM"];
    let (gate, one, other) = tokio::join!(Gate::start(), MariaDb::new(&[]), MariaDb::new(&flags));
    let sources = format!("--source {} --source {}", one.url("producer"), other.url("producer"));
    one.run(
        "CREATE TABLE mysql.rds_configuration (name VARCHAR(100), value VARCHAR(100)); \
         INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL); \
         GRANT SELECT ON mysql.rds_configuration TO producer",
    )
    .await;
    let (amiss, text) = examine(&gate, &sources);
    assert_eq!(amiss, ["warning log_retention", "warning same_settings"]);
    assert_contains(&text, &["rds_set_configuration", "default_storage_engine is"]);
    one.run("UPDATE mysql.rds_configuration SET value = 72").await;
    assert_contains(&examine(&gate, &sources).1, &["3 days"]);
}

#[tokio::test]
async fn it_knows_the_invisible_keys_of_a_mysql_source() {
    let flags = ["--sql-generate-invisible-primary-key=ON", "--show-gipk-in-create-table-and-information-schema=OFF"];
    let (gate, server) = (Gate::start().await, MariaDb::new_as(Flavor::MySql, &flags).await);
    let (amiss, text) = examine(&gate, &format!("--source {}", server.url("producer")));
    assert_eq!(amiss, ["warning generated_keys"]);
    assert_contains(&text, &["begins with the column my_row_id", "caching_sha2_password"]);
}

async fn it_names_what_is_amiss_on_replicas(flavor: Flavor) {
    let (mut chain, gate) = (Chain::start_as(flavor, 2, &[]).await, Gate::start().await);
    let urls = chain.replicas.iter().map(|replica| format!(" --replica {}", replica.url("guard")));
    let flags = format!("--source {}{}", chain.primary.url("producer"), urls.collect::<String>());
    assert_eq!(examine(&gate, &flags).0, [""; 0]);

    let relay = &mut chain.replicas[0];
    relay.shut_down().await;
    let bad = "--skip-slave-start --log-slave-updates=OFF --slave-net-timeout=3600 --replicate-ignore-db=x";
    relay.flags.extend(bad.split(' ').map(String::from));
    relay.start().await;
    let (expected, sql) = match flavor.is_mariadb() {
        true => (
            "binlog_format gtid_strict_mode log_slave_updates slave_net_timeout",
            "SET GLOBAL gtid_strict_mode = OFF, binlog_format = STATEMENT; CHANGE MASTER TO master_use_gtid = no",
        ),
        false => (
            "log_replica_updates skip_replica_start replica_net_timeout",
            "CHANGE REPLICATION SOURCE TO source_auto_position = 0",
        ),
    };
    relay.run(sql).await;
    let (amiss, text) = examine(&gate, &flags);
    let expected = format!("{expected} replication_threads replication_by_gtid replication_filters");
    assert_eq!(amiss.join(" ").replace("warning ", ""), expected, "{text}");
    assert_contains(&text, &["replicate_ignore_db=x"]);
}

on_every_flavor!(it_names_what_is_amiss_on_replicas);

#[tokio::test]
async fn it_counts_the_replicas_for_which_a_source_should_keep_its_logs() {
    let flags = ["--binlog-expire-logs-seconds=864000", "--slave-connections-needed-for-purge=2"];
    let (chain, gate) = (Chain::start_as(Flavor::MariaDb11, 2, &flags).await, Gate::start().await);
    let urls = chain.replicas.iter().map(|replica| format!(" --replica {}", replica.url("guard")));
    let flags = format!("--source {}{}", chain.primary.url("producer"), urls.collect::<String>());
    assert_eq!(examine(&gate, &flags).0, [""; 0]);

    chain.replicas[1].run("STOP SLAVE").await;
    chain.replicas[1].replicate_from(&chain.primary).await;
    until("C to follow A", async || !examine(&gate, &flags).0.is_empty()).await;
    let (amiss, text) = examine(&gate, &flags);
    assert_eq!(amiss, ["warning slave_connections_needed_for_purge"]);
    assert_contains(&text, &["an absent replica needs; set it to 3"]);
}
