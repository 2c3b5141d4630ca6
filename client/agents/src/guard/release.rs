//! Releasing a replica, and when that would do harm. Stopping the applier rolls back every ALTER that it has begun;
//! nothing less does.

use std::time::Duration;

use ddlgate_client::Statement;
use ddlgate_mysql::{Session, code, literal};
use mysql_async::prelude::Queryable;
use tokio::time::timeout;

use super::server::{Applier, Replica, Snapshot};
use crate::error::Result;

/// Without a backlog the applier stops well within this time, and no statement has to be interrupted.
const INTERRUPT_EVERY: Duration = Duration::from_millis(500);
/// What an applier reports after one of its workers was interrupted.
const ERRORS_OF_AN_INTERRUPT: [u16; 3] = [code::QUERY_INTERRUPTED, code::CONNECTION_KILLED, code::PRIOR_COMMIT_FAILED];

const WOULD_CRASH: &str = "the source's restart made the server free the ALTER's copy without ending the ALTER, and \
    MariaDB crashes on any stop in that state, a clean shutdown too; kill -9 the server and start it again";
const WOULD_REPEAT_CHANGES: &str = "a blocked transaction would have to be interrupted, and with binlog_format=STATEMENT \
    it may have changed a non-transactional table, which would then be changed twice; release the replica by hand, and \
    compare those tables";
const MAY_BE_ANOTHERS: &str = "a blocked worker may be another connection's, and is not interrupted until that has caught \
    up; if it waits for the orphan, KILL QUERY it by hand";
const WOULD_DROP_RELAY_LOG: &str = "the IO thread is stopped, so starting the applier would discard the relay log; run \
    START SLAVE IO_THREAD, even if its source is gone";

impl Applier {
    /// Starting it could skip the failed event for good.
    pub fn has_failed_by_itself(&self) -> bool {
        self.error_code != 0 && !ERRORS_OF_AN_INTERRUPT.contains(&self.error_code)
    }

    /// A server that connects by GTID fetches its relay log anew if both threads were stopped. Its source may be gone.
    fn start_drops_relay_log(&self, replica: &Snapshot) -> bool {
        self.receiver_is_stopped && self.received.is_some() && !self.is_drained(&replica.applied)
    }
}

impl Snapshot {
    /// Why the applier may not be stopped and started.
    pub fn objection_to_release(&self) -> Option<&'static str> {
        let Some(applier) = &self.applier else {
            return Some("a worker has its text, but the replica has no such connection; check --connection");
        };
        let workers = &self.threads.workers;
        let needs_interrupt = applier.is_backed_up && workers.iter().any(|worker| worker.lock_wait_ms.is_some());
        if applier.error_code != 0 {
            Some("the applier has an error that the guard did not cause; see SHOW SLAVE STATUS")
        } else if !applier.is_running {
            Some("someone else has stopped the applier")
        } else if applier.has_until {
            Some("the applier was started with UNTIL, which a restart would forget; stop and start it by hand")
        } else if let Some(objection) = self.objection_to_stop() {
            Some(objection)
        } else if needs_interrupt && !self.may_interrupt() {
            Some(WOULD_REPEAT_CHANGES)
        } else {
            self.objection_to_start()
        }
    }

    /// Each copy is one of the applier's temporary tables, until the server frees it.
    pub fn objection_to_stop(&self) -> Option<&'static str> {
        (self.threads.workers.iter().filter(|worker| worker.is_copying).count() > self.temporary_tables)
            .then_some(WOULD_CRASH)
    }

    pub fn objection_to_start(&self) -> Option<&'static str> {
        self.applier.as_ref().is_some_and(|applier| applier.start_drops_relay_log(self)).then_some(WOULD_DROP_RELAY_LOG)
    }

    /// In the other formats, a change to a non-transactional table is logged apart from the rest of its transaction.
    fn may_interrupt(&self) -> bool {
        !(self.logs_statements && self.applier.as_ref().is_some_and(|applier| applier.has_seen_non_transactional))
    }
}

impl Replica {
    /// Stops the applier if it runs, and starts it again. It can be run again after being cut off at any point.
    /// Returns why the start has to wait, if it does.
    pub async fn restart_applier(
        &mut self,
        stopper: Session,
        applier: &Applier,
        orphan: &Statement,
    ) -> Result<Option<&'static str>> {
        // Waiting for its turn may have taken any length of time.
        if let Some(objection) = self.snapshot().await?.objection_to_stop() {
            return Ok(Some(objection));
        }
        let stopped = self.stop_applier(stopper, applier, Some(orphan)).await?;
        if let Some(error) = stopped.applier.as_ref().filter(|now| now.has_failed_by_itself()).map(|now| now.error_code)
        {
            tracing::error!(error, "the applier failed by itself, so it stays stopped; see SHOW SLAVE STATUS");
        } else if let Some(objection) = stopped.objection_to_start() {
            return Ok(Some(objection));
        } else if stopped.applier.is_some() {
            self.start(applier).await?;
            tracing::info!("started the applier again");
        }
        Ok(None)
    }

    /// Sends the stop even to a stopped applier, since one that an earlier guard sent may still be pending, and would
    /// otherwise take effect after our start. Returns the replica as it is afterwards.
    pub async fn stop_applier(
        &mut self,
        mut stopper: Session,
        applier: &Applier,
        orphan: Option<&Statement>,
    ) -> Result<Snapshot> {
        let mut stop =
            stopper.connection.query_drop(format!("STOP SLAVE {} SQL_THREAD", literal(&applier.connection_name)));
        loop {
            match timeout(INTERRUPT_EVERY, &mut stop).await {
                Ok(stopped) => break unless_removed(stopped.map_err(Into::into))?,
                Err(_) => self.interrupt_blocked_workers(orphan).await?,
            }
        }
        self.snapshot().await
    }

    /// With a backlog, a stop waits behind the worker that waits for the orphan's lock. That worker's transaction is
    /// rolled back, and applied again after the start.
    pub async fn interrupt_blocked_workers(&mut self, orphan: Option<&Statement>) -> Result<()> {
        let snapshot = self.snapshot().await?;
        for worker in snapshot.threads.workers.iter().filter(|worker| worker.lock_wait_ms.is_some()) {
            if !snapshot.may_interrupt() {
                tracing::warn!(thread = worker.id, "the stop waits: {WOULD_REPEAT_CHANGES}");
                continue;
            }
            if !snapshot.is_own_waiter(worker, orphan) {
                tracing::warn!(thread = worker.id, "the stop may wait: {MAY_BE_ANOTHERS}");
                continue;
            }
            let at_work =
                snapshot.others.iter().filter(|other| other.is_running && !other.is_drained(&snapshot.applied));
            self.maybe_interrupted.extend(at_work.map(|other| other.connection_name.clone()));
            tracing::info!(thread = worker.id, "interrupting a worker that holds up the stop");
            match self.session.run(&format!("KILL QUERY {}", worker.id)).await {
                Err(error) if error.code() == Some(code::NO_SUCH_THREAD) => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Another connection that writes to the orphan's table is stuck behind it too, and its worker looks like ours.
    pub async fn start_interrupted_connections(&mut self) -> Result<()> {
        if self.maybe_interrupted.is_empty() {
            return Ok(());
        }
        let snapshot = self.snapshot().await?;
        let suspects = std::mem::take(&mut self.maybe_interrupted);
        for other in snapshot.others.iter().filter(|other| suspects.contains(&other.connection_name)) {
            let was_interrupted = ERRORS_OF_AN_INTERRUPT.contains(&other.error_code);
            if was_interrupted && !other.is_running && !other.has_until && !other.start_drops_relay_log(&snapshot) {
                tracing::info!(connection = other.connection_name, "starting a connection that was stuck too");
                self.start(other).await?;
            } else if was_interrupted || (other.is_running && snapshot.threads.has_stuck_worker()) {
                self.maybe_interrupted.insert(other.connection_name.clone());
            }
        }
        Ok(())
    }

    pub async fn start(&mut self, applier: &Applier) -> Result<()> {
        unless_removed(self.session.run(&format!("START SLAVE {} SQL_THREAD", literal(&applier.connection_name))).await)
    }
}

/// A promotion can take the connection away in the middle of a release.
fn unless_removed(result: ddlgate_mysql::Result<()>) -> Result<()> {
    match result {
        Err(error) if matches!(error.code(), Some(code::NOT_A_REPLICA | code::NO_SUCH_CONNECTION)) => Ok(()),
        result => Ok(result?),
    }
}
