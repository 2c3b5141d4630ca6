//! Logging in to a database: each plugin, with TLS and without.

use std::process::Command;

use ddlgate_tests::*;

/// The producer, `tail` and `verify` each do their work with the URL, in a feed of that name.
async fn assert_all_work(gate: &Gate, feed: &str, url: &str) {
    let start = |words: &str| {
        Process::spawn(gate.cli(&format!("{words} {url} --feed {feed}")).env("DDLGATE_PASSWORD", PASSWORD))
    };
    let mut producer = start("agent binlog --from earliest --source");
    until("the producer to read", async || {
        assert!(producer.is_running(), "{url}");
        producer.log().contains("reading the binary log")
    })
    .await;
    let printed = start("tail --tier t --until-caught-up --source").success().await;
    assert_eq!(changes(&printed).last().unwrap(), "insert t {id:1}");
    assert_contains(&start("verify --server").success().await, &["1 table matches"]);
}

async fn source_with_a_row(flavor: Flavor, flags: &[&str]) -> MariaDb {
    let source = MariaDb::new_as(flavor, flags).await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY); INSERT INTO d.t VALUES (1)").await;
    source
}

async fn refusal(gate: &Gate, url: &str, password: &str) -> String {
    let mut producer = gate.cli(&format!("agent binlog --feed refused --source {url}"));
    Process::spawn(producer.env("DDLGATE_PASSWORD", password)).failure().await
}

async fn each_plugin_logs_in(flavor: Flavor, flags: &[&str], plugins: &[&str]) {
    let (source, gate) = (source_with_a_row(flavor, flags).await, Gate::start().await);
    for (n, plugin) in plugins.iter().enumerate() {
        let plugin = plugin.replace('?', &format!("'{PASSWORD}'"));
        for mode in ["DISABLED", "PREFERRED"] {
            // This also empties MySQL's cache of passwords, so that the first login is a full one.
            source.run(&format!("SET sql_log_bin = 0; ALTER USER producer IDENTIFIED WITH {plugin}")).await;
            let url = format!("{}?ssl-mode={mode}", source.url("producer"));
            assert_contains(&refusal(&gate, &url, "wr0ng").await, &["check the user, the password"]);
            assert_all_work(&gate, &format!("f{n}{}", mode.to_lowercase()), &url).await;
        }
    }
}

#[tokio::test]
async fn ed25519_logs_in_to_mariadb_10() {
    let plugins =
        ["ed25519 USING PASSWORD(?)", "ed25519 USING PASSWORD('old') OR mysql_native_password USING PASSWORD(?)"];
    each_plugin_logs_in(Flavor::MariaDb, &["--plugin-load-add=auth_ed25519"], &plugins).await;
}

#[tokio::test]
async fn ed25519_and_parsec_log_in_to_mariadb_11() {
    let flags = ["--plugin-load-add=auth_ed25519", "--plugin-load-add=auth_parsec"];
    each_plugin_logs_in(Flavor::MariaDb11, &flags, &["ed25519 USING PASSWORD(?)", "parsec USING PASSWORD(?)"]).await;
}

#[tokio::test]
async fn both_sha_plugins_log_in_to_a_mysql_source() {
    each_plugin_logs_in(Flavor::MySql, &[], &["caching_sha2_password BY ?", "sha256_password BY ?"]).await;
}

#[tokio::test]
async fn a_login_that_cannot_be_made_says_why() {
    let ((mariadb, mysql), gate) =
        (tokio::join!(MariaDb::new(&["--secure-auth=OFF"]), MariaDb::new_as(Flavor::MySql, &[])), Gate::start().await);
    mariadb.run("ALTER USER producer IDENTIFIED VIA mysql_old_password USING PASSWORD('x')").await;
    assert_contains(&refusal(&gate, &mariadb.url("producer"), "x").await, &["\"mysql_old_password\"", "ed25519"]);
    let url = format!("{}?ssl-mode=REQUIRED", mariadb.url("guard"));
    assert_contains(&refusal(&gate, &url, PASSWORD).await, &["does not offer"]);

    let url = format!("{}?ssl-mode=DISABLED", mysql.url("producer"));
    assert_contains(&refusal(&gate, &url, &"x".repeat(212)).await, &["check the user, the password"]);
    assert_contains(&refusal(&gate, &url, &"x".repeat(213)).await, &["too long for the server's RSA key"]);
}

async fn tls_is_used_unasked(source: &MariaDb) {
    let (proxy, gate) = (Proxy::before(source), Gate::start().await);
    assert_all_work(&gate, "unasked", &proxy.url("producer")).await;
    assert!(!proxy.has_seen("producer") && !proxy.has_seen("SELECT"));
    assert_all_work(&gate, "disabled", &format!("{}?ssl-mode=DISABLED", proxy.url("producer"))).await;
    assert!(proxy.has_seen("producer") && proxy.has_seen("SELECT"));
}

#[tokio::test]
async fn tls_is_used_with_the_certificate_that_mariadb_11_generates() {
    tls_is_used_unasked(&source_with_a_row(Flavor::MariaDb11, &["--ssl"]).await).await;
}

#[tokio::test]
async fn tls_is_used_with_the_certificate_that_a_mysql_source_generates() {
    let source = source_with_a_row(Flavor::MySql, &[]).await;
    tls_is_used_unasked(&source).await;

    let (gate, stranger) = (Gate::start().await, Authority::new("stranger"));
    let url = |mode: &str, authority: &str| format!("{}?ssl-mode={mode}&ssl-ca={authority}", source.url("producer"));
    let own = source.data_dir().join("ca.pem").display().to_string();
    assert_all_work(&gate, "verified", &url("VERIFY_CA", &own)).await;
    assert_contains(&refusal(&gate, &url("VERIFY_IDENTITY", &own), PASSWORD).await, &["TLS failed", "VERIFY_CA"]);
    assert_contains(&refusal(&gate, &url("VERIFY_CA", &stranger.file), PASSWORD).await, &["UnknownIssuer"]);
}

/// `openssl x509 -req` makes one, as many guides have it.
#[tokio::test]
async fn tls_1_2_is_used_with_an_x509_v1_certificate() {
    let folder = tempfile::tempdir().unwrap();
    for words in [
        "req -newkey rsa:2048 -nodes -keyout key.pem -subj /CN=db -out request.pem",
        "x509 -req -in request.pem -signkey key.pem -out certificate.pem",
    ] {
        let output = Command::new(tool("openssl")).current_dir(&folder).args(words.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let at = folder.path().display();
    let flags = format!("--tls-version=TLSv1.2 --ssl-cert={at}/certificate.pem --ssl-key={at}/key.pem");
    tls_is_used_unasked(&source_with_a_row(Flavor::MariaDb, &flags.split(' ').collect::<Vec<_>>()).await).await;
}
