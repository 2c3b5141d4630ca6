//! Replicas go on with a new primary before the feed does. So their positions pass the point of a rewind although they
//! have none of what is lost, and only their GTIDs tell.

use ddlgate_binlog::{GtidPosition, failover::executed::ExecutedGtids};
use ddlgate_client::{
    TierMode,
    proto::{GetStatusResponse, TierStatus},
};

/// The replica tiers that have nothing of the feed above `to`. On MariaDB that takes the new primary's server id.
pub fn spared_replicas(feed: &GetStatusResponse, to: &GtidPosition, promoted: Option<u32>) -> Vec<String> {
    let read: Option<Vec<GtidPosition>> =
        feed.producers.iter().map(|one| GtidPosition::of(&one.parsed_source_position).ok()).collect();
    let is_spared = |tier: &&TierStatus| {
        let reported = tier.consumers.first().filter(|_| tier.mode() == TierMode::Replica);
        let Some(applied) = reported.and_then(|guard| GtidPosition::of(&guard.parsed_source_position).ok()) else {
            return false;
        };
        if applied.as_set().is_none() {
            let is_sound = applied.gtids().all(|gtid| to.contains(gtid) || Some(gtid.server) == promoted);
            return promoted.is_some() && applied.gtids().next().is_some() && is_sound;
        }
        let applied = ExecutedGtids::new(applied, []);
        let has_nothing_lost = |read: &GtidPosition| {
            read.as_set().is_some() && to.contains_all(&applied.common_with(&ExecutedGtids::new(read.clone(), [])))
        };
        read.as_ref().is_some_and(|all| all.iter().all(has_nothing_lost))
    };
    feed.tiers.iter().filter(is_spared).map(|tier| tier.tier.clone()).collect()
}
