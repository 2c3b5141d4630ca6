//! How a tier is doing, in a word and in a few sentences.

use std::time::Duration;

use ddlgate_core::{Blocker, BlockingKey, DdlId, Key, TierMode, Verdict};
use ddlgate_proto::v1::{Condition, ConditionKind as Kind};
use maud::{Markup, html};

use super::{
    agents,
    words::{count, duration, position, text},
};
use crate::{
    grpc::reason_name,
    monitor::{AgentHealth, FeedHealth, STUCK_AFTER, TierHealth},
};

/// Work that is merely passing through is not worth a sentence.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);
const LAGGING_AFTER: Duration = Duration::from_secs(60);
/// Of agents or statements of one kind.
const NAMED: usize = 3;
const CONDITIONS_SHOWN: usize = 10;

/// How serious a state is, which sets its colour.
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

pub fn condition(feed: &FeedHealth, tier: &TierHealth) -> (Tone, &'static str) {
    let (reported, is_delayed) = (agents::worst(tier.agents_conditions()), tier.waits_out_its_delay());
    if tier.status.hold.is_some() {
        (Tone::Bad, "Held")
    } else if tier.status.owed_aborts > 0 && !is_delayed {
        (Tone::Bad, "Abort owed")
    } else if let Some(bad @ (Tone::Bad, _)) = reported {
        bad
    } else if tier.gap().is_some() {
        (Tone::Bad, "Gap")
    } else if tier.metrics.stale_files > 0 {
        (Tone::Bad, "Stale files")
    } else if !tier.metrics.awaiting_approval.is_empty() {
        (Tone::Warning, "Approval")
    } else if tier.oldest_wait >= STUCK_AFTER && !is_delayed {
        (Tone::Bad, "Stuck")
    } else if let Some(reported) = reported {
        reported
    } else if tier.lag.saturating_sub(tier.delay()) >= LAGGING_AFTER {
        (Tone::Warning, "Lagging")
    } else if tier.lag_positions > 0 {
        (Tone::Busy, if tier.delay().is_zero() { "Applying" } else { "Delayed" })
    } else if !feed.knows_lag_of(tier) {
        (Tone::Busy, "Unknown")
    } else {
        (Tone::Good, "Current")
    }
}

/// What blocks the tier, as list items.
pub fn notes(feed: &FeedHealth, tier: &TierHealth) -> Vec<Markup> {
    let of_agents = tier.consumers.iter().flat_map(|agent| agent.conditions.iter().map(move |one| (agent, one)));
    let mut of_agents: Vec<_> = of_agents.collect();
    of_agents.sort_by_key(|(_, one)| !one.needs_person);
    let shown = of_agents.iter().take(CONDITIONS_SHOWN);
    let is_about_agent =
        |one: &Condition| matches!(one.kind(), Kind::Silent | Kind::Exited | Kind::Stopped | Kind::Restarted);
    let who = |agent: &AgentHealth, one| {
        (tier.consumers.len() > 1 || is_about_agent(one)).then(|| agent_of(tier, &agent.name))
    };
    let mut notes: Vec<Markup> = shown.map(|(agent, one)| agents::note(who(agent, *one), one)).collect();
    if of_agents.len() > CONDITIONS_SHOWN {
        notes.push(html! { "Only the first conditions are shown; " code { "ddlgate explain" } " has more." });
    }
    notes.extend(own_notes(feed, tier));
    notes
}

fn agent_of(tier: &TierHealth, name: &str) -> Markup {
    html! { @if tier.status.mode == TierMode::Replica { "Its guard" } @else { "Consumer " q { (text(name)) } } }
}

/// What the coordinator sees by itself.
fn own_notes(feed: &FeedHealth, tier: &TierHealth) -> Vec<Markup> {
    if let Some(hold) = tier.status.hold {
        let blocker = Blocker::TierHeld(hold);
        return vec![html! { span.reason { (reason_name(&blocker)) } " " (blocker) }];
    }
    let is_batch = |blocking_key: &BlockingKey| {
        matches!(blocking_key.key, Key::Rows(_) | Key::File(_)) && blocking_key.decision.verdict != Verdict::Stale
    };
    let blocking_key =
        tier.metrics.blocking_key.as_ref().filter(|one| tier.oldest_wait >= EXPLAIN_AFTER || !is_batch(one));
    let mut notes = blocking_key.map_or_else(Vec::new, |blocking_key| of_blocking_key(tier, blocking_key));

    if notes.is_empty() && tier.agents_conditions().next().is_none() && tier.lag >= EXPLAIN_AFTER {
        let slowest = tier.status.consumers.iter().filter(|one| one.reached == tier.status.checkpoint).take(NAMED);
        notes.extend(slowest.map(|one| {
            html! {
                (agent_of(tier, &one.name)) " has reported only " (position(one.reached, &one.source_position))
                ", and the feed is at " (position(feed.status.stable_watermark, "")) "."
            }
        }));
    }
    let is_explained = |id: &DdlId| blocking_key.is_some_and(|blocking_key| blocking_key.key == Key::Ddl(*id));
    let awaiting = tier.metrics.awaiting_approval.iter().filter(|(id, ..)| !is_explained(id));
    notes.extend(awaiting.take(NAMED).map(|(id, statement, _)| {
        html! { "Awaits approval: " (Key::Ddl(*id)) ". " code { (text(&statement.masked_sql())) } }
    }));
    if tier.metrics.stale_files > 0 {
        notes.push(html! { "To review: " (count(tier.metrics.stale_files, "stale file")) "." });
    }
    notes
}

fn of_blocking_key(tier: &TierHealth, BlockingKey { key, owner, decision }: &BlockingKey) -> Vec<Markup> {
    let who = html! { @if let Some(owner) = owner { "consumer " q { (text(owner)) } } @else { "a consumer" } };
    let mut notes = vec![html! {
        "Pending for " (duration(tier.oldest_wait)) ": " (text(&key.to_string())) "."
        @if let Some(statement) = &decision.statement { " " code { (text(&statement.masked_sql())) } }
    }];
    let blockers = decision.blockers.iter().take(2 * NAMED);
    notes.extend(blockers.map(|one| html! { span.reason { (reason_name(one)) } " " (text(&one.to_string())) }));
    notes.extend(match decision.verdict {
        Verdict::Safe | Verdict::InDoubt if tier.status.mode == TierMode::Replica => {
            Some(html! { "It is due. The guard must carry it out; if it holds back, it says why." })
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
