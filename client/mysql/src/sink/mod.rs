//! Writing to a MySQL, MariaDB or TiDB server, so that each change takes effect exactly once.
//!
//! An agent opens a [`Target`], and finds its tier's [`ProgressStore`] there. Then:
//!
//! - **For rows**, it takes a [`TargetSession`] and an [`AdvisoryLock`], reads its progress, and begins a transaction.
//!   It writes the rows of a [`TargetTable`] with [`insert`](TargetSession::insert), [`delete`](TargetSession::delete)
//!   and the like, stores its progress in the same transaction, and commits.
//! - **For a DDL**, which commits by itself, it begins a [`DdlRun`], asks a [`Lookup`] what the target has, has
//!   [`ddlgate_sql::write`] write the statements, and runs them.
//!
//! A copy of a MySQL or MariaDB source leaves its DDLs to [`Schemas`], and the steps of a group to [`MergedTables`].
//!
//! Every failure is an [`ApplyError`], whose variant says what to do next. All types here are `Send` and `Sync`.

mod error;
mod fingerprint;
mod lookup;
mod merged;
mod ordered;
mod progress;
mod rows;
mod run_once;
mod schema;
mod table;
mod target;

use ddlgate_change::same_name as same;
pub use error::{ApplyError, Cause, Hold, Result, without_values};
pub use fingerprint::{Effect, Subject};
pub use lookup::{Lookup, namesakes};
pub use merged::{MergedTables, StepOutcome};
pub use ordered::{Answer, Epoch, Group, OrderedSink, ShardsChanged, SinkError};
pub use progress::{DdlId, ProgressSchema, ProgressStore, Reached};
pub use rows::{Manner, NetEffect, Row, RowStatement, RowsError, weight};
pub use run_once::{Ddl, DdlOutcome, DdlRun, DdlSettings};
pub use schema::Schemas;
pub use table::{TargetColumn, TargetTable, definition};
pub use target::{AdvisoryLock, Target, TargetSession};

/// A field of an answer to SHOW, which some servers send as bytes.
fn text(row: &mysql_async::Row, index: usize) -> String {
    let bytes = row.get_opt::<Vec<u8>, _>(index).and_then(|bytes| bytes.ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// Agents do this work in spawned tasks. The function only has to compile.
#[cfg(test)]
#[expect(dead_code)]
fn runs_in_a_spawned_task(
    target: Target,
    progress: ProgressStore,
    ddl: Ddl,
    (schemas, change, snapshot): (Schemas, ddlgate_change::SchemaChange, ddlgate_change::Snapshot),
    rows: Vec<ddlgate_change::Image<'static>>,
) {
    tokio::spawn(async move {
        let name = ddlgate_change::Table::new("d", "t");
        schemas.apply(&change).await?;
        schemas.create(&name, &snapshot, true).await?;
        schemas.drop_table(&name).await?;
        let mut run = DdlRun::begin(&target, &progress, (1, 0)).await?;
        let mut lookup = Lookup::new(&mut run.session, &target, false).await?;
        lookup.add_claims(&mut run.session, &Default::default(), None).await?;
        lookup.add_foreign_keys(&mut run.session, &name).await?;
        run.run(&ddl).await?;
        let mut session = target.session().await?;
        ProgressStore::find(&mut session, "d", ProgressSchema::default(), "f", "t").await?;
        let table = TargetTable::describe(&mut session, target.dialect, &name).await?;
        session.insert(&table, &rows).await?;
        session.delete(&table, &[0], &rows.iter().collect::<Vec<_>>()).await?;
        session.update(&table, &[], &rows[0], &rows[1]).await?;
        progress.save_tables(&mut session, &[name], 1).await
    });
}
