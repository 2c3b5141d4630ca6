//! A producer of this release reads on from the resume token that an earlier release stored.
//!
//! Each folder of `migrations/fixtures/resume-tokens` has a backup of a coordinator whose producer had stopped in the
//! middle of a source's log, that log, and for people the token. To add a release, name its programs and its version:
//! `TEST_PROGRAMS=FOLDER DDLGATE_FREEZE_TOKENS=0.2.0 tests/run resume_tokens`.

use std::{env, fs, path::Path};

use ddlgate_tests::*;
use mysql_async::prelude::Queryable;
use tempfile::TempDir;

use crate::formats::{fixtures, tar};

/// The first is logged before the token is stored, and the others after it.
const DDLS: [&str; 3] = ["CREATE TABLE d.t (a INT)", "ALTER TABLE d.t ADD b INT", "ALTER TABLE d.t ADD c INT"];

/// The token has an earlier writer of its domain, and a temporary table whose later ALTER is no DDL of the feed.
#[tokio::test]
async fn mariadb() {
    let before = "SET server_id = 9; INSERT INTO d.t VALUES (1); SET server_id = 1; INSERT INTO d.t VALUES (2); \
                  CREATE TEMPORARY TABLE d.scratch (a INT); INSERT INTO d.t VALUES (3)";
    let after = "ALTER TABLE d.scratch ADD b INT; DROP TABLE d.scratch";
    carries_on("mariadb", Flavor::MariaDb, &["--binlog-format=MIXED"], [before, after]).await;
}

#[tokio::test]
async fn mysql_with_gtids() {
    carries_on("mysql-gtid", Flavor::MySql, &[], ["INSERT INTO d.t VALUES (1)", "INSERT INTO d.t VALUES (2)"]).await;
}

#[tokio::test]
async fn mysql_with_offsets() {
    let rows = ["INSERT INTO d.t VALUES (1)", "INSERT INTO d.t VALUES (2)"];
    carries_on("mysql-offset", Flavor::MySql, &["--gtid-mode=OFF"], rows).await;
}

/// `around` is the SQL that one session runs just before the token is stored, and just after.
async fn carries_on(case: &str, flavor: Flavor, flags: &[&str], around: [&str; 2]) {
    let releases = fixtures().join("resume-tokens");
    if let Some(version) = env::var_os("DDLGATE_FREEZE_TOKENS") {
        freeze(&releases.join(version).join(case), MariaDb::new_as(flavor, flags).await, around).await;
    }
    let releases: Vec<_> = releases.read_dir().unwrap().map(|release| release.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for folder in releases.iter().map(|release| release.join(case)) {
        let (mut source, mut gate) = (MariaDb::install_as(flavor, flags), Gate::start().await);
        tar("-xzf", &folder.join("log.tar.gz"), &source.data_dir());
        // Otherwise MySQL would purge the frozen files for their age.
        source.flags.push("--binlog-expire-logs-seconds=0".into());
        source.start().await;
        source.create_agent_users().await;
        gate.restore(&folder.join("backup")).await;
        let registered = async || {
            let ddls = gate.client.ddls(FEED, 0).await.unwrap();
            Vec::from_iter(ddls.into_iter().map(|ddl| ddl.statement.unwrap().sql).filter(|sql| sql.contains("ALTER")))
        };
        assert!(registered().await.is_empty());

        // The server has only the log, and none of its tables. Without the token the producer would begin at the end.
        let _producer = gate.producer(&source, "--no-import").await;
        source.run("CREATE DATABASE last").await;
        gate.until_read(&source).await;
        assert_eq!(registered().await, DDLS[1..], "{folder:?}");
    }
}

async fn freeze(folder: &Path, mut source: MariaDb, [before, after]: [&str; 2]) {
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    fs::create_dir(folder).expect("a release is frozen only once");
    let (gate, mut session) = (Gate::start().await, source.connect().await);
    let mut producer = gate.producer(&source, "--no-import").await;
    session.query_drop(format!("CREATE DATABASE d; {}; {before}", DDLS[0])).await.unwrap();
    gate.until_read(&source).await;
    producer.kill();
    gate.run(&format!("backup {}", folder.join("backup").display()));
    let joined = gate.client.join_producer(FEED, "").await.unwrap();
    fs::write(folder.join("token.txt"), format!("{}\n", joined.resume_token())).unwrap();

    session.query_drop(format!("{after}; {}; FLUSH BINARY LOGS; {}", DDLS[1], DDLS[2])).await.unwrap();
    session.disconnect().await.unwrap();
    source.shut_down().await;
    // MySQL keeps its UUID in auto.cnf.
    let (log, is_of_log) = (TempDir::new().unwrap(), |name: &String| name.starts_with("bin.") || name == "auto.cnf");
    let names = source.data_dir().read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    for name in names.filter(is_of_log) {
        fs::copy(source.data_dir().join(&name), log.path().join(name)).unwrap();
    }
    tar("-czf", &folder.join("log.tar.gz"), log.path());
}
