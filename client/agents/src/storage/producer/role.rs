//! One process's share in the role of a changefeed's producer, which the processes of all its tiers take from each other.

use std::time::{Duration, Instant, UNIX_EPOCH};

use ddlgate_change::Table;
use ddlgate_client::{Client, Producer, Reason, Statement};
use ddlgate_ticdc::commit_ts::COUNTER_BITS;

use crate::storage::error::{Result, WorkError};

/// This is well within the minute after which the coordinator counts a producer as silent.
const IDLE_JOIN_EVERY: Duration = Duration::from_secs(15);

/// A DDL to register, with the table that TiCDC names beside it, if its text does not.
pub(crate) type Report = (Statement, Option<Table>);

#[derive(Default)]
pub(crate) struct Role {
    /// When it last tried to join for no other reason than to be heard.
    last_idle_join: Option<Instant>,
    producer: Option<Producer>,
}

impl Role {
    /// Joins unless a producer was [kept](Self::keep). A join takes back a DDL that was half registered.
    pub async fn take(&mut self, client: &Client, feed: &str) -> ddlgate_client::Result<Producer> {
        match self.producer.take() {
            Some(producer) => Ok(producer),
            None => join(client, feed).await,
        }
    }

    /// For a producer whose calls have all succeeded.
    pub fn keep(&mut self, producer: Producer) {
        self.producer = Some(producer);
    }

    /// Shows the coordinator that the feed has a live producer, also while the checkpoint stands still. Call it often.
    ///
    /// A process that is not the producer joins now and then, since the one that was may have ended.
    pub async fn heartbeat(&mut self, client: &Client, feed: &str) -> Result<()> {
        let sent = match self.producer.take() {
            Some(mut producer) => producer.heartbeat().await.map(|()| producer),
            None if self.last_idle_join.is_some_and(|at| at.elapsed() < IDLE_JOIN_EVERY) => return Ok(()),
            None => {
                self.last_idle_join = Some(Instant::now());
                let join = async {
                    let mut producer = join(client, feed).await?;
                    producer.advance_watermark(producer.watermark(), "").await.map(|_| producer)
                };
                join.await
            }
        };
        match sent {
            Ok(producer) => self.producer = Some(producer),
            Err(error) if may_pass(&error) => self.last_idle_join = Some(Instant::now()),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Registers all DDLs of a commit-ts.
pub(crate) async fn register(producer: &mut Producer, version: u64, reports: Vec<Report>) -> Result<()> {
    for (ordinal, (statement, also_changes)) in (0..).zip(reports) {
        match producer.register_ddl_with(version, ordinal, &statement, also_changes.as_slice()).await {
            Err(error) if error.reason().is_some_and(|reason| reason != Reason::Fenced) => {
                return Err(WorkError::held(format!(
                    "{}: the coordinator refused its Query ({error})",
                    statement.source_position
                )));
            }
            registered => registered?,
        };
    }
    Ok(())
}

/// A DDL of a commit-ts. `time_zone` is TiCDC's, and may be empty. `place` says where it was read.
pub(crate) fn statement(sql: &str, database: &str, version: u64, time_zone: &str, place: &str) -> Statement {
    let mut statement = Statement::new(sql).in_database(database);
    statement.execute_time = UNIX_EPOCH.checked_add(Duration::from_millis(version >> COUNTER_BITS));
    // The catalog would take an empty zone for UTC. It derives nothing from SYSTEM.
    let zone = if time_zone.is_empty() { "SYSTEM" } else { time_zone };
    (statement.time_zone, statement.source_position) = (zone.into(), place.into());
    statement
}

/// At the quota it must not wait, since only this process's consumer can make room.
async fn join(client: &Client, feed: &str) -> ddlgate_client::Result<Producer> {
    client.clone().with_patience(Duration::ZERO).join_producer(feed, "").await
}

pub(crate) fn may_pass(error: &ddlgate_client::Error) -> bool {
    error.reason() == Some(Reason::Fenced) || matches!(error, ddlgate_client::Error::Unavailable { .. })
}
