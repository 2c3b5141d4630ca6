//! The ddlgate coordinator: the gRPC edge, the commit loop and the sled store around `ddlgate-core`.

mod access;
mod admission;
mod clock;
mod commit;
mod config;
mod coordinator;
mod grpc;
mod locks;
mod metrics;
mod monitor;
mod restore;
mod store;
mod tools;
mod waiters;
mod watch;
mod web;

use std::{error::Error, io::IsTerminal, process::ExitCode, sync::Arc};

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{
    access::Access,
    admission::Admission,
    commit::CommitLog,
    config::{Config, LogFormat},
    coordinator::{Coordinator, FeedCopies},
    store::Store,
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

#[tokio::main]
async fn run(config: &Config) -> Result<(), Box<dyn Error>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let access = Access::start(&config.access)?;
    let directory = &config.data_dir;
    let in_directory = |problem: store::Error| format!("the data directory {directory:?} {problem}");

    // sled answers some kinds of damage with a panic.
    exit_on_panic(in_directory(store::Error::Unreadable));
    let store = Store::open(directory).map_err(in_directory)?;
    let feeds = store.records.read(FeedCopies::load).and_then(FeedCopies::into_feeds).map_err(in_directory)?;
    exit_on_panic("stopping after an internal error; what was acknowledged is on disk, so start again".into());

    let listener = access.listen("--listen", &config.listen).await?;
    let http_listener = match &config.http_listen {
        Some(address) => Some(access.listen("--http-listen", address).await?),
        None => None,
    };
    tracing::info!(address = %listener.local_addr()?, data_dir = ?directory, feeds = feeds.len(), "listening");

    let (log, writer) = CommitLog::start(store)?;
    let admission = Admission::new(config.max_calls, config.max_waits, config.max_watches);
    let coordinator = Arc::new(Coordinator::new(feeds, log, admission, config.quota.as_u64(), http_listener.is_some()));
    tokio::spawn(coordinator.clone().keep_compacting(config.retention.0));
    let metrics =
        http_listener.map(|listener| web::start(listener, coordinator.clone(), access.clone())).transpose()?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    };
    let served = grpc::serve(listener, access, coordinator, metrics, config, stop).await;
    writer.finish();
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

/// A panic may leave a feed half changed in memory, and no answer may come from such a state.
fn exit_on_panic(message: String) {
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!(cause = %panic, "{message}");
        std::process::exit(1);
    }));
}
