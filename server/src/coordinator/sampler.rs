//! Shows each feed to its monitor about once a second, so that the monitor can tell how long something has stood still.

use std::time::{Duration, Instant};

use ddlgate_core::Feed;

use super::Coordinator;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// However many tiers there are, sampling takes at most this part of the time.
const SAMPLING_SHARE: u32 = 100;

impl Coordinator {
    /// Never returns.
    pub(super) async fn keep_sampling(&self) {
        loop {
            let mut cost = Duration::ZERO;
            for (name, monitor) in self.monitors() {
                let sample = |feed: &Feed| {
                    let now = Instant::now();
                    monitor.sample(feed.progress_sample(), now);
                    Ok(now.elapsed())
                };
                match self.read_unlimited(&name, sample).await {
                    Ok(took) => cost += took,
                    Err(_) => monitor.forget_deleted_feed(),
                }
            }
            // A sample that was merely descheduled must not stop the clocks for long.
            tokio::time::sleep((cost * SAMPLING_SHARE).clamp(SAMPLE_EVERY, 10 * SAMPLE_EVERY)).await;
        }
    }
}
