//! The [`Sink`] that keeps a MySQL or MariaDB database equal to a source whose changes come in their order.
//!
//! Changes gather in a `batch`, which is handed to the `writers` when it is large or the source pauses. So a fault of a
//! row shows only in a later call, after which the pipeline goes on from the `stored` progress. DDLs run on connections of
//! their own, and in the background once they take long. With a `group`, the rows of shards go to their `place` in a
//! merged table.

mod batch;
mod cascade;
mod error;
mod footprint;
mod group;
mod packed;
mod place;
mod shape;
mod steps;
mod stored;
mod writers;

use std::{collections::HashMap, sync::Arc, time::Duration};

use ddlgate_change::{
    Cascade, Dialect, Fault, Image, Origin, Presence, Progress, Reference, Routes, RowChange, SchemaChange, Sink,
    Snapshot, Table, for_parser, schema::TableSchema,
};
pub use error::SinkError;
pub use group::{Answer, Group, ShardsChanged};
pub use stored::Epoch;
use tokio::{task::JoinHandle, time::timeout};

use self::{
    batch::Batch, cascade::Cascading, error::Result, group::Merging, place::Place, shape::Shape, writers::Writers,
};
use super::{ApplyError, DdlId, MergedTables, ProgressStore, Schemas, Target, TargetSession, merged::layout_step};
use crate::{Database, qualified};

/// A batch is handed over at this size. Up to two of them wait for each connection.
const BATCH_BYTES: usize = 2 << 20;
/// A larger transaction is written in parts, on one connection.
const PART_BYTES: usize = 8 << 20;
/// After this the other tables go on without a DDL's. Each such release costs a second reading of the log.
const DDL_ENDS_WITHIN: Duration = Duration::from_secs(1);
/// The same for the creation of a snapshot's table, which only waits if somebody uses the one that it replaces.
const CREATION_ENDS_WITHIN: Duration = Duration::from_secs(10);

/// Applies each change exactly once, with the progress in the same transaction.
///
/// It never overwrites: a row that collides, is missing or does not fit is a [`Fault::Hold`] that names its key.
pub struct OrderedSink {
    database: Database,
    progress_database: String,
    feed: String,
    tier: String,
    routes: Routes,
    group: Option<Arc<dyn Group>>,
    /// The shards whose rows the last DDL has given up.
    given_up: Vec<Table>,
    /// `None` until the target has been reached.
    connected: Option<Connected>,
    writers: Option<Writers>,
    /// A connection for questions about tables.
    asking: Option<TargetSession>,
    shapes: foldhash::HashMap<Table, Arc<Shape>>,
    batch: Batch,
    /// Whether the batch has changes that no commit has followed.
    is_within_transaction: bool,
    has_snapshot_rows: bool,
    /// The progress after the batch's last whole transaction, if that has not been handed over.
    unsent: Option<Progress>,
    ddls: HashMap<DdlId, JoinHandle<super::Result<ShardsChanged>>>,
    creations: HashMap<Table, JoinHandle<super::Result<ShardsChanged>>>,
    index_builds: HashMap<Table, JoinHandle<super::Result<()>>>,
}

struct Connected {
    target: Arc<Target>,
    store: ProgressStore,
    schemas: Schemas,
    merging: Option<Merging>,
}

impl OrderedSink {
    /// For one tier of a feed, whose progress is kept in the target's database of that name. It connects at the first
    /// call of [`Sink::progress`]. `routes` must ignore case if the source does.
    pub fn new(target: Database, progress_database: &str, (feed, tier): (&str, &str), routes: Routes) -> Self {
        let (connected, writers, asking, shapes, batch, is_within_transaction) = Default::default();
        let (has_snapshot_rows, unsent, ddls, creations, index_builds) = Default::default();
        Self {
            database: target,
            progress_database: progress_database.into(),
            feed: feed.into(),
            tier: tier.into(),
            routes,
            group: None,
            given_up: Vec::new(),
            connected,
            writers,
            asking,
            shapes,
            batch,
            is_within_transaction,
            has_snapshot_rows,
            unsent,
            ddls,
            creations,
            index_builds,
        }
    }

    /// The same sink, which merges the group's shards. Its routes are then for the other tables.
    pub fn merging(self, group: Arc<dyn Group>) -> Self {
        Self { group: Some(group), ..self }
    }

    async fn connect(&self) -> super::Result<Connected> {
        let target = Arc::new(Target::open(&self.database, "+00:00").await?);
        if target.dialect == ddlgate_sql::Dialect::TiDb {
            return Err(ApplyError::Fatal("the target is TiDB; give a MySQL or MariaDB".into()));
        }
        let (mut session, Self { progress_database: database, feed, tier, .. }) = (target.connect().await?, self);
        let store = Epoch::store(&mut session, database, (feed, tier)).await?;
        target.give_back(session);
        let merging = match self.group.clone() {
            Some(group) => Some(Merging {
                tables: MergedTables::open(target.clone(), store.clone(), group.is_seeded()).await?,
                group,
            }),
            None => None,
        };
        Ok(Connected {
            schemas: Schemas::new(target.clone(), store.clone(), self.routes.clone()),
            target,
            store,
            merging,
        })
    }

    fn connected(&self) -> Result<&Connected> {
        self.connected.as_ref().ok_or_else(not_begun)
    }

    /// The group, if the table is one of its shards.
    fn merging_of(&self, table: &Table) -> Result<Option<Merging>> {
        Ok(self.connected()?.merging.clone().filter(|_| self.merges(table)))
    }

    /// Forgets the shapes that a change of shards has outdated.
    fn follow(&mut self, ShardsChanged { given_up, layouts }: ShardsChanged) {
        let is_outdated =
            |place: &Place| layouts.iter().any(|(table, step)| *table == place.merged && *step != place.step);
        if !layouts.is_empty() {
            self.shapes.retain(|_, shape| !shape.place.as_ref().is_some_and(is_outdated));
        }
        self.given_up = given_up;
    }

    /// The shape of a foreign key's child. Without a shard column, only keys that are merged too tell its rows apart.
    async fn child_shape(&mut self, Reference { table, schema, key }: &Reference, position: u64) -> Result<Arc<Shape>> {
        let (shape, parent) = (
            self.shape(table, schema, Some(position)).await?,
            Table::from_wire(key.parent.clone().unwrap_or_default()),
        );
        if shape.place.as_ref().is_some_and(|place| !place.has_label) && !self.merges(&parent) {
            let cause = format!(
                "a cascade from {parent}, which is no shard, could reach the rows of other shards. Merge that table too, or \
                 begin again with --shard-column"
            );
            return Err(SinkError::of_rows(ApplyError::held(cause), table, Some(position), None));
        }
        Ok(shape)
    }

    fn writers(&mut self) -> Result<&mut Writers> {
        self.writers.as_mut().filter(|writers| !writers.has_failed()).ok_or_else(not_begun)
    }

    /// Hand it back to `asking` if all went well.
    async fn session(&mut self, target: &Target) -> super::Result<TargetSession> {
        if let Some(session) = self.asking.take() {
            return Ok(session);
        }
        let mut session = target.connect().await?;
        session.run("SET lock_wait_timeout = 5, wait_timeout = 2000000").await?;
        Ok(session)
    }

    /// `position` is that of the rows which need it, or `None` for a snapshot's.
    async fn shape(&mut self, table: &Table, schema: &Arc<TableSchema>, position: Option<u64>) -> Result<Arc<Shape>> {
        let is_of =
            |own: &TableSchema| (own.table_uid, own.schema_version) == (schema.table_uid, schema.schema_version);
        if let Some(shape) = self.shapes.get(table).filter(|shape| is_of(&shape.schema)) {
            return Ok(shape.clone());
        }
        let (target, routed, merging) = (self.connected()?.target.clone(), self.route(table), self.merging_of(table)?);
        let described = async {
            let mut session = self.session(&target).await?;
            let shape = loop {
                let place = match &merging {
                    Some(merging) => Place::find(&mut session, merging, table, schema).await?,
                    None => None,
                };
                let step = place.as_ref().map(|place| place.step);
                let shape = Shape::describe(&mut session, target.dialect, schema, table, &routed, place).await;
                // Another agent may have changed the merged table meanwhile.
                if step.is_none() || step == Some(layout_step(&mut session, &routed).await?) {
                    break shape?;
                }
            };
            self.asking = Some(session);
            Ok(Arc::new(shape))
        };
        let shape = described.await.map_err(|error| SinkError::of_rows(error, table, position, None))?;
        self.shapes.insert(table.clone(), shape.clone());
        Ok(shape)
    }

    /// A transaction that is too large for one batch is written in parts, and commits with its last.
    async fn after_change(&mut self) -> Result<()> {
        self.is_within_transaction = true;
        if self.batch.bytes < PART_BYTES {
            return Ok(());
        }
        let batch = std::mem::take(&mut self.batch);
        self.writers()?.send(batch, None).await
    }

    /// Hands over the batch, which has only whole transactions.
    async fn send(&mut self) -> Result<()> {
        let Some(progress) = self.unsent.take() else { return Ok(()) };
        let batch = std::mem::take(&mut self.batch);
        self.has_snapshot_rows = false;
        self.writers()?.send(batch, Some(progress)).await
    }
}

fn not_begun() -> SinkError {
    SinkError::new(Fault::Again, "the sink has to read its progress first")
}

async fn outcome<T>(task: &mut JoinHandle<super::Result<T>>, patience: Duration) -> Option<Result<T>> {
    let ended = timeout(patience, task).await.ok()?;
    Some(ended.unwrap_or_else(|panic| Err(ApplyError::Fatal(panic.to_string()))).map_err(SinkError::of_call))
}

impl Sink for OrderedSink {
    type Error = SinkError;

    const HOLDS_TABLES: bool = true;
    const TAKES_STORED_VALUES: bool = true;

    async fn progress(&mut self) -> Result<Option<Progress>> {
        let one_at_a_time_until = self.writers.take().and_then(|writers| writers.one_at_a_time_until);
        (self.asking, self.shapes, self.batch, self.unsent) = Default::default();
        (self.is_within_transaction, self.has_snapshot_rows) = (false, false);
        if self.connected.is_none() {
            self.connected = Some(self.connect().await.map_err(SinkError::of_progress)?);
        }
        let Connected { target, store, merging, .. } = self.connected()?;
        target.drop_idle();
        if let Some(Merging { group, tables }) = merging {
            group.clone().join(tables).await.map_err(SinkError::of_progress)?;
        }
        let (mut writers, progress) = Writers::open(target, store).await.map_err(SinkError::of_progress)?;
        writers.one_at_a_time_until = one_at_a_time_until;
        self.writers = Some(writers);
        Ok(Some(progress))
    }

    async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> Result<()> {
        let shape = self.shape(origin.table, origin.schema, Some(origin.position)).await?;
        self.batch.add(&shape, shape.adapted(change), origin.position);
        self.after_change().await
    }

    async fn write_snapshot(&mut self, origin: &Origin<'_>, row: Image<'_>) -> Result<()> {
        let shape = self.shape(origin.table, origin.schema, None).await?;
        self.batch.append(&shape, shape.adapted_row(row, true), None);
        self.has_snapshot_rows = true;
        self.after_change().await
    }

    async fn cascade(&mut self, origin: &Origin<'_>, cascade: &Cascade<'_>) -> Result<()> {
        if !self.batch.last_cascade().is_some_and(|last| last.join(cascade)) {
            let mut further = HashMap::<Table, Vec<_>>::new();
            for (parent, references) in cascade.references {
                for reference in references {
                    let child = self.child_shape(reference, origin.position).await?;
                    further.entry(parent.clone()).or_default().push((child, reference.key.clone()));
                }
            }
            let child = self.child_shape(cascade.reference, origin.position).await?;
            self.batch.cascade(Cascading::new(cascade, child, further, origin.position));
        }
        self.after_change().await
    }

    async fn apply_ddl(&mut self, change: &SchemaChange) -> Result<()> {
        let names = change.tables.iter().flat_map(|table| table.before.iter().chain(&table.after));
        let names = Vec::from_iter(names.filter_map(|schema| schema.table.clone()).map(Table::from_wire));
        // A snapshot that was given up must not reach the group after this.
        for name in &names {
            self.creations.get(name).filter(|_| self.merges(name)).inspect(|creation| creation.abort());
        }
        let (id, Connected { schemas, merging, .. }) = ((change.position, change.ordinal), self.connected()?);
        let (schemas, merging) = (schemas.clone(), merging.clone());
        let task = self.ddls.entry(id).or_insert_with(|| {
            let change = change.clone();
            tokio::spawn(async move {
                match merging {
                    Some(merging) => merging.apply(&schemas, &change).await,
                    None => schemas.apply(&change).await.map(|()| ShardsChanged::default()),
                }
            })
        });
        let ended =
            outcome(task, DDL_ENDS_WITHIN).await.ok_or_else(|| SinkError::new(Fault::Running, "the DDL is running"))?;
        self.ddls.remove(&id);
        names.iter().for_each(|name| drop(self.shapes.remove(name)));
        ended.map(|changed| self.follow(changed))
    }

    async fn commit(&mut self, progress: &Progress) -> Result<()> {
        match &mut self.unsent {
            Some(unsent) => {
                (unsent.position, unsent.ddls) = (progress.position, progress.ddls);
                unsent.tables.extend(progress.tables.clone());
            }
            None => self.unsent = Some(progress.clone()),
        }
        self.is_within_transaction = false;
        let is_due =
            self.batch.bytes >= BATCH_BYTES || self.has_snapshot_rows || self.writers()?.is_within_transaction();
        if is_due { self.send().await } else { Ok(()) }
    }

    /// A batch does not keep its transactions apart, so all that is not handed over is dropped.
    async fn roll_back(&mut self) -> Result<()> {
        if !self.is_within_transaction {
            return Ok(());
        }
        self.writers = None;
        Err(SinkError::new(Fault::Again, "a transaction was given up half way"))
    }

    async fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return self.writers()?.until_at_most(usize::MAX).await;
        }
        // While it waits, the source's next changes pile up, and so make a larger batch.
        self.writers()?.until_at_most(1).await?;
        self.send().await
    }

    async fn sync(&mut self) -> Result<()> {
        self.send().await?;
        self.writers()?.until_at_most(0).await
    }

    async fn begin_snapshot(&mut self, origin: &Origin<'_>, snapshot: &Snapshot) -> Result<()> {
        let waits = || {
            SinkError::of_call(ApplyError::held("another session uses the table that it is to replace on the target"))
        };
        if self.creations.get(origin.table).is_some_and(|earlier| !earlier.is_finished()) {
            return Err(waits());
        }
        // The pipeline has made sure that a table with rows is its own. An empty one may have been prepared by a user.
        let replaces = self.look_up(origin.table).await? == Presence::Filled;
        let (schemas, table, snapshot) = (self.connected()?.schemas.clone(), origin.table.clone(), snapshot.clone());
        let (merging, position) = (self.merging_of(&table)?, origin.schema.schema_version);
        if merging.is_some() && !self.is_within_transaction {
            self.sync().await?;
        }
        let mut task = tokio::spawn(async move {
            match merging {
                Some(Merging { group, tables }) => group.begin_snapshot(&tables, &table, position).await,
                None => schemas.create(&table, &snapshot, replaces).await.map(|()| ShardsChanged::default()),
            }
        });
        self.shapes.remove(origin.table);
        self.creations.remove(origin.table);
        let Some(ended) = outcome(&mut task, CREATION_ENDS_WITHIN).await else {
            self.creations.insert(origin.table.clone(), task);
            return Err(waits());
        };
        ended.map(|changed| self.follow(changed))
    }

    async fn lacks_indexes(&mut self, table: &Table) -> Result<bool> {
        let lacking = self.connected()?.schemas.lacking_indexes(std::slice::from_ref(table)).await;
        Ok(!lacking.map_err(SinkError::of_call)?.is_empty())
    }

    async fn build_indexes(&mut self, tables: &[Table]) -> Result<()> {
        let running = || SinkError::new(Fault::Running, "the indexes are being built");
        for table in tables {
            if let Some(task) = self.index_builds.get_mut(table) {
                let ended = outcome(task, Duration::ZERO).await.ok_or_else(running)?;
                self.index_builds.remove(table);
                ended?;
            }
        }
        let schemas = self.connected()?.schemas.clone();
        let Some(table) = schemas.lacking_indexes(tables).await.map_err(SinkError::of_call)?.pop() else {
            return Ok(());
        };
        self.send().await?;
        let (committed, built) = (self.writers()?.until_all_committed(), [table.clone()]);
        // The statement would keep out a transaction for whose commit another one with the table's lock is waiting.
        let build = async move { if committed.await { schemas.build_indexes(&built).await } else { Ok(()) } };
        self.index_builds.insert(table, tokio::spawn(build));
        Err(running())
    }

    fn fault(error: &SinkError) -> Fault {
        error.fault.clone()
    }

    fn runs_statements(&self) -> bool {
        true
    }

    fn server_version(&self) -> Option<&str> {
        self.connected.as_ref().map(|connected| connected.target.version.as_str())
    }

    fn converts_like(&self, dialect: Dialect) -> bool {
        self.connected.as_ref().is_some_and(|connected| connected.target.dialect == for_parser(dialect))
    }

    fn is_running(&self, position: u64, ordinal: u32) -> bool {
        self.ddls.get(&(position, ordinal)).is_some_and(|task| !task.is_finished())
    }

    fn route(&self, table: &Table) -> Table {
        self.group.as_ref().and_then(|group| group.merged_table(table)).unwrap_or_else(|| self.routes.table(table))
    }

    fn merges(&self, table: &Table) -> bool {
        self.group.as_ref().is_some_and(|group| group.merged_table(table).is_some())
    }

    fn has_given_up(&self, table: &Table) -> bool {
        self.given_up.contains(table)
    }

    async fn look_up(&mut self, table: &Table) -> Result<Presence> {
        // The group sees to it that a snapshot replaces only the shard's own rows.
        if self.merges(table) {
            return Ok(Presence::Missing);
        }
        let (target, sql) =
            (self.connected()?.target.clone(), format!("SELECT 1 FROM {} LIMIT 1", qualified(&self.route(table))));
        let mut session = self.session(&target).await.map_err(SinkError::of_call)?;
        let presence = match session.rows::<u8>(&sql).await.map_err(ApplyError::from) {
            Err(error) if error.is_missing() => Presence::Missing,
            rows => rows.map_err(SinkError::of_call)?.first().map_or(Presence::Empty, |_| Presence::Filled),
        };
        self.asking = Some(session);
        Ok(presence)
    }

    async fn drop_table(&mut self, table: &Table) -> Result<()> {
        let Some(Merging { group, tables }) = self.merging_of(table)? else {
            return self.connected()?.schemas.drop_table(table).await.map_err(SinkError::of_call);
        };
        group.drop_shard(&tables, table).await.map(|changed| self.follow(changed)).map_err(SinkError::of_call)
    }
}
