//! All that the metrics and the page show.

use std::time::Instant;

use ddlgate_proto::v1::GetClusterResponse;

use crate::{host::Host, monitor::FeedHealth};

pub struct Sight {
    /// By name. A follower has none.
    pub feeds: Vec<FeedHealth>,
    /// `None` on a follower.
    pub stored_bytes: Option<u64>,
    pub quota_bytes: u64,
    pub cluster: Option<GetClusterResponse>,
}

impl Sight {
    /// Like any reply, it shows only what is on disk.
    pub async fn of(host: &Host, is_wanted: impl Fn(&str) -> bool) -> Self {
        let (mut feeds, coordinator) = (Vec::new(), host.coordinator());
        if let Some(coordinator) = &coordinator {
            for (name, monitor) in coordinator.monitors().into_iter().filter(|(name, _)| is_wanted(name)) {
                let health =
                    coordinator.look(&name, |feed| Ok(monitor.health(name.clone(), feed, Instant::now()))).await;
                // It may have been deleted meanwhile.
                let is_at_quota = coordinator.quota_status(&name).is_reached;
                feeds.extend(health.ok().map(|health| FeedHealth { is_at_quota, ..health }));
            }
        }
        let cluster = match host.node() {
            Some(node) => Some(node.status().await),
            None => None,
        };
        let stored_bytes = coordinator.map(|coordinator| coordinator.counted_bytes());
        Self { feeds, stored_bytes, quota_bytes: host.setup.quota_bytes, cluster }
    }
}
