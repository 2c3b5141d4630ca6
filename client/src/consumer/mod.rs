//! The consumer's side: declaring work, asking what may be applied, and marking it.

mod pending;
mod tasks;
mod watching;
mod worker;

use std::{collections::HashSet, time::Duration};

use ddlgate_proto::v1 as proto;

pub use self::worker::Worker;
use self::{pending::PendingCopy, watching::Watching};
use crate::{Client, Decision, Key, Result, Task, connection::call};

/// The coordinator's limit.
const KEYS_PER_CALL: usize = 10_000;

/// Names a consumer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerName {
    /// Its feed.
    pub feed: String,
    /// Its tier.
    pub tier: String,
    /// Empty: the tier's only consumer.
    pub consumer: String,
}

impl ConsumerName {
    /// The only consumer of a tier.
    pub fn new(feed: impl Into<String>, tier: impl Into<String>) -> Self {
        Self { feed: feed.into(), tier: tier.into(), consumer: String::new() }
    }

    /// One of the tier's several consumers.
    pub fn named(self, consumer: impl Into<String>) -> Self {
        Self { consumer: consumer.into(), ..self }
    }

    fn check_request(&self, epoch: u64, keys: &[Key], seen_through: u64) -> proto::CheckKeysRequest {
        let Self { feed, tier, consumer } = self.clone();
        let keys = keys.iter().map(Key::to_wire).collect();
        proto::CheckKeysRequest { feed, tier, consumer, epoch, keys, seen_through, ..Default::default() }
    }
}

/// An agent that applies its share of a tier, or guards a replica.
///
/// Declare the rows above [`Consumer::seen_through`] with [`Consumer::check`], then do what [`Consumer::next_tasks`]
/// hands out. The tasks come from the coordinator's own list, so they include all that an earlier run left pending.
#[derive(Debug)]
pub struct Consumer {
    client: Client,
    name: ConsumerName,
    joined: proto::JoinConsumerResponse,
    /// Tasks that must run once and are not finished. Within an epoch the coordinator would call them safe again.
    handed_out: HashSet<Key>,
    watching: Watching,
    /// `None` unless the consumer has asked for it.
    pending: Option<PendingCopy>,
}

impl Client {
    /// Joins as a consumer, and so fences whoever did before.
    pub async fn join_consumer(&self, name: &ConsumerName) -> Result<Consumer> {
        self.join(name, None).await
    }

    /// Joins as a standby does: only if no other process has joined or reported conditions as this consumer within this time.
    pub async fn join_consumer_if_free(&self, name: &ConsumerName, silence: Duration) -> Result<Option<Consumer>> {
        Ok(Some(self.join(name, Some(silence)).await?).filter(|consumer| consumer.joined.epoch != 0))
    }

    async fn join(&self, name: &ConsumerName, silence: Option<Duration>) -> Result<Consumer> {
        let ConsumerName { feed, tier, consumer } = name.clone();
        let unless_heard_within = silence.and_then(|silence| silence.try_into().ok());
        let request = proto::JoinConsumerRequest { feed, tier, consumer, unless_heard_within };
        let joined = call!(self.connection, consumer.join_consumer, request).await?;
        Ok(Consumer { joined, ..self.unjoined_consumer(name) })
    }

    /// Acts as a consumer without fencing anyone. Its writes are [`crate::Reason::Fenced`] once any process has joined.
    pub fn unjoined_consumer(&self, name: &ConsumerName) -> Consumer {
        Consumer {
            client: self.clone(),
            name: name.clone(),
            joined: Default::default(),
            handed_out: HashSet::new(),
            watching: Watching::default(),
            pending: None,
        }
    }

    /// The decisions that the consumer would get, if it had seen through this position. Changes nothing.
    pub async fn preview(&self, name: &ConsumerName, keys: &[Key], seen_through: u64) -> Result<Vec<Decision>> {
        let request = proto::CheckKeysRequest { dry_run: true, ..name.check_request(0, keys, seen_through) };
        Decision::all_from_wire(keys, call!(self.connection, consumer.check_keys, request).await?)
    }

    /// The consumer's oldest pending keys, `most` of them at the most. Listing releases nothing.
    pub async fn pending_keys(&self, name: &ConsumerName, most: usize) -> Result<Vec<Key>> {
        let (mut keys, mut page_token) = (Vec::new(), Some(String::new()));
        while let Some(token) = page_token.take().filter(|_| keys.len() < most) {
            let page;
            (page, page_token) = self.page_of_pending_keys(name, most - keys.len(), token).await?;
            keys.extend(page);
        }
        Ok(keys)
    }

    async fn page_of_pending_keys(
        &self,
        name: &ConsumerName,
        size: usize,
        page_token: String,
    ) -> Result<(Vec<Key>, Option<String>)> {
        let ConsumerName { feed, tier, consumer } = name.clone();
        let page_size = size.min(KEYS_PER_CALL) as i32;
        let request = proto::ListPendingKeysRequest { feed, tier, consumer, page_size, page_token };
        let page = call!(self.connection, query.list_pending_keys, request).await?;
        let next = Some(page.next_page_token).filter(|token| !token.is_empty());
        Ok((page.keys.into_iter().filter_map(Key::from_wire).collect(), next))
    }

    async fn check_waiting(
        &self,
        request: proto::CheckKeysRequest,
        wait: Duration,
    ) -> Result<proto::CheckKeysResponse> {
        let longest = prost_types::Duration { seconds: i64::MAX, nanos: 0 };
        let request = proto::CheckKeysRequest { wait: Some(wait.try_into().unwrap_or(longest)), ..request };
        call!(self.connection, consumer.check_keys, request, wait).await
    }
}

impl Consumer {
    /// All of this consumer's rows at or below it are declared or applied. Read on from there.
    pub fn seen_through(&self) -> u64 {
        self.joined.seen_through
    }

    /// Changes when the feed is rewound or made anew: whatever was cached is then void.
    pub fn incarnation(&self) -> &str {
        &self.joined.incarnation
    }

    /// Declares the keys, promises that with them all of this consumer's rows at or below `seen_through` are declared
    /// or applied, and judges each key. Zero promises nothing.
    ///
    /// Takes any number of keys: the promise is sent only once the last of them is declared.
    pub async fn check(&mut self, keys: &[Key], seen_through: u64) -> Result<Vec<Decision>> {
        let (earlier, last) = keys.split_at(keys.len().saturating_sub(KEYS_PER_CALL));
        for part in earlier.chunks(KEYS_PER_CALL) {
            self.check_part(part, 0, Duration::ZERO).await?;
        }
        let on_last = self.check_part(last, seen_through, Duration::ZERO).await?;
        self.joined.seen_through = self.joined.seen_through.max(seen_through);
        let mut decisions = Vec::with_capacity(keys.len());
        for part in earlier.chunks(KEYS_PER_CALL) {
            decisions.extend(self.check_part(part, 0, Duration::ZERO).await?);
        }
        decisions.extend(on_last);
        Ok(decisions)
    }

    /// Declares and judges up to 10,000 keys. If every one must wait, waits until one need not, or for `wait`.
    pub async fn wait_for(&mut self, keys: &[Key], wait: Duration) -> Result<Vec<Decision>> {
        self.check_part(keys, 0, wait).await
    }

    async fn check_part(&self, keys: &[Key], seen_through: u64, wait: Duration) -> Result<Vec<Decision>> {
        let request = self.name.check_request(self.joined.epoch, keys, seen_through);
        Decision::all_from_wire(keys, self.client.check_waiting(request, wait).await?)
    }

    /// For the guard of a replica: reports its applied position, which may go back.
    pub async fn report_position(&mut self, position: u64, source_position: &str) -> Result<()> {
        let request = self.name.check_request(self.joined.epoch, &[], position);
        let request = proto::CheckKeysRequest { source_position: source_position.into(), ..request };
        call!(self.client.connection, consumer.check_keys, request).await?;
        self.joined.seen_through = position;
        Ok(())
    }

    /// For the guard of a replica: reports its server id, and that of its source, which is empty if it is not known.
    pub async fn report_source(&mut self, server: &str, source_server: &str) -> Result<()> {
        let ConsumerName { feed, tier, consumer } = self.name.clone();
        let (epoch, server, source_server) = (self.joined.epoch, server.into(), source_server.into());
        let request = proto::ReportSourceRequest { feed, tier, consumer, epoch, server, source_server };
        call!(self.client.connection, consumer.report_source, request).await.map(drop)
    }

    /// Deletes the records of the `voided` tables, an operator's requests too, and then records each table of
    /// `complete` with the position from which its copy equals the source. A table goes by its uid, and `complete`
    /// never overwrites a request. So void a table when its snapshot begins, and when it is dropped.
    ///
    /// Long lists take several calls, and all are voided before any is recorded.
    pub async fn report_snapshots(&mut self, mut complete: &[(u64, u64)], mut voided: &[u64]) -> Result<()> {
        loop {
            let (voided_now, complete_now);
            (voided_now, voided) = voided.split_at(voided.len().min(KEYS_PER_CALL));
            (complete_now, complete) = complete.split_at(complete.len().min(KEYS_PER_CALL - voided_now.len()));
            let ConsumerName { feed, tier, consumer } = self.name.clone();
            let snapshot = |&(table_uid, position)| proto::CompleteSnapshot { table_uid, position };
            let request = proto::ReportSnapshotsRequest {
                feed,
                tier,
                consumer,
                epoch: self.joined.epoch,
                complete: complete_now.iter().map(snapshot).collect(),
                voided: voided_now.to_vec(),
            };
            call!(self.client.connection, consumer.report_snapshots, request).await?;
            if voided.is_empty() && complete.is_empty() {
                return Ok(());
            }
        }
    }

    /// Makes the producer count the log's rows for this tier, and place each `FILE:OFFSET`. [`Client::row_counts`] has
    /// what comes of it.
    pub async fn request_row_counts(&mut self, offsets: Vec<String>) -> Result<()> {
        let ConsumerName { feed, tier, consumer } = self.name.clone();
        let request = proto::RequestRowCountsRequest { feed, tier, consumer, epoch: self.joined.epoch, offsets };
        call!(self.client.connection, row_count.request_row_counts, request).await.map(drop)
    }

    /// Marks a gap without an operator's skip. That is right only if the tier keeps none of the gap's tables.
    pub async fn pass_gap(&mut self, position: u64, ordinal: u32) -> Result<()> {
        let ConsumerName { feed, tier, consumer } = self.name.clone();
        let (epoch, gap) = (self.joined.epoch, Some(proto::DdlKey { position, ordinal }));
        let request = proto::PassGapRequest { feed, tier, consumer, epoch, gap };
        call!(self.client.connection, consumer.pass_gap, request).await.map(drop)
    }

    /// Records the keys as applied, and returns the tier's checkpoint. Each 10,000 are marked all or none.
    pub async fn mark(&mut self, keys: &[Key]) -> Result<u64> {
        let mut parts = keys.chunks(KEYS_PER_CALL);
        let mut checkpoint = self.mark_part(parts.next().unwrap_or_default()).await?;
        for part in parts {
            checkpoint = self.mark_part(part).await?;
        }
        Ok(checkpoint)
    }

    async fn mark_part(&mut self, part: &[Key]) -> Result<u64> {
        let ConsumerName { feed, tier, consumer } = self.name.clone();
        let keys = part.iter().map(Key::to_wire).collect();
        let request = proto::MarkAppliedRequest { feed, tier, consumer, epoch: self.joined.epoch, keys };
        let checkpoint = call!(self.client.connection, consumer.mark_applied, request).await?.checkpoint;
        for key in part {
            self.handed_out.remove(key);
            self.pending.iter_mut().for_each(|copy| copy.remove(key));
        }
        Ok(checkpoint)
    }

    /// Marks a task as done, and returns the tier's checkpoint.
    pub async fn finish(&mut self, task: Task) -> Result<u64> {
        self.mark(&[task.key]).await
    }
}
