//! What a coordinator refuses as it fills up. All that lets the tiers drain must go on, or nothing could be compacted.

/// The memory that a feed may take for each byte that it counts against the quota.
pub const MEMORY_PER_COUNTED_BYTE: u64 = 10;

/// How near a feed is to its part of the quota.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fullness {
    /// Nothing is refused.
    HasRoom,
    /// No new statements, imports or tiers.
    Full,
    /// No new rows or files either. The margin before that is for those that lie behind the stable watermark.
    Overfull,
}

/// How one feed stands among those that share a quota.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    /// The quota of all feeds together.
    pub quota_bytes: u64,
    /// What this feed counts against it.
    pub own_bytes: u64,
    /// The sum of the other feeds' bytes, each counted up to the quota.
    pub others_bytes: u64,
    /// The number of feeds, with this one. It is zero for a feed that is yet to be created, which has no share of its
    /// own.
    pub feeds: usize,
}

impl Share {
    /// A feed may take the quota, less four fifths of what the others take. So the largest is always the first to be
    /// refused, and leaves room for the rest. Whatever they do, it may take an eighth of an equal part. Together the
    /// feeds stay below one and a half times the quota.
    pub fn fullness(self) -> Fullness {
        let least = (self.quota_bytes / 8).checked_div(self.feeds as u64).unwrap_or(0);
        let left = i128::from(self.quota_bytes) - i128::from(self.others_bytes) * 4 / 5;
        let is_below = |left: i128, least: u64| i128::from(self.own_bytes) < left || self.own_bytes < least;
        if is_below(left, least) {
            Fullness::HasRoom
        } else if is_below(left + i128::from(self.quota_bytes / 10), least + least / 10) {
            Fullness::Full
        } else {
            Fullness::Overfull
        }
    }
}
