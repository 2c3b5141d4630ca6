//! `ddlgate agent`: flags, logs and signals around the agents.

use std::process::ExitCode;

use clap::Subcommand;
use ddlgate_agents::fleet::Chain;
use ddlgate_client::Client;

use crate::{Result, apply, bar, binlog, exit, login::Login, logs::Logs, publish, replica, signals, storage};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    login: Login,

    #[command(flatten)]
    logs: Logs,

    #[command(subcommand)]
    agent: Agent,
}

#[derive(Subcommand)]
enum Agent {
    /// Read a MariaDB primary's binary log, and register its DDLs, ALTER phases and restarts
    Binlog(binlog::Args),
    /// Report a replica's position, and abort the orphaned ALTERs that it runs
    Replica(replica::Args),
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
    args.logs.start(as_json);
    exit::after_logging(run_until_stopped(client, args).await)
}

async fn run_until_stopped(client: Client, args: Args) -> Result<()> {
    let (stop, login) = (signals::stop()?, &args.login);
    let job = match args.agent {
        Agent::Binlog(flags) => binlog::prepare(flags, login, &Chain::default()),
        Agent::Replica(flags) => replica::prepare(flags, login, &Chain::default()),
        Agent::Apply(flags) => apply::prepare(flags, login),
        Agent::Publish(flags) => publish::prepare(flags, login),
        Agent::Storage(flags) => storage::prepare(flags, login),
    };
    let ended = job?.run(client, stop).await;
    bar::clear();
    Ok(ended?)
}
