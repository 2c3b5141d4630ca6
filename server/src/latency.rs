//! What the parts of the server that measure time have in common.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// In a response's extensions: the caller asked to wait, so the time says nothing about the coordinator.
#[derive(Clone)]
pub struct MayHaveWaited;

/// Returns a histogram whose buckets go from 50 µs to 6.6 s.
pub fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_05, 2.0, 18))
}
