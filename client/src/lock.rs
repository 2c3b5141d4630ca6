//! Locks for DDL that has not run yet.

use ddlgate_proto::v1::{self as proto, lock_ddl_response::Kind};
use tonic::Streaming;

use crate::{Client, Error, Result, Statement, Table, connection::call};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LockRequest {
    pub statement: Statement,
    /// Tables that it changes and that its text may not name.
    pub also_changes: Vec<Table>,
    /// The same for every retry of this statement, and for no other. Empty: a retry is a new request.
    pub request_id: String,
    /// Who asks, for those who wait.
    pub holder: String,
}

impl LockRequest {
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
    stream: Streaming<proto::LockDdlResponse>,
}

impl Client {
    /// Waits until no earlier request conflicts with this one. `None` if its request id has run already.
    ///
    /// `on_wait` hears who is ahead whenever that changes. If the coordinator restarts, the request queues again.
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
        };
        loop {
            let mut stream = call!(self.connection, lock.lock_ddl, request.clone()).await?;
            loop {
                match stream.message().await.map(|news| news.map(|news| news.kind)) {
                    Ok(Some(Some(Kind::Queued(queued)))) => on_wait(&queued),
                    Ok(Some(Some(Kind::Granted(grant)))) => {
                        let finish =
                            proto::FinishDdlRequest { feed, request_id: request.request_id, attempt, ran: false };
                        return Ok(Some(DdlLock { client: self.clone(), finish, grant, stream }));
                    }
                    Ok(Some(Some(Kind::Done(_)))) => return Ok(None),
                    Ok(Some(_)) => {}
                    Ok(None) => return Err(Error::Unexpected("the stream ended without a grant".into())),
                    Err(status) => break self.connection.pause_after_broken_stream(&status).await?,
                }
            }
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

    /// Ends when the connection to the coordinator does. Someone else may hold the lock from then on.
    pub async fn lost(&mut self) {
        while let Ok(Some(_)) = self.stream.message().await {}
    }

    /// Records that the statement ran, or that it certainly did not, and then releases the lock.
    pub async fn finish(self, ran: bool) -> Result<()> {
        if !self.finish.request_id.is_empty() {
            call!(self.client.connection, lock.finish_ddl, proto::FinishDdlRequest { ran, ..self.finish }).await?;
        }
        Ok(())
    }
}
