//! The command line of `ddlgate-server`. Each flag is also an environment variable.

use std::{path::PathBuf, sync::Arc, time::Duration};

use bytesize::ByteSize;
use clap::{Parser, ValueEnum, value_parser};
use ddlgate_core::limits;
use tracing_subscriber::{EnvFilter, filter::ParseError};

use crate::{
    access,
    admission::Admission,
    cluster,
    coordinator::Setup,
    memory::{self, Limit},
    restore,
    store::Records,
};

/// The ddlgate coordinator: it orders schema changes for replication and CDC pipelines.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Config {
    /// The address of the gRPC API. Beyond loopback it needs authentication, or --allow-unauthenticated
    #[arg(long, global = true, env = "DDLGATE_LISTEN", default_value = "127.0.0.1:7450", value_name = "HOST:PORT")]
    pub listen: String,

    /// Also serve Prometheus metrics at /metrics and a status page at /, with the API's TLS and access rules
    #[arg(long, env = "DDLGATE_HTTP_LISTEN", value_name = "HOST:PORT")]
    pub http_listen: Option<String>,

    /// Where the state is kept. It is created if it is missing
    #[arg(long, global = true, env = "DDLGATE_DATA_DIR", default_value = "ddlgate-data", value_name = "DIR")]
    pub data_dir: PathBuf,

    /// How long history is kept unless the quota is reached, such as "36h", or "forever", which holds at the quota too.
    /// It is always kept until every tier is past it
    #[arg(long, env = "DDLGATE_RETENTION", default_value = "7d", value_name = "DURATION", value_parser = retention)]
    pub retention: Retention,

    /// The size of the records at which old history is given up, and then new work is refused as QUOTA_REACHED
    /// [default: about a thirtieth of the memory that the process may use]
    #[arg(long, env = "DDLGATE_QUOTA", value_name = "SIZE")]
    pub quota: Option<ByteSize>,

    /// Calls in progress, not counting those that wait. More are refused as OVERLOADED
    #[arg(long, env = "DDLGATE_MAX_CALLS", default_value_t = limits::DEFAULT_CALLS, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub max_calls: u32,

    /// CheckKeys calls that may wait at one time. More are refused as OVERLOADED
    #[arg(long, env = "DDLGATE_MAX_WAITS", default_value_t = limits::DEFAULT_WAITS, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub max_waits: u32,

    /// Watches that may be open at one time. More are refused as OVERLOADED
    #[arg(long, env = "DDLGATE_MAX_WATCHES", default_value_t = limits::DEFAULT_WATCHES, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub max_watches: u32,

    /// Ping a quiet connection this often, and drop it if the ping is not answered within the same time
    #[arg(long, env = "DDLGATE_KEEPALIVE_SECONDS", default_value_t = 20, value_name = "N")]
    #[arg(value_parser = value_parser!(u64).range(1..=3_600))]
    pub keepalive_seconds: u64,

    /// What to log: a level, or a filter such as "info,tower_http=debug", which adds a line for each call
    #[arg(long, env = "DDLGATE_LOG", default_value = "info", value_name = "FILTER", value_parser = log_filter)]
    pub log: String,

    /// How to write the log, which goes to standard error
    #[arg(long, env = "DDLGATE_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub access: access::Args,

    #[command(flatten)]
    pub cluster: cluster::Args,

    #[command(subcommand)]
    pub tool: Option<Tool>,
}

impl Config {
    /// Works out the limits that every coordinator of this process shares, and logs the quota.
    pub fn setup(&self, records: Arc<Records>) -> Setup {
        Setup {
            records,
            admission: Arc::new(Admission::new(self.max_calls, self.max_waits, self.max_watches)),
            quota_bytes: self.quota_bytes(),
            retention: self.retention.0,
        }
    }

    fn quota_bytes(&self) -> u64 {
        let Limit { bytes, source } = *memory::LIMIT;
        let (memory, fitting) = (ByteSize(bytes), ByteSize(memory::LIMIT.quota_bytes()));
        match self.quota {
            None => tracing::info!("the quota is {fitting}, since the process may use {memory} ({source})"),
            Some(quota) if quota > fitting => tracing::warn!(
                "the process may use {memory} ({source}), and may run out of that below its --quota of {quota}; without \
                 the flag the quota is {fitting}"
            ),
            Some(_) => {}
        }
        self.quota.unwrap_or(fitting).as_u64()
    }
}

#[derive(Debug, clap::Subcommand)]
pub enum Tool {
    /// Check a backup, and restore it into --data-dir, which must be new or empty
    Restore(restore::Args),
    /// Write a backup of --data-dir to standard output, while no server runs on it
    Dump,
    /// Make a token, add its hash to the access file, and print it this once
    Token(access::NewToken),
    /// Exit with status 0 if the server at --listen is serving. It needs no credentials
    Health,
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// How each line of the log is written.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// How long history is kept. `None` keeps it for ever.
#[derive(Debug, Clone, Copy)]
pub struct Retention(pub Option<Duration>);

fn retention(text: &str) -> Result<Retention, humantime::DurationError> {
    Ok(Retention(if text == "forever" { None } else { Some(humantime::parse_duration(text)?) }))
}

fn log_filter(text: &str) -> Result<String, ParseError> {
    // With a default level, a misspelt one cannot silence the error that ends the process. openraft logs an
    // error for each heartbeat to a node that is down.
    let filter = format!("error,openraft=off,{text}");
    EnvFilter::try_new(&filter).map(|_| filter)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_is_also_a_variable() {
        for flag in Config::command().get_arguments() {
            let variable = format!("DDLGATE_{}", flag.get_long().unwrap().replace('-', "_").to_uppercase());
            assert_eq!(flag.get_env(), Some(variable.as_ref()));
        }
    }
}
