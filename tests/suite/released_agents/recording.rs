//! Records what a release's agents say to its coordinator, through a proxy that lets one call pass at a time.

use std::{convert::Infallible, fs, path::Path, process::Command, sync::Arc, time::Duration};

use ddlgate_tests::{changefeed::Options, *};
use futures_util::{StreamExt, stream};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use prost_types::FileDescriptorSet;
use tokio::sync::Mutex;
use tonic::{
    Request, Response, Status,
    body::Body,
    codegen::{BoxStream, http},
    server::Grpc,
    transport::{Channel, Server},
};
use tower::service_fn;

use super::calls::{Answer, method_at, send};
use crate::{
    raw::{Raw, Verbatim},
    storage::{Rig, insert},
};

pub async fn freeze(folder: &Path) {
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    fs::create_dir(folder).expect("a release is frozen only once");
    let mut gate = Gate::start().await;
    let api = save_api(&gate, &folder.join("api.binpb"));

    let recorder = Recorder::before(&mut gate, &api);
    heal_a_chain(&gate).await;
    recorder.save(&folder.join("chain.txt")).await;

    let mut rig = Rig::new(Options::default()).await;
    let recorder = Recorder::before(&mut rig.gate, &api);
    let (a, b) = (rig.create("a", true), rig.create("b", false));
    rig.rows(&a, &[insert(20, 1, "x")]);
    rig.catch_up(30, "").await;
    rig.rows(&b, &[insert(40, 2, "y")]);
    rig.catch_up(50, "").await;
    recorder.save(&folder.join("changefeed.txt")).await;
}

/// The producer imports a table and follows a crash, two guards abort the orphan, and `tail` and `verify` read on.
async fn heal_a_chain(gate: &Gate) {
    let mut chain = Chain::start(2).await;
    let _agents = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    let small = "CREATE TABLE d.s (id INT PRIMARY KEY, n DECIMAL(5,2) CHECK (n > 0)); INSERT INTO d.s VALUES (1, 2); \
                 ALTER TABLE d.s ADD e ENUM('a','b') NOT NULL DEFAULT 'b'; INSERT INTO d.s VALUES (2, 3, 'a')";
    chain.primary.run(small).await;
    gate.until_read(&chain.primary).await;
    let tail = format!("tail --feed {FEED} --tier x --source {} --until-caught-up", chain.primary.url("producer"));
    assert!(Process::spawn(gate.cli(&tail).env("DDLGATE_PASSWORD", PASSWORD)).exit_status().await.success());

    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.write_on().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    gate.verified(&chain.primary).await;
}

fn save_api(gate: &Gate, file: &Path) -> DescriptorPool {
    let mut grpcurl = Command::new(tool("grpcurl"));
    let described = grpcurl.args(["-plaintext", "-protoset-out"]).arg(file).args([&gate.address, "describe"]).output();
    assert!(described.unwrap().status.success());
    let mut api = FileDescriptorSet::decode(&fs::read(file).unwrap()[..]).unwrap();
    api.file.retain(|file| !file.package().starts_with("grpc."));
    api.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(file, api.encode_to_vec()).unwrap();
    DescriptorPool::from_file_descriptor_set(api).unwrap()
}

#[derive(Clone)]
struct Recorder {
    api: DescriptorPool,
    coordinator: Channel,
    /// Each call with its answer, in the order in which the coordinator got them.
    calls: Arc<Mutex<Vec<String>>>,
}

impl Recorder {
    /// The programs that the gate starts from now on call the proxy.
    fn before(gate: &mut Gate, api: &DescriptorPool) -> Self {
        let recorder = Self { api: api.clone(), coordinator: Raw::to(gate).0, calls: Arc::default() };
        gate.endpoints = format!("127.0.0.1:{}", free_port());
        let own = recorder.clone();
        let proxy = service_fn(move |request: http::Request<Body>| {
            let (own, path) = (own.clone(), request.uri().path().to_owned());
            // A call whose agent hangs up is recorded too.
            let pass_on = service_fn(move |request: Request<Vec<u8>>| {
                let passed = tokio::spawn(own.clone().pass_on(path.clone(), request.into_inner()));
                async { passed.await.unwrap().map(Response::new) }
            });
            async move { Ok::<_, Infallible>(Grpc::new(Verbatim).server_streaming(pass_on, request).await) }
        });
        tokio::spawn(Server::builder().serve(gate.endpoints.parse().unwrap(), proxy));
        recorder
    }

    async fn pass_on(self, path: String, request: Vec<u8>) -> Result<BoxStream<Vec<u8>>, Status> {
        let method = method_at(&self.api, &path);
        let mut request = DynamicMessage::decode(method.input(), &request[..]).unwrap();
        // A long poll would keep all other calls out, so it becomes a short pause.
        if request.take_field_by_name("wait").is_some_and(|wait| wait.as_message().unwrap().encoded_len() > 0) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let mut calls = self.calls.lock().await;
        let reply = send(self.coordinator, &path, &request).await;
        let first = reply.as_ref().map(|(first, _)| first.clone()).map_err(Status::clone);
        let call = format!("{path} {}\n{}\n", request.to_text_format(), Answer::of(&method, &first));
        let changes_nothing = ["QueryService", "ConditionService"].contains(&method.parent_service().name());
        if !(changes_nothing && calls.contains(&call)) {
            calls.push(call);
        }
        reply.map(|(first, rest)| Box::pin(stream::iter([Ok(first)]).chain(rest)) as BoxStream<_>)
    }

    async fn save(self, file: &Path) {
        fs::write(file, self.calls.lock().await.concat()).unwrap();
    }
}
