//! Nodes call each other under the same TLS, with a role of their own.

use std::time::Duration;

use ddlgate_client::{Client, Dialect, FeedOptions, Reason};
use ddlgate_tests::*;

use super::Keyring;

#[tokio::test]
async fn a_cluster_forms_under_mutual_tls_and_tokens_and_a_forwarded_call_keeps_its_caller() {
    let keyring = Keyring::with(&["node --role peer", "ops --role admin", "viewer --role reader"]);
    let (authority, mut cluster) = (Authority::new("ca"), Cluster::planned());
    let ((certificate, key), access_file) = (authority.issue("127.0.0.1"), keyring.access_file());
    let tls = ["--tls-cert", &certificate, "--tls-key", &key, "--tls-client-ca", &authority.file];
    let start = async |cluster: &mut Cluster, id, token: &str| {
        let token = keyring.token_file(token).display().to_string();
        cluster
            .start_node(id, &[&tls[..], &["--access-file", &access_file, "--peer-token-file", &token]].concat())
            .await;
    };
    start(&mut cluster, 2, "node").await;
    start(&mut cluster, 3, "node").await;
    start(&mut cluster, 1, "ops").await;
    cluster.node(1).server.until_logged("lacks the role peer").await;
    // The file is read again.
    std::fs::write(keyring.token_file("root"), keyring.token("ops")).unwrap();
    std::fs::write(keyring.token_file("ops"), keyring.token("node")).unwrap();

    let (own, own_key) = authority.issue("someone");
    for (id, address) in &cluster.addresses {
        let client = |token| {
            let mut credentials = keyring.credentials(token);
            credentials.ca_file = Some((&authority.file).into());
            credentials.certificate_and_key = Some(((&own).into(), (&own_key).into()));
            Client::with_credentials([address], &credentials).unwrap().with_patience(Duration::from_secs(60))
        };
        let (feed, options) = (format!("f{id}"), FeedOptions::new(Dialect::Mysql));
        for token in ["viewer", "node"] {
            assert_eq!(client(token).create_feed(&feed, &options).await.unwrap_err().reason(), Some(Reason::WrongRole));
        }
        client("root").create_feed(&feed, &options).await.unwrap();
        client("root").repair(&feed, "a test").add_producer("p").await.unwrap();
        assert_eq!(client("viewer").audit_entries(&feed).await.unwrap()[0].operator, "ops");
    }
}
