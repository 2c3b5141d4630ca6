//! What the core tells the server and not the caller: whom to wake, and what to show.

use ddlgate_core::*;

use super::print::{self, list, variant};

pub fn of<Reply>(is_brief: bool, agent: Option<Agent>, outcome: &Outcome<Reply>) -> [String; 2] {
    let NotifyScope { only_tier, is_routine } = &outcome.notify_scope;
    let traits = [
        Some(if is_brief { "brief" } else { "long" }.into()),
        agent.map(|Agent { tier, name }| format!("by {tier}/{name}")),
        Some(format!("for {}", only_tier.as_deref().unwrap_or("all"))),
        is_routine.then(|| "routine".into()),
    ];
    [list(traits.into_iter().flatten()), format!("signals {}", signals(&outcome.signals))]
}

pub fn signals(signals: &[Signal]) -> String {
    list(signals.iter().map(|Signal { topic, level }| {
        let place = match topic {
            Topic::StableWatermark | Topic::SeenThrough { .. } => format!(" {level}"),
            Topic::Alter { start } | Topic::TierAlter { start, .. } => format!(" {start}"),
            Topic::Ddl { id, .. } => format!(" {}", id.position),
            Topic::Table(table) => format!(" {}", table.names().1),
            Topic::Repair | Topic::Epoch { .. } => String::new(),
        };
        variant(topic) + &place
    }))
}

pub fn metrics(feed: &Feed) -> Vec<String> {
    if feed.is_deleted() {
        return vec!["deleted".into()];
    }
    let (metrics, progress_sample) = (feed.metrics(), feed.progress_sample());
    let oldest_alter = list(progress_sample.oldest_open_alter.iter().map(Position::to_string));
    let tiers = metrics.tiers.iter().zip(progress_sample.tiers).map(|(tier, (name, oldest))| {
        let approvals = list(tier.awaiting_approval.iter().map(|(id, ..)| id.position.to_string()));
        let blocking_key = list(tier.blocking_key.iter().map(|BlockingKey { key, owner, decision }| {
            format!("{} of {} is {}", print::key(key), owner.as_deref().unwrap_or("anyone"), variant(&decision.verdict))
        }));
        let (batches, stale, oldest) = (tier.pending_batches, tier.stale_files, list(oldest.iter().map(print::key)));
        format!("{name}: {batches} batches, {stale} stale, to approve {approvals}; at {oldest}; {blocking_key}")
    });
    [format!("{} open, from {oldest_alter}", metrics.open_alters)].into_iter().chain(tiers).collect()
}

pub fn tier_state(state: &TierState) -> String {
    let last_ddl = list(state.last_stable_ddl.iter().map(|id| id.position.to_string()));
    let held = if state.is_held { ", held" } else { "" };
    format!("checkpoint {}, last DDL {last_ddl}, owes {}{held}", state.checkpoint, state.owed_aborts)
}
