//! Prometheus metrics. Labels hold only the names of feeds and tiers that exist, and words from fixed lists, so no
//! caller can add a series by what it sends.

mod calls;
mod feeds;

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};

pub use self::calls::{CallMetrics, MayHaveWaited, MeasureCalls};
use crate::{coordinator::Coordinator, monitor::FeedHealth};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// From 50 µs to 6.6 s.
pub fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_05, 2.0, 18))
}

pub fn render(coordinator: &Coordinator, calls: &CallMetrics, feeds: Vec<FeedHealth>) -> String {
    let mut registry = Registry::with_prefix("ddlgate");
    registry.register("build", "The running release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    registry.register(
        "sync_seconds",
        "Time to write and sync one batch of changes",
        coordinator.log.sync_seconds.clone(),
    );
    let bytes = |count: u64| ConstGauge::new(count as f64);
    registry.register("stored_bytes", "The size of all records", bytes(coordinator.stored_bytes()));
    registry.register("quota_bytes", "The size at which new work is refused", bytes(coordinator.quota_bytes));
    calls.register(&mut registry);
    registry.register_collector(Box::new(feeds::Feeds(feeds)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}
