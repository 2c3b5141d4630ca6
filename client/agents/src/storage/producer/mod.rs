//! The feed's producer: it registers the directory's DDLs, and turns its checkpoint into the watermark.
//!
//! The processes of all tiers share the one role. Each joins only when it has something new, and after a join it
//! registers everything above the watermark again. A process that is fenced cannot advance, so no watermark passes a
//! DDL that a join has forgotten. Each DDL is made final at once, so processes that fence each other still get on.

mod import;
mod late;
pub(crate) mod role;
mod session_database;
mod skips;
mod statements;

use ddlgate_client::Backoff;

use self::role::{Role, may_pass};
use crate::{
    Error,
    storage::{
        context::Context,
        error::{Result, WorkError},
    },
};

pub(super) use import::Imports;
pub(super) use late::LateDdls;

/// Reports what the directory has.
#[derive(Default)]
pub(super) struct Reporter {
    pub role: Role,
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

    async fn report(&mut self, context: &Context, through: u64) -> Result<()> {
        let mut producer = self.role.take(&context.client, &context.options.feed).await?;
        let mut reported = producer.watermark();
        let next_ddl = |after| context.changefeed.directory.history.borrow().next_ddl(after);
        while let Some(version) = next_ddl(reported).filter(|version| *version <= through) {
            self.watermark = producer.advance_watermark(version - 1, "").await?;
            role::register(&mut producer, version, context.statements_at(version).await?).await?;
            reported = version;
        }
        self.watermark = producer.advance_watermark(through, "").await?;
        self.role.keep(producer);
        Ok(())
    }
}
