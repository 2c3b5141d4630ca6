//! Raft's messages on their way to another node.

use std::{
    io::{self, Read},
    iter,
    sync::{Arc, Mutex},
};

use ddlgate_migrations::Format;
use ddlgate_proto::v1 as wire;
use futures_util::{FutureExt, future::BoxFuture, stream};
use openraft::{
    AnyError, RaftNetwork, RaftNetworkFactory, Snapshot,
    error::{Fatal, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable},
    network::{Backoff, RPCOption},
    raft::{AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse},
};
use serde::de::DeserializeOwned;
use tonic::Status;

use super::{
    Node, NodeId,
    links::Link,
    snapshot::{Dump, PIECE_BYTES},
    types::{LogId, Member, Types, Vote, decode, encode},
};

type Sent<Reply> = Result<Reply, RPCError<NodeId, Member, RaftError<NodeId>>>;

/// Makes openraft's client for each other node.
pub struct Network(pub Arc<Node>);

/// openraft's client for one other node.
pub struct Target {
    node: Arc<Node>,
    id: NodeId,
    address: String,
    to: wire::Addressee,
    has_begun_snapshot: bool,
    /// The lock only makes it `Sync`.
    unanswered: Mutex<Option<Append>>,
}

/// openraft waits for one heartbeat, and then sends the same again. A far node or a slow disk would never be in time,
/// so the call goes on, and its answer serves the next attempt.
struct Append {
    previous: Option<LogId>,
    last: Option<LogId>,
    reply: BoxFuture<'static, Result<Vec<u8>, Status>>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Target;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Target {
        let node = self.0.clone();
        let cluster_id = node.joined.get().map(|joined| joined.id.clone()).unwrap_or_default();
        let to = wire::Addressee { cluster_id, disk_id: member.disk.clone(), format: Format::CURRENT.0 };
        Target {
            address: node.links.address_of(id, &member.address).into(),
            node,
            id,
            to,
            has_begun_snapshot: false,
            unanswered: Mutex::default(),
        }
    }
}

impl Target {
    fn link(&self) -> Result<Link, Status> {
        self.node.links.to(&self.address)
    }

    fn read<Reply: DeserializeOwned>(&self, payload: Result<Vec<u8>, Status>) -> Result<Reply, Unreachable> {
        let payload = payload.map_err(|status| self.failure(self.node.links.problem_of(&status)))?;
        self.node.send_failures().remove(&self.id);
        decode(&payload).ok_or_else(|| self.failure("its answer cannot be read".into()))
    }

    fn failure(&self, problem: String) -> Unreachable {
        self.node.send_failures().insert(self.id, problem.clone());
        unreachable(problem)
    }

    async fn send_snapshot(&mut self, vote: Vote, dump: Dump) -> Result<SnapshotResponse<NodeId>, Unreachable> {
        // openraft tries a dead node again and again, and each dump reads the whole store.
        let node_info = self.node.links.probe(&self.address).await.map_err(unreachable)?;
        let is_addressee = node_info.disk == self.to.disk_id && node_info.cluster.as_ref() == Some(&self.to.cluster_id);
        let (true, Dump::Of(disk)) = (is_addressee, dump) else { return Err(unreachable("it has not joined")) };

        // What failed before the node had joined must not count against a large snapshot, which takes long.
        if !std::mem::replace(&mut self.has_begun_snapshot, true) {
            self.node.send_failures().remove(&self.id);
        }
        // It may be newer than openraft thinks, which only makes it send some entries that the node then has.
        let (applied, mut file) = Dump::to_file(&disk).await.map_err(|error| {
            tracing::warn!("cannot write a snapshot into the data directory: {error}");
            self.failure(format!("the leader cannot write a snapshot into its own data directory: {error}"))
        })?;
        if applied.through.is_some_and(|through| through.leader_id > vote.leader_id) {
            return Err(unreachable("another node leads"));
        }
        tracing::info!(node = node_info.node, "sending a snapshot");
        let first = wire::InstallSnapshotRequest { to: Some(self.to.clone()), payload: encode(&(vote, applied)) };
        // A piece that cannot be read ends the stream, and then the checksum is missing.
        let next_piece = move || {
            let mut payload = Vec::new();
            io::copy(&mut file.by_ref().take(PIECE_BYTES as u64), &mut payload).ok().filter(|bytes| *bytes > 0)?;
            Some(wire::InstallSnapshotRequest { to: None, payload })
        };
        let pieces = stream::iter(iter::once(first).chain(iter::from_fn(next_piece)));
        let mut link = self.link().map_err(unreachable)?;
        self.read(link.snapshots.install_snapshot(pieces).await.map(|reply| reply.into_inner().payload))
    }
}

impl RaftNetwork<Types> for Target {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Sent<AppendEntriesResponse<NodeId>> {
        let (previous, last) = (request.prev_log_id, request.entries.last().map(|entry| entry.log_id));
        let (link, unanswered) = (self.link(), self.unanswered.get_mut().expect("it is never locked"));
        let begins_it = |append: &Append| {
            append.previous == previous && append.last <= last && append.last.is_some() == last.is_some()
        };
        let append = unanswered.take().filter(begins_it).unwrap_or_else(|| {
            let request = wire::AppendEntriesRequest { to: Some(self.to.clone()), payload: encode(&request) };
            let reply = async move { Ok(link?.raft.append_entries(request).await?.into_inner().payload) };
            Append { previous, last, reply: reply.boxed() }
        });
        let append = unanswered.insert(append);
        let (reply, sent_through) = (append.reply.as_mut().await, append.last);
        *unanswered = None;
        Ok(match self.read(reply)? {
            AppendEntriesResponse::Success if sent_through < last => {
                AppendEntriesResponse::PartialSuccess(sent_through)
            }
            reply => reply,
        })
    }

    async fn vote(&mut self, request: VoteRequest<NodeId>, _: RPCOption) -> Sent<VoteResponse<NodeId>> {
        let request = wire::VoteRequest { to: Some(self.to.clone()), payload: encode(&request) };
        let reply = self.link().map_err(unreachable)?.control.vote(request).await;
        Ok(self.read(reply.map(|reply| reply.into_inner().payload))?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot<Types>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<NodeId>, StreamingError<Types, Fatal<NodeId>>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.send_snapshot(vote, *snapshot.snapshot) => Ok(reply?),
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(iter::repeat(self.node.settings.heartbeat()))
    }
}

fn unreachable(problem: impl ToString) -> Unreachable {
    Unreachable::new(&AnyError::error(problem))
}
