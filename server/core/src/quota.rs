//! What a coordinator refuses as it fills up. All that lets the tiers drain must go on, or nothing could be compacted.

use crate::state::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fullness {
    HasRoom,
    /// No new statements, imports, feeds or tiers.
    Full,
    /// No new rows or files either. The margin before that is for those that lie behind the stable watermark.
    Overfull,
}

impl Fullness {
    pub fn of(stored_bytes: u64, quota_bytes: u64) -> Self {
        match stored_bytes.checked_sub(quota_bytes) {
            None => Self::HasRoom,
            Some(excess) if excess < quota_bytes / 10 => Self::Full,
            Some(_) => Self::Overfull,
        }
    }
}

impl State {
    /// A command that leaves this as it was, such as a repeat, brings no new work.
    pub(crate) fn pieces_of_work(&self) -> usize {
        let upstream = self.ddls.len() + self.alters.len() + self.imports.len();
        upstream + self.tiers.len() + self.tier_alters.len() + self.pending_rows.len() + self.pending_files.len()
    }
}
