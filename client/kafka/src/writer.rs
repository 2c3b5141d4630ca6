//! Writing records in transactions.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use crate::context::Context;
use crate::shared::Shared;
use crate::{Cluster, Error, Result, blocking};

const DEFAULTS: [(&str, &str); 7] = [
    ("compression.type", "lz4"),
    ("linger.ms", "5"),
    ("delivery.report.only.error", "true"),
    ("queue.buffering.max.kbytes", "131072"),
    // A broker's default limit for a request.
    ("message.max.bytes", "104857600"),
    // The longest that a broker allows by default.
    ("transaction.timeout.ms", "900000"),
    // A commit is answered before it is complete, and the next transaction has to try again until then.
    ("retry.backoff.ms", "10"),
];
const COMMITS_WITHIN: Duration = Duration::from_secs(30);
const CONNECTS_WITHIN: Duration = Duration::from_millis(500);
const WAIT_FOR_ROOM: Duration = Duration::from_millis(2);

/// Sends records, which a reader of committed records sees all or none at each [`commit`](Self::commit).
///
/// After an error, make a new one. That aborts what this one has not committed.
pub struct Writer {
    producer: Shared<ThreadedProducer<Deliveries>>,
    is_within_transaction: bool,
}

/// Keeps why the first record that failed has done so.
struct Deliveries {
    context: Context,
    failure: Mutex<Option<KafkaError>>,
}

impl Writer {
    /// Fences every earlier writer of this name, and waits until its last transaction is committed or aborted. `topic`
    /// is one that it will write, and must exist.
    pub async fn open(cluster: &Cluster, name: &str, topic: &str) -> Result<Self> {
        let fixed = [("transactional.id", name), ("enable.idempotence", "true"), ("acks", "all")];
        let deliveries = Deliveries { context: Context::default(), failure: Mutex::default() };
        let producer = cluster.config(&DEFAULTS, &fixed).create_with_context(deliveries);
        let writer = Self {
            producer: Shared::new(producer.map_err(|error| cluster.unusable(error))?),
            is_within_transaction: false,
        };
        let (producer, topic) = (writer.producer.clone(), topic.to_owned());
        let begun = blocking(move || {
            // Unless a broker is connected already, the library looks for the transactions' coordinator only after half a
            // second. It keeps the connection to a partition's leader, unlike that to the first broker that it asks.
            let _ = producer.client().fetch_watermarks(&topic, 0, CONNECTS_WITHIN);
            producer.init_transactions(COMMITS_WITHIN)
        })
        .await;
        begun.map_err(|error| writer.failed("begin to write", &error))?;
        Ok(writer)
    }

    /// Adds a record to the transaction at hand. It waits only while many are under way.
    pub async fn send(
        &mut self,
        (topic, partition): (&str, i32),
        (key, value): (&[u8], Option<&[u8]>),
        header: Option<(&str, &[u8])>,
    ) -> Result<()> {
        if !self.is_within_transaction {
            self.producer.begin_transaction().map_err(|error| self.failed("begin a transaction", &error))?;
            self.is_within_transaction = true;
        }
        let mut record = BaseRecord::<[u8], [u8]>::to(topic).partition(partition).key(key);
        record.payload = value;
        record.headers = header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => return Err(self.failed("send a record", &error)),
            }
            tokio::time::sleep(WAIT_FOR_ROOM).await;
        }
    }

    /// Commits what was sent since the last commit, if anything was.
    pub async fn commit(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.is_within_transaction) {
            return Ok(());
        }
        // The library's own wait for the last records looks only ten times a second.
        let give_up = tokio::time::Instant::now() + COMMITS_WITHIN;
        while self.producer.in_flight_count() > 0 && tokio::time::Instant::now() < give_up {
            tokio::time::sleep(WAIT_FOR_ROOM).await;
        }
        let producer = self.producer.clone();
        let committed = blocking(move || producer.commit_transaction(COMMITS_WITHIN)).await;
        committed.map_err(|error| self.failed("commit a transaction", &error))
    }

    fn failed(&self, doing: &str, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::*;
        let Deliveries { context, failure } = &**self.producer.context();
        let failure = failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        let error = failure.as_ref().unwrap_or(error);
        match self.producer.client().fatal_error().map(|(code, _)| code).or(error.rdkafka_error_code()) {
            Some(Fenced | ProducerFenced) => Error::Fenced("another process has begun to write the topic".into()),
            Some(MessageSizeTooLarge | MessageBatchTooLarge) => Error::Config(
                "a record is too large for the topic; raise its max.message.bytes, and beyond 100 MB also the brokers' \
                 socket.request.max.bytes and this program's message.max.bytes"
                    .into(),
            ),
            Some(InvalidTransactionTimeout) => Error::Config(
                "the brokers' transaction.max.timeout.ms is below this program's transaction.timeout.ms; lower that in \
                 the file of --kafka-config"
                    .into(),
            ),
            _ => context.explain(doing, error),
        }
    }
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.context.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.context.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| error.clone());
        }
    }
}
