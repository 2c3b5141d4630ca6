//! Opens a read view on the source, and finds out where in the log it lies.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition,
    gtid::{DomainGtid, FileOffset},
    source::end_of_log,
};
use ddlgate_change::Dialect;
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Database, Session, dictionary::Dictionary, literal, unexpected_answer};
use mysql_async::Row;
use tokio::{sync::Mutex, time::sleep};

use crate::{Error, error::Result};

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
/// A transaction is in the log a moment before it is visible. With semi-synchronous replication that can last.
const TRIES: u32 = 400;
const TRY_AFTER: Duration = Duration::from_millis(2);
/// How often a table without a key tries to catch a moment in which nothing commits.
const TRIES_FOR_QUIET: u32 = 50;

/// MariaDB answers `SHOW STATUS` about a view from variables that all sessions share.
static ASKING: Mutex<()> = Mutex::const_new(());

/// Which transactions a read view has.
#[derive(Debug, Clone)]
pub(super) struct Window {
    /// It has all of these.
    pub low: GtidPosition,
    /// It has no change of its table that is not among these.
    pub high: GtidPosition,
    /// No DDL beyond these has changed the table before it was read.
    pub defined_through: GtidPosition,
}

/// What a view is opened for.
pub(super) struct Wish<'a> {
    pub source: &'a Database,
    /// The domains that the feed counts, and the server's log no longer has.
    pub retired: &'a [DomainGtid],
    /// As SQL.
    pub table: &'a str,
    /// The view must have these transactions.
    pub after: &'a GtidPosition,
    /// Whether the table's engine has read views.
    pub is_transactional: bool,
    /// Whether rows that change within the window can be put right by their key.
    pub has_key: bool,
    /// Changes within the window have spoiled earlier reads, so there is to be none.
    pub must_be_exact: bool,
}

/// An open read view, which has its table's metadata lock.
pub(super) struct View {
    window: Window,
    /// The session that keeps writers from a table without read views.
    lock: Option<Session>,
    is_exact: bool,
}

impl View {
    pub async fn open(session: &mut Session, wish: &Wish<'_>) -> Result<Self> {
        let is_mariadb = session.dialect() == Dialect::Mariadb;
        // Without GTIDs, nothing tells which of the logged transactions are visible.
        let needs_lock = !is_mariadb && end(session, wish).await?.as_offset().is_some();
        if needs_lock || wish.must_be_exact && !(is_mariadb && wish.is_transactional) {
            match Self::under_lock(session, wish).await {
                Err(Error::Server(ServerError::Refused(_))) if !needs_lock => {}
                opened => return opened,
            }
        }
        let mut tries = 0;
        loop {
            let (low, offset) = if is_mariadb {
                begin_on_mariadb(session, wish).await?
            } else {
                (begin_on_mysql(session, wish).await?, None)
            };
            session.run(&format!("SELECT 1 FROM {} LIMIT 0", wish.table)).await?;
            let high = end_with_commits(session, wish).await?;
            let mut window = Window { low, high: high.clone(), defined_through: high };
            if window.low != window.high && wish.is_transactional && (wish.must_be_exact || !wish.has_key) {
                if let Some(offset) = offset {
                    window.low = gtids_at(session, offset).await?.with(wish.retired);
                    window.high = window.low.clone();
                } else if tries < TRIES_FOR_QUIET {
                    tries += 1;
                    continue;
                }
            }
            return Ok(Self { window, lock: None, is_exact: wish.is_transactional });
        }
    }

    /// While another session has the table locked, no change of it is being committed.
    async fn under_lock(session: &mut Session, wish: &Wish<'_>) -> Result<Self> {
        let mut lock = Dictionary::open(wish.source).await?.session;
        lock.run(&format!("LOCK TABLES {} READ", wish.table)).await?;
        session.run(BEGIN).await?;
        session.run(&format!("SELECT 1 FROM {} LIMIT 0", wish.table)).await?;
        let at = end(session, wish).await?;
        let window = Window { low: at.clone(), high: at.clone(), defined_through: at };
        if wish.is_transactional {
            lock.run("UNLOCK TABLES").await?;
        }
        Ok(Self { window, lock: Some(lock), is_exact: true })
    }

    /// Call it once the rows are read.
    pub async fn close(mut self, session: &mut Session, wish: &Wish<'_>) -> Result<Window> {
        if !self.is_exact {
            self.window.high = end_with_commits(session, wish).await?;
            self.window.defined_through = self.window.high.clone();
        }
        session.run("ROLLBACK").await?;
        if let Some(mut lock) = self.lock {
            // A lock that was lost on the way has kept nobody out.
            lock.run("UNLOCK TABLES").await?;
            let _ = lock.connection.disconnect().await;
        }
        Ok(self.window)
    }
}

async fn end(session: &mut Session, wish: &Wish<'_>) -> Result<GtidPosition> {
    Ok(end_of_log(session).await?.with(wish.retired))
}

/// All that may be visible. MySQL counts a transaction as executed only after that.
async fn end_with_commits(session: &mut Session, wish: &Wish<'_>) -> Result<GtidPosition> {
    const OWNED: &str = "SELECT @@global.gtid_owned";
    let owned: String = if session.dialect() == Dialect::Mysql { session.one(OWNED).await? } else { String::new() };
    Ok(end(session, wish).await?.with_owned(&owned).map_err(|_| unexpected_answer(OWNED))?)
}

/// Returns transactions that the view has.
async fn begin_on_mysql(session: &mut Session, wish: &Wish<'_>) -> Result<GtidPosition> {
    for _ in 0..TRIES {
        let executed = end(session, wish).await?;
        if executed.contains_all(wish.after) {
            return Ok(session.run(BEGIN).await.map(|()| executed)?);
        }
        sleep(TRY_AFTER).await;
    }
    Err(not_visible())
}

/// Returns transactions that the view has, and its exact place in the log. The server names that by an offset, and has
/// to scan a file of its log to give the GTIDs for it.
async fn begin_on_mariadb(session: &mut Session, wish: &Wish<'_>) -> Result<(GtidPosition, Option<FileOffset>)> {
    let logged = end(session, wish).await?;
    let status = session.log_status_statement();
    let row: Row = session.one(status).await?;
    let log_end = offset(row.get_opt(0).and_then(|it| it.ok()), row.get_opt(1).and_then(|it| it.ok()), status)?;
    // An XA COMMIT counts in a view's place before its rows are visible.
    let has_prepared = !session.rows::<Row>("XA RECOVER").await?.is_empty();
    for _ in 0..TRIES {
        const PLACE: &str = "SHOW STATUS LIKE 'binlog_snapshot_%'";
        session.run(BEGIN).await?;
        let mut place = {
            let _asking = ASKING.lock().await;
            session.rows::<(String, String)>(PLACE).await?.into_iter().map(|(_, value)| value)
        };
        let view = offset(place.next(), place.next(), PLACE)?;
        if view.position() >= log_end.position() && logged.contains_all(wish.after) {
            return Ok((if has_prepared { wish.after.clone() } else { logged }, Some(view)));
        }
        sleep(TRY_AFTER).await;
    }
    Err(not_visible())
}

fn offset(file: Option<String>, offset: Option<String>, sql: &str) -> Result<FileOffset> {
    let parsed = file.zip(offset).and_then(|(file, offset)| format!("{file}:{offset}").parse().ok());
    Ok(parsed.ok_or_else(|| unexpected_answer(sql))?)
}

async fn gtids_at(session: &mut Session, place: FileOffset) -> Result<GtidPosition> {
    let sql = format!("SELECT BINLOG_GTID_POS({}, {})", literal(&place.file_name()), place.offset);
    let gtids: Option<String> = session.one(&sql).await?;
    Ok(gtids.and_then(|gtids| gtids.parse().ok()).ok_or_else(|| unexpected_answer(&sql))?)
}

fn not_visible() -> Error {
    Error::outage("the source has logged transactions that it does not show yet".into())
}
