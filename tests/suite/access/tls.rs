//! TLS and client certificates.

use std::{fs, process::Command};

use ddlgate_client::{AlterState, Credentials, Dialect, Error, FeedOptions, LockRequest, Statement};
use ddlgate_tests::*;

use super::{Keyring, client};

/// `gate` is the files of its certificate and key.
async fn start(gate: &(String, String), clients: &Authority, flags: &[&str]) -> Gate {
    let tls = ["--tls-cert", &gate.0, "--tls-key", &gate.1, "--tls-client-ca", &clients.file];
    Gate::start_with(&[&tls, flags].concat()).await
}

fn credentials(authority: &Authority, (certificate, key): (String, String)) -> Credentials {
    let mut credentials = Credentials::default();
    credentials.ca_file = Some(authority.file.clone().into());
    credentials.certificate_and_key = Some((certificate.into(), key.into()));
    credentials
}

fn flags(authority: &Authority, (certificate, key): (String, String)) -> String {
    format!("--endpoint-ca {} --client-cert {certificate} --client-key {key}", authority.file)
}

#[tokio::test]
async fn a_chain_heals_over_mutual_tls_with_the_least_tokens() {
    let ca = Authority::new("ca");
    let keyring = Keyring::with(&[
        "viewer --role reader --feed main",
        "A --role producer --feed main",
        "B --role consumer --feed main --tier B",
        "C --role consumer --feed main --tier C",
    ]);
    let mut gate = start(&ca.issue("127.0.0.1"), &ca, &["--access-file", &keyring.access_file()]).await;
    let mut viewer = credentials(&ca, ca.issue("viewer"));
    viewer.token = keyring.credentials("viewer").token;
    gate.client = client(&gate, &viewer);
    let login = |name| format!("{} --token-file {}", flags(&ca, ca.issue(name)), keyring.token_file(name).display());

    let mut chain = Chain::start(2).await;
    let [b, c] = &chain.replicas[..] else { panic!() };
    let producer = gate.producer(&chain.primary, &login("A")).await;
    assert_contains(&gate.spawn_guard(c, &login("B")).failure().await, &["WRONG_ROLE", "one of the tiers {\"B\"}"]);
    let guards = (gate.guard(b, &login("B")).await, gate.guard(c, &login("C")).await);
    chain.begin_alter(Window::Copy).await;
    gate.restart().await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    chain.write_on().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    gate.until_read(&chain.primary).await;
    assert_eq!(gate.alter_states().await, [AlterState::Orphaned, AlterState::Committed]);
    for log in [guards.0.log(), guards.1.log(), producer.log()] {
        assert!(!log.contains("WRONG_ROLE"), "{log}");
    }
}

#[tokio::test]
async fn each_mismatch_is_named_and_a_health_check_needs_nothing() {
    let (ca, other) = (Authority::new("ca"), Authority::new("other"));
    let (mut gate, plain_gate) = (start(&ca.issue("gate.example"), &ca, &[]).await, Gate::start().await);
    let (certificate, key) = ca.issue("ops");
    let named = |flags: String| format!("{flags} --endpoint-name gate.example");
    let good = named(flags(&ca, (certificate.clone(), key.clone())));
    gate.run(&format!("feed create main --dialect mysql {good}"));

    for (flags, expected) in [
        (String::new(), "NO_CREDENTIALS: this coordinator speaks TLS"),
        (named(format!("--endpoint-ca {}", ca.file)), "NO_CREDENTIALS: this coordinator needs a client certificate"),
        (named(String::new()), "a CA that is not trusted here"),
        (named(flags(&other, ca.issue("a"))), "a CA that is not trusted here"),
        (flags(&ca, ca.issue("b")), "its certificate is for another name"),
        (named(flags(&ca, other.issue("c"))), "it refused the client certificate"),
        (named(flags(&ca, ca.issue_until("d", 2_001))), "the client certificate has expired"),
        (named(flags(&ca, (certificate.clone(), ca.issue("e").1))), "and its own key"),
        (named(flags(&ca, (key.clone(), key.clone()))), "holds no certificate"),
        (named(flags(&ca, (certificate.clone(), certificate.clone()))), "holds no private key"),
        (format!("{good} --endpoint {}", plain_gate.address), "it does not speak TLS"),
        (format!("{good} --endpoint http://{}", gate.address), "is without TLS"),
    ] {
        assert_contains(&Process::spawn(&mut gate.cli(&format!("status {flags}"))).failure().await, &[expected]);
    }
    assert_contains(&gate.server.log(), &["refused: "]);

    let mut grpcurl = Command::new(tool("grpcurl"));
    grpcurl.args(["-cacert", &ca.file, "-cert", &certificate, "-key", &key, "-servername", "gate.example"]);
    let output = grpcurl.args([&gate.address, "ddlgate.v1.QueryService/ListFeeds"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("main"), "{output:?}");

    let health = |address: &str| Process::spawn(program("ddlgate-server").arg("health").env("DDLGATE_LISTEN", address));
    assert!(health(&gate.address).exit_status().await.success());
    gate.server.kill();
    assert_contains(&health(&gate.address).failure().await, &["no coordinator is serving"]);
}

#[tokio::test]
async fn certificates_change_without_a_restart_and_a_revoked_one_loses_its_connection() {
    let (ca, next_ca) = (Authority::new("ca"), Authority::new("next"));
    let served = ca.issue("127.0.0.1");
    let gate = start(&served, &ca, &[]).await;
    let connect = |trusted: &Authority, name| client(&gate, &credentials(trusted, ca.issue(name)));
    let (stayer, leaver) = (connect(&ca, "stayer"), connect(&ca, "leaver"));
    stayer.create_feed(FEED, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    let request = |table| LockRequest::new(Statement::new(format!("DROP TABLE d.{table}")));
    let _kept = stayer.lock_ddl(FEED, &request("a"), |_| {}).await.unwrap();
    let mut lost = leaver.lock_ddl(FEED, &request("b"), |_| {}).await.unwrap().unwrap();

    ca.revoke("leaver");
    lost.lost().await;
    assert_contains(&leaver.feeds().await.unwrap_err().to_string(), &["the client certificate is revoked"]);
    // The same client goes on once its files hold a new certificate.
    let (revoked, renewed) = (ca.issue("leaver"), ca.issue("renewed"));
    fs::copy(renewed.0, revoked.0).and(fs::copy(renewed.1, revoked.1)).unwrap();
    assert_eq!(leaver.feeds().await.unwrap(), [FEED]);

    let next = next_ca.issue("127.0.0.1");
    fs::copy(&next.0, &served.0).unwrap();
    gate.server.until_logged("keeping the old certificates: cannot use").await;
    connect(&ca, "a").feeds().await.unwrap();
    fs::copy(&next.1, &served.1).unwrap();
    until("the new certificate", async || connect(&next_ca, "b").feeds().await.is_ok()).await;
    assert!(matches!(connect(&ca, "c").feeds().await, Err(Error::Tls { .. })));
    assert_eq!(stayer.locks(FEED).await.unwrap().len(), 1);
}
