//! The flags of the agents that read or write Kafka topics.

use std::path::PathBuf;

use clap::ValueEnum;
use ddlgate_agents::pipeline::{self, RecordName, Topics};
use ddlgate_kafka::Cluster;

use crate::Result;

#[derive(clap::Args)]
#[group(id = "kafka")]
pub struct Properties {
    /// A file of librdkafka's properties, with one NAME=VALUE on each line, such as those for TLS and SASL
    #[arg(long, env = "DDLGATE_KAFKA_CONFIG", value_name = "FILE")]
    kafka_config: Option<PathBuf>,
}

#[derive(clap::Args)]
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
    #[command(flatten)]
    properties: Properties,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A Debezium connector for MySQL or MariaDB, with the JSON converter
    Debezium,
    /// `ddlgate agent publish`
    Ddlgate,
}

impl Properties {
    /// The cluster and the topics that an address names.
    pub fn address(&self, url: &str) -> Result<(Cluster, Vec<String>)> {
        Ok(Cluster::parse(url.trim(), self.kafka_config.as_deref()).map_err(ddlgate_agents::Error::from)?)
    }
}

impl Args {
    /// `None` if the sources are databases.
    pub fn topics(self, sources: &[String]) -> Result<Option<Topics>> {
        let refused = |why: &str| Err(ddlgate_agents::Error::Config(why.into()).into());
        let is_kafka = sources.iter().any(|url| url.trim_start().starts_with("kafka:"));
        let (url, format) = match (sources, self.format) {
            (_, None) if !is_kafka && self.connect.is_none() && self.skip_record.is_empty() => return Ok(None),
            _ if !is_kafka => return refused("--format, --connect and --skip-record need a --source of kafka://"),
            ([url], Some(Format::Debezium)) => (url, pipeline::Format::Debezium),
            ([url], Some(Format::Ddlgate)) => (url, pipeline::Format::Ddlgate),
            ([_], None) => return refused("say with --format what wrote the topics"),
            _ => return refused("give one --source; kafka://HOST:PORT,HOST:PORT/TOPIC,TOPIC names several of each"),
        };
        let mut topics = Topics::new(self.properties.address(url)?, format);
        (topics.connector, topics.skipped) = (self.connect.filter(|url| !url.is_empty()), self.skip_record);
        Ok(Some(topics))
    }
}
