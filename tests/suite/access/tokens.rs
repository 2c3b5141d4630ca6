//! Making, using, changing and revoking tokens.

use std::{fs, time::Duration};

use ddlgate_client::{
    Client, ConsumerName, Credentials, Dialect, Error, FeedOptions, LockRequest, Reason, Statement, Token,
};
use ddlgate_proto::v1::consumer_service_client::ConsumerServiceClient;
use ddlgate_tests::*;
use tonic::{Code, Request, transport::Channel};

use super::Keyring;
use crate::raw::{TIER, check, refusal, rows};

/// With the feed, its gated tier, and an admin named `root`.
async fn start(tokens: &[&str], flags: &[&str]) -> (Keyring, Gate) {
    let keyring = Keyring::with(&[&["root --role admin"], tokens].concat());
    let mut gate = Gate::start_with(&[&["--access-file", &keyring.access_file()], flags].concat()).await;
    gate.client = keyring.client(&gate, "root");
    let token_file = keyring.token_file("root");
    gate.run(&format!("feed create {FEED} --dialect mariadb --token-file {}", token_file.display()));
    gate.run(&format!("tier create {TIER} --feed {FEED} --token-file {}", token_file.display()));
    (keyring, gate)
}

#[tokio::test]
async fn a_reader_sees_and_explains_only_its_feeds_and_no_token_is_kept_or_logged() {
    let (keyring, gate) = start(&["viewer --role reader --feed main"], &["--log", "trace"]).await;
    gate.client.create_feed("hidden", &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    assert_eq!(keyring.client(&gate, "viewer").feeds().await.unwrap(), [FEED]);
    assert_eq!(gate.client.feeds().await.unwrap(), ["hidden", FEED]);

    let token = keyring.token("viewer");
    let viewer = |words| Process::spawn(gate.cli(words).env("DDLGATE_TOKEN", &token));
    for (words, expected) in [("status", "main"), ("explain --feed main --tier x ddl 20", "WATERMARK")] {
        let mut process = viewer(words);
        assert!(process.exit_status().await.success());
        assert!(process.log().contains(expected) && !process.log().contains("hidden"), "{}", process.log());
    }
    assert_contains(&viewer("status --feed hidden").failure().await, &["WRONG_ROLE", "\"viewer\"", "\"main\""]);
    assert_contains(&viewer("tier create y --feed main").failure().await, &["lacks the role consumer"]);
    assert_contains(&Process::spawn(&mut gate.cli("status")).failure().await, &["NO_CREDENTIALS", "DDLGATE_TOKEN"]);
    let mistyped = Process::spawn(gate.cli("status").env("DDLGATE_TOKEN", format!("{token}0"))).failure().await;
    assert_contains(&mistyped, &["NO_CREDENTIALS", "wrong, or was revoked"]);

    let mut help = viewer("--help");
    help.exit_status().await;
    let access_file = fs::read_to_string(keyring.access_file()).unwrap();
    for text in [gate.server.log(), access_file, mistyped, help.log()] {
        assert!(!text.contains(&token[8..40]));
    }
    assert_contains(&gate.server.log(), &["refused: token \"viewer\""]);
}

#[tokio::test]
async fn a_revocation_ends_the_tokens_waits_and_streams_and_no_others() {
    let (keyring, gate) = start(&["leaver --role producer,consumer", "moved --role producer --feed main"], &[]).await;
    let lock = async |name, table| {
        let request = LockRequest::new(Statement::new(format!("DROP TABLE d.{table}")));
        keyring.client(&gate, name).lock_ddl(FEED, &request, |_| {}).await.unwrap().unwrap()
    };
    let (mut leavers, mut moved, _kept) =
        (lock("leaver", "a").await, lock("moved", "b").await, lock("root", "c").await);
    let mut wait = Request::new(check(vec![rows("t", 10)], 0, Duration::from_secs(3_000)));
    wait.metadata_mut().insert("authorization", format!("Bearer {}", keyring.token("leaver")).parse().unwrap());
    let channel = Channel::from_shared(format!("http://{}", gate.address)).unwrap().connect_lazy();
    let wait = tokio::spawn(async move { ConsumerServiceClient::new(channel).check_keys(wait).await });
    let name = ConsumerName::new(FEED, TIER);
    until("the call to wait", async || !gate.client.pending_keys(&name, 1).await.unwrap().is_empty()).await;

    keyring.revoke("leaver");
    assert_eq!(refusal(wait.await.unwrap()), (Code::Unauthenticated, "NO_CREDENTIALS".into()));
    leavers.lost().await;
    assert_eq!(gate.client.locks(FEED).await.unwrap().len(), 2);

    keyring.edit(|text| text.replace(r#"["main"]"#, r#"["other"]"#));
    moved.lost().await;
    let [kept] = &gate.client.locks(FEED).await.unwrap()[..] else { panic!() };
    assert_eq!(kept.sql, "DROP TABLE d.c");
}

#[tokio::test]
async fn a_broken_file_keeps_the_old_tokens_and_a_client_follows_a_rotation() {
    let (keyring, gate) = start(&["agent --role reader"], &[]).await;
    let (agent, old_token) = (keyring.client(&gate, "agent"), keyring.token("agent"));
    keyring.edit(|text| text + "[[tok");
    gate.server.until_logged("keeping the old tokens: in the access file").await;
    agent.status(FEED).await.unwrap();

    keyring.edit(|text| text.trim_end_matches("[[tok").into());
    keyring.add("agent --role reader");
    keyring.revoke("agent");
    let mut credentials = Credentials::default();
    credentials.token = Some(Token::Text(old_token));
    let outdated = super::client(&gate, &credentials);
    gate.server.until_logged("reloaded the tokens").await;
    until("the old token to end", async || outdated.status(FEED).await.is_err()).await;
    assert_eq!(outdated.status(FEED).await.unwrap_err().reason(), Some(Reason::NoCredentials));
    agent.status(FEED).await.unwrap();

    fs::remove_file(keyring.access_file()).unwrap();
    gate.server.until_logged("keeping the old tokens: cannot read").await;
    agent.status(FEED).await.unwrap();
}

#[tokio::test]
async fn a_server_does_not_start_open_to_the_network_or_with_a_bad_access_file() {
    let keyring = Keyring::with(&["root --role admin"]);
    let server = |flags: &[&str]| {
        Process::spawn(program("ddlgate-server").arg("--data-dir").arg(keyring.token_file("data")).args(flags))
    };
    for address in ["0.0.0.0:0", "[::]:0"] {
        assert_contains(&server(&["--listen", address]).failure().await, &["--access-file", "--allow-unauthenticated"]);
    }
    let with_file = |file: &str| server(&["--listen", "127.0.0.1:0", "--access-file", file]).failure();
    assert_contains(&with_file("missing.toml").await, &["cannot read \"missing.toml\""]);
    let log = with_file(keyring.token_file("root").to_str().unwrap()).await;
    assert!(log.contains("line 1 holds a token") && !log.contains(&keyring.token("root")), "{log}");
}

#[tokio::test]
async fn a_client_sends_no_token_in_clear_text_by_accident() {
    let client = |endpoint: &str, token: &str| {
        let mut credentials = Credentials::default();
        credentials.token = Some(Token::Text(token.into()));
        assert!(!format!("{credentials:?}").contains("s3cret"));
        Client::with_credentials([endpoint], &credentials)
    };
    // Making a client connects to nothing.
    assert_contains(&client("gate.invalid:7450", "s3cret").unwrap_err().to_string(), &["clear text", "https://"]);
    for endpoint in ["http://gate.invalid:7450", "https://gate.invalid:7450", "localhost:7450", "[::1]:7450"] {
        assert!(!format!("{:?}", client(endpoint, "\u{feff}s3cret\r\n").unwrap()).contains("s3cret"));
    }
    for token in ["", "s3cret\nmore", "s3cret é"] {
        let error = client("localhost:7450", token).unwrap_err();
        assert!(matches!(error, Error::InvalidCredentials(_)) && !error.to_string().contains("s3cret"));
    }
}

#[tokio::test]
async fn a_reader_gets_no_password_of_a_statement() {
    let (keyring, gate) = start(&["viewer --role reader", "copier --role consumer"], &[]).await;
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let [create, alter, strange] = ["CREATE TABLE d.t (a INT)", "ALTER TABLE d.u", "FROBNICATE"]
        .map(|head| Statement::new(format!("{head} CONNECTION='mysql://u:sesame@h/d/t'")));
    producer.register_ddl(10, &create).await.unwrap();
    producer.start_alter(20, &alter, "1").await.unwrap();
    producer.register_ddl(30, &strange).await.unwrap();
    producer.advance_watermark(30, "").await.unwrap();

    let table = r#""table": {"database": "d", "name": "t"}"#;
    let dry_run = format!(r#""tier": "{TIER}", "dry_run": true, "keys": [{{"ddl": {{"position": 10}}}}]"#);
    for (method, fields) in [
        ("QueryService/GetStatus", ""),
        ("QueryService/Watch", ""),
        ("QueryService/ListDdls", ""),
        ("QueryService/ListAlters", ""),
        ("QueryService/ListTableVersions", table),
        ("ConsumerService/CheckKeys", &dry_run),
    ] {
        let request = format!(r#"{{{fields}{} "feed": "{FEED}"}}"#, if fields.is_empty() { "" } else { "," });
        for (name, password) in [("viewer", "u:***@"), ("copier", "u:sesame@")] {
            let mut grpcurl = std::process::Command::new(tool("grpcurl"));
            grpcurl.args([
                "-plaintext",
                "-H",
                &format!("authorization: Bearer {}", keyring.token(name)),
                "-d",
                &request,
            ]);
            let call = Process::spawn(grpcurl.args([&gate.address, &format!("ddlgate.v1.{method}")]));
            call.until_logged(password).await;
            assert!(name == "copier" || !call.log().contains("sesame"), "{}", call.log());
        }
    }
}
