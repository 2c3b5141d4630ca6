//! Cuts the log into stretches for one tier, and reports the mark at the end of each.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition,
    gtid::{FileOffset, before_next},
    source::{Source, random_server_id},
};
use ddlgate_client::{
    Client, RowCountReporter,
    proto::{Mark, PlacedOffset, placed_offset::Answer},
};
use tokio::time::{Instant, timeout_at};

use super::{empty, tally::Tally};
use crate::{
    error::Result,
    pipeline::{Binlog, Options, feed::Feed, holds::Lane, place::Place, reader::Reader},
};

/// A stretch ends after so many rows, or so long after its first transaction if the log pauses.
const ROWS_PER_STRETCH: u64 = 10_000;
const STRETCH_LASTS: Duration = Duration::from_millis(100);
/// Both double each time that the tier has this many more marks, so that one which is away costs little.
const MARKS_PER_DOUBLING: u64 = 4_096;
const MARKS_PER_CALL: usize = 64;
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Job<'a> {
    pub client: &'a Client,
    pub options: &'a Options,
    pub binlog: &'a Binlog,
    pub tier: &'a str,
    pub reporter: &'a RowCountReporter,
}

/// Reads on from a mark.
struct Counter<'a> {
    reader: Reader<'a>,
    tally: Tally,
    /// Those that are not reported yet.
    marks: Vec<Mark>,
    /// The position of the last mark. `None` until it knows where the first one lies.
    marked: Option<u64>,
}

impl<'a> Job<'a> {
    /// Returns if the tier's marks are gone, as after a reset.
    pub async fn run(&self, is_under_way: impl Fn()) -> Result<()> {
        let mut counter = self.counter(self.mark_at(u64::MAX).await?).await?;
        let source = counter.reader.source().await?.database.clone();
        if counter.marked.is_none() {
            counter.tally.empty_tables = empty::tables(self.client, self.options, &source).await?;
        }
        is_under_way();
        let (mut doublings, mut reported, mut look_due) = (0, counter.marked, Instant::now());
        let mut stretch_ends = None::<Instant>;
        loop {
            let is_idle = !counter.step().await?;
            let now = Instant::now();
            let is_old = stretch_ends.is_some_and(|end| now >= end);
            if counter.tally.rows >= ROWS_PER_STRETCH << doublings || is_idle && is_old {
                counter.mark();
            }
            let lasts = STRETCH_LASTS * (1 << doublings);
            stretch_ends = counter.is_within_stretch().then(|| stretch_ends.unwrap_or(now + lasts));
            let is_time_to_look = now >= look_due;
            if !counter.marks.is_empty() && (is_idle || is_time_to_look || counter.marks.len() >= MARKS_PER_CALL) {
                let stored = self.reporter.report(self.tier, std::mem::take(&mut counter.marks), Vec::new()).await?;
                (doublings, reported) = ((stored / MARKS_PER_DOUBLING).min(16), counter.marked);
            }
            if is_time_to_look {
                let counts = self.client.row_counts(&self.options.feed, self.tier, u64::MAX, 1).await?;
                if counts.marks.last().map(|mark| mark.position) != reported {
                    return Ok(());
                }
                for asked in counts.offsets.into_iter().filter(|asked| asked.answer.is_none()) {
                    self.place(asked.offset, &mut counter, reported.unwrap_or(0)).await?;
                }
                look_due = Instant::now() + LOOK_EVERY;
            }
            if is_idle {
                let due = stretch_ends.map_or(look_due, |end| end.min(look_due));
                let _ = timeout_at(due, counter.reader.until_ready()).await;
            }
        }
    }

    /// The tier's last mark at or below a position.
    async fn mark_at(&self, position: u64) -> Result<Option<Mark>> {
        let marks = self.client.row_counts(&self.options.feed, self.tier, position, 1).await?.marks;
        Ok(marks.into_iter().find(|mark| mark.position <= position))
    }

    /// One that begins at a mark, or else at the tier's checkpoint.
    async fn counter(&self, from: Option<Mark>) -> Result<Counter<'a>> {
        let status = self.client.status(&self.options.feed).await?;
        let checkpoint = status.tiers.iter().find(|it| it.tier == self.tier).map_or(0, |tier| tier.checkpoint);
        let place = match &from {
            Some(mark) => Place::new(&status, mark.position, mark.source_position.parse().ok()),
            None => Place::new(&status, checkpoint, None),
        };
        let feed = Feed::open(self.client, self.options, &place).await?;
        let mut reader = Reader::new(self.binlog, self.options, Lane::Main, place, feed, true);
        reader.server_id = random_server_id();
        let marked = from.as_ref().map(|mark| mark.position);
        Ok(Counter { reader, tally: Tally::after(from.unwrap_or_default()), marks: Vec::new(), marked })
    }

    /// Answers where a file and offset lies, once the marks have passed it, and cuts the stretch that has it in two.
    async fn place(&self, offset: String, counter: &mut Counter<'a>, reported: u64) -> Result<()> {
        let control = counter.reader.source().await?;
        let (database, retired) = (control.database.clone(), control.retired.clone());
        let found = match offset.parse::<FileOffset>() {
            Ok(place) => Source::connect(&database).await?.position_at(place).await?,
            Err(_) => None,
        };
        let (marks, answer) = match found.map(|found| found.with(&retired).position()).or(offset.parse().ok()) {
            Some(position) if position > reported => return Ok(()),
            Some(position) => (self.cut_at(position).await?, Answer::Position(position)),
            None => {
                let cause = "it was purged, or the connector reads another server than the producer";
                (
                    Vec::new(),
                    Answer::Problem(format!("no transaction ends at {offset} in the log of {database}: {cause}")),
                )
            }
        };
        let answered = vec![PlacedOffset { offset, answer: Some(answer) }];
        Ok(self.reporter.report(self.tier, marks, answered).await.map(drop)?)
    }

    /// The marks that take the place of the one which follows this position. There are none if it has a mark.
    async fn cut_at(&self, position: u64) -> Result<Vec<Mark>> {
        let around = self.client.row_counts(&self.options.feed, self.tier, position, 2).await?.marks;
        let Ok([before, after]) = <[Mark; 2]>::try_from(around) else { return Ok(Vec::new()) };
        if before.position >= position {
            return Ok(Vec::new());
        }
        let mut counter = self.counter(Some(before)).await?;
        for end in [position, after.position] {
            while counter.reader.position() < end {
                if !counter.step().await? {
                    let _ = timeout_at(Instant::now() + LOOK_EVERY, counter.reader.until_ready()).await;
                }
            }
            counter.mark();
        }
        Ok(counter.marks)
    }
}

impl Counter<'_> {
    fn is_within_stretch(&self) -> bool {
        self.marked.is_some_and(|marked| marked < self.reader.position())
    }

    /// Ends the stretch where the reader stands.
    fn mark(&mut self) {
        self.reader.at().cloned().into_iter().for_each(|at| self.mark_at(&at));
    }

    fn mark_at(&mut self, at: &GtidPosition) {
        if self.marked.is_none_or(|marked| marked < at.position()) {
            self.marks.push(self.tally.mark(at));
            self.marked = Some(at.position());
        }
    }

    /// Counts the next transaction, if that can be had without waiting.
    async fn step(&mut self) -> Result<bool> {
        let Some(mut ended) = self.reader.next().await? else {
            let start = self.reader.position();
            if self.marked.is_none() && self.reader.at().is_some_and(|at| before_next(at.position()) >= start) {
                self.mark();
            }
            return Ok(false);
        };
        let (position, feed) = (ended.after.position(), &mut self.reader.feed);
        feed.ensure_same_order(&ended)?;
        let mut has_ddl = false;
        while feed.order.next().is_some_and(|ddl| ddl.position <= position) {
            has_ddl = feed.order.take_next().is_some();
        }
        feed.forget_versions();
        let counted = self.tally.count(&mut ended, &mut self.reader)?;
        if has_ddl || self.marked.is_none() || self.tally.must_end_before(&counted) {
            self.mark_at(&ended.before);
        }
        self.tally.add(counted);
        self.reader.pass(&ended);
        if has_ddl {
            self.mark_at(&ended.after);
        }
        Ok(true)
    }
}
