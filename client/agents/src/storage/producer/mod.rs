//! The feed's producer: it registers the directory's DDLs, and turns its checkpoint into the watermark.
//!
//! The processes of all tiers share the one role. Each joins only when it has something new, and after a join it
//! registers everything above the watermark again. A process that is fenced cannot advance, so no watermark passes a
//! DDL that a join has forgotten. Each DDL is made final at once, so processes that fence each other still get on.

mod import;
mod late;

mod session_database;
mod skips;
mod statements;

use std::time::{Duration, Instant};

use ddlgate_client::{Backoff, Producer, Reason};

use crate::{
    Error,
    storage::{
        context::Context,
        error::{Result, WorkError},
    },
};

pub(super) use import::Imports;
pub(super) use late::LateDdls;

/// This is well within the minute after which the coordinator counts a producer as silent.
const IDLE_JOIN_EVERY: Duration = Duration::from_secs(15);

/// This process's share in the producer's role.
#[derive(Default)]
pub(super) struct Reporter {
    /// When it last tried to join for no other reason than to be heard.
    last_idle_join: Option<Instant>,
    producer: Option<Producer>,
    /// The feed's, as last seen.
    pub watermark: u64,
}

impl Reporter {
    /// The listing is complete through this position. Goes as far as it can, and fails if that is not all the way.
    pub async fn report_through(&mut self, context: &Context, through: u64) -> Result<()> {
        context.settle_databases(through, self.watermark).await?;
        let mut backoff = Backoff::new();
        while self.watermark < through {
            self.watermark = context.client.status(&context.options.feed).await?.stable_watermark;
            let (limit, obstacle) = {
                let history = context.changefeed.directory.history.borrow();
                let unreadable = history.unreadable.values().filter(|file| file.version > self.watermark);
                // It may be a rename of any table.
                let first = unreadable.filter(|file| file.version <= through).min_by_key(|file| file.version);
                (first.map_or(through, |file| file.version - 1), first.map(|file| file.cause.clone()))
            };
            if self.watermark < limit {
                match self.report(context, limit).await {
                    Err(WorkError::Fatal(Error::Coordinator(error))) if may_pass(&error) => {
                        backoff.pause().await;
                        continue;
                    }
                    reported => reported?,
                }
            }
            return obstacle.map_or(Ok(()), |cause| Err(WorkError::held(cause)));
        }
        Ok(())
    }

    /// Shows the coordinator that the feed has a live producer, also while the checkpoint stands still. Call it often.
    ///
    /// A process that is not the producer joins now and then, since the one that was may have ended.
    pub async fn heartbeat(&mut self, context: &Context) -> Result<()> {
        let sent = match self.producer.take() {
            Some(mut producer) => producer.heartbeat().await.map(|()| producer),
            None if self.last_idle_join.is_some_and(|at| at.elapsed() < IDLE_JOIN_EVERY) => return Ok(()),
            None => {
                self.last_idle_join = Some(Instant::now());
                let join = async {
                    let mut producer = join(context).await?;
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

    /// After a failure the next call joins again, which takes back a DDL that was half registered.
    async fn report(&mut self, context: &Context, through: u64) -> Result<()> {
        let mut producer = match self.producer.take() {
            Some(producer) => producer,
            None => join(context).await?,
        };
        let mut reported = producer.watermark();
        let next_ddl = |after| context.changefeed.directory.history.borrow().next_ddl(after);
        while let Some(version) = next_ddl(reported).filter(|version| *version <= through) {
            self.watermark = producer.advance_watermark(version - 1, "").await?;
            for (ordinal, (statement, also_changes)) in (0..).zip(context.statements_at(version).await?) {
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
            reported = version;
        }
        self.watermark = producer.advance_watermark(through, "").await?;
        self.producer = Some(producer);
        Ok(())
    }
}

/// At the quota it must not wait, since only this process's consumer can make room.
async fn join(context: &Context) -> ddlgate_client::Result<Producer> {
    context.client.clone().with_patience(Duration::ZERO).join_producer(&context.options.feed, "").await
}

fn may_pass(error: &ddlgate_client::Error) -> bool {
    error.reason() == Some(Reason::Fenced) || matches!(error, ddlgate_client::Error::Unavailable { .. })
}
