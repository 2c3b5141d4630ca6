//! The producer and its sources: a promotion, a lost tail, and a source that will not do.

mod bad_sources;
mod dead_primary;
mod lost_tail;
mod promotion;

use ddlgate_client::AlterState::{Committed, Open, Orphaned};
use ddlgate_tests::*;

async fn texts(gate: &Gate) -> Vec<String> {
    gate.client.ddls(FEED, 0).await.unwrap().into_iter().map(|ddl| ddl.statement.unwrap().sql).collect()
}

async fn assert_catalog_matches(gate: &Gate, server: &MariaDb) {
    gate.until_read(server).await;
    assert_contains(&gate.run(&format!("verify --feed {FEED} --server {}", server.url("root"))), &["match"]);
}

/// Waits until the guards have reported the end of the server's log.
async fn until_reported(gate: &Gate, tiers: &[&str], server: &MariaDb) {
    let end = server.end_of_log().await;
    until(&format!("{tiers:?} to report {end}"), async || {
        let status = gate.status().await;
        let has_reported = |name: &&str| {
            status.tiers.iter().any(|tier| tier.tier == *name && tier.consumers[0].source_position == end)
        };
        tiers.iter().all(has_reported)
    })
    .await;
}

async fn held_tiers(gate: &Gate) -> Vec<String> {
    gate.status().await.tiers.into_iter().filter(|tier| tier.hold.is_some()).map(|tier| tier.tier).collect()
}

/// Runs the rewind that a message gives.
fn rewind_as_told(gate: &Gate, message: &str) -> String {
    let command = message.split('`').find_map(|part| part.strip_prefix("ddlgate feed rewind")).expect(message);
    gate.run(&format!("feed rewind{command}"))
}
