//! The partitions of some topics, each with a queue of the records that are read and not yet due.
//!
//! The queues share a budget. A partition that overflows it is stopped, and is read again from there once it has room.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use ddlgate_client::{Condition, ConditionKind};
use ddlgate_kafka::{Admin, Partition, Reader, Record};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{RecordName, Topics};
use crate::{conditions::PATIENCE, error::Result};

const BUDGET: usize = 8 << 20;
/// A partition may queue this much, or its share of the budget, however full the others are.
const SMALLEST_SHARE: usize = 16 << 10;
const OBSTACLES_SHOWN: usize = 8;

/// Where to begin in each partition. It is stored with the sink's progress, so its names are part of the format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Offsets {
    /// By topic, and by the partition's number.
    topics: BTreeMap<String, Vec<i64>>,
    /// Records that were sent before this time may have been deleted unread. It is in milliseconds since 1970.
    lost_until: i64,
}

pub(crate) struct Partitions<'a, T> {
    topics: &'a Topics,
    header: Option<&'static str>,
    /// `None` until the first discovery.
    reader: Option<Reader>,
    start: Offsets,
    /// By the index that their records have.
    all: Vec<State<T>>,
    queued_bytes: usize,
    /// The first record of each partition that was wanted and is gone.
    losses: Vec<RecordName>,
    /// What [`Self::until_record`] has got.
    arrived: Option<ddlgate_kafka::Result<Record>>,
    discovered_at: Option<Instant>,
    /// When the partitions' ends were last asked for.
    ends_asked_at: Option<Instant>,
}

struct State<T> {
    queue: VecDeque<Queued<T>>,
    queued_bytes: usize,
    /// Every record below this has been given out.
    read_to: i64,
    /// The first record for which the queue had no room. None after it is queued either.
    overflow: Option<i64>,
    is_reading: bool,
    /// Whether it is read on past an overflow.
    is_searched: bool,
    /// Its end when that was last asked for, until it has been read that far.
    end: Option<i64>,
    /// When the last record that was given out was sent.
    last_millis: Option<i64>,
    /// The offset from which records are missing, and when that was noticed. The first record that is left ends this.
    loss: Option<(i64, i64)>,
    /// Why it is not read on.
    blocked: Option<Condition>,
}

struct Queued<T> {
    offset: i64,
    bytes: usize,
    item: T,
}

impl<T> State<T> {
    /// The first record that is not done with.
    fn first_open(&self) -> i64 {
        self.queue.front().map(|first| first.offset).or(self.overflow).unwrap_or(self.read_to)
    }
}

impl<'a, T> Partitions<'a, T> {
    /// Its records have the header of this name. It connects at the first discovery.
    pub fn new(topics: &'a Topics, header: Option<&'static str>, start: Offsets) -> Self {
        let (reader, all, queued_bytes, arrived, discovered_at, ends_asked_at) = Default::default();
        Self {
            topics,
            header,
            reader,
            start,
            all,
            queued_bytes,
            losses: Vec::new(),
            arrived,
            discovered_at,
            ends_asked_at,
        }
    }

    /// By the index that their records have.
    pub fn names(&self) -> &[Partition] {
        self.reader.as_ref().map_or(&[], |reader| &reader.partitions()[..self.all.len()])
    }

    /// Records that were sent before this time may have been deleted unread. Zero if none were.
    pub fn lost_until(&self) -> i64 {
        self.start.lost_until
    }

    /// The first record that each partition has lost, unless that is to be skipped.
    pub fn unskipped_losses(&self) -> impl Iterator<Item = &RecordName> {
        self.losses.iter().filter(|name| !self.topics.skipped.contains(name))
    }

    /// Every record of a partition below this has been given out.
    pub fn read_to(&self, index: usize) -> i64 {
        self.all[index].read_to
    }

    /// Stops a partition or reads it on, for a reader that keeps the records itself.
    pub fn pause(&mut self, index: usize, pauses: bool) -> Result<()> {
        match (self.all[index].is_reading, pauses) {
            (true, true) => self.stop(index),
            (false, false) => self.read(index),
            _ => Ok(()),
        }
    }

    /// Begins to read the partitions that are new, unless it has looked for them within so long.
    pub async fn discover(&mut self, unless_within: Duration) -> Result<()> {
        if self.discovered_at.is_some_and(|at| at.elapsed() < unless_within) {
            return Ok(());
        }
        Box::pin(self.add_new()).await
    }

    async fn add_new(&mut self) -> Result<()> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                let reader = Reader::new(&self.topics.cluster, &self.topics.patterns)?;
                self.reader.insert(self.header.into_iter().fold(reader, Reader::keeping_header))
            }
        };
        reader.discover().await?;
        let known = self.all.len();
        if reader.partitions().len() > known {
            let (beginnings, ends) = (reader.beginnings(known).await?, reader.ends(known).await?);
            let new = reader.partitions()[known..].to_vec();
            let compacted = compacted_among(self.topics, &new).await?;
            for ((name, beginning), end) in new.iter().zip(beginnings).zip(ends) {
                self.add(name, (beginning, end), compacted.contains(&name.topic))?;
            }
        }
        self.discovered_at = Some(Instant::now());
        Ok(())
    }

    fn add(&mut self, name: &Partition, (beginning, end): (i64, i64), is_compacted: bool) -> Result<()> {
        let stored = self.start.topics.get(&*name.topic).and_then(|all| all.get(name.number as usize));
        let wanted = stored.copied().unwrap_or(0);
        let is_lost = !(beginning..=end).contains(&wanted);
        self.losses.extend(is_lost.then(|| RecordName {
            topic: name.topic.to_string(),
            partition: name.number,
            offset: wanted,
        }));
        let blocked = is_compacted.then(|| {
            let cause = format!("The topic {} has cleanup.policy=compact, which drops changes.", name.topic);
            let cure = "Set it to delete, and start the agent again. What was dropped needs a new snapshot.";
            Condition::new(ConditionKind::TableHeld, cause, cure).about(&*name.topic).needing_person()
        });
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        self.all.push(State {
            queue: VecDeque::new(),
            queued_bytes: 0,
            read_to: if is_lost { beginning } else { wanted },
            overflow: None,
            is_reading: false,
            is_searched: false,
            end: Some(end),
            last_millis: None,
            loss: is_lost.then_some((wanted, now)),
            blocked,
        });
        self.note_if_at_end(self.all.len() - 1);
        self.read(self.all.len() - 1)
    }

    fn reader(&mut self) -> &mut Reader {
        self.reader.as_mut().expect("a partition is known only after a discovery")
    }

    fn read(&mut self, index: usize) -> Result<()> {
        let state = &mut self.all[index];
        state.is_reading = state.blocked.is_none();
        let start = state.is_reading.then_some((index, state.read_to));
        Ok(self.reader().start(start.as_slice())?)
    }

    fn stop(&mut self, index: usize) -> Result<()> {
        self.all[index].is_reading = false;
        Ok(self.reader().stop(&[index])?)
    }

    /// The next record that has a value and is not to be skipped, if one has arrived.
    pub fn next(&mut self) -> Result<Option<Record>> {
        while let Some(record) = self.arrived.take().or_else(|| self.reader.as_mut()?.next().now_or_never()) {
            let record = record?;
            let state = &mut self.all[record.partition];
            (state.read_to, state.last_millis) = (record.offset + 1, Some(record.millis));
            if let Some((_, noticed)) = state.loss.take() {
                self.start.lost_until = self.start.lost_until.max(noticed.min(record.millis));
            }
            self.note_if_at_end(record.partition);
            let is_skipped = !self.topics.skipped.is_empty() && self.topics.skipped.contains(&self.name_of(&record));
            if record.value.is_some() && !is_skipped {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn note_if_at_end(&mut self, index: usize) {
        let state = &mut self.all[index];
        if state.end.take_if(|end| state.read_to >= *end).is_some()
            && let Some((_, noticed)) = state.loss.take()
        {
            self.start.lost_until = self.start.lost_until.max(noticed);
        }
    }

    /// Waits until [`Self::next`] may have something. It is safe to cancel.
    pub async fn until_record(&mut self) {
        match &mut self.reader {
            _ if self.arrived.is_some() => {}
            Some(reader) => self.arrived = Some(reader.next().await),
            None => std::future::pending().await,
        }
    }

    pub fn name_of(&self, record: &Record) -> RecordName {
        let Partition { topic, number } = &self.names()[record.partition];
        RecordName { topic: topic.to_string(), partition: *number, offset: record.offset }
    }

    /// Reads no further than this record, which is the last that was given out.
    pub fn block(&mut self, record: &Record, why: &str) -> Result<()> {
        let (partition, name) = (&self.names()[record.partition], self.name_of(record));
        let cause = format!("The record at {partition}, offset {} cannot be read: {why}.", record.offset);
        let cure = format!("To go on without it, start the agent with --skip-record {name}.");
        let blocked = Condition::new(ConditionKind::TableHeld, cause, cure).about(name.to_string()).needing_person();
        let state = &mut self.all[record.partition];
        (state.read_to, state.blocked) = (record.offset, Some(blocked));
        self.stop(record.partition)
    }

    fn share(&self) -> usize {
        (BUDGET / self.all.len().max(1)).max(SMALLEST_SHARE)
    }

    /// Queues what the last record has become, which takes about so much memory, if there is room.
    pub fn queue(&mut self, (index, offset): (usize, i64), item: T, bytes: usize) -> Result<()> {
        let (share, bytes) = (self.share(), bytes + size_of::<Queued<T>>());
        let state = &mut self.all[index];
        if state.overflow.is_none() && (self.queued_bytes < BUDGET || state.queued_bytes < share) {
            state.queue.push_back(Queued { offset, bytes, item });
            (state.queued_bytes, self.queued_bytes) = (state.queued_bytes + bytes, self.queued_bytes + bytes);
            return Ok(());
        }
        state.overflow.get_or_insert(offset);
        if state.is_searched { Ok(()) } else { self.stop(index) }
    }

    pub fn first(&self, index: usize) -> Option<&T> {
        self.all[index].queue.front().map(|first| &first.item)
    }

    pub fn last(&self, index: usize) -> Option<&T> {
        self.all[index].queue.back().map(|last| &last.item)
    }

    pub fn has_queued(&self) -> bool {
        self.queued_bytes > 0
    }

    /// Takes the first item of a partition's queue, if it is due.
    pub fn take_first_if(&mut self, index: usize, is_due: impl FnOnce(&T) -> bool) -> Result<Option<T>> {
        let Some(first) = self.first(index).is_some_and(is_due).then(|| self.all[index].queue.pop_front()).flatten()
        else {
            return Ok(None);
        };
        self.release(index, first.bytes).map(|()| Some(first.item))
    }

    /// Takes the items of a partition's queue that are due, wherever they stand.
    pub fn take_all_if(&mut self, index: usize, is_due: impl Fn(&T) -> bool) -> Result<Vec<T>> {
        let queue = std::mem::take(&mut self.all[index].queue);
        let (due, later): (VecDeque<_>, _) = queue.into_iter().partition(|queued| is_due(&queued.item));
        self.all[index].queue = later;
        self.release(index, due.iter().map(|queued| queued.bytes).sum())?;
        Ok(due.into_iter().map(|queued| queued.item).collect())
    }

    fn release(&mut self, index: usize, bytes: usize) -> Result<()> {
        let share = self.share();
        let state = &mut self.all[index];
        (state.queued_bytes, self.queued_bytes) = (state.queued_bytes - bytes, self.queued_bytes - bytes);
        let Some(overflow) = state.overflow.take_if(|_| state.queued_bytes < share / 2) else { return Ok(()) };
        // A record that blocks it comes again.
        (state.read_to, state.is_searched, state.blocked) = (overflow, false, None);
        self.arrived.take_if(|arrived| arrived.as_ref().is_ok_and(|record| record.partition == index));
        self.read(index)
    }

    /// Says whether every partition has been read to the end that it had at some moment after `since`, or is blocked. If
    /// not, it reads them that far, though their records cannot be queued. It leaves out those that `is_spared` chooses, by
    /// their first queued item and by the time at which their last record was sent.
    pub async fn has_looked(
        &mut self,
        since: Instant,
        is_spared: impl Fn(Option<&T>, Option<i64>) -> bool,
    ) -> Result<bool> {
        if Instant::now() < since {
            return Ok(false);
        }
        if self.ends_asked_at.is_none_or(|at| at < since) {
            self.ends().await?;
        }
        self.pass_markers();
        let mut has_looked = true;
        for index in 0..self.all.len() {
            let state = &self.all[index];
            let is_done = state.end.is_none() || state.blocked.is_some();
            if !is_done && !is_spared(self.first(index), state.last_millis) {
                (has_looked, self.all[index].is_searched) = (false, true);
                if !self.all[index].is_reading {
                    self.read(index)?;
                }
            }
        }
        Ok(has_looked)
    }

    /// Stops reading past overflows.
    pub fn end_search(&mut self) {
        self.all.iter_mut().for_each(|state| state.is_searched = false);
    }

    /// Where all partitions end now.
    pub async fn ends(&mut self) -> Result<Vec<(Partition, i64)>> {
        let asked_at = Instant::now();
        self.discover(Duration::ZERO).await?;
        let ends = self.reader().ends(0).await?;
        for (index, end) in ends.iter().enumerate() {
            self.all[index].end = Some(*end);
            self.note_if_at_end(index);
        }
        self.ends_asked_at = Some(asked_at);
        Ok(self.names().iter().cloned().zip(ends).collect())
    }

    /// The markers that end Kafka's transactions have offsets too.
    pub fn pass_markers(&mut self) {
        let Some(reader) = self.reader.as_ref().filter(|_| self.arrived.is_none()) else { return };
        for (index, position) in reader.positions().into_iter().enumerate().take(self.all.len()) {
            self.all[index].read_to = position.unwrap_or(self.all[index].read_to);
            self.note_if_at_end(index);
        }
    }

    /// Drops the [`Self::ends`] below which no record is queued or unread.
    pub fn drop_passed(&self, ends: &mut Vec<(Partition, i64)>) {
        while let Some((name, end)) = ends.last()
            && self.names().iter().zip(&self.all).any(|(own, state)| own == name && state.first_open() >= *end)
        {
            ends.pop();
        }
    }

    /// Where to begin so that each queued record comes again, and each that `kept` names for a partition's index.
    pub fn offsets(&self, kept: impl Fn(usize) -> Option<i64>) -> Offsets {
        let mut offsets = self.start.clone();
        for (index, (name, state)) in self.names().iter().zip(&self.all).enumerate() {
            let offset = state.loss.map_or(state.first_open(), |(wanted, _)| wanted);
            let all = offsets.topics.entry(name.topic.to_string()).or_default();
            all.resize(all.len().max(name.number as usize + 1), 0);
            all[name.number as usize] = kept(index).map_or(offset, |kept| kept.min(offset));
        }
        offsets
    }

    /// Why some partitions are not read on.
    pub fn blocks(&self) -> impl Iterator<Item = &Condition> {
        let mut subjects = BTreeSet::new();
        self.all.iter().filter_map(|state| state.blocked.as_ref()).filter(move |it| subjects.insert(&it.subject))
    }

    /// Whether a partition is blocked, and may have unread records that were sent before this time.
    pub fn is_blocked_before(&self, millis: i64) -> bool {
        self.all.iter().any(|state| state.blocked.is_some() && state.last_millis.is_none_or(|last| last <= millis))
    }

    /// Its blocks, or else that there is no topic.
    pub fn obstacles(&self) -> Vec<Condition> {
        if self.discovered_at.is_none() || !self.all.is_empty() {
            return self.blocks().take(OBSTACLES_SHOWN).cloned().collect();
        }
        let cause = format!("It waits for a topic: none of {} exists yet.", self.topics);
        let cure =
            "The agent goes on by itself once there is one. Check its name in --source, and what is to write it.";
        vec![Condition::new(ConditionKind::Retrying, cause, cure).about("--source").needing_person_after(PATIENCE)]
    }
}

async fn compacted_among(topics: &Topics, partitions: &[Partition]) -> Result<BTreeSet<Arc<str>>> {
    let names = BTreeSet::from_iter(partitions.iter().map(|partition| partition.topic.clone()));
    let answers = Admin::new(&topics.cluster)?.are_compacted(&Vec::from_iter(names.iter().map(|it| &**it))).await?;
    Ok(names.into_iter().zip(answers).filter(|(_, is_compacted)| *is_compacted).map(|(name, _)| name).collect())
}
