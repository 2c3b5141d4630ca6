//! The topic of `agent publish`, and the copies that are made of it.

use std::{collections::BTreeSet, fs};

use ddlgate_tests::*;
use serde_json::Value;
use tempfile::TempDir;

use super::Stage;

const FORMAT: &str = "--format ddlgate";

impl Stage {
    fn publish(&self, flags: &str) -> Process {
        let (source, target) = (self.source.url("root"), self.broker.url("lines"));
        let words = format!("agent publish --feed {FEED} --source {source} --target {target} {flags}");
        Process::spawn(self.gate.cli(&words).env("DDLGATE_TIER", "topic"))
    }
}

#[tokio::test]
async fn each_line_is_published_once_with_a_key_and_every_partition_ends_with_a_watermark() {
    let stage = Stage::new(Flavor::MariaDb, &[]).await;
    let Stage { gate, source, broker, .. } = &stage;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (0)").await;
    let _producer = gate.producer(source, "").await;
    let mut publisher = stage.publish("--partitions 5");
    publisher.until_logged("is complete").await;
    for round in 0..4 {
        let (first, last) = (round * 500 + 1, round * 500 + 500);
        let inserts = format!("FOR i IN {first} .. {last} DO INSERT INTO d.t VALUES (i); END FOR");
        source.run(&format!("BEGIN NOT ATOMIC {inserts}; END")).await;
        publisher.kill();
        publisher = stage.publish("");
        publisher.until_logged("reading the binary log").await;
    }
    assert_contains(&stage.publish("--tier other").failure().await, &["tier \"topic\"", "writes the topic lines"]);
    publisher.kill();
    assert!(stage.publish("--until-caught-up").exit_status().await.success());

    let (records, json) =
        (broker.records("lines").await, |text: &Option<String>| text.as_ref().unwrap().parse::<Value>());
    let lines = Vec::from_iter(records.iter().map(|record| (json(&record.key).unwrap(), json(&record.value).unwrap())));
    let rows = Vec::from_iter(lines.iter().filter(|(_, line)| line["data"].is_object()));
    assert!(rows.iter().all(|(key, line)| key["table"] == "t" && key["key"] == line["data"]));
    assert!(rows.iter().map(|(_, line)| line["data"]["id"].as_u64().unwrap()).eq(0..=2000));
    let partitions = Vec::from_iter(records.chunk_by(|one, next| one.partition == next.partition));
    let lasts = Vec::from_iter(partitions.iter().map(|records| json(&records.last().unwrap().value).unwrap()));
    assert_eq!(lasts.len(), 5);
    assert!(lasts.iter().all(|last| last["type"] == "watermark" && last["position"] == rows[2000].1["position"]));
}

#[tokio::test]
async fn a_copy_gets_over_a_hold_a_frozen_process_a_stray_record_and_lost_lines() {
    let stage = Stage::new(Flavor::MariaDb, &[]).await;
    let (Stage { gate, source, target, broker }, tables) = (&stage, ["d.a", "d.b"]);
    source.run("CREATE DATABASE d; USE d; CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (n INT)").await;
    source.run("INSERT INTO d.a VALUES (1); INSERT INTO d.b VALUES (1)").await;
    let _producer = gate.producer(source, "").await;
    let first = stage.apply("lines", FORMAT);
    first.until_logged("It waits for a topic").await;
    let _publisher = stage.publish("--exclude d.private");
    source.run("CREATE TABLE d.private (id INT); INSERT INTO d.private VALUES (1)").await;
    stage.until_equal(&tables).await;

    target.run("INSERT INTO d.a VALUES (2)").await;
    source.run("INSERT INTO d.a VALUES (2); ALTER TABLE d.a ADD n INT; INSERT INTO d.b VALUES (2)").await;
    stage.until_held(&["d.a", "id = 2"]).await;
    stage.until_equal(&["d.b"]).await;
    target.run("DELETE FROM d.a WHERE id = 2").await;
    stage.until_equal(&tables).await;
    assert!(target.try_rows("SELECT 1 FROM d.private").await.is_err());
    source.run("DROP TABLE d.private").await;

    // A row of a table without a key would show if the frozen process wrote it too.
    let mut second = stage.apply("lines", FORMAT);
    second.until_logged("standing by").await;
    first.signal("STOP");
    source.run("INSERT INTO d.b VALUES (3)").await;
    stage.until_equal(&tables).await;
    first.signal("CONT");
    first.until_logged("standing by").await;
    source.run("INSERT INTO d.b VALUES (4)").await;
    stage.until_equal(&tables).await;
    drop(first);

    let offset = broker.send("lines", 0, None, Some("stray")).await;
    stage.until_held(&[&format!("topic lines, partition 0, offset {offset}"), "--skip-record"]).await;
    second.kill();
    source.run("INSERT INTO d.a VALUES (5, 5); INSERT INTO d.b VALUES (5)").await;
    let is_published =
        async |text| broker.records("lines").await.iter().any(|it| it.value.as_ref().unwrap().contains(text));
    until("the last row's line", async || is_published(r#""data":{"n":5}"#).await).await;
    let flags = format!("{FORMAT} --skip-record lines:0:{offset}");
    stage.catch_up("lines", &flags).await;

    source.run("UPDATE d.a SET n = 6; INSERT INTO d.b VALUES (6)").await;
    until("the last row's line", async || is_published(r#""data":{"n":6}"#).await).await;
    let records = broker.records("lines").await;
    for partition in BTreeSet::from_iter(records.iter().map(|record| record.partition)) {
        let last = records.iter().rfind(|record| record.partition == partition).unwrap();
        broker.delete_records("lines", partition, last.offset).await;
    }
    stage.catch_up("lines", &flags).await;
}

#[tokio::test]
async fn both_agents_log_in_through_tls_and_sasl_and_never_show_the_password() {
    let (authority, folder, port) = (Authority::new("brokers"), TempDir::new().unwrap(), free_port());
    let file = |name: &str, text: String| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (certificate, key) = authority.issue("127.0.0.1");
    let keys = file("keys.pem", [key, certificate].map(|path| fs::read_to_string(path).unwrap()).concat());
    let users = format!("org.apache.kafka.common.security.plain.PlainLoginModule required user_agent=\"{PASSWORD}\";");
    let settings = [
        ("listeners", &*format!("SASL_SSL://127.0.0.1:{port}")),
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"),
        ("ssl.keystore.type", "PEM"),
        ("ssl.keystore.location", &keys),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.sasl_ssl.plain.sasl.jaas.config", &users),
    ];
    let stage = Stage::with(Flavor::MariaDb, &[], Broker::start_with(&settings)).await;
    let Stage { gate, source, target, .. } = &stage;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)").await;
    let _producer = gate.producer(source, "").await;

    let (topic, log, copy) = (format!("kafka://127.0.0.1:{port}/lines"), source.url("root"), target.url("root"));
    let publish = format!("publish --tier topic --source {log} --target {topic}");
    let apply = format!("apply --tier copy --source {topic} {FORMAT} --target {copy}");
    let run = |agent: &str, name: &str, password: &str| {
        let login = format!("sasl.mechanism=PLAIN\nsasl.username=agent\nsasl.password={password}");
        let properties = file(name, format!("security.protocol=SASL_SSL\nssl.ca.location={}\n{login}", authority.file));
        let flags = format!("--feed {FEED} --kafka-config {properties} --until-caught-up --log debug");
        Process::spawn(&mut gate.cli(&format!("agent {agent} {flags}")))
    };
    let wrong = run(&publish, "wrong", "n0t th3 one").failure().await;
    assert_contains(&wrong, &["Authentication failed"]);
    assert!(!wrong.contains("n0t th3 one"));
    for agent in [publish, apply] {
        let mut agent = run(&agent, "right", PASSWORD);
        assert!(agent.exit_status().await.success() && !agent.log().contains(PASSWORD), "{}", agent.log());
    }
    stage.until_equal(&["d.t"]).await;
}
