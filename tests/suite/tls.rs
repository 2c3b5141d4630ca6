//! Reaching a database over TLS.

use std::fs;

use ddlgate_client::{Dialect, FeedOptions};
use ddlgate_tests::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// Writes `NAME-ca.pem`, and `NAME.pem` and `NAME.key` for 127.0.0.1, which that authority signed.
fn issue(folder: &TempDir, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, format!("authority of {name}"));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    for (suffix, pem) in [("-ca.pem", authority.pem()), (".pem", certificate.pem()), (".key", key.serialize_pem())] {
        fs::write(folder.path().join(format!("{name}{suffix}")), pem).unwrap();
    }
}

async fn certificates_are_verified(flavor: Flavor) {
    let folder = TempDir::new().unwrap();
    for name in ["server", "client"] {
        issue(&folder, name);
    }
    let at = folder.path().display();
    let flags = format!("--ssl-ca={at}/client-ca.pem --ssl-cert={at}/server.pem --ssl-key={at}/server.key");
    let server = MariaDb::new_as(flavor, &flags.split(' ').collect::<Vec<_>>()).await;
    let users = format!(
        "CREATE USER plain IDENTIFIED BY '{PASSWORD}'; CREATE USER known IDENTIFIED BY '{PASSWORD}' REQUIRE X509"
    );
    server.run(&format!("{users}; GRANT CREATE ON *.* TO plain, known")).await;
    let gate = Gate::start().await;
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    let attempt = |url: String| {
        let mut exec = gate.cli(&format!("exec --feed {FEED} --server {url}"));
        let output = exec.arg("CREATE DATABASE IF NOT EXISTS d").env("DDLGATE_PASSWORD", PASSWORD).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let (plain, known) = (server.url("plain"), server.url("known"));
    // MySQL's first login sends the password under the server's RSA key, and later ones hit its cache.
    assert_contains(&attempt(format!("{plain}?ssl-mode=DISABLED")), &["Done"]);

    server.run("SET GLOBAL require_secure_transport = ON").await;
    let trusting = format!("ssl-ca={at}/server-ca.pem");
    for (url, answer) in [
        (plain.clone(), "Done"),
        (format!("{plain}?ssl-mode=DISABLED"), "ssl-mode="),
        (format!("{plain}?require_ssl=true"), "TLS failed"),
        (format!("{plain}?ssl-mode=required"), "Done"),
        (format!("{plain}?{trusting}"), "Done"),
        (format!("{plain}?ssl-mode=VERIFY_IDENTITY"), "TLS failed"),
        (format!("{plain}?ssl-ca={at}/client-ca.pem"), "TLS failed"),
        (format!("{}?{trusting}", plain.replace("127.0.0.1", "localhost")), "not valid for name"),
        (format!("{plain}?ssl-ca={at}/missing.pem"), "cannot read the URL's ssl-ca"),
        (format!("{plain}?ssl-ca={at}/server.key"), "holds no certificate"),
        (format!("{plain}?ssl-mode=on"), "ssl-mode must be"),
        (format!("{plain}?ssl-mode=PREFERRED&{trusting}"), "would ignore a file"),
        (format!("{plain}?ssl-mode=VERIFY_CA"), "needs ssl-ca"),
        (format!("{}?ssl-mode=VERIFY_CA&{trusting}", plain.replace("127.0.0.1", "localhost")), "Done"),
        (format!("{plain}?ssl-mode=VERIFY_CA&ssl-ca={at}/client-ca.pem"), "TLS failed"),
        (format!("{known}?{trusting}"), "error 1045"),
        (format!("{known}?{trusting}&ssl-cert={at}/client.pem&ssl-key={at}/client.key"), "Done"),
    ] {
        assert_contains(&format!("{url}: {}", attempt(url.clone())).replace(&url, ""), &[answer]);
    }

    // The log is read over a connection of its own.
    server.run("GRANT REPLICATION SLAVE ON *.* TO plain, known").await;
    let with_certificate = format!("{known}?{trusting}&ssl-cert={at}/client.pem&ssl-key={at}/client.key");
    for url in [format!("{plain}?ssl-mode=required"), with_certificate] {
        let mut producer = gate.cli(&format!("agent binlog --feed log --no-import --source {url}"));
        Process::spawn(producer.env("DDLGATE_PASSWORD", PASSWORD)).until_logged("reading the binary log").await;
    }
}

#[tokio::test]
async fn mariadbs_certificate_is_verified() {
    certificates_are_verified(Flavor::MariaDb).await;
}

#[tokio::test]
async fn a_mysql_sources_certificate_is_verified() {
    certificates_are_verified(Flavor::MySql).await;
}
