//! `ddlgate agent publish`: a [`pipeline`] whose sink writes `tail`'s lines to a Kafka topic.

mod progress;
mod sink;

use ddlgate_client::Client;
use ddlgate_kafka::Cluster;

use self::sink::TopicSink;
use crate::{Error, pipeline};

/// The topic that is written.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Topic {
    /// Its brokers.
    pub cluster: Cluster,
    /// Its name.
    pub name: String,
    /// How many partitions it gets if it is missing. `None` leaves that to the brokers.
    pub partitions: Option<u16>,
}

impl Topic {
    /// The one topic that an address names.
    pub fn new((cluster, names): (Cluster, Vec<String>)) -> Result<Self, Error> {
        match &names[..] {
            [name] if !name.contains('*') => Ok(Self { cluster, name: name.clone(), partitions: None }),
            _ => Err(Error::Config("--target must name one topic, without a *".into())),
        }
    }
}

/// Writes each change once, for a reader of committed records, until it has caught up, `stop` is ready, or it meets
/// something that needs a person. The options need a tier.
pub async fn run(
    client: Client,
    options: &pipeline::Options,
    binlog: &pipeline::Binlog,
    topic: Topic,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let Some(tier) = &options.tier else { return Err(Error::Config("publishing needs a tier".into())) };
    let mut sink = TopicSink::new(topic, (&options.feed, tier), options.snapshots == pipeline::Snapshots::Seeded);
    pipeline::run(client, options, binlog, &mut sink, stop).await
}
