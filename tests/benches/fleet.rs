//! What one `ddlgate run` costs with 50 feeds and 150 guards, while their source is idle and while it is not.
//!
//! All feeds have the same primary, with three direct replicas. Each producer and guard has connections of its own, so the
//! process does the work of 200 servers, which one machine could not run.

use std::{env, fs, time::Duration};

use ddlgate_tests::*;
use tokio::time::{Instant, sleep};

const FEEDS: usize = 50;
const REPLICAS: usize = 3;
/// The guards slow down once the source has been idle for 10 s.
const SETTLES_WITHIN: Duration = Duration::from_secs(25);

#[tokio::main]
async fn main() {
    let time = Duration::from_secs(env::var("DDLGATE_BENCH_SECONDS").map_or(60, |text| text.parse().unwrap()));
    let (chain, gate) = (Chain::start_with(REPLICAS, &["--max-connections=500"]).await, Gate::start().await);
    for replica in &chain.replicas[1..] {
        replica.run("STOP SLAVE").await;
        replica.replicate_from(&chain.primary).await;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let feed = |n| format!("[feed.f{n}]\nsource = '{}'\nallow-host = '127.0.0.1'\n", chain.primary.url("root"));
    fs::write(&file, (0..FEEDS).map(feed).collect::<String>()).unwrap();
    let run = Process::spawn(gate.cli("run --config").arg(file.path()));
    until("every guard", async || {
        sleep(Duration::from_secs(1)).await;
        run.log().matches("guarding the replica").count() >= FEEDS * REPLICAS
    })
    .await;
    sleep(SETTLES_WITHIN).await;

    println!("{FEEDS} feeds and {} guards, for {} s each:", FEEDS * REPLICAS, time.as_secs());
    measure("idle", &run, &gate, &chain, sleep(time)).await;
    let write = async {
        for n in 0..time.as_secs() {
            chain.primary.run(&format!("INSERT INTO d.u VALUES ({n})")).await;
            sleep(Duration::from_secs(1)).await;
        }
    };
    measure("a write a second", &run, &gate, &chain, write).await;
    assert!(!run.log().contains("ERROR"), "{}", run.log());
}

async fn measure(what: &str, run: &Process, gate: &Gate, chain: &Chain, load: impl Future<Output = ()>) {
    let sample = async || {
        let mut queries = 0.0;
        for server in chain.replicas.iter().chain([&chain.primary]) {
            let sql = "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'QUESTIONS'";
            queries += server.value(sql).await.parse::<f64>().unwrap();
        }
        [cpu_time(&[run.id()]).as_secs_f64(), cpu_time(&[gate.server.id()]).as_secs_f64(), queries]
    };
    let (before, began) = (sample().await, Instant::now());
    load.await;
    let (after, seconds) = (sample().await, began.elapsed().as_secs_f64());
    let [own, coordinator, queries] = [0, 1, 2].map(|n| (after[n] - before[n]) / seconds);
    println!(
        "{what}: {:.1}% of a core, peak {:.0} MiB, {queries:.0} queries a second; the coordinator {:.1}% of a core",
        100.0 * own,
        run.peak_mib(),
        100.0 * coordinator
    );
}
