//! `ddlgate agent`: flags, logs and signals around the agents.

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use clap::{Subcommand, ValueEnum, builder::FalseyValueParser};
use ddlgate_agents::{guard, producer};
use ddlgate_client::Client;
use tracing_subscriber::EnvFilter;

use crate::{Result, apply, bar, exit, login::Login, output::printable, publish, signals, storage};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    login: Login,

    /// What to log: a level, or a filter such as "info,ddlgate=debug"
    #[arg(
        long,
        global = true,
        display_order = 100,
        env = "DDLGATE_LOG",
        default_value = "info",
        value_name = "FILTER"
    )]
    log: String,

    /// How to write the log, which goes to standard error
    #[arg(long, global = true, display_order = 100, env = "DDLGATE_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    #[arg(value_name = "FORMAT")]
    log_format: LogFormat,

    #[command(subcommand)]
    agent: Agent,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

// The URLs are plain strings here, since clap would print a value that it cannot parse, password and all.
#[derive(Subcommand)]
enum Agent {
    /// Read a MariaDB primary's binary log, and register its DDLs, ALTER phases and restarts
    Binlog {
        /// The feed to produce. It is created if it is missing
        #[arg(long, env = "DDLGATE_FEED")]
        feed: String,
        /// The primary, as mysql://USER@HOST:PORT. Repeat it, or put commas between URLs, to add the servers that may be
        /// promoted in its place
        #[arg(long, env = "DDLGATE_SOURCE", hide_env_values = true, value_name = "URL", required = true)]
        source: Vec<String>,
        /// Where a new feed begins: now, earliest, or after a GTID position, a GTID set or FILE:OFFSET. A feed that has begun resumes
        #[arg(long, env = "DDLGATE_FROM", default_value = "now", value_name = "now|earliest|POSITION")]
        from: producer::StartAt,
        /// Which of the feed's producers this is [default: its only one]
        #[arg(long, env = "DDLGATE_PRODUCER", value_name = "NAME")]
        producer: Option<String>,
        /// The server id under which it reads; no replica of the source may have it [default: random, from 2^31]
        #[arg(long, env = "DDLGATE_SERVER_ID", value_name = "ID", value_parser = clap::value_parser!(u32).range(1..))]
        server_id: Option<u32>,
        /// Do not import the schemas of the tables that predate the feed. Healing needs none
        #[arg(long, env = "DDLGATE_NO_IMPORT", value_parser = FalseyValueParser::new())]
        no_import: bool,
        /// When the source has lost the end of the feed and no tier went past that, rewind the feed and go on
        #[arg(long, env = "DDLGATE_AUTO_REWIND", value_parser = FalseyValueParser::new())]
        auto_rewind: bool,
        /// Connect again when the source has sent nothing for this long, not even its heartbeat of each second
        #[arg(long, env = "DDLGATE_MAX_SILENCE", default_value_t = 30, value_name = "SECONDS")]
        #[arg(value_parser = clap::value_parser!(u64).range(2..=86_400))]
        max_silence: u64,
    },
    /// Report a replica's position, and abort the orphaned ALTERs that it runs
    Replica {
        /// The feed of the chain's primary. If it is missing, the guard waits for its producer to create it
        #[arg(long, env = "DDLGATE_FEED")]
        feed: String,
        /// This replica's name, which no other may have. The tier is created if it is missing
        #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
        tier: String,
        /// The replica, as mysql://USER@HOST:PORT
        #[arg(long, env = "DDLGATE_REPLICA", hide_env_values = true, value_name = "URL")]
        replica: String,
        /// On a replica with several replication connections, the one that brings this feed; '' is the default one
        #[arg(long, env = "DDLGATE_CONNECTION", value_name = "NAME")]
        connection: Option<String>,
        /// Only say what it would do: never touch the applier, and mark nothing
        #[arg(long, env = "DDLGATE_OBSERVE", value_parser = FalseyValueParser::new())]
        observe: bool,
    },
    /// Keep a MySQL or MariaDB database equal to a source: its existing rows, and then each change exactly once
    Apply(apply::Args),
    /// Write a source's existing rows, and then each change exactly once, to a Kafka topic
    Publish(publish::Args),
    /// Apply the directory of a TiCDC storage changefeed to MySQL or MariaDB, in order and exactly once
    Storage(storage::Args),
}

impl Args {
    /// Whether the agent has work for several cores.
    pub fn wants_threads(&self) -> bool {
        matches!(self.agent, Agent::Apply(_))
    }
}

pub async fn run(client: Client, args: Args, as_json: bool) -> ExitCode {
    // With a default level, a misspelt one cannot silence the error that ends the process.
    let filter = EnvFilter::new(format!("error,{}", args.log));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| bar::Above);
    // It would panic over a line that it cannot write, as on a full disk.
    let logs = logs.log_internal_errors(false);
    if as_json || args.log_format == LogFormat::Json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).with_target(false).init();
    }
    match run_until_stopped(client, args).await {
        Ok(()) => {
            tracing::info!("stopped");
            ExitCode::SUCCESS
        }
        Err(error) => {
            tracing::error!("{}", printable(&error.to_string()));
            exit::of_agent(&*error)
        }
    }
}

async fn run_until_stopped(client: Client, args: Args) -> Result<()> {
    let stop = signals::stop()?;
    match args.agent {
        Agent::Binlog { feed, source, from, producer, server_id, no_import, auto_rewind, max_silence } => {
            let (first, others) = args.login.databases(&source)?;
            let mut options = producer::Options::new(feed, first);
            (options.other_sources, options.auto_rewind) = (others, auto_rewind);
            options.max_silence = Duration::from_secs(max_silence);
            options.start_at = from;
            options.import_schemas = !no_import;
            options.producer = producer.unwrap_or_default();
            options.server_id = server_id.unwrap_or(options.server_id);
            Ok(producer::run_until(client, &options, stop).await?)
        }
        Agent::Replica { feed, tier, replica, connection, observe } => {
            let mut options = guard::Options::new(feed, tier, args.login.database(&replica)?);
            (options.connection, options.observe) = (connection, observe);
            Ok(guard::run(client, &options, stop).await?)
        }
        Agent::Apply(flags) => apply::run(client, flags, &args.login, stop).await,
        Agent::Publish(flags) => publish::run(client, flags, &args.login, stop).await,
        Agent::Storage(flags) => storage::run(client, flags, &args.login, stop).await,
    }
}
