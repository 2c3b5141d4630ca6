//! `ddlgate tail`: flags, logs and signals around the consumer that prints rows.

use std::{
    io::{IsTerminal, stderr, stdout},
    os::fd::AsFd,
    process::ExitCode,
    time::Duration,
};

use clap::builder::{FalseyValueParser, NonEmptyStringValueParser};
use ddlgate_agents::{pipeline::Options, tail};
use ddlgate_change::Filter;
use ddlgate_client::Client;
use tokio::sync::oneshot;
use tracing_subscriber::EnvFilter;

use crate::{Result, login::Login, signals};

#[derive(clap::Args)]
pub struct Args {
    /// The feed that `ddlgate agent binlog` produces from the source
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// Keeps this reader's place. It is created, at the feed's beginning, if it is missing
    #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
    tier: String,
    /// The server whose binary log is read, as mysql://USER@HOST:PORT. Repeat it, or put commas between URLs, to add
    /// servers with the same transactions
    #[arg(long, env = "DDLGATE_SOURCE", hide_env_values = true, value_name = "URL", required = true)]
    source: Vec<String>,
    /// End at the position that the source has now
    #[arg(long, env = "DDLGATE_UNTIL_CAUGHT_UP", value_parser = FalseyValueParser::new())]
    until_caught_up: bool,
    /// Print only these tables: DATABASE.TABLE or DATABASE, with * and ? [default: all but the system databases]
    #[arg(long, env = "DDLGATE_INCLUDE", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    include: Vec<String>,
    /// Leave out these tables, even if they are included
    #[arg(long, env = "DDLGATE_EXCLUDE", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    exclude: Vec<String>,
    /// Warn of row changes that were logged as statements and leave them out, where it would otherwise stop
    #[arg(long, env = "DDLGATE_SKIP_STATEMENTS", value_parser = FalseyValueParser::new())]
    skip_statements: bool,
    /// Also print lines that say up to which position everything is printed
    #[arg(long, env = "DDLGATE_WATERMARKS", value_parser = FalseyValueParser::new())]
    watermarks: bool,
    /// The server id under which it reads; no other reader of the source may have it [default: random, from 2^31]
    #[arg(long, env = "DDLGATE_SERVER_ID", value_name = "ID", value_parser = clap::value_parser!(u32).range(1..))]
    server_id: Option<u32>,
    /// Connect again when the source has sent nothing for this long, not even its heartbeat of each second
    #[arg(long, env = "DDLGATE_MAX_SILENCE", default_value_t = 30, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=86_400))]
    max_silence: u64,
    /// What to log on standard error: a level, or a filter such as "info,ddlgate=debug"
    #[arg(long, env = "DDLGATE_LOG", default_value = "warn", value_name = "FILTER")]
    log: String,
    #[command(flatten)]
    login: Login,
}

pub async fn run(client: Client, args: Args, logs_json: bool) -> Result<ExitCode> {
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(&args.log)).with_writer(stderr);
    // It would panic over a line that it cannot write, as on a full disk.
    let logs = logs.log_internal_errors(false);
    if logs_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(stderr().is_terminal()).with_target(false).init();
    }
    let (first, others) = args.login.databases(&args.source)?;
    let mut options = Options::new(args.feed, args.tier, first);
    (options.other_sources, options.max_silence) = (others, Duration::from_secs(args.max_silence));
    options.until_caught_up = args.until_caught_up;
    options.filter = Filter::new(&args.include, &args.exclude);
    options.skip_statements = args.skip_statements;
    options.server_id = args.server_id.unwrap_or(options.server_id);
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
    tail::run(client, &options, &printing, output, async { drop(stopped.await) }).await?;
    Ok(ExitCode::SUCCESS)
}
