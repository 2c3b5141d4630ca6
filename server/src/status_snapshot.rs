//! Collects all that one scrape of the metrics, or one view of the status page, shows.

use std::time::Instant;

use ddlgate_core::group::GroupView;
use ddlgate_proto::v1::GetClusterResponse;

use crate::{host::Host, monitor::FeedHealth};

/// The feeds and the cluster at about one moment. `web` takes one for each request.
pub struct StatusSnapshot {
    /// Sorted by name. A follower has none.
    pub feeds: Vec<FeedHealth>,
    /// Those that have one of these feeds.
    pub groups: Vec<GroupView>,
    /// `None` on a follower.
    pub stored_bytes: Option<u64>,
    pub quota_bytes: u64,
    pub cluster: Option<GetClusterResponse>,
}

impl StatusSnapshot {
    /// Reads each feed for which `is_wanted` is true. Like any reply, the result shows only what is durable.
    pub async fn of(host: &Host, is_wanted: impl Fn(&str) -> bool) -> Self {
        let (mut feeds, mut groups, coordinator) = (Vec::new(), Vec::new(), host.coordinator());
        if let Some(coordinator) = &coordinator {
            for (name, monitor) in coordinator.monitors().into_iter().filter(|(name, _)| is_wanted(name)) {
                let health = coordinator
                    .read_unlimited(&name, |feed| Ok(monitor.health(name.clone(), feed, Instant::now())))
                    .await;
                // It may have been deleted meanwhile.
                let is_at_quota = coordinator.quota_status(&name).is_reached;
                feeds.extend(health.ok().map(|health| FeedHealth { is_at_quota, ..health }));
            }
            let shown = coordinator.read_groups(|all| Ok(all.groups(|_, feed| is_wanted(feed))));
            groups = shown.await.unwrap_or_default();
        }
        let cluster = match host.node() {
            Some(node) => Some(node.status().await),
            None => None,
        };
        let stored_bytes = coordinator.map(|coordinator| coordinator.counted_bytes());
        Self { feeds, groups, stored_bytes, quota_bytes: host.setup.quota_bytes, cluster }
    }
}
