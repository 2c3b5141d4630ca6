//! The ddlgate coordinator: the gRPC edge, the commit loop and the sled store around `ddlgate-core`.
//!
//! A call comes in through `grpc`, where `access` and `admission` may refuse it. `coordinator` runs it as a command on
//! its feed, and replies once `commit` has made the changes durable in `store`, or on a majority of the `cluster`.
//! `monitor`, `metrics` and `web` only show what happens. `docs/architecture.md` has the whole design.

mod access;
mod admission;
mod clock;
mod cluster;
mod commit;
mod config;
mod coordinator;
mod grpc;
mod host;
mod latency;
mod memory;
mod metrics;
mod monitor;
mod panics;
mod refusal;
mod restore;
mod status_snapshot;
mod store;
mod tools;
mod waiters;
mod watchers;
mod web;

use std::{error::Error, io::IsTerminal, process::ExitCode};

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{
    access::Access,
    config::{Config, LogFormat},
    host::Host,
    panics::exit_on_panic,
};

/// A call makes many small allocations on one thread and frees them on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let config = Config::parse();
    start_logging(&config);
    let result = match &config.tool {
        Some(tool) => tool.run(&config),
        None => run(&config),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(config: &Config) -> Result<(), Box<dyn Error>> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().max_blocking_threads(memory::LIMIT.extra_threads()).build()?.block_on(serve(config))
}

async fn serve(config: &Config) -> Result<(), Box<dyn Error>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Each connection takes a file, and many systems allow only 1,024 until more are asked for.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let access = Access::start(&config.access)?;

    // sled answers some kinds of damage with a panic.
    exit_on_panic(store::Error::Damaged("sled gave up on it".into()).of(&config.data_dir));
    let (host, writer) = Host::open(config).await?;
    exit_on_panic("stopping after an internal error; what was acknowledged is on disk, so start again".into());

    let listener = access.listen("--listen", &config.listen).await?;
    let http_listener = match &config.http_listen {
        Some(address) => Some(access.listen("--http-listen", address).await?),
        None => None,
    };
    tracing::info!(address = %listener.local_addr()?, data_dir = ?config.data_dir, "listening");

    let metrics = http_listener.map(|listener| web::start(listener, host.clone(), access.clone())).transpose()?;
    let take_part = async {
        let Some(node) = host.node() else { return std::future::pending().await };
        let Err(why) = tokio::spawn(node.run(grpc::feed_routes)).await?;
        Err(why.into())
    };
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    };
    let served = tokio::select! {
        served = grpc::serve(listener, access, &host, metrics, config, stop) => served,
        failed = take_part => failed,
    };
    if let Some(node) = host.node() {
        node.close().await;
    }
    writer.finish();
    // Freeing a large state record by record would take seconds.
    std::mem::forget(host);
    tracing::info!("stopped");
    served
}

fn start_logging(config: &Config) {
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(&config.log)).with_writer(std::io::stderr);
    // It would panic over a line that it cannot write, as on a full disk.
    let logs = logs.log_internal_errors(false);
    match config.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
