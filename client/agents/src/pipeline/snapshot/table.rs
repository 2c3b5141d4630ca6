//! The ranges of one table that are being read or await their turn, and the changes that have overtaken them.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock},
};

use ddlgate_binlog::{GtidPosition, gtid::Gtid};
use ddlgate_change::{Image, Origin, Sink, Value};
use ddlgate_mysql::sink::weight;
use tokio::task::JoinHandle;

use super::range::{Job, Request, Rows, Shared, Unread};
use crate::{
    Error,
    error::Result,
    pipeline::{
        copies::Copy,
        delivery::{Delivery, failed},
        holds::{Cause, Lane},
        key::Key,
    },
};

/// Nothing is known of the rows' size before the first range.
const FIRST_ROWS: u64 = 1000;
const MOST_ROWS: u64 = 50_000;
const RANGE_BYTES: u64 = 1 << 20;
/// For a smaller table, deferring its indexes would gain less than its hold costs.
const LARGE_ROWS: u64 = 20_000;
/// A range that more changes than this overtake is read again.
const OVERTAKEN_BYTES: usize = 16 << 20;
/// After so many reads that changes have spoiled, one is made exact at whatever cost.
const SPOILED_READS: u32 = 3;

pub(super) struct Reading {
    pub job: Arc<Job>,
    /// The position whose schema the job has.
    pub position: u64,
    /// The last key that the sink has.
    pub copied: Option<Key>,
    /// In the order of their keys, each beginning where the one before ends.
    pub ranges: VecDeque<Range>,
    rows_per_range: u64,
    spoiled: u32,
    /// Whether it begins no range until other tables are read.
    pub is_queued: bool,
    /// How many rows it has delivered, and how many the source takes the table to have.
    pub progress: (u64, u64),
}

pub(super) struct Range {
    through: Arc<OnceLock<Option<Key>>>,
    task: JoinHandle<std::result::Result<Rows, Unread>>,
    pub rows: Option<Rows>,
    /// Whether a change has come that the read view may lack. Every later one is then laid over the rows too.
    is_overtaken: bool,
    /// The rows as those changes have left them.
    overlay: HashMap<Key, Laid<Image<'static>>>,
    overlay_bytes: usize,
}

/// What changes have made of one row.
pub(super) enum Laid<Row> {
    Gone,
    Whole(Row),
    /// They have set these of its values, as a minimal row image tells.
    Patch(Row),
}

impl Drop for Range {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Range {
    /// Its last key. The outer `None` means that this is not known yet, and the inner that it goes to the table's end.
    pub fn through(&self) -> Option<Option<&Key>> {
        self.through.get().map(Option::as_ref)
    }

    pub fn is_read(&self) -> bool {
        self.rows.is_some() || self.task.is_finished()
    }

    /// After a failure the range must be dropped.
    pub async fn until_read(&mut self) -> std::result::Result<&Rows, Unread> {
        let rows = match self.rows.take() {
            Some(rows) => rows,
            None => (&mut self.task).await.unwrap_or_else(|panic| Err(Unread::Failed(panic.to_string())))?,
        };
        Ok(self.rows.insert(rows))
    }

    /// Whether a change of this transaction has to be laid over its rows.
    pub fn is_overtaken_by(&mut self, gtid: Gtid) -> bool {
        self.is_overtaken |= self.rows.as_ref().is_none_or(|rows| !rows.window.low.contains(gtid));
        self.is_overtaken
    }

    /// Says whether it had room.
    pub fn lay_over(&mut self, key: Key, change: Laid<&Image>) -> bool {
        let mut owned = |row: &Image| {
            self.overlay_bytes += weight(row);
            Vec::from_iter(row.iter().map(|value| value.clone().map(Value::into_owned)))
        };
        let laid = match (change, self.overlay.remove(&key)) {
            (Laid::Gone, _) => Laid::Gone,
            (Laid::Whole(row), _) => Laid::Whole(owned(row)),
            (Laid::Patch(patch), Some(Laid::Whole(row))) => Laid::Whole(patched(row, owned(patch))),
            (Laid::Patch(patch), Some(Laid::Patch(row))) => Laid::Patch(patched(row, owned(patch))),
            (Laid::Patch(patch), Some(Laid::Gone) | None) => Laid::Patch(owned(patch)),
        };
        self.overlay_bytes += size_of::<(Key, Laid<Image>)>() + size_of_val(&key[..]);
        self.overlay.insert(key, laid);
        self.overlay_bytes <= OVERTAKEN_BYTES
    }
}

impl Reading {
    pub fn new(job: Job, position: u64, copied: Option<Key>) -> Self {
        let (job, ranges) = (Arc::new(job), VecDeque::new());
        Self {
            job,
            position,
            copied,
            ranges,
            rows_per_range: FIRST_ROWS,
            spoiled: 0,
            is_queued: false,
            progress: (0, 0),
        }
    }

    /// Whether the sink's copy is still the one that these ranges go on from.
    pub fn goes_on_from(&self, copy: &Copy) -> bool {
        match copy {
            Copy::Wanted | Copy::Void => self.copied.is_none(),
            Copy::Through(key) => self.copied.as_ref() == Some(key),
            Copy::Complete => false,
        }
    }

    /// Whether it is a large table whose last range has not begun.
    pub fn has_far_to_go(&self) -> bool {
        self.progress.1 >= LARGE_ROWS && self.ranges.back().is_none_or(|last| last.through() != Some(None))
    }

    /// Begins to read the next range, if its beginning is known, and says whether it did.
    pub fn read_on(&mut self, shared: &Arc<Shared>, after: &GtidPosition) -> bool {
        let above = match self.ranges.back().map(Range::through) {
            _ if self.is_queued => return false,
            None => self.copied.clone(),
            Some(Some(Some(key))) => Some(key.clone()),
            Some(None | Some(None)) => return false,
        };
        let (job, shared, through) = (self.job.clone(), shared.clone(), Arc::new(OnceLock::new()));
        let (rows, must_be_exact) = (self.rows_per_range, self.spoiled >= SPOILED_READS);
        self.spoiled %= SPOILED_READS;
        let request = Request { above, rows, through: through.clone(), after: after.clone(), must_be_exact };
        let task = tokio::spawn(async move {
            let rows = job.read(&shared, request).await;
            shared.news.notify_one();
            rows
        });
        self.ranges.push_back(Range {
            through,
            task,
            rows: None,
            is_overtaken: false,
            overlay: HashMap::new(),
            overlay_bytes: 0,
        });
        true
    }

    /// Drops a range that has missed a change, and those after it.
    pub fn spoil(&mut self, index: usize) {
        if index < self.ranges.len() {
            self.ranges.truncate(index);
            (self.spoiled, self.rows_per_range) = (self.spoiled + 1, (self.rows_per_range / 2).max(1));
        }
    }

    /// Gives the sink the first range, which has been read, as one transaction. Says whether that was the table's last.
    /// The main reader stands at `at`.
    pub async fn deliver_first<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>, at: &GtidPosition) -> Result<bool> {
        let Some(mut range) = self.ranges.pop_front() else { return Ok(false) };
        let (Some(mut rows), Some(through)) = (range.rows.take(), range.through.get().cloned()) else {
            return Ok(false);
        };
        let Job { table, schema, selection, key, stands_alone, .. } = &*self.job;
        let (columns, (position, _)) = (&selection.names(), delivery.point(Lane::Main));
        let origin = &Origin { table, schema, columns, seconds: rows.seconds, position, gtid: None, xid: None };

        let _writing = delivery.begin_transaction().await;
        // It is asked first, since a failure within the transaction would leave that open.
        let ends_ranges = through.is_none() && self.copied.is_some();
        let lacks_indexes = ends_ranges && delivery.sink.lacks_indexes(table).await.map_err(failed::<S>)?;
        if let Some(snapshot) = &mut rows.snapshot {
            snapshot.may_defer_indexes = *stands_alone && through.is_some() && rows.estimate >= LARGE_ROWS;
            delivery.sink.begin_snapshot(origin, snapshot).await.map_err(failed::<S>)?;
        }
        let mut buffer = Vec::new();
        for _ in 0..rows.count {
            let row = selection.image(rows.next(&mut buffer).map_err(Error::Spool)?).map_err(|problem| {
                Error::UnreadableData(format!(
                    "a row of {table} cannot be read: {problem}. Mend it, or leave the table out with --exclude"
                ))
            })?;
            let own_key = key.as_ref().filter(|_| !range.overlay.is_empty()).and_then(|key| key.key(&row));
            let row = match own_key.and_then(|key| range.overlay.get(&key)) {
                None => row,
                Some(Laid::Patch(patch)) => patched(row, patch.clone()),
                Some(Laid::Gone | Laid::Whole(_)) => continue,
            };
            delivery.sink.write_snapshot(origin, row).await.map_err(failed::<S>)?;
        }
        for laid in std::mem::take(&mut range.overlay).into_values() {
            if let Laid::Whole(row) = laid {
                delivery.sink.write_snapshot(origin, row).await.map_err(failed::<S>)?;
            }
        }
        if through.is_none() {
            delivery.sink.end_snapshot(origin).await.map_err(failed::<S>)?;
        }
        if lacks_indexes {
            delivery.holds.begin(&[table.clone()].into(), delivery.point(Lane::Main), Some(at), Cause::Indexing);
        }
        delivery.copies.set(table, Some(through.clone().map_or(Copy::Complete, Copy::Through)));
        delivery.commit(Lane::Main, (0, 0), None).await?;

        let fitting = RANGE_BYTES * rows.count.max(1) / rows.bytes.max(1);
        self.rows_per_range = fitting.min(8 * self.rows_per_range).clamp(1, MOST_ROWS);
        (self.copied, self.progress) = (through, (self.progress.0 + rows.count, rows.estimate));
        Ok(self.copied.is_none())
    }
}

fn patched<'a>(row: Image<'a>, patch: Image<'a>) -> Image<'a> {
    row.into_iter().zip(patch).map(|(old, new)| new.or(old)).collect()
}
