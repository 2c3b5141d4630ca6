//! `ddlgate tail` as a process: where it begins, how it ends, and what it outlives.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    process::Stdio,
};

use ddlgate_tests::*;

on_every_log!(
    it_outlives_the_others_and_repeats_nothing_after_a_clean_stop,
    a_huge_transaction_takes_little_memory_and_no_end_of_the_process_loses_its_rows,
    a_new_tier_begins_with_the_feed_and_a_source_that_lacks_its_place_is_named,
);

async fn it_outlives_the_others_and_repeats_nothing_after_a_clean_stop(log: Log) {
    let mut tailed = Tailed::start(log).await;
    let mut tail = Process::spawn(&mut tailed.tail("x", ""));
    tailed.run("CREATE TABLE t (a INT); ALTER TABLE t ADD b INT; ALTER TABLE t DROP b").await;
    let (end, in_its_own_form) = (tailed.end().await, tailed.source.end_of_log().await);
    until("DDLs alone to move the checkpoint", async || tailed.checkpoint("x").await == end).await;

    tailed.gate.server.kill();
    tailed.run("INSERT INTO t VALUES (1)").await;
    tailed.gate.restart().await;
    tailed.source.shut_down().await;
    tailed.source.start().await;
    tailed.run("INSERT INTO t VALUES (2)").await;
    tail.until_logged(r#"{"a":2}"#).await;

    // Without the producer a row's schema is not final.
    tailed.producer.kill();
    tailed.run("ALTER TABLE t CHANGE a c INT; INSERT INTO t VALUES (3)").await;
    tail.ask_to_stop();
    assert!(tail.exit_status().await.success());
    assert_eq!(changes(&tail.log()), ["insert t {a:1}", "insert t {a:2}"]);

    let replaced = Process::spawn(&mut tailed.tail("x", "--log info"));
    replaced.until_logged("reading the binary log").await;
    let successor = Process::spawn(&mut tailed.tail("x", "--log info"));
    successor.until_logged("reading the binary log").await;
    let log = replaced.failure().await;
    assert!(log.contains("FENCED") && changes(&log).is_empty(), "{log}");
    tailed.producer = tailed.gate.producer(&tailed.source, "").await;
    successor.until_logged(r#"{"c":3}"#).await;
    assert_eq!(changes(&successor.log()), ["insert t {c:3}"]);

    tailed.gate.run(&format!("feed rewind --feed {FEED} --reason lost --to {in_its_own_form}"));
    let held = [&format!("rewound to {end}"), "tier reset"];
    assert_contains(&successor.failure().await, &held);
    assert_contains(&Process::spawn(&mut tailed.tail("x", "")).failure().await, &held);
}

async fn a_huge_transaction_takes_little_memory_and_no_end_of_the_process_loses_its_rows(log: Log) {
    const ROWS: usize = 2_000;
    let tailed = Tailed::start(log).await;
    tailed.run("CREATE TABLE t (a INT, b LONGTEXT) ENGINE=MyISAM; INSERT INTO t VALUES (0, '')").await;
    let start = |flags: &str| {
        let mut tail = tailed.tail("x", flags).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
        (lines.next().unwrap(), lines, tail)
    };

    tailed.catch_up("x", "").await;

    let rows: Vec<_> = (1..=ROWS).map(|a| format!("({a}, REPEAT('x', 50000))")).collect();
    tailed.run(&format!("INSERT INTO t VALUES {}", rows.join(","))).await;
    let (first, lines, tail) = start("");
    drop(lines);
    let ended = tail.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(1), "{ended:?}");

    let (again, _lines, mut tail) = start("");
    tail.kill().unwrap();
    tail.wait().unwrap();
    assert!(first == again && first.contains(r#"{"a":1,"#));

    // A stop in the midst of it waits for its end.
    let (_, mut lines, mut tail) = start("");
    assert_eq!(lines.by_ref().take(ROWS - 20).filter(|line| !line.ends_with("true}")).count(), ROWS - 20);
    let status = fs::read_to_string(format!("/proc/{}/status", tail.id())).unwrap();
    let kib = |name| status.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap();
    // The program's own file does not count.
    let peak_kib = kib("VmHWM:") - kib("RssFile:");
    assert!(peak_kib < ROWS * 50 / 3, "{peak_kib} KiB");
    signal(tail.id(), "TERM");
    assert!(lines.last().unwrap().ends_with(&format!(r#""xoffset":{},"commit":true}}"#, ROWS - 1)));
    let mut log = String::new();
    tail.stderr.take().unwrap().read_to_string(&mut log).unwrap();
    assert!(tail.wait().unwrap().success(), "{log}");
    assert_eq!(tailed.catch_up("x", "").await, "");
}

fn signal(process: u32, name: &str) {
    let mut kill = std::process::Command::new("sh");
    assert!(kill.args(["-c", "kill -s $0 $1", name, &process.to_string()]).status().unwrap().success());
}

async fn a_new_tier_begins_with_the_feed_and_a_source_that_lacks_its_place_is_named(log: Log) {
    let (source, gate) = (log.server().await, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE TABLE d.gone (a INT); INSERT INTO d.gone VALUES (1); DROP DATABASE d").await;
    let empty = Tailed { producer: gate.producer(&source, "--from now").await, source, gate };
    assert_eq!(empty.catch_up("x", "").await, "");

    let (source, gate) = (empty.source, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE TABLE d.old (a INT); INSERT INTO d.old VALUES (1)").await;
    let tailed = Tailed { producer: gate.producer(&source, "--from now").await, source, gate };
    assert_eq!(tailed.catch_up("x", "").await, "");
    let beginning = tailed.end().await;
    tailed.run("CREATE TABLE t (a INT); INSERT INTO old VALUES (2)").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert old {a:2}"]);

    // This tier is older than the producer's choice of a beginning.
    let gate = Gate::start().await;
    gate.run(&format!("feed create {FEED} --dialect {}", log.either("mariadb", "mysql")));
    let mut early = tailed.tail("x", "--until-caught-up");
    let mut early = Process::spawn(early.env("DDLGATE_ENDPOINT", &gate.address));
    until("the tier to be created", async || !gate.status().await.tiers.is_empty()).await;
    let producer = gate.producer(&tailed.source, "--from now").await;
    assert!(early.exit_status().await.success() && changes(&early.log()).is_empty());
    assert_eq!(gate.status().await.tiers[0].checkpoint, tailed.end().await);
    drop((producer, gate));

    tailed.run("FLUSH LOCAL BINARY LOGS; INSERT INTO t VALUES (3)").await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:3}"]);
    tailed.run("INSERT INTO t VALUES (4)").await;
    tailed.end().await;
    until("the first file to go", async || {
        tailed.run("PURGE BINARY LOGS TO 'bin.000002'").await;
        tailed.source.rows("SHOW BINARY LOGS").await.len() == 1
    })
    .await;
    assert_eq!(changes(&tailed.catch_up("x", "").await), ["insert t {a:4}"]);
    let failure = async |tier| Process::spawn(&mut tailed.tail(tier, "--until-caught-up")).failure().await;
    assert_contains(&failure("y").await, &[&format!("stands at {beginning}"), "purged"]);

    tailed.gate.run(&format!("tier create guarded --feed {FEED} --mode replica"));
    assert_contains(&failure("guarded").await, &["a tier of its own"]);
    let other = log.server().await;
    assert_contains(
        &Process::spawn(&mut tailed.tail_of(&other, "x", "")).failure().await,
        &["where the tier stands", "--source"],
    );
}
