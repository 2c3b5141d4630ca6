//! Logging in to MySQL, and `ddlgate exec` on it.

use mysql_async::prelude::Queryable;

use super::*;

#[tokio::test]
async fn it_logs_in_with_a_cold_password_cache_and_with_the_older_plugin() {
    let (source, gate) = (mysql(&["--loose-mysql-native-password=ON"]).await, Gate::start().await);
    assert_eq!(source.value("SELECT plugin FROM mysql.user WHERE user = 'producer'").await, "caching_sha2_password");
    let read_with = async |settings: &str, database: &str| {
        let words = format!("agent binlog --feed {FEED} --no-import --source {}{settings}", source.url("producer"));
        let producer = Process::spawn(gate.cli(&words).env("DDLGATE_PASSWORD", PASSWORD));
        producer.until_logged("reading the binary log").await;
        source.run(&format!("CREATE DATABASE {database}")).await;
        gate.until_read(&source).await;
    };
    let mut session = source.connect().await;
    let keep_cache_cold = async {
        loop {
            session.query_drop("FLUSH LOCAL PRIVILEGES").await.unwrap();
        }
    };
    let read = async {
        read_with("", "under_rsa").await;
        read_with("?ssl-mode=REQUIRED", "under_tls").await;
    };
    tokio::select! {
        () = read => {}
        () = keep_cache_cold => {}
    }
    // MySQL 9 no longer has it.
    if source.value("SELECT VERSION()").await.starts_with("8.") {
        source.run(&format!("ALTER USER producer IDENTIFIED WITH mysql_native_password BY '{PASSWORD}'")).await;
        read_with("", "native").await;
    }
}

#[tokio::test]
async fn it_waits_for_a_server_that_is_offline() {
    let (source, gate) = (mysql(&[]).await, Gate::start().await);
    source.run("SET GLOBAL offline_mode = ON").await;
    let producer = gate.spawn_producer(&source, "");
    producer.until_logged("offline mode").await;
    source.run("SET GLOBAL offline_mode = OFF").await;
    producer.until_logged("reading the binary log").await;
}

#[tokio::test]
async fn the_servers_defaults_for_sessions_change_nothing() {
    let (source, gate) = (mysql(&[]).await, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE USER app; GRANT ALL ON d.* TO app").await;
    source.run("SET GLOBAL autocommit = 0, GLOBAL init_connect = 'SET NAMES latin1'").await;
    let database = ddlgate_agents::Database::new(&source.url("app"), None).unwrap();
    let mut server = ddlgate_agents::verify::LiveServer::connect(&database).await.unwrap();
    assert!(server.tables("d").await.unwrap().is_empty());

    gate.client.create_feed(FEED, &ddlgate_client::FeedOptions::new(ddlgate_client::Dialect::Mysql)).await.unwrap();
    let mut exec = gate.cli(&format!("exec --feed {FEED} --server {}/d", source.url("app")));
    assert!(exec.arg("CREATE TABLE café (a INT)").output().unwrap().status.success());
    let tables = server.tables("d").await.unwrap();
    assert_eq!(tables.iter().map(|table| &table.schema.table.as_ref().unwrap().name).collect::<Vec<_>>(), ["café"]);
}

#[tokio::test]
async fn exec_runs_a_statement_once_and_the_next_grant_shows_its_effect() {
    for flags in [&[][..], &WITHOUT_GTIDS] {
        let (source, gate) = (mysql(flags).await, Gate::start().await);
        let _producer = gate.producer(&source, "").await;
        source.run("CREATE DATABASE d; CREATE TABLE d.t (a INT)").await;
        let exec = |id: &str, sql: &str| {
            let words = format!("exec --feed {FEED} --server {}/d --json --request-id {id}", source.url("root"));
            let output = gate.cli(&words).arg(sql).output().unwrap();
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
        };
        assert_contains(&exec("one", "ALTER TABLE t ADD b INT"), &[r#""ran": true"#]);
        assert_contains(&exec("one", "ALTER TABLE t ADD b INT"), &[r#""ran": false"#]);
        gate.until_read(&source).await;
        let altered = gate.status().await.stable_watermark;
        assert_contains(&exec("two", "TRUNCATE t"), &[&format!(r#""schema_version": "{altered}""#)]);
        assert_contains(&exec("three --force", "TRUNCATE missing"), &["error 1146"]);
        let verify = format!("verify --feed {FEED} --server {}", source.url("root"));
        source.run("FLUSH BINARY LOGS").await;
        assert_contains(&gate.run(&verify), &["1 table matches", &source.end_of_log().await]);
    }
}
