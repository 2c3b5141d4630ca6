//! Sets of numbers that are stored as one record for each unbroken run.
//!
//! A range-set crate would hold the same data, but could not say which records an edit changed.

use std::{ops::RangeInclusive, sync::Arc};

use super::{AppliedFiles, FileLane, PendingRows, Record, RowLane, State, Table};
use crate::Position;

pub(crate) trait Run: Record<Key = (Self::Lane, u64)> + Clone {
    type Lane: Ord + Clone;

    fn last(&self) -> u64;
    fn ending_at(&self, last: u64) -> Self;
}

impl Run for PendingRows {
    type Lane = RowLane;

    fn last(&self) -> u64 {
        self.last.0
    }

    fn ending_at(&self, last: u64) -> Self {
        Self { last: Position(last), ..self.clone() }
    }
}

impl Run for AppliedFiles {
    type Lane = Arc<FileLane>;

    fn last(&self) -> u64 {
        self.last
    }

    fn ending_at(&self, last: u64) -> Self {
        Self { last }
    }
}

impl State {
    /// The runs that share a number with the range, whole.
    pub(crate) fn runs_touching<'a, R: Run>(
        &'a self,
        lane: &R::Lane,
        range: RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = (&'a R::Key, &'a R)> + use<'a, R> {
        let (first, last) = range.into_inner();
        let end = (lane.clone(), last);
        let table = R::table(self).near(&end);
        // One search finds the last of them, which is most often the only one.
        let latest = table.range(..=end).next_back();
        let latest = latest.filter(|((of, _), run)| of == lane && run.last() >= first);
        let earlier = latest.filter(|((_, start), _)| *start > first).map(|(latest, _)| {
            let reaching_in = table.range((lane.clone(), 0)..(lane.clone(), first)).next_back();
            let inside = table.range(&(lane.clone(), first)..latest);
            reaching_in.filter(|(_, run)| run.last() >= first).into_iter().chain(inside)
        });
        earlier.into_iter().flatten().chain(latest)
    }

    pub(crate) fn add_run<R: Run>(&mut self, lane: &R::Lane, first: u64, run: R) {
        let (mut first, mut last) = (first, run.last());
        let with_neighbours = first.saturating_sub(1)..=last.saturating_add(1);
        let joined = self.runs_touching::<R>(lane, with_neighbours).map(|((_, at), run)| (*at, run.last()));
        for (other_first, other_last) in joined.collect::<Vec<_>>() {
            if other_first > first {
                self.delete::<R>((lane.clone(), other_first));
            }
            (first, last) = (first.min(other_first), last.max(other_last));
        }
        self.put((lane.clone(), first), run.ending_at(last));
    }

    pub(crate) fn remove_from_runs<R: Run>(&mut self, lane: &R::Lane, range: RangeInclusive<u64>) {
        let last_in = |state: &Self| {
            let (key, run) = state.runs_touching::<R>(lane, range.clone()).next_back()?;
            Some((key.clone(), run.clone()))
        };
        while let Some(((stored_lane, first), run)) = last_in(self) {
            self.delete::<R>((stored_lane, first));
            if first < *range.start() {
                self.put((lane.clone(), first), run.ending_at(range.start() - 1));
            }
            if run.last() > *range.end() {
                self.put((lane.clone(), range.end() + 1), run);
            }
            if first <= *range.start() {
                return;
            }
        }
    }
}
