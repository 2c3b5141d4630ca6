//! `ddlgate agent apply --format canal-json` on a real broker. A stand-in writes what TiCDC would, since none runs here.

mod cases;

use std::{env, time::Duration};

use ddlgate_tests::{changefeed::*, *};
use fastrand::Rng;
use futures_util::future::join_all;

/// They run side by side, since a process that was killed is replaced only after some seconds.
const LANES: u64 = 4;
const KILLS: usize = 3;

fn agent(gate: &Gate, (feed, tier): (&str, &str), source: &str, target: &MariaDb, flags: &str) -> Process {
    let ends = format!("--source {source} --format canal-json --target {}", target.url("root"));
    Process::spawn(&mut gate.cli(&format!("agent apply --feed {feed} --tier {tier} {ends} {flags}")))
}

/// The last commit-ts of which a target has every row and every DDL, by its own progress.
async fn position(target: &MariaDb, feed: &str) -> u64 {
    let own = format!("ddlgate.positions p JOIN ddlgate.tiers t ON t.id = p.tier WHERE feed = '{feed}'");
    let sql = format!("SELECT position - (position > 0 AND ddls < {}) FROM {own}", u32::MAX);
    target.try_rows(&sql).await.ok().and_then(|rows| rows.first()?.get(0)).unwrap_or(0)
}

/// Two processes share the tier. The one that works is killed in the midst of each of several bursts of records.
///
/// In two seeds of four they lack the time zone until the last burst is over. Every table with a TIMESTAMP is then held, with
/// all that its DDLs join to it, and has to catch up.
async fn run_seed(broker: &Broker, gate: &Gate, server: &MariaDb, seed: u64) -> Vec<String> {
    let options = Options { by_table_id: false, ..Options::draw(4 * seed + 1) };
    let history = History::run(server, seed, options).await;
    history.seed_target(server).await;
    let (name, mut rng) = (format!("seed{seed}x"), Rng::with_seed(seed));
    let (source, zone) = (broker.url(&format!("{name}*")), format!("--time-zone {}", history.options.time_zone));
    let (start_with, has_holds) = (|flags| agent(gate, (&name, "copy"), &source, server, flags), seed % 4 >= 2);
    let start = || start_with(if has_holds { "" } else { &zone });
    let (records, mut agents) = (history.records(&name), [start(), start()]);
    let (size, mut differences, mut holds) = (records.len().div_ceil(KILLS), Vec::new(), 0);
    for (number, burst) in records.chunks(size).enumerate() {
        let (first, rest) = burst.split_at(rng.usize(..burst.len()));
        send(broker, first).await;
        // The target gets exactly as far as the highest watermark, though later records have come.
        let watermark = highest_watermark(&records[..number * size + first.len()]);
        until(&format!("seed {seed} to reach {watermark}"), async || position(server, &name).await + 1 >= watermark)
            .await;
        if !has_holds {
            differences.extend(history.differences(watermark, server).await);
        }
        send(broker, rest).await;
        tokio::time::sleep(Duration::from_millis(rng.u64(..600))).await;
        for agent in &mut agents {
            assert!(agent.is_running(), "seed {seed}: a process has ended");
            holds += agent.log().matches(" is held after").count();
            if agent.log().contains("working for the tier") {
                *agent = start();
            }
        }
    }
    assert!(has_holds || holds == 0, "seed {seed}: a table was held");
    if has_holds {
        agents = [start_with(&zone), start_with(&zone)];
    }
    until(&format!("the target of seed {seed} to have everything"), async || {
        assert!(agents.iter_mut().all(Process::is_running), "seed {seed}: a process has ended");
        let tiers = gate.client.status(&name).await.unwrap().tiers;
        position(server, &name).await == history.end() - 1 && tiers[0].checkpoint == history.end() - 1
    })
    .await;
    let ddls = gate.client.ddls(&name, 0).await.unwrap();
    let commit_ts = |file: &SchemaFile| ddls.iter().any(|ddl| ddl.position == file.version);
    assert!(history.schema_files().all(commit_ts), "seed {seed}: the feed lacks a DDL");
    differences.extend(history.differences(history.end(), server).await);
    eprintln!("seed {seed} is done, with {} records and {holds} reports of holds", records.len());
    differences.into_iter().map(|line| format!("seed {seed}: {line}")).collect()
}

/// As TiCDC does, it sends a watermark only once the broker has all that came before.
async fn send(broker: &Broker, records: &[Sent]) {
    let is_watermark = |record: &Sent| record.value.contains("TIDB_WATERMARK");
    for run in records.chunk_by(|one, next| is_watermark(one) == is_watermark(next)) {
        broker.send_all(run.iter().map(|it| (&*it.topic, it.partition, None, Some(&*it.value)))).await;
    }
}

fn highest_watermark(records: &[Sent]) -> u64 {
    let messages = records.iter().map(|record| serde_json::from_str::<serde_json::Value>(&record.value).unwrap());
    messages.filter_map(|message| message["_tidb"]["watermarkTs"].as_u64()).max().unwrap_or(0)
}

/// `CANAL_FIRST_SEED` and `CANAL_SEEDS` choose others.
#[tokio::test]
async fn seeded_topics_end_equal_to_the_upstream_despite_kills() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (number("CANAL_FIRST_SEED", 0), number("CANAL_SEEDS", LANES));
    let (broker, gate) = tokio::join!(Broker::start(), Gate::start());
    let lane = async |lane| {
        let (server, mut differences) = (fast_server().await, Vec::new());
        for seed in (first + lane..first + count).step_by(LANES as usize) {
            differences.extend(run_seed(&broker, &gate, &server, seed).await);
        }
        differences
    };
    let differences = join_all((0..LANES.min(count)).map(lane)).await.concat();
    assert!(differences.is_empty(), "{differences:#?}");
}
