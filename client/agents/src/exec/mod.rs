//! Runs one DDL on a primary under the feed's lock, once it has passed the check.

mod blocking;
mod checking;
mod follow;
mod replica;

use std::{
    cell::RefCell,
    pin::pin,
    time::{Duration, SystemTime},
};

use ddlgate_change::{claims_of, for_parser};
use ddlgate_client::{Client, DdlLock, LockRequest, Statement, proto};
use ddlgate_mysql::{Database, Session, code, quoted};
use futures_util::FutureExt;
use mysql_async::prelude::Queryable;
use tokio::time::{Instant, sleep, timeout};

use self::{blocking::Watcher, follow::Sought};
use crate::{Error, error::Result, feed_status, source_defaults, verify::AllowedHosts};

/// How long the lock is kept for the producer to report the DDL, so that the next grant shows its effect.
const PRODUCER_PATIENCE: Duration = Duration::from_millis(500);
/// How long the check waits for the feed to have all that the server has run.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(5);
/// Every server takes a `lock_wait_timeout` of so many seconds.
const LOCK_WAIT_SECONDS: std::ops::RangeInclusive<u64> = 1..=31_536_000;
const PRODUCER_POLL: Duration = Duration::from_millis(10);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub server: Database,
    pub sql: String,
    /// For unqualified names. `None`: the one in the server's URL.
    pub database: Option<String>,
    /// The same for every retry of this statement, and for no other.
    pub request_id: String,
    /// Who asks, for those who wait.
    pub holder: String,
    /// How long to wait for the feed's lock, and for each of the server's. The statement is also cancelled once another
    /// connection has waited so long behind it. `None`: for ever.
    pub patience: Option<Duration>,
    /// Run the statement although the server is a replica, or the check objects.
    pub force: bool,
    /// If set, the check also compares the statement's tables on each replica.
    pub replicas: Option<AllowedHosts>,
    /// How long to follow the DDL until every tier has it. `None`: not at all.
    pub wait: Option<Duration>,
}

impl Options {
    pub fn new(feed: impl Into<String>, server: Database, sql: impl Into<String>) -> Self {
        let (feed, sql, request_id) = (feed.into(), sql.into(), format!("{:032x}", fastrand::u128(..)));
        let (database, holder, patience, force, replicas, wait) = Default::default();
        Self { feed, server, sql, database, request_id, holder, patience, force, replicas, wait }
    }
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    Queued(proto::LockQueued),
    /// The statement goes on, but others may be granted the lock.
    LockLost,
    /// It goes on in spite of this.
    Warning(String),
    /// The statement waits for this lock of the server's. The phrase names the holder.
    Blocked(String),
    /// The statement has run, and a tier or the producer takes its time. The cause is in whole sentences.
    Awaited {
        what: String,
        cause: String,
    },
    /// A tier has the statement.
    Reached {
        tier: String,
    },
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    Ran(proto::LockGranted),
    /// Its request id had run before.
    AlreadyRan,
}

/// Once `stop` is ready, it leaves the queue, has the server cancel the statement, or stops following it.
pub async fn run(
    client: &Client,
    options: &Options,
    mut tell: impl FnMut(Progress),
    stop: impl Future<Output = ()>,
) -> std::result::Result<Outcome, Error> {
    let stop = stop.shared();
    let feed = client.status(&options.feed).await?;
    let (outcome, sought) = run_locked(client, options, &feed, &mut tell, stop.clone()).await?;
    let Some(patience) = options.wait else { return Ok(outcome) };
    let mut lacking = feed.tiers.into_iter().map(|tier| tier.tier).collect();
    let why = tokio::select! {
        ended = follow::until_everywhere(client, &options.feed, &sought, &mut lacking, &mut tell) => match ended {
            Ok(()) => return Ok(outcome),
            Err(error) => format!("it cannot be followed ({error})"),
        },
        () = sleep(patience) => "the time to wait for the tiers is over".into(),
        () = stop => "the wait for the tiers was interrupted".into(),
    };
    let lacking = lacking.join(", ");
    Err(Error::Unfinished(format!(
        "the statement ran, so do not run it again, but {why}. These tiers lack it: {lacking}"
    )))
}

async fn run_locked(
    client: &Client,
    options: &Options,
    feed: &proto::GetStatusResponse,
    tell: &mut impl FnMut(Progress),
    stop: impl Future<Output = ()>,
) -> Result<(Outcome, Sought)> {
    let mut stop = pin!(stop);
    // The connection is not kept, since the wait may outlast the server's patience with an idle one.
    let (mut session, statement) = open(options).await?;
    if let Some(sign) = replica::sign(&mut session, feed).await? {
        let problem = format!("{} is a replica, since {sign}", options.server);
        if !options.force {
            return Err(Error::NotRun(format!(
                "{problem}. The statement did not run; give the primary as --server, or --force"
            )));
        }
        tell(Progress::Warning(problem));
    }
    let mut sought =
        Sought { after: feed.stable_watermark, through: end_of_log(&mut session, feed).await, summary: None };
    drop(session);

    let mut request = LockRequest::new(statement);
    (request.request_id, request.holder) = (options.request_id.clone(), options.holder.clone());
    let not_run = |why| Error::NotRun(format!("{why}; the statement did not run"));
    let granted = tokio::select! {
        granted = client.lock_ddl(&options.feed, &request, |queued| tell(Progress::Queued(queued.clone()))) => granted?,
        () = sleep(options.patience.unwrap_or(Duration::MAX)) => return Err(not_run("the lock was not granted in time")),
        () = &mut stop => return Err(not_run("interrupted while waiting for the lock")),
    };
    let Some(mut lock) = granted else { return Ok((Outcome::AlreadyRan, sought)) };
    let in_doubt = |cause: String| Error::InDoubt { request_id: options.request_id.clone(), cause };
    let grant = lock.grant().clone();
    if grant.in_doubt {
        return Err(in_doubt("an earlier attempt was granted the lock, and never said what came of it".into()));
    }

    // Only now does the catalog have the statements that were ahead in the queue.
    let prepare = async {
        let (mut session, statement) = open(options).await?;
        let (stable, is_current) = until_reported(client, &options.feed, &mut session, CATCH_UP_PATIENCE).await?;
        let checked = checking::ensure_harmless(client, options, statement.clone(), is_current, tell).await?;
        (sought.after, sought.summary) = (stable, checked.and_then(|checked| checked.summary));
        Ok((session, statement))
    };
    let prepared = tokio::select! {
        prepared = prepare => prepared,
        () = &mut stop => Err(not_run("interrupted during the check")),
    };
    let (mut session, statement) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return lock.finish(false).await.map_err(Error::from).and(Err(error)),
    };
    match execute(&mut session, options, &statement, &mut lock, tell, stop).await {
        (Ok(()), _) => {
            sought.through = end_of_log(&mut session, feed).await;
            let reported = until_reported(client, &options.feed, &mut session, PRODUCER_PATIENCE);
            let _ = timeout(PRODUCER_PATIENCE, reported).await;
            let unrecorded = |error| Error::Unrecorded { request_id: options.request_id.clone(), error };
            lock.finish(true).await.map_err(unrecorded).map(|()| (Outcome::Ran(grant), sought))
        }
        // A proxy that has lost the server in the statement can answer the next one from another.
        (Err(mysql_async::Error::Server(refusal)), cause)
            if !code::is_from_a_proxy(refusal.code) && session.run("DO 0").await.is_ok() =>
        {
            lock.finish(false).await?;
            let (number, message) = (refusal.code, ddlgate_sql::mask_passwords(&refusal.message));
            let refused = format!("the server refused the statement with error {number}: {message}");
            Err(Error::NotRun(cause.map_or(refused.clone(), |cause| format!("{cause}. It did not run, and {refused}"))))
        }
        (Err(error), _) => Err(in_doubt(format!("the connection to {} broke ({error})", options.server))),
    }
}

/// A session with the server's own settings, as any other client would get.
async fn open(options: &Options) -> Result<(Session, Statement)> {
    let (mut session, ..) = options.server.connect_to_any().await?;
    if let Some(database) = &options.database {
        session.run(&format!("USE {}", quoted(database))).await?;
    }
    session.run("SET SESSION sql_mode = DEFAULT").await?;
    let (database, sql_mode): (Option<String>, String) = session.one("SELECT DATABASE(), @@sql_mode").await?;
    let mut statement = Statement::new(&options.sql).in_database(database.unwrap_or_default());
    let proto::AgentServer { version, mut variables, .. } = source_defaults::read(&mut session).await?;
    variables.remove("sql_mode");
    variables.insert("version".into(), version);
    (statement.sql_mode, statement.variables, statement.execute_time) = (sql_mode, variables, Some(SystemTime::now()));
    if let Some(patience) = options.patience {
        let seconds = patience.as_secs().clamp(*LOCK_WAIT_SECONDS.start(), *LOCK_WAIT_SECONDS.end());
        session.set("lock_wait_timeout", seconds).await?;
    }
    Ok((session, statement))
}

/// Hanging up would release the lock while the server goes on, so a stop waits for the statement's end. If the patience
/// has ended the statement, it also says how.
async fn execute(
    session: &mut Session,
    options: &Options,
    statement: &Statement,
    lock: &mut DdlLock,
    tell: &mut impl FnMut(Progress),
    stop: impl Future<Output = ()>,
) -> (mysql_async::Result<()>, Option<String>) {
    let (thread, tell) = (session.connection.id().into(), RefCell::new(tell));
    let claims = claims_of(&statement.sql, &statement.session(for_parser(session.dialect()))).unwrap_or_default();
    let tables = claims.changes.into_iter().chain(claims.reads).map(|object| object.name).collect();
    let mut watcher = Watcher { server: &options.server, thread, tables, patience: options.patience, holder: None };
    let mut waiter = None;
    let cancel = async {
        tokio::select! {
            () = stop => {}
            named = watcher.until_too_long(|lock| tell.borrow_mut()(Progress::Blocked(lock.into()))) => waiter = Some(named),
        }
        loop {
            if let Ok((mut other, ..)) = options.server.connect_to_any().await {
                let _ = other.run(&format!("KILL QUERY {thread}")).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    };
    let watch = async {
        lock.lost().await;
        tell.borrow_mut()(Progress::LockLost);
        std::future::pending().await
    };
    let result = tokio::select! {
        result = session.connection.query_drop(&options.sql) => result,
        never = cancel => never,
        never = watch => never,
    };
    let has_timed_out = matches!(&result, Err(mysql_async::Error::Server(it)) if it.code == code::LOCK_WAIT_TIMEOUT);
    let waited = watcher.holder.filter(|_| has_timed_out || waiter.is_some());
    let waited = waited.map(|lock| format!("the statement waited for {lock}"));
    let blocked = waiter.map(|waiter| format!("{waiter} waited behind the statement for as long as --timeout allows"));
    (result, [waited, blocked].into_iter().flatten().reduce(|one, other| format!("{one}, and {other}")))
}

/// `None` for a server whose log the feed does not count in, as with TiDB, or that does not show it to this user.
async fn end_of_log(session: &mut Session, feed: &proto::GetStatusResponse) -> Option<u64> {
    let is_counted = feed_status::positions(feed).next().is_some();
    Some(feed_status::end_of_log(session, feed).await.ok().filter(|_| is_counted)?.position())
}

/// Waits for the feed to have all that the server has run. Returns the stable watermark, and whether that has got
/// there, if the server tells.
async fn until_reported(
    client: &Client,
    feed: &str,
    session: &mut Session,
    patience: Duration,
) -> Result<(u64, Option<bool>)> {
    let (began, mut status) = (Instant::now(), client.status(feed).await?);
    let end = end_of_log(session, &status).await;
    while Some(status.stable_watermark) < end && began.elapsed() < patience {
        sleep(PRODUCER_POLL).await;
        status = client.status(feed).await?;
    }
    Ok((status.stable_watermark, end.map(|end| status.stable_watermark >= end)))
}
