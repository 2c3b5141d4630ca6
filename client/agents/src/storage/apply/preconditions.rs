//! What a DDL needs that the directory does not have: a time zone, or the DDLs of its database.

use std::collections::BTreeSet;

use ddlgate_client::Statement;
use ddlgate_mysql::{Session, qualified, quoted, sink::definition};
use ddlgate_ticdc::{SchemaFile, action, is_by_table_id, names::tidb_session};

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
};

/// Fails if the DDL cannot be applied rightly, and creates the databases that it needs.
pub(super) async fn prepare(
    context: &Context,
    (position, ordinal): (u64, u32),
    statement: &Statement,
    path: &str,
    file: &SchemaFile,
) -> Result<()> {
    let lacks_zone = context.options.time_zone.is_empty() && action::changes_columns(file.head.action);
    let is_by_id = is_by_table_id(path, &file.head.schema);
    if !lacks_zone && !is_by_id {
        return Ok(());
    }
    let mut session = context.target.session().await?;
    if !context.progress.has_begun(&mut session, position, Some(ordinal)).await? {
        if lacks_zone && may_depend_on_zone(context, position, statement, file).await? {
            context
                .require_time_zone(format_args!("what the DDL puts in the rows of {}", qualified(&file.head.name())))?;
        }
        if is_by_id {
            stand_in_for_database_ddls(context, &mut session, file).await?;
        }
    }
    context.target.give_back(session);
    Ok(())
}

/// A change of columns may fill old rows from the clock or with a TIMESTAMP, or turn a TIMESTAMP into something else.
async fn may_depend_on_zone(
    context: &Context,
    position: u64,
    statement: &Statement,
    file: &SchemaFile,
) -> Result<bool> {
    let has_timestamp = |file: &SchemaFile| file.columns.iter().any(|column| column.bare_type() == "TIMESTAMP");
    let reads_clock = ddlgate_sql::reads_clock(&statement.sql, &tidb_session(""));
    let before =
        context.changefeed.directory.history.borrow().files_of(&file.head.name(), ..position).next_back().cloned();
    Ok(match before {
        _ if reads_clock || has_timestamp(file) => true,
        Some(entry) => has_timestamp(&context.changefeed.directory.store.schema_file(&entry.path).await?),
        None => false,
    })
}

/// With `use-table-id-as-path`, TiCDC writes neither CREATE DATABASE nor DROP DATABASE.
async fn stand_in_for_database_ddls(context: &Context, session: &mut Session, file: &SchemaFile) -> Result<()> {
    let (name, database) = (file.head.name(), quoted(&file.head.schema));
    // TiDB logs no CREATE for a name that is in use, not even with IF NOT EXISTS.
    if matches!(file.head.action, action::CREATE_TABLE | action::CREATE_TABLES)
        && definition(session, &name).await?.is_some()
    {
        return Err(WorkError::held(format!(
            "a new table id has the name {}, which is in use on the target. Its database was probably dropped, which \
             use-table-id-as-path does not write. Run DROP DATABASE {database} on the target, or drop only that table",
            qualified(&name)
        )));
    }
    // Each step of a rename has a file of its own, and may lead into another database.
    let entries = context.changefeed.directory.history.borrow().at(file.head.table_version).to_vec();
    let entries = entries.iter().filter(|entry| !matches!(entry.action, 0 | action::DROP_TABLE | action::DROP_VIEW));
    for database in entries.map(|entry| quoted(&entry.table.database)).collect::<BTreeSet<_>>() {
        // These are TiDB's defaults. No file says whether the upstream's database has others.
        session
            .run(&format!("CREATE DATABASE IF NOT EXISTS {database} CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"))
            .await?;
    }
    Ok(())
}
