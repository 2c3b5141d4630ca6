//! `ddlgate agent replica`: its flags.

use clap::builder::FalseyValueParser;
use ddlgate_agents::{fleet::Chain, guard};

use crate::{Result, job::Job, login::Login};

// The URL is a plain string here, since clap would print a value that it cannot parse, password and all.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Args {
    /// The feed of the chain's primary. If it is missing, the guard waits for its producer to create it
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// This replica's name, which no other may have. The tier is created if it is missing
    #[arg(long, env = "DDLGATE_TIER", value_name = "NAME")]
    tier: String,
    /// The replica, as mysql://USER@HOST:PORT
    #[arg(long, env = "DDLGATE_REPLICA", hide_env_values = true, value_name = "URL")]
    pub replica: String,
    /// On a replica with several replication connections, the one that brings this feed; '' is the default one
    #[arg(long, env = "DDLGATE_CONNECTION", value_name = "NAME")]
    connection: Option<String>,
    /// Only say what it would do: never touch the applier, and mark nothing
    #[arg(long, env = "DDLGATE_OBSERVE", value_parser = FalseyValueParser::new())]
    observe: bool,
}

/// `chain` is what it shares with the producer in this process.
pub fn prepare(args: Args, login: &Login, chain: &Chain) -> Result<Job> {
    let mut options = guard::Options::new(args.feed, args.tier, login.database(&args.replica)?);
    (options.connection, options.observe) = (args.connection, args.observe);
    Ok(job(options, chain))
}

pub fn job(mut options: guard::Options, chain: &Chain) -> Job {
    chain.attach_guard(&mut options);
    Job::new(async move |client, stop| guard::run(client, &options, stop).await)
}
