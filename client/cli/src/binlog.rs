//! `ddlgate agent binlog`: its flags.

use std::time::Duration;

use clap::builder::FalseyValueParser;
use ddlgate_agents::{fleet::Chain, producer};

use crate::{Result, job::Job, login::Login};

// The URLs are plain strings here, since clap would print a value that it cannot parse, password and all.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Args {
    /// The feed to produce. It is created if it is missing
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The primary, as mysql://USER@HOST:PORT. Repeat it, or put commas between URLs, to add the servers that may be
    /// promoted in its place
    #[arg(long, env = "DDLGATE_SOURCE", hide_env_values = true, value_name = "URL", required = true)]
    pub source: Vec<String>,
    /// Where a new feed begins: now, earliest, or after a GTID position, a GTID set or FILE:OFFSET. A feed that has begun resumes
    #[arg(long, env = "DDLGATE_FROM", default_value = "now", value_name = "now|earliest|POSITION")]
    from: producer::StartAt,
    /// Which of the feed's producers this is [default: its only one]
    #[arg(long, env = "DDLGATE_PRODUCER", value_name = "NAME")]
    pub producer: Option<String>,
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
}

/// `chain` is what it shares with the guards in this process.
pub fn prepare(args: Args, login: &Login, chain: &Chain) -> Result<Job> {
    let (first, others) = login.databases(&args.source)?;
    let mut options = producer::Options::new(args.feed, first);
    (options.other_sources, options.auto_rewind) = (others, args.auto_rewind);
    options.max_silence = Duration::from_secs(args.max_silence);
    options.start_at = args.from;
    options.import_schemas = !args.no_import;
    options.producer = args.producer.unwrap_or_default();
    options.server_id = args.server_id.unwrap_or(options.server_id);
    chain.attach_producer(&mut options);
    Ok(Job::new(async move |client, stop| producer::run_until(client, &options, stop).await))
}
