//! What the rounds and the jobs of one run share.

use std::cell::Cell;

use ddlgate_client::{Client, ConsumerName};

use super::{
    Options,
    directory::{Directory, Lane, SchemaFile},
    format::{Input, Settings},
    sink::{Progress, Target},
    trouble::{Result, held},
};

pub(super) struct Context {
    pub options: Options,
    pub client: Client,
    pub incarnation: String,
    pub directory: Directory,
    pub settings: Settings,
    pub target: Target,
    pub progress: Progress,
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

    /// The schema file that gives the columns of a lane's rows.
    pub async fn shape(&self, lane: &Lane) -> Result<SchemaFile> {
        self.shape_at(lane, lane.version).await
    }

    /// The same for the rows of the lane's table at any version.
    pub async fn shape_at(&self, lane: &Lane, version: u64) -> Result<SchemaFile> {
        let entry = self.directory.history.borrow().shape_of(&lane.table, version);
        if let Some(entry) = entry {
            return self.directory.store.schema_file(&entry.path).await;
        }
        let history = self.directory.history.borrow();
        Err(match history.unreadable.values().find(|file| file.version == version) {
            Some(file) => held!("{}", file.cause),
            None => held!("the rows in {} have no schema file meta/schema_{version}_*.json; restore it", lane.folder),
        })
    }

    /// Fails unless the time zone is given. `what` depends on it.
    pub fn require_time_zone(&self, what: impl std::fmt::Display) -> Result<()> {
        if self.options.time_zone.is_empty() {
            return Err(held!(
                "{what} depends on the time zone of the TiCDC server, which no file names; give it with --time-zone"
            ));
        }
        Ok(())
    }

    pub fn input(&self, most_piece_bytes: usize) -> Input<'_> {
        Input { store: &self.directory.store, settings: &self.settings, most_piece_bytes }
    }

    pub fn skips_file(&self, path: &str) -> bool {
        self.options.skip_files.iter().any(|skipped| skipped == path)
    }
}
