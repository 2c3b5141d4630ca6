//! `ConsumerService`: consumers ask what they may apply, and say what they have applied.

use std::time::{Duration, Instant};

use ddlgate_core::{
    Agent, CheckKeys, ConsumerId, Epoch, Error, Feed, JoinConsumer, MarkApplied, PassGap, Position, ReportSnapshots,
    ReportSource, Servers, Verdict, limits,
};
use ddlgate_proto::v1::{self as wire, consumer_service_server::ConsumerService};
use tonic::{Request, Response};

use super::{
    Api, Reply,
    convert::{ddl_id_in, key_out, keys_in, now},
    decisions::decision_out,
    errors::refuse,
    masking::Masked,
};
use crate::{access::Principal, latency::MayHaveWaited};

pub(super) fn consumer_id(tier: String, name: String, epoch: u64) -> ConsumerId {
    ConsumerId { tier: tier.into(), name: name.into(), epoch: Epoch(epoch) }
}

#[tonic::async_trait]
impl ConsumerService for Api {
    async fn join_consumer(&self, request: Request<wire::JoinConsumerRequest>) -> Reply<wire::JoinConsumerResponse> {
        let wire::JoinConsumerRequest { feed, tier, consumer, unless_heard_within } = request.into_inner();
        let command = JoinConsumer { tier: tier.into(), consumer: consumer.into(), now: now() };
        if let Some(silence) = unless_heard_within {
            let negative = |_| refuse(Error::invalid("unless_heard_within", "is negative; give a duration from 0 up"));
            let (silence, monitor) = (silence.try_into().map_err(negative)?, self.0.monitor(&feed)?);
            let agent = Agent { tier: command.tier.clone(), name: command.consumer.clone() };
            let claim = |feed: &Feed| {
                Ok(monitor.reports.claim(feed.declared(&agent)?, feed.has_joined(&agent)?, silence, Instant::now()))
            };
            if !self.0.read(&feed, claim).await? {
                return Ok(wire::JoinConsumerResponse::default().into());
            }
        }
        let joined = self.0.execute(&feed, &command).await?;
        tracing::info!(?feed, tier = ?command.tier, consumer = ?command.consumer, "consumer joined");
        let response = wire::JoinConsumerResponse {
            epoch: joined.epoch.0,
            seen_through: joined.seen_through.0,
            incarnation: joined.incarnation.into(),
        };
        Ok(response.into())
    }

    async fn check_keys(&self, request: Request<wire::CheckKeysRequest>) -> Reply<wire::CheckKeysResponse> {
        let (principal, request) = (Principal::of(&request), request.into_inner());
        let wait = wait_in(request.wait.unwrap_or_default()).map_err(refuse)?;
        let mut command = CheckKeys {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            keys: keys_in(request.keys).map_err(refuse)?,
            seen_through: Position(request.seen_through),
            source_position: request.source_position.into(),
            dry_run: request.dry_run,
            ..CheckKeys::default()
        };
        let checked = self.0.check_keys(&request.feed, &mut command, wait).await?;
        let stale = checked.decisions.iter().filter(|decision| decision.verdict == Verdict::Stale).count();
        if stale > 0
            && !request.dry_run
            && let Ok(monitor) = self.0.monitor(&request.feed)
        {
            monitor.last_seen.count_stale_verdicts(&command.consumer.tier, stale);
        }
        let decisions = (command.keys.into_iter().zip(&checked.decisions).enumerate())
            .map(|(n, (key, decision))| decision_out(key_out(key), decision, n < limits::EXPLAINED_DECISIONS))
            .collect();
        let mut response = Response::new(
            wire::CheckKeysResponse { decisions, stable_watermark: checked.stable_watermark.0 }.shown_to(&principal),
        );
        if !wait.is_zero() {
            response.extensions_mut().insert(MayHaveWaited);
        }
        Ok(response)
    }

    async fn mark_applied(&self, request: Request<wire::MarkAppliedRequest>) -> Reply<wire::MarkAppliedResponse> {
        let request = request.into_inner();
        let command = MarkApplied {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            keys: keys_in(request.keys).map_err(refuse)?,
        };
        let checkpoint = self.0.execute(&request.feed, &command).await?;
        Ok(wire::MarkAppliedResponse { checkpoint: checkpoint.0 }.into())
    }

    async fn pass_gap(&self, request: Request<wire::PassGapRequest>) -> Reply<wire::PassGapResponse> {
        let request = request.into_inner();
        let consumer = consumer_id(request.tier, request.consumer, request.epoch);
        self.0.execute(&request.feed, &PassGap { consumer, id: ddl_id_in(request.gap) }).await?;
        Ok(wire::PassGapResponse {}.into())
    }

    async fn report_source(&self, request: Request<wire::ReportSourceRequest>) -> Reply<wire::ReportSourceResponse> {
        let request = request.into_inner();
        let command = ReportSource {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            servers: Servers { own: request.server.into(), source: request.source_server.into() },
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::ReportSourceResponse {}.into())
    }

    async fn report_snapshots(
        &self,
        request: Request<wire::ReportSnapshotsRequest>,
    ) -> Reply<wire::ReportSnapshotsResponse> {
        let request = request.into_inner();
        let command = ReportSnapshots {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            complete: request.complete.iter().map(|one| (one.table_uid, Position(one.position))).collect(),
            voided: request.voided,
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::ReportSnapshotsResponse {}.into())
    }
}

fn wait_in(wait: prost_types::Duration) -> Result<Duration, Error> {
    let (Ok(seconds), Ok(nanos @ ..1_000_000_000)) = (wait.seconds.try_into(), wait.nanos.try_into()) else {
        return Err(Error::invalid("wait", "is negative or malformed; give a duration such as \"30s\""));
    };
    let wait = Duration::new(seconds, nanos);
    if wait > limits::WAIT {
        let (field, limit) = ("wait".into(), limits::WAIT.as_secs() as usize);
        return Err(Error::LimitExceeded { field, limit, unit: "seconds", advice: "wait in several calls" });
    }
    Ok(wait)
}
