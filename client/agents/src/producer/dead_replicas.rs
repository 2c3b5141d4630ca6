//! Which of the replica tiers that have a lost tail are dead. Those need not keep a feed from being rewound, since the
//! rewind holds them until someone has looked at them.

use std::time::Duration;

use ddlgate_binlog::failover::Sources;
use ddlgate_client::{
    Client, ConditionKind, RewindPoint, TierMode,
    proto::{GetStatusResponse, TierStatus},
};
use tokio::time::{Instant, sleep};

/// A guard that died with its server counts as silent only after a minute.
const GUARD_TELLS_WITHIN: Duration = Duration::from_secs(75);
const ASK_EVERY: Duration = Duration::from_millis(500);

/// The replica tiers whose guards have reported this server id as their own.
pub(crate) fn tiers_of(feed: &GetStatusResponse, server: u32) -> impl Iterator<Item = String> {
    replicas(feed).filter(move |tier| tier.server.parse() == Ok(server)).map(|tier| tier.tier.clone())
}

fn replicas(feed: &GetStatusResponse) -> impl Iterator<Item = &TierStatus> {
    feed.tiers.iter().filter(|tier| tier.mode() == TierMode::Replica)
}

/// The old primary's own tier, if that server is gone, and those past the point whose guards cannot reach their servers.
/// With `is_patient`, it waits for word from the old primary's guard where it cannot ask the server itself.
pub(crate) async fn dead_replicas(
    client: &Client,
    (name, feed): (&str, &GetStatusResponse),
    sources: &Sources,
    (old_primary, to): (Option<u32>, &RewindPoint),
    is_patient: bool,
) -> Vec<String> {
    let mut dead: Vec<String> = old_primary.into_iter().flat_map(|id| tiers_of(feed, id)).collect();
    match old_primary.filter(|_| !dead.is_empty()) {
        // The one address has moved to the new primary.
        Some(_) if sources.is_lone() => {
            use ConditionKind::{Exited, ReplicaUnreachable, Silent, Stopped};
            let deadline = Instant::now() + if is_patient { GUARD_TELLS_WITHIN } else { Duration::ZERO };
            loop {
                let gone = tiers_with(client, name, &[ReplicaUnreachable, Silent, Stopped, Exited]).await;
                if dead.iter().all(|tier| gone.contains(tier)) || Instant::now() >= deadline {
                    break dead.retain(|tier| gone.contains(tier));
                }
                sleep(ASK_EVERY).await;
            }
        }
        Some(id) if sources.has_living(id).await => dead.clear(),
        _ => {}
    }
    // A silent guard says nothing about a replica that nobody else has found dead.
    let unreachable = tiers_with(client, name, &[ConditionKind::ReplicaUnreachable]).await;
    let is_old_primary = |tier: &TierStatus| old_primary.is_some_and(|id| tier.server.parse() == Ok(id));
    let past = replicas(feed).filter(|tier| tier.checkpoint > to.position && !is_old_primary(tier));
    let past = past.map(|tier| tier.tier.clone()).filter(|tier| !to.spared_replicas.contains(tier));
    dead.extend(past.filter(|tier| unreachable.contains(tier)));
    dead
}

/// None if the coordinator does not say, which errs towards asking a person.
async fn tiers_with(client: &Client, feed: &str, kinds: &[ConditionKind]) -> Vec<String> {
    let listed = client.conditions(feed, None).await.map(|list| list.conditions).unwrap_or_default();
    let of_kinds = listed.into_iter().filter(|one| one.condition.as_ref().is_some_and(|it| kinds.contains(&it.kind())));
    of_kinds.map(|one| one.tier).collect()
}
