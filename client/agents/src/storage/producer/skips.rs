//! Whether an operator skipped a DDL that has been compacted since. Only the audit log tells, and only in words; if those
//! change, the DDL is held.

use ddlgate_client::proto::AuditEntry;

use crate::storage::{context::Context, trouble::Result};

pub(super) async fn was_skipped(context: &Context, id: (u64, u32)) -> Result<bool> {
    let entries = context.client.audit_entries(&context.options.feed).await?;
    Ok(ends_in_a_skip(&entries, &context.options.tier, id))
}

/// The entries come newest first. A skip that awaits its turn can be taken back, or give way to a replacement.
fn ends_in_a_skip(entries: &[AuditEntry], tier: &str, id: (u64, u32)) -> bool {
    let (skips, treats, runs) =
        (format!("Tier {tier:?} skips "), format!("Tier {tier:?} treats "), format!("), tier {tier:?} runs: "));
    let rules_on_it = |AuditEntry { action, summary, .. }: &&AuditEntry| {
        let subject = match action.as_str() {
            "SkipDdl" => summary.strip_prefix(&skips),
            "RevertDdl" => summary.strip_prefix(&treats),
            "ReplaceDdl" => summary.strip_prefix("In the place of ").filter(|rest| rest.contains(&runs)),
            _ => None,
        };
        subject.and_then(ddl_named_by) == Some(id)
    };
    entries.iter().find(rules_on_it).is_some_and(|entry| entry.action == "SkipDdl")
}

fn ddl_named_by(subject: &str) -> Option<(u64, u32)> {
    let (position, rest) = subject.strip_prefix("the DDL at ")?.split_once(" (")?;
    let ordinal = rest.strip_prefix("ordinal ").map_or(Some(0), |rest| rest.split_once(')')?.0.parse().ok());
    position.parse().ok().zip(ordinal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_word_on_the_very_ddl_counts() {
        let skip = ("SkipDdl", r#"Tier "lake" skips the DDL at 20 (TRUNCATE a) when its turn comes."#);
        let skip_second = ("SkipDdl", r#"Tier "lake" skips the DDL at 20 (ordinal 1) (TRUNCATE b)."#);
        let revert = ("RevertDdl", r#"Tier "lake" treats the DDL at 20 (TRUNCATE a) as if nobody had skipped it."#);
        let replace = ("ReplaceDdl", r#"In the place of the DDL at 20 (TRUNCATE a), tier "lake" runs: DO 1."#);
        let is_skipped = |newest_first: &[(&str, &str)], tier, id| {
            let entry = |&(action, summary): &(&str, &str)| AuditEntry {
                action: action.into(),
                summary: summary.into(),
                ..Default::default()
            };
            ends_in_a_skip(&newest_first.iter().map(entry).collect::<Vec<_>>(), tier, id)
        };
        assert!(is_skipped(&[skip, revert, skip], "lake", (20, 0)));
        assert!(is_skipped(&[revert, skip_second], "lake", (20, 1)));
        assert!(!is_skipped(&[revert, skip], "lake", (20, 0)));
        assert!(!is_skipped(&[replace, skip], "lake", (20, 0)));
        assert!(!is_skipped(&[skip], "lake", (20, 1)));
        assert!(!is_skipped(&[skip_second], "lake", (20, 0)));
        assert!(!is_skipped(&[skip], "copy", (20, 0)));
    }
}
