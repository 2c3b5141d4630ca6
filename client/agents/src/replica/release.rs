//! Releasing a replica. Stopping the applier rolls back every ALTER that it has begun; nothing less does.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use tokio::time::timeout;

use super::server::{Applier, Replica};
use crate::{
    Database, Error,
    database::Session,
    error::{Result, code},
};

/// Without a backlog the applier stops well within this time, and no statement has to be interrupted.
const INTERRUPT_EVERY: Duration = Duration::from_millis(500);

impl Applier {
    /// An error that interrupting a worker does not cause. Starting such an applier can skip a failed event for good.
    pub fn foreign_error(&self) -> Option<u16> {
        let ours = [0, code::QUERY_INTERRUPTED, code::CONNECTION_KILLED, code::PRIOR_COMMIT_FAILED];
        Some(self.error_code).filter(|code| !ours.contains(code))
    }
}

impl Replica {
    /// Stops the applier if it runs, and starts it again. It can be run again after being cut off at any point.
    pub async fn restart_applier(&mut self, database: &Database, applier: &Applier) -> Result<()> {
        // A stop that an earlier guard sent may still be pending, and would otherwise take effect after our start.
        let mut stopper = database.connect().await?;
        choose_connection(&mut stopper, applier).await?;
        let mut stop = stopper.0.query_drop("STOP SLAVE SQL_THREAD");
        loop {
            match timeout(INTERRUPT_EVERY, &mut stop).await {
                Ok(stopped) => break stopped?,
                Err(_) => self.interrupt_blocked_workers().await?,
            }
        }

        if let Some(error) = self.applier().await?.and_then(|stopped| stopped.foreign_error()) {
            tracing::error!(error, "the applier failed by itself, so it stays stopped; see SHOW SLAVE STATUS");
            return Ok(());
        }
        choose_connection(&mut self.session, applier).await?;
        self.session.run("START SLAVE SQL_THREAD", ()).await?;
        tracing::info!("started the applier again");
        Ok(())
    }

    /// With a backlog, a stop waits behind the worker that waits for the orphan's lock. That worker's transaction is
    /// rolled back, and applied again after the start.
    pub async fn interrupt_blocked_workers(&mut self) -> Result<()> {
        for worker in self.threads().await?.workers.iter().filter(|worker| worker.lock_wait_ms.is_some()) {
            tracing::info!(thread = worker.id, "interrupting a worker that holds up the stop");
            match self.session.run(&format!("KILL QUERY {}", worker.id), ()).await {
                Err(Error::Database { code: code::NO_SUCH_THREAD, .. }) => {}
                result => result?,
            }
        }
        Ok(())
    }
}

async fn choose_connection(session: &mut Session, applier: &Applier) -> Result<()> {
    session.run("SET SESSION default_master_connection = ?", (&applier.connection_name,)).await
}
