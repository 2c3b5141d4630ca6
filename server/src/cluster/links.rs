//! The connections to the other nodes.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ddlgate_client::transport::{Bearer, channel};
use ddlgate_proto::v1::{GreetRequest, peer_service_client::PeerServiceClient};
use tokio::time::timeout;
use tonic::{
    Code, Status,
    service::interceptor::InterceptedService,
    transport::{Channel, Endpoint},
};

use super::{NodeId, NodeInfo, Settings, types::decode};

/// Callers that read slowly must not use up the window that the other forwarded calls share.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const STREAM_WINDOW_BYTES: u32 = 256 << 10;

pub type PeerClient = PeerServiceClient<InterceptedService<Channel, Bearer>>;

/// The connections to the other nodes, which are opened when they are first used.
pub struct Links {
    settings: Arc<Settings>,
    bearer: Bearer,
    by_address: Mutex<HashMap<String, Link>>,
}

/// The connections to one node. There is one for each purpose, so that a heartbeat queues behind nothing large.
#[derive(Clone)]
pub struct Link {
    pub raft: PeerClient,
    pub snapshots: PeerClient,
    pub control: PeerClient,
    /// Without this node's token: a call keeps its caller's.
    pub forwarded: Channel,
}

impl Links {
    pub fn new(settings: Arc<Settings>) -> Result<Self, ddlgate_client::Error> {
        let bearer = Bearer::new(settings.credentials.token.as_ref())?;
        let links = Self { settings, bearer, by_address: Mutex::default() };
        for address in links.settings.peers.values() {
            links.connect(address)?;
        }
        Ok(links)
    }

    /// Prefers the address in `--peers` to the recorded one, so that nodes can move while there is no leader to record
    /// it.
    pub fn address_of<'a>(&'a self, id: NodeId, recorded: &'a str) -> &'a str {
        self.settings.peers.get(&id).map_or(recorded, String::as_str)
    }

    pub fn to(&self, address: &str) -> Result<Link, Status> {
        self.connect(address).map_err(|error| Status::unavailable(error.to_string()))
    }

    fn connect(&self, address: &str) -> Result<Link, ddlgate_client::Error> {
        let mut by_address = self.by_address.lock().expect("a panic ends the process");
        if let Some(link) = by_address.get(address) {
            return Ok(link.clone());
        }
        let Settings { scheme, credentials, election_timeout, .. } = &*self.settings;
        // After a partition a new connection is there at once, where TCP would go on backing off.
        let tune = |endpoint: Endpoint| {
            endpoint
                .connect_timeout(*election_timeout)
                .http2_keep_alive_interval(*election_timeout)
                .keep_alive_timeout(2 * *election_timeout)
                .keep_alive_while_idle(true)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
        };
        let open = || channel(&format!("{scheme}://{address}"), credentials, tune);
        let client = || open().map(|channel| PeerServiceClient::with_interceptor(channel, self.bearer.clone()));
        let link = Link { raft: client()?, snapshots: client()?, control: client()?, forwarded: open()? };
        by_address.insert(address.into(), link.clone());
        Ok(link)
    }

    /// The error says in a few words why the node did not answer.
    pub async fn probe(&self, address: &str) -> Result<NodeInfo, String> {
        let probe = async { self.to(address)?.control.greet(GreetRequest {}).await };
        let reply = timeout(self.settings.election_timeout / 2, probe).await.map_err(|_| "no answer in time")?;
        let payload = reply.map_err(|status| self.problem_of(&status))?.into_inner().payload;
        decode(&payload).ok_or_else(|| "its answer cannot be read; run the same release on every node".into())
    }

    /// Also takes up a new token, if the old one was refused.
    pub fn problem_of(&self, status: &Status) -> String {
        if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) {
            self.bearer.renew(None);
        }
        let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
        causes.last().map_or_else(|| status.message().into(), ToString::to_string)
    }
}
