//! Real processes for tests: the coordinator, the agents, MariaDB chains and Kafka. All listen on loopback, keep
//! their files in temporary folders, and are killed when they are dropped.

mod authority;
mod browser;
mod chain;
pub mod changefeed;
mod churn;
mod cluster;
mod connect;
mod flavor;
mod gate;
mod kafka;
mod manual;
mod mariadb;
mod namespaces;
mod ports;
mod process;
mod proxy;
mod shapes;
mod tail;
mod verify;

use std::time::{Duration, Instant};

pub use authority::Authority;
pub use browser::{Browser, web_client};
pub use chain::{ALTER, Chain, Window};
pub use churn::{CHURNED_TABLES, under_ddls};
pub use cluster::Cluster;
pub use connect::Connect;
pub use flavor::Flavor;
pub use gate::{FEED, Gate, PASSWORD};
pub use kafka::{Broker, QUICK_JVM, Record, jars};
pub use manual::{block_of, blocks_of, least_grants, manual};
pub use mariadb::MariaDb;
pub use namespaces::{is_in_own_namespaces, shell};
pub use ports::free_port;
pub use process::{Process, ROOT, cpu_time, cpu_time_of_ended_children, memory_bytes, program, tool, with_fault};
pub use proxy::{Outage, Proxy, error_packet};
pub use shapes::Shapes;
pub use tail::{Log, Tailed, changes, is_row};

/// Only there to end a test that hangs. No test measures time against it.
const GIVE_UP_AFTER: Duration = Duration::from_secs(90);

/// Waits until the condition holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < GIVE_UP_AFTER, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Fails with the whole text if it lacks a part.
#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
