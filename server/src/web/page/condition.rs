//! How a tier is doing, in a word and in a few sentences.

use std::time::Duration;

use ddlgate_core::{Blocker, DdlId, Key, Obstacle, TierMode, Verdict};
use maud::{Markup, html};

use super::words::{count, duration, position, text};
use crate::{
    grpc::reason_name,
    monitor::{FeedHealth, SILENT_AFTER, TierHealth},
};

/// Work that is merely passing through is not worth a sentence.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);
const WORRY_AFTER: Duration = Duration::from_secs(60);
/// Of agents or statements of one kind.
const NAMED: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Good,
    Busy,
    Warning,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Busy => "busy",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }
}

pub fn condition(tier: &TierHealth) -> (Tone, &'static str) {
    if tier.status.hold.is_some() {
        (Tone::Bad, "Held")
    } else if tier.status.owed_aborts > 0 {
        (Tone::Bad, "Abort owed")
    } else if tier.vitals.stale_files > 0 {
        (Tone::Bad, "Stale files")
    } else if !tier.vitals.awaiting_approval.is_empty() {
        (Tone::Warning, "Approval")
    } else if tier.oldest_wait >= WORRY_AFTER {
        (Tone::Bad, "Stuck")
    } else if tier.consumers_silent_for.iter().any(|silence| *silence >= SILENT_AFTER) {
        (Tone::Warning, "Silent")
    } else if tier.lag >= WORRY_AFTER {
        (Tone::Warning, "Lagging")
    } else if tier.lag_positions > 0 {
        (Tone::Busy, "Applying")
    } else {
        (Tone::Good, "Current")
    }
}

/// What blocks the tier, as list items.
pub fn notes(feed: &FeedHealth, tier: &TierHealth) -> Vec<Markup> {
    if let Some(hold) = tier.status.hold {
        let blocker = Blocker::TierHeld(hold);
        return vec![html! { span.reason { (reason_name(&blocker)) } " " (blocker) }];
    }
    let is_batch = |obstacle: &Obstacle| {
        matches!(obstacle.key, Key::Rows(_) | Key::File(_)) && obstacle.decision.verdict != Verdict::Stale
    };
    let obstacle = tier.vitals.obstacle.as_ref().filter(|one| tier.oldest_wait >= EXPLAIN_AFTER || !is_batch(one));
    let mut notes = obstacle.map_or_else(Vec::new, |obstacle| of_obstacle(tier, obstacle));

    let (status, is_replica) = (&tier.status, tier.status.mode == TierMode::Replica);
    let agent = |name: &str| html! { @if is_replica { "Its guard" } @else { "Consumer " q { (text(name)) } } };
    let consumers = || status.consumers.iter().zip(&tier.consumers_silent_for);
    let silent = consumers().filter(|(_, silence)| **silence >= SILENT_AFTER).take(NAMED);
    notes.extend(
        silent.map(|(one, silence)| html! { (agent(&one.name)) " has not called for " (duration(*silence)) "." }),
    );
    if notes.is_empty() && tier.lag >= EXPLAIN_AFTER {
        let slowest = consumers().filter(|(one, _)| one.reached == status.checkpoint).take(NAMED);
        notes.extend(slowest.map(|(one, _)| {
            html! {
                (agent(&one.name)) " has reported only " (position(one.reached, &one.source_position))
                ", and the feed is at " (position(feed.status.stable_watermark, "")) "."
            }
        }));
    }
    let is_explained = |id: &DdlId| obstacle.is_some_and(|obstacle| obstacle.key == Key::Ddl(*id));
    let awaiting = tier.vitals.awaiting_approval.iter().filter(|(id, _)| !is_explained(id));
    notes.extend(awaiting.take(NAMED).map(|(id, statement)| {
        html! { "Awaits approval: " (Key::Ddl(*id)) ". " code { (text(&statement.masked_sql())) } }
    }));
    if tier.vitals.stale_files > 0 {
        notes.push(html! { "To review: " (count(tier.vitals.stale_files, "stale file")) "." });
    }
    notes
}

fn of_obstacle(tier: &TierHealth, Obstacle { key, owner, decision }: &Obstacle) -> Vec<Markup> {
    let who = html! { @if let Some(owner) = owner { "consumer " q { (text(owner)) } } @else { "a consumer" } };
    let mut notes = vec![html! {
        "Pending for " (duration(tier.oldest_wait)) ": " (text(&key.to_string())) "."
        @if let Some(statement) = &decision.statement { " " code { (text(&statement.masked_sql())) } }
    }];
    let blockers = decision.blockers.iter().take(2 * NAMED);
    notes.extend(blockers.map(|one| html! { span.reason { (reason_name(one)) } " " (text(&one.to_string())) }));
    notes.extend(match decision.verdict {
        Verdict::Safe | Verdict::InDoubt if tier.status.mode == TierMode::Replica => {
            Some(html! { "It is due. The guard must carry it out; if it holds back, its log says why." })
        }
        Verdict::Safe | Verdict::PartlySafe => Some(html! { "It is safe, and " (who) " must apply and mark it." }),
        Verdict::InDoubt => {
            Some(html! { "An earlier run had it, so " (who) " must look at the target, finish it, and mark it." })
        }
        Verdict::Stale => {
            Some(html! { "It came too late, so " (who) " must tell a replay from lost rows, and mark it." })
        }
        _ => None,
    });
    notes
}
