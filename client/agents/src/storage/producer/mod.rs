//! The feed's producer: it registers the directory's DDLs, and turns its checkpoint into the watermark.
//!
//! The processes of all tiers share the one role. Each joins only when it has something new, and after a join it
//! registers everything above the watermark again. A process that is fenced cannot advance, so no watermark passes a
//! DDL that a join has forgotten. Each DDL is made final at once, so processes that fence each other still get on.

mod import;
mod late;
mod rename;
mod session_database;
mod skips;
mod statements;

use std::time::Duration;

use ddlgate_client::{Producer, Reason};
pub(super) use import::Imports;
pub(super) use late::LateDdls;
pub(super) use statements::COUNTER_BITS;

use super::{
    context::Context,
    trouble::{Result, Trouble, held},
};
use crate::Error;

const LONGEST_YIELD: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(super) struct Reporter {
    producer: Option<Producer>,
    /// The feed's, as last seen.
    pub watermark: u64,
}

impl Reporter {
    /// The listing is complete through this position. Goes as far as it can, and fails if that is not all the way.
    pub async fn report_through(&mut self, context: &Context, through: u64) -> Result<()> {
        context.settle_databases(through, self.watermark).await?;
        while self.watermark < through {
            self.watermark = context.client.status(&context.options.feed).await?.stable_watermark;
            let (limit, obstacle) = {
                let history = context.directory.history.borrow();
                let unreadable = history.unreadable.values().filter(|file| file.version > self.watermark);
                // It may be a rename of any table.
                let first = unreadable.filter(|file| file.version <= through).min_by_key(|file| file.version);
                (first.map_or(through, |file| file.version - 1), first.map(|file| file.cause.clone()))
            };
            if self.watermark < limit {
                match self.report(context, limit).await {
                    Err(Trouble::Fatal(Error::Coordinator(error))) if may_pass(&error) => {
                        tokio::time::sleep(LONGEST_YIELD.mul_f64(fastrand::f64())).await;
                        continue;
                    }
                    reported => reported?,
                }
            }
            return obstacle.map_or(Ok(()), |cause| Err(held!("{cause}")));
        }
        Ok(())
    }

    /// After a failure the next call joins again, which takes back a DDL that was half registered.
    async fn report(&mut self, context: &Context, through: u64) -> Result<()> {
        let mut producer = match self.producer.take() {
            Some(producer) => producer,
            // At the quota it must not wait, since only this process's consumer can make room.
            None => {
                context.client.clone().with_patience(Duration::ZERO).join_producer(&context.options.feed, "").await?
            }
        };
        let mut reported = producer.watermark();
        let next_ddl = |after| context.directory.history.borrow().next_ddl(after);
        while let Some(version) = next_ddl(reported).filter(|version| *version <= through) {
            self.watermark = producer.advance_watermark(version - 1, "").await?;
            for (ordinal, (statement, also_changes)) in (0..).zip(context.statements_at(version).await?) {
                match producer.register_ddl_with(version, ordinal, &statement, also_changes.as_slice()).await {
                    Err(error) if error.reason().is_some_and(|reason| reason != Reason::Fenced) => {
                        return Err(held!(
                            "{}: the coordinator refused its Query ({error})",
                            statement.source_position
                        ));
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

fn may_pass(error: &ddlgate_client::Error) -> bool {
    error.reason() == Some(Reason::Fenced) || matches!(error, ddlgate_client::Error::Unavailable { .. })
}
