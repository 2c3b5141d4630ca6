//! The directory in a real S3 server on loopback. The endpoint and the credentials are always given.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use ddlgate_tests::{changefeed::*, *};
use tempfile::TempDir;

use crate::changefeed::skip_empty_files;

const SECRET: &str = "s3cret+key";

struct SeaweedFs {
    _process: Process,
    _folder: TempDir,
    filer_port: u16,
    s3_port: u16,
}

impl SeaweedFs {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let credentials = serde_json::json!([{"accessKey": "reader", "secretKey": SECRET}]);
        let users = serde_json::json!({"identities": [{"name": "reader", "credentials": credentials, "actions": ["Read", "List"]}]});
        fs::write(folder.path().join("users.json"), users.to_string()).unwrap();
        let mut command = Command::new(tool("weed"));
        command.current_dir(folder.path()).args(
            "server -dir=. -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=16 -volume.max=30 \
             -volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3 -s3.config=users.json -s3.port.iceberg=0 \
             -s3.localSocket=s3.sock"
                .split(' '),
        );
        let [_, _, filer_port, s3_port] = ["master", "volume", "filer", "s3"].map(|part| {
            let port = free_port();
            command.args([format!("-{part}.port={port}"), format!("-{part}.port.grpc={}", free_port())]);
            port
        });
        let server = Self { _process: Process::spawn(&mut command), _folder: folder, filer_port, s3_port };
        let is_up = async || TcpStream::connect(("127.0.0.1", s3_port)).is_ok() && server.try_put("first", b"1");
        until("SeaweedFS to start", is_up).await;
        server
    }

    /// Through the filer, which needs no signature.
    fn try_put(&self, path: &str, bytes: &[u8]) -> bool {
        let Ok(mut stream) = TcpStream::connect(("127.0.0.1", self.filer_port)) else { return false };
        let path: String =
            path.bytes().map(|byte| if byte == b'/' { "/".into() } else { format!("%{byte:02X}") }).collect();
        let head = format!("PUT /buckets/logs/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", bytes.len());
        let mut answer = String::new();
        let sent =
            stream.write_all(&[head.as_bytes(), bytes].concat()).and_then(|()| stream.read_to_string(&mut answer));
        sent.is_ok() && answer.starts_with("HTTP/1.0 201")
    }

    fn take(&self, prefix: &str, step: &Step) {
        let (path, bytes) = match step {
            Step::Write { path, bytes } => (path.as_str(), bytes.clone()),
            Step::Checkpoint(ts) => ("metadata", format!("{{\"checkpoint-ts\":{ts}}}").into()),
        };
        assert!(self.try_put(&format!("{prefix}/{path}"), &bytes), "cannot write {path}");
    }

    /// The feed is named after the prefix.
    fn agent(&self, gate: &Gate, target: &MariaDb, prefix: &str, secret: &str) -> Command {
        let endpoint = format!("http://127.0.0.1:{}", self.s3_port);
        let source = format!("s3://logs/{prefix}?endpoint={endpoint}&access-key=reader&secret-access-key={secret}");
        let mut agent = gate.cli(&format!("agent storage --feed {prefix} --tier lake --source {source} --poll-ms 100"));
        // Nothing in the environment may send it elsewhere.
        agent.env_clear().env("DDLGATE_ENDPOINT", &gate.address).args(["--target", &target.url("root")]);
        agent.args(["--time-zone", Options::default().time_zone]);
        agent
    }
}

async fn until_reached(gate: &Gate, feed: &str, checkpoint: u64) {
    let is_there = |status: ddlgate_client::proto::GetStatusResponse| {
        status.tiers.iter().any(|tier| tier.checkpoint + 1 == checkpoint)
    };
    until("the tier to catch up", async || gate.client.status(feed).await.is_ok_and(is_there)).await;
}

#[tokio::test]
async fn a_bucket_is_followed_as_it_grows() {
    let (gate, target, s3) = tokio::join!(Gate::start(), fast_server(), SeaweedFs::start());
    let options = Options {
        format: Format::Canal(Canal::default()),
        date_separator: DateSeparator::Day,
        spans: Some(2),
        ..Options::default()
    };
    let history = History::run(&target, 1, options).await;
    history.seed_target(&target).await;
    let steps = history.steps();
    let agent = Process::spawn(s3.agent(&gate, &target, "seeded", SECRET).args(skip_empty_files(&steps)));
    steps.iter().for_each(|step| s3.take("seeded", step));
    let Some(&Step::Checkpoint(last)) = steps.last() else { panic!("no checkpoint") };
    until_reached(&gate, "seeded", last).await;
    assert_eq!(history.differences(last, &target).await, [""; 0]);
    drop(agent);

    // More files than a page of a listing has, and then one more.
    const FILES: u64 = 1_005;
    let (shape, options) = (Shape::new("many", "t", [Column::key("id", "INT")]), Options::default());
    let schema = SchemaFile::new(&shape, 10, Action::ShapeOnly, "");
    target.run("CREATE DATABASE many; CREATE TABLE many.t (id INT PRIMARY KEY)").await;
    s3.take("many", &Step::Write { path: schema.path(), bytes: schema.bytes() });
    let write_as = |n: u64, name: &str| {
        let bytes = options.encode(&shape, &[(10 + n, Change::Insert(vec![Value::Integer(n.into())]))], 0);
        s3.take("many", &Step::Write { path: format!("many/t/10/{name}"), bytes });
    };
    let write = |n: u64| write_as(n, &format!("CDC{n:06}.csv"));
    (1..FILES).for_each(write);
    s3.take("many", &Step::Checkpoint(10 + FILES));
    let _agent = Process::spawn(&mut s3.agent(&gate, &target, "many", SECRET));
    until_reached(&gate, "many", 10 + FILES).await;
    write(FILES);
    s3.take("many", &Step::Checkpoint(11 + FILES));
    until_reached(&gate, "many", 11 + FILES).await;
    assert_eq!(target.value("SELECT COUNT(*) FROM many.t").await, FILES.to_string());

    // A wider number sorts before all the others.
    let wider = format!("CDC{:020}.csv", FILES + 1);
    write_as(FILES + 1, &wider);
    s3.take("many", &Step::Write { path: "many/t/10/meta/CDC.index".into(), bytes: format!("{wider}\n").into() });
    s3.take("many", &Step::Checkpoint(12 + FILES));
    until_reached(&gate, "many", 12 + FILES).await;
    assert_eq!(target.value("SELECT COUNT(*) FROM many.t").await, (FILES + 1).to_string());

    let mut stranger = s3.agent(&gate, &target, "other", "wr0ng");
    let log = Process::spawn(stranger.args(["--until-caught-up", "--give-up-after", "0"])).failure().await;
    assert!(log.contains("403") && !log.contains("wr0ng"), "{log}");
}
