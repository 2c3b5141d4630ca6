//! Runs one DDL on a server under the feed's lock.

use std::{pin::pin, time::Duration};

use ddlgate_client::{Client, DdlLock, LockRequest, Statement, proto};
use ddlgate_mysql::{Database, Session, quoted};
use mysql_async::prelude::Queryable;
use tokio::time::{sleep, timeout};

use crate::{Error, error::Result, feed_status};

/// How long the lock is kept for the producer to report the DDL, so that the next grant shows its effect.
const PRODUCER_PATIENCE: Duration = Duration::from_millis(500);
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
    /// How long to wait for the lock. `None`: for ever.
    pub patience: Option<Duration>,
}

impl Options {
    pub fn new(feed: impl Into<String>, server: Database, sql: impl Into<String>) -> Self {
        let (feed, sql, request_id) = (feed.into(), sql.into(), format!("{:032x}", fastrand::u128(..)));
        Self { feed, server, sql, database: None, request_id, holder: String::new(), patience: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    Queued(proto::LockQueued),
    /// The statement goes on, but others may be granted the lock.
    LockLost,
}

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    Ran(proto::LockGranted),
    /// Its request id had run before.
    AlreadyRan,
}

/// Once `stop` is ready, it leaves the queue, or has the server cancel the statement.
pub async fn run(
    client: &Client,
    options: &Options,
    mut tell: impl FnMut(Progress),
    stop: impl Future<Output = ()>,
) -> std::result::Result<Outcome, Error> {
    let mut stop = pin!(stop);
    // The connection is not kept, since the wait may outlast the server's patience with an idle one.
    let (_, statement) = open(options).await?;
    let mut request = LockRequest::new(statement);
    (request.request_id, request.holder) = (options.request_id.clone(), options.holder.clone());
    let not_run = |why| Error::NotRun(format!("{why}; the statement did not run"));
    let granted = tokio::select! {
        granted = client.lock_ddl(&options.feed, &request, |queued| tell(Progress::Queued(queued.clone()))) => granted?,
        () = sleep(options.patience.unwrap_or(Duration::MAX)) => return Err(not_run("the lock was not granted in time")),
        () = &mut stop => return Err(not_run("interrupted while waiting for the lock")),
    };
    let Some(mut lock) = granted else { return Ok(Outcome::AlreadyRan) };
    let in_doubt = |cause: String| Error::InDoubt { request_id: options.request_id.clone(), cause };
    let grant = lock.grant().clone();
    if grant.in_doubt {
        return Err(in_doubt("an earlier attempt was granted the lock, and never said what came of it".into()));
    }

    let mut session = match open(options).await {
        Ok((session, _)) => session,
        Err(error) => return lock.finish(false).await.map_err(Error::from).and(Err(error)),
    };
    match execute(&mut session, options, &mut lock, tell, stop).await {
        Ok(()) => {
            let _ = timeout(PRODUCER_PATIENCE, until_reported(client, &options.feed, &mut session)).await;
            let unrecorded = |error| Error::Unrecorded { request_id: options.request_id.clone(), error };
            lock.finish(true).await.map_err(unrecorded).map(|()| Outcome::Ran(grant))
        }
        // A proxy that has lost the server in the statement can answer the next one from another.
        Err(mysql_async::Error::Server(refusal))
            if !ddlgate_mysql::code::is_from_a_proxy(refusal.code) && session.run("DO 0").await.is_ok() =>
        {
            lock.finish(false).await?;
            Err(Error::NotRun(format!(
                "the server refused the statement with error {}: {}",
                refusal.code,
                ddlgate_sql::mask_passwords(&refusal.message)
            )))
        }
        Err(error) => Err(in_doubt(format!("the connection to {} broke ({error})", options.server))),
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
    statement.sql_mode = sql_mode;
    Ok((session, statement))
}

/// Hanging up would release the lock while the server goes on, so a stop waits for the statement's end.
async fn execute(
    session: &mut Session,
    options: &Options,
    lock: &mut DdlLock,
    mut tell: impl FnMut(Progress),
    stop: impl Future<Output = ()>,
) -> mysql_async::Result<()> {
    let kill = format!("KILL QUERY {}", session.connection.id());
    let cancel = async {
        stop.await;
        loop {
            if let Ok((mut other, ..)) = options.server.connect_to_any().await {
                let _ = other.run(&kill).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    };
    let watch = async {
        lock.lost().await;
        tell(Progress::LockLost);
        std::future::pending().await
    };
    tokio::select! {
        result = session.connection.query_drop(&options.sql) => result,
        never = cancel => never,
        never = watch => never,
    }
}

async fn until_reported(client: &Client, feed: &str, session: &mut Session) -> Result<()> {
    let mut status = client.status(feed).await?;
    let position = feed_status::end_of_log(session, &status).await?.position();
    while status.stable_watermark < position && feed_status::positions(&status).next().is_some() {
        sleep(PRODUCER_POLL).await;
        status = client.status(feed).await?;
    }
    Ok(())
}
