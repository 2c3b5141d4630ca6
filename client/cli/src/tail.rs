//! `ddlgate tail`: flags, logs and signals around the consumer that prints rows.

use std::{
    io::{IsTerminal, stderr, stdout},
    os::fd::AsFd,
    process::ExitCode,
};

use clap::builder::FalseyValueParser;
use ddlgate_agents::{pipeline::Snapshots, tail};
use ddlgate_client::Client;
use tokio::sync::oneshot;
use tracing_subscriber::EnvFilter;

use crate::{Result, bar, login::Login, pipeline, signals};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pipeline: pipeline::Args,
    /// Keeps this reader's place, and is created if it is missing. Without it, tail follows from now and keeps nothing
    #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
    tier: Option<String>,
    /// Also print the rows that the tables already have, and a table again when it changes in a way that the log lacks
    #[arg(long, env = "DDLGATE_SNAPSHOT", value_parser = FalseyValueParser::new())]
    snapshot: bool,
    /// Begin after this position, for a reader that keeps its own progress
    #[arg(long, env = "DDLGATE_AFTER", value_name = "POSITION")]
    after: Option<u64>,
    /// Also print lines that say up to which position everything is printed
    #[arg(long, env = "DDLGATE_WATERMARKS", value_parser = FalseyValueParser::new())]
    watermarks: bool,
    /// What to log on standard error: a level, or a filter such as "info,ddlgate=debug"
    #[arg(long, env = "DDLGATE_LOG", default_value = "warn", value_name = "FILTER")]
    log: String,
    #[command(flatten)]
    login: Login,
}

pub async fn run(client: Client, args: Args, logs_json: bool) -> Result<ExitCode> {
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(&args.log)).with_writer(|| bar::Above);
    // It would panic over a line that it cannot write, as on a full disk.
    let logs = logs.log_internal_errors(false);
    if logs_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(stderr().is_terminal()).with_target(false).init();
    }
    let (mut options, binlog) = (args.pipeline.options(args.tier), args.pipeline.binlog(&args.login)?);
    (options.after, options.snapshots) = (args.after, if args.snapshot { Snapshots::On } else { Snapshots::Off });
    // The lines would run through the bar.
    options.watcher.take_if(|_| stdout().is_terminal());
    let mut printing = tail::Printing::default();
    printing.watermarks = args.watermarks;

    let (signalled, (stop, stopped)) = (signals::stop()?, oneshot::channel::<()>());
    tokio::spawn(async move {
        signalled.await;
        drop(stop);
        // The transaction at hand is printed to its end first, which takes a reader that reads.
        if let Ok(again) = signals::stop() {
            again.await;
            std::process::exit(1);
        }
    });
    let output = stdout().as_fd().try_clone_to_owned()?.into();
    tail::run(client, &options, &binlog, &printing, output, async { drop(stopped.await) }).await?;
    Ok(ExitCode::SUCCESS)
}
