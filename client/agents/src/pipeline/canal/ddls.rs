//! Runs a DDL that the coordinator has released, as far as the filter and the routes let it have the upstream's effect.

use std::collections::BTreeSet;

use ddlgate_change::Table;
use ddlgate_client::Statement;
use ddlgate_mysql::{
    literal, quoted,
    sink::{ApplyError, DdlId, Result, TargetTable},
};
use ddlgate_sql::DdlKind;
use ddlgate_ticdc::{
    Head, SchemaFile, action,
    names::{claims, renames, tables_of, tidb_session},
};

use super::{
    replica::Replica,
    rows::NEEDS_ZONE,
    statements::{Upstream, changed_by},
};
use crate::storage::sink::TidbDdl;

/// Afterwards the target has the DDL's effect. `replacement` is the coordinator's statement, if it has another.
pub(super) async fn apply(
    replica: &mut Replica<'_>,
    id: DdlId,
    upstream: &Upstream,
    replacement: Option<Statement>,
) -> Result<()> {
    let replacement =
        replacement.filter(|other| upstream.doubt.is_some() || !has_same_steps(other, &upstream.statement));
    let (job, statement) = (replica.job, replacement.as_ref().unwrap_or(&upstream.statement));
    let session = tidb_session(&statement.database);
    let kind = ddlgate_sql::ddl_kind(&statement.sql, &session);
    // Once it may have run, the target no longer shows what was before it.
    let has_begun = replica.store.has_begun(&mut replica.session, id.0, Some(id.1)).await?;
    let runs = has_begun || replacement.is_some() || prepare(replica, upstream, kind).await?;
    // Its transaction would keep the DDL waiting.
    replica.session.run("ROLLBACK").await?;
    if !runs {
        return Ok(());
    }
    let action = match kind {
        _ if ddlgate_sql::exchanged_partition(&statement.sql, &session).is_some() => action::EXCHANGE_PARTITION,
        Some(DdlKind::CreateTable) => action::CREATE_TABLE,
        Some(DdlKind::TruncateTable) => action::TRUNCATE_TABLE,
        Some(DdlKind::DropDatabase) => action::DROP_DATABASE,
        Some(DdlKind::AlterTable) => action::MULTI_CHANGE,
        _ => 0,
    };
    let Table { database: schema, name: table } = job.route(&upstream.table);
    let head = Head { table, schema, table_version: id.0, query: upstream.statement.sql.clone(), action };
    let (file, route) = (&SchemaFile { head, columns: Vec::new() }, &|name: &Table| job.route(name));
    let ddl = TidbDdl { id, statement, file, is_in_doubt: false, has_later_files: false, route };
    ddl.apply(&replica.target, &replica.store).await
}

/// The feed has the steps of a rename in a wrong order if they were registered while their tables were held.
fn has_same_steps(one: &Statement, other: &Statement) -> bool {
    let steps = |statement: &Statement| renames(&statement.sql, &statement.database).map(BTreeSet::from_iter);
    steps(one).is_some_and(|own| Some(own) == steps(other))
}

/// Says whether the target needs the DDL, and fails if it would not end there as it did upstream.
async fn prepare(replica: &mut Replica<'_>, upstream: &Upstream, kind: Option<DdlKind>) -> Result<bool> {
    let (job, Upstream { statement: statement @ Statement { sql, database, .. }, table, doubt }) =
        (replica.job, upstream);
    if let Some(doubt) = doubt {
        return Err(ApplyError::held(doubt));
    }
    if let Some(name) = changed_by(statement).iter().find(|name| !job.admits(name)) {
        return Err(ApplyError::held(format!("it also changes {name}, which the filter leaves out")));
    }
    match kind {
        Some(DdlKind::View) if ddlgate_sql::defines_view(sql, &tidb_session(database)) => {
            let mut names = tables_of(&claims(sql, database).reads).into_iter().chain([table.clone()]);
            let fits = names.all(|name| job.admits(&name) && job.route(&name) == name);
            if !fits {
                tracing::warn!("the view {table} is not copied, since the filter or a route concerns a name in it");
            }
            return Ok(fits);
        }
        // The view may be one that was not copied.
        Some(DdlKind::View) => return replica.has(table).await,
        // Routes may lead several databases into one.
        Some(DdlKind::CreateDatabase) => return Ok(!has_database(replica, &job.route(table).database).await?),
        Some(DdlKind::DropDatabase) => ensure_whole(replica, table).await?,
        Some(DdlKind::AlterTable) if job.topics.changefeed.time_zone.is_empty() => {
            ensure_free_of_zone(replica, upstream).await?
        }
        _ => {}
    }
    let mut arriving = Vec::from_iter(renames(sql, database).into_iter().flatten().map(|(_, new)| new));
    arriving.extend((kind == Some(DdlKind::CreateTable)).then(|| table.clone()));
    for (name, routed) in arriving.iter().map(|name| (name, job.route(name).database)) {
        if routed != name.database && !has_database(replica, &routed).await? {
            // These are TiDB's defaults.
            let defaults = "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin";
            replica.session.run(&format!("CREATE DATABASE IF NOT EXISTS {} {defaults}", quoted(&routed))).await?;
        }
    }
    Ok(true)
}

async fn has_database(replica: &mut Replica<'_>, name: &str) -> Result<bool> {
    let sql = format!("SELECT COUNT(*) FROM information_schema.schemata WHERE schema_name = {}", literal(name));
    Ok(replica.session.one::<u64>(&sql).await? > 0)
}

/// The target's database must have all copies of the dropped one's tables, and no other table.
async fn ensure_whole(replica: &mut Replica<'_>, dropped: &Table) -> Result<()> {
    let (job, routed) = (replica.job, replica.job.route(dropped).database);
    if !job.routes.keep_whole(&dropped.database) {
        return Err(ApplyError::held("the routes split its database, or join it to another"));
    }
    let sql = format!("SELECT table_name FROM information_schema.tables WHERE table_schema = {}", literal(&routed));
    let tables = replica.session.rows::<String>(&sql).await?;
    match tables.into_iter().find(|name| !job.admits(&Table::new(&dropped.database, name))) {
        Some(name) => {
            Err(ApplyError::held(format!("it would drop {}, which the filter leaves out", Table::new(routed, name))))
        }
        None => Ok(()),
    }
}

/// An ALTER may fill old rows from the clock or with a TIMESTAMP, or turn a TIMESTAMP into something else.
async fn ensure_free_of_zone(replica: &mut Replica<'_>, Upstream { statement, table, .. }: &Upstream) -> Result<()> {
    let (sql, session) = (&statement.sql, tidb_session(&statement.database));
    let found = TargetTable::find(&mut replica.session, replica.target.dialect, &replica.job.route(table)).await?;
    let depends = found.iter().flat_map(|table| &table.columns).any(|column| column.type_name.starts_with("timestamp"))
        || ddlgate_sql::reads_clock(sql, &session)
        || ddlgate_sql::tokens(sql, &session).iter().any(|token| token.is("TIMESTAMP"));
    if depends { Err(ApplyError::held(format!("what it puts in the table's rows {NEEDS_ZONE}"))) } else { Ok(()) }
}
