//! The gRPC edge: it turns messages into commands and replies into messages, and decides nothing.

mod admin;
mod consumer;
mod convert;
mod errors;
mod lock;
mod paging;
mod producer;
mod query;
mod repair;
mod schemas;
mod watch;

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use ddlgate_core::limits;
use ddlgate_proto::v1::{
    admin_service_server::{self, AdminServiceServer},
    consumer_service_server::{self, ConsumerServiceServer},
    lock_service_server::{self, LockServiceServer},
    producer_service_server::{self, ProducerServiceServer},
    query_service_server::{self, QueryServiceServer},
    repair_service_server::{self, RepairServiceServer},
};
use futures_util::StreamExt;
use tokio::{net::TcpListener, sync::Notify};
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};
use tower_http::trace::{DefaultOnFailure, TraceLayer};
use tracing::Level;

pub use self::consumer::reason_name;
use crate::{
    access::{Access, AccessLayer},
    config::Config,
    coordinator::Coordinator,
    metrics::{CallMetrics, MeasureCalls},
};

/// How long calls in progress may go on after a stop. Health watches and reflection streams never end by themselves.
const GRACE: Duration = Duration::from_secs(2);

/// The empty name stands for the whole server.
const SERVICES: [&str; 7] = [
    "",
    admin_service_server::SERVICE_NAME,
    consumer_service_server::SERVICE_NAME,
    lock_service_server::SERVICE_NAME,
    producer_service_server::SERVICE_NAME,
    query_service_server::SERVICE_NAME,
    repair_service_server::SERVICE_NAME,
];

type Reply<Message> = Result<tonic::Response<Message>, tonic::Status>;

#[derive(Clone)]
struct Api(Arc<Coordinator>);

/// Serves until `stop` is ready.
pub async fn serve(
    listener: TcpListener,
    access: Access,
    coordinator: Arc<Coordinator>,
    metrics: Option<Arc<CallMetrics>>,
    config: &Config,
    stop: impl Future<Output = ()>,
) -> Result<(), Box<dyn Error>> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let report = async |status| {
        for service in SERVICES {
            health.set_service_status(service, status).await;
        }
    };
    report(ServingStatus::Serving).await;

    let tracing = TraceLayer::new_for_grpc()
        .make_span_with(|request: &http::Request<_>| tracing::info_span!("call", method = request.uri().path()))
        // A refusal is the caller's news, not a fault of the server.
        .on_failure(DefaultOnFailure::new().level(Level::DEBUG));
    let layers = ServiceBuilder::new()
        .layer(tracing)
        .layer(MeasureCalls::layer(metrics))
        .map_result(errors::give_reason)
        .layer(AccessLayer::new(access.clone())?)
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::with_semaphore(coordinator.admission.calls.clone()));

    let api = Api(coordinator.clone());
    let keepalive = Some(Duration::from_secs(config.keepalive_seconds));
    let draining = Notify::new();
    let server = Server::builder()
        .http2_keepalive_interval(keepalive)
        .http2_keepalive_timeout(keepalive)
        // Above the call limit, so that a flood on one connection hears OVERLOADED instead of queuing in silence.
        .max_concurrent_streams(config.max_calls + config.max_waits + config.max_watches + 1_024)
        .layer(layers)
        .add_service(AdminServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(ProducerServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(ConsumerServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(LockServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(RepairServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(QueryServiceServer::new(api).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(access.accept(listener).map(Ok::<_, Infallible>), draining.notified());

    let stop_and_drain = async {
        stop.await;
        report(ServingStatus::NotServing).await;
        coordinator.stop();
        draining.notify_one();
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        served = server => Ok(served?),
        () = stop_and_drain => Ok(()),
    }
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(ddlgate_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        // Without these, grpcurl prints an error's details as base64.
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
}
