//! Sorts each record that arrives: it joins the stretch at hand, waits in its partition's queue, or is done with.

use std::sync::Arc;

use ddlgate_binlog::{
    GtidPosition,
    gtid::{FileOffset, Gtid},
};
use ddlgate_change::Table;
use ddlgate_debezium::{Fields, Operation, Row};
use ddlgate_kafka::Record;
use tokio::time::Instant;

use super::{Learned, Reader, stretch::Stretch};
use crate::{Error, error::Result, pipeline::holds::Lane};

const RECORDS_PER_STEP: usize = 4_096;

/// One record of a change.
pub(in crate::pipeline::topics) struct Change {
    pub(super) table: Arc<Table>,
    pub(super) operation: Operation,
    /// `None` if the source has no GTIDs.
    gtid: Option<Gtid>,
    /// Where its event lies in the log that the connector reads, and its number within that.
    pub(super) place: (FileOffset, u32),
    /// The image before and the one after, and the length of the first.
    pub(super) images: (Box<str>, usize),
    pub(super) keeps_nulls: bool,
    pub(super) fields: Option<Arc<Fields>>,
    /// Its partition's index, and its offset.
    pub(super) record: (usize, i64),
}

impl Change {
    /// Its transaction, as a feed names it whose positions are spelled like this one.
    pub(super) fn transaction(&self, like: &GtidPosition) -> Gtid {
        self.gtid.filter(|_| like.as_offset().is_none()).unwrap_or(Gtid::Anonymous(self.place.0))
    }

    /// A row without a GTID is older than any feed that has them.
    fn is_within(&self, at: &GtidPosition) -> bool {
        at.contains(self.transaction(at)) || self.gtid.is_none() && at.as_offset().is_none() && at.position() > 0
    }

    fn rank(&self) -> (u32, u32, u32) {
        (self.place.0.file, self.place.0.offset, self.place.1)
    }
}

impl Reader<'_> {
    /// Reads some of the records that have arrived, and no more once the stretch is whole. Says whether there may be more.
    pub(super) async fn ingest(&mut self) -> Result<bool> {
        if self.partitions.names().is_empty() {
            self.partitions.discover(std::time::Duration::from_millis(250)).await?;
        }
        self.take_queued()?;
        for _ in 0..RECORDS_PER_STEP {
            let Some(record) = self.partitions.next()? else { return Ok(false) };
            match self.parse(&record) {
                Ok(None) => {}
                Ok(Some(change)) => self.sort(change)?,
                Err(why) => self.partitions.block(&record, &why)?,
            }
            if self.order.stretch.as_mut().is_some_and(Stretch::has_just_filled_a_table) {
                break;
            }
        }
        Ok(true)
    }

    /// Begins the next stretch, if there is one and that is not done yet, and drops the queued changes before it.
    fn take_queued(&mut self) -> Result<()> {
        let order = &mut self.order;
        let (Some(first), next, None) = (order.marks.first(), order.marks.next(), &order.stretch) else {
            return Ok(());
        };
        let (mut stretch, end) = (next.map(|next| Stretch::new(next, self.feed.naming)), &next.unwrap_or(first).at);
        order.disorder.resize(self.partitions.names().len(), false);
        for (index, is_disordered) in order.disorder.iter_mut().enumerate() {
            let (is_due, mut due) = (|change: &Change| change.is_within(end), Vec::new());
            if *is_disordered {
                due = self.partitions.take_all_if(index, is_due)?;
                *is_disordered = self.partitions.first(index).is_some();
            }
            while let Some(change) = self.partitions.take_first_if(index, is_due)? {
                due.push(change);
            }
            for change in due {
                match stretch.as_mut().filter(|_| !change.is_within(&first.at)) {
                    Some(stretch) => stretch.add(change, end).map_err(Error::Spool)?,
                    None => order.has_seen_older_changes = true,
                }
            }
        }
        order.stretch = stretch;
        Ok(())
    }

    /// `None` for a record that is no change. It fails with a phrase.
    fn parse(&mut self, record: &Record) -> std::result::Result<Option<Change>, String> {
        let Some(row) = self.order.parser.parse(record.value.as_deref().unwrap_or_default())? else { return Ok(None) };
        let Row { operation, before, after, .. } = row;
        let file = FileOffset::beginning_of(&row.file).map_err(|_| "its \"file\" is not a binary log's")?;
        let table = self.table_of(&row);
        if let Operation::Read(marker) = operation {
            self.order.snapshots.note(file.at(row.offset), &table, (marker, row.millis), record);
            self.note_news();
            return Ok(None);
        }
        let gtid = row.gtid.as_deref().map(str::parse).transpose().map_err(|_| "its \"gtid\" is not one GTID")?;
        let (shared, keeps_nulls, sent) = (&self.job.shared, row.keeps_nulls == Some(true), Some(record.millis));
        let (kept_nulls, hid_nulls) = if keeps_nulls { (sent, None) } else { (None, sent) };
        shared.learn(Learned { first_change: sent, kept_nulls, hid_nulls, ..Learned::default() });
        self.order.first_change_at.get_or_insert_with(Instant::now);
        if !shared.seen.borrow().contains(&table) {
            shared.seen.borrow_mut().insert(table.clone());
            self.note_news();
        }
        let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
        Ok(Some(Change {
            table,
            operation,
            gtid,
            place: (file.at(row.offset), row.number),
            images: ([before, after].concat().into(), before.len()),
            keeps_nulls,
            fields: row.fields,
            record: (record.partition, record.offset),
        }))
    }

    fn table_of(&mut self, row: &Row) -> Arc<Table> {
        let last = &mut self.order.last_table;
        last.take_if(|last| last.name != row.table || last.database != row.database);
        last.get_or_insert_with(|| Arc::new(self.feed.naming.table(&row.database, &row.table))).clone()
    }

    fn sort(&mut self, change: Change) -> Result<()> {
        let order = &mut self.order;
        if order.marks.first().is_some_and(|first| change.is_within(&first.at)) {
            order.has_seen_older_changes = true;
            self.note_news();
            return Ok(());
        }
        if let Some((stretch, next)) = order.stretch.as_mut().zip(order.marks.next())
            && change.is_within(&next.at)
        {
            return stretch.add(change, &next.at).map_err(Error::Spool);
        }
        let (index, bytes) = (change.record.0, change.images.0.len());
        if self.partitions.last(index).is_some_and(|last| last.rank() > change.rank()) {
            order.disorder.resize(self.partitions.names().len(), false);
            order.disorder[index] = true;
        }
        self.partitions.queue(change.record, change, bytes)
    }

    /// A record has come that may end a hold.
    fn note_news(&self) {
        if self.lane == Lane::Main {
            self.job.shared.tries.borrow_mut().clear();
        }
    }
}
