//! Which tables of a gated tier have a complete snapshot, and of which an operator wants a new one.

use std::collections::BTreeMap;

use ddlgate_proto::v1::{self as proto, RepairResult, table_snapshot::State};

use crate::{Client, Result, Table, client::all_pages, connection::call};

/// The most that the coordinator puts on a page.
const PAGE_ITEMS: i32 = 10_000;

/// What the coordinator knows of one table's snapshot in a tier.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotState {
    /// The tier's copy of the table has equalled the source since this position.
    Complete(u64),
    /// An operator has asked for a snapshot, and no consumer has begun it.
    Requested,
}

impl Client {
    /// The tier's snapshots that are complete or requested, by their tables' uids. Consumers record them with
    /// [`crate::Consumer::report_snapshots`].
    pub async fn snapshots(&self, feed: &str, tier: &str) -> Result<BTreeMap<u64, SnapshotState>> {
        let state = |snapshot: proto::TableSnapshot| match snapshot.state? {
            State::CompleteAt(position) => Some((snapshot.table_uid, SnapshotState::Complete(position))),
            State::Requested(_) => Some((snapshot.table_uid, SnapshotState::Requested)),
            _ => None,
        };
        Ok(self.list_snapshots(feed, tier, false).await?.into_iter().filter_map(state).collect())
    }

    /// The uids of the tables whose snapshot an operator has asked for, sorted. Its cost does not grow with the
    /// complete ones, so a consumer may poll it.
    pub async fn requested_snapshots(&self, feed: &str, tier: &str) -> Result<Vec<u64>> {
        Ok(self.list_snapshots(feed, tier, true).await?.iter().map(|snapshot| snapshot.table_uid).collect())
    }

    /// Short for [`crate::Repair::request_snapshots`].
    pub async fn request_snapshots(
        &self,
        feed: &str,
        tier: &str,
        tables: &[Table],
        reason: &str,
    ) -> Result<RepairResult> {
        self.repair(feed, reason).request_snapshots(tier, tables).await
    }

    async fn list_snapshots(&self, feed: &str, tier: &str, only_requested: bool) -> Result<Vec<proto::TableSnapshot>> {
        let (feed, tier, page_size) = (feed.into(), tier.into(), PAGE_ITEMS);
        let request = proto::ListSnapshotsRequest { feed, tier, page_size, only_requested, ..Default::default() };
        all_pages!(self, list_snapshots, request, snapshots)
    }
}
