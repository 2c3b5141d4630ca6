//! Where the records of the connector's snapshots lie in the topics, and where each snapshot lies in the feed.
//!
//! A snapshot goes by the file and offset at which it was read. One that was killed begins again, at the same place or a
//! later one, and nothing takes back the rows that it had sent. So only one with its last record counts, and within one
//! place only a table's newest reading.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::RangeInclusive,
    sync::Arc,
};

use ddlgate_binlog::gtid::{FileOffset, before_next};
use ddlgate_change::Table;
use ddlgate_client::proto::{PlacedOffset, placed_offset::Answer};
use ddlgate_debezium::SnapshotMarker;
use ddlgate_kafka::Record;
use tokio::time::Instant;

use crate::{error::Result, pipeline::feed::Feed};

const ASKED_AT_ONCE: usize = 16;
/// The threads that read one table take their times apart, in whole seconds.
const READING_BEGINS_WITHIN_MILLIS: i64 = 1_000;

#[derive(Default)]
pub(super) struct Snapshots {
    /// Those that may still be of use.
    live: Vec<Snapshot>,
    spent: HashSet<FileOffset>,
    /// Why the last one that was given up is of no use.
    pub why_spent: Option<String>,
    /// When the last record of any was sent.
    newest_millis: i64,
}

pub(super) struct Snapshot {
    pub offset: FileOffset,
    /// `None` until the producer has placed it.
    pub position: Option<u64>,
    pub tables: BTreeMap<Arc<Table>, Reading>,
    /// Those of all tables at its position.
    uids: HashMap<u64, Table>,
    /// When its first and last records were sent.
    pub sent: RangeInclusive<i64>,
    /// When the source read the last row of all.
    ended: Option<i64>,
    /// When a record that was not known came.
    pub grown_at: Instant,
    /// Whether all of its records that were sent by then have been read.
    pub is_settled: bool,
    /// Whether no XA transaction was prepared at its position that has committed since.
    pub is_checked: bool,
}

/// The rows of one table.
#[derive(Default)]
pub(super) struct Reading {
    /// By partition.
    pub offsets: BTreeMap<usize, RangeInclusive<i64>>,
    /// When the source began the newest reading, if that has more than one row, and when it read the newest row.
    began: Option<i64>,
    newest: i64,
}

impl Reading {
    /// Rows that the source read before this are of an earlier attempt.
    pub fn since(&self) -> i64 {
        self.began.map_or(self.newest, |began| began - READING_BEGINS_WITHIN_MILLIS)
    }
}

impl Snapshot {
    pub fn is_finished(&self) -> bool {
        self.is_settled && self.ended.is_some_and(|ended| self.tables.values().all(|table| table.since() <= ended))
    }

    /// Whether it has rows of a table, under the name that the table has there.
    pub fn has(&self, uid: u64) -> bool {
        self.uids.get(&uid).is_some_and(|table| self.tables.contains_key(table))
    }
}

impl Snapshots {
    pub fn note(
        &mut self,
        offset: FileOffset,
        table: &Arc<Table>,
        (marker, read_at): (SnapshotMarker, i64),
        record: &Record,
    ) {
        self.newest_millis = self.newest_millis.max(record.millis);
        if self.spent.contains(&offset) {
            return;
        }
        let index = self.live.iter().position(|known| known.offset == offset).unwrap_or_else(|| {
            let (position, tables, uids, ended, is_settled, is_checked) = Default::default();
            let (sent, grown_at) = (record.millis..=record.millis, Instant::now());
            self.live.push(Snapshot { offset, position, tables, uids, sent, ended, grown_at, is_settled, is_checked });
            self.live.len() - 1
        });
        let snapshot = &mut self.live[index];
        let reading = snapshot.tables.entry(table.clone()).or_default();
        if reading.offsets.get(&record.partition).is_some_and(|known| known.contains(&record.offset)) {
            return;
        }
        let offsets = reading.offsets.entry(record.partition).or_insert(record.offset..=record.offset);
        (*offsets, snapshot.sent) = (widened(offsets, record.offset), widened(&snapshot.sent, record.millis));
        reading.newest = reading.newest.max(read_at);
        reading.began = reading.began.max((marker == SnapshotMarker::FirstOfTable).then_some(read_at));
        snapshot.ended = snapshot.ended.max((marker == SnapshotMarker::Last).then_some(read_at));
        (snapshot.grown_at, snapshot.is_settled) = (Instant::now(), false);
    }

    /// The offsets to ask the producer for.
    pub fn unplaced(&self) -> Vec<String> {
        let unplaced = self.live.iter().filter(|snapshot| snapshot.position.is_none());
        unplaced.take(ASKED_AT_ONCE).map(|snapshot| snapshot.offset.to_string()).collect()
    }

    /// Takes the producer's answers, for a reader that stands at a position.
    pub async fn place(&mut self, answers: Vec<PlacedOffset>, at: u64, feed: &Feed) -> Result<()> {
        for PlacedOffset { offset, answer } in answers {
            let is_asked = |it: &&mut Snapshot| it.position.is_none() && it.offset.to_string() == offset;
            let Some((snapshot, answer)) = self.live.iter_mut().find(is_asked).zip(answer) else { continue };
            let offset = snapshot.offset;
            match answer {
                Answer::Position(position) if position >= at => {
                    let tables = feed.client.tables(&feed.name, "", before_next(position).min(feed.stable)).await?;
                    let named = tables.into_iter().filter_map(|it| Some((it.table_uid, Table::from_wire(it.table?))));
                    (snapshot.position, snapshot.uids) = (Some(position), named.collect());
                }
                Answer::Position(_) => self.give_up(offset, "was read before that".into()),
                Answer::Problem(why) => self.give_up(offset, format!("has no place in the feed: {why}")),
                _ => self.give_up(offset, "has a place that only a later version of ddlgate can read".into()),
            }
        }
        Ok(())
    }

    /// `why` follows the words "the snapshot at FILE:OFFSET".
    pub fn give_up(&mut self, offset: FileOffset, why: String) {
        self.live.retain(|snapshot| snapshot.offset != offset);
        self.spent.insert(offset);
        self.why_spent = Some(format!("The snapshot at {offset} {why}"));
    }

    /// Forgets those before a position.
    pub fn pass(&mut self, position: u64) {
        let passed = self.live.iter().filter(|snapshot| snapshot.position.is_some_and(|own| own < position));
        for offset in Vec::from_iter(passed.map(|snapshot| snapshot.offset)) {
            self.give_up(offset, "was read before that".into());
        }
    }

    pub fn all(&self) -> &[Snapshot] {
        &self.live
    }

    pub fn get_mut(&mut self, offset: FileOffset) -> Option<&mut Snapshot> {
        self.live.iter_mut().find(|snapshot| snapshot.offset == offset)
    }

    /// The finished ones at or beyond a position.
    pub fn finished_from(&self, position: u64) -> impl Iterator<Item = &Snapshot> {
        self.live.iter().filter(move |snapshot| snapshot.position >= Some(position) && snapshot.is_finished())
    }

    pub fn has_any_beyond(&self, position: u64) -> bool {
        self.live.iter().any(|snapshot| snapshot.position.is_none_or(|own| own > position))
    }

    /// Whether it has read no record of any.
    pub fn has_seen_none(&self) -> bool {
        self.live.is_empty() && self.spent.is_empty()
    }

    pub fn newest_millis(&self) -> i64 {
        self.newest_millis
    }

    /// The first record of a partition that may yet be loaded.
    pub fn first_offset(&self, partition: usize) -> Option<i64> {
        let readings = self.live.iter().flat_map(|snapshot| snapshot.tables.values());
        readings.filter_map(|reading| Some(*reading.offsets.get(&partition)?.start())).min()
    }
}

fn widened(range: &RangeInclusive<i64>, to: i64) -> RangeInclusive<i64> {
    to.min(*range.start())..=to.max(*range.end())
}
