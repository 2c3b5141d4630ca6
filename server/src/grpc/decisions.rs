//! Decisions and their blockers, in their wire form.

use ddlgate_core::{Blocker, Decision, Verdict};
use ddlgate_proto::v1 as wire;

use super::convert::{key_out, rows_out, statement_out, summary_out};

fn verdict_out(verdict: Verdict) -> wire::Verdict {
    match verdict {
        Verdict::Safe => wire::Verdict::Safe,
        Verdict::PartlySafe => wire::Verdict::PartlySafe,
        Verdict::Wait => wire::Verdict::Wait,
        Verdict::AlreadyApplied => wire::Verdict::AlreadyApplied,
        Verdict::Stale => wire::Verdict::Stale,
        Verdict::Skip => wire::Verdict::Skip,
        Verdict::InDoubt => wire::Verdict::InDoubt,
        Verdict::UnknownKey => wire::Verdict::UnknownKey,
    }
}

pub fn decision_out(key: wire::Key, decision: &Decision, with_messages: bool) -> wire::Decision {
    wire::Decision {
        key: Some(key),
        verdict: verdict_out(decision.verdict).into(),
        blockers: decision.blockers.iter().map(|blocker| blocker_out(blocker, with_messages)).collect(),
        apply: decision.apply.clone().map(rows_out),
        clear_through: decision.clear_through.0,
        statement: decision.statement.as_deref().map(statement_out),
        summary: decision.summary.as_ref().map(summary_out),
        finishes_started_alter: decision.finishes_started_alter,
        schema_version: decision.schema_version.0,
    }
}

/// As the API spells it, without the name of its type.
pub fn reason_name(blocker: &Blocker) -> &'static str {
    reason_out(blocker).as_str_name().trim_start_matches("BLOCKER_REASON_")
}

fn reason_out(blocker: &Blocker) -> wire::BlockerReason {
    match blocker {
        Blocker::Watermark { .. } => wire::BlockerReason::Watermark,
        Blocker::ConsumerBehind { .. } | Blocker::ReplicaBehind { .. } => wire::BlockerReason::ConsumerBehind,
        Blocker::EarlierDdl { .. } => wire::BlockerReason::EarlierDdl,
        Blocker::EarlierRows { .. } => wire::BlockerReason::EarlierRows,
        Blocker::AbortOwed { .. } => wire::BlockerReason::AbortOwed,
        Blocker::OtherOwner { .. } => wire::BlockerReason::OtherOwner,
        Blocker::AlterOpen { .. } => wire::BlockerReason::AlterOpen,
        Blocker::TierHeld(_) => wire::BlockerReason::TierHeld,
        Blocker::ApprovalNeeded(..) => wire::BlockerReason::ApprovalNeeded,
        Blocker::Gap { .. } => wire::BlockerReason::Gap,
    }
}

fn blocker_out(blocker: &Blocker, with_message: bool) -> wire::Blocker {
    wire::Blocker {
        reason: reason_out(blocker).into(),
        agent: blocker.agent().map(ToString::to_string).unwrap_or_default(),
        key: blocker.key().map(key_out),
        message: if with_message { blocker.to_string() } else { String::new() },
    }
}
