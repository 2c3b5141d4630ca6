//! What TiCDC has yet to write in one life, and which of it may go next.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::History;

/// What a writer can do next: an index into the history's batches or DDLs.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Flush(usize),
    Ddl(usize),
}

pub(super) struct Backlog<'a> {
    history: &'a History,
    /// For each batch that is not yet written in this life, how many of its changes are.
    pub batches: BTreeMap<usize, usize>,
    pub ddls: BTreeSet<usize>,
    /// This life began after that commit-ts.
    pub resumed_at: u64,
}

impl<'a> Backlog<'a> {
    pub fn new(history: &'a History) -> Self {
        let mut backlog = Self { history, batches: BTreeMap::new(), ddls: BTreeSet::new(), resumed_at: 0 };
        backlog.resume(history.start);
        backlog
    }

    pub fn draw(&self, rng: &mut Rng) -> Work {
        let ready = self.ready();
        // The newest work goes first as often as the oldest, so the checkpoint lags far behind the files.
        let at = match rng.u8(..3) {
            0 => 0,
            1 => ready.len() - 1,
            _ => rng.usize(..ready.len()),
        };
        ready[at]
    }

    pub fn resume(&mut self, after: u64) {
        let History { batches, ddls, .. } = self.history;
        self.resumed_at = after;
        self.batches = (0..batches.len()).filter(|&at| batches[at].ts > after).map(|at| (at, 0)).collect();
        self.ddls = (0..ddls.len()).filter(|&at| ddls[at].ts > after).collect();
    }

    pub fn oldest_unwritten(&self) -> Option<u64> {
        let batch = self.batches.keys().next().map(|&at| self.history.batches[at].ts);
        batch.into_iter().chain(self.ddls.first().map(|&at| self.history.ddls[at].ts)).min()
    }

    /// Oldest first. DDLs keep their order, and each waits for the tables that it blocks, and they for it.
    fn ready(&self) -> Vec<Work> {
        let History { batches, ddls, .. } = self.history;
        let (mut ready, mut writers) = (Vec::new(), BTreeSet::new());
        for (&at, batch) in self.batches.keys().map(|at| (at, &batches[*at])) {
            let blocks = |&ddl: &usize| ddls[ddl].ts < batch.ts && ddls[ddl].blocks.contains(&batch.physical.id);
            if writers.insert((batch.physical.id, batch.span)) && !self.ddls.iter().any(blocks) {
                ready.push((batch.ts, Work::Flush(at)));
            }
        }
        if let Some((&at, ddl)) = self.ddls.first().map(|at| (at, &ddls[*at])) {
            let holds =
                |&batch: &usize| batches[batch].ts <= ddl.ts && ddl.blocks.contains(&batches[batch].physical.id);
            if !self.batches.keys().any(holds) {
                ready.push((ddl.ts, Work::Ddl(at)));
            }
        }
        ready.sort_by_key(|(ts, _)| *ts);
        ready.into_iter().map(|(_, work)| work).collect()
    }
}
