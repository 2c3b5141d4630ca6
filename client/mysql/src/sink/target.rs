//! Connections to a target, and the locks that keep two processes from doing the same work.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ddlgate_sql::Dialect;

use super::{ApplyError, Result};
use crate::{Database, Error, Session, code, literal};

/// Nothing is cut or replaced in silence, and all that a source can hold goes in.
pub(super) const SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
/// Foreign keys are not checked, since tables are written each at its own pace. The rest undoes global settings.
const SETTINGS: &str = "foreign_key_checks = 0, unique_checks = 1, sql_safe_updates = 0, completion_type = 0";
/// TiDB does not implement these.
const SETTINGS_BUT_FOR_TIDB: &str = "sql_auto_is_null = 0, sql_big_selects = 1, sql_quote_show_create = 1";
const WARN_EVERY: Duration = Duration::from_secs(30);
/// This is well below any sensible `wait_timeout`.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(20);

/// The server that a tier writes to, with a pool of idle connections. All tasks of an agent share one.
pub struct Target {
    /// The kind of server.
    pub dialect: Dialect,
    /// What `VERSION()` said when it was opened.
    pub version: String,
    database: Database,
    time_zone: String,
    idle: Mutex<Vec<(TargetSession, Instant)>>,
}

/// A connection to a [`Target`], set up so that no global setting of the server changes a value.
///
/// Its `sql_mode` is strict but takes zero dates and a key of 0, and it checks no foreign keys. Dropping it rolls its
/// transaction back and frees its locks.
pub struct TargetSession {
    session: Session,
    /// Its `max_allowed_packet`. A server hangs up on a larger statement, which would look like an outage.
    pub(super) packet_bytes: usize,
}

/// A named lock on the target, which stands for a piece of a tier's work. See [`Target::lock`].
#[derive(Debug, Clone)]
pub struct AdvisoryLock {
    /// The lock's name, as SQL.
    name: String,
    /// The work, for people.
    what: String,
}

impl Target {
    /// Connects once, to learn the kind of server. TIMESTAMP values will be given in `time_zone`, such as `+00:00`.
    pub async fn open(database: &Database, time_zone: &str) -> Result<Self> {
        let (_, _, version) = database.connect_to_any().await?;
        let dialect = Dialect::of_version(&version);
        Ok(Self { dialect, version, database: database.clone(), time_zone: time_zone.into(), idle: Mutex::default() })
    }

    /// Opens a new connection.
    pub async fn connect(&self) -> Result<TargetSession> {
        let (mut session, ..) = self.database.connect_to_any().await?;
        self.set_up(&mut session).await?;
        let packet_bytes = session.one("SELECT @@max_allowed_packet").await?;
        Ok(TargetSession { session, packet_bytes })
    }

    pub(super) async fn set_up(&self, session: &mut Session) -> Result<()> {
        let more = if self.dialect == Dialect::TiDb { String::new() } else { format!(", {SETTINGS_BUT_FOR_TIDB}") };
        session.run(&format!("SET NAMES utf8mb4, sql_mode = '{SQL_MODE}', {SETTINGS}{more}")).await?;
        match session.set("time_zone", &self.time_zone).await {
            Err(error) if error.code() == Some(code::UNKNOWN_TIME_ZONE) => Err(ApplyError::Fatal(format!(
                "the target does not know the time zone {:?}; give an offset such as +02:00, or load its zone tables",
                self.time_zone
            ))),
            set => Ok(set?),
        }
    }

    /// The names of all its collations.
    pub(super) async fn collations(&self, session: &mut Session) -> Result<BTreeSet<String>> {
        let mut names: Vec<String> = session.rows("SELECT collation_name FROM information_schema.collations").await?;
        // That list has each of MariaDB's newer collations once, without a character set.
        if self.dialect == Dialect::MariaDb && names.iter().any(|name| name.starts_with("uca")) {
            let full = "SELECT full_collation_name FROM information_schema.collation_character_set_applicability";
            names.extend(session.rows::<String>(full).await?);
        }
        Ok(names.iter().map(|name| name.replacen("utf8_", "utf8mb3_", 1)).collect())
    }

    /// Takes an idle connection, or opens one. Hand it to [`give_back`](Self::give_back) if all went well.
    pub async fn session(&self) -> Result<TargetSession> {
        self.idle().retain(|(_, since)| since.elapsed() < KEEP_IDLE_FOR);
        let idle = self.idle().pop();
        match idle {
            Some((session, _)) => Ok(session),
            None => self.connect().await,
        }
    }

    /// Keeps a connection for later use. It must have no open transaction and no lock.
    pub fn give_back(&self, session: TargetSession) {
        self.idle().push((session, Instant::now()));
    }

    /// Keeps a connection for later use, whatever was done in it. That ends its transaction and frees its locks.
    pub async fn recycle(&self, mut session: TargetSession) {
        if matches!(session.reset().await, Ok(true)) && self.set_up(&mut session).await.is_ok() {
            self.give_back(session);
        }
    }

    /// Closes the idle connections. When one connection has broken, the others likely have too.
    pub fn drop_idle(&self) {
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(TargetSession, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the session has the lock. Read the progress of the locked work only afterwards.
    ///
    /// The coordinator's fencing does not reach SQL, so this is what keeps an earlier process out. If the lock's holder
    /// is running a statement, that is left to finish. If it is idle, its connection is ended. So two connections of one
    /// process must never ask for the same lock.
    pub async fn lock(&self, session: &mut Session, lock: &AdvisoryLock) -> Result<()> {
        let (AdvisoryLock { name, what }, mut warned) = (lock, None::<Instant>);
        while session.one::<Option<i64>>(&format!("SELECT GET_LOCK({name}, 1)")).await? != Some(1) {
            if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                tracing::warn!("waiting for an earlier process's connection, which still works on {what}");
                warned = Some(Instant::now());
            }
            // TiDB does not say reliably who holds a lock.
            if self.dialect == Dialect::TiDb {
                continue;
            }
            let holder = format!("id = IS_USED_LOCK({name}) AND command = 'Sleep'");
            for id in
                session.rows::<u64>(&format!("SELECT id FROM information_schema.processlist WHERE {holder}")).await?
            {
                match session.run(&format!("KILL {id}")).await {
                    // It has gone, or is another user's.
                    Ok(()) | Err(Error::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }

    /// Frees the lock, and gives the session back.
    pub async fn unlock(&self, mut session: TargetSession, lock: &AdvisoryLock) {
        if session.run(&format!("DO RELEASE_LOCK({})", lock.name)).await.is_ok() {
            self.give_back(session);
        }
    }
}

impl AdvisoryLock {
    pub(super) fn new(scope: &str, what: String) -> Self {
        Self { name: format!("SHA2({}, 256)", literal(&format!("{scope} {what}"))), what }
    }
}

impl TargetSession {
    /// Says goodbye first. A plain close makes the server log a warning.
    pub async fn close(self) {
        let _ = self.session.connection.disconnect().await;
    }
}

impl Deref for TargetSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for TargetSession {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}
