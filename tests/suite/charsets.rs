//! DDLs that a client sent in a character set other than UTF-8.

use ddlgate_client::Table;
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

/// Each set gets a table whose name has those of these letters that it has.
const LETTERS: &str = "éőжЄβשعşūกԱა表ソ가";

async fn every_set_that_a_client_can_use_gives_the_servers_own_names(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    let _producer = gate.producer(&source, "").await;
    source.run("CREATE DATABASE d").await;
    // No client can use the first four, and the others have no letters beyond ASCII's bytes.
    let left_out = "'ucs2', 'utf16', 'utf16le', 'utf32', 'ascii', 'binary', 'swe7'";
    let all = format!(
        "SELECT character_set_name FROM information_schema.character_sets WHERE character_set_name NOT IN ({left_out})"
    );
    let mut expected = Vec::new();
    for row in source.rows(&all).await {
        let charset: String = row.get(0).unwrap();
        let mut session = source.connect().await;
        session.query_drop("SET NAMES utf8mb4").await.unwrap();
        let letters = format!("REPLACE(CONVERT('{LETTERS}' USING {charset}), '?', '')");
        let both = format!("SELECT CAST({letters} AS BINARY), {letters}");
        let (bytes, name): (Vec<u8>, String) = session.query_first(both).await.unwrap().unwrap();
        assert!(!name.is_empty(), "{charset}");
        session.query_drop(format!("SET NAMES {charset}")).await.unwrap();
        session.query_drop([b"CREATE TABLE d.`", &bytes[..], charset.as_bytes(), b"` (a INT)"].concat()).await.unwrap();
        expected.push(format!("{name}{charset}"));
    }
    let raw_defaults =
        b"CREATE TABLE d.bytes (a BINARY(2) DEFAULT _binary'\xFF\\0', b VARBINARY(1) DEFAULT _binary'\xFE')";
    source.run(raw_defaults).await;
    gate.until_read(&source).await;

    assert!(expected.len() > 30, "{expected:?}");
    for name in expected {
        gate.client.schema(FEED, &Table::new("d", &name), 0).await.unwrap();
    }
    assert_contains(&gate.run(&format!("schema show --feed {FEED} d.bytes")).to_lowercase(), &["ff00", "fe"]);
}

#[tokio::test]
async fn mariadbs_client_sets_are_read() {
    every_set_that_a_client_can_use_gives_the_servers_own_names(Flavor::MariaDb).await;
}

#[tokio::test]
async fn a_mysql_sources_client_sets_are_read() {
    every_set_that_a_client_can_use_gives_the_servers_own_names(Flavor::MySql).await;
}

#[tokio::test]
async fn mariadb_11s_client_sets_are_read() {
    every_set_that_a_client_can_use_gives_the_servers_own_names(Flavor::MariaDb11).await;
}
