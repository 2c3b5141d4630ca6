//! The producer, `verify` and `exec` on a real MySQL.

mod gtid_mode;
mod logins;
mod positions;
mod transactions;

use ddlgate_client::Statement;
use ddlgate_tests::*;

const WITHOUT_GTIDS: [&str; 2] = ["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"];

async fn mysql(flags: &[&str]) -> MariaDb {
    MariaDb::new_as(Flavor::MySql, flags).await
}

async fn ddls(gate: &Gate) -> Vec<(u64, Statement)> {
    let ddls = gate.client.ddls(FEED, 0).await.unwrap();
    ddls.into_iter().map(|ddl| (ddl.position, ddl.statement.unwrap().into())).collect()
}

async fn texts(gate: &Gate) -> Vec<String> {
    ddls(gate).await.into_iter().map(|(position, statement)| format!("{position} {}", statement.sql)).collect()
}

/// Runs statements, and gives the position of the log's end after them, as the server tells it.
async fn position_after(source: &MariaDb, sql: &str) -> u64 {
    source.run(sql).await;
    source.end_of_log().await.parse::<ddlgate_binlog::GtidPosition>().unwrap().position()
}
