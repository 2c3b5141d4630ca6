//! `ddlgate tail` and whoever reads its output: a pipe, a socket or a file.

use std::{
    fs::{self, File},
    io::{Read, pipe},
    net::{TcpListener, TcpStream},
    os::{fd::OwnedFd, unix::net::UnixStream},
};

use ddlgate_tests::*;
use serde_json::Value;
use tempfile::NamedTempFile;

/// Tail, and the other end of its output.
fn start(tailed: &Tailed, tier: &str, flags: &str, kind: &str) -> (Process, File) {
    let (reader, writer): (OwnedFd, OwnedFd) = match kind {
        "pipe" => pipe().map(|(reader, writer)| (reader.into(), writer.into())).unwrap(),
        "unix" => UnixStream::pair().map(|(reader, writer)| (reader.into(), writer.into())).unwrap(),
        _ => {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let writer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            (listener.accept().unwrap().0.into(), writer.into())
        }
    };
    (Process::spawn_into(&mut tailed.tail(tier, flags), writer.into()), reader.into())
}

/// Takes a line and not a byte more, as a shell's `read` does.
fn next_line(reader: &mut File) -> Value {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while byte != *b"\n" {
        reader.read_exact(&mut byte).unwrap();
        line.extend(byte);
    }
    serde_json::from_slice(&line).unwrap()
}

fn position(line: &Value) -> u64 {
    line["position"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn the_tier_passes_only_what_the_reader_has_taken() {
    let tailed = Tailed::start(Log::MariaDb).await;
    tailed.run("CREATE TABLE t (a INT, b TEXT); INSERT INTO t VALUES (1, ''); INSERT INTO t VALUES (2, '')").await;

    // The reader leaves with a line unread.
    for kind in ["pipe", "unix"] {
        let (tail, mut reader) = start(&tailed, kind, "--until-caught-up", kind);
        while next_line(&mut reader)["type"] != "insert" {}
        reader.read_exact(&mut [0]).unwrap();
        assert!(tailed.checkpoint(kind).await < tailed.end().await);
        drop(reader);
        assert_contains(&tail.failure().await, &["its reader has closed it", "next run"]);
        assert_eq!(changes(&tailed.catch_up(kind, "").await).last().unwrap(), "insert t {a:2,b:}", "{kind}");
    }

    // It leaves while the source is quiet.
    let (tail, mut reader) = start(&tailed, "quiet", "", "pipe");
    while next_line(&mut reader)["data"]["a"] != 2 {}
    until("the tier to pass all", async || tailed.checkpoint("quiet").await == tailed.end().await).await;
    drop(reader);
    assert_contains(&tail.failure().await, &["its reader has closed it"]);

    let (mut tail, mut reader) = start(&tailed, "tcp", "--until-caught-up", "tcp");
    while next_line(&mut reader)["data"]["a"] != 2 {}
    assert!(tail.exit_status().await.success() && tail.log().is_empty(), "{}", tail.log());

    // A slow reader lets the tier advance within a backlog, though never beyond what it has read.
    let began = tailed.end().await;
    tailed.run(&"INSERT INTO t VALUES (3, REPEAT('x', 1000));".repeat(600)).await;
    let (tail, mut reader) = start(&tailed, "quiet", "", "pipe");
    let mut read = 0;
    until("the tier to advance", async || {
        read = (0..3).map(|_| position(&next_line(&mut reader))).max().unwrap();
        tailed.checkpoint("quiet").await > began
    })
    .await;
    assert!(tailed.checkpoint("quiet").await <= read && read < tailed.end().await);

    // One that reads no more cannot keep tail from ending, and is left with whole lines.
    tail.ask_to_stop();
    assert_contains(&tail.failure().await, &["has waited 5 s for its reader"]);
    assert!(tailed.checkpoint("quiet").await <= read);
    let mut rest = String::new();
    reader.read_to_string(&mut rest).unwrap();
    assert!(rest.ends_with("\"commit\":true}\n"), "{rest:.200}");

    // A line that a kill has cut short is not joined to the next run's first.
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, r#"{"database":"d","ta"#).unwrap();
    let appended = File::options().append(true).open(&file).unwrap();
    let mut tail = Process::spawn_into(&mut tailed.tail("quiet", "--until-caught-up --watermarks"), appended);
    assert!(tail.exit_status().await.success());
    let text = fs::read_to_string(&file).unwrap();
    let lines: Vec<Value> = text.lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(text.starts_with("{\"database\":\"d\",\"ta\n") && position(&lines[0]) <= read + 10);

    let mut watermark = 0;
    for line in &lines {
        assert!(position(line) > watermark, "{line} follows the watermark {watermark}");
        watermark = if line["type"] == "watermark" { position(line) } else { watermark };
    }
    assert!(watermark + 1 >= tailed.end().await);
}
