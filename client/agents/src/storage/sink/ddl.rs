//! Running a DDL exactly once. A DDL commits by itself, so the intent is recorded first, with a fingerprint.

use std::time::UNIX_EPOCH;

use ddlgate_client::{Statement, Table};
use mysql_async::prelude::Queryable;

use super::{
    Progress, Server, Target, TargetTable, definition,
    fingerprint::{Subject, fingerprint},
    progress::DdlState,
    translate::translate,
};
use crate::{
    database::{Session, quoted},
    storage::{
        directory::{SchemaFile, action},
        names::{qualified, same},
        statement,
        trouble::{Result, Trouble, held},
    },
};

/// What a server answers to a DDL that it has run before: something exists already, or is gone.
const ALREADY_DONE: [u16; 13] = [1007, 1008, 1050, 1051, 1054, 1060, 1061, 1068, 1091, 1146, 1176, 1507, 1517];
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
        // An operator's replacement is meant for this target.
        let is_replaced = action::is_only_for_tidb(action) && !self.file.head.query.contains(&self.statement.sql);
        let Some(mut sql) = translate(&self.statement.sql, if is_replaced { 0 } else { action }, target.server) else {
            tracing::info!(position, file = self.statement.source_position, "skipping a DDL that only TiDB has");
            return progress.pass_ddl(target, self.id).await;
        };
        let mut subject = self.subject(progress)?;
        // Dropping the connection ends the turn, once the statement has ended.
        let mut session = target.connect().await?;
        target.take_turn(&mut session, &progress.turn_of_ddl(self.id)).await?;
        let state = progress.ddl(&mut session, self.id).await?;

        if self.is_in_doubt && matches!(state, None | Some(DdlState::Failed)) {
            self.ensure_not_overtaken(&mut session, progress, &subject.tables).await?;
        }
        if state.is_none() {
            let dropped = subject.databases.iter().filter(|_| action == action::DROP_DATABASE);
            let names = dropped.map(|database| Table::new(database, "")).chain(subject.tables.iter().cloned());
            progress.save_last_ddl(&mut session, &names.collect::<Vec<_>>(), position).await?;
        }

        // Tables of one shape look the same after a swap, so a marker is renamed with them.
        let steps = statement::renames(&sql, &self.statement.database).unwrap_or_default();
        let marker = (steps.len() > 1).then(|| progress.marker(self.id));
        if let Some(marker @ [before, after]) = &marker {
            subject.tables.extend(marker.clone());
            sql = statement::rename_all(steps.iter().chain([&(before.clone(), after.clone())]));
            if matches!(state, None | Some(DdlState::Failed)) {
                session.run(&format!("CREATE TABLE IF NOT EXISTS {} (id INT PRIMARY KEY)", qualified(before))).await?;
            }
        }

        if state != Some(DdlState::Done) {
            let now = fingerprint(&mut session, target.server, &subject).await?;
            match &state {
                Some(DdlState::Started(before)) if *before != now && action != action::TRUNCATE_TABLE => {
                    tracing::info!(position, "a DDL was in doubt, and the target shows that it has run");
                }
                _ => {
                    progress.save_ddl(&mut session, self.id, &DdlState::Started(now)).await?;
                    self.run_or_record_failure(&mut session, target, progress, &sql, state.is_none()).await?;
                }
            }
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

    fn subject(&self, progress: &Progress) -> Result<Subject> {
        let head = &self.file.head;
        let claims = statement::claims(&self.statement.sql, &self.statement.database);
        let mut tables = statement::changed_tables(&claims);
        if tables.is_empty() && !head.table.is_empty() {
            tables.push(head.name());
        }
        let databases = [claims.changed_databases, claims.dropped_databases].concat();
        if databases.iter().chain(tables.iter().map(|table| &table.database)).any(|name| same(name, &progress.database))
        {
            return Err(held!("it would change the database in which the agent keeps its progress"));
        }
        Ok(Subject { databases, tables, is_exchange: head.action == action::EXCHANGE_PARTITION })
    }

    async fn run_or_record_failure(
        &self,
        session: &mut Session,
        target: &Target,
        progress: &Progress,
        sql: &str,
        is_unrecorded: bool,
    ) -> Result<()> {
        let (position, action) = (self.id.0, self.file.head.action);
        let refusal = match self.run(session, target.server, sql).await {
            Err(refusal @ Trouble::Refused { .. }) => refusal,
            ran => {
                return ran.inspect(|()| tracing::info!(position, file = self.statement.source_position, "ran a DDL"));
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
        match action {
            action::RECOVER_TABLE | action::RECOVER_DATABASE => Err(held!("only TiDB can bring back what was dropped")),
            _ => Err(refusal),
        }
    }

    async fn run(&self, session: &mut Session, server: Server, sql: &str) -> Result<()> {
        if !self.file.head.table.is_empty() {
            session.run(&format!("USE {}", quoted(&self.statement.database))).await?;
        }
        // A new column's CURRENT_TIMESTAMP then fills old rows with the upstream's time.
        let time = self.statement.execute_time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        if let Some(time) = time.filter(|time| (1..LAST_TIMESTAMP).contains(&time.as_secs())) {
            // The half keeps the server's floating point from losing a microsecond.
            let half = if server == Server::MariaDb { "" } else { "4" };
            session.run(&format!("SET timestamp = {}.{:06}{half}", time.as_secs(), time.subsec_micros())).await?;
        }
        match session.run("SET explicit_defaults_for_timestamp = ON").await {
            // Before MariaDB 10.10 only the server's own setting counts.
            Ok(()) | Err(ddlgate_mysql::Error::Refused(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(session.connection.query_drop(sql).await?)
    }

    async fn has_its_effect(&self, session: &mut Session, server: Server) -> Result<bool> {
        let SchemaFile { head, columns } = self.file;
        let steps = statement::renames(&self.statement.sql, &self.statement.database).unwrap_or_default();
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
