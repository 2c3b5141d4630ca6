//! The key of the indexes and signals that concern one table in one tier.

use std::{
    cmp::Ordering,
    hash::{Hash, Hasher},
};

use super::RowLane;
use crate::{Name, TableName};

/// One table in one tier. Any of its lanes stands for it, so that a key of rows has it without copying a name.
#[derive(Debug, Clone, Eq)]
pub struct TierTable(RowLane);

impl TierTable {
    /// The name must be folded.
    pub(crate) fn new(tier: &Name, table: &TableName) -> Self {
        Self(RowLane::lowest_of(tier, table))
    }

    pub(crate) fn of(lane: &RowLane) -> Self {
        Self(lane.clone())
    }

    /// The tier's name, and the table's folded name.
    pub fn names(&self) -> (&Name, &TableName) {
        (&self.0.tier, &self.0.table)
    }
}

impl PartialEq for TierTable {
    fn eq(&self, other: &Self) -> bool {
        self.0.checksum() == other.0.checksum() && (self.0 == other.0 || self.names() == other.names())
    }
}

impl Ord for TierTable {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.checksum().cmp(&other.0.checksum()).then_with(|| self.names().cmp(&other.names()))
    }
}

impl PartialOrd for TierTable {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for TierTable {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.checksum().hash(hasher);
    }
}
