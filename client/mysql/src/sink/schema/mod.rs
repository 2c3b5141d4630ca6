//! The tables and databases of a copy: how a snapshot makes them, and what each DDL of the source does to them.

pub(super) mod catalog;
mod indexes;
pub(super) mod names;
mod snapshot;
mod steps;
pub(super) mod writing;

use std::{collections::BTreeSet, sync::Arc};

use ddlgate_change::{Fit, Routes, SchemaChange, Snapshot, Table};
use mysql_async::prelude::Queryable;
use tokio::sync::OnceCell;

use super::{ApplyError, Cause, DdlOutcome, DdlRun, ProgressStore, Result, Target, same};
use crate::{Session, qualified};
use names::Arrivals;
use steps::Steps;

/// Keeps the definitions on a target equal to those of a MySQL or MariaDB source. Clones share their state.
///
/// Only tables and databases are copied. Each table is an InnoDB table without history, under its routed name.
#[derive(Clone)]
pub struct Schemas(Arc<Shared>);

struct Shared {
    target: Arc<Target>,
    progress: ProgressStore,
    routes: Routes,
    traits: OnceCell<Traits>,
    arrivals: Arrivals,
}

/// What is asked of the target once.
struct Traits {
    collations: BTreeSet<String>,
    ignores_case: bool,
}

/// One call's view of the target.
#[derive(Clone, Copy)]
struct Work<'a> {
    target: &'a Target,
    progress: &'a ProgressStore,
    routes: &'a Routes,
    traits: &'a Traits,
    arrivals: &'a Arrivals,
}

impl Schemas {
    /// The table of the progress database that says which source table each copy stands for, and which of its indexes
    /// are yet to be built. It belongs in the [`ProgressSchema`](super::ProgressSchema) with which the tier's progress is found.
    pub const ORIGINS: (&str, &str) = (
        "origins",
        "tier INT NOT NULL, name VARBINARY(1040) NOT NULL, origin VARBINARY(1040) NOT NULL, deferred MEDIUMBLOB, \
         PRIMARY KEY (tier, name)",
    );

    /// `routes` must [ignore case](Routes::ignoring_case) if the source does.
    pub fn new(target: Arc<Target>, progress: ProgressStore, routes: Routes) -> Self {
        Self(Arc::new(Shared { target, progress, routes, traits: OnceCell::new(), arrivals: Arrivals::default() }))
    }

    /// Does on the target what a DDL did on the source, exactly once, for as long as that takes. It may be called again
    /// after any failure, and for a DDL that is done or that an earlier process has left running.
    pub async fn apply(&self, change: &SchemaChange) -> Result<()> {
        let Shared { target, progress, .. } = &*self.0;
        let attempt = async {
            let session = target.session().await?;
            let mut run = DdlRun::begin_in(session, target, progress, (change.position, change.ordinal)).await?;
            let applied = async { self.work(&mut run.session).await?.apply(&mut run, change).await }.await;
            target.recycle(run.session).await;
            applied
        };
        self.noting_outage(attempt.await)
    }

    /// Makes the empty table into which a snapshot goes, and its database. `table` is the source's name.
    ///
    /// A table that is there is replaced if `is_own`. Another's is a hold if it has rows, and is kept if it is empty and
    /// has the right columns.
    pub async fn create(&self, table: &Table, snapshot: &Snapshot, is_own: bool) -> Result<()> {
        let attempt = async {
            let mut session = self.0.target.session().await?;
            let created =
                async { self.work(&mut session).await?.create(&mut session, table, snapshot, is_own).await }.await;
            self.0.target.recycle(session).await;
            created
        };
        self.noting_outage(attempt.await)
    }

    /// Drops the copy of a table that the source no longer has. `table` is the source's name.
    pub async fn drop_table(&self, table: &Table) -> Result<()> {
        let attempt = async {
            let mut session = self.0.target.session().await?;
            let work = self.work(&mut session).await?;
            work.refuse_progress([table].into_iter())?;
            if work.claim(&mut session, table).await?.is_some() {
                run_patiently(&mut session, &format!("DROP TABLE IF EXISTS {}", qualified(&work.route(table)))).await?;
            }
            work.release(&mut session, &[table]).await?;
            self.0.target.give_back(session);
            Ok(())
        };
        self.noting_outage(attempt.await)
    }

    /// Those of these tables of the source whose copies still lack the indexes that their snapshots deferred.
    pub async fn lacking_indexes(&self, tables: &[Table]) -> Result<Vec<Table>> {
        let attempt = async {
            let mut session = self.0.target.session().await?;
            let lacking = self.work(&mut session).await?.lacking_indexes(&mut session, tables).await?;
            self.0.target.give_back(session);
            Ok(lacking.into_iter().map(|(table, _)| table.clone()).collect())
        };
        self.noting_outage(attempt.await)
    }

    /// Builds those indexes, for as long as that takes. It may be called again after any failure.
    pub async fn build_indexes(&self, tables: &[Table]) -> Result<()> {
        let attempt = async {
            let mut session = self.0.target.session().await?;
            self.work(&mut session).await?.build_indexes(&mut session, tables).await?;
            self.0.target.give_back(session);
            Ok(())
        };
        self.noting_outage(attempt.await)
    }

    fn noting_outage<T>(&self, outcome: Result<T>) -> Result<T> {
        if matches!(outcome, Err(ApplyError::Disconnected(_))) {
            self.0.target.drop_idle();
        }
        outcome
    }

    async fn work(&self, session: &mut Session) -> Result<Work<'_>> {
        let Shared { target, progress, routes, traits, arrivals } = &*self.0;
        let traits = traits.get_or_try_init(|| Traits::of(session, target)).await?;
        Ok(Work { target, progress, routes, traits, arrivals })
    }
}

impl Traits {
    async fn of(session: &mut Session, target: &Target) -> Result<Self> {
        Ok(Self { collations: target.collations(session).await?, ignores_case: session.ignores_name_case().await? })
    }
}

impl Work<'_> {
    async fn apply(self, run: &mut DdlRun<'_>, change: &SchemaChange) -> Result<()> {
        let steps = Steps::of(change, self)?;
        let _arriving = self.arrivals.enter(steps.arriving.iter().map(|table| self.route(table)).collect())?;
        // An attempt that has got as far as its statement has done all this, and the names mean other tables by now.
        if !run.may_have_run() {
            self.build_indexes(&mut run.session, &steps.used).await?;
            self.prepare(&mut run.session, change, &steps).await?;
        }
        let ddl = self.write_ddl(&mut run.session, change, &steps).await?;
        let position = change.position;
        match (run.run(&ddl).await?, &ddl.plan) {
            (DdlOutcome::AlreadyDone, _) => return Ok(()),
            (DdlOutcome::FoundApplied, _) => {
                tracing::info!(position, "a DDL was in doubt, and the target shows that it has run")
            }
            (DdlOutcome::Ran, plan) => {
                let table = ddl.subject.tables.first().map(ToString::to_string);
                plan.iter().flat_map(|plan| &plan.notes).for_each(|note| tracing::warn!(position, table, "{note}"));
            }
        }
        let gone: Vec<&Table> = steps.leaving.iter().filter(|table| !steps.arriving.contains(table)).collect();
        self.release(&mut run.session, &gone).await
    }

    /// Does what can be done twice: it frees the names that the DDL needs, and drops what it drops.
    async fn prepare(self, session: &mut Session, change: &SchemaChange, steps: &Steps) -> Result<()> {
        let mut dropped: Vec<Table> = steps.dropped.iter().map(|table| self.route(table)).collect();
        if change.fit != Fit::Replaced {
            let vacated: Vec<Table> = steps.leaving.iter().map(|table| self.route(table)).collect();
            for table in &steps.arriving {
                let name = self.route(table);
                if !vacated.contains(&name) && self.claim(session, table).await?.is_some() {
                    names::ensure_empty(session, &name, "drop or rename it, or skip this DDL").await?;
                    dropped.push(name);
                }
            }
        }
        self.record(session, &steps.arriving).await?;
        for tables in dropped.chunks(200) {
            let names: Vec<String> = tables.iter().map(qualified).collect();
            run_patiently(session, &format!("DROP TABLE IF EXISTS {}", names.join(", "))).await?;
        }
        for database in &steps.dropped_databases {
            self.drop_database_if_empty(session, database).await?;
        }
        let arriving = steps.arriving.iter().filter(|_| change.fit != Fit::Replaced);
        for database in BTreeSet::from_iter(arriving.map(|table| self.route(table).database)) {
            names::ensure_database(session, &database, None).await?;
        }
        Ok(())
    }

    /// The target's name for a table of the source. With an empty table name, that for a database.
    fn route(self, table: &Table) -> Table {
        let name = match table.name.is_empty() {
            true => Table::new(self.routes.database(&table.database), ""),
            false => self.routes.table(table),
        };
        if self.traits.ignores_case { name.folded() } else { name }
    }

    fn is_progress(self, database: &str) -> bool {
        same(database, &self.progress.database)
    }

    fn refuse_progress<'t>(self, mut tables: impl Iterator<Item = &'t Table>) -> Result<()> {
        match tables.any(|table| self.is_progress(&self.route(table).database)) {
            true => Err(Cause::ChangesProgress.into()),
            false => Ok(()),
        }
    }
}

/// A DDL waits for as long as another session uses its table.
async fn run_patiently(session: &mut Session, sql: &str) -> Result<()> {
    Ok(session.connection.query_drop(sql).await?)
}
