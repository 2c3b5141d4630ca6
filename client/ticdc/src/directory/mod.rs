//! A changefeed's directory, as far as it has been listed.

mod lane;
mod scan;
mod versions;

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use ddlgate_change::Table;

use crate::{
    error::{Error, ErrorKind, Result},
    schema::{Entry, History},
    store::Store,
};

pub use lane::Lane;

/// The schema files and lanes that scans have found so far. Only a [`scan`](Self::scan) adds to them.
pub struct Directory {
    /// Where the files are.
    pub store: Store,
    /// What the schema files say. Do not keep it borrowed across an `await`.
    pub history: RefCell<History>,
    /// By folded name.
    lanes: RefCell<HashMap<Table, Vec<Rc<Lane>>>>,
    /// What the last listing of each folder found, by its path.
    folders: RefCell<BTreeMap<String, Rc<versions::Folder>>>,
}

/// What a scan has found that no earlier one did.
#[derive(Default)]
pub struct Discovered {
    /// The new lanes, whose cursors are at their first files.
    pub lanes: Vec<Rc<Lane>>,
    /// The new schema files.
    pub schema_files: Vec<Rc<Entry>>,
}

impl Directory {
    /// A directory that has not been scanned.
    pub fn new(store: Store) -> Self {
        Self { store, history: RefCell::default(), lanes: RefCell::default(), folders: RefCell::default() }
    }

    /// The `checkpoint-ts` in `metadata`. Only a listing that begins after this call is complete up to it.
    pub async fn checkpoint(&self) -> Result<u64> {
        #[derive(serde::Deserialize)]
        struct Metadata {
            #[serde(rename = "checkpoint-ts")]
            checkpoint: u64,
        }
        let Some(bytes) = self.store.read_whole("metadata").await? else {
            // A bucket that does not exist has no such file either.
            self.store.entries("").await?;
            return Err(ErrorKind::NoCheckpoint.into());
        };
        let metadata = serde_json::from_slice::<Metadata>(&bytes);
        Ok(metadata
            .map_err(|error| Error::invalid(format!("the file \"metadata\" is damaged or half written: {error}")))?
            .checkpoint)
    }

    /// The lanes of the table with this folded name, the oldest first.
    pub fn lanes_of(&self, folded: &Table) -> Vec<Rc<Lane>> {
        self.lanes.borrow().get(folded).cloned().unwrap_or_default()
    }

    /// The wanted lanes of all tables, in no certain order.
    pub fn lanes(&self, is_wanted: impl Fn(&Lane) -> bool) -> Vec<Rc<Lane>> {
        self.lanes.borrow().values().flatten().filter(|lane| is_wanted(lane)).cloned().collect()
    }
}
