//! The coordinator beside etcd and a bare echo, through one client. `tests/bench` runs it.

mod calls;
mod cluster;
mod echo;
mod etcd;
mod feed;
mod measure;
mod size;

use std::{env, process::ExitCode};

use serde_json::{Map, Value};

/// The server's, so that the echo is a fair ceiling.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By name. Higher is better for ddlgate.
type Ratios = Vec<(&'static str, f64)>;

fn main() -> ExitCode {
    let mut parts: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [first, address] = &parts[..]
        && first == echo::VERB
    {
        echo::serve(address);
        return ExitCode::SUCCESS;
    }
    let wants_json = parts.extract_if(.., |word| word == "--json").count() > 0;
    let known = [&["calls", "cluster", "size"][..], &calls::RATIOS].concat();
    if let Some(unknown) = parts.iter().find(|part| !known.contains(&part.as_str())) {
        eprintln!("error: {unknown:?} is not known; usage: tests/bench [--json] [{}]", known.join("] ["));
        return ExitCode::from(2);
    }
    if parts.is_empty() {
        parts = vec!["calls".into(), "cluster".into()];
    }

    // One thread, which leaves the other cores to the server.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut ratios = Ratios::new();
    for part in parts {
        ratios.extend(match part.as_str() {
            "calls" => runtime.block_on(calls::compare(&calls::RATIOS)),
            "cluster" => runtime.block_on(cluster::compare()),
            "size" => runtime.block_on(size::compare()),
            ratio => runtime.block_on(calls::compare(&[ratio])),
        });
    }
    println!("\nRatios; higher is better for ddlgate");
    ratios.iter().for_each(|(name, ratio)| println!("{name:<24}{ratio:>6.2}"));
    if wants_json {
        let rounded = |(name, ratio): (&str, f64)| (name.to_owned(), Value::from((ratio * 1e3).round() / 1e3));
        println!("{}", Value::from(Map::from_iter(ratios.into_iter().map(rounded))));
    }
    ExitCode::SUCCESS
}
