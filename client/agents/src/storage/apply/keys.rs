//! Choosing the columns that tell a table's rows apart.

use ddlgate_client::proto::{IndexKind, TableSchema};
use ddlgate_mysql::sink::TargetTable;
use ddlgate_ticdc::{Lane, Layout, SchemaFile};

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
    sink::Rules,
};

const ASK_FOR_COMMIT_TS: &str = "Seed the target anew, and follow a new changefeed that has include-commit-ts (CSV) or \
                                 enable-tidb-extension (canal-json)";

/// The key is one that the upstream has. Under a looser key of the target's own, one row would take another's place.
///
/// `shape` is that of the layout's rows, and `position` is where the target's table stands.
pub(super) async fn rules(
    context: &Context,
    table: &TargetTable,
    layout: &Layout,
    mut shape: SchemaFile,
    position: u64,
) -> Result<Rules> {
    let newest =
        context.changefeed.directory.history.borrow().files_of(&layout.table, ..=position).next_back().cloned();
    if let Some(entry) = newest.filter(|entry| entry.version > shape.head.table_version) {
        shape = context.changefeed.directory.store.schema_file(&entry.path).await?;
    }
    let is_given = |slot: &usize| layout.fields.iter().any(|field| field.slot == Some(*slot));
    let primary = shape.columns.iter().filter(|column| column.is_in_primary_key());
    let primary: Option<Vec<usize>> = primary.map(|column| table.slot(&column.name).filter(is_given)).collect();
    let key = match primary.filter(|key| !key.is_empty()) {
        // Without any index, a search for each row would read the whole table.
        _ if table.keys.is_empty() => Vec::new(),
        Some(key) => key,
        None => {
            let upstream = upstream_schema(context, layout, position).await;
            let is_unique = |key: &[usize]| upstream.as_ref().is_none_or(|schema| is_unique_in(schema, table, key));
            table.keys.iter().find(|key| key.iter().all(is_given) && is_unique(key)).cloned().unwrap_or_default()
        }
    };
    // When commit-ts are turned on, TiCDC replays rows that were applied without.
    let lanes = context.changefeed.directory.lanes_of(&layout.table.folded());
    let may_be_replay = !key.is_empty() && lanes.iter().any(|lane| lane.is_stamped.get() == Some(false));
    Ok(Rules {
        is_key_unenforced: !table.keys.iter().any(|own| own.iter().all(|slot| key.contains(slot))),
        key,
        may_be_replay: may_be_replay.into(),
        splits_key_changes: context.changefeed.settings.splits_key_changes(),
    })
}

/// Schema files name no unique keys. The catalog has the upstream's only if the feed created the table.
async fn upstream_schema(context: &Context, layout: &Layout, position: u64) -> Option<TableSchema> {
    context.changefeed.directory.history.borrow().creates(&layout.table, position).then_some(())?;
    let position = position.max(context.horizon().await.ok()?);
    context.client.schema(&context.options.feed, &layout.table, position).await.ok()
}

fn is_unique_in(upstream: &TableSchema, table: &TargetTable, key: &[usize]) -> bool {
    let is_in_key = |column: &String| table.slot(column).is_some_and(|slot| key.contains(&slot));
    let mut unique =
        upstream.indexes.iter().filter(|index| matches!(index.kind(), IndexKind::Primary | IndexKind::Unique));
    unique.any(|index| index.parts.iter().all(|part| is_in_key(&part.column)))
}

/// For a lane without commit-ts. Its changes are applied in the order in which they were written, replays too. That
/// ends right only if each change finds its row by a key, and if one writer has written them all.
pub(super) fn ensure_order_is_known(context: &Context, lane: &Lane, rules: &Rules) -> Result<()> {
    if rules.key.is_empty() {
        return Err(WorkError::held(format!(
            "the table has no key and the row has no commit-ts, so a replay cannot be told from an equal row. \
             {ASK_FOR_COMMIT_TS}"
        )));
    }
    let is_rival = |other: &Lane| other.stem != lane.stem && other.stream() == lane.stream();
    if lane.has_dispatcher()
        && context.changefeed.directory.lanes_of(&lane.table.folded()).iter().any(|other| is_rival(other))
    {
        return Err(WorkError::held(format!(
            "the table is split between dispatchers and the row has no commit-ts, so their order is unknown. \
             {ASK_FOR_COMMIT_TS}"
        )));
    }
    Ok(())
}
