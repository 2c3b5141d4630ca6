//! Running a DDL exactly once. A DDL commits by itself, so the intent is recorded first, with a fingerprint.

use std::time::{SystemTime, UNIX_EPOCH};

use ddlgate_change::Table;
use ddlgate_sql::{
    Dialect,
    write::{Obstacle, Plan, rename_tables},
};
use mysql_async::prelude::Queryable;

use super::{
    ApplyError, Cause, DdlId, Effect, ProgressStore, Result, Subject, Target, TargetSession, fingerprint::fingerprint,
    progress::DdlState, same,
};
use crate::{Error, Session, qualified, quoted};

/// What a server answers if it cannot exchange a partition with a table that has the same columns.
const STORED_DIFFERENTLY: [u16; 2] = [1731, 1736];
/// The last second that every server takes as its clock.
const LAST_TIMESTAMP: u64 = i32::MAX as u64;

/// What to run for one DDL.
#[derive(Debug, Clone)]
pub struct Ddl {
    /// The statements, or why none can be written. That is a failure only if the DDL has yet to run: after a crash, a
    /// table that it needs may be missing just because it has run.
    pub plan: Result<Plan>,
    /// What the statements change.
    pub subject: Subject,
    /// The session in which they run.
    pub settings: DdlSettings,
}

/// How the session of a DDL differs from any other [`TargetSession`].
#[derive(Debug, Clone, Default)]
pub struct DdlSettings {
    /// Its default database, as the target spells it.
    pub database: Option<String>,
    /// Its clock, so that a new column's CURRENT_TIMESTAMP fills old rows with the source's time.
    pub time: Option<SystemTime>,
    /// Its time zone, unless the plan has one.
    pub time_zone: Option<String>,
    /// Its `sql_mode`.
    pub sql_mode: Option<String>,
    /// Assignments for SET, such as `collation_server = utf8mb4_bin`. If the target refuses one, the DDL fails.
    pub required: Vec<String>,
    /// Assignments that are left out if the target lacks the variable, or does not let the agent's user set it.
    pub optional: Vec<String>,
}

/// What [`DdlRun::run`] did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DdlOutcome {
    /// It ran the plan, which may have had no statement.
    Ran,
    /// An earlier attempt was cut short, and the target shows that it ran the statements.
    FoundApplied,
    /// The progress database has the DDL as done.
    AlreadyDone,
}

/// One attempt at a DDL, on a connection of its own that has the DDL's lock.
///
/// Call [`begin`](Self::begin), look the target up through [`session`](Self::session), call [`run`](Self::run), and
/// [`close`](Self::close). The attempt may be dropped, or the process killed, at any moment: the next attempt waits for
/// a statement that is still running, and then tells from the target whether it took effect. Nothing else may write to
/// the DDL's tables until an attempt has succeeded.
pub struct DdlRun<'a> {
    /// The connection.
    pub session: TargetSession,
    target: &'a Target,
    progress: &'a ProgressStore,
    id: DdlId,
    /// What earlier attempts have recorded.
    state: Option<DdlState>,
}

impl<'a> DdlRun<'a> {
    /// Connects, waits for any earlier attempt to end, and reads what that has recorded.
    pub async fn begin(target: &'a Target, progress: &'a ProgressStore, id: DdlId) -> Result<Self> {
        Self::begin_in(target.connect().await?, target, progress, id).await
    }

    /// The same on a connection that is open already.
    pub async fn begin_in(
        mut session: TargetSession,
        target: &'a Target,
        progress: &'a ProgressStore,
        id: DdlId,
    ) -> Result<Self> {
        target.lock(&mut session, &progress.lock(format!("the DDL at {}, ordinal {}", id.0, id.1))).await?;
        let state = progress.ddl(&mut session, id).await?;
        Ok(Self { session, target, progress, id, state })
    }

    /// Whether no earlier attempt has left a record.
    pub fn is_first_attempt(&self) -> bool {
        self.state.is_none()
    }

    /// Whether an earlier attempt has run the DDL or may have.
    pub fn may_have_run(&self) -> bool {
        !matches!(self.state, None | Some(DdlState::Failed))
    }

    /// Runs the DDL unless it has run, and records it as done. Call it once. After a refusal the DDL is recorded as
    /// failed, and a later attempt runs it again.
    pub async fn run(&mut self, ddl: &Ddl) -> Result<DdlOutcome> {
        let (progress, mut subject) = (self.progress, ddl.subject.clone());
        let of_tables = subject.tables.iter().map(|table| &table.database);
        if subject.databases.iter().chain(of_tables).any(|name| same(name, &progress.database)) {
            return Err(Cause::ChangesProgress.into());
        }
        if self.is_first_attempt() {
            let dropped = if subject.effect == Effect::DropsDatabases { &subject.databases[..] } else { &[] };
            let mut names = subject.tables.clone();
            names.extend(dropped.iter().map(|database| Table::new(database, "")));
            progress.save_last_ddl(&mut self.session, &names, self.id.0).await?;
        }
        if subject.effect == Effect::Renames {
            let marker = progress.marker(self.id);
            if !self.may_have_run() {
                let create = format!("CREATE TABLE IF NOT EXISTS {} (id INT PRIMARY KEY)", qualified(&marker[0]));
                self.session.run(&create).await?;
            }
            subject.tables.extend(marker);
        }
        let outcome = match self.state {
            Some(DdlState::Done) => DdlOutcome::AlreadyDone,
            _ => self.run_unless_applied(ddl, &subject).await?,
        };
        self.mark_done(ddl).await?;
        Ok(outcome)
    }

    /// Records the DDL as done, and clears away what it needed. [`run`](Self::run) does this by itself. Call it after a
    /// refusal if the target turns out to have the DDL's effect from someone else.
    pub async fn mark_done(&mut self, ddl: &Ddl) -> Result<()> {
        if self.state != Some(DdlState::Done) {
            let cleanup = ddl.plan.as_ref().map_or(&[][..], |plan| plan.cleanup.as_slice());
            run_all(&mut self.session, cleanup).await?;
            self.save(&DdlState::Done).await?;
        }
        if ddl.subject.effect == Effect::Renames {
            let [before, after] = self.progress.marker(self.id);
            self.session.run(&format!("DROP TABLE IF EXISTS {}, {}", qualified(&before), qualified(&after))).await?;
        }
        Ok(())
    }

    /// Ends the connection, and with it the lock.
    pub async fn close(self) {
        self.session.close().await;
    }

    async fn save(&mut self, state: &DdlState) -> Result<()> {
        self.progress.save_ddl(&mut self.session, self.id, state).await
    }

    async fn run_unless_applied(&mut self, ddl: &Ddl, subject: &Subject) -> Result<DdlOutcome> {
        let mut now = fingerprint(&mut self.session, self.target.dialect, subject).await?;
        let has_changed = matches!(&self.state, Some(DdlState::Started(before)) if *before != now);
        if has_changed && subject.effect != Effect::Repeatable {
            return self.restore(true).await.map(|()| DdlOutcome::FoundApplied);
        }
        let plan = match &ddl.plan {
            Ok(plan) => plan,
            Err(error) => return self.save(&DdlState::Failed).await.and(Err(error.clone())),
        };
        let may_have_removed = !(plan.obstacles.is_empty() && self.is_first_attempt());
        if !plan.obstacles.is_empty() {
            // Their removal changes the fingerprint, which after a crash must not pass for the DDL's work.
            self.save(&DdlState::Failed).await?;
            self.remove(&plan.obstacles).await?;
            now = fingerprint(&mut self.session, self.target.dialect, subject).await?;
        }
        self.save(&DdlState::Started(now)).await?;
        let ran = self.run_plan(ddl, plan).await;
        if !matches!(ran, Err(ApplyError::Disconnected(_))) {
            self.target.set_up(&mut self.session).await?;
            if ran.is_err() {
                // Whatever changes on the target from now on is not this statement's work.
                self.save(&DdlState::Failed).await?;
            }
            if may_have_removed {
                self.restore(ran.is_ok()).await?;
            }
        }
        ran.map(|()| DdlOutcome::Ran)
    }

    /// A later attempt finds no trace of a key that is gone, so the way to put it back is recorded first.
    async fn remove(&mut self, obstacles: &[Obstacle]) -> Result<()> {
        for Obstacle { removal, restoration } in obstacles {
            tracing::info!(restoration, "dropping a foreign key while its column changes");
            self.progress.save_restoration(&mut self.session, self.id, restoration).await?;
            self.session.connection.query_drop(removal).await?;
        }
        Ok(())
    }

    /// Puts back what any attempt has removed. The rows are right without a foreign key, so a refusal holds nothing. One
    /// that needs the DDL's new names is left to the attempt with which the DDL `has_run`.
    async fn restore(&mut self, has_run: bool) -> Result<()> {
        for restoration in self.progress.restorations(&mut self.session, self.id).await? {
            let restored = self.session.connection.query_drop(&restoration).await.map_err(ApplyError::from);
            match restored {
                Ok(()) => {}
                Err(ApplyError::Refused { message, .. }) => {
                    let advice = "a foreign key could not be put back; if the target lacks it, add it by hand";
                    tracing::warn!(restoration, cause = message, "{advice}");
                    if !has_run {
                        continue;
                    }
                }
                Err(error) => return Err(error),
            }
            self.progress.forget_restoration(&mut self.session, self.id, &restoration).await?;
        }
        Ok(())
    }

    async fn run_plan(&mut self, ddl: &Ddl, plan: &Plan) -> Result<()> {
        if plan.statements.is_empty() {
            return Ok(());
        }
        let mut statements = plan.statements.clone();
        if ddl.subject.effect == Effect::Renames {
            self.add_marker(&mut statements, &ddl.settings);
        }
        ddl.settings.apply(&mut self.session, self.target.dialect, plan).await?;
        match run_all(&mut self.session, &statements).await {
            Err(ApplyError::Refused { code, .. })
                if STORED_DIFFERENTLY.contains(&code) && !plan.exchange_by_rows.is_empty() =>
            {
                run_all(&mut self.session, &plan.exchange_by_rows).await
            }
            ran => ran,
        }
    }

    /// Makes the last rename among the statements rename the marker too.
    fn add_marker(&self, statements: &mut [String], settings: &DdlSettings) {
        let session = ddlgate_sql::Session {
            dialect: self.target.dialect,
            database: settings.database.as_deref().unwrap_or_default(),
            sql_mode: settings.sql_mode.as_deref().unwrap_or_default(),
        };
        let mut renames = statements.iter_mut().filter_map(|sql| Some((ddlgate_sql::renames(sql, &session)?, sql)));
        if let Some((steps, sql)) = renames.next_back() {
            let [before, after] = self.progress.marker(self.id).map(|table| (table.database, table.name));
            let is_lenient = ddlgate_sql::tokens(sql, &session).get(2).is_some_and(|third| third.is("IF"));
            *sql = rename_tables(steps.into_iter().chain([(before, after)]));
            if is_lenient {
                *sql = sql.replacen("RENAME TABLE", "RENAME TABLE IF EXISTS", 1);
            }
        }
    }
}

impl DdlSettings {
    pub(super) async fn apply(&self, session: &mut Session, dialect: Dialect, plan: &Plan) -> Result<()> {
        if let Some(database) = &self.database {
            session.run(&format!("USE {}", quoted(database))).await?;
        }
        let time = self.time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        if let Some(time) = time.filter(|time| (1..LAST_TIMESTAMP).contains(&time.as_secs())) {
            // The half keeps the server's floating point from losing a microsecond.
            let half = if dialect == Dialect::MariaDb { "" } else { "4" };
            session.run(&format!("SET timestamp = {}.{:06}{half}", time.as_secs(), time.subsec_micros())).await?;
        }
        if let Some(zone) = plan.time_zone.as_ref().or(self.time_zone.as_ref()) {
            session.set("time_zone", zone).await?;
        }
        for setting in &self.required {
            session.run(&format!("SET {setting}")).await?;
        }
        for setting in &self.optional {
            match session.run(&format!("SET {setting}")).await {
                Ok(()) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        // This comes last, since it may change how the literals above are read.
        if let Some(sql_mode) = &self.sql_mode {
            session.set("sql_mode", sql_mode).await?;
        }
        Ok(())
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
