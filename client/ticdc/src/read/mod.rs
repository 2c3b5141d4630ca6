//! Reading a table's rows out of its lanes.

mod copies;
mod detection;
mod dialects;
mod lane_reader;
mod lineage;
mod merge;
mod replays;

pub use copies::Copies;
use futures_util::future::LocalBoxFuture;

use crate::{
    directory::{Directory, Lane},
    error::{Error, Result},
    format::{ChangefeedConfig, Input, Settings},
    schema::SchemaFile,
    store::Store,
};

pub use lane_reader::{KnownLane, LaneProgress, LaneReader, PIECE_BYTES};
pub use merge::Merge;

/// A changefeed's directory, with all that is needed to read its rows for one copy.
pub struct Changefeed {
    /// What has been listed so far.
    pub directory: Directory,
    /// What is known of the changefeed's options.
    pub settings: Settings,
    options: ReadOptions,
    downstream: Box<dyn Downstream>,
}

/// Which rows a copy does without.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// The copy was seeded with every row at or below this commit-ts.
    pub start: u64,
    /// The data files that count as empty, by their paths within the directory.
    pub skip_files: Vec<String>,
    /// Whether rows that would be [stale](crate::ErrorKind::Stale) are dropped with a warning.
    pub dismisses_stale: bool,
}

/// What only the keeper of the copy knows. Its own failures are [`Downstream`](crate::ErrorKind::Downstream) errors.
pub trait Downstream {
    /// The names of the virtual columns that a lane's table has at the lane's version. Schema files list them like any
    /// other, but rows leave them out. `has_create` says whether the directory has the table's CREATE.
    fn virtual_columns<'a>(&'a self, lane: &'a Lane, has_create: bool) -> LocalBoxFuture<'a, Result<Vec<String>>>;

    /// The file and offset before which the lane's records have been dealt with, by the progress that is stored with
    /// the copy. It is `(0, 0)` for a lane of which nothing is stored.
    fn passed<'a>(&'a self, lane: &'a Lane) -> LocalBoxFuture<'a, Result<(u64, u64)>>;
}

impl Changefeed {
    /// Reads nothing yet. Without a `config`, the changefeed's options are worked out from its files.
    pub fn new(
        store: Store,
        config: Option<ChangefeedConfig>,
        options: ReadOptions,
        downstream: Box<dyn Downstream>,
    ) -> Self {
        Self { directory: Directory::new(store), settings: Settings::new(config), options, downstream }
    }

    /// The schema file that gives the columns of a lane's rows.
    pub async fn shape(&self, lane: &Lane) -> Result<SchemaFile> {
        self.shape_at(lane, lane.version).await
    }

    /// The schema files of the last few shapes that a lane's table had before, the newest first. A transaction that
    /// began before a DDL and committed after it has such a shape, though it lies in the newer folder.
    pub async fn older_shapes(&self, lane: &Lane) -> Result<Vec<SchemaFile>> {
        let versions = self.directory.history.borrow().older_shapes(&lane.table, lane.version);
        let mut shapes = Vec::new();
        for version in versions {
            shapes.push(self.shape_at(lane, version).await?);
        }
        Ok(shapes)
    }

    async fn shape_at(&self, lane: &Lane, version: u64) -> Result<SchemaFile> {
        let entry = self.directory.history.borrow().shape_of(&lane.table, version);
        if let Some(entry) = entry {
            return self.directory.store.schema_file(&entry.path).await;
        }
        let history = self.directory.history.borrow();
        Err(Error::invalid(match history.unreadable.values().find(|file| file.version == version) {
            Some(file) => file.cause.clone(),
            None => format!("the rows in {} have no schema file meta/schema_{version}_*.json; restore it", lane.folder),
        }))
    }

    /// What a [`Reader`](crate::Reader) needs, which then asks for no more than so many bytes at a time unless a record is longer.
    pub fn input(&self, most_piece_bytes: usize) -> Input<'_> {
        Input { store: &self.directory.store, settings: &self.settings, most_piece_bytes }
    }

    fn skips_file(&self, path: &str) -> bool {
        self.options.skip_files.iter().any(|skipped| skipped == path)
    }

    async fn virtual_columns(&self, lane: &Lane) -> Result<Vec<String>> {
        let has_create = self.directory.history.borrow().creates(&lane.table, lane.version);
        self.downstream.virtual_columns(lane, has_create).await
    }
}
