//! Hands changes to the sink, and leaves out those that it has stored before.

use ddlgate_change::{Dialect, Fit, Origin, Progress, RowChange, SchemaChange, Sink, Statement};
use tokio::sync::{Mutex, MutexGuard};

use super::feed::Feed;
use crate::{Error, error::Result, shell};

pub(super) struct Delivery<'a, S> {
    sink: &'a mut S,
    /// The last that the sink has committed. For a sink that stores none, it begins at zero.
    progress: Progress,
    /// Held while a stop would tear a transaction or a write.
    writing: &'a Mutex<()>,
}

impl<'a, S: Sink> Delivery<'a, S> {
    /// Refuses a sink whose progress does not fit the tier's, since it would miss changes.
    pub async fn begin(sink: &'a mut S, feed: &Feed, writing: &'a Mutex<()>) -> Result<Self> {
        let (stored, incarnation) = (sink.progress().await.map_err(Error::of_sink)?, feed.consumer.incarnation());
        if let Some(Progress { position, .. }) = stored.as_ref().filter(|stored| stored.position < feed.began_after)
            && feed.has_run
        {
            return Err(Error::Config(format!(
                "the sink has got to {position}, and its tier stands at {}, so the sink is another or an older one. \
                 Give it a new tier, or run `{}`",
                feed.began_after,
                shell::tier_reset(&feed.name, &feed.tier, Some(*position))
            )));
        }
        if let Some(Progress { position, .. }) = stored.as_ref().filter(|stored| stored.incarnation != incarnation)
            && let Some(to) = feed.rewound_to.filter(|to| to < position)
        {
            return Err(Error::Config(format!(
                "the feed was rewound to {to}, and the sink has changes through {position}, which the source has lost; \
                 take those out of the sink and set its progress back, or fill a new sink"
            )));
        }
        let progress = Progress { incarnation: incarnation.into(), ..stored.unwrap_or_default() };
        Ok(Self { sink, progress, writing })
    }

    /// Whether the sink has yet to get the rows at this position.
    pub fn lacks_rows_at(&self, position: u64) -> bool {
        position > self.progress.position
    }

    /// Keeps a stop away until the result is dropped.
    pub async fn begin_transaction(&self) -> MutexGuard<'a, ()> {
        self.writing.lock().await
    }

    pub async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> Result<()> {
        self.sink.write(origin, change).await.map_err(Error::of_sink)
    }

    /// Tells the sink that it has every row through this position.
    pub async fn commit_rows(&mut self, position: u64) -> Result<()> {
        if self.lacks_rows_at(position) { self.commit(position, 0).await } else { Ok(()) }
    }

    pub async fn roll_back(&mut self) -> Result<()> {
        self.sink.roll_back().await.map_err(Error::of_sink)
    }

    /// Gives the sink a DDL that the coordinator has released, and makes it durable, so that it may be marked.
    pub async fn apply_ddl(&mut self, position: u64, ordinal: u32, statement: &Statement) -> Result<()> {
        if (position, ordinal) >= (self.progress.position, self.progress.ddls) {
            let _writing = self.begin_transaction().await;
            let (statement, dialect) = (statement.clone(), Dialect::Unspecified);
            let change = SchemaChange { position, ordinal, statement, dialect, fit: Fit::Whole, tables: Vec::new() };
            self.sink.apply_ddl(&change).await.map_err(Error::of_sink)?;
            self.commit(position, ordinal.saturating_add(1)).await?;
        }
        self.sync().await
    }

    pub async fn flush(&mut self) -> Result<()> {
        let _writing = self.begin_transaction().await;
        self.sink.flush().await.map_err(Error::of_sink)
    }

    /// After this, all that is committed is durable.
    pub async fn sync(&mut self) -> Result<()> {
        self.flush().await?;
        self.sink.sync().await.map_err(Error::of_sink)
    }

    async fn commit(&mut self, position: u64, ddls: u32) -> Result<()> {
        (self.progress.position, self.progress.ddls) = (position, ddls);
        self.sink.commit(&self.progress).await.map_err(Error::of_sink)
    }
}
