//! `PeerService`: the handlers of the messages that other nodes send.

use std::io::Write;

use ddlgate_migrations::Format;
use ddlgate_proto::v1::{self as wire, peer_service_server::PeerService};
use openraft::{
    Snapshot,
    raft::{AppendEntriesRequest, AppendEntriesResponse},
};
use serde::de::DeserializeOwned;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Node, alone,
    snapshot::Dump,
    types::{Applied, Raft, Types, Vote, decode, encode},
};
use crate::refusal::Refusal;

type Reply<Message> = Result<Response<Message>, Status>;

/// Hands Raft's messages to this node. It holds `None` in a coordinator that runs alone, which refuses them.
pub struct PeerApi(pub Option<std::sync::Arc<Node>>);

impl PeerApi {
    fn node(&self) -> Result<&Node, Refusal> {
        self.0.as_deref().ok_or_else(alone)
    }

    fn open<T: DeserializeOwned>(
        &self,
        to: Option<wire::Addressee>,
        payload: &[u8],
    ) -> Result<(&Node, &Raft, T), Status> {
        let (node, to) = (self.node()?, to.unwrap_or_default());
        let refuse = |why: &str| Refusal::ClusterUnchanged(format!("{why}; see `ddlgate cluster status`"));
        let (Some(joined), Some(raft)) = (node.joined.get(), node.raft.get()) else {
            return Err(refuse("this node is in no cluster yet").into());
        };
        if (&to.cluster_id, &to.disk_id, to.format) != (&joined.id, &node.disk_id, Format::CURRENT.0) {
            return Err(refuse("the message is for another cluster, data directory or format").into());
        }
        Ok((node, raft, decode(payload).ok_or_else(|| refuse("the message cannot be read"))?))
    }
}

#[tonic::async_trait]
impl PeerService for PeerApi {
    async fn greet(&self, _: Request<wire::GreetRequest>) -> Reply<wire::GreetResponse> {
        Ok(wire::GreetResponse { payload: encode(&self.node()?.node_info()) }.into())
    }

    async fn append_entries(&self, request: Request<wire::AppendEntriesRequest>) -> Reply<wire::AppendEntriesResponse> {
        let wire::AppendEntriesRequest { to, payload } = request.into_inner();
        let (node, raft, request) = self.open::<AppendEntriesRequest<Types>>(to, &payload)?;
        let leader = request.vote.leader_id.node_id;
        let reply = raft.append_entries(request).await.map_err(|_| Refusal::Stopping)?;
        if !matches!(reply, AppendEntriesResponse::HigherVote(_)) {
            node.note_leader_contact(leader);
        }
        Ok(wire::AppendEntriesResponse { payload: encode(&reply) }.into())
    }

    async fn vote(&self, request: Request<wire::VoteRequest>) -> Reply<wire::VoteResponse> {
        let wire::VoteRequest { to, payload } = request.into_inner();
        let (node, raft, request) = self.open(to, &payload)?;
        let reply = raft.vote(request).await.map_err(|_| Refusal::Stopping)?;
        if reply.vote_granted {
            node.put_off_election();
        }
        Ok(wire::VoteResponse { payload: encode(&reply) }.into())
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<wire::InstallSnapshotRequest>>,
    ) -> Reply<wire::InstallSnapshotResponse> {
        let mut pieces = request.into_inner();
        let first = pieces.message().await?.unwrap_or_default();
        let (node, raft, (vote, applied)) = self.open::<(Vote, Applied)>(first.to, &first.payload)?;
        let failed = |error: std::io::Error| {
            tracing::warn!("cannot take a snapshot into the data directory: {error}");
            Status::unavailable(error.to_string())
        };
        let mut file = node.spool.file().map_err(failed)?;
        while let Some(piece) = pieces.message().await? {
            file.write_all(&piece.payload).map_err(failed)?;
        }
        let records = Dump::from_file(file).await.map_err(failed)?;
        tracing::info!(records = records.len(), "installing a snapshot");
        let snapshot = Snapshot { meta: applied.into_meta(), snapshot: Box::new(Dump::Received(records)) };
        let reply = raft.install_full_snapshot(vote, snapshot).await.map_err(|_| Refusal::Stopping)?;
        Ok(wire::InstallSnapshotResponse { payload: encode(&reply) }.into())
    }

    async fn hang_up(&self, request: Request<wire::HangUpRequest>) -> Reply<wire::HangUpResponse> {
        self.node()?.hang_ups.tell(request.get_ref().call);
        Ok(wire::HangUpResponse {}.into())
    }
}
