//! What the rounds and the jobs of one run share.

use std::{cell::Cell, rc::Rc};

use ddlgate_client::{Client, ConsumerName};

use super::{
    Options,
    directory::{Directory, Entry, Lane, SchemaFile},
    format::Settings,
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

    fn shape_entry(&self, lane: &Lane) -> Option<Rc<Entry>> {
        self.directory.history.borrow().shape_of(&lane.table, lane.version)
    }

    /// The schema file that gives the columns of a lane's rows.
    pub async fn shape(&self, lane: &Lane) -> Result<SchemaFile> {
        if let Some(entry) = self.shape_entry(lane) {
            return self.directory.store.schema_file(&entry.path).await;
        }
        let history = self.directory.history.borrow();
        Err(match history.unreadable.values().find(|file| file.version == lane.version) {
            Some(file) => held!("{}", file.cause),
            None => {
                held!("the rows in {} have no schema file meta/schema_{}_*.json; restore it", lane.folder, lane.version)
            }
        })
    }

    pub fn skips_file(&self, path: &str) -> bool {
        self.options.skip_files.iter().any(|skipped| skipped == path)
    }
}
