//! An operator's request for new snapshots, and what a tier's going back does to the complete ones.

use super::listed;
use crate::{Error, Name, Position, SnapshotState, TableName, state::State, validate};

impl State {
    pub(super) fn request_snapshots(&mut self, tier: &Name, tables: &[TableName]) -> Result<String, Error> {
        self.ensure_takes_snapshots(tier)?;
        if tables.is_empty() {
            return Err(Error::invalid("tables", validate::REQUIRED));
        }
        validate::tables("tables", tables)?;
        let position = self.stable_watermark();
        for table in tables {
            let table = self.header().fold_table(table);
            let Some(uid) = self.table_at(&table, position).map(|found| found.uid) else {
                return Err(Error::TableNotFound { table, position, is_younger: false });
            };
            self.put((tier.clone(), uid), SnapshotState::Requested);
        }
        Ok(format!("Tier {tier:?} is asked for a new snapshot of {}.", listed(tables.iter())))
    }

    /// Forgets the snapshots that became complete above a position, in the tiers that `concerns` chooses.
    pub(super) fn forget_snapshots_above(&mut self, position: Position, concerns: impl Fn(&Name) -> bool) {
        self.delete_where::<SnapshotState>(|(tier, _), state| {
            matches!(state, SnapshotState::Complete(at) if *at > position) && concerns(tier)
        });
    }
}
