//! Kafka topics as the pipeline's source of rows. The DDLs and schemas still come from the feed.
//!
//! A `reader` queues the records of all `partitions`, and one of two formats puts them back in the source's order:
//! `debezium` by the rows that the feed's producer has counted, and `lines` by the number that each line has.

mod debezium;
mod lines;
pub(crate) mod partitions;
mod reader;
mod tables;

use std::{fmt, pin::pin, str::FromStr};

use ddlgate_change::Sink;
use ddlgate_client::Client;
use ddlgate_debezium::{Connector, ConnectorError};
use ddlgate_kafka::Cluster;

use self::reader::{Job, TopicReader};
use super::{Changefeed, Options, reporting};
use crate::{Conditions, Error, error::Result, retry};

/// The topics that a pipeline reads.
#[derive(Clone)]
#[non_exhaustive]
pub struct Topics {
    /// Their brokers.
    pub cluster: Cluster,
    /// Their names, in which `*` stands for any text.
    pub patterns: Vec<String>,
    /// What wrote them.
    pub format: Format,
    /// For Debezium, the connector's address in Kafka Connect. It may hold a password.
    pub connector: Option<String>,
    /// Records that are left out unread.
    pub skipped: Vec<RecordName>,
    /// For canal-json, what its records do not tell.
    pub changefeed: Changefeed,
}

/// What wrote some topics.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A Debezium connector for MySQL or MariaDB, with the JSON converter.
    Debezium,
    /// `ddlgate agent publish`.
    Ddlgate,
    /// A TiCDC changefeed, with its watermarks. Only [`apply`](crate::apply) takes it.
    CanalJson,
}

/// One record, which is spelled `TOPIC:PARTITION:OFFSET`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecordName {
    topic: String,
    partition: i32,
    offset: i64,
}

impl Topics {
    /// The topics that an address names.
    pub fn new((cluster, patterns): (Cluster, Vec<String>), format: Format) -> Self {
        Self { cluster, patterns, format, connector: None, skipped: Vec::new(), changefeed: Changefeed::default() }
    }
}

impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.cluster, self.patterns.join(","))
    }
}

impl fmt::Debug for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for RecordName {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        const FORM: &str = "a record is named TOPIC:PARTITION:OFFSET";
        let [topic, partition, offset] = Vec::from_iter(text.trim().split(':'))[..] else { return Err(FORM) };
        let (partition, offset) = partition.parse().ok().zip(offset.parse().ok()).ok_or(FORM)?;
        Ok(Self { topic: topic.into(), partition, offset })
    }
}

impl fmt::Display for RecordName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.topic, self.partition, self.offset)
    }
}

pub(super) async fn run(
    client: &Client,
    options: &Options,
    topics: &Topics,
    sink: &mut impl Sink,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let (mut options, mut stop) = (Options { conditions: Conditions::default(), ..options.clone() }, pin!(stop));
    match topics.format {
        Format::Debezium => {
            let connector = tokio::select! {
                connector = settings_of(topics.connector.as_deref()) => connector?,
                () = &mut stop => return Ok(()),
            };
            if let Some(connector) = connector.clone() {
                options.filter = options.filter.only(move |table| connector.captures(table));
            }
            let job = Job { topics, shared: debezium::Shared::new(connector) };
            reporting::<TopicReader<debezium::Counted>>(client, (&job, topics), &options, sink, stop).await
        }
        Format::CanalJson => Err(Error::Config("canal-json is applied only to MySQL or MariaDB".into())),
        Format::Ddlgate if topics.connector.is_some() => {
            Err(Error::Config("--connect is for --format debezium; leave it out".into()))
        }
        Format::Ddlgate => {
            let job = Job { topics, shared: lines::Shared::new(options.filter.clone()) };
            options.filter = job.shared.filter();
            reporting::<TopicReader<lines::Numbered>>(client, (&job, topics), &options, sink, stop).await
        }
    }
}

/// Waits for Kafka Connect, however long it is away.
async fn settings_of(address: Option<&str>) -> Result<Option<Connector>> {
    let Some(address) = address else { return Ok(None) };
    let fetch = async || match Connector::fetch(address).await {
        Ok(connector) => Ok(Some(connector)),
        Err(ConnectorError::Unreachable(cause)) => Err(Error::outage(cause)),
        Err(ConnectorError::Unfit(why)) => Err(Error::Config(why)),
    };
    retry::until_connected(&"Kafka Connect", fetch).await
}
