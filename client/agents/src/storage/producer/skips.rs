//! Whether an operator skipped a DDL that has been compacted since. Only the audit log still knows.

use ddlgate_client::proto::{AuditEntry, DdlKey};

use crate::storage::{context::Context, error::Result};

pub(super) async fn was_skipped(context: &Context, (position, ordinal): (u64, u32)) -> Result<bool> {
    let entries = context.client.audit_entries(&context.options.feed).await?;
    Ok(ends_in_a_skip(&entries, &context.options.tier, DdlKey { position, ordinal }))
}

/// The entries come newest first. A skip that awaits its turn can be taken back, or give way to a replacement. The log
/// outlives its feed, so what precedes a deletion is about another feed's DDLs.
fn ends_in_a_skip(entries: &[AuditEntry], tier: &str, ddl: DdlKey) -> bool {
    let mut of_this_feed = entries.iter().take_while(|entry| entry.action != "DeleteFeed");
    of_this_feed.find(|entry| entry.tier == tier && entry.ddl == Some(ddl)).is_some_and(|last| last.action == "SkipDdl")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_repair_of_the_very_ddl_counts() {
        let ddl = |ordinal| DdlKey { position: 20, ordinal };
        let is_skipped = |newest_first: &[(&str, u32)], tier, ordinal| {
            let entry = |&(action, ordinal): &(&str, u32)| AuditEntry {
                action: action.into(),
                tier: "lake".into(),
                ddl: Some(ddl(ordinal)),
                ..Default::default()
            };
            ends_in_a_skip(&newest_first.iter().map(entry).collect::<Vec<_>>(), tier, ddl(ordinal))
        };
        let (skip, revert) = (("SkipDdl", 0), ("RevertDdl", 0));
        assert!(is_skipped(&[skip, revert, skip], "lake", 0));
        assert!(is_skipped(&[revert, ("SkipDdl", 1)], "lake", 1));
        assert!(!is_skipped(&[revert, skip], "lake", 0));
        assert!(!is_skipped(&[("ReplaceDdl", 0), skip], "lake", 0));
        assert!(!is_skipped(&[("DeleteFeed", 9), skip], "lake", 0));
        assert!(!is_skipped(&[skip], "lake", 1));
        assert!(!is_skipped(&[skip], "copy", 0));
    }
}
