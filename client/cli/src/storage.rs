//! `ddlgate agent storage`: its flags.

use std::{fs, path::PathBuf, time::Duration};

use clap::builder::FalseyValueParser;
use ddlgate_agents::{
    Error,
    storage::{self, ChangefeedConfig, Load, Options, Source},
};
use indicatif::HumanCount;

use crate::{Result, bar, job::Job, login::Login};

// The URLs are plain strings here, since clap would print a value that it cannot parse, secret and all.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Args {
    /// The changefeed's feed, which all of its tiers share. It is created if it is missing
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// This target's name, which no other may have. The tier is created if it is missing
    #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
    tier: String,
    /// The changefeed's directory: a path, or its sink URI, which begins with s3://, gcs:// or azure://
    #[arg(long, env = "DDLGATE_SOURCE", hide_env_values = true, value_name = "DIR|URI")]
    source: String,
    /// The MySQL or MariaDB to write to, as mysql://USER@HOST:PORT or mysql://USER@localhost?socket=PATH
    #[arg(long, env = "DDLGATE_TARGET", hide_env_values = true, value_name = "URL")]
    target: String,
    /// TiCDC's own TOML for this changefeed, for the options that the files leave in doubt
    #[arg(long, env = "DDLGATE_CHANGEFEED_CONFIG", value_name = "FILE")]
    changefeed_config: Option<PathBuf>,
    /// The time zone of the TiCDC server, in which it writes TIMESTAMP values. Without it, their tables are held
    #[arg(long, env = "DDLGATE_TIME_ZONE", value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,
    /// For a new tier: the target was seeded with everything at or below this commit-ts
    #[arg(long, env = "DDLGATE_START_TS", value_name = "TSO")]
    start_ts: Option<u64>,
    /// Exit once the tier has reached the directory's checkpoint
    #[arg(long, env = "DDLGATE_UNTIL_CAUGHT_UP", value_parser = FalseyValueParser::new())]
    until_caught_up: bool,
    /// With --until-caught-up: fail once nothing but held work has been left for this long
    #[arg(long, env = "DDLGATE_GIVE_UP_AFTER", default_value_t = 30, value_name = "SECONDS")]
    give_up_after: u32,
    /// Also apply what lies at the checkpoint itself. Only for a changefeed that has stopped
    #[arg(long, env = "DDLGATE_INCLUDE_CHECKPOINT", value_parser = FalseyValueParser::new())]
    include_checkpoint: bool,
    /// Drop the STALE files and rows, which turned up too late to be applied, instead of holding their tables
    #[arg(long, env = "DDLGATE_DISMISS_STALE", value_parser = FalseyValueParser::new())]
    dismiss_stale: bool,
    /// Count the DDLs of this version as applied, without running them
    #[arg(long, env = "DDLGATE_SKIP_DDL", value_name = "VERSION", value_delimiter = ',')]
    skip_ddl: Vec<u64>,
    /// Count this data file as empty. Its path is the one within the directory
    #[arg(long, env = "DDLGATE_SKIP_FILE", value_name = "PATH")]
    skip_file: Vec<String>,
    /// Give up the rows at or below this commit-ts whose files may have expired
    #[arg(long, env = "DDLGATE_SKIP_EXPIRED", value_name = "TSO")]
    skip_expired: Option<u64>,
    /// How many tables to load at once
    #[arg(long, env = "DDLGATE_PARALLEL", default_value_t = 4, value_name = "TABLES")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    parallel: u8,
    /// The pause between two looks at the directory
    #[arg(long, env = "DDLGATE_POLL_MS", default_value_t = 1000, value_name = "MILLISECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    poll_ms: u32,
    /// The database on the target in which the agent keeps its progress
    #[arg(long, env = "DDLGATE_PROGRESS_DATABASE", default_value = "ddlgate", value_name = "NAME")]
    progress_database: String,
}

pub fn prepare(args: Args, login: &Login) -> Result<Job> {
    let source = Source::new(&args.source).map_err(Error::from)?;
    let mut options = Options::new(args.feed, args.tier, source, login.database(&args.target)?);
    if let Some(file) = args.changefeed_config {
        let text = fs::read_to_string(&file)
            .map_err(|error| format!("cannot read {file:?}: {error}; give the changefeed's TOML, in UTF-8"))?;
        options.config = Some(ChangefeedConfig::from_toml(&text).map_err(Error::from)?);
    }
    (options.time_zone, options.start_ts) = (args.time_zone.unwrap_or_default(), args.start_ts);
    (options.until_caught_up, options.includes_checkpoint) = (args.until_caught_up, args.include_checkpoint);
    options.give_up_after = Duration::from_secs(args.give_up_after.into());
    (options.dismisses_stale, options.skip_ddls, options.skip_files) =
        (args.dismiss_stale, args.skip_ddl, args.skip_file);
    (options.parallel, options.poll_interval) = (args.parallel.into(), Duration::from_millis(args.poll_ms.into()));
    options.skip_expired = args.skip_expired.unwrap_or(0);
    options.progress_database = args.progress_database;

    let watcher = bar::is_wanted().then_some(&show as &dyn Fn(Load));
    Ok(Job::new(async move |client, stop| storage::run_until(client, &options, watcher, stop).await))
}

fn show(load: Load) {
    bar::show(load.files_done, load.files, &format!("files, {} rows", HumanCount(load.rows)), load.held as u64);
}
