//! Tells the coordinator how the replica's threads are doing. It has a connection of its own, and changes nothing.
//!
//! The server's own messages are left out, since they quote statements and rows.

use std::{convert::Infallible, time::Duration};

use ddlgate_client::{Condition, ConditionKind as Kind};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{
    Session,
    replication::{status_field, status_statement},
};
use mysql_async::Row;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{IDLE_ROUND, Options, connections, locks::LockWaits};
use crate::{
    Error,
    conditions::{PATIENCE, unreachable},
    error::Result,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// The threads of an applier that has stood still for so long are looked at.
const STALLED_AFTER: Duration = Duration::from_secs(1);
const BUSY_AFTER: Duration = Duration::from_secs(5);
/// A receiver tries again only once a minute, unless it is told otherwise.
const RECONNECTS_WITHIN: Duration = Duration::from_secs(150);

const OF_THREADS: [Kind; 6] = [
    Kind::ReceiverStopped,
    Kind::ReceiverConnecting,
    Kind::ApplierStopped,
    Kind::LockWait,
    Kind::ApplierBusy,
    Kind::Delay,
];

/// Looks out for as long as the work lasts.
pub(super) async fn beside<T>(options: &Options, releasing: &Mutex<()>, work: impl Future<Output = T>) -> T {
    let ended = tokio::select! {
        ended = work => ended,
        never = keep_looking(options, releasing) => match never {},
    };
    forget_threads(options);
    ended
}

/// The delay is a setting, which outlasts an outage.
fn forget_threads(options: &Options) {
    let kinds: Vec<Kind> = OF_THREADS.into_iter().filter(|kind| *kind != Kind::Delay).collect();
    options.conditions.replace(&kinds, []);
}

async fn keep_looking(options: &Options, releasing: &Mutex<()>) -> Infallible {
    loop {
        // The guard's own work comes first, where its user may have only few connections.
        sleep(LOOK_EVERY).await;
        let Err(error) = look_on(options, releasing).await;
        forget_threads(options);
        match error {
            Error::Server(ServerError::Disconnected(cause)) => {
                options.conditions.set(unreachable(Kind::ReplicaUnreachable, &options.replica, &cause));
            }
            other => tracing::debug!(error = %other, "cannot look at the replica's threads"),
        }
    }
}

async fn look_on(options: &Options, releasing: &Mutex<()>) -> Result<Infallible> {
    let (mut session, ..) = options.replica.connect_to_any().await?;
    let mut stall = None;
    loop {
        let rows: Vec<Row> = session.rows_within(ANSWERS_WITHIN, status_statement(&session)).await?;
        options.conditions.clear(Kind::ReplicaUnreachable, "");
        // An applier that the guard has stopped for a moment is no news.
        let mut is_well = false;
        if releasing.try_lock().is_ok() {
            let mut all: Vec<Replication> = rows.iter().map(Replication::of).collect();
            let own = connections::take_own(&mut all, |one| &one.name, options.connection.as_deref())?;
            let mut conditions = Vec::new();
            if let Some(own) = own {
                conditions.extend([own.of_receiver(), own.of_applier(), own.of_delay()].into_iter().flatten());
                conditions.extend(own.of_stall(&mut session, &mut stall).await?);
            }
            is_well = stall.is_none() && conditions.iter().all(|one| one.kind == Kind::Delay);
            options.conditions.replace(&OF_THREADS, conditions);
        }
        options.pace.rest(LOOK_EVERY, if is_well { IDLE_ROUND } else { LOOK_EVERY }).await;
    }
}

/// A row of SHOW REPLICA STATUS.
struct Replication {
    name: String,
    receiver: String,
    receiver_error: u32,
    applier_runs: bool,
    applier_error: u32,
    has_until: bool,
    delay: Duration,
    is_waiting_out_delay: bool,
    is_behind: bool,
    received: String,
    applied: String,
}

/// An applier that has work, and has not moved.
struct Stall {
    at: String,
    since: Instant,
    waits: LockWaits,
}

impl Replication {
    fn of(row: &Row) -> Self {
        let text = |name: &str| status_field(row, name);
        let number = |name: &str| text(name).parse::<u32>().unwrap_or_default();
        let state = text("Slave_SQL_Running_State");
        Self {
            name: text("Connection_name"),
            receiver: text("Slave_IO_Running"),
            receiver_error: number("Last_IO_Errno"),
            applier_runs: text("Slave_SQL_Running") != "No",
            applier_error: number("Last_SQL_Errno"),
            has_until: !matches!(text("Until_Condition").as_str(), "" | "None"),
            delay: Duration::from_secs(number("SQL_Delay").into()),
            is_waiting_out_delay: state.contains("_DELAY"),
            is_behind: number("Seconds_Behind_Master") > 0,
            received: format!("{}:{}", text("Master_Log_File"), text("Read_Master_Log_Pos")),
            applied: format!("{}:{}", text("Relay_Master_Log_File"), text("Exec_Master_Log_Pos")),
        }
    }

    fn of_receiver(&self) -> Option<Condition> {
        let (code, error) = (self.receiver_error, error_named(self.receiver_error));
        let condition = match (self.receiver.as_str(), code) {
            ("No", 0) => Condition::new(
                Kind::ReceiverStopped,
                "The replica's receiver (its IO thread) is stopped, without an error.",
                "Unless that is meant, run START REPLICA on it.",
            )
            .needing_person_after(PATIENCE),
            ("No", _) => Condition::new(
                Kind::ReceiverStopped,
                format!("The replica's receiver (its IO thread) has stopped with {error}."),
                "Last_IO_Error in SHOW REPLICA STATUS has the message. Mend the cause, and run START REPLICA.",
            )
            .needing_person(),
            // One that has just been started connects for a moment too.
            ("Connecting", 1..) => Condition::new(
                Kind::ReceiverConnecting,
                format!("The replica's receiver (its IO thread) has lost its source, and tries again after {error}."),
                "Check that its source runs. Last_IO_Error in SHOW REPLICA STATUS has the message.",
            )
            .needing_person_after(RECONNECTS_WITHIN),
            _ => return None,
        };
        Some(condition.with_error(code))
    }

    fn of_applier(&self) -> Option<Condition> {
        let stopped = |how: &str, cure: &str| {
            Condition::new(Kind::ApplierStopped, format!("The replica's applier (its SQL thread) {how}."), cure)
        };
        (!self.applier_runs).then(|| match self.applier_error {
            0 => {
                let how = if self.has_until { "is stopped, and has an UNTIL" } else { "is stopped, without an error" };
                stopped(how, "Unless that is meant, run START REPLICA on it.").needing_person_after(PATIENCE)
            }
            code => {
                let cure = match code {
                    OUT_OF_ORDER => {
                        "Do not start it before the tiers below have the event that it names: they would never get it."
                    }
                    _ => "Mend the cause, and run START REPLICA.",
                };
                let cure = format!("Last_SQL_Error in SHOW REPLICA STATUS has the message. {cure}");
                stopped(&format!("has stopped with {}", error_named(code)), &cure).with_error(code).needing_person()
            }
        })
    }

    fn of_delay(&self) -> Option<Condition> {
        let cause = format!("The replica is set to apply with a delay of {} s.", self.delay.as_secs());
        let mut condition = Condition::new(Kind::Delay, cause, "");
        condition.delay = Some(self.delay);
        (!self.delay.is_zero()).then_some(condition)
    }

    /// Listing threads costs a busy server something, so that waits until the applier stands still.
    async fn of_stall(&self, session: &mut Session, stall: &mut Option<Stall>) -> Result<Option<Condition>> {
        let has_work = self.applier_runs && self.applied != self.received;
        stall.take_if(|stall| !has_work || stall.at != self.applied);
        if !has_work {
            return Ok(None);
        }
        let new = || Stall { at: self.applied.clone(), since: Instant::now(), waits: LockWaits::default() };
        let Stall { since, waits, .. } = stall.get_or_insert_with(new);
        if since.elapsed() < STALLED_AFTER {
            return Ok(None);
        }
        if let Some(wait) = waits.look(session).await? {
            return Ok(Some(wait));
        }
        let is_busy = self.is_behind && !self.is_waiting_out_delay && since.elapsed() >= BUSY_AFTER + self.delay;
        Ok(is_busy.then(|| {
            let cure = match waits.sees_the_applier {
                true => "It waits for no lock, so this is most likely a long DDL or a large transaction.",
                false => {
                    "It may wait for a lock. With GRANT PROCESS ON *.*, the guard would see that, and who holds it."
                }
            };
            let cause = format!("The replica's applier is still on the transaction after {}.", self.applied);
            Condition::new(Kind::ApplierBusy, cause, cure)
        }))
    }
}

const OUT_OF_ORDER: u32 = 1950;

fn error_named(code: u32) -> String {
    let meaning = match code {
        1007 | 1050 => "what it is to create exists",
        1008 | 1049 | 1051 | 1146 => "a table or database is missing",
        1032 => "a row is missing",
        1045 => "the source refuses its login",
        1054 | 1091 => "a column or key is missing",
        1060 | 1061 => "a column or key exists already",
        1062 => "a duplicate key",
        1205 => "a lock wait timed out",
        1236 | 13114 => "the source cannot send the log that it asks for",
        1451 | 1452 => "a foreign key fails",
        1677 | 13146 => "a column's type differs from the source's",
        OUT_OF_ORDER => "a GTID is out of order",
        2003 | 2013 => "no answer from the source",
        _ => return format!("error {code}"),
    };
    format!("error {code} ({meaning})")
}
