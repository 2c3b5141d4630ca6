//! Logs with a long past, many tables, or the events of newer servers.

use ddlgate_client::Statement;
use ddlgate_tests::*;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
};

on_each_mariadb!(it_goes_on_after_a_domain_is_deleted_unless_it_needs_its_rows);

async fn it_goes_on_after_a_domain_is_deleted_unless_it_needs_its_rows(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    let tailed = Tailed { producer: gate.producer(&source, "--from earliest").await, source, gate };
    tailed.source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT)").await;
    tailed.catch_up("behind", "").await;
    let running = Process::spawn(&mut tailed.tail("running", ""));
    let many = "INSERT INTO t VALUES (1);".repeat(9);
    tailed.run(&format!("SET gtid_domain_id = 7; {many} FLUSH LOCAL BINARY LOGS")).await;
    tailed.run("INSERT INTO t VALUES (2)").await;
    tailed.catch_up("stopped", "").await;
    running.until_logged(r#"{"id":2}"#).await;
    tailed.gate.run(&format!("tier create numbered --feed {FEED} --initial-checkpoint {}", tailed.end().await));
    until("the old log to be purged", async || {
        tailed.run("PURGE BINARY LOGS TO 'bin.000002'").await;
        tailed.source.rows("SHOW BINARY LOGS").await.len() == 1
    })
    .await;
    tailed
        .run("FLUSH LOCAL BINARY LOGS DELETE_DOMAIN_ID = (7); ALTER TABLE t ADD n INT; INSERT INTO t VALUES (3, 3)")
        .await;

    running.until_logged(r#"{"id":3,"n":3}"#).await;
    for tier in ["stopped", "numbered"] {
        assert_eq!(changes(&tailed.catch_up(tier, "").await), ["insert t {id:3,n:3}"]);
    }
    let log = Process::spawn(&mut tailed.tail("behind", "--until-caught-up")).failure().await;
    assert!(log.contains("7-1-9") && changes(&log).is_empty(), "{log}");
}

#[tokio::test]
async fn it_resumes_in_a_gtid_set_of_700_servers() {
    let (source, gate) = (Log::MySql.server().await, Gate::start().await);
    let former: Vec<_> = (0..700).map(|n| format!("{n:08x}-71ca-11e1-9e33-c80aa9429562:1-9")).collect();
    source
        .run(&format!("SET GLOBAL gtid_purged = '+{}'; CREATE DATABASE d; CREATE TABLE d.t (id INT)", former.join(",")))
        .await;
    let tailed = Tailed { producer: gate.producer(&source, "").await, source, gate };
    for id in [1, 2] {
        tailed.run(&format!("INSERT INTO t VALUES ({id})")).await;
        assert_eq!(changes(&tailed.catch_up("x", "").await), [format!("insert t {{id:{id}}}")]);
    }
}

#[tokio::test]
async fn a_schema_is_asked_for_again_only_after_its_own_ddl_or_an_import() {
    let tailed = Tailed::start_at(Gate::start_with(&["--log", "debug"]).await, Log::MariaDb).await;
    let calls = || {
        tailed
            .gate
            .server
            .log()
            .lines()
            .filter(|line| line.contains("started processing") && line.contains("/GetSchema"))
            .count()
    };
    tailed.run("CREATE TABLE t (a INT); CREATE TABLE other (a INT)").await;
    let tail = Process::spawn(&mut tailed.tail("x", ""));
    let insert = async |before: &str, value: u32, line: &str| {
        tailed.run(&format!("{before}; INSERT INTO t VALUES ({value})")).await;
        tail.until_logged(line).await;
    };
    insert("DO 0", 1, r#"{"a":1}"#).await;
    let first = calls();
    for value in 2..12 {
        insert("FLUSH LOCAL TABLES; DO 0", value, &format!(r#"{{"a":{value}}}"#)).await;
    }
    assert!(calls() - first < 3, "{} more calls", calls() - first);
    insert("TRUNCATE other; ALTER TABLE t CHANGE a b INT", 20, r#"{"b":20}"#).await;

    let renamed = [Statement::new("CREATE TABLE d.t (c INT)")];
    tailed.gate.client.repair(FEED, "a test").set_schema(tailed.end().await + 10, &renamed).await.unwrap();
    tailed.run("INSERT INTO other VALUES (1); INSERT INTO t VALUES (21)").await;
    let mut tail = tail;
    until("tail to see the import", async || !tail.is_running() || tail.log().contains(":21}")).await;
    assert!(!tail.log().contains(r#"{"b":21}"#));
}

/// MariaDB 12.3 is not among the suite's servers, so a proxy cuts up the rows events as its manual describes.
#[tokio::test]
async fn a_rows_event_in_pieces_is_joined_and_an_ignorable_event_is_passed() {
    let (source, gate) = (MariaDb::new(&["--binlog-checksum=NONE"]).await, Gate::start().await);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, port) = (format!("mysql://producer@{}", listener.local_addr().unwrap()), source.port);
    tokio::spawn(async move {
        loop {
            let (client, _) = listener.accept().await.unwrap();
            client.set_nodelay(true).unwrap();
            let (mut from_client, to_client) = client.into_split();
            let (from_server, mut to_server) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            tokio::spawn(async move { io::copy(&mut from_client, &mut to_server).await });
            tokio::spawn(carry_in_pieces(from_server, to_client));
        }
    });
    let spawn = |words: &str| {
        Process::spawn(gate.cli(&format!("{words} --feed {FEED} --source {url}")).env("DDLGATE_PASSWORD", PASSWORD))
    };
    let producer = spawn("agent binlog --from earliest");
    producer.until_logged("reading the binary log").await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (s TEXT); INSERT INTO d.t VALUES (REPEAT('x', 99)), ('y')").await;
    let printed = spawn("tail --tier x --until-caught-up").success().await;
    assert_eq!(changes(&printed), [format!("insert t {{s:{}}}", "x".repeat(99)), "insert t {s:y}".into()]);
}

async fn carry_in_pieces(mut server: tcp::OwnedReadHalf, mut client: tcp::OwnedWriteHalf) -> io::Result<()> {
    const WRITE_ROWS: u8 = 23;
    let mut added = 0_u8;
    loop {
        let [length @ .., sequence] = server.read_u32_le().await?.to_le_bytes();
        let mut packet = vec![0; u32::from_le_bytes([length[0], length[1], length[2], 0]) as usize];
        server.read_exact(&mut packet).await?;
        let is_rows =
            packet.len() > 20 && packet[5] == WRITE_ROWS && packet[10..14] == (packet.len() as u32 - 1).to_le_bytes();
        let packets = if is_rows { in_pieces(&packet[1..]) } else { vec![packet] };
        for (index, packet) in packets.iter().enumerate() {
            added = added.wrapping_add((index > 0).into());
            let head = [&packet.len().to_le_bytes()[..3], &[sequence.wrapping_add(added)]].concat();
            client.write_all(&[&head[..], packet].concat()).await?;
        }
    }
}

fn in_pieces(event: &[u8]) -> Vec<Vec<u8>> {
    let packet = |kind: u8, flags: u8, body: &[u8]| {
        let size = (19 + body.len() as u32).to_le_bytes();
        [&[0], &event[..4], &[kind], &event[5..9], &size, &event[13..17], &[flags, 0], body].concat()
    };
    let total = (event.chunks(50).len() as u32).to_le_bytes();
    let pieces = event.chunks(50).zip(1_u32..).map(|(piece, number)| {
        let flags = if number == 1 { [&[1][..], &(event.len() as u64).to_le_bytes()].concat() } else { vec![0] };
        packet(172, 0, &[&total[..], &number.to_le_bytes(), &flags, piece].concat())
    });
    pieces.chain([packet(200, 0x80, b"new")]).collect()
}
