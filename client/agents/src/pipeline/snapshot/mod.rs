//! Brings a sink the rows that its tables already have, while the log goes on.
//!
//! A table is read in key ranges, several at once, each in a short read view of its own (`range`). The view lies
//! somewhere within a window of the log (`view`). Once the main reader has passed that window, the range is delivered,
//! with the window's changes laid over it (`table`). Ranges are delivered in the order of their keys, so the sink always
//! has the table up to one key, and gets only the changes of those rows (`sift`).

mod failures;
mod range;
pub(super) mod seeded;
mod sift;
mod table;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, PoisonError},
    time::Duration,
};

use ddlgate_binlog::GtidPosition;
use ddlgate_change::{Fault, Presence, Sink};
use ddlgate_client::{Reason, Table, proto::TableState};
use ddlgate_mysql::Session;
use tokio::time::Instant;

use self::{
    failures::Failures,
    range::{Job, Shared, Unread},
    table::Reading,
};
use super::{
    Load,
    catalog::is_unknown,
    copies::Copy,
    delivery::{Delivery, failed, fault_of},
    feed::Feed,
    holds::Lane,
    key::KeyColumns,
    reader::Reader,
};
use crate::error::Result;

const TABLES_AT_ONCE: usize = 4;
/// They end one after another, so that the sink builds one's indexes while it takes the next one's rows.
const LARGE_TABLES_AT_ONCE: usize = 2;
const RANGES_AT_ONCE: usize = 6;
/// The sink is synced once for so many tables, before any of them is replaced.
const CLAIMED_AT_ONCE: usize = 64;
/// A view's window may end in a transaction that is never logged. So long after the log has gone quiet, it is given up.
const WINDOW_ENDS_WITHIN: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Snapshotter {
    shared: Arc<Shared>,
    /// The reader's connection beside which the ranges were read.
    connection: u64,
    /// The tables that are not complete, as of these revisions of the catalog and of the copies.
    pending: BTreeSet<Table>,
    listed_at: Option<(u64, u64)>,
    /// The next of them, which the sink durably knows to be the pipeline's own.
    claimed: VecDeque<Table>,
    readings: BTreeMap<Table, Reading>,
    pub failures: Failures,
    /// A connection on which the source compares keys.
    comparer: Option<Session>,
    /// When a range was last delivered, or the reader last moved.
    moved: Option<(u64, Instant)>,
    tables_done: u64,
    rows_done: u64,
}

impl Snapshotter {
    pub fn is_reading(&self) -> bool {
        !self.readings.is_empty()
    }

    pub fn reads(&self, table: &Table) -> bool {
        self.readings.contains_key(table)
    }

    /// The tables that were not complete at the last [`Self::step`].
    pub fn pending(&self) -> &BTreeSet<Table> {
        &self.pending
    }

    /// Drops the table's ranges that are not delivered.
    pub fn forget(&mut self, table: &Table) {
        self.readings.remove(table);
    }

    /// Drops all ranges and connections, for a new reader.
    pub fn forget_all(&mut self) {
        (self.readings, self.claimed, self.shared, self.comparer, self.listed_at) = Default::default();
    }

    /// Waits until a range may need attention. It is safe to cancel.
    pub async fn until_news(&self) {
        self.shared.news.notified().await;
    }

    /// Whether the first range of some table has been read, and the reader has got there.
    pub fn has_news(&self, at: &GtidPosition) -> bool {
        self.readings.values().any(|reading| match reading.ranges.front() {
            None => !reading.is_queued,
            Some(first) => first.rows.as_ref().map_or(first.is_read(), |rows| at.contains_all(&rows.window.high)),
        })
    }

    pub fn load(&self) -> Load {
        let part = |&(done, estimate): &(u64, u64)| done as f64 / estimate.max(done + done / 10 + 1) as f64;
        let parts: f64 = self.readings.values().map(|reading| part(&reading.progress)).sum();
        let (tables, held) =
            (self.tables_done + self.pending.len() as u64, self.failures.all().filter(|(_, it)| !it.passes));
        Load { tables, tables_done: self.tables_done as f64 + parts, rows: self.rows_done, held: held.count() as u64 }
    }

    /// Notes why a table cannot go on now, and when to try again.
    pub fn fail(&mut self, table: &Table, cause: String, passes: bool) {
        self.readings.remove(table);
        self.failures.note(table, cause, passes);
    }

    /// Delivers the ranges that are due, and begins to read more. The main reader stands between two transactions, where
    /// the sink does. Says whether it delivered any.
    pub async fn step<S: Sink>(&mut self, reader: &mut Reader<'_>, delivery: &mut Delivery<'_, S>) -> Result<bool> {
        reader.source().await?;
        if std::mem::replace(&mut self.connection, reader.connections) != reader.connections {
            self.forget_all();
        }
        let Some(at) = reader.at().cloned() else { return Ok(false) };
        let mut has_delivered = false;
        for table in Vec::from_iter(self.readings.keys().cloned()) {
            has_delivered |= self.deliver_due(&table, false, &at, &mut reader.feed, delivery).await?;
        }
        let now = Instant::now();
        match self.moved.filter(|(position, _)| *position == at.position() && reader.is_in_lull() && !has_delivered) {
            Some((_, since)) if now >= since + WINDOW_ENDS_WITHIN => {
                self.readings.retain(|_, reading| reading.ranges.front().is_none_or(|first| first.rows.is_none()));
                self.moved = None;
            }
            Some(_) => {}
            None => self.moved = Some((at.position(), now)),
        }

        self.list(&reader.feed, delivery).await?;
        while self.readings.len() < TABLES_AT_ONCE {
            if self.claimed.is_empty() {
                self.claim(&reader.feed, delivery).await?;
            }
            let Some(table) = self.claimed.pop_front() else { break };
            if self.may_begin(&table, &reader.feed, delivery) && *delivery.copies.of(&table) != Copy::Wanted {
                self.begin(&table, reader, delivery).await?;
            }
        }
        let (mut ranges, mut large) = (0, 0);
        for reading in self.readings.values_mut() {
            large += usize::from(reading.has_far_to_go());
            reading.is_queued = reading.has_far_to_go() && large > LARGE_TABLES_AT_ONCE;
            let _ = reading.ranges.is_empty() && reading.read_on(&self.shared, &at);
            ranges += reading.ranges.len();
        }
        for reading in self.readings.values_mut() {
            ranges += usize::from(ranges < RANGES_AT_ONCE && reading.read_on(&self.shared, &at));
        }
        if self.readings.is_empty() {
            self.shared.idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
            self.comparer = None;
        }
        Ok(has_delivered)
    }

    /// Gets ready for a transaction that changes these tables: it waits for their ranges that are being read, and
    /// delivers those that lie before it.
    pub async fn deliver_before<S: Sink>(
        &mut self,
        tables: &BTreeSet<Table>,
        at: &GtidPosition,
        feed: &mut Feed,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<()> {
        for table in tables {
            self.deliver_due(table, true, at, feed, delivery).await?;
        }
        Ok(())
    }

    async fn deliver_due<S: Sink>(
        &mut self,
        table: &Table,
        waits: bool,
        at: &GtidPosition,
        feed: &mut Feed,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<bool> {
        let (began, mut has_delivered) = (Instant::now(), false);
        while let Some(reading) = self.readings.get_mut(table) {
            let is_changed = feed.changes.last_schema_of(table) > reading.position;
            if is_changed || delivery.holds.has(table) || !reading.goes_on_from(delivery.copies.of(table)) {
                self.readings.remove(table);
                break;
            }
            let mut unread = None;
            for range in reading.ranges.iter_mut().take_while(|range| waits || range.is_read()) {
                unread = range.until_read().await.err();
                if unread.is_some() {
                    break;
                }
            }
            match unread {
                Some(Unread::Busy(cause)) => self.fail(table, cause, true),
                Some(Unread::Failed(cause)) => {
                    self.fail(table, format!("it cannot be read on the source: {cause}"), false)
                }
                None => {}
            }
            let Some(reading) = self.readings.get_mut(table) else { break };
            let Some(window) = reading.ranges.front().and_then(|first| first.rows.as_ref()).map(|rows| &rows.window)
            else {
                break;
            };
            if !at.contains_all(&window.high) {
                break;
            }
            if !feed.has_reached(&window.defined_through) {
                if began.elapsed() >= WINDOW_ENDS_WITHIN {
                    reading.spoil(0);
                }
                feed.wait(LOOK_EVERY).await?;
                continue;
            }
            // The sink refuses rows only after it has taken them, and then loses all else that is not durable.
            let (rows_before, is_on_trial) = (reading.progress.0, self.failures.may_repeat(table));
            if is_on_trial {
                delivery.sync().await?;
            }
            match reading.deliver_first(delivery, at).await {
                Ok(is_complete) => {
                    if is_on_trial {
                        delivery.sync().await?;
                    }
                    (has_delivered, self.rows_done) = (true, self.rows_done + reading.progress.0 - rows_before);
                    self.failures.end(table);
                    if is_complete {
                        tracing::info!(rows = reading.progress.0, "the snapshot of {table} is complete");
                        self.readings.remove(table);
                        self.pending.remove(table);
                        self.tables_done += 1;
                    }
                }
                Err(error) => match fault_of(&error) {
                    Some((Fault::Hold { table: None, cause, .. }, _)) => self.fail(table, cause, false),
                    _ => return Err(error),
                },
            }
        }
        Ok(has_delivered)
    }

    /// Brings the list of pending tables up to date.
    pub async fn list<S: Sink>(
        &mut self,
        feed @ Feed { catalog, filter, .. }: &Feed,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<()> {
        let revisions = (catalog.revision, delivery.copies.revision);
        if self.listed_at.replace(revisions) == Some(revisions) {
            return Ok(());
        }
        let is_pending = |table: &&Table| filter.admits(table) && *delivery.copies.of(table) != Copy::Complete;
        self.pending = catalog.tables().map(|(table, _)| table).filter(is_pending).cloned().collect();
        self.failures.tidy(|table| catalog.uid(table).is_some());
        let is_gone =
            |table: &Table| catalog.uid(table).is_none() && filter.admits(table) && !delivery.holds.has(table);
        // After a restart the sink may have the DDL of a `CREATE TABLE … SELECT` that the catalog has yet to reach.
        if feed.order.next().is_none_or(|ddl| ddl.point() > delivery.point(Lane::Main)) {
            let gone = delivery.copies.entries().map(|(table, _)| table).filter(|table| is_gone(table));
            for table in Vec::from_iter(gone.cloned()) {
                drop_if_left_over(&table, feed, catalog.position, delivery).await?;
            }
        }
        Ok(())
    }

    fn may_begin<S: Sink>(&self, table: &Table, feed: &Feed, delivery: &Delivery<'_, S>) -> bool {
        let catalog = &feed.catalog;
        // A cascade through a parent that is not complete would void this table again.
        let comes_first = |parent: &Table| {
            let is_on_its_way = self.pending.contains(parent) && self.failures.of(parent).is_none();
            is_on_its_way && !catalog.parents_of(parent).is_empty() && !catalog.descendants(table).contains(parent)
        };
        self.pending.contains(table)
            && !self.reads(table)
            && !delivery.holds.has(table)
            && self.failures.may_try(table)
            && feed.changes.last_schema_of(table) <= catalog.position
            && !catalog.parents_of(table).iter().any(comes_first)
    }

    /// Chooses the next tables, and makes sure that replacing them in the sink loses nobody's rows.
    async fn claim<S: Sink>(&mut self, feed: &Feed, delivery: &mut Delivery<'_, S>) -> Result<()> {
        let next = self.pending.iter().filter(|table| self.may_begin(table, feed, delivery)).take(CLAIMED_AT_ONCE);
        for table in Vec::from_iter(next.cloned()) {
            if *delivery.copies.of(&table) == Copy::Wanted {
                if let Some(cause) = why_not_replaced(&table, delivery).await? {
                    self.fail(&table, cause, false);
                    continue;
                }
                delivery.copies.set(&table, Some(Copy::Void));
            }
            self.claimed.push_back(table);
        }
        if S::STORES_TABLES && !self.claimed.is_empty() { delivery.sync().await } else { Ok(()) }
    }

    async fn begin<S: Sink>(
        &mut self,
        table: &Table,
        reader: &mut Reader<'_>,
        delivery: &Delivery<'_, S>,
    ) -> Result<()> {
        let (position, feed) = (reader.feed.catalog.position, &mut reader.feed);
        let schema = match feed.client.schema(&feed.name, table, position).await {
            Err(error) if error.reason() == Some(Reason::TableNotFound) => {
                feed.catalog.remove(table);
                self.pending.remove(table);
                return Ok(());
            }
            Err(error) if error.reason() == Some(Reason::SchemaUnknown) => {
                self.fail(table, error.to_string(), false);
                return Ok(());
            }
            schema => Arc::new(schema?),
        };
        feed.catalog.learn(table, &schema);
        let key = KeyColumns::of(&schema);
        // A cascade within the table could lead through rows that are not copied yet.
        let has_ranges =
            key.as_ref().is_some_and(|key| key.has_order) && !feed.catalog.descendants(table).contains(table);
        let selection = match reader.decoder.plan(&schema).await? {
            Ok(plan) => plan.selection(),
            Err(problem) => {
                self.fail(table, problem, false);
                return Ok(());
            }
        };
        let stands_alone = reader.feed.catalog.joined_to([table]).iter().all(|other| other == table);
        let control = reader.source().await?;
        let (source, retired) = (control.database.clone(), control.retired.clone());
        let copied = if let Copy::Through(key) = delivery.copies.of(table) { Some(key.clone()) } else { None };
        let has_ranges = has_ranges || copied.is_some();
        let job = Job { source, retired, table: table.clone(), schema, selection, key, has_ranges, stands_alone };
        self.readings.insert(table.clone(), Reading::new(job, position, copied));
        Ok(())
    }
}

/// Drops the pipeline's own table under a name that the catalog lacks at a position, although no DDL has freed it.
///
/// Rows that count are dropped only if an import says that the source has no such table, and not because a catalog is
/// incomplete.
pub(super) async fn drop_if_left_over<S: Sink>(
    table: &Table,
    feed: &Feed,
    position: u64,
    delivery: &mut Delivery<'_, S>,
) -> Result<()> {
    let is_left_over = match delivery.copies.of(table) {
        _ if !delivery.copies.has_entry(table) => false,
        Copy::Wanted => false,
        Copy::Void => true,
        Copy::Through(_) | Copy::Complete => {
            let versions = match feed.client.table_history(&feed.name, table).await {
                Err(error) if is_unknown(&error) => Vec::new(),
                versions => versions?,
            };
            let last = versions.iter().rfind(|version| version.schema_version <= position);
            last.is_some_and(|last| last.imported && last.state() == TableState::Gone)
        }
    };
    if is_left_over {
        tracing::info!("the source has no table {table}, so its copy is dropped");
        delivery.sync().await?;
        delivery.sink.drop_table(table).await.map_err(failed::<S>)?;
        delivery.copies.set(table, None);
    }
    Ok(())
}

/// Why a snapshot may not replace what the sink has under the name of a table that is [wanted](Copy::Wanted).
pub(super) async fn why_not_replaced<S: Sink>(table: &Table, delivery: &mut Delivery<'_, S>) -> Result<Option<String>> {
    match delivery.sink.look_up(table).await.map_err(failed::<S>) {
        Ok(Presence::Missing | Presence::Empty) => Ok(None),
        Ok(Presence::Filled) => Ok(Some(
            "the target has a table of that name with rows, which this tier did not make. Empty or drop it, or say with \
             --no-snapshot that it was seeded"
                .into(),
        )),
        Err(error) => match fault_of(&error) {
            Some((Fault::Hold { table: None, cause, .. }, _)) => Ok(Some(cause)),
            _ => Err(error),
        },
    }
}
