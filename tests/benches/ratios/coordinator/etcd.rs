//! A real etcd with its default settings, and the few fields of its API that the comparison needs.

use std::process::Command;

use ddlgate_tests::{Process, free_port, tool, until};
use futures_util::{StreamExt, stream};
use prost::Message;
use tempfile::TempDir;
use tonic::{Request, Status, Streaming, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};
use tonic_prost::ProstCodec;

use super::measure::{channel, unary};

#[derive(Message)]
struct Put {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct KeyOnly {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(Message)]
struct Found {
    #[prost(int64, tag = 4)]
    count: i64,
}

#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = 2)]
    success: Vec<Operation>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = 2)]
    put: Option<Put>,
}

#[derive(Message)]
struct Watch {
    #[prost(message, optional, tag = 1)]
    create: Option<KeyOnly>,
}

#[derive(Message)]
pub struct Watched {
    #[prost(bytes, repeated, tag = 11)]
    pub events: Vec<Vec<u8>>,
}

#[derive(Message)]
struct MemberStatus {
    #[prost(message, optional, tag = 1)]
    header: Option<Header>,
    #[prost(string, tag = 2)]
    version: String,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member: u64,
}

pub struct Etcd {
    pub server: Process,
    command: Command,
    address: String,
    channel: Channel,
    _folder: TempDir,
}

impl Etcd {
    /// The members of one cluster.
    pub async fn start(count: usize) -> Vec<Self> {
        let peers: Vec<_> = (0..count).map(|_| format!("http://127.0.0.1:{}", free_port())).collect();
        let cluster = Vec::from_iter(peers.iter().enumerate().map(|(n, url)| format!("n{n}={url}"))).join(",");
        let start = |(n, peer): (usize, &String)| {
            let (folder, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
            let (mut command, url) = (Command::new(tool("etcd")), format!("http://{address}"));
            command.args(["--name", &format!("n{n}"), "--initial-cluster", &cluster]);
            command.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.arg("--data-dir").arg(folder.path().join("data"));
            Self { server: Process::spawn(&mut command), command, channel: channel(&address), address, _folder: folder }
        };
        let members: Vec<_> = peers.iter().enumerate().map(start).collect();
        for member in &members {
            member.until_writable().await;
        }
        members
    }

    pub async fn restart(&mut self) {
        (self.server, self.channel) = (Process::spawn(&mut self.command), channel(&self.address));
        self.until_writable().await;
    }

    async fn until_writable(&self) {
        until("etcd to take a write", async || self.put("ready", "yes").await.is_ok()).await;
    }

    pub async fn version(&self) -> String {
        self.status().await.version
    }

    pub async fn is_leader(&self) -> bool {
        let status = self.status().await;
        status.header.unwrap().member == status.leader
    }

    async fn status(&self) -> MemberStatus {
        unary(&self.channel, "/etcdserverpb.Maintenance/Status", ()).await.unwrap()
    }

    pub async fn put(&self, key: &str, value: &str) -> Result<(), Status> {
        unary(&self.channel, "/etcdserverpb.KV/Put", Put { key: key.into(), value: value.into() }).await
    }

    pub async fn put_all(&self, pairs: impl Iterator<Item = (String, String)>) {
        let success = pairs.map(|(key, value)| Operation { put: Some(Put { key, value }) }).collect();
        unary::<()>(&self.channel, "/etcdserverpb.KV/Txn", Transaction { success }).await.unwrap();
    }

    /// Linearizable, which is the default.
    pub async fn get(&self, key: &str) {
        let found: Found = unary(&self.channel, "/etcdserverpb.KV/Range", KeyOnly { key: key.into() }).await.unwrap();
        assert_eq!(found.count, 1);
    }

    /// On a connection of its own.
    pub async fn watch(&self, key: &str) -> Streaming<Watched> {
        let mut grpc = Grpc::new(channel(&self.address));
        grpc.ready().await.unwrap();
        let requests = stream::iter([Watch { create: Some(KeyOnly { key: key.into() }) }]).chain(stream::pending());
        let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
        let mut replies =
            grpc.streaming(Request::new(requests), path, ProstCodec::default()).await.unwrap().into_inner();
        replies.message().await.unwrap().expect("the watch is created");
        replies
    }
}
