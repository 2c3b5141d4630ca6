//! The part of `agent apply` that speaks to a group: it says what becomes of the feed's shards, and has the target run the
//! group's steps.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use ddlgate_change::{
    Filter, Fit, OldRows, Routes, SchemaChange, Table, TableChange,
    group::{Placement, Step},
    schema::TableSchema,
};
use ddlgate_client::{
    Client, GroupMember, Reason, ShardsChange,
    proto::{ShardChange, ShardEvent, change_shards_response::Outcome},
};
use ddlgate_mysql::sink::{Answer, ApplyError, Group, MergedTables, Result, ShardsChanged, StepOutcome};
use ddlgate_sql::altered_online;

use crate::shell;

/// How often it looks for a step that another agent has left, or that an operator's repair has made.
const TEND_EVERY: Duration = Duration::from_secs(2);

/// The group into whose tables a copy merges its shards.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merge {
    /// The group, which must have the copy's feed.
    pub group: String,
    /// The column that says which shard a row is of. Empty for none.
    pub shard_column: String,
}

/// Which tables are shards: those that a route matches, or without routes all.
#[derive(Clone)]
pub(crate) struct Shards {
    pub routes: Routes,
    pub filter: Filter,
}

pub(crate) struct Merger {
    member: GroupMember,
    merge: Merge,
    feed: String,
    shards: Shards,
    is_seeded: bool,
    has_joined: AtomicBool,
    is_tended: AtomicBool,
    /// One change of a merged table at a time, so that shards which wait for a step need no connection each.
    turns: Mutex<HashMap<Table, Arc<tokio::sync::Mutex<()>>>>,
}

impl Shards {
    fn merged_table(&self, table: &Table) -> Option<Table> {
        let is_taken = table.name.is_empty() || self.filter.admits(table);
        if self.routes.is_empty() { Some(self.routes.table(table)) } else { self.routes.matched(table) }
            .filter(|_| is_taken)
    }

    /// Whether an online schema change has made the table beside a shard. Its swap stands for all of that.
    pub fn is_beside_one(&self, table: &Table) -> bool {
        altered_online(&table.name).is_some_and(|name| self.merged_table(&Table::new(&table.database, name)).is_some())
    }
}

impl Merger {
    pub fn new(client: &Client, merge: Merge, (feed, tier): (&str, &str), shards: Shards, is_seeded: bool) -> Self {
        let (member, (has_joined, is_tended, turns)) =
            (client.group_member(&merge.group, feed, tier), Default::default());
        Self { member, merge, feed: feed.into(), shards, is_seeded, has_joined, is_tended, turns }
    }

    fn failure(&self, error: ddlgate_client::Error) -> ApplyError {
        match error.reason() {
            Some(Reason::Fenced) => {
                self.has_joined.store(false, Relaxed);
                ApplyError::Disconnected(format!("another process has joined its group: {error}"))
            }
            None | Some(Reason::QuotaReached) => {
                ApplyError::Disconnected(format!("its group cannot be reached: {error}"))
            }
            Some(Reason::NoCredentials | Reason::WrongRole) => ApplyError::Fatal(error.to_string()),
            Some(_) => ApplyError::held(error.to_string()),
        }
    }

    fn turn(&self, merged: &Table) -> Arc<tokio::sync::Mutex<()>> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner).entry(merged.clone()).or_default().clone()
    }

    /// One attempt at a change of one merged table's shards.
    async fn change(
        &self,
        tables: &MergedTables,
        (merged, mut shards): (Table, Vec<ShardChange>),
        (at, is_skipped): ((u64, u32), bool),
        changed: &mut ShardsChanged,
    ) -> Result<()> {
        let turn = self.turn(&merged);
        let _turn = turn.lock().await;
        for shard in shards.iter_mut().filter(|_| self.merge.shard_column.is_empty()) {
            let name = Table::from_wire(shard.before.clone().or(shard.after.clone()).unwrap_or_default());
            shard.empty = match self.member.placement(&merged, &name, 0).await {
                Err(error) if error.reason() == Some(Reason::GroupNotFound) => false,
                Err(error) => return Err(self.failure(error)),
                Ok(Placement { label, generation, .. }) => tables.is_empty(&merged, &label, generation).await?,
            };
        }
        let (mut change, mut passed) =
            (ShardsChange::new(&merged, at, shards, tables.dialect()).skipped(is_skipped), None);
        loop {
            match self.member.change(&mut change).await.map_err(|error| self.failure(error))? {
                Some(Outcome::Step(step)) if passed == Some(step.id) => {
                    return Err(ApplyError::held(format!(
                        "the target's {merged} is not where its group has left it. It was dropped or restored, another \
                         agent of the group has another target, or the coordinator was restored; docs/groups.md says how \
                         to begin again"
                    )));
                }
                Some(Outcome::Step(step)) => {
                    self.run(tables, &step).await?;
                    passed = Some(step.id);
                }
                Some(Outcome::Held(held)) => {
                    let settle = shell::group_settle(
                        &self.merge.group,
                        &self.feed,
                        &Table::from_wire(held.table.unwrap_or_default()),
                    );
                    return Err(ApplyError::held(format!("{}. To settle it, run `{settle}`", held.cause)));
                }
                Some(Outcome::Done(done)) => {
                    changed.given_up.extend(done.awaiting_snapshot.into_iter().map(Table::from_wire));
                    changed.layouts.push((merged, done.layout_step));
                    return Ok(());
                }
                _ => {
                    return Err(ApplyError::held(
                        "its group gives an answer that this agent does not know; upgrade it",
                    ));
                }
            }
        }
    }

    /// For a change of one shard that no DDL stands behind.
    async fn change_one(
        &self,
        tables: &MergedTables,
        merged: Table,
        shard: ShardChange,
        position: u64,
    ) -> Result<ShardsChanged> {
        let mut changed = ShardsChanged::default();
        self.change(tables, (merged, vec![shard]), ((position, 0), false), &mut changed).await.map(|()| changed)
    }

    async fn run(&self, tables: &MergedTables, step: &Step) -> Result<()> {
        let refusal = match tables.run(step).await? {
            StepOutcome::Done => None,
            StepOutcome::Refused(why) => Some(why),
            StepOutcome::Elsewhere => return Ok(()),
        };
        self.member.report_step(step, refusal).await.map_err(|error| self.failure(error))
    }

    async fn run_due_steps(&self, tables: &MergedTables) -> Result<()> {
        for step in self.member.steps().await.map_err(|error| self.failure(error))? {
            if let Ok(_turn) = self.turn(&Table::from_wire(step.merged_table.clone().unwrap_or_default())).try_lock() {
                self.run(tables, &step).await?;
            }
        }
        Ok(())
    }

    /// Sees to the group's steps for as long as the sink lives. A shard that needs one reports what is in its way.
    fn tend(self: &Arc<Self>, tables: MergedTables) {
        let merger = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TEND_EVERY).await;
                let Some(merger) = merger.upgrade() else { return };
                if let Err(error) = merger.run_due_steps(&tables).await {
                    tracing::debug!(%error, "a step of the group has to wait");
                }
            }
        });
    }
}

fn shard_change(event: ShardEvent, before: Option<&Table>, after: Option<&Table>) -> ShardChange {
    ShardChange {
        event: event.into(),
        before: before.map(Table::to_wire),
        after: after.map(Table::to_wire),
        empty: false,
    }
}

impl Group for Merger {
    fn merged_table(&self, table: &Table) -> Option<Table> {
        self.shards.merged_table(table)
    }

    fn is_seeded(&self) -> bool {
        self.is_seeded
    }

    fn join<'a>(self: Arc<Self>, tables: &'a MergedTables) -> Answer<'a, ()> {
        Box::pin(async move {
            if self.has_joined.load(Relaxed) {
                return Ok(());
            }
            let shards =
                self.member.join(&self.merge.shard_column).await.map_err(|error| match self.failure(error) {
                    ApplyError::Held(hold) => {
                        ApplyError::Fatal(format!("cannot join group {:?}: {hold}", self.merge.group))
                    }
                    other => other,
                })?;
            for shard in shards {
                let [table, merged] =
                    [shard.table, shard.merged_table].map(|name| Table::from_wire(name.unwrap_or_default()));
                if self.merged_table(&table).as_ref() != Some(&merged) {
                    tracing::warn!(
                        "this run does not merge {table} into {merged}, so it leaves the group and its rows stay"
                    );
                    match self
                        .change_one(tables, merged, shard_change(ShardEvent::Release, Some(&table), None), 0)
                        .await
                    {
                        Err(ApplyError::Held(hold)) => tracing::warn!("{table} cannot leave yet: {hold}"),
                        left => drop(left?),
                    }
                }
            }
            self.has_joined.store(true, Relaxed);
            if !self.is_tended.swap(true, Relaxed) {
                self.tend(tables.clone());
            }
            Ok(())
        })
    }

    fn place<'a>(&'a self, shard: &'a Table, layout_step: u64) -> Answer<'a, Placement> {
        Box::pin(async move {
            let merged = self.shards.routes.table(shard);
            self.member.placement(&merged, shard, layout_step).await.map_err(|error| match error.reason() {
                Some(Reason::GroupNotFound) => ApplyError::held(format!(
                    "{error}. To have it join again, run `ddlgate tier snapshot` for it, or leave it out with --exclude"
                )),
                _ => self.failure(error),
            })
        })
    }

    fn apply<'a>(&'a self, tables: &'a MergedTables, change: &'a SchemaChange) -> Answer<'a, ShardsChanged> {
        Box::pin(async move {
            let shard = |schema: &Option<Arc<TableSchema>>| {
                let name = Table::from_wire(schema.as_ref()?.table.clone()?);
                Some((self.merged_table(&name)?, name))
            };
            let mut by_table = BTreeMap::<Table, Vec<ShardChange>>::new();
            for TableChange { before, after, rows } in &change.tables {
                let event = if *rows == OldRows::Changed { ShardEvent::Void } else { ShardEvent::Ddl };
                let mut add = |merged, before, after| {
                    by_table.entry(merged).or_default().push(shard_change(event, before, after))
                };
                match &(shard(before), shard(after)) {
                    (Some((merged, old)), Some((other, new))) if merged == other => {
                        add(merged.clone(), Some(old), Some(new))
                    }
                    (old, new) => {
                        old.iter().for_each(|(merged, old)| add(merged.clone(), Some(old), None));
                        new.iter().for_each(|(merged, new)| add(merged.clone(), None, Some(new)));
                    }
                }
            }
            let (ddl, mut changed) = ((change.position, change.ordinal), ShardsChanged::default());
            for shards in by_table {
                self.change(tables, shards, (ddl, matches!(change.fit, Fit::Skipped | Fit::Replaced)), &mut changed)
                    .await?;
            }
            Ok(changed)
        })
    }

    fn begin_snapshot<'a>(
        &'a self,
        tables: &'a MergedTables,
        shard: &'a Table,
        position: u64,
    ) -> Answer<'a, ShardsChanged> {
        let (merged, change) = (self.shards.routes.table(shard), shard_change(ShardEvent::Snapshot, None, Some(shard)));
        Box::pin(self.change_one(tables, merged, change, position))
    }

    fn drop_shard<'a>(&'a self, tables: &'a MergedTables, shard: &'a Table) -> Answer<'a, ShardsChanged> {
        let event = if self.merge.shard_column.is_empty() { ShardEvent::Release } else { ShardEvent::Ddl };
        if event == ShardEvent::Release {
            tracing::warn!("without a shard column the rows of {shard} cannot be found; delete them on the target");
        }
        Box::pin(self.change_one(tables, self.shards.routes.table(shard), shard_change(event, Some(shard), None), 0))
    }
}
