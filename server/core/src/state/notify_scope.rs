//! Which watches a command must notify.

use super::{Entry, State};
use crate::Name;

/// Whose watched state a command may have changed. It follows from the records that were written, so no command can
/// forget to tell a watch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NotifyScope {
    /// The one tier that is concerned, or `None` for the whole feed.
    pub only_tier: Option<Name>,
    /// It only moved positions, or rows and files that a consumer declared itself. Unless a DDL became stable by
    /// that, no consumer has a key that it does not know of.
    pub is_routine: bool,
}

impl State {
    /// The scope of the running command's writes.
    pub(crate) fn notify_scope(&self) -> NotifyScope {
        let mut written = self.journal.iter().map(|before| self.notify_scope_of(before));
        let Some((mut only_tier, mut is_routine)) = written.next() else { return NotifyScope::default() };
        for (tier, routine) in written {
            only_tier = only_tier.filter(|_| only_tier == tier);
            is_routine &= routine;
        }
        NotifyScope { only_tier: only_tier.cloned(), is_routine }
    }

    fn notify_scope_of<'a>(&self, before: &'a Entry) -> (Option<&'a Name>, bool) {
        match before {
            Entry::Producer(..) | Entry::Logged(..) | Entry::WatermarkSample(..) | Entry::LockClaim(..) => (None, true),
            Entry::Consumer(id, before) => {
                let epochs = [before.as_ref(), self.consumers.get(id)].map(|record| record.map(|one| one.epoch));
                (Some(&id.0), epochs[0] == epochs[1])
            }
            Entry::PendingRows((lane, _), _) | Entry::HighestMark(lane, _) => (Some(&lane.tier), true),
            Entry::PendingFile((lane, _), _) | Entry::AppliedFiles((lane, _), _) => (Some(&lane.tier), true),
            Entry::SnapshotState((tier, _), _) | Entry::Mark((tier, _), _) | Entry::CountRequest(tier, _) => {
                (Some(tier), true)
            }
            Entry::Tier(tier, _)
            | Entry::Demand(tier, _)
            | Entry::DdlProgress((tier, _), _)
            | Entry::Cursor((tier, _), _)
            | Entry::TierAlter((_, tier), _) => (Some(tier), false),
            _ => (None, false),
        }
    }
}
