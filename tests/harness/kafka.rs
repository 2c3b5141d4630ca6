//! A Kafka broker, and what a test writes to it and reads from it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer, StreamConsumer},
    error::KafkaError,
    producer::{FutureProducer, FutureRecord},
};
use tempfile::TempDir;

use crate::{GIVE_UP_AFTER, Process, free_port, tool, until};

/// A JVM with these starts sooner, and runs slower.
pub const QUICK_JVM: &[&str] = &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"];

/// The folder of the jars that `tests/install` got under this name.
pub fn jars(name: &str) -> PathBuf {
    let printed = Command::new(tool(name)).output().unwrap().stdout;
    String::from_utf8(printed).unwrap().trim_end().into()
}

/// Runs one of Kafka's main classes.
pub(crate) fn java(flags: &[impl AsRef<str>], class: &str) -> Command {
    let mut java = Command::new(tool("java"));
    java.arg("-Dorg.apache.logging.log4j.level=INFO").args(flags.iter().map(AsRef::as_ref));
    java.arg("-cp").arg(jars("kafka").join("*")).arg(class);
    java
}

/// A test's settings override the harness's own.
pub(crate) fn overridden(own: &[(&str, &str)], settings: &[(&str, &str)]) -> BTreeMap<String, String> {
    own.iter().chain(settings).map(|&(name, value)| (name.into(), value.into())).collect()
}

pub(crate) fn write_properties(path: &Path, settings: &BTreeMap<String, String>) {
    let lines = settings.iter().map(|(name, value)| format!("{name}={}\n", value.replace('\\', r"\\")));
    fs::write(path, lines.collect::<String>()).unwrap();
}

/// A tombstone has no value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    pub key: Option<String>,
    pub value: Option<String>,
}

/// One KRaft node. It creates a topic at a producer's first use, with three partitions.
pub struct Broker {
    /// `HOST:PORT`.
    pub address: String,
    producer: FutureProducer,
    process: Option<Process>,
    folder: TempDir,
}

impl Broker {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Any `listeners` come beside its own.
    pub async fn start_with(settings: &[(&str, &str)]) -> Self {
        let [address, controller] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let folder = TempDir::new().unwrap();
        let (voters, data) = (format!("1@{controller}"), folder.path().join("data"));
        let (more, settings): (Vec<_>, Vec<_>) = settings.iter().copied().partition(|(name, _)| *name == "listeners");
        let more = String::from_iter(more.iter().map(|(_, listener)| format!(",{listener}")));
        let listeners = format!("PLAINTEXT://{address},CONTROLLER://{controller}{more}");
        let own = [
            ("process.roles", "broker,controller"),
            ("node.id", "1"),
            ("controller.quorum.voters", &voters),
            ("controller.listener.names", "CONTROLLER"),
            ("listeners", &listeners),
            ("log.dirs", data.to_str().unwrap()),
            ("num.partitions", "3"),
            ("offsets.topic.num.partitions", "1"),
            ("offsets.topic.replication.factor", "1"),
            ("transaction.state.log.num.partitions", "1"),
            ("transaction.state.log.replication.factor", "1"),
            ("transaction.state.log.min.isr", "1"),
            ("group.initial.rebalance.delay.ms", "0"),
            ("log.cleaner.dedupe.buffer.size", "8388608"),
        ];
        let producer = client(&address).set("enable.idempotence", "true").set("linger.ms", "0").create().unwrap();
        let mut broker = Self { address, producer, process: None, folder };
        write_properties(&broker.properties(), &overridden(&own, &settings));
        let mut format = java(QUICK_JVM, "kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", "ddlgate-tests-cluster1", "--config"]).arg(broker.properties());
        let mut format = Process::spawn(&mut format);
        assert!(format.exit_status().await.success(), "the broker's folder was not formatted");
        broker.start_again().await;
        broker
    }

    fn properties(&self) -> PathBuf {
        self.folder.path().join("broker.properties")
    }

    /// With the address and the topics that it had.
    pub async fn start_again(&mut self) {
        self.kill();
        let mut process = Process::spawn(java(QUICK_JVM, "kafka.Kafka").arg(self.properties()));
        until("the broker to start", async || {
            assert!(process.is_running(), "the broker did not start");
            process.log().contains("Kafka Server started")
        })
        .await;
        self.process = Some(process);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn url(&self, topics: &str) -> String {
        format!("kafka://{}/{topics}", self.address)
    }

    fn admin(&self) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        let patiently = AdminOptions::new().request_timeout(Some(GIVE_UP_AFTER)).operation_timeout(Some(GIVE_UP_AFTER));
        (client(&self.address).create().unwrap(), patiently)
    }

    /// Returns once the topic can be written.
    pub async fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        let (admin, options) = self.admin();
        admin.create_topics([&topic], &options).await.unwrap().remove(0).unwrap();
        until("a new topic to be listed", async || self.partitions(name).await == partitions).await;
    }

    /// Returns the record's offset.
    pub async fn send(&self, topic: &str, partition: i32, key: Option<&str>, value: Option<&str>) -> i64 {
        self.send_all([(topic, partition, key, value)]).await[0]
    }

    /// The same for many, which keep their order within a partition.
    pub async fn send_all<'a>(
        &self,
        records: impl IntoIterator<Item = (&'a str, i32, Option<&'a str>, Option<&'a str>)>,
    ) -> Vec<i64> {
        let deliveries = Vec::from_iter(records.into_iter().map(|(topic, partition, key, payload)| {
            let record = FutureRecord { key, payload, ..FutureRecord::to(topic).partition(partition) };
            self.producer.send_result(record).map_err(|(error, _)| error).unwrap()
        }));
        let mut offsets = Vec::new();
        for delivery in deliveries {
            offsets.push(delivery.await.unwrap().unwrap().offset);
        }
        offsets
    }

    /// As retention does. A broker that is killed soon afterwards has them again.
    pub async fn delete_records(&self, topic: &str, partition: i32, before_offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(before_offset)).unwrap();
        let (admin, options) = self.admin();
        admin.delete_records(&offsets, &options).await.unwrap().elements()[0].error().unwrap();
    }

    /// How many the topic has, which is none if it is missing. Asking does not create it.
    pub async fn partitions(&self, topic: &str) -> i32 {
        let (asker, topic): (BaseConsumer, _) = (client(&self.address).create().unwrap(), topic.to_owned());
        let ask = move || asker.fetch_metadata(Some(&topic), GIVE_UP_AFTER).unwrap().topics()[0].partitions().len();
        tokio::task::spawn_blocking(ask).await.unwrap() as i32
    }

    /// Waits until these topics exist, and gives a function that says in one request how many records they have had.
    pub async fn record_counter(&self, topics: &[String]) -> impl Fn() -> i64 + use<> {
        let mut ends = TopicPartitionList::new();
        for topic in topics {
            until(&format!("the topic {topic}"), async || self.partitions(topic).await > 0).await;
            for partition in 0..self.partitions(topic).await {
                ends.add_partition_offset(topic, partition, Offset::End).unwrap();
            }
        }
        let asker: BaseConsumer = client(&self.address).create().unwrap();
        move || {
            let found = asker.offsets_for_times(ends.clone(), GIVE_UP_AFTER).unwrap();
            found.elements().iter().map(|end| end.offset().to_raw().unwrap().max(0)).sum()
        }
    }

    /// The committed records that the topic has now, by partition and offset. A missing topic has none.
    pub async fn records(&self, topic: &str) -> Vec<Record> {
        let mut config = client(&self.address);
        config.set("group.id", "tests").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let reader: StreamConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
        let (mut unfinished, mut records) = (Vec::from_iter(0..self.partitions(topic).await), Vec::new());
        let mut all = TopicPartitionList::new();
        for partition in &unfinished {
            all.add_partition_offset(topic, *partition, Offset::Beginning).unwrap();
        }
        reader.assign(&all).unwrap();
        let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        while !unfinished.is_empty() {
            match tokio::time::timeout(GIVE_UP_AFTER, reader.recv()).await.expect("the topic was not read to its end") {
                Ok(message) => records.push(Record {
                    partition: message.partition(),
                    offset: message.offset(),
                    key: text(message.key()),
                    value: text(message.payload()),
                }),
                Err(KafkaError::PartitionEOF(ended)) => unfinished.retain(|partition| *partition != ended),
                Err(error) => panic!("{topic} could not be read: {error}"),
            }
        }
        records.sort();
        records
    }
}

fn client(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("reconnect.backoff.max.ms", "200");
    config
}
