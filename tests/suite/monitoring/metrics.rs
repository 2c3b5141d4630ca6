use std::{fs, time::Duration};

use ddlgate_client::*;
use ddlgate_tests::*;
use reqwest::{Certificate, StatusCode};

use super::{monitored, new_tier, scrape, value};

#[tokio::test]
async fn each_kind_of_trouble_shows_and_goes_again() {
    let (gate, url) = monitored(&[]).await;
    gate.run("feed create main --dialect mariadb");
    let mut lake = new_tier(&gate, FEED, "lake", TierMode::Gated).await;
    let mut replica = new_tier(&gate, FEED, "r", TierMode::Replica).await;
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    producer.register_ddl(10, &Statement::new("TRUNCATE d.t")).await.unwrap();
    producer.start_alter(20, &Statement::new("ALTER TABLE d.u FORCE"), "1").await.unwrap();
    producer.start_alter(30, &Statement::new("ALTER TABLE d.v FORCE"), "2").await.unwrap();
    producer.advance_watermark(40, "").await.unwrap();
    producer.report_crash("1", 40).await.unwrap();
    producer.report_crash("3", 90).await.unwrap();

    let (of_feed, of_lake, of_replica) =
        (r#"{feed="main"}"#, r#"{feed="main",tier="lake"}"#, r#"{feed="main",tier="r"}"#);
    let read = async |name: &str, labels: &str| value(&scrape(&url).await, &format!("{name}{labels}"));
    for (name, labels, wanted) in [
        ("stable_watermark", of_feed, 40.0),
        ("open_alters", of_feed, 1.0),
        ("deferred_crashes", of_feed, 1.0),
        ("owed_aborts", of_replica, 1.0),
        ("lag_positions", of_lake, 40.0),
        ("blocked", r#"{feed="main",tier="lake",reason="CONSUMER_BEHIND"}"#, 1.0),
    ] {
        assert_eq!(read(name, labels).await, wanted, "{name}");
    }
    let clocks = [
        ("lag_seconds", of_lake),
        ("oldest_wait_seconds", of_replica),
        ("oldest_open_alter_seconds", of_feed),
        ("producer_silence_seconds", of_feed),
        ("consumer_silence_seconds", of_lake),
    ];
    for (name, labels) in clocks {
        until(name, async || read(name, labels).await > 0.5).await;
    }

    // A consumer that waits is not silent, and its wait is no latency.
    let timed = read("rpc_seconds_count", r#"{method="CheckKeys"}"#).await;
    let abort = [Key::AlterAbort(30)];
    let meanwhile = async {
        until("the call to wait", async || read("consumer_silence_seconds", of_lake).await == 0.0).await;
        producer.rollback_alter(50, 30).await.unwrap();
        producer.advance_watermark(90, "").await.unwrap();
    };
    tokio::join!(lake.wait_for(&abort, Duration::from_secs(3_000)), meanwhile).0.unwrap();
    assert_eq!(read("rpc_seconds_count", r#"{method="CheckKeys"}"#).await, timed);

    lake.check(&[Key::ddl(10)], 90).await.unwrap();
    lake.mark(&[Key::ddl(10)]).await.unwrap();
    let late: [Key; 2] = [File::new(Table::new("d", "t"), 0, 1).into(), Rows::new(Table::new("d", "t"), 5, 5).into()];
    lake.check(&late, 0).await.unwrap();
    gate.client.preview(&ConsumerName::new(FEED, "lake"), &late, 0).await.unwrap();
    for (name, wanted) in [("stale_files", 1.0), ("pending_batches", 1.0), ("stale_verdicts_total", 2.0)] {
        assert_eq!(read(name, of_lake).await, wanted, "{name}");
    }

    lake.mark(&late[..1]).await.unwrap();
    replica.report_position(90, "").await.unwrap();
    replica.mark(&[Key::AlterAbort(20)]).await.unwrap();
    let calm = scrape(&url).await;
    for name in ["lag_seconds", "oldest_wait_seconds", "owed_aborts", "stale_files", "tier_held"] {
        assert_eq!([of_lake, of_replica].map(|labels| value(&calm, &format!("{name}{labels}"))), [0.0; 2], "{name}");
    }
    assert!(!calm.contains("ddlgate_blocked{") && value(&calm, "sync_seconds_count") > 10.0);
    gate.run("feed rewind --feed main --to 60 --reason test");
    assert_eq!(read("tier_held", of_replica).await, 1.0);
}

#[tokio::test]
async fn names_are_escaped_and_callers_add_no_series() {
    let (gate, url) = monitored(&[]).await;
    let name = "a\"} 1\nddlgate_fake{x=\"\\";
    gate.client.create_feed(name, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    new_tier(&gate, name, "é", TierMode::Gated).await;
    gate.client.status("none").await.unwrap_err();
    let before = scrape(&url).await;
    assert_eq!(value(&before, r#"owed_aborts{feed="a\"} 1\nddlgate_fake{x=\"\\",tier="é"}"#), 0.0);
    for n in 0..20 {
        gate.client.status(&format!("none{n}")).await.unwrap_err();
    }
    let after = scrape(&url).await;
    assert_eq!(value(&after, r#"rpc_refusals_total{method="GetStatus",reason="FEED_NOT_FOUND"}"#), 21.0);
    assert_eq!(before.lines().count(), after.lines().count());
}

/// The TCP ports on which a process listens.
fn ports_of(process: &Process) -> usize {
    let folder = format!("/proc/{}", process.id());
    let open = fs::read_dir(format!("{folder}/fd")).unwrap().filter_map(|file| fs::read_link(file.ok()?.path()).ok());
    let open: Vec<String> = open.map(|target| target.display().to_string()).collect();
    let sockets =
        ["tcp", "tcp6"].map(|kind| fs::read_to_string(format!("{folder}/net/{kind}")).unwrap_or_default()).concat();
    let listening =
        sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).filter(|row| row[3] == "0A");
    listening.filter(|row| open.contains(&format!("socket:[{}]", row[9]))).count()
}

#[tokio::test]
async fn the_port_opens_only_with_the_flag_and_only_shows() {
    let ((mut gate, url), plain) = (monitored(&[]).await, Gate::start().await);
    let web = web_client().build().unwrap();
    for (request, status) in [(web.head(&url), 200), (web.post(&url), 405), (web.get(format!("{url}x")), 404)] {
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_contains(response.headers()["content-security-policy"].to_str().unwrap(), &["default-src 'none'"]);
    }
    plain.client.feeds().await.unwrap();
    assert_eq!((ports_of(&gate.server), ports_of(&plain.server)), (2, 1));
    gate.server.ask_to_stop();
    assert!(gate.server.exit_status().await.success());

    let folder = tempfile::TempDir::new().unwrap();
    let mut on_taken_port = program("ddlgate-server");
    on_taken_port.args(["--listen", "127.0.0.1:0", "--http-listen", &plain.address, "--data-dir"]).arg(folder.path());
    assert_contains(&Process::spawn(&mut on_taken_port).failure().await, &["give --http-listen a free HOST:PORT"]);
}

#[tokio::test]
async fn the_port_has_the_apis_tls_and_tokens() {
    let (ca, folder) = (Authority::new("ca"), tempfile::TempDir::new().unwrap());
    let access_file = folder.path().join("access.toml").display().to_string();
    let [admin, reader] = ["admin --role admin", "reader --role reader --feed open"].map(|words| {
        let made =
            program("ddlgate-server").args(["token", "--access-file", &access_file]).args(words.split(' ')).output();
        String::from_utf8(made.unwrap().stdout).unwrap().trim().to_owned()
    });
    let (certificate, key) = ca.issue("127.0.0.1");
    let (gate, plain) =
        monitored(&["--access-file", &access_file, "--tls-cert", &certificate, "--tls-key", &key]).await;
    for feed in ["open", "secret"] {
        let mut create = gate.cli(&format!("feed create {feed} --dialect mysql --endpoint-ca {}", ca.file));
        assert!(create.env("DDLGATE_TOKEN", &admin).output().unwrap().status.success());
    }

    let trusted = Certificate::from_pem(&fs::read(&ca.file).unwrap()).unwrap();
    let (web, secure) = (web_client().tls_certs_only([trusted]).build().unwrap(), plain.replace("http:", "https:"));
    for path in ["", "metrics", "?feed=secret"] {
        let get = |base: &str| web.get(format!("{base}{path}"));
        for refused in [get(&secure), get(&secure).bearer_auth("wrong"), get(&plain).bearer_auth(&admin)] {
            let response = refused.send().await.unwrap();
            assert_eq!(response.status(), StatusCode::UNAUTHORIZED);
            assert!(response.headers().contains_key("www-authenticate"));
        }
        let shows_secret = async |request: reqwest::RequestBuilder| {
            let text = request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap();
            text.contains("feed=secret") || text.contains("feed=\"secret")
        };
        assert!(shows_secret(get(&secure).bearer_auth(&admin)).await);
        assert!(!shows_secret(get(&secure).basic_auth("anyone", Some(&reader))).await);
    }
}

#[tokio::test]
async fn approvals_and_the_quota_show_and_what_is_deleted_goes() {
    let (gate, url) = monitored(&["--quota", "4KiB"]).await;
    gate.run("feed create main --dialect mysql");
    new_tier(&gate, FEED, "lake", TierMode::Gated).await.check(&[], 100).await.unwrap();
    gate.run("tier policy lake --feed main --approval on --reason test");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let long = format!("CREATE DATABASE e /*{}*/", "x".repeat(4_096));
    for (position, sql) in [(10, "TRUNCATE d.a"), (20, "DROP TABLE d.b"), (90, "TRUNCATE d.c"), (30, &long)] {
        producer.register_ddl(position, &Statement::new(sql)).await.unwrap();
    }
    producer.advance_watermark(50, "").await.unwrap();
    until("the quota to show", async || value(&scrape(&url).await, r#"feed_quota_reached{feed="main"}"#) == 1.0).await;
    let (metrics, lake) = (scrape(&url).await, r#"{feed="main",tier="lake"}"#);
    assert_eq!(["approvals_awaited", "pins_history"].map(|name| value(&metrics, &format!("{name}{lake}"))), [2.0, 1.0]);
    let sizes = ["stored_bytes", r#"feed_stored_bytes{feed="main"}"#, "quota_bytes"].map(|name| value(&metrics, name));
    assert!(sizes[..2].iter().all(|stored| (4_200.0..6_000.0).contains(stored)) && sizes[2] == 4_096.0, "{sizes:?}");
    let page = web_client().build().unwrap().get(&url).send().await.unwrap().text().await.unwrap();
    assert_contains(&page, &["Quota reached", "APPROVAL_NEEDED", "Awaits approval: the DDL at 20"]);

    gate.run("ddl approve 20 --feed main --tier lake --reason test");
    assert_eq!(value(&scrape(&url).await, &format!("approvals_awaited{lake}")), 1.0);
    gate.run("feed delete main --reason test");
    assert!(!scrape(&url).await.contains("feed=\""));
}
