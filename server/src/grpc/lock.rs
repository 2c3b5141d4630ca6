//! `LockService`: locks for DDL that has not run yet, and the agents' leases.

use std::time::Instant;

use ddlgate_core::{Agent, Error, FinishDdl, LockRequest, LockView, limits, validate};
use ddlgate_proto::v1::{self as wire, lock_ddl_response::Kind, lock_service_server::LockService};
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Status};

use super::{
    Api, Reply,
    convert::{statement_in, table_in},
    errors::refuse,
    schemas::version_out,
};
use crate::{
    clock::random_number,
    coordinator::{LockCall, LockEvent},
    refusal::Refusal,
};

#[tonic::async_trait]
impl LockService for Api {
    type LockDdlStream = BoxStream<'static, Result<wire::LockDdlResponse, Status>>;

    async fn lock_ddl(&self, request: Request<wire::LockDdlRequest>) -> Reply<Self::LockDdlStream> {
        let hung_up = request.extensions().get().cloned();
        let request = request.into_inner();
        let lock = LockRequest {
            id: random_number(),
            statement: statement_in(request.statement).map_err(refuse)?,
            also_changes: request.also_changes.into_iter().map(table_in).collect(),
            request_id: request.request_id.into(),
            holder: request.holder.into(),
            attempt: request.attempt,
        };
        let call = LockCall::enter(self.0.clone(), &request.feed, &lock, request.resume, hung_up).await?;
        let events = stream::try_unfold(call, |mut call| async move {
            Ok(call.next().await?.map(|event| (wire::LockDdlResponse { kind: Some(event_out(event)) }, call)))
        });
        Ok(events.boxed().into())
    }

    async fn finish_ddl(&self, request: Request<wire::FinishDdlRequest>) -> Reply<wire::FinishDdlResponse> {
        let wire::FinishDdlRequest { feed, request_id, attempt, ran } = request.into_inner();
        self.0.execute(&feed, &FinishDdl { request_id: request_id.into(), attempt, ran }).await?;
        Ok(wire::FinishDdlResponse {}.into())
    }

    async fn list_locks(&self, request: Request<wire::ListLocksRequest>) -> Reply<wire::ListLocksResponse> {
        let locks = self.0.locks(&request.get_ref().feed)?.queue.borrow().list();
        self.0.confirm().await?;
        Ok(wire::ListLocksResponse { locks: locks_out(locks) }.into())
    }

    async fn hold_lease(&self, request: Request<wire::HoldLeaseRequest>) -> Reply<wire::HoldLeaseResponse> {
        let wire::HoldLeaseRequest { feed, tier, agent, holder, was_held, release } = request.into_inner();
        for (field, name) in [("feed", &feed), ("holder", &holder)] {
            validate::name(field, name).map_err(refuse)?;
        }
        for (field, name) in [("tier", &tier), ("agent", &agent)] {
            validate::text(field, name, limits::NAME_BYTES).map_err(refuse)?;
        }
        let (leases, agent) = (&self.0.leases, Agent { tier: tier.into(), name: agent.into() });
        let name = (feed.as_str().into(), agent.tier.clone(), agent.name.clone());
        let holder = if release {
            leases.release(&name, &holder);
            None
        } else {
            // An agent that does not exist has no process that could be fenced.
            let may_take = was_held
                || !leases.may_miss_some(Instant::now())
                || match self.0.read(&feed, |feed| Ok(feed.declared(&agent).is_err())).await {
                    Err(Refusal::Rule(Error::FeedNotFound(_))) => true,
                    is_new => is_new?,
                };
            leases.hold(name, holder.into(), may_take, Instant::now())?
        };
        self.0.confirm().await?;
        Ok(wire::HoldLeaseResponse { holder: holder.unwrap_or_default().into() }.into())
    }
}

fn event_out(event: LockEvent) -> Kind {
    match event {
        LockEvent::Queued { ahead, truncated } => Kind::Queued(wire::LockQueued { ahead: locks_out(ahead), truncated }),
        LockEvent::Granted(grant) => Kind::Granted(wire::LockGranted {
            tables: grant.tables.into_iter().map(version_out).collect(),
            stable_watermark: grant.stable_watermark.0,
            in_doubt: grant.in_doubt,
        }),
        LockEvent::Done => Kind::Done(wire::LockDone {}),
    }
}

fn locks_out(locks: Vec<LockView>) -> Vec<wire::Lock> {
    let lock_out = |LockView { request_id, holder, sql, held }| wire::Lock {
        request_id: request_id.into(),
        holder: holder.into(),
        sql: sql.into(),
        held,
    };
    locks.into_iter().map(lock_out).collect()
}
