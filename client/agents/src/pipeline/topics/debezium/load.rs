//! Takes the rows of a finished snapshot to the sink, with a reader of their own. A few tables are loaded at a time.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ddlgate_binlog::gtid::FileOffset;
use ddlgate_change::{Sink, Table};
use ddlgate_debezium::{Decoder, Operation};
use ddlgate_kafka::Record;
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::{Learned, Reader, Turn, deliver::why_nulls_are_hidden, hold::Problem, snapshots::Snapshot};
use crate::{
    Error,
    error::Result,
    pipeline::{
        delivery::{failed, refused},
        dispatch::Dispatcher,
        source::Step,
        topics::tables::Version,
    },
};

/// After a kill, the tables that were being loaded begin again.
const TABLES_AT_ONCE: usize = 64;
const RECORDS_AT_ONCE: i64 = 200_000;
/// So much of the records goes into one of the sink's transactions.
const BYTES_PER_STEP: usize = 4 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const RECORD_COMES_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Load {
    offset: FileOffset,
    reader: ddlgate_kafka::Reader,
    /// Each with the time from which its rows count.
    tables: HashMap<Table, (Arc<Version>, Decoder, i64)>,
    /// The last offset of each of the reader's partitions that it has not finished.
    lasts: HashMap<usize, i64>,
    rows: u64,
    heard_at: Instant,
}

impl Reader<'_> {
    /// Creates some of these tables in the sink. Their rows are those of the snapshot at an offset, or else none.
    pub(super) async fn begin_load<S: Sink>(
        &mut self,
        offset: Option<FileOffset>,
        tables: Vec<Table>,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Turn> {
        let (delivery, mut problems, mut records) = (&mut dispatcher.delivery, Vec::new(), 0);
        let (mut loaded, mut ranges) = (HashMap::new(), HashMap::<usize, (i64, i64)>::new());
        let snapshot = self.order.snapshots.all().iter().find(|snapshot| Some(snapshot.offset) == offset);
        let keeps_nulls = snapshot.is_none_or(|snapshot| self.keeps_nulls_in(snapshot));
        for table in tables.into_iter().take(TABLES_AT_ONCE) {
            let mut problem = |why, needs_news| problems.push(Problem { table: table.clone(), why, needs_news });
            let version = match self.tables.version(&table, &mut self.feed).await? {
                Ok(version) => version,
                Err(why) => {
                    problem(why, false);
                    continue;
                }
            };
            let decoder = Decoder::new(version.schema.clone());
            if let Some(column) = decoder.column_that_hides_nulls().filter(|_| !keeps_nulls) {
                problem(why_nulls_are_hidden(column), false);
            } else if let Err(why) = version.replace(&self.feed, delivery).await? {
                problem(why, false);
            } else if let Some(reading) = snapshot.and_then(|snapshot| snapshot.tables.get(&table)) {
                for (partition, offsets) in &reading.offsets {
                    let (first, last) = ranges.entry(*partition).or_insert((i64::MAX, 0));
                    (*first, *last) = (*offsets.start().min(first), *offsets.end().max(last));
                    records += offsets.end() - offsets.start();
                }
                loaded.insert(table, (version, decoder, reading.since()));
            } else {
                version.complete(self.position, delivery).await?;
                delivery.copies.revision += 1;
            }
            if records >= RECORDS_AT_ONCE {
                break;
            }
        }
        delivery.sync().await?;
        if let Some(offset) = offset.filter(|_| !loaded.is_empty()) {
            let (reader, lasts) = self.read_ranges(ranges).await?;
            self.order.load = Some(Load { offset, reader, tables: loaded, lasts, rows: 0, heard_at: Instant::now() });
        }
        self.obstacle = None;
        Ok(Turn::Ends(if problems.is_empty() { Step::Busy } else { self.hold(problems, dispatcher).await? }))
    }

    /// A snapshot's own records do not tell, but the changes around it do.
    fn keeps_nulls_in(&self, snapshot: &Snapshot) -> bool {
        let Learned { kept_nulls, hid_nulls, .. } = self.job.shared.learned.get();
        let is_set = self.job.shared.connector.as_ref().is_some_and(|connector| connector.keeps_nulls);
        (is_set || kept_nulls > hid_nulls) && hid_nulls < Some(*snapshot.sent.start())
    }

    /// The ranges are by the index of the partition here, and the last offsets that it returns by that in the new reader.
    async fn read_ranges(
        &self,
        ranges: HashMap<usize, (i64, i64)>,
    ) -> Result<(ddlgate_kafka::Reader, HashMap<usize, i64>)> {
        let mut reader = ddlgate_kafka::Reader::new(&self.job.topics.cluster, &self.job.topics.patterns)?;
        reader.discover().await?;
        let (mut starts, mut lasts) = (Vec::new(), HashMap::new());
        for (index, (first, last)) in ranges {
            let name = &self.partitions.names()[index];
            let own = reader.partitions().iter().position(|own| own == name);
            let own = own.ok_or_else(|| Error::outage(format!("{name} is gone")))?;
            starts.push((own, first));
            lasts.insert(own, last);
        }
        reader.start(&starts)?;
        Ok((reader, lasts))
    }

    /// Delivers one transaction's worth of the load.
    pub(super) async fn load_some<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let Some(load) = &mut self.order.load else { return Ok(Step::Busy) };
        let (records, delivery) = (load.read_some().await?, &mut dispatcher.delivery);
        let (position, mut modes) = (self.position, self.job.shared.learned.get().modes);
        let _writing = delivery.begin_transaction().await;
        for record in &records {
            // Each was parsed when it was noted, unless an operator has skipped it.
            let Ok(Some(row)) = self.order.parser.parse(record.value.as_deref().unwrap_or_default()) else { continue };
            let table = self.feed.naming.table(&row.database, &row.table);
            let is_here = FileOffset::beginning_of(&row.file).is_ok_and(|file| file.at(row.offset) == load.offset);
            let (Some((version, decoder, since)), Operation::Read(_), true) =
                (load.tables.get(&table), row.operation, is_here)
            else {
                continue;
            };
            if row.millis >= *since && self.lane.has(&delivery.holds, &table, (position + 1, 0)) {
                let image =
                    decoder.image(row.after.unwrap_or_default(), row.fields.as_deref(), &mut modes).map_err(|why| {
                        let (partition, offset) = (&load.reader.partitions()[record.partition], record.offset);
                        refused(&table, 0, format!("the record at {partition}, offset {offset} cannot be read: {why}"))
                    })?;
                delivery.sink.write_snapshot(&version.origin(position, 0), image).await.map_err(failed::<S>)?;
                load.rows += 1;
            }
        }
        if let Some(Load { tables, rows, .. }) = self.order.load.take_if(|load| load.lasts.is_empty()) {
            tracing::info!(tables = tables.len(), rows, "tables of the connector's snapshot are loaded");
            for (table, (version, ..)) in &tables {
                if self.lane.has(&delivery.holds, table, (position + 1, 0)) {
                    version.complete(position, delivery).await?;
                }
            }
            delivery.copies.revision += 1;
        }
        self.job.shared.learn(Learned { modes, ..Learned::default() });
        delivery.commit(self.lane, (0, 0), None).await.map(|()| Step::Took(position))
    }
}

impl Load {
    async fn read_some(&mut self) -> Result<Vec<Record>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < BYTES_PER_STEP && !self.lasts.is_empty() {
            let record = match self.reader.next().now_or_never() {
                Some(record) => record?,
                None => match timeout(LOOK_EVERY, self.reader.next()).await {
                    Ok(record) => record?,
                    Err(_) if self.heard_at.elapsed() < RECORD_COMES_WITHIN => break,
                    Err(_) => return Err(Error::outage("the records of a snapshot do not come".into())),
                },
            };
            if self.lasts.get(&record.partition).is_some_and(|last| record.offset >= *last) {
                self.lasts.remove(&record.partition);
                self.reader.stop(&[record.partition])?;
            }
            bytes += record.value.as_ref().map_or(0, Vec::len);
            records.push(record);
        }
        self.heard_at = if records.is_empty() { self.heard_at } else { Instant::now() };
        Ok(records)
    }
}
