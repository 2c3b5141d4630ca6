//! `GroupService`. A change of shards is first looked up in its feed, and then taken by the groups' state machine.

mod convert;

use ddlgate_core::{
    Action, Error, Name, Once, Repair,
    group::{
        AddFeeds, ChangeShards, Changed, GroupRepair, JoinGroup, MemberId, ReportStep, Ruling, ShardEvent, ShardReport,
    },
    mask_passwords, validate,
};
use ddlgate_proto::v1::{self as wire, change_shards_response::Outcome, group_service_server::GroupService};
use tonic::{Request, Status};

use self::convert::{group_out, held_out, placement_out, report_in, step_out};
use super::{
    Api, Reply,
    convert::{call_id_of, ddl_id_in, dialect_in, names_in, now, table_in, table_out},
    errors::refuse,
};
use crate::access::Principal;

fn member(group: String, feed: String, tier: String) -> MemberId {
    MemberId { group: group.into(), feed: feed.into(), tier: tier.into() }
}

/// The id of a repair's call, and who makes it.
fn caller<M: prost::Message>(request: &Request<M>) -> (Name, Name) {
    (call_id_of(request), Principal::of(request).to_string().into())
}

impl Api {
    async fn repair_group(
        &self,
        (id, operator): (Name, Name),
        action: GroupRepair,
        reason: String,
        dry_run: bool,
    ) -> Result<Option<wire::RepairResult>, Status> {
        let once = Once { id, command: Repair { action, operator, reason, dry_run, now: now() } };
        let (repaired, repair) = (self.0.execute_on_groups(&once, false).await?, &once.command);
        if repaired.changed && !dry_run {
            tracing::warn!(action = repair.action.name(), operator = ?repair.operator, reason = ?mask_passwords(&repair.reason), "repaired a group");
        }
        Ok(Some(wire::RepairResult { changed: repaired.changed, summary: repaired.summary }))
    }
}

#[tonic::async_trait]
impl GroupService for Api {
    async fn create_group(&self, request: Request<wire::CreateGroupRequest>) -> Reply<wire::CreateGroupResponse> {
        let wire::CreateGroupRequest { group, feeds } = request.into_inner();
        self.0
            .execute_on_groups(&AddFeeds { group: group.into(), feeds: names_in(feeds), creates: true }, true)
            .await?;
        Ok(wire::CreateGroupResponse {}.into())
    }

    async fn add_to_group(&self, request: Request<wire::AddToGroupRequest>) -> Reply<wire::AddToGroupResponse> {
        let wire::AddToGroupRequest { group, feeds } = request.into_inner();
        self.0
            .execute_on_groups(&AddFeeds { group: group.into(), feeds: names_in(feeds), creates: false }, false)
            .await?;
        Ok(wire::AddToGroupResponse {}.into())
    }

    async fn remove_from_group(
        &self,
        request: Request<wire::RemoveFromGroupRequest>,
    ) -> Reply<wire::RemoveFromGroupResponse> {
        let (caller, wire::RemoveFromGroupRequest { group, feed, table, reason, dry_run }) =
            (caller(&request), request.into_inner());
        let action =
            GroupRepair::Remove { group: group.into(), feed: feed.into(), table: table.map(table_in), now: now() };
        Ok(wire::RemoveFromGroupResponse { result: self.repair_group(caller, action, reason, dry_run).await? }.into())
    }

    async fn settle_shard(&self, request: Request<wire::SettleShardRequest>) -> Reply<wire::SettleShardResponse> {
        let (caller, wire::SettleShardRequest { group, feed, table, reason, dry_run }) =
            (caller(&request), request.into_inner());
        let action =
            GroupRepair::Settle { group: group.into(), feed: feed.into(), table: table_in(table.unwrap_or_default()) };
        Ok(wire::SettleShardResponse { result: self.repair_group(caller, action, reason, dry_run).await? }.into())
    }

    async fn delete_group(&self, request: Request<wire::DeleteGroupRequest>) -> Reply<wire::DeleteGroupResponse> {
        let (caller, wire::DeleteGroupRequest { group, reason, dry_run }) = (caller(&request), request.into_inner());
        let action = GroupRepair::Delete { group: group.into() };
        Ok(wire::DeleteGroupResponse { result: self.repair_group(caller, action, reason, dry_run).await? }.into())
    }

    async fn list_groups(&self, request: Request<wire::ListGroupsRequest>) -> Reply<wire::ListGroupsResponse> {
        let wire::ListGroupsRequest { group, feed } = request.into_inner();
        let is_wanted =
            |name: &str, member: &str| (group.is_empty() || group == name) && (feed.is_empty() || feed == member);
        let groups = self.0.read_groups(|groups| Ok(groups.groups(is_wanted))).await?;
        Ok(wire::ListGroupsResponse { groups: groups.into_iter().map(group_out).collect() }.into())
    }

    async fn join_group(&self, request: Request<wire::JoinGroupRequest>) -> Reply<wire::JoinGroupResponse> {
        let wire::JoinGroupRequest { group, feed, tier, shard_column } = request.into_inner();
        let command = JoinGroup { member: member(group, feed, tier), shard_column: shard_column.into(), now: now() };
        let joined = self.0.execute_on_groups(&command, false).await?;
        let shards = joined.shards.into_iter();
        let shards = shards
            .map(|(merged, table)| wire::JoinedShard { table: table_out(table), merged_table: table_out(merged) });
        Ok(wire::JoinGroupResponse { epoch: joined.epoch.0, shards: shards.collect() }.into())
    }

    async fn change_shards(&self, request: Request<wire::ChangeShardsRequest>) -> Reply<wire::ChangeShardsResponse> {
        let request = request.into_inner();
        let (target_dialect, at) = (dialect_in(request.target_dialect()), ddl_id_in(request.at));
        validate::key_count(request.shards.len()).map_err(refuse)?;
        let reports =
            request.shards.into_iter().map(report_in).collect::<Result<Vec<ShardReport>, _>>().map_err(refuse)?;
        let Some(first) = reports.first() else { return Err(refuse(Error::invalid("shards", validate::REQUIRED))) };
        let is_of_ddl = matches!(first.event, ShardEvent::Ddl | ShardEvent::Void);
        let changes =
            self.0.read(&request.feed, |feed| reports.iter().map(|it| feed.shard_change(it, at)).collect()).await?;
        let command = ChangeShards {
            member: member(request.group, request.feed, request.tier),
            epoch: ddlgate_core::Epoch(request.epoch),
            call: request.call,
            attempt: request.attempt,
            table: table_in(request.merged_table.unwrap_or_default()),
            ddl: is_of_ddl.then_some(at),
            changes,
            ruling: if request.skipped { Ruling::Skipped } else { Ruling::None },
            target_dialect,
            now: now(),
        };
        let outcome = match self.0.execute_on_groups(&command, false).await? {
            Changed::Run(step) => Outcome::Step(step_out(*step).into()),
            Changed::Held { table, cause } => Outcome::Held(held_out(command.member.feed, table, cause)),
            Changed::Done { void, layout_step } => Outcome::Done(wire::ShardsChanged {
                awaiting_snapshot: void.into_iter().filter_map(table_out).collect(),
                layout_step,
            }),
        };
        Ok(wire::ChangeShardsResponse { outcome: Some(outcome) }.into())
    }

    async fn list_steps(&self, request: Request<wire::ListStepsRequest>) -> Reply<wire::ListStepsResponse> {
        let wire::ListStepsRequest { group, feed, tier } = request.into_inner();
        let steps = self.0.read_groups(|groups| groups.next_steps(&member(group, feed, tier))).await?;
        Ok(wire::ListStepsResponse { steps: steps.into_iter().map(step_out).collect() }.into())
    }

    async fn report_step(&self, request: Request<wire::ReportStepRequest>) -> Reply<wire::ReportStepResponse> {
        let wire::ReportStepRequest { group, feed, tier, merged_table, step, refusal } = request.into_inner();
        let (table, refusal) =
            (table_in(merged_table.unwrap_or_default()), Some(Name::from(refusal)).filter(|it| !it.is_empty()));
        self.0
            .execute_on_groups(
                &ReportStep { member: member(group, feed, tier), table, step, refusal, now: now() },
                false,
            )
            .await?;
        Ok(wire::ReportStepResponse {}.into())
    }

    async fn get_placement(&self, request: Request<wire::GetPlacementRequest>) -> Reply<wire::GetPlacementResponse> {
        let wire::GetPlacementRequest { group, feed, tier, merged_table, table, layout_step } = request.into_inner();
        let (member, [merged, shard]) =
            (member(group, feed, tier), [merged_table, table].map(|it| table_in(it.unwrap_or_default())));
        let placement = self.0.read_groups(|groups| groups.placement(&member, &merged, &shard, layout_step)).await?;
        Ok(placement_out(merged, placement).into())
    }
}
