//! `ConsumerService`. It is not the generated one, since its keys have a codec of their own.

use std::{
    convert::Infallible,
    task::{Context, Poll},
    time::Duration,
};

use ddlgate_core::{
    CheckKeys, ConsumerId, Epoch, Error, JoinConsumer, MarkApplied, PassGap, Position, ReportSource, Servers, Verdict,
    limits,
};
use ddlgate_proto::v1::{self as wire, consumer_service_server::SERVICE_NAME};
use futures_util::future::{BoxFuture, FutureExt};
use prost::Message;
use tonic::{Response, Status, body::Body, server::NamedService};
use tower::Service;

use super::{
    Api, Reply,
    convert::{ddl_id_in, now},
    errors::refuse,
    rows_codec::{WithKeys, encode_checked},
    unary::unary,
};
use crate::metrics::MayHaveWaited;

#[derive(Clone)]
pub struct ConsumerServer(pub(super) Api);

impl NamedService for ConsumerServer {
    const NAME: &str = SERVICE_NAME;
}

impl Service<http::Request<Body>> for ConsumerServer {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let api = self.0.clone();
        match request.uri().path().strip_prefix("/ddlgate.v1.ConsumerService/") {
            Some("CheckKeys") => unary(api, request, WithKeys::decode, Api::check_keys),
            Some("MarkApplied") => unary(api, request, WithKeys::decode, Api::mark_applied),
            Some("JoinConsumer") => unary(api, request, |bytes| Message::decode(bytes), Api::join_consumer),
            Some("PassGap") => unary(api, request, |bytes| Message::decode(bytes), Api::pass_gap),
            Some("ReportSource") => unary(api, request, |bytes| Message::decode(bytes), Api::report_source),
            _ => async { Ok(Status::unimplemented("").into_http()) }.boxed(),
        }
    }
}

fn consumer_id(tier: String, name: String, epoch: u64) -> ConsumerId {
    ConsumerId { tier: tier.into(), name: name.into(), epoch: Epoch(epoch) }
}

impl Api {
    async fn join_consumer(self, request: wire::JoinConsumerRequest) -> Reply<Vec<u8>> {
        let wire::JoinConsumerRequest { feed, tier, consumer } = request;
        let command = JoinConsumer { tier: tier.into(), consumer: consumer.into(), now: now() };
        let joined = self.0.execute(&feed, &command).await?;
        tracing::info!(?feed, tier = ?command.tier, consumer = ?command.consumer, "consumer joined");
        let response = wire::JoinConsumerResponse {
            epoch: joined.epoch.0,
            seen_through: joined.seen_through.0,
            incarnation: joined.incarnation.into(),
        };
        Ok(response.encode_to_vec().into())
    }

    async fn check_keys(self, mut with_keys: WithKeys<wire::CheckKeysRequest>) -> Reply<Vec<u8>> {
        let (keys, request) = (with_keys.take_keys(), with_keys.request);
        let wait = wait_in(request.wait.unwrap_or_default()).map_err(refuse)?;
        let mut command = CheckKeys {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            keys: keys.map_err(refuse)?,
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
            monitor.attendance.count_stale_verdicts(&command.consumer.tier, stale);
        }
        let mut response = Response::new(encode_checked(&command.keys, &checked.decisions, checked.stable_watermark));
        if !wait.is_zero() {
            response.extensions_mut().insert(MayHaveWaited);
        }
        Ok(response)
    }

    async fn mark_applied(self, mut with_keys: WithKeys<wire::MarkAppliedRequest>) -> Reply<Vec<u8>> {
        let (keys, request) = (with_keys.take_keys(), with_keys.request);
        let command = MarkApplied {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            keys: keys.map_err(refuse)?,
        };
        let checkpoint = self.0.execute(&request.feed, &command).await?;
        Ok(wire::MarkAppliedResponse { checkpoint: checkpoint.0 }.encode_to_vec().into())
    }

    async fn pass_gap(self, request: wire::PassGapRequest) -> Reply<Vec<u8>> {
        let consumer = consumer_id(request.tier, request.consumer, request.epoch);
        self.0.execute(&request.feed, &PassGap { consumer, id: ddl_id_in(request.gap) }).await?;
        Ok(wire::PassGapResponse {}.encode_to_vec().into())
    }

    async fn report_source(self, request: wire::ReportSourceRequest) -> Reply<Vec<u8>> {
        let command = ReportSource {
            consumer: consumer_id(request.tier, request.consumer, request.epoch),
            servers: Servers { own: request.server.into(), source: request.source_server.into() },
        };
        self.0.execute(&request.feed, &command).await?;
        Ok(wire::ReportSourceResponse {}.encode_to_vec().into())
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
