//! The gRPC edge: it turns messages into commands and replies into messages, and decides nothing.

mod admin;
mod anchors;
mod check;
mod cluster;
mod condition;
mod consumer;
mod convert;
mod deadline;
mod decisions;
mod errors;
mod groups;
mod lock;
mod masking;
mod metrics;
mod paging;
mod producer;
mod query;
mod repair;
mod row_counts;
mod schemas;
mod watch;

use std::{convert::Infallible, error::Error, sync::Arc, time::Duration};

use axum::error_handling::HandleErrorLayer;
use ddlgate_core::limits;
use ddlgate_proto::v1::{
    admin_service_server::{self, AdminServiceServer},
    cluster_service_server::{self, ClusterServiceServer},
    condition_service_server::{self, ConditionServiceServer},
    consumer_service_server::{self, ConsumerServiceServer},
    group_service_server::{self, GroupServiceServer},
    lock_service_server::{self, LockServiceServer},
    peer_service_server::{self, PeerServiceServer},
    producer_service_server::{self, ProducerServiceServer},
    query_service_server::{self, QueryServiceServer},
    repair_service_server::{self, RepairServiceServer},
    row_count_service_server::{self, RowCountServiceServer},
};
use futures_util::{FutureExt, StreamExt};
use tokio::{net::TcpListener, sync::Notify};
use tonic::{body::Body, service::Routes, transport::Server};
use tonic_health::ServingStatus;
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer, service_fn};
use tower_http::trace::{DefaultOnFailure, TraceLayer};
use tracing::{Level, Span};

use self::{cluster::ClusterApi, deadline::Deadline, metrics::MeasureCalls};
pub use self::{condition::kind_name, decisions::reason_name, metrics::CallMetrics};
use crate::{
    access::{Access, AccessLayer},
    cluster::{Node, PeerApi},
    config::Config,
    coordinator::Coordinator,
    host::{Host, Role},
};

/// How long calls in progress may go on after a stop. Health watches and reflection streams never end by themselves.
const GRACE: Duration = Duration::from_secs(2);

/// The empty name stands for the whole server.
const SERVICES: [&str; 12] = [
    "",
    admin_service_server::SERVICE_NAME,
    cluster_service_server::SERVICE_NAME,
    condition_service_server::SERVICE_NAME,
    peer_service_server::SERVICE_NAME,
    consumer_service_server::SERVICE_NAME,
    group_service_server::SERVICE_NAME,
    lock_service_server::SERVICE_NAME,
    producer_service_server::SERVICE_NAME,
    query_service_server::SERVICE_NAME,
    repair_service_server::SERVICE_NAME,
    row_count_service_server::SERVICE_NAME,
];

type Reply<Message> = Result<tonic::Response<Message>, tonic::Status>;

/// Implements each service that acts on feeds. The methods are in the file that is named after their service.
#[derive(Clone)]
struct Api(Arc<Coordinator>);

/// The services that one coordinator answers.
pub fn feed_routes(coordinator: Arc<Coordinator>, node: Option<Arc<Node>>) -> Routes {
    let api = Api(coordinator);
    Routes::new(ClusterServiceServer::new(ClusterApi(node)))
        .add_service(AdminServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(ProducerServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(ConditionServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(ConsumerServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(GroupServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(LockServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(RepairServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(RowCountServiceServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(QueryServiceServer::new(api).max_decoding_message_size(limits::REQUEST_BYTES))
        .prepare()
}

/// Serves until `stop` is ready.
pub async fn serve(
    listener: TcpListener,
    access: Access,
    host: &Host,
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
    let report_whether_it_can_answer = async {
        let Role::Node(node) = &host.role else { return std::future::pending().await };
        for has_leader in [false, true].into_iter().cycle() {
            report(if has_leader { ServingStatus::Serving } else { ServingStatus::NotServing }).await;
            node.until_leader_is_known_or_lost(has_leader).await;
        }
    };
    report(if host.node().is_none() { ServingStatus::Serving } else { ServingStatus::NotServing }).await;

    // These two are added after the call limit, and so are outside it. A probe that was shed would have a busy server
    // killed, and a flood of clients must not stop the cluster's log.
    let peer_service = PeerServiceServer::new(PeerApi(host.node())).max_decoding_message_size(limits::REQUEST_BYTES);
    let routes = routes_under_the_call_limit(host)?.add_service(health_service).add_service(peer_service).prepare();

    let tracing = TraceLayer::new_for_grpc()
        .make_span_with(|request: &http::Request<_>| span_of(request.uri().path()))
        // A refusal is the caller's news, not a fault of the server.
        .on_failure(DefaultOnFailure::new().level(Level::DEBUG));
    let layers = ServiceBuilder::new()
        .layer(tracing)
        .layer(MeasureCalls::layer(metrics))
        .layer_fn(Deadline)
        .map_response(errors::give_reason)
        .layer(AccessLayer::new(access.clone())?);

    let (keepalive, draining) = (Some(Duration::from_secs(config.keepalive_seconds)), Notify::new());
    let connections = access.accept(listener).map(Ok::<_, Infallible>);
    let server = Server::builder()
        .http2_keepalive_interval(keepalive)
        .http2_keepalive_timeout(keepalive)
        // Above the call limit, so that a flood on one connection hears OVERLOADED instead of queuing in silence.
        .max_concurrent_streams(config.max_calls + config.max_waits + config.max_watches + 1_024)
        .serve_with_incoming_shutdown(layers.service(routes), connections, draining.notified());

    let stop_and_drain = async {
        tokio::select! {
            () = stop => {}
            () = report_whether_it_can_answer => {}
        }
        report(ServingStatus::NotServing).await;
        host.stop();
        draining.notify_one();
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        served = server => Ok(served?),
        () = stop_and_drain => Ok(()),
    }
}

fn routes_under_the_call_limit(host: &Host) -> Result<Routes, Box<dyn Error>> {
    let routes = match &host.role {
        Role::Alone(coordinator) => feed_routes(coordinator.clone(), None),
        Role::Node(node) => node_routes(node.clone()),
    };
    let routes = routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    let call_limit = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(errors::refuse_shed_call))
        .load_shed()
        .layer(GlobalConcurrencyLimitLayer::with_semaphore(host.setup.admission.calls.clone()));
    Ok(routes.into_axum_router().layer(call_limit).into())
}

/// A node answers `GetCluster` itself, and takes every other call of the API to the leader, which it may be.
fn node_routes(node: Arc<Node>) -> Routes {
    let own_view = ClusterServiceServer::new(ClusterApi(Some(node.clone())));
    let to_the_leader = service_fn(move |request: http::Request<_>| node.clone().route(request.map(Body::new)).map(Ok));
    (Routes::default().into_axum_router())
        .route_service("/ddlgate.v1.ClusterService/GetCluster", own_view)
        .route_service("/ddlgate.v1.{*method}", to_the_leader)
        .into()
}

/// A span is a good part of the cost of the most frequent calls, which log nothing as they succeed.
fn span_of(method: &str) -> Span {
    match ["/CheckKeys", "/MarkApplied", "/AdvanceWatermark"].iter().any(|frequent| method.ends_with(frequent)) {
        // So that the filter which logs each call also names it.
        true => tracing::debug_span!(target: "tower_http", "call", method),
        false => tracing::info_span!("call", method),
    }
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(ddlgate_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        // Without these, grpcurl prints an error's details as base64.
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
}
