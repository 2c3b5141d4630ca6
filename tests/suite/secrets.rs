//! Statements can hold passwords. Only the agents that run them get to see those.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use ddlgate_client::{ConsumerName, Key, LockRequest, Statement};
use ddlgate_tests::*;

const SECRET: &str = "sesame4711";
const CONNECTION: &str = "CONNECTION='mysql://u:sesame4711@h/d/t'";

#[tokio::test]
async fn passwords_are_masked_for_people_and_whole_in_a_decision() {
    let page_address = format!("127.0.0.1:{}", free_port());
    let gate = Gate::start_with(&["--http-listen", &page_address, "--log", "debug,h2=off,sled=off"]).await;
    gate.run("feed create main --dialect mariadb");
    gate.run("tier create lake --feed main");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let [create, alter, strange] = ["CREATE TABLE d.t (a INT)", "ALTER TABLE d.u", "FROBNICATE"]
        .map(|head| Statement::new(format!("{head} {CONNECTION}")));
    producer.register_ddl(10, &create).await.unwrap();
    producer.start_alter(20, &alter, "1").await.unwrap();
    producer.register_ddl(30, &strange).await.unwrap();
    producer.advance_watermark(30, "").await.unwrap();
    let _lock = gate.client.lock_ddl(FEED, &LockRequest::new(alter), |_| {}).await.unwrap();
    gate.run("ddl skip 30 --feed main --tier lake --reason test");

    let page = web_client().build().unwrap().get(format!("http://{page_address}/")).send().await.unwrap();
    let mut shown = vec![page.text().await.unwrap()];
    for verb in [
        "status",
        "explain --tier lake",
        "ddl list",
        "audit",
        "locks",
        "schema history d.t",
        "abort-alter 20 --dry-run",
    ] {
        shown.extend(["", "--json"].map(|format| gate.run(&format!("{verb} --feed main {format}"))));
    }
    let watch = Process::spawn(&mut gate.cli("status --watch --json"));
    watch.until_logged("FROBNICATE").await;
    for text in shown.into_iter().chain([watch.log()]) {
        assert!(text.contains("mysql://u:***@h") && !text.contains(SECRET), "{text}");
    }
    assert!(!gate.server.log().contains(SECRET));

    let mut consumer = gate.client.join_consumer(&ConsumerName::new(FEED, "lake")).await.unwrap();
    assert_eq!(consumer.check(&[Key::ddl(10)], 30).await.unwrap()[0].statement, Some(create));
}

#[tokio::test]
async fn a_password_that_a_server_quotes_in_its_refusal_is_masked() {
    let (gate, server) = (Gate::start().await, MariaDb::new(&[]).await);
    gate.run("feed create main --dialect mariadb");
    server
        .run(&format!("CREATE USER admin IDENTIFIED BY '{PASSWORD}'; CREATE DATABASE d; GRANT ALL ON d.* TO admin"))
        .await;
    let mut exec = gate.cli(&format!("exec --feed main --server {}/d", server.url("admin")));
    exec.arg(format!("CREATE TABLE t (a INT,) {CONNECTION}")).env("DDLGATE_PASSWORD", PASSWORD);
    let message = Process::spawn(&mut exec).failure().await;
    assert!(message.contains("mysql://u:***@h") && !message.contains(SECRET), "{message}");
}

fn with_contents(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).chain([directory.into()]).collect()
}

fn open_to_others(directory: &Path) -> Vec<PathBuf> {
    with_contents(directory).into_iter().filter(|path| path.metadata().unwrap().mode() & 0o077 != 0).collect()
}

#[tokio::test]
async fn the_data_directory_is_private_whether_it_is_new_or_old_or_restored() {
    let open_umask = ["sh", "-c", "umask 0; exec \"$0\" \"$@\""];
    let mut gate = Gate::launch(&format!("127.0.0.1:{}", free_port()), &open_umask, Vec::new()).await;
    let (directory, backup) = (gate.data_dir(), tempfile::NamedTempFile::new().unwrap());
    gate.run("feed create main --dialect mysql");
    assert_eq!(open_to_others(&directory), [] as [PathBuf; 0]);

    // A directory that is meant to be shared stays so.
    for (mode, left_open) in [(0o755, vec![]), (0o1777, vec![directory.clone()])] {
        gate.server.kill();
        with_contents(&directory)
            .iter()
            .for_each(|path| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap());
        gate.restart().await;
        assert_eq!(open_to_others(&directory), left_open);
    }

    gate.run(&format!("backup {}", backup.path().display()));
    let restored = directory.with_file_name("restored");
    let mut restore = program("ddlgate-server");
    assert!(
        restore.arg("restore").arg(backup.path()).arg("--data-dir").arg(&restored).output().unwrap().status.success()
    );
    assert_eq!(open_to_others(&restored), [] as [PathBuf; 0]);
}
