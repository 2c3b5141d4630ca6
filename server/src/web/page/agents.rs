//! The conditions of producers and consumers, as the page words them.

use std::{cmp::Reverse, time::Duration};

use ddlgate_proto::v1::{Condition, ConditionKind as Kind};
use maud::{Markup, html};

use super::{
    condition::Tone,
    words::{duration, prose},
};
use crate::grpc::kind_name;

/// `None` if it is no trouble, and only explains something.
fn trouble(condition: &Condition) -> Option<(Tone, &'static str)> {
    let explains = matches!(condition.kind(), Kind::Delay | Kind::ApplierSerial | Kind::ApplierBusy | Kind::Restarted);
    match condition.needs_person {
        true => Some((Tone::Bad, word(condition.kind()))),
        false => (!explains).then(|| (Tone::Warning, word(condition.kind()))),
    }
}

/// The first of those that are worst.
pub fn worst<'a>(conditions: impl IntoIterator<Item = &'a Condition>) -> Option<(Tone, &'static str)> {
    conditions.into_iter().filter_map(trouble).min_by_key(|(tone, _)| Reverse(*tone))
}

fn word(kind: Kind) -> &'static str {
    match kind {
        Kind::SourceUnreachable | Kind::ReceiverConnecting => "No source",
        Kind::ReplicaUnreachable | Kind::TargetUnreachable => "Unreachable",
        Kind::ReceiverStopped | Kind::ApplierStopped => "Stopped",
        Kind::LockWait => "Lock wait",
        Kind::GuardHoldsBack => "Held back",
        Kind::SchemaDrift => "Drift",
        Kind::TableHeld => "Table held",
        Kind::OtherChain => "Other chain",
        Kind::UnguardedReplica => "Unguarded replica",
        Kind::Retrying => "Retrying",
        Kind::Exited | Kind::Stopped => "Exited",
        Kind::Silent => "Silent",
        _ => "Trouble",
    }
}

/// `who` is left out where there is one agent.
pub fn note(who: Option<Markup>, condition: &Condition) -> Markup {
    let tone = trouble(condition).map_or(Tone::Busy, |(tone, _)| tone);
    let age = condition.age.and_then(|age| Duration::try_from(age).ok()).filter(|_| condition.kind() != Kind::Delay);
    html! {
        div.condition.(tone.class()) {
            span.reason { (kind_name(condition)) } " "
            @if let Some(who) = who { (who) ": " }
            span.cause { (prose(&condition.cause)) }
            @if let Some(age) = age { " " span.age { (duration(age)) } }
            @if !condition.cure.is_empty() { p.cure { (prose(&condition.cure)) } }
        }
    }
}
