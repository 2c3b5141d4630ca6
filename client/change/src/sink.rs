//! Where a pipeline's changes go.

use std::sync::Arc;

use crate::{Cascade, Dialect, Image, RowChange, SchemaChange, Statement, Table, schema::TableSchema};

/// The end of a pipeline: a database, a file or a topic.
///
/// The pipeline gives it one source transaction after another, in the source's order, and only what the coordinator has
/// released. A transaction is any number of calls of [`write`](Self::write), or one of [`apply_ddl`](Self::apply_ddl),
/// and then [`commit`](Self::commit). A stop never falls within a transaction, but a failure or a kill can.
///
/// The tier moves only past what [`sync`](Self::sync) has made durable, so nothing is lost. After a crash, what followed
/// comes again. A sink that stores each commit's [`Progress`] in the same transaction as its rows, and returns that
/// from [`progress`](Self::progress), gets each change exactly once.
#[allow(async_fn_in_trait, reason = "a pipeline calls its sink from the task that runs it")]
pub trait Sink {
    /// Why the sink failed. Any failure ends the pipeline.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Whether the sink is given DDLs. Each then costs a few calls to the coordinator.
    const TAKES_DDLS: bool;

    /// Whether the sink is a database that runs the statements of this dialect, and gets the source's result.
    fn runs_statements(&self, _dialect: Dialect) -> bool {
        false
    }

    /// The progress of the last commit that it has stored, or the default if it is new. `None` if it never stores any.
    async fn progress(&mut self) -> Result<Option<Progress>, Self::Error>;

    /// Takes a change of a row. The images have an entry for each of the origin's columns.
    async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> Result<(), Self::Error>;

    /// Takes what a foreign key did, right after the change of the parent's row. The origin is the child.
    async fn cascade(&mut self, origin: &Origin<'_>, cascade: &Cascade<'_>) -> Result<(), Self::Error>;

    /// Takes a DDL, after every row of its tables before it and before every row after it.
    async fn apply_ddl(&mut self, change: &SchemaChange) -> Result<(), Self::Error>;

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

    /// Ends the transaction at hand, which may be empty.
    async fn commit(&mut self, progress: &Progress) -> Result<(), Self::Error>;

    /// Drops the transaction at hand, as far as that can be done. It may come again.
    async fn roll_back(&mut self) -> Result<(), Self::Error>;

    /// Lets readers see what is committed. It is called whenever the pipeline is about to wait.
    async fn flush(&mut self) -> Result<(), Self::Error>;

    /// Makes what is flushed durable.
    async fn sync(&mut self) -> Result<(), Self::Error>;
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
    /// When the statement began, in seconds since 1970.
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
}

/// How far a sink has got.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// The feed's incarnation. A rewind gives positions a new meaning, and changes it.
    pub incarnation: String,
    /// The sink has every row through this position, and every DDL below it.
    pub position: u64,
    /// It also has the DDLs at that position whose ordinals are below this.
    pub ddls: u32,
}

impl Progress {
    /// The value of [`ddls`](Self::ddls) that says that no DDL at the position is left to come.
    pub const ALL_DDLS: u32 = u32::MAX;

    /// The last position of which the sink has every row and every DDL.
    pub fn whole_through(&self) -> u64 {
        if self.ddls == Self::ALL_DDLS { self.position } else { self.position.saturating_sub(1) }
    }
}
