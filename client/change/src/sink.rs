//! Where a pipeline's changes go.

use std::{collections::BTreeMap, sync::Arc};

use crate::{Cascade, Dialect, Image, RowChange, SchemaChange, Statement, Table, schema::TableSchema};

/// The end of a pipeline: a database, a file or a topic.
///
/// The pipeline gives it one source transaction after another, in the source's order, and only what the coordinator has
/// released. A transaction is any number of rows and cascades, or one DDL, or a part of a snapshot, and then
/// [`commit`](Self::commit). A stop never falls within a transaction, but a failure or a kill can.
///
/// The tier moves only past what [`sync`](Self::sync) has made durable, so nothing is lost. After a crash, what followed
/// comes again. A sink that stores each commit's [`Progress`] in the same transaction as its rows, and returns that
/// from [`progress`](Self::progress), gets each change exactly once.
///
/// The methods that have a default are for snapshots, and for a sink that [holds tables](Self::HOLDS_TABLES).
#[allow(async_fn_in_trait, reason = "a pipeline calls its sink from the task that runs it")]
pub trait Sink {
    /// Why the sink failed. [`fault`](Self::fault) says what the pipeline does about it.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Whether the sink may be given one table's changes later than the others'. The pipeline can then hold that table
    /// while the others go on. Otherwise a table that must wait keeps all of them waiting.
    const HOLDS_TABLES: bool = false;

    /// Whether the sink stores [`Progress::tables`] too, as one that holds tables must. The pipeline can then resume a
    /// snapshot within a table.
    const STORES_TABLES: bool = Self::HOLDS_TABLES;

    /// Whether the sink wants values as the source stores them, wherever their text would lose something: an ENUM or a
    /// SET as its number, and a geometry, a vector or text that is not UTF-8 as its bytes.
    const TAKES_STORED_VALUES: bool = false;

    /// The progress of the last commit that is durable, or the default if the sink is new. `None` if it never stores
    /// any. It is called at the start and after each fault, and drops whatever is not durable.
    async fn progress(&mut self) -> Result<Option<Progress>, Self::Error>;

    /// Takes a change of a row. The images have an entry for each of the origin's columns.
    async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> Result<(), Self::Error>;

    /// Takes what a foreign key did, right after the change of the parent's row. The origin is the child.
    async fn cascade(&mut self, origin: &Origin<'_>, cascade: &Cascade<'_>) -> Result<(), Self::Error>;

    /// Takes a DDL, after every row of its tables before it and before every row after it. A sink that
    /// [runs statements](Self::runs_statements) has been synced. After a crash the same DDL may come again.
    async fn apply_ddl(&mut self, change: &SchemaChange) -> Result<(), Self::Error>;

    /// Ends the transaction at hand, which may be empty.
    async fn commit(&mut self, progress: &Progress) -> Result<(), Self::Error>;

    /// Drops the transaction at hand, as far as that can be done. It may come again.
    async fn roll_back(&mut self) -> Result<(), Self::Error>;

    /// Lets readers see what is committed. It is called whenever the pipeline is about to wait.
    async fn flush(&mut self) -> Result<(), Self::Error>;

    /// Makes what is flushed durable.
    async fn sync(&mut self) -> Result<(), Self::Error>;

    /// Begins a table's snapshot, which voids what the sink has of that table. Until its end, the sink gets only the
    /// changes of rows that it has been given.
    async fn begin_snapshot(&mut self, _origin: &Origin<'_>, _snapshot: &Snapshot) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Takes a row of a snapshot, as it is at the origin's position. The sink has no row with its key.
    async fn write_snapshot(&mut self, origin: &Origin<'_>, row: Image<'_>) -> Result<(), Self::Error> {
        self.write(origin, RowChange { before: None, after: Some(row) }).await
    }

    /// Ends a table's snapshot. From here on the sink's table equals the source's.
    async fn end_snapshot(&mut self, _origin: &Origin<'_>) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Whether the sink has [deferred](Snapshot::may_defer_indexes) indexes of a table. The pipeline then holds the
    /// table at the end of its snapshot.
    async fn lacks_indexes(&mut self, _table: &Table) -> Result<bool, Self::Error> {
        Ok(false)
    }

    /// Builds the indexes that these held tables lack. It fails with [`Fault::Running`] until that has ended.
    async fn build_indexes(&mut self, _tables: &[Table]) -> Result<(), Self::Error> {
        Ok(())
    }

    /// What the pipeline does about one of the sink's errors.
    fn fault(_error: &Self::Error) -> Fault {
        Fault::Fatal
    }

    /// Whether the sink is a database that runs a DDL's statement. Any other learns what happened from the schemas.
    fn runs_statements(&self) -> bool {
        false
    }

    /// What `VERSION()` says on the sink's server, if it has one and has reached it.
    fn server_version(&self) -> Option<&str> {
        None
    }

    /// Whether a statement that converts values gives the same result in the sink as on a source of this dialect.
    fn converts_like(&self, _dialect: Dialect) -> bool {
        false
    }

    /// Whether a DDL that ended in [`Fault::Running`] still runs.
    fn is_running(&self, _position: u64, _ordinal: u32) -> bool {
        false
    }

    /// The sink's own name for a table. If it is another than in the last run, the table is snapshotted.
    fn route(&self, table: &Table) -> Table {
        table.clone()
    }

    /// Whether the table is a shard, whose rows the sink merges with others'. The sink then judges by itself whether it can
    /// convert the shard's values, and an online schema change counts as an ALTER of the shard.
    fn merges(&self, _table: &Table) -> bool {
        false
    }

    /// Whether the sink has given up a shard's rows in the DDL that it has just applied, and so needs a snapshot.
    fn has_given_up(&self, _table: &Table) -> bool {
        false
    }

    /// What the sink has in the place of a table that the pipeline did not give it.
    async fn look_up(&mut self, _table: &Table) -> Result<Presence, Self::Error> {
        Ok(Presence::Missing)
    }

    /// Drops a table that the source turns out not to have, although the feed has no DDL that dropped it.
    async fn drop_table(&mut self, _table: &Table) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// What a pipeline does about an error of its sink.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// It ends with the error.
    Fatal,
    /// It waits until the sink is back, and goes on from the sink's progress.
    Outage,
    /// It goes on from the sink's progress at once.
    Again,
    /// It holds one table, or the tables of a DDL.
    Hold {
        /// The table whose rows are at fault. The pipeline then goes on from the sink's progress. With `None` only the
        /// call at hand has failed, which is a DDL's or the beginning of a snapshot.
        table: Option<Table>,
        /// The position of the transaction that cannot be applied. `None` for a DDL, or for the rows of a snapshot.
        position: Option<u64>,
        /// What is wrong and what to do, for everyone who may see the tier's status. It names a row only by its key.
        cause: String,
    },
    /// A DDL or an index takes long, and goes on in the background. Its tables are held until it has ended.
    Running,
}

/// What a sink has under a table's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// Nothing.
    Missing,
    /// A table without rows.
    Empty,
    /// A table with rows.
    Filled,
}

/// Where a row change comes from.
#[derive(Debug, Clone, Copy)]
pub struct Origin<'a> {
    /// The table, under the name that it had then.
    pub table: &'a Table,
    /// Its schema then. The same schema is the same allocation for as long as the pipeline caches it.
    pub schema: &'a Arc<TableSchema>,
    /// The names of the images' entries: the schema's columns, and then its hidden ones, which never have a value.
    pub columns: &'a [Arc<str>],
    /// When the statement began, or the snapshot's rows were read, in seconds since 1970.
    pub seconds: u32,
    /// The transaction's position in the feed.
    pub position: u64,
    /// The transaction's GTID, if the feed counts by GTIDs.
    pub gtid: Option<&'a str>,
    /// The storage engine's id for the transaction.
    pub xid: Option<u64>,
}

/// What a sink that is a database needs to create a table whose snapshot begins.
#[derive(Debug, Clone, PartialEq)]
pub struct Snapshot {
    /// The source's dialect.
    pub dialect: Dialect,
    /// What `SHOW CREATE DATABASE` says of the table's database.
    pub database: Statement,
    /// What `SHOW CREATE TABLE` says of the table, with the session in which it said so.
    pub table: Statement,
    /// Whether the sink may leave the table's indexes to [`Sink::build_indexes`]. That pays for a large table.
    pub may_defer_indexes: bool,
}

/// How far a sink has got.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// The feed's incarnation. A rewind gives positions a new meaning, and changes it.
    pub incarnation: String,
    /// The sink has every row through this position and every DDL below it, but for those of held tables.
    pub position: u64,
    /// It also has the DDLs at that position whose ordinals are below this.
    pub ddls: u32,
    /// The state of single tables, as entries that only the pipeline reads. A commit has the entries that have changed
    /// since the last, where an empty value deletes one. [`Sink::progress`] returns them all.
    pub tables: BTreeMap<String, String>,
}

impl Progress {
    /// The value of [`ddls`](Self::ddls) that says that no DDL at the position is left to come.
    pub const ALL_DDLS: u32 = u32::MAX;

    /// The last position of which the sink has every row and every DDL.
    pub fn whole_through(&self) -> u64 {
        if self.ddls == Self::ALL_DDLS { self.position } else { self.position.saturating_sub(1) }
    }
}
