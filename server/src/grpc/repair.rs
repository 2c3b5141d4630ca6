//! `RepairService`: an operator's commands, each of which is audited and runs at most once.

use ddlgate_core::{
    Action, Error, Fix, Name, Once, Position, Repair, ResetTier, Retirement, Rewind, Rewound, SetSchema,
    mask_passwords, validate,
};
use ddlgate_proto::v1::{self as wire, repair_service_server::RepairService};
use tonic::{Request, Status};

use super::{
    Api, Reply,
    convert::{
        call_id_of, compatibility_in, ddl_id_in, key_in, now, rewind_point_in, rewound_out, statements_in, table_in,
    },
    errors::refuse,
};
use crate::access::Principal;

/// What every repair's request has.
struct Call {
    id: Name,
    feed: String,
    operator: Name,
    reason: String,
    dry_run: bool,
}

/// Gives the [`Call`] and the rest of the message. It is a macro because the messages share no type.
macro_rules! open {
    ($request:ident) => {{
        let (id, operator) = (call_id_of(&$request), Principal::of(&$request).to_string().into());
        let mut message = $request.into_inner();
        let (feed, reason) = (std::mem::take(&mut message.feed), std::mem::take(&mut message.reason));
        (Call { id, feed, operator, reason, dry_run: message.dry_run }, message)
    }};
}

impl Api {
    async fn repair<A: Action>(&self, call: Call, action: A) -> Result<(Option<wire::RepairResult>, A::Reply), Status> {
        let Call { id, feed, operator, reason, dry_run } = call;
        let once = Once { id, command: Repair { action, operator, reason, dry_run, now: now() } };
        let (repaired, repair) = (self.0.execute_once(&feed, &once).await?, &once.command);
        // The summary stays out of the log, since SQL can hold a secret.
        if repaired.changed && !dry_run {
            tracing::warn!(?feed, action = repair.action.name(), operator = ?repair.operator, reason = ?mask_passwords(&repair.reason), "repaired");
        }
        Ok((Some(wire::RepairResult { changed: repaired.changed, summary: repaired.summary }), repaired.reply))
    }
}

#[tonic::async_trait]
impl RepairService for Api {
    async fn skip_ddl(&self, request: Request<wire::SkipDdlRequest>) -> Reply<wire::SkipDdlResponse> {
        let (call, request) = open!(request);
        let action = Fix::SkipDdl { tier: request.tier.into(), id: ddl_id_in(request.ddl) };
        Ok(wire::SkipDdlResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn replace_ddl(&self, request: Request<wire::ReplaceDdlRequest>) -> Reply<wire::ReplaceDdlResponse> {
        let (call, request) = open!(request);
        let action = Fix::ReplaceDdl { tier: request.tier.into(), id: ddl_id_in(request.ddl), sql: request.sql };
        Ok(wire::ReplaceDdlResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn approve_ddl(&self, request: Request<wire::ApproveDdlRequest>) -> Reply<wire::ApproveDdlResponse> {
        let (call, request) = open!(request);
        let action = Fix::ApproveDdl { tier: request.tier.into(), id: ddl_id_in(request.ddl) };
        Ok(wire::ApproveDdlResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn revert_ddl(&self, request: Request<wire::RevertDdlRequest>) -> Reply<wire::RevertDdlResponse> {
        let (call, request) = open!(request);
        let action = Fix::RevertDdl { tier: request.tier.into(), id: ddl_id_in(request.ddl) };
        Ok(wire::RevertDdlResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn set_tier_policy(
        &self,
        request: Request<wire::SetTierPolicyRequest>,
    ) -> Reply<wire::SetTierPolicyResponse> {
        let (call, request) = open!(request);
        let needs_approval = (!request.only_compatibility).then_some(request.needs_approval);
        let compatibility = compatibility_in(request.compatibility).map_err(refuse)?;
        let action = Fix::SetTierPolicy { tier: request.tier.into(), needs_approval, compatibility };
        Ok(wire::SetTierPolicyResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn name_ddl_tables(
        &self,
        request: Request<wire::NameDdlTablesRequest>,
    ) -> Reply<wire::NameDdlTablesResponse> {
        let (call, request) = open!(request);
        if request.tables.is_empty() != request.changes_no_table {
            return Err(refuse(Error::invalid(
                "tables",
                "must be empty exactly if changes_no_table is set; give one of them",
            )));
        }
        let tables = request.tables.into_iter().map(table_in).collect();
        let action = Fix::NameDdlTables { id: ddl_id_in(request.ddl), tables };
        Ok(wire::NameDdlTablesResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn set_schema(&self, request: Request<wire::SetSchemaRequest>) -> Reply<wire::SetSchemaResponse> {
        let (call, request) = open!(request);
        let action = SetSchema { position: Position(request.position), statements: statements_in(request.statements) };
        Ok(wire::SetSchemaResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn abort_alter(&self, request: Request<wire::AbortAlterRequest>) -> Reply<wire::AbortAlterResponse> {
        let (call, request) = open!(request);
        let action = Fix::AbortAlter { start: Position(request.start_position) };
        Ok(wire::AbortAlterResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn dismiss_key(&self, request: Request<wire::DismissKeyRequest>) -> Reply<wire::DismissKeyResponse> {
        let (call, request) = open!(request);
        let key = request.key.and_then(|key| key_in(&key.kind?));
        let key = key.ok_or_else(|| refuse(Error::invalid("key", validate::REQUIRED)))?;
        let action = Fix::DismissKey { tier: request.tier.into(), consumer: request.consumer.into(), key };
        Ok(wire::DismissKeyResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn pass_event(&self, request: Request<wire::PassEventRequest>) -> Reply<wire::PassEventResponse> {
        let (call, request) = open!(request);
        let action = Fix::PassEvent {
            producer: request.producer.into(),
            watermark: Position(request.watermark),
            tables: request.tables.into_iter().map(table_in).collect(),
        };
        Ok(wire::PassEventResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn add_producer(&self, request: Request<wire::AddProducerRequest>) -> Reply<wire::AddProducerResponse> {
        let (call, request) = open!(request);
        let action = Fix::AddProducer { producer: request.producer.into() };
        Ok(wire::AddProducerResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn retire_producer(
        &self,
        request: Request<wire::RetireProducerRequest>,
    ) -> Reply<wire::RetireProducerResponse> {
        let (call, request) = open!(request);
        let action = Fix::RetireProducer { producer: request.producer.into() };
        Ok(wire::RetireProducerResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn add_consumer(&self, request: Request<wire::AddConsumerRequest>) -> Reply<wire::AddConsumerResponse> {
        let (call, request) = open!(request);
        let action = Fix::AddConsumer { tier: request.tier.into(), consumer: request.consumer.into() };
        Ok(wire::AddConsumerResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn retire_consumer(
        &self,
        request: Request<wire::RetireConsumerRequest>,
    ) -> Reply<wire::RetireConsumerResponse> {
        let (call, request) = open!(request);
        let action = Fix::RetireConsumer(Retirement {
            tier: request.tier.into(),
            consumer: request.consumer.into(),
            successor: request.successor.into(),
            dismiss_pending: request.dismiss_pending,
            now: now(),
        });
        Ok(wire::RetireConsumerResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn reset_tier(&self, request: Request<wire::ResetTierRequest>) -> Reply<wire::ResetTierResponse> {
        let (call, request) = open!(request);
        let (checkpoint, request_id) = (request.checkpoint.map(Position), request.request_id.into());
        let action = ResetTier { tier: request.tier.into(), checkpoint, request_id, now: now() };
        let (result, checkpoint) = self.repair(call, action).await?;
        Ok(wire::ResetTierResponse { result, checkpoint: checkpoint.0 }.into())
    }

    async fn request_snapshots(
        &self,
        request: Request<wire::RequestSnapshotsRequest>,
    ) -> Reply<wire::RequestSnapshotsResponse> {
        let (call, request) = open!(request);
        let tables = request.tables.into_iter().map(table_in).collect();
        let action = Fix::RequestSnapshots { tier: request.tier.into(), tables };
        Ok(wire::RequestSnapshotsResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn delete_tier(&self, request: Request<wire::DeleteTierRequest>) -> Reply<wire::DeleteTierResponse> {
        let (call, request) = open!(request);
        let action = Fix::DeleteTier { tier: request.tier.into() };
        Ok(wire::DeleteTierResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn delete_feed(&self, request: Request<wire::DeleteFeedRequest>) -> Reply<wire::DeleteFeedResponse> {
        let (call, _) = open!(request);
        let action = Fix::DeleteFeed;
        Ok(wire::DeleteFeedResponse { result: self.repair(call, action).await?.0 }.into())
    }

    async fn rewind(&self, request: Request<wire::RewindRequest>) -> Reply<wire::RewindResponse> {
        let (call, request) = open!(request);
        let to =
            rewind_point_in(request.position, request.resume_token, request.source_position, request.spared_replicas);
        let (action, dry_run) = (Rewind { to, incarnation: request.incarnation.into() }, call.dry_run);
        let (result, rewound) = self.repair(call, action).await?;
        // The incarnation that a dry run began was taken back with it.
        let rewind = rewound_out(if dry_run {
            Rewound { is_done: false, incarnation: Name::default(), ..rewound }
        } else {
            rewound
        });
        Ok(wire::RewindResponse { result, rewind }.into())
    }

    async fn compact(&self, request: Request<wire::CompactRequest>) -> Reply<wire::CompactResponse> {
        let (call, request) = open!(request);
        let action = Fix::Compact { through: Position(request.through) };
        Ok(wire::CompactResponse { result: self.repair(call, action).await?.0 }.into())
    }
}
