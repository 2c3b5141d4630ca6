//! Each feature beside its fastest peer, in one run. `tests/bench` runs it, and docs/performance.md has the method.

mod apply;
mod contest;
mod coordinator;
mod copy;
mod judge;
mod latency;
mod producer;
mod publish;
mod servers;
mod storage;
mod tail;
mod topics;
mod workload;
mod works;

use std::{env, process::ExitCode};

use serde_json::{Map, Value};

use self::{coordinator::echo, works::WORKS};

/// The server's, so that the echo is a fair ceiling.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What runs if nothing is named.
const PARTS: [&str; 10] =
    ["calls", "cluster", "tail", "line", "producer", "apply", "copy", "topics", "publish", "storage"];

fn main() -> ExitCode {
    let mut words: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [first, address] = &words[..]
        && first == echo::VERB
    {
        echo::serve(address);
        return ExitCode::SUCCESS;
    }
    let wants_json = words.extract_if(.., |word| word == "--json").count() > 0;
    let known = [&PARTS[..], &["size"], &coordinator::CALLS, &WORKS.map(|work| work.name)].concat();
    if let Some(unknown) = words.iter().find(|word| !known.contains(&word.as_str())) {
        eprintln!("error: {unknown:?} is not known; give --json, and any of these: {}", known.join(" "));
        return ExitCode::from(2);
    }
    if words.is_empty() {
        words = PARTS.map(String::from).into();
    }

    // One thread, which leaves the other cores to the servers.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let ratios = Vec::from_iter(words.iter().flat_map(|word| runtime.block_on(measure(word))));
    println!("\nRatios; higher is better for ddlgate");
    ratios.iter().for_each(|(name, ratio)| println!("{name:<36}{ratio:>6.2}"));
    if wants_json {
        let rounded = |(name, ratio): (String, f64)| (name, Value::from((ratio * 1e3).round() / 1e3));
        println!("{}", Value::from(Map::from_iter(ratios.into_iter().map(rounded))));
    }
    ExitCode::SUCCESS
}

/// Runs a part or a single work, and gives its ratios by name.
async fn measure(word: &str) -> Vec<(String, f64)> {
    let named = |ratios: coordinator::Ratios| ratios.into_iter().map(|(name, ratio)| (name.into(), ratio)).collect();
    match word {
        "calls" => named(coordinator::calls(&coordinator::CALLS).await),
        "cluster" => named(coordinator::cluster().await),
        "size" => named(coordinator::size().await),
        "line" => latency::compare().await,
        call if coordinator::CALLS.contains(&call) => named(coordinator::calls(&[call]).await),
        _ => {
            let mut ratios = Vec::new();
            for work in WORKS.iter().filter(|work| work.name == word || work.name.split('_').next() == Some(word)) {
                ratios.extend(work.compare().await);
            }
            ratios
        }
    }
}
