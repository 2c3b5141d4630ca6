//! Merging a table's lanes into its transactions, in the order of their commit-ts.
//!
//! canal-json without a commit-ts still has the millisecond of each commit. All rows of one millisecond are then taken
//! together, in the order in which they were written.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{Changefeed, KnownLane, LaneProgress, LaneReader, PIECE_BYTES, lane_reader::position, replays::Replays};
use crate::{
    commit_ts::COUNTER_BITS,
    cursor::Cursor,
    error::{Error, Result},
};

/// For the read buffers of one table's lanes.
const BUFFER_BYTES: usize = 4 << 20;

/// Reads one table's transactions out of its lanes, in order, and passes over replays.
///
/// For as long as [`next_transaction`](Self::next_transaction) finds one, call [`next_record`](Self::next_record) until
/// that gives `None`. Between two transactions, [`progress`](Self::progress) says what to store with the rows. Call
/// [`finish`](Self::finish) once all is stored.
pub struct Merge<'a> {
    changefeed: &'a Changefeed,
    through: u64,
    last_ddl: u64,
    /// The oldest lane first.
    lane_readers: Vec<LaneReader>,
    replays: Replays,
    has_new_switch: bool,
    /// The next commit-ts of each lane reader that has one.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// Whether each lane reader has been read from and has more. Lanes of different dates take turns.
    is_open: Vec<bool>,
    open: usize,
    /// The commit-ts of the transaction that is being read.
    pub commit_ts: u64,
    /// The lane readers that have a part of it, and where each part begins.
    parts: Vec<(usize, Cursor)>,
    /// How many of the parts are read.
    done: usize,
}

impl<'a> Merge<'a> {
    /// Opens the lanes to read up to the commit-ts `through`. The copy has the rows through `last_row`, and has begun
    /// the
    /// DDL at `last_ddl`.
    pub async fn open(
        changefeed: &'a Changefeed,
        lanes: Vec<KnownLane>,
        (last_row, last_ddl): (u64, u64),
        through: u64,
    ) -> Result<Self> {
        let mut merge = Self {
            changefeed,
            through,
            last_ddl,
            is_open: vec![false; lanes.len()],
            lane_readers: lanes.into_iter().map(LaneReader::new).collect(),
            replays: Replays::default(),
            has_new_switch: false,
            heads: BinaryHeap::new(),
            open: 0,
            commit_ts: last_row.max(last_ddl),
            parts: Vec::new(),
            done: 0,
        };
        for index in 0..merge.lane_readers.len() {
            let head = merge.head(index).await?;
            merge.heads.extend(head.map(|commit_ts| Reverse((commit_ts, index))));
        }
        merge.stop_at_switches();
        Ok(merge)
    }

    /// Passes over what steps back. That should be a replay, since a writer goes through the commit-ts in order each
    /// time it starts. [`Merge::verify`] makes sure.
    async fn head(&mut self, index: usize) -> Result<Option<u64>> {
        let (changefeed, current, piece_bytes) =
            (self.changefeed, self.commit_ts, BUFFER_BYTES / (2 * self.open.max(2)));
        loop {
            let lane_reader = &mut self.lane_readers[index];
            let commit_ts = match lane_reader.peek(changefeed, piece_bytes, self.through).await? {
                Some(commit_ts) if commit_ts <= current => commit_ts,
                head => {
                    self.has_new_switch |= lane_reader.has_switched;
                    return Ok(head);
                }
            };
            let (lane, reader) = lane_reader.lane_and_reader();
            let is_current = match reader.dialect.is_stamped() {
                true => commit_ts == current && !self.parts.is_empty(),
                // The checkpoint may have cut the millisecond, so the rest of it can come in a later job.
                false => commit_ts >> COUNTER_BITS == current >> COUNTER_BITS && commit_ts > self.last_ddl,
            };
            // Only the first records of a job can be those that an earlier one has dealt with.
            let is_new =
                (is_current && !self.parts.is_empty()) || !self.replays.was_passed(changefeed, lane, reader).await?;
            if is_current && is_new {
                return Ok(Some(current));
            }
            if is_new && commit_ts > changefeed.options.start {
                self.replays.note_unmatched(changefeed, lane, reader)?;
            }
            reader.skip();
            if self.replays.is_full() {
                self.verify().await?;
            }
        }
    }

    /// Fails unless each record that was passed over is a copy of one that was applied.
    async fn verify(&mut self) -> Result<()> {
        Box::pin(self.replays.verify(self.changefeed, &self.lane_readers)).await
    }

    /// Whether no transaction follows the one that has just been read.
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
            self.parts.push((index, self.lane_readers[index].cursor()));
            self.open += usize::from(!std::mem::replace(&mut self.is_open[index], true));
        }
        true
    }

    /// The lane reader whose reader stands at the transaction's next record, with its index. Take or skip the record.
    pub async fn next_record(&mut self) -> Result<Option<(usize, &mut LaneReader)>> {
        while let Some(&(index, _)) = self.parts.get(self.done) {
            match self.head(index).await? {
                Some(commit_ts) if commit_ts == self.commit_ts => {
                    return Ok(Some((index, &mut self.lane_readers[index])));
                }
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
            for switched in self.lane_readers.iter().filter(|lane_reader| lane_reader.has_switched) {
                self.heads.retain(|Reverse((_, index))| !switched.lane.precedes(&self.lane_readers[*index].lane));
            }
        }
    }

    /// Goes back to the transaction's first record.
    pub fn rewind(&mut self) {
        self.heads.retain(|Reverse((_, index))| self.parts.iter().all(|(part, _)| part != index));
        self.parts.iter().for_each(|(index, cursor)| self.lane_readers[*index].go_to(*cursor));
        self.done = 0;
    }

    /// The lanes that have moved. Call it only between two transactions.
    pub async fn progress(&mut self) -> Result<Vec<LaneProgress>> {
        self.verify().await?;
        let moved =
            self.lane_readers.iter().filter(|lane_reader| lane_reader.cursor() != lane_reader.lane.cursor.get());
        Ok(moved.map(LaneReader::progress).collect())
    }

    /// Once all is on the target: notes that the lanes need no second look, until they grow or the position does.
    pub async fn finish(mut self) -> Result<()> {
        self.lane_readers.iter().try_for_each(LaneReader::ensure_not_switched)?;
        for index in 0..self.lane_readers.len() {
            self.check_next_file(index).await?;
        }
        self.verify().await?;
        self.lane_readers
            .iter()
            .for_each(|lane_reader| lane_reader.lane.read_through.set((lane_reader.end, self.through)));
        Ok(())
    }

    /// A lane has stopped at a higher commit-ts, which must not hide the rows of its next file. Where that file begins
    /// at or below `through`, it must be a replay.
    async fn check_next_file(&mut self, index: usize) -> Result<()> {
        let (changefeed, lane, input) =
            (self.changefeed, self.lane_readers[index].lane.clone(), self.changefeed.input(PIECE_BYTES));
        let Some(mut reader) = self.lane_readers[index].next_file(changefeed, &input).await? else { return Ok(()) };
        while let Ok(Some(commit_ts)) = reader.peek(&input, u64::MAX).await {
            match position(&lane, &reader, commit_ts) {
                commit_ts if commit_ts > self.through => break,
                commit_ts if commit_ts > self.commit_ts => {
                    let cause = "is no replay, yet the file before has a higher one; one of the two is damaged";
                    return Err(reader.locate(Error::invalid(format!("the commit-ts {commit_ts} {cause}"))));
                }
                commit_ts if commit_ts > changefeed.options.start => {
                    self.replays.note_unmatched(changefeed, &lane, &reader)?
                }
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
