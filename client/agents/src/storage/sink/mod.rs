//! The database that a tier writes to.

pub(super) mod batch;
pub(super) mod ddl;
mod fingerprint;
mod lookup;
mod progress;
mod table;
pub(super) mod writer;

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use ddlgate_mysql::{Session, literal};
pub(super) use lookup::namesakes;
use mysql_async::Row;
pub(super) use progress::{Progress, Reached, SavedLane};
pub(super) use table::{TargetTable, definition};

use super::trouble::{Result, Trouble};
use crate::{Database, Error};

/// Nothing is cut or replaced in silence, and all that TiDB can hold goes in.
const SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION";
const WARN_EVERY: Duration = Duration::from_secs(30);
/// Well below any sensible `wait_timeout`.
const KEEP_IDLE_FOR: Duration = Duration::from_secs(20);

pub(super) mod code {
    pub const NO_SUCH_DATABASE: u16 = 1049;
    pub const DUPLICATE_COLUMN: u16 = 1060;
    pub const DUPLICATE_KEY: u16 = 1062;
    pub const NO_SUCH_TABLE: u16 = 1146;
    pub const DATA_TRUNCATED: u16 = 1265;
    pub const UNKNOWN_TIME_ZONE: u16 = 1298;
    pub const ROW_IN_OTHER_PARTITION: u16 = 1748;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Server {
    MariaDb,
    MySql,
    TiDb,
}

pub(super) struct Target {
    pub server: Server,
    database: Database,
    time_zone: String,
    idle: RefCell<Vec<(Session, Instant)>>,
}

impl Target {
    pub async fn open(database: &Database, time_zone: &str) -> Result<Self> {
        let (_, _, version) = database.connect_to_any().await?;
        let known = [("MariaDB", Server::MariaDb), ("TiDB", Server::TiDb)];
        let server = known.into_iter().find(|(name, _)| version.contains(name)).map_or(Server::MySql, |known| known.1);
        Ok(Self { server, database: database.clone(), time_zone: time_zone.into(), idle: RefCell::default() })
    }

    pub async fn connect(&self) -> Result<Session> {
        let (mut session, ..) = self.database.connect_to_any().await?;
        // Tables are loaded each at its own pace, and the feed has the rows that a cascade changed.
        let settings = format!("sql_mode = '{SQL_MODE}', foreign_key_checks = 0, unique_checks = 1");
        session.run(&format!("SET {settings}, sql_safe_updates = 0, completion_type = 0")).await?;
        // While the zone is not given, nothing that depends on it is applied.
        match session.set("time_zone", if self.time_zone.is_empty() { "+00:00" } else { &self.time_zone }).await {
            Err(error) if error.code() == Some(code::UNKNOWN_TIME_ZONE) => Err(Trouble::Fatal(Error::Config(format!(
                "the target does not know the time zone {:?}; give an offset such as +02:00, or load its zone tables",
                self.time_zone
            )))),
            set => Ok(set.map(|()| session)?),
        }
    }

    /// Hand it to [`Target::give_back`] if all went well. Dropping it ends its transaction and its turn.
    pub async fn session(&self) -> Result<Session> {
        self.idle.borrow_mut().retain(|(_, since)| since.elapsed() < KEEP_IDLE_FOR);
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some((session, _)) => Ok(session),
            None => self.connect().await,
        }
    }

    pub fn give_back(&self, session: Session) {
        self.idle.borrow_mut().push((session, Instant::now()));
    }

    /// When one connection has broken, the others likely have too.
    pub fn drop_idle(&self) {
        self.idle.borrow_mut().clear();
    }

    /// Waits until no other connection works on `what`. The coordinator's fencing does not reach SQL, so this is what
    /// keeps an earlier process out. Its running statement is left to finish, and its idle connection is ended.
    pub async fn take_turn(&self, session: &mut Session, what: &Turn) -> Result<()> {
        let (lock, mut warned) = (&what.0, None::<Instant>);
        while session.one::<Option<i64>>(&format!("SELECT GET_LOCK({lock}, 1)")).await? != Some(1) {
            if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
                tracing::warn!("waiting for an earlier process's connection, which still works on {}", what.1);
                warned = Some(Instant::now());
            }
            // TiDB does not say reliably who holds a lock.
            if self.server == Server::TiDb {
                continue;
            }
            let holder = format!("id = IS_USED_LOCK({lock}) AND command = 'Sleep'");
            for id in
                session.rows::<u64>(&format!("SELECT id FROM information_schema.processlist WHERE {holder}")).await?
            {
                match session.run(&format!("KILL {id}")).await {
                    // It has gone, or is another user's.
                    Ok(()) | Err(ddlgate_mysql::Error::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }

    pub async fn end_turn(&self, mut session: Session, what: &Turn) {
        if session.run(&format!("DO RELEASE_LOCK({})", what.0)).await.is_ok() {
            self.give_back(session);
        }
    }
}

/// A piece of a tier's work: the name of its lock as SQL, and its name for people.
pub(super) struct Turn(String, String);

impl Turn {
    fn new(scope: &str, what: String) -> Self {
        Self(format!("SHA2({}, 256)", literal(&format!("{scope} {what}"))), what)
    }
}

/// A field of an answer to SHOW, which some servers send as bytes.
fn text(row: &Row, index: usize) -> String {
    let bytes = row.get_opt::<Vec<u8>, _>(index).and_then(|bytes| bytes.ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
