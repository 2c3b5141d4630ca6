//! `ddlgate agent publish`: its flags.

use clap::builder::FalseyValueParser;
use ddlgate_agents::{
    pipeline::Snapshots,
    publish::{self, Topic},
};

use crate::{Result, job::Job, kafka, login::Login, pipeline};

#[derive(Clone, PartialEq, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pipeline: pipeline::Args,
    /// This topic's name in the feed, which no other may have. The tier is created if it is missing
    #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
    tier: String,
    /// The topic to write, as kafka://HOST:PORT/TOPIC. It is created if it is missing
    #[arg(long, env = "DDLGATE_TARGET", hide_env_values = true, value_name = "URL")]
    target: String,
    /// How many partitions the topic gets if it is created [default: the brokers' own]
    #[arg(long, env = "DDLGATE_PARTITIONS", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    partitions: Option<u16>,
    /// Do not write the rows that the tables already have
    #[arg(long, env = "DDLGATE_NO_SNAPSHOT", value_parser = FalseyValueParser::new())]
    no_snapshot: bool,
    #[command(flatten)]
    properties: kafka::Properties,
}

pub fn prepare(args: Args, login: &Login) -> Result<Job> {
    let mut topic = Topic::new(args.properties.address(&args.target)?)?;
    topic.partitions = args.partitions;
    let (mut options, binlog) = (args.pipeline.options(Some(args.tier)), args.pipeline.binlog(login)?);
    options.snapshots = if args.no_snapshot { Snapshots::Seeded } else { Snapshots::On };
    Ok(Job::new(async move |client, stop| publish::run(client, &options, &binlog, topic, stop).await))
}
