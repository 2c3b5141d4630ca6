//! Applying one of TiDB's DDLs: looking its names up on the target, writing it anew, and running that exactly once.

use ddlgate_change::{Table, same_name};
use ddlgate_client::Statement;
use ddlgate_mysql::{
    Session,
    sink::{
        ApplyError, Cause, Ddl, DdlId, DdlOutcome, DdlRun, DdlSettings, Effect, Lookup, ProgressStore, Result, Subject,
        Target, TargetTable, definition,
    },
};
use ddlgate_sql::{
    Claims,
    schema::TableName,
    write::{Plan, Source, write, write_routed},
};
use ddlgate_ticdc::{
    SchemaFile, action,
    names::{claims, renames, tables_of, tidb_session},
};

/// What a server answers to a DDL that it has run before: something exists already, or is gone.
const ALREADY_DONE: [u16; 13] = [1007, 1008, 1050, 1051, 1054, 1060, 1061, 1068, 1091, 1146, 1176, 1507, 1517];
/// Each is left out if the target lacks it, or does not let the agent's user set it.
const SETTINGS_LIKE_TIDB: [&str; 4] = [
    "explicit_defaults_for_timestamp = ON",
    // A view compares its literals by this.
    "collation_connection = utf8mb4_bin",
    // InnoDB then takes a table whose longest possible row would not fit a page.
    "innodb_strict_mode = OFF",
    "restrict_fk_on_non_standard_key = OFF",
];

/// A DDL that the coordinator has released, with its schema file.
pub(crate) struct TidbDdl<'a> {
    /// Its position and ordinal.
    pub id: DdlId,
    pub statement: &'a Statement,
    pub file: &'a SchemaFile,
    /// The coordinator says that it was handed out before.
    pub is_in_doubt: bool,
    /// Files without commit-ts that follow it have been applied.
    pub has_later_files: bool,
    /// The target's name for a table of the statement, or with an empty name for a database. The file has such a name.
    pub route: &'a dyn Fn(&Table) -> Table,
}

impl TidbDdl<'_> {
    /// Afterwards the target has the DDL's effect, and its progress says so.
    pub async fn apply(&self, target: &Target, progress: &ProgressStore) -> Result<()> {
        let (position, file) = (self.id.0, &self.statement.source_position);
        let is_foreign =
            target.dialect != ddlgate_sql::Dialect::TiDb && action::is_only_for_tidb(self.file.head.action);
        if is_foreign && !self.is_replaced() {
            tracing::info!(position, file, "skipping a DDL that only TiDB has");
            return progress.pass_ddl(target, self.id).await;
        }
        let mut run = DdlRun::begin_in(target.session().await?, target, progress, self.id).await?;
        let mut lookup = self.look_up(&mut run.session, target).await?;
        // A connection keeps the default database of its last DDL, and only a new one has none.
        if self.settings(&lookup).database.is_none() {
            run.close().await;
            run = DdlRun::begin(target, progress, self.id).await?;
            lookup = self.look_up(&mut run.session, target).await?;
        }
        let ddl = Ddl { plan: self.plan(&lookup), subject: self.subject(&lookup), settings: self.settings(&lookup) };
        if self.is_in_doubt && !run.may_have_run() {
            self.ensure_not_overtaken(&mut run.session, progress, &ddl.subject.tables).await?;
        }
        // Then whoever was handed it before was not this agent, which would have left a record.
        let may_be_done = self.is_in_doubt && run.is_first_attempt();
        let outcome = match run.run(&ddl).await {
            Err(refusal) if may_be_done && refusal.code().is_some_and(|code| ALREADY_DONE.contains(&code)) => {
                if !self.has_its_effect(&mut run.session, target).await? {
                    return Err(refusal);
                }
                run.mark_done(&ddl).await?;
                DdlOutcome::FoundApplied
            }
            outcome => outcome?,
        };
        match (outcome, &ddl.plan) {
            (DdlOutcome::Ran, Ok(plan)) => {
                plan.notes.iter().for_each(|note| tracing::warn!(position, file, "{note}"));
                let message =
                    if plan.statements.is_empty() { "a DDL changes nothing on the target" } else { "ran a DDL" };
                tracing::info!(position, file, "{message}");
            }
            (DdlOutcome::FoundApplied, _) => {
                tracing::info!(position, "a DDL was in doubt, and the target shows that it has run")
            }
            _ => {}
        }
        target.recycle(run.session).await;
        Ok(())
    }

    fn database(&self, name: &str) -> String {
        (self.route)(&Table::new(name, "")).database
    }

    /// With the target's names.
    fn claims(&self) -> Claims {
        let mut claims = claims(&self.statement.sql, &self.statement.database);
        if self.is_replaced() {
            return claims;
        }
        for object in claims.changes.iter_mut().chain(&mut claims.reads) {
            Table { database: object.database, name: object.name } =
                (self.route)(&Table::new(&object.database, &object.name));
        }
        for name in claims.changed_databases.iter_mut().chain(&mut claims.dropped_databases) {
            *name = self.database(name);
        }
        claims
    }

    async fn look_up(&self, session: &mut Session, target: &Target) -> Result<Lookup> {
        let (Statement { sql, database, .. }, head) = (self.statement, &self.file.head);
        let mut lookup = Lookup::new(session, target, true).await?;
        lookup.add_database(session, &head.schema).await?;
        lookup.add_database(session, &self.database(database)).await?;
        let created = matches!(head.action, action::CREATE_TABLE | action::CREATE_TABLES).then(|| head.name());
        lookup.add_claims(session, &self.claims(), created.as_ref()).await?;
        let may_change_columns =
            matches!(head.action, action::MODIFY_COLUMN | action::TABLE_CHARSET | action::MULTI_CHANGE);
        if (target.dialect == ddlgate_sql::Dialect::MariaDb && may_change_columns)
            || ddlgate_sql::defines_foreign_key(sql, &tidb_session(database))
        {
            lookup.add_foreign_keys(session, &head.name()).await?;
        }
        Ok(lookup)
    }

    /// A restored coordinator has forgotten the skips since its backup. Run now, the DDL would hit later rows.
    async fn ensure_not_overtaken(
        &self,
        session: &mut Session,
        progress: &ProgressStore,
        tables: &[Table],
    ) -> Result<()> {
        let mut is_overtaken = self.has_later_files;
        for table in tables {
            let reached = progress.of_table(session, table).await?;
            is_overtaken |= reached.last_row.max(reached.last_ddl) > self.id.0;
        }
        if is_overtaken {
            return Err(ApplyError::held(
                "the target has gone on without it, as after a skip that the coordinator has forgotten",
            ));
        }
        Ok(())
    }

    fn subject(&self, lookup: &Lookup) -> Subject {
        let (Statement { sql, database, .. }, head) = (self.statement, &self.file.head);
        let claims = self.claims();
        let mut tables = tables_of(&claims.changes);
        if tables.is_empty() && !head.table.is_empty() {
            tables.push(head.name());
        }
        let databases = claims.changed_databases.iter().chain(&claims.dropped_databases);
        Subject {
            databases: databases.map(|name| lookup.database(name).into()).collect(),
            tables: tables.iter().map(|table| lookup.table(table)).collect(),
            effect: match head.action {
                _ if renames(sql, database).is_some_and(|steps| steps.len() > 1) => Effect::Renames,
                action::DROP_DATABASE => Effect::DropsDatabases,
                action::EXCHANGE_PARTITION => Effect::Exchange,
                action::TRUNCATE_TABLE => Effect::Repeatable,
                _ => Effect::Definitions,
            },
        }
    }

    fn settings(&self, lookup: &Lookup) -> DdlSettings {
        let database = lookup.database(&self.database(&self.statement.database)).to_owned();
        let is_used =
            !self.file.head.table.is_empty() && lookup.found.databases.iter().any(|(own, _)| *own == database);
        DdlSettings {
            database: is_used.then_some(database),
            time: self.statement.execute_time,
            optional: SETTINGS_LIKE_TIDB.map(String::from).into(),
            ..DdlSettings::default()
        }
    }

    /// An operator has put a statement in the place of the file's, and has meant it for this target. The statement of a
    /// rename differs from the file's too, since it has the steps of several files.
    fn is_replaced(&self) -> bool {
        let Statement { sql, database, .. } = self.statement;
        !self.file.head.query.contains(sql) && renames(sql, database).is_none()
    }

    fn plan(&self, lookup: &Lookup) -> Result<Plan> {
        let (mut session, columns) = (tidb_session(&self.statement.database), self.file.source_columns());
        if self.is_replaced() {
            session.dialect = lookup.found.dialect;
        }
        let source = Source { columns: &columns, ..Source::new(session) };
        let route = |name: TableName| {
            let Table { database, name } = (self.route)(&Table::new(name.database, name.name));
            TableName { database: database.into(), name: name.into() }
        };
        let plan = match source.session.dialect == lookup.found.dialect {
            true => write(&self.statement.sql, &source, &lookup.found),
            false => write_routed(&self.statement.sql, &source, &lookup.found, &route),
        };
        plan.map_err(|error| Cause::from(error).into())
    }

    async fn has_its_effect(&self, session: &mut Session, target: &Target) -> Result<bool> {
        let SchemaFile { head, columns } = self.file;
        let steps = renames(&self.statement.sql, &self.statement.database).unwrap_or_default();
        for (old, _) in steps.iter().filter(|(old, _)| steps.iter().all(|(_, new)| new != old)) {
            if definition(session, old).await?.is_some() {
                return Ok(false);
            }
        }
        if head.table.is_empty() {
            return Ok(true);
        }
        let table = TargetTable::find(session, target.dialect, &head.name()).await?;
        Ok(match (head.action, table) {
            (action::DROP_TABLE | action::DROP_VIEW, table) => table.is_none(),
            (_, None) => false,
            (_, Some(table)) => {
                table.columns.len() == columns.len()
                    && table.columns.iter().zip(columns).all(|(own, wanted)| same_name(&own.name, &wanted.name))
            }
        })
    }
}
