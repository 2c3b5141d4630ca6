//! Locks for DDL that has not run yet.

use std::time::Duration;

use ddlgate_proto::v1::{self as proto, lock_ddl_response::Kind};
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tonic::Streaming;

use crate::{Client, Error, Result, Statement, Table, connection::call};

/// With the 15 s that keepalive may take to notice a broken stream, it stays below the 25 s for which the coordinator
/// keeps the lock. So a holder has given up before anyone else is granted it.
const RESUME_WITHIN: Duration = Duration::from_secs(6);

/// What [`Client::lock_ddl`] asks for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LockRequest {
    /// The statement that the caller wants to run.
    pub statement: Statement,
    /// Tables that it changes and that its text may not name.
    pub also_changes: Vec<Table>,
    /// The same for every retry of this statement, and for no other. Empty: a retry is a new request.
    pub request_id: String,
    /// Who asks, for those who wait.
    pub holder: String,
}

impl LockRequest {
    /// A request with no id and no holder's name.
    pub fn new(statement: Statement) -> Self {
        Self { statement, also_changes: Vec::new(), request_id: String::new(), holder: String::new() }
    }
}

/// A lock that is held. Dropping it releases it, and leaves its request in doubt.
#[derive(Debug)]
pub struct DdlLock {
    client: Client,
    finish: proto::FinishDdlRequest,
    grant: proto::LockGranted,
    /// Whether its stream is whole. It is closed once the lock is lost.
    is_attached: watch::Receiver<bool>,
    /// The task that owns the stream, and ends with this.
    _holder: JoinSet<()>,
}

impl Client {
    /// Waits until no earlier request conflicts with this one. `None` if its request id has run already.
    ///
    /// `on_wait` hears who is ahead, and again as that changes. If the coordinator restarts, the request queues again.
    pub async fn lock_ddl(
        &self,
        feed: &str,
        request: &LockRequest,
        mut on_wait: impl FnMut(&proto::LockQueued),
    ) -> Result<Option<DdlLock>> {
        let LockRequest { statement, also_changes, request_id, holder } = request;
        let (feed, attempt) = (feed.to_owned(), fastrand::u64(1..));
        let request = proto::LockDdlRequest {
            feed: feed.clone(),
            statement: Some(statement.to_wire()),
            also_changes: also_changes.iter().map(Table::to_wire).collect(),
            request_id: request_id.clone(),
            holder: holder.clone(),
            attempt,
            resume: false,
        };
        loop {
            let mut stream = call!(self.connection, lock.lock_ddl, request.clone()).await?;
            loop {
                match stream.message().await.map(|news| news.map(|news| news.kind)) {
                    Ok(Some(Some(Kind::Queued(queued)))) => on_wait(&queued),
                    Ok(Some(Some(Kind::Granted(grant)))) => {
                        let request_id = request.request_id.clone();
                        let finish = proto::FinishDdlRequest { feed, request_id, attempt, ran: false };
                        let ((attached, is_attached), mut _holder) = (watch::channel(true), JoinSet::new());
                        _holder.spawn(self.clone().hold(request, stream, attached));
                        return Ok(Some(DdlLock { client: self.clone(), finish, grant, is_attached, _holder }));
                    }
                    Ok(Some(Some(Kind::Done(_)))) => return Ok(None),
                    Ok(Some(_)) => {}
                    Ok(None) => return Err(Error::Unexpected("the stream ended without a grant".into())),
                    Err(status) => break self.connection.pause_after_broken_stream(&status).await?,
                }
            }
        }
    }

    /// Ends when the lock is lost.
    async fn hold(
        self,
        request: proto::LockDdlRequest,
        mut stream: Streaming<proto::LockDdlResponse>,
        attached: watch::Sender<bool>,
    ) {
        let request = proto::LockDdlRequest { resume: true, ..request };
        let connection = self.with_patience(RESUME_WITHIN).connection;
        loop {
            while let Ok(Some(_)) = stream.message().await {}
            attached.send_replace(false);
            let resume = async {
                loop {
                    let mut stream = call!(connection, lock.lock_ddl, request.clone()).await.ok()?;
                    match stream.message().await {
                        Ok(news) => return matches!(news?.kind?, Kind::Granted(_)).then_some(stream),
                        Err(status) => connection.pause_after_broken_stream(&status).await.ok()?,
                    }
                }
            };
            connection.try_another_endpoint();
            let Ok(Some(resumed)) = timeout(RESUME_WITHIN, resume).await else { return };
            stream = resumed;
            attached.send_replace(true);
        }
    }

    /// The locks that are held or awaited, oldest first.
    pub async fn locks(&self, feed: &str) -> Result<Vec<proto::Lock>> {
        Ok(call!(self.connection, lock.list_locks, proto::ListLocksRequest { feed: feed.into() }).await?.locks)
    }
}

impl DdlLock {
    /// What the statement's names stood for at the grant, and whether an earlier attempt may have run it.
    pub fn grant(&self) -> &proto::LockGranted {
        &self.grant
    }

    /// Ends if the stream has broken and the lock could not be resumed. Someone else may hold it from then on.
    pub async fn lost(&mut self) {
        while self.is_attached.changed().await.is_ok() {}
    }

    /// Records that the statement ran, or that it certainly did not, and then releases the lock.
    pub async fn finish(mut self, ran: bool) -> Result<()> {
        // Only a whole stream can release the lock before the coordinator gives up on it.
        let _ = self.is_attached.wait_for(|is_attached| *is_attached).await;
        if !self.finish.request_id.is_empty() {
            call!(self.client.connection, lock.finish_ddl, proto::FinishDdlRequest { ran, ..self.finish }).await?;
        }
        Ok(())
    }
}
