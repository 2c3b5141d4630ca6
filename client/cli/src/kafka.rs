//! The flags of the agents that read or write Kafka topics.

use std::path::PathBuf;

use clap::ValueEnum;
use ddlgate_agents::pipeline::{self, RecordName, Topics};
use ddlgate_kafka::Cluster;

use crate::Result;

#[derive(Clone, PartialEq, clap::Args)]
#[group(id = "kafka")]
pub struct Properties {
    /// A file of librdkafka's properties, with one NAME=VALUE on each line, such as those for TLS and SASL
    #[arg(long, env = "DDLGATE_KAFKA_CONFIG", value_name = "FILE")]
    kafka_config: Option<PathBuf>,
}

#[derive(Clone, PartialEq, clap::Args)]
#[group(id = "topics")]
#[command(next_help_heading = "With a --source of kafka://HOST:PORT/TOPICS")]
pub struct Args {
    /// What wrote the topics
    #[arg(long, env = "DDLGATE_FORMAT", value_enum)]
    format: Option<Format>,
    /// The Debezium connector, as http://HOST:PORT/connectors/NAME. It tells which tables it sends, and how
    #[arg(long, env = "DDLGATE_CONNECT", hide_env_values = true, value_name = "URL")]
    connect: Option<String>,
    /// Go on without a record that cannot be read
    #[arg(long, env = "DDLGATE_SKIP_RECORD", value_name = "TOPIC:PARTITION:OFFSET", value_delimiter = ',')]
    skip_record: Vec<RecordName>,
    /// For canal-json: the time zone of the TiCDC server, in which it writes TIMESTAMP values. Without it, their tables are held
    #[arg(long, env = "DDLGATE_TIME_ZONE", value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,
    /// For canal-json and a new tier: the target was seeded with everything at or below this commit-ts
    #[arg(long, env = "DDLGATE_START_TS", value_name = "TSO", value_parser = clap::value_parser!(u64).range(..i64::MAX as u64))]
    start_ts: Option<u64>,
    /// For canal-json without output-row-key: what equal changes of one transaction are, in a table without a key
    /// [default: the table is held]
    #[arg(long, env = "DDLGATE_EQUAL_CHANGES", value_enum, value_name = "WHAT")]
    equal_changes: Option<EqualChanges>,
    #[command(flatten)]
    properties: Properties,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EqualChanges {
    /// TiCDC has sent one change again
    Replays,
    /// The upstream has equal rows
    Rows,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A Debezium connector for MySQL or MariaDB, with the JSON converter
    Debezium,
    /// `ddlgate agent publish`
    Ddlgate,
    /// A TiCDC changefeed with enable-tidb-extension=true
    CanalJson,
}

impl Properties {
    /// The cluster and the topics that an address names.
    pub fn address(&self, url: &str) -> Result<(Cluster, Vec<String>)> {
        Ok(Cluster::parse(url.trim(), self.kafka_config.as_deref()).map_err(ddlgate_agents::Error::from)?)
    }
}

impl Args {
    /// Whether the agent is its feed's producer too.
    pub fn creates_the_feed(&self) -> bool {
        self.format == Some(Format::CanalJson)
    }

    /// `None` if the sources are databases.
    pub fn topics(self, sources: &[String]) -> Result<Option<Topics>> {
        let refused = |why: &str| Err(ddlgate_agents::Error::Config(why.into()).into());
        let is_kafka = sources.iter().any(|url| url.trim_start().starts_with("kafka:"));
        let is_canal = matches!(self.format, Some(Format::CanalJson));
        if is_canal && self.connect.is_some() {
            return refused("--connect is for --format debezium; leave it out");
        }
        if !is_canal && (self.time_zone.is_some() || self.start_ts.is_some() || self.equal_changes.is_some()) {
            return refused("--time-zone, --start-ts and --equal-changes are for --format canal-json; leave them out");
        }
        let (url, format) = match (sources, self.format) {
            (_, None) if !is_kafka && self.connect.is_none() && self.skip_record.is_empty() => return Ok(None),
            _ if !is_kafka => return refused("--format, --connect and --skip-record need a --source of kafka://"),
            ([url], Some(Format::Debezium)) => (url, pipeline::Format::Debezium),
            ([url], Some(Format::Ddlgate)) => (url, pipeline::Format::Ddlgate),
            ([url], Some(Format::CanalJson)) => (url, pipeline::Format::CanalJson),
            ([_], None) => return refused("say with --format what wrote the topics"),
            _ => return refused("give one --source; kafka://HOST:PORT,HOST:PORT/TOPIC,TOPIC names several of each"),
        };
        let mut topics = Topics::new(self.properties.address(url)?, format);
        (topics.connector, topics.skipped) = (self.connect.filter(|url| !url.is_empty()), self.skip_record);
        (topics.changefeed.time_zone, topics.changefeed.start_ts) = (self.time_zone.unwrap_or_default(), self.start_ts);
        topics.changefeed.equal_changes = self.equal_changes.map(|told| match told {
            EqualChanges::Replays => pipeline::EqualChanges::Replays,
            EqualChanges::Rows => pipeline::EqualChanges::Rows,
        });
        Ok(Some(topics))
    }
}
