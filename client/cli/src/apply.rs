//! `ddlgate agent apply`: its flags.

use std::time::Duration;

use clap::builder::{FalseyValueParser, NonEmptyStringValueParser};
use ddlgate_agents::{apply, pipeline::Snapshots};
use ddlgate_change::Routes;

use crate::{Result, job::Job, kafka, login::Login, pipeline};

#[derive(Clone, PartialEq, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pipeline: pipeline::Args,
    /// This target's name, which no other may have. The tier is created if it is missing
    #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
    tier: String,
    /// The MySQL or MariaDB to write to, as mysql://USER@HOST:PORT or mysql://USER@localhost?socket=PATH
    #[arg(long, env = "DDLGATE_TARGET", hide_env_values = true, value_name = "URL")]
    target: String,
    /// Give a database or a table another name on the target. Each side is DATABASE or DATABASE.TABLE, with * on the left
    #[arg(long, env = "DDLGATE_ROUTE", value_name = "FROM=TO", value_delimiter = ',')]
    route: Vec<String>,
    /// Merge the tables that a --route matches, or without one all tables, with those of this group's other feeds
    #[arg(long, env = "DDLGATE_GROUP", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// With --group: give the merged tables a column that says which shard a row is of, and that is part of every unique key
    #[arg(long, env = "DDLGATE_SHARD_COLUMN", requires = "group", value_name = "NAME")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    shard_column: Option<String>,
    /// Do not copy the rows that the tables already have: the target was seeded at the place where the tier begins
    #[arg(long, env = "DDLGATE_NO_SNAPSHOT", value_parser = FalseyValueParser::new())]
    no_snapshot: bool,
    /// With --until-caught-up: fail once nothing but held work has been left for this long
    #[arg(long, env = "DDLGATE_GIVE_UP_AFTER", default_value_t = 10, value_name = "SECONDS")]
    give_up_after: u32,
    #[command(flatten)]
    pub kafka: kafka::Args,
}

pub fn prepare(args: Args, login: &Login) -> Result<Job> {
    let merge = args.group.map(|group| apply::Merge { group, shard_column: args.shard_column.unwrap_or_default() });
    let target = apply::Target { database: login.database(&args.target)?, routes: Routes::parse(&args.route)?, merge };
    let source = match args.kafka.topics(&args.pipeline.source)? {
        Some(topics) => {
            // Huge pages add two fifths to the memory that topics take, and nothing to their speed.
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::disable_transparent_huge_pages(true);
            apply::Source::Topics(topics)
        }
        None => apply::Source::Binlog(args.pipeline.binlog(login)?),
    };
    let mut options = args.pipeline.options(Some(args.tier));
    options.snapshots = if args.no_snapshot { Snapshots::Seeded } else { Snapshots::On };
    options.give_up_after = Duration::from_secs(args.give_up_after.into());
    Ok(Job::new(async move |client, stop| apply::run(client, &options, &source, target, stop).await))
}
