//! Prometheus metrics. Labels hold only the names of feeds and tiers that exist, and words from fixed lists, so no
//! caller can add a series by what it sends.

mod cluster;
mod feeds;

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{gauge::ConstGauge, histogram::Histogram, info::Info},
    registry::Registry,
};

use crate::{grpc::CallMetrics, status_snapshot::StatusSnapshot};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn render(snapshot: StatusSnapshot, sync_seconds: &Histogram, calls: &CallMetrics) -> String {
    let StatusSnapshot { feeds, stored_bytes, quota_bytes, cluster, .. } = snapshot;
    let mut registry = Registry::with_prefix("ddlgate");
    registry.register("build", "The running release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    registry.register("sync_seconds", "Time to write and sync one batch of changes", sync_seconds.clone());
    let bytes = |count: u64| ConstGauge::new(count as f64);
    if let Some(stored_bytes) = stored_bytes {
        registry.register("stored_bytes", "What all feeds count against the quota", bytes(stored_bytes));
    }
    if let Some(cluster) = cluster {
        registry.register_collector(Box::new(cluster::Cluster(cluster)));
    }
    registry.register(
        "quota_bytes",
        "The size at which history is given up, and then new work refused",
        bytes(quota_bytes),
    );
    calls.register(&mut registry);
    registry.register_collector(Box::new(feeds::Feeds(feeds)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}
