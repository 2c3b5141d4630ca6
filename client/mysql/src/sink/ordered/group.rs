//! What an ordered sink needs of the group whose shards it merges, and how it shares a DDL with that.

use std::{pin::Pin, sync::Arc};

use ddlgate_change::{
    Fit, SchemaChange, Table, TableChange, claims_of, for_parser, group::Placement, schema::TableSchema,
};

use crate::sink::{MergedTables, Result, Schemas};

/// The result of a call to a [`Group`].
pub type Answer<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// The coordinator's side of merging. Each call may be repeated, and may take as long as the target's steps do.
pub trait Group: Send + Sync {
    /// The table into which one of the source is merged, if it is a shard. With an empty name it says whether all tables
    /// of the database are.
    fn merged_table(&self, table: &Table) -> Option<Table>;

    /// Whether the merged tables were seeded by other means.
    fn is_seeded(&self) -> bool;

    /// Gets ready for the other calls. It comes before each reading of the sink's progress.
    fn join<'a>(self: Arc<Self>, tables: &'a MergedTables) -> Answer<'a, ()>;

    /// Where a shard's rows go while its merged table has the layout of this step.
    fn place<'a>(&'a self, shard: &'a Table, layout_step: u64) -> Answer<'a, Placement>;

    /// Follows a DDL for those of its tables that are shards.
    fn apply<'a>(&'a self, tables: &'a MergedTables, change: &'a SchemaChange) -> Answer<'a, ShardsChanged>;

    /// Makes room for the snapshot of a shard that has the schema of this position.
    fn begin_snapshot<'a>(
        &'a self,
        tables: &'a MergedTables,
        shard: &'a Table,
        position: u64,
    ) -> Answer<'a, ShardsChanged>;

    /// Lets a shard go whose table the source turns out not to have.
    fn drop_shard<'a>(&'a self, tables: &'a MergedTables, shard: &'a Table) -> Answer<'a, ShardsChanged>;
}

/// What has come of a change of shards.
#[derive(Debug, Clone, Default)]
pub struct ShardsChanged {
    /// The shards whose rows the target has given up.
    pub given_up: Vec<Table>,
    /// The merged tables, each with the step that gave it its layout.
    pub layouts: Vec<(Table, u64)>,
}

/// A group with the target that it has.
#[derive(Clone)]
pub(super) struct Merging {
    pub group: Arc<dyn Group>,
    pub tables: MergedTables,
}

impl Merging {
    /// The tables that are no shards are copied as without a group.
    pub async fn apply(&self, schemas: &Schemas, change: &SchemaChange) -> Result<ShardsChanged> {
        let plain = |schema: &Option<Arc<TableSchema>>| {
            schema
                .clone()
                .filter(|it| self.group.merged_table(&Table::from_wire(it.table.clone().unwrap_or_default())).is_none())
        };
        let tables = change.tables.iter().map(|it| TableChange {
            before: plain(&it.before),
            after: plain(&it.after),
            rows: it.rows,
        });
        let tables = Vec::from_iter(tables.filter(|table| table.before.is_some() || table.after.is_some()));
        let fit = if tables != change.tables && change.fit == Fit::Whole { Fit::Partial } else { change.fit };
        let claims =
            claims_of(&change.statement.sql, &change.statement.session(for_parser(change.dialect))).unwrap_or_default();
        let is_plain = |database: &String| self.group.merged_table(&Table::new(database, "")).is_none();
        let has_plain_database = claims.changed_databases.iter().chain(&claims.dropped_databases).any(is_plain);
        if fit == Fit::Replaced || fit != Fit::Skipped && (has_plain_database || !tables.is_empty()) {
            schemas.apply(&SchemaChange { tables, fit, ..change.clone() }).await?;
        }
        self.group.apply(&self.tables, change).await
    }
}
