//! Reading committed records from chosen partitions and offsets.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::time::timeout;
use wildmatch::WildMatch;

use crate::context::Context;
use crate::shared::Shared;
use crate::{ANSWER_WITHIN, Cluster, Result, blocking};

const FAILURES_SHOW_WITHIN: Duration = Duration::from_millis(250);
const DEFAULTS: [(&str, &str); 5] = [
    // librdkafka wants a group, although the reader joins none and commits nothing to it.
    ("group.id", "ddlgate"),
    // A partition that is started waits for the fetch at hand.
    ("fetch.wait.max.ms", "50"),
    // A record takes several times its size in librdkafka's queue. So that is kept short, and is refilled at once.
    ("fetch.queue.backoff.ms", "1"),
    ("fetch.max.bytes", "1048576"),
    ("queued.max.messages.kbytes", "2048"),
];
const FIXED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "false"),
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
];

/// One partition of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// Its number within the topic.
    pub number: i32,
}

/// One record.
#[derive(Debug, Default)]
pub struct Record {
    /// The index of its partition in [`Reader::partitions`].
    pub partition: usize,
    /// Its offset there.
    pub offset: i64,
    /// When it was sent, in milliseconds since 1970.
    pub millis: i64,
    /// It is empty unless the reader [keeps keys](Reader::keeping_keys).
    pub key: Vec<u8>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// The value of the header that the reader [keeps](Reader::keeping_header), if the record has it.
    pub header: Option<Vec<u8>>,
}

/// Reads the topics whose names match some patterns.
///
/// [`discover`](Self::discover) finds their partitions, and each is read from its [`start`](Self::start) on.
pub struct Reader {
    consumer: Shared<StreamConsumer<Context>>,
    context: Context,
    patterns: Vec<String>,
    partitions: Vec<Partition>,
    indexes: HashMap<Arc<str>, HashMap<i32, usize>>,
    /// The offset after the last record that was given out, for each partition that is being read.
    next: Vec<Option<i64>>,
    keeps_keys: bool,
    header: Option<&'static str>,
}

impl Reader {
    /// A `*` in a pattern stands for any text, but for none that begins a name with `_`, as internal topics have it.
    pub fn new(cluster: &Cluster, patterns: &[String]) -> Result<Self> {
        let context = Context::default();
        let consumer = cluster.config(&DEFAULTS, &FIXED).create_with_context(context.clone());
        let consumer = Shared::new(consumer.map_err(|error| cluster.unusable(error))?);
        let (partitions, indexes, next, keeps_keys, header) = Default::default();
        Ok(Self { consumer, context, patterns: patterns.to_vec(), partitions, indexes, next, keeps_keys, header })
    }

    /// The same reader, whose records have their keys.
    pub fn keeping_keys(mut self) -> Self {
        self.keeps_keys = true;
        self
    }

    /// The same reader, whose records have the header of this name.
    pub fn keeping_header(mut self, name: &'static str) -> Self {
        self.header = Some(name);
        self
    }

    /// All that it has discovered. A partition keeps its index.
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// Adds the partitions that are new since the last call to [`Self::partitions`].
    pub async fn discover(&mut self) -> Result<()> {
        let consumer = self.consumer.clone();
        let only = Some(self.patterns.concat()).filter(|name| self.patterns.len() == 1 && !name.contains('*'));
        let listed = blocking(move || {
            let metadata = consumer.fetch_metadata(only.as_deref(), ANSWER_WITHIN)?;
            let topics = metadata.topics().iter().map(|topic| match topic.error().map(RDKafkaErrorCode::from) {
                Some(code @ RDKafkaErrorCode::TopicAuthorizationFailed) => Err(KafkaError::MetadataFetch(code)),
                _ => Ok((Arc::<str>::from(topic.name()), topic.partitions().len() as i32)),
            });
            topics.collect::<KafkaResult<Vec<_>>>()
        });
        let listed = self.explained("list the topics", listed.await).await?;
        let patterns = Vec::from_iter(self.patterns.iter().map(|text| (text.starts_with('_'), WildMatch::new(text))));
        for (topic, count) in listed {
            if !patterns.iter().any(|(is_internal, it)| *is_internal == topic.starts_with('_') && it.matches(&topic)) {
                continue;
            }
            let known = self.indexes.entry(topic.clone()).or_default();
            for number in known.len() as i32..count {
                known.insert(number, self.partitions.len());
                self.partitions.push(Partition { topic: topic.clone(), number });
                self.next.push(None);
            }
        }
        Ok(())
    }

    /// The offset of the oldest record that each partition still has, from this index on.
    pub async fn beginnings(&mut self, from: usize) -> Result<Vec<i64>> {
        self.offsets(from, Offset::Beginning).await
    }

    /// The offset after the last committed record of each partition, from this index on.
    pub async fn ends(&mut self, from: usize) -> Result<Vec<i64>> {
        self.offsets(from, Offset::End).await
    }

    /// A topic is listed a moment before it has a leader, so this tries again for a while.
    async fn offsets(&mut self, from: usize, which: Offset) -> Result<Vec<i64>> {
        let (consumer, partitions) = (self.consumer.clone(), self.partitions[from..].to_vec());
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let ask = move || {
            let answered = consumer.offsets_for_times(list(partitions.iter().map(|it| (it, which)))?, ANSWER_WITHIN)?;
            let offsets = answered.elements().into_iter().map(|element| match (element.error(), element.offset()) {
                (Ok(()), Offset::Offset(offset)) => Ok(offset),
                (answer, _) => answer.and(Err(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable))),
            });
            offsets.collect::<KafkaResult<Vec<_>>>()
        };
        let patiently = move || {
            let began = std::time::Instant::now();
            loop {
                match ask() {
                    Err(_) if began.elapsed() < ANSWER_WITHIN => std::thread::sleep(ANSWER_WITHIN / 100),
                    answer => return answer,
                }
            }
        };
        self.explained("read the topics' offsets", blocking(patiently).await).await
    }

    /// Reads each of these partitions from its offset on.
    pub fn start(&mut self, starts: &[(usize, i64)]) -> Result<()> {
        self.stop(&Vec::from_iter(starts.iter().map(|(index, _)| *index)))?;
        starts.iter().for_each(|(index, offset)| self.next[*index] = Some(*offset));
        let added = list(starts.iter().map(|(index, offset)| (&self.partitions[*index], Offset::Offset(*offset))));
        let started = added.and_then(|it| if it.count() > 0 { self.consumer.incremental_assign(&it) } else { Ok(()) });
        started.map_err(|error| self.context.explain("read a partition", &error))
    }

    /// Gives no more records of these partitions.
    pub fn stop(&mut self, indexes: &[usize]) -> Result<()> {
        let read = indexes.iter().filter(|index| self.next[**index].take().is_some());
        let gone = list(read.map(|index| (&self.partitions[*index], Offset::Invalid)));
        let stopped = gone.and_then(|it| if it.count() > 0 { self.consumer.incremental_unassign(&it) } else { Ok(()) });
        stopped.map_err(|error| self.context.explain("stop reading a partition", &error))
    }

    /// For each partition that is being read, the offset below which it has given out every record. That is beyond the
    /// last record if a transaction's end follows it.
    pub fn positions(&self) -> Vec<Option<i64>> {
        let mut positions = self.next.clone();
        for element in self.consumer.position().iter().flat_map(TopicPartitionList::elements) {
            if let (Some(index), Offset::Offset(offset)) =
                (self.index_of(element.topic(), element.partition()), element.offset())
            {
                positions[index] = positions[index].map(|own| own.max(offset));
            }
        }
        positions
    }

    /// The next record of any partition. It is safe to cancel. After an error, make a new reader.
    pub async fn next(&mut self) -> Result<Record> {
        let consumer = self.consumer.clone();
        loop {
            match consumer.recv().await {
                Ok(message) => {
                    if let Some(record) = self.take(&message) {
                        return Ok(record);
                    }
                }
                // librdkafka connects again by itself, and `discover` tells if it cannot.
                Err(error) if is_of_a_connection(&error) => {}
                Err(error) => return Err(self.context.explain("read the topics", &error)),
            }
        }
    }

    fn index_of(&self, topic: &str, number: i32) -> Option<usize> {
        self.indexes.get(topic)?.get(&number).copied()
    }

    fn take(&mut self, message: &BorrowedMessage) -> Option<Record> {
        let (partition, offset) = (self.index_of(message.topic(), message.partition())?, message.offset());
        *self.next[partition].as_mut().filter(|next| **next <= offset)? = offset + 1;
        let header = self.header.and_then(|name| message.headers()?.iter().find(|header| header.key == name)?.value);
        Some(Record {
            partition,
            offset,
            millis: message.timestamp().to_millis().unwrap_or_default(),
            key: message.key().filter(|_| self.keeps_keys).unwrap_or_default().to_vec(),
            value: message.payload().map(<[u8]>::to_vec),
            header: header.map(<[u8]>::to_vec),
        })
    }

    /// Why a connection failed reaches the context only while the consumer is polled. The records of that are lost, so
    /// the reader is of no more use.
    async fn explained<T>(&mut self, doing: &str, answer: KafkaResult<T>) -> Result<T> {
        let error = match answer {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let _ = self.stop(&Vec::from_iter(0..self.partitions.len()));
        let _ = timeout(FAILURES_SHOW_WITHIN, self.consumer.stream().count()).await;
        Err(self.context.explain(doing, &error))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {}, partition {}", self.topic, self.number)
    }
}

fn list<'a>(offsets: impl Iterator<Item = (&'a Partition, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(&partition.topic, partition.number, offset)?;
    }
    Ok(list)
}

fn is_of_a_connection(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(BrokerTransportFailure | AllBrokersDown | Resolve | OperationTimedOut | GroupAuthorizationFailed)
    )
}
