//! Running a DDL exactly once. A DDL commits by itself, so the intent is recorded first, with a fingerprint.

use std::time::UNIX_EPOCH;

use ddlgate_client::{Statement, Table};
use ddlgate_mysql::{Session, quoted};
use ddlgate_sql::write::{Obstacle, Plan, Source, write};
use mysql_async::prelude::Queryable;

use super::{
    Progress, Server, Target, TargetTable, definition,
    fingerprint::{Subject, fingerprint},
    lookup::Found,
    progress::DdlState,
};
use crate::storage::{
    directory::{SchemaFile, action},
    names::{claims, qualified, rename_all, renames, same, tables_of, tidb_session},
    trouble::{Result, Trouble, held},
};

/// What a server answers to a DDL that it has run before: something exists already, or is gone.
const ALREADY_DONE: [u16; 13] = [1007, 1008, 1050, 1051, 1054, 1060, 1061, 1068, 1091, 1146, 1176, 1507, 1517];
/// What a server answers if it cannot exchange a partition with a table that has the same columns.
const STORED_DIFFERENTLY: [u16; 2] = [1731, 1736];
/// Each is left out if the target lacks it, or does not let the agent's user set it.
const SETTINGS_LIKE_TIDB: [&str; 4] = [
    "explicit_defaults_for_timestamp = ON",
    // A view compares its literals by this.
    "collation_connection = utf8mb4_bin",
    // InnoDB then takes a table whose longest possible row would not fit a page.
    "innodb_strict_mode = OFF",
    "restrict_fk_on_non_standard_key = OFF",
];
/// The last second that every server takes as its clock.
const LAST_TIMESTAMP: u64 = i32::MAX as u64;

pub(in crate::storage) struct Ddl<'a> {
    /// Its position and ordinal.
    pub id: (u64, u32),
    pub statement: &'a Statement,
    pub file: &'a SchemaFile,
    /// The coordinator says that it was handed out before.
    pub is_in_doubt: bool,
    /// Files without commit-ts that follow it have been applied.
    pub has_later_files: bool,
}

impl Ddl<'_> {
    pub async fn apply(&self, target: &Target, progress: &Progress) -> Result<()> {
        let (position, action) = (self.id.0, self.file.head.action);
        if target.server != Server::TiDb && action::is_only_for_tidb(action) && !self.is_replaced() {
            tracing::info!(position, file = self.statement.source_position, "skipping a DDL that only TiDB has");
            return progress.pass_ddl(target, self.id).await;
        }
        // Dropping the connection ends the turn, once the statement has ended.
        let mut session = target.connect().await?;
        target.take_turn(&mut session, &progress.turn_of_ddl(self.id)).await?;
        let state = progress.ddl(&mut session, self.id).await?;
        let found = Found::look_up(&mut session, target.server, self.statement, &self.file.head).await?;
        let mut subject = self.subject(progress, &found)?;

        if self.is_in_doubt && matches!(state, None | Some(DdlState::Failed)) {
            self.ensure_not_overtaken(&mut session, progress, &subject.tables).await?;
        }
        if state.is_none() {
            let dropped = subject.databases.iter().filter(|_| action == action::DROP_DATABASE);
            let names = dropped.map(|database| Table::new(database, "")).chain(subject.tables.iter().cloned());
            progress.save_last_ddl(&mut session, &names.collect::<Vec<_>>(), position).await?;
        }

        // Tables of one shape look the same after a swap, so a marker is renamed with them.
        let steps = renames(&self.statement.sql, &self.statement.database).unwrap_or_default();
        let marker = (steps.len() > 1).then(|| progress.marker(self.id));
        if let Some(marker @ [before, _]) = &marker {
            subject.tables.extend(marker.clone());
            if matches!(state, None | Some(DdlState::Failed)) {
                session.run(&format!("CREATE TABLE IF NOT EXISTS {} (id INT PRIMARY KEY)", qualified(before))).await?;
            }
        }

        if state != Some(DdlState::Done) {
            let plan = self.plan(&found, marker.as_ref());
            let mut now = fingerprint(&mut session, target.server, &subject).await?;
            match &state {
                Some(DdlState::Started(before)) if *before != now && action != action::TRUNCATE_TABLE => {
                    tracing::info!(position, "a DDL was in doubt, and the target shows that it has run");
                }
                _ => {
                    let obstacles = plan.as_ref().map_or(&[][..], |plan| &plan.obstacles);
                    if !obstacles.is_empty() {
                        // Their removal changes the fingerprint, which after a crash must not pass for the DDL's work.
                        progress.save_ddl(&mut session, self.id, &DdlState::Failed).await?;
                        remove(&mut session, obstacles).await?;
                        now = fingerprint(&mut session, target.server, &subject).await?;
                    }
                    progress.save_ddl(&mut session, self.id, &DdlState::Started(now)).await?;
                    let ran = self
                        .run_or_record_failure(&mut session, target, progress, (&found, &plan), state.is_none())
                        .await;
                    restore(&mut session, obstacles).await;
                    ran?;
                }
            }
            run_all(&mut session, plan.ok().and_then(|plan| plan.cleanup).as_slice()).await?;
            progress.save_ddl(&mut session, self.id, &DdlState::Done).await?;
        }
        if let Some([before, after]) = &marker {
            session.run(&format!("DROP TABLE IF EXISTS {}, {}", qualified(before), qualified(after))).await?;
        }
        // A plain close makes the server log a warning.
        let _ = session.connection.disconnect().await;
        Ok(())
    }

    /// A restored coordinator has forgotten the skips since its backup. Run now, the DDL would hit later rows.
    async fn ensure_not_overtaken(&self, session: &mut Session, progress: &Progress, tables: &[Table]) -> Result<()> {
        let mut is_overtaken = self.has_later_files;
        for table in tables {
            let reached = progress.of_table(session, table).await?;
            is_overtaken |= reached.commit_ts.max(reached.last_ddl) > self.id.0;
        }
        if is_overtaken {
            return Err(held!("the target has gone on without it, as after a skip that the coordinator has forgotten"));
        }
        Ok(())
    }

    fn subject(&self, progress: &Progress, found: &Found) -> Result<Subject> {
        let head = &self.file.head;
        let claims = claims(&self.statement.sql, &self.statement.database);
        let mut tables = tables_of(&claims.changes);
        if tables.is_empty() && !head.table.is_empty() {
            tables.push(head.name());
        }
        let tables: Vec<Table> = tables.iter().map(|table| found.table(table)).collect();
        let databases = claims.changed_databases.iter().chain(&claims.dropped_databases);
        let databases: Vec<String> = databases.map(|name| found.database(name).into()).collect();
        if databases.iter().chain(tables.iter().map(|table| &table.database)).any(|name| same(name, &progress.database))
        {
            return Err(held!("it would change the database in which the agent keeps its progress"));
        }
        Ok(Subject { databases, tables, is_exchange: head.action == action::EXCHANGE_PARTITION })
    }

    /// An operator has put a statement in the place of the file's, and has meant it for this target. The statement of a
    /// rename differs from the file's too, since it has the steps of several files.
    fn is_replaced(&self) -> bool {
        let Statement { sql, database, .. } = self.statement;
        !self.file.head.query.contains(sql) && renames(sql, database).is_none()
    }

    fn plan(&self, found: &Found, marker: Option<&[Table; 2]>) -> Result<Plan> {
        let (mut session, columns) = (tidb_session(&self.statement.database), self.file.source_columns());
        if self.is_replaced() {
            session.dialect = found.0.dialect;
        }
        let source = Source { columns: &columns, ..Source::new(session) };
        let mut plan = write(&self.statement.sql, &source, &found.0).map_err(|error| held!("{error}"))?;
        if let (Some([before, after]), [sql]) = (marker, &mut plan.statements[..]) {
            let steps = renames(sql, &self.statement.database).unwrap_or_default();
            *sql = rename_all(steps.iter().chain([&(before.clone(), after.clone())]));
        }
        Ok(plan)
    }

    async fn run_or_record_failure(
        &self,
        session: &mut Session,
        target: &Target,
        progress: &Progress,
        (found, plan): (&Found, &Result<Plan>),
        is_unrecorded: bool,
    ) -> Result<()> {
        let (position, file) = (self.id.0, &self.statement.source_position);
        let outcome = match plan {
            Ok(plan) if plan.statements.is_empty() => Ok("a DDL changes nothing on the target"),
            Ok(plan) => self.run(session, target.server, found, plan).await.map(|()| "ran a DDL"),
            Err(trouble) => Err(held!("{trouble}")),
        };
        let refusal = match outcome {
            Err(refusal @ (Trouble::Refused { .. } | Trouble::Held(_))) => refusal,
            ran => {
                let message = ran?;
                plan.iter().flat_map(|plan| &plan.notes).for_each(|note| tracing::warn!(position, file, "{note}"));
                tracing::info!(position, file, "{message}");
                return Ok(());
            }
        };
        // Then whoever was handed it before was not this agent, which would have left a record.
        let may_be_done =
            self.is_in_doubt && is_unrecorded && refusal.code().is_some_and(|code| ALREADY_DONE.contains(&code));
        if may_be_done && self.has_its_effect(session, target.server).await? {
            tracing::info!(position, "a DDL was in doubt, and the target shows that it has run");
            return Ok(());
        }
        // Whatever changes on the target from now on is not this statement's work.
        progress.save_ddl(session, self.id, &DdlState::Failed).await?;
        Err(refusal)
    }

    async fn run(&self, session: &mut Session, server: Server, found: &Found, plan: &Plan) -> Result<()> {
        if !self.file.head.table.is_empty() {
            session.run(&format!("USE {}", quoted(found.database(&self.statement.database)))).await?;
        }
        // A new column's CURRENT_TIMESTAMP then fills old rows with the upstream's time.
        let time = self.statement.execute_time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        if let Some(time) = time.filter(|time| (1..LAST_TIMESTAMP).contains(&time.as_secs())) {
            // The half keeps the server's floating point from losing a microsecond.
            let half = if server == Server::MariaDb { "" } else { "4" };
            session.run(&format!("SET timestamp = {}.{:06}{half}", time.as_secs(), time.subsec_micros())).await?;
        }
        if let Some(zone) = &plan.time_zone {
            session.set("time_zone", zone).await?;
        }
        for setting in SETTINGS_LIKE_TIDB {
            match session.run(&format!("SET {setting}")).await {
                Ok(()) | Err(ddlgate_mysql::Error::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        match run_all(session, &plan.statements).await {
            Err(Trouble::Refused { code, .. })
                if STORED_DIFFERENTLY.contains(&code) && !plan.exchange_by_rows.is_empty() =>
            {
                run_all(session, &plan.exchange_by_rows).await
            }
            ran => ran,
        }
    }

    async fn has_its_effect(&self, session: &mut Session, server: Server) -> Result<bool> {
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
        let table = TargetTable::find(session, server, &head.name()).await?;
        Ok(match (head.action, table) {
            (action::DROP_TABLE | action::DROP_VIEW, table) => table.is_none(),
            (_, None) => false,
            (_, Some(table)) => {
                table.columns.len() == columns.len()
                    && table.columns.iter().zip(columns).all(|(own, wanted)| same(&own.name, &wanted.name))
            }
        })
    }
}

/// These may take as long as they like.
async fn run_all(session: &mut Session, statements: &[String]) -> Result<()> {
    for sql in statements {
        if let Err(error) = session.connection.query_drop(sql).await {
            // An exchange by rows has a transaction open, and the record of its failure must not become part of that.
            let _ = session.run("ROLLBACK").await;
            return Err(error.into());
        }
    }
    Ok(())
}

async fn remove(session: &mut Session, obstacles: &[Obstacle]) -> Result<()> {
    for Obstacle { removal, restoration } in obstacles {
        tracing::info!(restoration, "dropping a foreign key while its column changes");
        session.connection.query_drop(removal).await?;
    }
    Ok(())
}

/// The rows are right without a foreign key, so a failure holds nothing.
async fn restore(session: &mut Session, obstacles: &[Obstacle]) {
    for Obstacle { restoration, .. } in obstacles {
        if let Err(error) = session.connection.query_drop(restoration).await {
            tracing::warn!(
                restoration,
                cause = error.to_string(),
                "a foreign key could not be put back; add it by hand"
            );
        }
    }
}
