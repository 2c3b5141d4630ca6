//! The topic of `ddlgate agent publish`. Each line has the next number, so its partitions merge into the order in which
//! they were written, and a loss shows.
//!
//! A line is delivered as the publisher's own pipeline delivered it, but a DDL is taken from the feed.

mod announced;
mod deliver;

use std::{collections::HashMap, time::Duration};

use ddlgate_change::{Sink, Table};
use ddlgate_client::{Condition, ConditionKind};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(super) use self::announced::Shared;
use super::{
    RecordName,
    reader::{Order, TopicReader},
};
use crate::{
    Error,
    conditions::PATIENCE,
    error::Result,
    lines::header,
    pipeline::{Snapshots, delivery::Delivery, dispatch::Dispatcher, holds::Lane, source::Step},
    shell,
};

const RECORDS_PER_STEP: usize = 10_000;
/// The partitions show a transaction's records one after the other. A line counts as lost only after this.
const ALL_SHOW_WITHIN: Duration = Duration::from_secs(3);
/// A snapshot that the publisher takes by itself begins within this, and so does one that it is asked for.
const SNAPSHOT_BEGINS_WITHIN: Duration = Duration::from_secs(3);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Numbered {
    /// The partition of the last line, which mostly has the next too.
    last_partition: usize,
    /// Since when the next line has been missing, though a later one is there.
    missing_since: Option<Instant>,
    /// Since when nothing has come.
    quiet_since: Option<Instant>,
    /// When the publisher was asked for each table's snapshot.
    asked: HashMap<Table, Instant>,
    /// The catalog's revision when the tables that cascades join were last given to one reader.
    joined_at: Option<u64>,
    /// Whether the lines of the next DDLs are lost, and not just left out.
    is_past_a_loss: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// The number of the last line that was taken. It is zero before the first.
    line: u64,
    /// The publisher's tier, once a watermark has named it.
    publisher: String,
}

pub(super) struct Queued {
    /// A watermark has that of the line before it.
    number: u64,
    /// A watermark names the publisher's tier.
    publisher: Option<String>,
    text: Vec<u8>,
    partition: usize,
    offset: i64,
}

/// What follows the last line.
enum Next {
    Nothing,
    Line(Queued),
    /// The lines before this one are lost.
    AfterLoss(Queued),
}

impl Queued {
    /// The number of the line that it follows.
    fn follows(&self) -> u64 {
        self.number.saturating_sub(u64::from(self.publisher.is_none()))
    }

    fn rank(&self) -> (u64, bool) {
        (self.number, self.publisher.is_some())
    }
}

impl Order for Numbered {
    type Shared = Shared;
    type Item = Queued;
    type Bookmark = Bookmark;

    const HEADER: Option<&'static str> = Some(header::NAME);

    fn opened<S: Sink>(reader: &mut TopicReader<'_, Self>, delivery: &Delivery<'_, S>) {
        reader.job.shared.add(delivery.copies.entries().map(|(table, _)| table));
        if reader.lane == Lane::Main {
            reader.job.shared.main_line.set(reader.bookmark.line);
        }
    }

    async fn step<S: Sink>(reader: &mut TopicReader<'_, Self>, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let step = match reader.next_line().await? {
            Next::Line(line) => reader.deliver(line, false, dispatcher).await?,
            Next::AfterLoss(line) => reader.deliver(line, true, dispatcher).await?,
            Next::Nothing => reader.rest(dispatcher).await?,
        };
        if reader.lane == Lane::Main && !reader.has_reached_end && reader.has_taken_all() {
            reader.has_reached_end = true;
        }
        Ok(step)
    }
}

impl TopicReader<'_, Numbered> {
    /// Takes the next line or watermark from the queues, if it has arrived.
    async fn next_line(&mut self) -> Result<Next> {
        for _ in 0..RECORDS_PER_STEP {
            if let Some(line) = self.take_due()? {
                (self.order.missing_since, self.order.quiet_since) = (None, None);
                return Ok(Next::Line(line));
            }
            if !self.read_record()? {
                break;
            }
        }
        let firsts = Vec::from_iter((0..self.partitions.names().len()).map(|index| self.partitions.first(index)));
        let Some(earliest) = firsts.iter().flatten().min_by_key(|line| line.rank()).map(|line| line.partition) else {
            return Ok(Next::Nothing);
        };
        // Each partition gets a watermark after every line, unless it was added since the publisher began.
        let has_all_firsts = firsts.iter().all(Option::is_some);
        let since = *self.order.missing_since.get_or_insert_with(Instant::now) + ALL_SHOW_WITHIN;
        let has_looked = has_all_firsts || self.partitions.has_looked(since, |first, _| first.is_some()).await?;
        let is_blocked = !has_all_firsts && self.partitions.blocks().next().is_some();
        if !has_looked || is_blocked {
            return Ok(Next::Nothing);
        }
        self.order.missing_since = None;
        self.partitions.end_search();
        Ok(match self.take_due()? {
            Some(line) => Next::Line(line),
            None => self.partitions.take_first_if(earliest, |_| true)?.map_or(Next::Nothing, Next::AfterLoss),
        })
    }

    fn take_due(&mut self) -> Result<Option<Queued>> {
        let (count, last) = (self.partitions.names().len(), self.bookmark.line);
        for index in (0..count).map(|step| (self.order.last_partition + step) % count) {
            while let Some(line) = self.partitions.take_first_if(index, |line| line.follows() <= last)? {
                if line.follows() == last {
                    self.order.last_partition = index;
                    return Ok(Some(line));
                }
            }
        }
        Ok(None)
    }

    /// Says whether there was one.
    fn read_record(&mut self) -> Result<bool> {
        let Some(mut record) = self.partitions.next()? else { return Ok(false) };
        let names = self.partitions.names();
        if names[record.partition].topic != names[0].topic {
            return Err(Error::Config("--format ddlgate reads one topic, and --source names several".into()));
        }
        let unreadable = self.job.shared.why_unreadable(|| self.partitions.name_of(&record));
        match (record.header.as_deref().and_then(header::parse), unreadable) {
            (None, _) => self.partitions.block(&record, "`ddlgate agent publish` did not write it; check --format")?,
            (_, Some(why)) => self.partitions.block(&record, &why)?,
            (Some((number, _)), None) if number < self.job.shared.torn_before.get() => {}
            (Some((number, publisher)), None) => {
                let (publisher, text) = (publisher.map(Into::into), record.value.take().unwrap_or_default());
                let (partition, offset, bytes) = (record.partition, record.offset, text.len());
                self.partitions.queue(
                    (partition, offset),
                    Queued { number, publisher, text, partition, offset },
                    bytes,
                )?;
            }
        }
        Ok(true)
    }

    fn name_of(&self, line: &Queued) -> RecordName {
        let name = &self.partitions.names()[line.partition];
        RecordName { topic: name.topic.to_string(), partition: name.number, offset: line.offset }
    }

    /// There is no line to deliver. A second reader may have got to where the main reader stands.
    async fn rest<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let quiet_since = *self.order.quiet_since.get_or_insert_with(Instant::now);
        if self.lane != Lane::Main {
            return Ok(if self.bookmark.line >= self.job.shared.main_line.get() { Step::Beyond } else { Step::Idle });
        }
        if quiet_since.elapsed() >= SNAPSHOT_BEGINS_WITHIN {
            self.ask_for_snapshots(dispatcher).await?;
        }
        Ok(Step::Idle)
    }

    /// The publisher knows nothing of a table that only this copy lacks, as after a loss or a wider filter.
    async fn ask_for_snapshots<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<()> {
        let (awaited, Self { feed, bookmark, order, .. }) =
            (self.tables.awaited(&self.feed, self.lane, &dispatcher.delivery), &mut *self);
        order.asked.retain(|table, at| at.elapsed() < ASK_AGAIN_AFTER && awaited.contains(table));
        let new = Vec::from_iter(awaited.iter().filter(|table| !order.asked.contains_key(table)).cloned());
        let (Some(first), false) = (awaited.first(), new.is_empty() || bookmark.publisher.is_empty()) else {
            self.obstacle.take_if(|_| awaited.is_empty());
            return Ok(());
        };
        order.asked.extend(new.iter().map(|table| (table.clone(), Instant::now())));
        let reason = format!("tier {:?} lacks these tables", dispatcher.tier.name());
        let refusal = feed.client.request_snapshots(&feed.name, &bookmark.publisher, &new, &reason).await.err();
        let others = if awaited.len() > 1 { format!(" and {} more tables", awaited.len() - 1) } else { String::new() };
        let cause = format!("It waits for a snapshot of {first}{others} from the publisher.");
        let waiting = |cure| Condition::new(ConditionKind::Retrying, &cause, cure).about("snapshots");
        self.obstacle = Some(match refusal {
            None => {
                waiting("It has asked for that. Check that the publisher runs.".into()).needing_person_after(PATIENCE)
            }
            Some(refusal) => {
                let ask = shell::tier_snapshot(&feed.name, &bookmark.publisher, first);
                waiting(format!("It could not ask for that ({refusal}); run `{ask}`.")).needing_person()
            }
        });
        Ok(())
    }

    /// Whether the sink was given the rows that its tables had where the tier began.
    fn is_seeded(&self) -> bool {
        self.options.snapshots == Snapshots::Seeded
    }
}
