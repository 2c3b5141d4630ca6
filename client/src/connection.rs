//! Reaching a coordinator: endpoints, timeouts, and retries.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use ddlgate_proto::v1::{
    admin_service_client::AdminServiceClient, cluster_service_client::ClusterServiceClient,
    condition_service_client::ConditionServiceClient, consumer_service_client::ConsumerServiceClient,
    group_service_client::GroupServiceClient, lock_service_client::LockServiceClient,
    producer_service_client::ProducerServiceClient, query_service_client::QueryServiceClient,
    repair_service_client::RepairServiceClient, row_count_service_client::RowCountServiceClient,
};
use tokio::time::{Instant, timeout};
use tonic::{Response, Status, service::interceptor::InterceptedService, transport::Endpoint};

use crate::{Backoff, Credentials, Error, Reason, Result, credentials::Bearer, endpoint::channel};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Pings find a dead peer long before a call's timeout does.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// With other nodes to turn to, giving up on one too early costs little.
const KEEPALIVE_WITH_A_CHOICE: Duration = Duration::from_secs(1);
/// Above the largest reply that the coordinator's limits allow.
const REPLY_BYTES: usize = 256 << 20;

type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

/// The endpoints of one deployment, with the retry loop that every call goes through.
#[derive(Debug, Clone)]
pub(crate) struct Connection {
    endpoints: Arc<[(String, Services)]>,
    /// Counts up past each endpoint that failed.
    current: Arc<AtomicUsize>,
    bearer: Bearer,
    pub patience: Duration,
}

#[derive(Debug, Clone)]
pub(crate) struct Services(Channel);

impl Services {
    pub fn admin(self) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.0)
    }

    pub fn cluster(self) -> ClusterServiceClient<Channel> {
        ClusterServiceClient::new(self.0)
    }

    pub fn condition(self) -> ConditionServiceClient<Channel> {
        ConditionServiceClient::new(self.0)
    }

    pub fn repair(self) -> RepairServiceClient<Channel> {
        RepairServiceClient::new(self.0)
    }

    pub fn producer(self) -> ProducerServiceClient<Channel> {
        ProducerServiceClient::new(self.0).max_decoding_message_size(REPLY_BYTES)
    }

    pub fn consumer(self) -> ConsumerServiceClient<Channel> {
        ConsumerServiceClient::new(self.0).max_decoding_message_size(REPLY_BYTES)
    }

    pub fn group(self) -> GroupServiceClient<Channel> {
        GroupServiceClient::new(self.0).max_decoding_message_size(REPLY_BYTES)
    }

    pub fn lock(self) -> LockServiceClient<Channel> {
        LockServiceClient::new(self.0).max_decoding_message_size(REPLY_BYTES)
    }

    pub fn row_count(self) -> RowCountServiceClient<Channel> {
        RowCountServiceClient::new(self.0).max_decoding_message_size(REPLY_BYTES)
    }

    pub fn query(self) -> QueryServiceClient<Channel> {
        QueryServiceClient::new(self.0).max_decoding_message_size(REPLY_BYTES)
    }
}

/// Sends a request to `service.method`, again and again if need be. A fourth argument is the request's own wait.
macro_rules! call {
    ($connection:expr, $service:ident.$method:ident, $request:expr) => {
        call!($connection, $service.$method, $request, std::time::Duration::ZERO)
    };
    ($connection:expr, $service:ident.$method:ident, $request:expr, $wait:expr) => {
        $connection.call($request, $wait, |to, request| async move { to.$service().$method(request).await })
    };
}
pub(crate) use call;

/// The same for a call that must run at most once. All attempts have one id, by which the coordinator knows a repeat.
macro_rules! call_once {
    ($connection:expr, $service:ident.$method:ident, $request:expr) => {{
        let id = fastrand::u64(..);
        $connection.call($request, std::time::Duration::ZERO, move |to, request| async move {
            let mut request = tonic::Request::new(request);
            request.metadata_mut().insert(ddlgate_proto::CALL_ID_HEADER, id.into());
            to.$service().$method(request).await
        })
    }};
}
pub(crate) use call_once;

impl Connection {
    pub fn new(endpoints: impl Iterator<Item = String>, credentials: &Credentials) -> Result<Self> {
        let bearer = Bearer::new(credentials.token.as_ref())?;
        let endpoints: Vec<String> = endpoints.collect();
        let keepalive = if endpoints.len() > 1 { KEEPALIVE_WITH_A_CHOICE } else { KEEPALIVE };
        let tune = |endpoint: Endpoint| endpoint.http2_keep_alive_interval(keepalive).keep_alive_timeout(2 * keepalive);
        let services = |text: &str| Ok(Services(Channel::new(channel(text, credentials, tune)?, bearer.clone())));
        let endpoints =
            endpoints.into_iter().map(|text| services(&text).map(|to| (text, to))).collect::<Result<Arc<_>>>()?;
        if <[_]>::is_empty(&endpoints) {
            return Err(Error::InvalidEndpoint(String::new()));
        }
        Ok(Self { endpoints, current: Arc::default(), bearer, patience: DEFAULT_PATIENCE })
    }

    pub async fn call<Request: Clone, Reply, Attempt>(
        &self,
        request: Request,
        wait: Duration,
        attempt: impl Fn(Services, Request) -> Attempt,
    ) -> Result<Reply>
    where
        Attempt: Future<Output = std::result::Result<Response<Reply>, Status>>,
    {
        let mut outage: Option<Outage> = None;
        loop {
            let turn = self.current.load(Ordering::Relaxed);
            let (endpoint, services) = &self.endpoints[turn % self.endpoints.len()];
            let token = self.bearer.header();
            let answer = timeout(CALL_TIMEOUT.saturating_add(wait), attempt(services.clone(), request.clone())).await;
            let error = match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("the call timed out"))) {
                Ok(response) => {
                    if outage.is_some() {
                        tracing::info!(endpoint, "the coordinator answers");
                    }
                    return Ok(response.into_inner());
                }
                Err(status) => Error::from_status(&status, endpoint),
            };
            if error.reason() == Some(Reason::NoCredentials) && self.bearer.renew(token) {
                continue;
            }
            // Compaction or an operator makes room, and an agent that stopped here would have to be started by hand.
            if !matches!(error, Error::Unavailable { .. } | Error::Refused { reason: Reason::QuotaReached, .. }) {
                return Err(error);
            }
            // Of several calls that fail together, one moves on to the next endpoint.
            let _ = self.current.compare_exchange(turn, turn.wrapping_add(1), Ordering::Relaxed, Ordering::Relaxed);
            let outage = outage.get_or_insert_with(Outage::new);
            outage.failures += 1;
            if outage.began.elapsed() >= self.patience && outage.failures >= self.endpoints.len() {
                return Err(error);
            }
            outage.pause(&error).await;
        }
    }

    /// A stream's failure says nothing of which node is still there, but the next one is the better guess.
    pub fn try_another_endpoint(&self) {
        self.current.fetch_add(1, Ordering::Relaxed);
    }

    /// For a stream that broke.
    pub fn error_of(&self, status: &Status) -> Error {
        let (endpoint, _) = &self.endpoints[self.current.load(Ordering::Relaxed) % self.endpoints.len()];
        Error::from_status(status, endpoint)
    }

    /// Fails unless opening the stream again may help.
    pub async fn pause_after_broken_stream(&self, status: &Status) -> Result<()> {
        match self.error_of(status) {
            error @ Error::Unavailable { .. } => {
                Outage { backoff: Backoff::exhausted(), ..Outage::new() }.pause(&error).await;
                Ok(())
            }
            // The token's file may hold its successor, which the next call finds out.
            error if error.reason() == Some(Reason::NoCredentials) => Ok(()),
            error => Err(error),
        }
    }
}

/// A run of failures of one call, with its backoff.
struct Outage {
    began: Instant,
    failures: usize,
    backoff: Backoff,
}

impl Outage {
    fn new() -> Self {
        Self { began: Instant::now(), failures: 0, backoff: Backoff::new() }
    }

    async fn pause(&mut self, error: &Error) {
        // The error names the endpoint, which changes with each attempt, so it does not count as the cause.
        if self.backoff.is_news("") {
            tracing::warn!("{error}; trying again");
        }
        self.backoff.pause().await;
    }
}
