//! Merging a table's lanes into its transactions, in the order of their commit-ts.

use std::{cmp::Reverse, collections::BinaryHeap, rc::Rc};

use super::{Known, feeder::Feeder, pipeline::Passed};
use crate::storage::{context::Context, directory::Cursor, trouble::Result};

/// For the read buffers of one table's lanes.
const BUFFER_BYTES: usize = 4 << 20;

pub(super) struct Merge<'a> {
    context: &'a Context,
    through: u64,
    feeders: Vec<Feeder>,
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
    /// Passes over the records at or below `after`.
    pub async fn open(context: &'a Context, lanes: Vec<Known>, after: u64, through: u64) -> Result<Self> {
        let feeders: Vec<Feeder> = lanes.into_iter().map(Feeder::new).collect();
        let (heads, is_open, parts) = (BinaryHeap::new(), vec![false; feeders.len()], Vec::new());
        let mut merge = Self { context, through, feeders, heads, is_open, open: 0, commit_ts: after, parts, done: 0 };
        for index in 0..merge.feeders.len() {
            let head = merge.head(index, after.saturating_add(1)).await?;
            merge.heads.extend(head.map(|commit_ts| Reverse((commit_ts, index))));
        }
        Ok(merge)
    }

    /// What steps back below `first` is a replay: a writer goes through the commit-ts in order, each time it starts.
    async fn head(&mut self, index: usize, first: u64) -> Result<Option<u64>> {
        let (feeder, piece_bytes) = (&mut self.feeders[index], BUFFER_BYTES / (2 * self.open.max(2)));
        loop {
            match feeder.peek(self.context, piece_bytes, self.through).await? {
                Some(commit_ts) if commit_ts < first => feeder.reader().skip(),
                head => return Ok(head),
            }
        }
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
            match self.head(index, self.commit_ts).await? {
                Some(commit_ts) if commit_ts == self.commit_ts => return Ok(Some((index, &mut self.feeders[index]))),
                Some(commit_ts) => self.heads.push(Reverse((commit_ts, index))),
                None => self.open -= usize::from(std::mem::take(&mut self.is_open[index])),
            }
            self.done += 1;
        }
        Ok(None)
    }

    /// Goes back to the transaction's first record.
    pub fn rewind(&mut self) {
        self.heads.retain(|Reverse((_, index))| self.parts.iter().all(|(part, _)| part != index));
        self.parts.iter().for_each(|(index, cursor)| self.feeders[*index].go_to(*cursor));
        self.done = 0;
    }

    /// The lanes that have moved. Only between transactions.
    pub fn passed(&self) -> Passed {
        let moved = self.feeders.iter().filter(|feeder| feeder.cursor() != feeder.lane.cursor.get());
        moved.map(|feeder| (Rc::clone(&feeder.lane), feeder.cursor())).collect()
    }

    /// Once all is on the target: notes that the lanes need no second look, until they grow or the position does.
    pub async fn finish(self) -> Result<()> {
        for feeder in &self.feeders {
            feeder.check_next_file(self.context, self.commit_ts, self.through).await?;
            feeder.lane.read_through.set((feeder.end, self.through));
        }
        Ok(())
    }
}
