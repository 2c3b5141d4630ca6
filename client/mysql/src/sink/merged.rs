//! Runs the steps of a group on its target, each exactly once, whichever agents try.
//!
//! A merged table's comment has the id of the last step that changed its definition, so the two change in one statement. The
//! ids of other steps, and of those that the target has refused, are in the progress database. A lock on the table's name
//! keeps two agents from one step.

use std::{collections::BTreeSet, sync::Arc};

use ddlgate_change::{
    Dialect, Statement, Table, beginning, for_parser,
    group::{CopyValues, Reshape, Step, Work},
    schema::{Generation, TableSchema},
};
use ddlgate_sql::{schema, write};
use mysql_async::prelude::Queryable;
use tokio::sync::OnceCell;

use super::{
    AdvisoryLock, ApplyError, Cause, ProgressStore, Result, Target, TargetSession, TargetTable, definition,
    rows::{Rewrite, constant},
    same,
    schema::{catalog, names, writing::settings},
};
use crate::{Session, code, literal, qualified};

/// The comment of a merged table, before the id of a step. Targets have it, so it must not change.
const MARKER: &str = "ddlgate merges shards here; keep this comment. Step ";
/// The tables of the progress database that all tiers of a group share.
const STEPS: (&str, &str) =
    ("merged_steps", "name VARBINARY(1040) NOT NULL PRIMARY KEY, step BIGINT UNSIGNED NOT NULL, refusal BLOB NOT NULL");
const SHARDS: (&str, &str) =
    ("merged_shards", "name VARBINARY(1500) NOT NULL PRIMARY KEY, generation BIGINT UNSIGNED NOT NULL");
const REFUSAL_CHARS: usize = 250;

/// The merged tables of one target. Clones share their state.
#[derive(Clone)]
pub struct MergedTables {
    target: Arc<Target>,
    progress: ProgressStore,
    /// Whether a table that is there already was seeded with the shards' rows.
    is_seeded: bool,
    collations: Arc<OnceCell<BTreeSet<String>>>,
}

/// What has become of a step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StepOutcome {
    /// It has run, now or earlier.
    Done,
    /// The target has refused it, and no agent will run it. The text quotes no row.
    Refused(String),
    /// The table is not where the step begins. Either other agents have gone on, or it is not the table that the group knows.
    Elsewhere,
}

/// The id of the step that gave a merged table its definition. Zero if the table is missing, or is no merged one.
pub(super) async fn layout_step(session: &mut Session, table: &Table) -> Result<u64> {
    Ok(definition(session, table).await?.map_or(0, |text| step_in(&text)))
}

fn step_in(definition: &str) -> u64 {
    let options = definition.rsplit("\n) ").next().unwrap_or_default();
    options.split_once(MARKER).and_then(|(_, rest)| rest.split('\'').next()?.parse().ok()).unwrap_or(0)
}

impl MergedTables {
    /// Makes the tables that they need in the progress database.
    pub(super) async fn open(target: Arc<Target>, progress: ProgressStore, is_seeded: bool) -> Result<Self> {
        let mut session = target.session().await?;
        for (name, columns) in [STEPS, SHARDS] {
            if definition(&mut session, &Table::new(&progress.database, name)).await?.is_none() {
                session
                    .run(&format!("CREATE TABLE IF NOT EXISTS {} ({columns}) ENGINE = InnoDB", progress.table(name)))
                    .await?;
            }
        }
        target.give_back(session);
        Ok(Self { target, progress, is_seeded, collations: Arc::default() })
    }

    /// The kind of the target's server.
    pub fn dialect(&self) -> Dialect {
        if self.target.dialect == ddlgate_sql::Dialect::MariaDb { Dialect::Mariadb } else { Dialect::Mysql }
    }

    /// The statement that notes, in the transaction which writes them, that a shard has rows in this generation.
    pub(super) fn noting_rows(&self, merged: &Table, label: &str, generation: u64) -> String {
        format!("REPLACE INTO {} VALUES ({}, {generation})", self.progress.table(SHARDS.0), shard_key(merged, label))
    }

    /// Whether no row of a shard was ever committed in this generation. Only a group without a shard column notes that.
    pub async fn is_empty(&self, merged: &Table, label: &str, generation: u64) -> Result<bool> {
        let (shards, mut session) = (self.progress.table(SHARDS.0), self.target.session().await?);
        let own = format!("name = {} AND generation = {generation}", shard_key(merged, label));
        let has_rows = session.one::<bool>(&format!("SELECT EXISTS (SELECT 1 FROM {shards} WHERE {own})")).await?;
        self.target.give_back(session);
        Ok(!has_rows && !self.is_seeded)
    }

    /// Runs a step unless it has run, for as long as that takes. It may be called again after any failure.
    pub async fn run(&self, step: &Step) -> Result<StepOutcome> {
        let table = Table::from_wire(step.merged_table.clone().unwrap_or_default());
        if same(&table.database, &self.progress.database) {
            return Err(Cause::ChangesProgress.into());
        }
        let attempt = async {
            let mut session = self.target.session().await?;
            let lock = AdvisoryLock::new(&self.progress.database, format!("the merged table {}", qualified(&table)));
            self.target.lock(&mut session, &lock).await?;
            let outcome = self.run_locked(&mut session, &table, step).await;
            self.target.recycle(session).await;
            outcome
        };
        attempt.await.inspect_err(|error| {
            matches!(error, ApplyError::Disconnected(_)).then(|| self.target.drop_idle()).unwrap_or(())
        })
    }

    async fn run_locked(&self, session: &mut TargetSession, table: &Table, step: &Step) -> Result<StepOutcome> {
        let (steps, name) = (self.progress.table(STEPS.0), literal(&qualified(table)));
        let noted =
            session.rows::<(u64, String)>(&format!("SELECT step, refusal FROM {steps} WHERE name = {name}")).await?;
        let ((noted, refusal), shown) =
            (noted.into_iter().next().unwrap_or_default(), layout_step(session, table).await?);
        let last = noted.max(shown);
        if last == step.id {
            return Ok(if shown == step.id || refusal.is_empty() {
                StepOutcome::Done
            } else {
                StepOutcome::Refused(refusal)
            });
        }
        if last > step.id || step.after != 0 && (last != step.after || shown == 0) {
            return Ok(StepOutcome::Elsewhere);
        }
        let note = |refusal: &str| format!("REPLACE INTO {steps} VALUES ({name}, {}, {})", step.id, literal(refusal));
        let value = |value: &ddlgate_change::schema::Value| constant(value.kind.as_ref());
        let rewrite = match &step.work {
            Some(Work::Reshape(reshape)) => {
                let refusal = match self.reshape(session, table, step.id, reshape).await {
                    Err(ApplyError::Refused { code, message }) => without_rows(code, &message),
                    Err(ApplyError::Held(hold)) if matches!(hold.cause, Cause::UnwritableDdl(_)) => hold.to_string(),
                    ran => return ran.map(|()| StepOutcome::Done),
                };
                self.target.set_up(session).await?;
                if layout_step(session, table).await? == step.id {
                    return Ok(StepOutcome::Done);
                }
                let refusal = beginning(&refusal, REFUSAL_CHARS).to_string();
                session.run(&note(&refusal)).await?;
                return Ok(StepOutcome::Refused(refusal));
            }
            Some(Work::DeleteRows(_)) => Rewrite::Delete,
            Some(Work::SetValues(set)) => {
                Rewrite::Set(set.values.iter().filter_map(|(name, own)| Some((name.as_str(), value(own)?))).collect())
            }
            Some(Work::CopyValues(CopyValues { from, to, unless })) => {
                Rewrite::Copy { from, to, unless: unless.as_ref().and_then(value) }
            }
            _ => return Err(ApplyError::held("the group has a step that this agent does not know; upgrade it")),
        };
        let described = TargetTable::describe(session, self.target.dialect, table).await?;
        // Locks on the gaps around a shard's rows would keep its neighbours waiting.
        if session.one::<bool>("SELECT @@binlog_format <> 'STATEMENT'").await? {
            session.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
        }
        session.run("BEGIN").await?;
        session.rewrite(&described, (&step.shard_column, &step.labels), &rewrite).await?;
        session.run(&note("")).await?;
        session.run("COMMIT").await?;
        Ok(StepOutcome::Done)
    }

    async fn reshape(&self, session: &mut Session, table: &Table, id: u64, reshape: &Reshape) -> Result<()> {
        let after = reshape.after.as_ref().map(with_expressions).unwrap_or_default();
        let mut before = reshape.before.as_ref().map(with_expressions);
        if before.is_none() && self.make_room(session, table, &after).await? {
            before = Some(after.clone());
        }
        // The source has checked what it converted. The rows of shards that lack a column must not stop that.
        let lax = reshape.sql_mode.split(',').filter(|mode| !mode.starts_with("STRICT_"));
        let modes = if reshape.converts { Vec::from_iter(lax).join(",") } else { "STRICT_ALL_TABLES".into() };
        let sql_mode = format!("{modes},NO_AUTO_VALUE_ON_ZERO");
        let change = write::Reshape {
            name: &catalog::table_name(table.clone()),
            before: before.as_ref(),
            after: &after,
            comment: &format!("{MARKER}{id}"),
            session: ddlgate_sql::Session { dialect: for_parser(reshape.dialect()), database: "", sql_mode: &sql_mode },
            time_zone: &reshape.time_zone,
            collations: self.collations.get_or_try_init(|| self.target.collations(session)).await?,
        };
        let plan = write::reshape(&change, &write::Target::new(self.target.dialect, &self.target.version))
            .map_err(Cause::from)?;
        settings(&Statement::new(""), &plan).apply(session, self.target.dialect, &plan).await?;
        for sql in &plan.statements {
            session.connection.query_drop(sql).await?;
        }
        plan.notes.iter().for_each(|note| tracing::warn!(table = table.to_string(), "{note}"));
        Ok(())
    }

    /// Frees the name of a table that is to be created, or says that a seeded one stays there.
    async fn make_room(&self, session: &mut Session, table: &Table, wanted: &schema::Table) -> Result<bool> {
        names::ensure_database(session, &table.database, None).await?;
        let Some(found) = TargetTable::find(session, self.target.dialect, table).await? else { return Ok(false) };
        let (names, own) =
            (wanted.columns.iter().map(|it| it.name.as_str()), found.columns.iter().map(|it| it.name.as_str()));
        if self.is_seeded && names.eq(own) {
            return Ok(true);
        }
        let advice =
            "drop or empty it, or pass --no-snapshot if it was seeded and has just the columns of the merged table";
        names::ensure_empty(session, table, advice).await?;
        session.connection.query_drop(format!("DROP TABLE {}", qualified(table))).await?;
        Ok(false)
    }
}

fn shard_key(merged: &Table, label: &str) -> String {
    literal(&format!("{} {label}", qualified(merged)))
}

fn with_expressions(wire: &TableSchema) -> schema::Table {
    let mut table = catalog::table(wire);
    for (column, own) in table.columns.iter_mut().zip(&wire.columns) {
        Arc::make_mut(column).generation = match own.generation() {
            Generation::Virtual => Some(schema::Generation::Virtual(own.generation_expression.as_str().into())),
            Generation::Stored => Some(schema::Generation::Stored(own.generation_expression.as_str().into())),
            _ => None,
        };
    }
    table
}

/// A refusal for everyone who may see a group's status.
fn without_rows(code: u16, message: &str) -> String {
    match code {
        code::DUPLICATE_KEY => "two rows are equal in a unique key (error 1062); remove or change one of them".into(),
        1292 | 1366 | 1526 => format!("a row has a value that does not fit (error {code})"),
        _ => format!("{message} (error {code})"),
    }
}
