//! The least token is enough for each agent and verb. The guards have their turn in `tls`.

use ddlgate_client::Table;
use ddlgate_tests::{changefeed::*, *};

use super::Keyring;

async fn start(tokens: &[&str]) -> (Keyring, Gate) {
    let keyring = Keyring::with(&[&["viewer --role reader --feed main"], tokens].concat());
    let mut gate = Gate::start_with(&["--access-file", &keyring.access_file()]).await;
    gate.client = keyring.client(&gate, "viewer");
    (keyring, gate)
}

#[tokio::test]
async fn the_producer_imports_exec_runs_tail_prints_and_verify_compares() {
    let (keyring, gate) =
        start(&["writer --role producer --feed main", "x --role consumer --feed main --tier x"]).await;
    let login = |name| format!("--token-file {}", keyring.token_file(name).display());
    let source = Log::MariaDb.server().await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (a INT)").await;
    let producer = gate.producer(&source, &login("writer")).await;
    let tailed = Tailed { producer, source, gate };
    let (gate, root) = (&tailed.gate, tailed.source.url("root"));
    let tail = Process::spawn(&mut tailed.tail("x", &format!("--log info {}", login("x"))));
    tail.until_logged("reading the binary log").await;

    let mut exec = gate.cli(&format!("exec --feed {FEED} --server {root}/d --request-id 1 {}", login("writer")));
    assert!(Process::spawn(exec.arg("ALTER TABLE t ADD b INT")).exit_status().await.success());
    tailed.run("INSERT INTO t VALUES (1, 2)").await;
    tail.until_logged(r#"{"a":1,"b":2}"#).await;
    let verified = gate.run(&format!("verify --feed {FEED} --server {root} {}", login("viewer")));
    assert_contains(&verified, &["1 table"]);
    assert!(!gate.server.log().contains("refused"), "{}", gate.server.log());
}

#[tokio::test]
async fn the_storage_agent_applies_a_table_that_predates_its_changefeed() {
    let (keyring, gate) = start(&["x --role producer,consumer --feed main --tier x"]).await;
    let (target, directory) = (fast_server().await, Directory::new(Options::default()));
    target.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)").await;
    let shape = Shape::new("d", "t", [Column::key("id", "INT")]);
    directory.shape_only(&shape, 10);
    directory.rows(&shape, 10, &[(20, Change::Insert(vec![7.into()]))]);
    directory.checkpoint(31);

    let _agent = Process::spawn(directory.agent(&gate, "x", &target).env("DDLGATE_TOKEN", keyring.token("x")));
    until("the row", async || target.rows("SELECT * FROM d.t").await.len() == 1).await;
    until("the table's schema", async || gate.client.schema(FEED, &Table::new("d", "t"), 30).await.is_ok()).await;
    assert!(!gate.server.log().contains("refused"), "{}", gate.server.log());
}
