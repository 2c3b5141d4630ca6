//! What the rounds and the jobs of one run share.

use std::{cell::Cell, rc::Rc};

use ddlgate_client::{Client, ConsumerName, proto::Generation};
use ddlgate_mysql::sink::{ApplyError, ProgressStore, Target, TargetTable};
use ddlgate_ticdc::{Changefeed, Downstream, ErrorKind, Lane};
use futures_util::future::LocalBoxFuture;

use crate::storage::{
    Options,
    error::{Result, WorkError},
    sink::SavedLane,
};

/// What the rounds and the jobs share, from the start of a run until the feed is rewound or the agent ends.
pub(super) struct Context {
    pub options: Options,
    pub client: Client,

    pub changefeed: Changefeed,
    pub target: Rc<Target>,
    pub progress: ProgressStore,
    pub rows_applied: Cell<u64>,
}

impl Context {
    pub fn consumer_name(&self) -> ConsumerName {
        ConsumerName::new(&self.options.feed, &self.options.tier)
    }

    /// The coordinator has dropped the feed's history at and below it.
    pub async fn horizon(&self) -> Result<u64> {
        Ok(self.client.status(&self.options.feed).await?.compacted_through)
    }

    /// Fails unless the time zone is given. `what` depends on it.
    pub fn require_time_zone(&self, what: impl std::fmt::Display) -> Result<()> {
        if self.options.time_zone.is_empty() {
            return Err(WorkError::held(format!(
                "{what} depends on the time zone of the TiCDC server, which no file names; give it with --time-zone"
            )));
        }
        Ok(())
    }
}

/// Answers the reader's questions about the copy, from the catalog and the target.
pub(super) struct TargetFacts {
    pub client: Client,
    pub feed: String,
    pub target: Rc<Target>,
    pub progress: ProgressStore,
}

impl TargetFacts {
    /// The catalog is asked first, since the target may not have got that far. But a table that the catalog imported
    /// from a schema file has no virtual columns there.
    async fn find_virtual_columns(&self, lane: &Lane, has_create: bool) -> ddlgate_mysql::sink::Result<Vec<String>> {
        let schema = self.client.schema(&self.feed, &lane.table, lane.version).await;
        let columns = schema.iter().flat_map(|schema| &schema.columns);
        let known = columns.filter(|column| column.generation() == Generation::Virtual);
        let names: Vec<String> = known.map(|column| column.name.clone()).collect();
        if !names.is_empty() || (has_create && schema.is_ok()) {
            return Ok(names);
        }
        let mut session = self.target.session().await?;
        let table = TargetTable::find(&mut session, self.target.dialect, &lane.table).await?;
        self.target.give_back(session);
        let columns = table.into_iter().flat_map(|table| table.columns);
        Ok(columns.filter(|column| column.is_virtual).map(|column| column.name).collect())
    }

    async fn find_passed(&self, lane: &Lane) -> ddlgate_mysql::sink::Result<(u64, u64)> {
        let mut session = self.target.session().await?;
        let saved = SavedLane::load(&self.progress, &mut session, Some(&lane.id())).await?;
        self.target.give_back(session);
        Ok(saved.into_values().next().map_or((0, 0), SavedLane::passed))
    }
}

impl Downstream for TargetFacts {
    fn virtual_columns<'a>(
        &'a self,
        lane: &'a Lane,
        has_create: bool,
    ) -> LocalBoxFuture<'a, ddlgate_ticdc::Result<Vec<String>>> {
        Box::pin(async move { self.find_virtual_columns(lane, has_create).await.map_err(for_reader) })
    }

    fn passed<'a>(&'a self, lane: &'a Lane) -> LocalBoxFuture<'a, ddlgate_ticdc::Result<(u64, u64)>> {
        Box::pin(async move { self.find_passed(lane).await.map_err(for_reader) })
    }
}

fn for_reader(error: ApplyError) -> ddlgate_ticdc::Error {
    ErrorKind::Downstream(Rc::new(error)).into()
}
