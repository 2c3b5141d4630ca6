//! From the schema files of one version to the statements that are registered there. Every tier's process must
//! arrive at the same ones.

use ddlgate_client::Statement;
use ddlgate_mysql::sink::definition;
use ddlgate_sql::write::{Source, session_time_zone};
use ddlgate_ticdc::{
    action,
    names::{claims, rename_all, tables_of, tidb_session},
    rename::{self, Step, Unsolved},
};

use super::role::{self, Report};
use crate::storage::{
    context::Context,
    error::{Result, WorkError},
};

impl Context {
    /// `source_position` holds the path of the schema file, where a consumer finds the DDL's type.
    pub(super) fn statement(&self, sql: &str, database: &str, version: u64, path: &str) -> Statement {
        role::statement(sql, database, version, &self.options.time_zone, path)
    }

    pub(super) async fn statements_at(&self, version: u64) -> Result<Vec<Report>> {
        let mut entries = self.changefeed.directory.history.borrow().at(version).to_vec();
        entries.retain(|entry| entry.statement.is_some());
        let rank = |action| match action {
            action::CREATE_DATABASE => 0,
            action::CREATE_VIEW | action::DROP_DATABASE => 2,
            _ => 1,
        };
        entries.sort_by_key(|entry| (rank(entry.action), entry.path.clone()));
        let (mut reports, mut renames) = (Vec::<Report>::new(), Vec::<(Vec<Step>, Statement)>::new());
        for entry in entries {
            let head = self.changefeed.directory.store.schema_head(&entry.path).await?;
            let database = self.session_database(&entry).await?;
            let new = |sql| self.statement(sql, &database, version, &entry.path);
            if let Some(steps) = ddlgate_ticdc::names::renames(&head.query, &database) {
                // An older producer writes the whole statement under each of its tables.
                if renames.iter().all(|(other, _)| *other != steps) {
                    renames.push((steps, new(&head.query)));
                }
                continue;
            }
            for sql in ddlgate_sql::split(&head.query, &tidb_session(&database)) {
                let changed = tables_of(&claims(sql, &database).changes);
                let is_named =
                    head.table.is_empty() || changed.iter().any(|table| table.folded() == head.name().folded());
                let is_repeat = |(other, _): &Report| {
                    other.sql == sql && tables_of(&claims(sql, &other.database).changes) == changed
                };
                if !reports.iter().any(is_repeat) {
                    reports.push((self.with_session_time_zone(new(sql)).await, (!is_named).then(|| head.name())));
                }
            }
        }
        reports.extend(self.one_rename(version, renames).await?.map(|statement| (statement, None)));
        Ok(reports)
    }

    /// The catalog then gives an older row the same default in an added TIMESTAMP column as TiDB does.
    async fn with_session_time_zone(&self, mut statement: Statement) -> Statement {
        if ddlgate_sql::may_default_a_timestamp(&statement.sql, &tidb_session(&statement.database)) {
            // A file whose columns are damaged holds its own table when the DDL is to run, and no other.
            let file = self.changefeed.directory.store.schema_file(&statement.source_position).await;
            let columns = file.map(|file| file.source_columns()).unwrap_or_default();
            let source = Source { columns: &columns, ..Source::new(tidb_session(&statement.database)) };
            if let Some(zone) = session_time_zone(&statement.sql, &source) {
                statement.time_zone = zone;
            }
        }
        statement
    }

    async fn one_rename(&self, version: u64, mut renames: Vec<(Vec<Step>, Statement)>) -> Result<Option<Statement>> {
        let steps: Vec<Step> = renames.iter().flat_map(|(steps, _)| steps.clone()).collect();
        let Some((_, mut whole)) = renames.pop() else { return Ok(None) };
        let order = if renames.is_empty() { (0..steps.len()).collect() } else { self.order(version, &steps).await? };
        whole.sql = rename_all(order.iter().map(|index| &steps[*index]));
        Ok(Some(whole))
    }

    async fn order(&self, version: u64, steps: &[Step]) -> Result<Vec<usize>> {
        let mut in_use = Vec::new();
        for (name, by_steps) in rename::names_in_use(steps) {
            let by_files = || self.changefeed.directory.history.borrow().exists_around(&name, version);
            let is_in_use = match by_steps.or_else(by_files) {
                Some(is_in_use) => is_in_use,
                // No DDL of the feed changes whether it is in use, so every seeded target knows.
                None => {
                    let spelled = steps.iter().map(|(old, _)| old).find(|old| old.folded() == name).unwrap_or(&name);
                    let mut session = self.target.session().await?;
                    let exists = definition(&mut session, spelled).await?.is_some();
                    self.target.give_back(session);
                    exists
                }
            };
            in_use.extend(is_in_use.then_some(name));
        }
        rename::order(steps, in_use.into_iter()).map_err(|unsolved| {
            let cause = match unsolved {
                Unsolved::Impossible => "fit in no order: TiCDC may have overwritten one, or the target lacks a table",
                Unsolved::Ambiguous => "fit in several orders, which end differently",
            };
            let steps: String = rename_all(steps.iter()).chars().take(1000).collect();
            WorkError::held(format!(
                "the steps of the rename at {version} ({steps}) {cause}. Put the upstream's whole statement in the \
                 Query of each of its schema files, and start the agent again"
            ))
        })
    }
}
