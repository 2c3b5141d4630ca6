use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Name, TableName};

/// The rows of one table that one consumer applies in order. It is stored as its names, and is cheap to clone.
///
/// Lanes are ordered by a checksum first, which spares a search nearly all comparisons of names. Those that differ only
/// in `lane` are neighbours.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowLane {
    checksum: u32,
    names: Arc<LaneNames>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LaneNames {
    pub tier: Name,
    pub consumer: Name,
    pub table: TableName,
    pub lane: Name,
}

impl From<LaneNames> for RowLane {
    fn from(names: LaneNames) -> Self {
        // FNV-1a, because it must be the same in every process: page tokens and backups go by this order.
        let shared = [&names.tier, &names.consumer, &names.table.database, &names.table.name];
        let add = |sum: u32, name: &Name| {
            name.bytes().fold(sum, |sum, byte| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193))
        };
        Self { checksum: shared.into_iter().fold(0x811c_9dc5, add), names: Arc::new(names) }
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
