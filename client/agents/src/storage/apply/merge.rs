//! Merging a table's lanes into its transactions, in the order of their commit-ts.
//!
//! canal-json without a commit-ts still has the millisecond of each commit. All rows of one millisecond are then taken
//! together, in the order in which they were written.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Known,
    feeder::{Feeder, PIECE_BYTES, position},
    pipeline::Passed,
    replays::Replays,
};
use crate::storage::{
    context::Context,
    directory::Cursor,
    producer::COUNTER_BITS,
    sink::Reached,
    trouble::{Result, held},
};

/// For the read buffers of one table's lanes.
const BUFFER_BYTES: usize = 4 << 20;

pub(super) struct Merge<'a> {
    context: &'a Context,
    through: u64,
    last_ddl: u64,
    /// The oldest lane first.
    feeders: Vec<Feeder>,
    replays: Replays,
    has_new_switch: bool,
    /// The next commit-ts of each feeder that has one.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// Whether each feeder has been read from and has more. Lanes of different dates take turns.
    is_open: Vec<bool>,
    open: usize,
    /// The transaction that is being read.
    pub commit_ts: u64,
    /// The feeders that have a part of it, and where each part begins.
    parts: Vec<(usize, Cursor)>,
    /// How many of the parts are read.
    done: usize,
}

impl<'a> Merge<'a> {
    /// Passes over the records that the table has got past.
    pub async fn open(context: &'a Context, lanes: Vec<Known>, reached: Reached, through: u64) -> Result<Self> {
        let mut merge = Self {
            context,
            through,
            last_ddl: reached.last_ddl,
            is_open: vec![false; lanes.len()],
            feeders: lanes.into_iter().map(Feeder::new).collect(),
            replays: Replays::default(),
            has_new_switch: false,
            heads: BinaryHeap::new(),
            open: 0,
            commit_ts: reached.commit_ts.max(reached.last_ddl),
            parts: Vec::new(),
            done: 0,
        };
        for index in 0..merge.feeders.len() {
            let head = merge.head(index).await?;
            merge.heads.extend(head.map(|commit_ts| Reverse((commit_ts, index))));
        }
        merge.stop_at_switches();
        Ok(merge)
    }

    /// Passes over what steps back. That should be a replay, since a writer goes through the commit-ts in order each
    /// time it starts. [`Merge::verify`] makes sure.
    async fn head(&mut self, index: usize) -> Result<Option<u64>> {
        let (context, current, piece_bytes) = (self.context, self.commit_ts, BUFFER_BYTES / (2 * self.open.max(2)));
        loop {
            let feeder = &mut self.feeders[index];
            let commit_ts = match feeder.peek(context, piece_bytes, self.through).await? {
                Some(commit_ts) if commit_ts <= current => commit_ts,
                head => {
                    self.has_new_switch |= feeder.has_switched;
                    return Ok(head);
                }
            };
            let (lane, reader) = feeder.lane_and_reader();
            let is_current = match reader.dialect.is_stamped() {
                true => commit_ts == current && !self.parts.is_empty(),
                // The checkpoint may have cut the millisecond, so the rest of it can come in a later job.
                false => commit_ts >> COUNTER_BITS == current >> COUNTER_BITS && commit_ts > self.last_ddl,
            };
            // Only the first records of a job can be those that an earlier one has dealt with.
            let is_new =
                (is_current && !self.parts.is_empty()) || !self.replays.was_passed(context, lane, reader).await?;
            if is_current && is_new {
                return Ok(Some(current));
            }
            if is_new && commit_ts > context.progress.start {
                self.replays.suspect(context, lane, reader)?;
            }
            reader.skip();
            if self.replays.is_full() {
                self.verify().await?;
            }
        }
    }

    /// Fails unless each record that was passed over is a copy of one that was applied.
    async fn verify(&mut self) -> Result<()> {
        Box::pin(self.replays.verify(self.context, &self.feeders)).await
    }

    pub fn is_finished(&self) -> bool {
        self.heads.is_empty()
    }

    /// Goes on to the next transaction, once [`Merge::next_record`] has given all of this one. `false` at the end.
    pub fn next_transaction(&mut self) -> bool {
        let Some(&Reverse((commit_ts, _))) = self.heads.peek() else { return false };
        (self.commit_ts, self.done) = (commit_ts, 0);
        self.parts.clear();
        while let Some(&Reverse((_, index))) = self.heads.peek().filter(|head| head.0.0 == commit_ts) {
            self.heads.pop();
            self.parts.push((index, self.feeders[index].cursor()));
            self.open += usize::from(!std::mem::replace(&mut self.is_open[index], true));
        }
        true
    }

    /// The feeder whose reader stands at the transaction's next record, with its index. Take or skip the record.
    pub async fn next_record(&mut self) -> Result<Option<(usize, &mut Feeder)>> {
        while let Some(&(index, _)) = self.parts.get(self.done) {
            match self.head(index).await? {
                Some(commit_ts) if commit_ts == self.commit_ts => return Ok(Some((index, &mut self.feeders[index]))),
                Some(commit_ts) => self.heads.push(Reverse((commit_ts, index))),
                None => self.open -= usize::from(std::mem::take(&mut self.is_open[index])),
            }
            self.done += 1;
        }
        self.stop_at_switches();
        Ok(None)
    }

    /// Files without commit-ts come before the later lanes of their partition, whatever those have.
    fn stop_at_switches(&mut self) {
        if std::mem::take(&mut self.has_new_switch) {
            for switched in self.feeders.iter().filter(|feeder| feeder.has_switched) {
                self.heads.retain(|Reverse((_, index))| !switched.lane.precedes(&self.feeders[*index].lane));
            }
        }
    }

    /// Goes back to the transaction's first record.
    pub fn rewind(&mut self) {
        self.heads.retain(|Reverse((_, index))| self.parts.iter().all(|(part, _)| part != index));
        self.parts.iter().for_each(|(index, cursor)| self.feeders[*index].go_to(*cursor));
        self.done = 0;
    }

    /// The lanes that have moved. Only between transactions.
    pub async fn passed(&mut self) -> Result<Vec<Passed>> {
        self.verify().await?;
        let moved = self.feeders.iter().filter(|feeder| feeder.cursor() != feeder.lane.cursor.get());
        Ok(moved.map(Feeder::passed).collect())
    }

    /// Once all is on the target: notes that the lanes need no second look, until they grow or the position does.
    pub async fn finish(mut self) -> Result<()> {
        self.feeders.iter().try_for_each(Feeder::ensure_not_switched)?;
        for index in 0..self.feeders.len() {
            self.check_next_file(index).await?;
        }
        self.verify().await?;
        self.feeders.iter().for_each(|feeder| feeder.lane.read_through.set((feeder.end, self.through)));
        Ok(())
    }

    /// A lane has stopped at a higher commit-ts, which must not hide the rows of its next file. Where that file begins
    /// at or below `through`, it must be a replay.
    async fn check_next_file(&mut self, index: usize) -> Result<()> {
        let (context, lane, input) = (self.context, self.feeders[index].lane.clone(), self.context.input(PIECE_BYTES));
        let Some(mut reader) = self.feeders[index].next_file(context, &input).await? else { return Ok(()) };
        while let Ok(Some(commit_ts)) = reader.peek(&input, u64::MAX).await {
            match position(&lane, &reader, commit_ts) {
                commit_ts if commit_ts > self.through => break,
                commit_ts if commit_ts > self.commit_ts => {
                    let cause = "is no replay, yet the file before has a higher one; one of the two is damaged";
                    return Err(reader.blame(held!("the commit-ts {commit_ts} {cause}")));
                }
                commit_ts if commit_ts > context.progress.start => self.replays.suspect(context, &lane, &reader)?,
                _ => {}
            }
            reader.skip();
            if self.replays.is_full() {
                self.verify().await?;
            }
        }
        Ok(())
    }
}
