//! The key under which a consumer's rows of one table are stored.

use std::{cmp::Ordering, ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Name, TableName};

/// The rows of one table that one consumer applies in order. It is stored as its names, and is cheap to clone.
///
/// Lanes are ordered by a checksum of tier and table first, which spares a search nearly all comparisons of names. So the
/// lanes of one table in one tier are neighbours, and those without a name come first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RowLane {
    checksum: u32,
    names: Arc<LaneNames>,
}

#[derive(Debug, Clone, Default, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LaneNames {
    pub tier: Name,
    pub table: TableName,
    /// Most often empty. As a `Name` it would make these take a third line of the cache.
    pub lane: Box<str>,
    pub consumer: Name,
}

impl PartialEq for LaneNames {
    fn eq(&self, other: &Self) -> bool {
        let Self { tier, table, lane, consumer } = self;
        // An empty box points at no memory, and glibc's masked load from there takes some CPUs hundreds of cycles.
        let is_same_lane = if lane.is_empty() { other.lane.is_empty() } else { *lane == other.lane };
        is_same_lane && *table == other.table && *tier == other.tier && *consumer == other.consumer
    }
}

impl From<LaneNames> for RowLane {
    fn from(names: LaneNames) -> Self {
        // FNV-1a, because it must be the same in every process: page tokens and backups go by this order.
        let add = |sum: u32, name: &Name| {
            name.bytes().fold(sum, |sum, byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193))
        };
        let checksum = [&names.tier, &names.table.database, &names.table.name].into_iter().fold(0x811c_9dc5, add);
        Self { checksum, names: Arc::new(names) }
    }
}

impl RowLane {
    /// A bound for searches, which no lane is below.
    pub fn lowest() -> Self {
        Self { checksum: 0, names: Arc::default() }
    }

    /// The same among the lanes of a table.
    pub fn lowest_of(tier: &Name, table: &TableName) -> Self {
        LaneNames { tier: tier.clone(), table: table.clone(), ..LaneNames::default() }.into()
    }

    pub fn is_of(&self, tier: &Name, table: &TableName) -> bool {
        self.tier == *tier && self.table == *table
    }

    pub fn checksum(&self) -> u32 {
        self.checksum
    }

    fn cmp_names(&self, other: &Self) -> Ordering {
        // Most are equal, which is quicker to tell.
        if self.names == other.names { Ordering::Equal } else { self.names.cmp(&other.names) }
    }
}

impl Ord for RowLane {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.checksum.cmp(&other.checksum).then_with(|| self.cmp_names(other))
    }
}

impl PartialOrd for RowLane {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Deref for RowLane {
    type Target = LaneNames;

    fn deref(&self) -> &LaneNames {
        &self.names
    }
}

impl Serialize for RowLane {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.names.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RowLane {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        LaneNames::deserialize(deserializer).map(Self::from)
    }
}
