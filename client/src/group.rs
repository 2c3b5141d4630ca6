//! Groups, which merge shards into one table: an operator's calls, and those of the agent that writes one feed's shards.

use ddlgate_proto::v1::{self as proto, DdlKey, Dialect, RepairResult, change_shards_response::Outcome};
use tokio::sync::Mutex;

use crate::{
    Client, Result, Table,
    client::all_pages,
    connection::{call, call_once},
};

/// Repairs one group. What changes something goes into the audit log of the groups.
#[derive(Debug, Clone)]
pub struct GroupRepair {
    client: Client,
    group: String,
    /// `None` for a dry run.
    reason: Option<String>,
}

/// The agent that writes the shards of one feed of a group. Its tasks share it.
///
/// For each DDL and snapshot of a shard it makes the shard's earlier rows durable, and calls [`Self::change`] until the change
/// is done or held. In between it runs each step that it is given, and [reports](Self::report_step) that.
#[derive(Debug)]
pub struct GroupMember {
    client: Client,
    name: proto::ListStepsRequest,
    /// The epoch, and the number of the last call. It is locked during a call, so that none overtakes another.
    calls: Mutex<(u64, u64)>,
}

/// One attempt at what a DDL or a snapshot does to the shards of one merged table.
#[derive(Debug, Clone)]
pub struct ShardsChange {
    request: proto::ChangeShardsRequest,
}

impl ShardsChange {
    /// `at` is the DDL's position and ordinal, or for a snapshot a position at which the shard has its schema.
    pub fn new(
        merged: &Table,
        (position, ordinal): (u64, u32),
        shards: Vec<proto::ShardChange>,
        target: Dialect,
    ) -> Self {
        let (merged_table, at) = (Some(merged.to_wire()), Some(DdlKey { position, ordinal }));
        Self {
            request: proto::ChangeShardsRequest {
                merged_table,
                at,
                shards,
                target_dialect: target.into(),
                ..Default::default()
            },
        }
    }

    /// Says whether an operator has skipped or replaced the DDL.
    pub fn skipped(mut self, is_skipped: bool) -> Self {
        self.request.skipped = is_skipped;
        self
    }
}

impl Client {
    /// Does nothing if the group exists with the same feeds.
    pub async fn create_group(&self, group: &str, feeds: &[String]) -> Result<()> {
        let request = proto::CreateGroupRequest { group: group.into(), feeds: feeds.into() };
        call!(self.connection, group.create_group, request).await.map(drop)
    }

    /// Gives a group further feeds.
    pub async fn add_to_group(&self, group: &str, feeds: &[String]) -> Result<()> {
        let request = proto::AddToGroupRequest { group: group.into(), feeds: feeds.into() };
        call!(self.connection, group.add_to_group, request).await.map(drop)
    }

    /// The groups that have this name and this feed. An empty one stands for any.
    pub async fn groups(&self, group: &str, feed: &str) -> Result<Vec<proto::Group>> {
        let request = proto::ListGroupsRequest { group: group.into(), feed: feed.into() };
        Ok(call!(self.connection, group.list_groups, request).await?.groups)
    }

    /// The audit log of all groups, newest first.
    pub async fn audit_entries_of_groups(&self) -> Result<Vec<proto::AuditEntry>> {
        all_pages!(
            self,
            list_audit_entries,
            proto::ListAuditEntriesRequest { of_groups: true, ..Default::default() },
            entries
        )
    }

    /// Returns the repairs of a group. Without a reason they only say what they would do.
    pub fn repair_group(&self, group: &str, reason: Option<&str>) -> GroupRepair {
        GroupRepair { client: self.clone(), group: group.into(), reason: reason.map(Into::into) }
    }

    /// The agent of a feed's tier in a group. It has to [join](GroupMember::join) before any other call.
    pub fn group_member(&self, group: &str, feed: &str, tier: &str) -> GroupMember {
        let name = proto::ListStepsRequest { group: group.into(), feed: feed.into(), tier: tier.into() };
        GroupMember { client: self.clone(), name, calls: Mutex::default() }
    }
}

/// Sends a request with the fields that all repairs of a group have.
macro_rules! repair {
    ($repair:ident.$method:ident, $request:ident { $($field:ident),* }) => {{
        let GroupRepair { client, group, reason } = $repair.clone();
        let request = proto::$request { group, dry_run: reason.is_none(), reason: reason.unwrap_or_default(), $($field),* };
        Ok(call_once!(client.connection, group.$method, request).await?.result.unwrap_or_default())
    }};
}

impl GroupRepair {
    /// Lets a shard that is held go on. Its hold says what that does.
    pub async fn settle(&self, feed: &str, shard: &Table) -> Result<RepairResult> {
        let (feed, table) = (feed.into(), Some(shard.to_wire()));
        repair!(self.settle_shard, SettleShardRequest { feed, table })
    }

    /// Takes a shard out of the group, or without one its whole feed. The rows stay on the target.
    pub async fn remove(&self, feed: &str, shard: Option<&Table>) -> Result<RepairResult> {
        let (feed, table) = (feed.into(), shard.map(Table::to_wire));
        repair!(self.remove_from_group, RemoveFromGroupRequest { feed, table })
    }

    /// Forgets the group. Its tables stay on the target.
    pub async fn delete(&self) -> Result<RepairResult> {
        repair!(self.delete_group, DeleteGroupRequest {})
    }
}

impl GroupMember {
    /// Takes over the feed's shards, and returns them. Call it again after [`crate::Reason::Fenced`], once the target's
    /// progress has been read anew. `shard_column` is empty for none.
    pub async fn join(&self, shard_column: &str) -> Result<Vec<proto::JoinedShard>> {
        let (proto::ListStepsRequest { group, feed, tier }, mut calls) = (self.name.clone(), self.calls.lock().await);
        let request = proto::JoinGroupRequest { group, feed, tier, shard_column: shard_column.into() };
        let joined = call!(self.client.connection, group.join_group, request).await?;
        calls.0 = joined.epoch;
        Ok(joined.shards)
    }

    /// Asks for a change, or again after a step. `None` is an outcome that is newer than this library.
    pub async fn change(&self, ShardsChange { request }: &mut ShardsChange) -> Result<Option<Outcome>> {
        let (proto::ListStepsRequest { group, feed, tier }, mut calls) = (self.name.clone(), self.calls.lock().await);
        calls.1 += 1;
        if request.attempt == 0 {
            (request.group, request.feed, request.tier) = (group, feed, tier);
            (request.epoch, request.attempt) = *calls;
        }
        request.call = calls.1;
        Ok(call!(self.client.connection, group.change_shards, request.clone()).await?.outcome)
    }

    /// The steps that are due. An agent that has died may have left one, so ask now and then.
    pub async fn steps(&self) -> Result<Vec<proto::Step>> {
        Ok(call!(self.client.connection, group.list_steps, self.name.clone()).await?.steps)
    }

    /// Says that a step has run, or why the target has refused it for good.
    pub async fn report_step(&self, step: &proto::Step, refusal: Option<String>) -> Result<()> {
        let proto::ListStepsRequest { group, feed, tier } = self.name.clone();
        let (merged_table, refusal) = (step.merged_table.clone(), refusal.unwrap_or_default());
        let request = proto::ReportStepRequest { group, feed, tier, merged_table, step: step.id, refusal };
        call!(self.client.connection, group.report_step, request).await.map(drop)
    }

    /// Where a shard's rows go, for as long as the merged table has the layout of this step.
    pub async fn placement(
        &self,
        merged: &Table,
        shard: &Table,
        layout_step: u64,
    ) -> Result<proto::GetPlacementResponse> {
        let proto::ListStepsRequest { group, feed, tier } = self.name.clone();
        let (merged_table, table) = (Some(merged.to_wire()), Some(shard.to_wire()));
        let request = proto::GetPlacementRequest { group, feed, tier, merged_table, table, layout_step };
        call!(self.client.connection, group.get_placement, request).await
    }
}
