//! A changefeed's directory, as far as it has been listed.

mod bucket;
mod history;
mod lane;
mod layout;
mod scan;
mod schema_file;
mod source;
mod store;
mod versions;

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use ddlgate_client::Table;
pub(super) use history::{Effect, Entry, History};
pub(super) use lane::{Cursor, End, Lane};
pub(super) use layout::{Format, is_by_table_id, is_day};
pub(super) use schema_file::{Column, Head, SchemaFile, action};
pub use source::Source;
pub(super) use store::Store;

use super::trouble::{Result, held};

pub(super) struct Directory {
    pub store: Store,
    pub history: RefCell<History>,
    /// By folded name.
    lanes: RefCell<HashMap<Table, Vec<Rc<Lane>>>>,
    /// What the last listing of each folder found, by its path.
    folders: RefCell<BTreeMap<String, Rc<versions::Folder>>>,
}

/// What a scan has found that no earlier one did.
#[derive(Default)]
pub(super) struct News {
    pub lanes: Vec<Rc<Lane>>,
    pub schema_files: Vec<Rc<Entry>>,
}

impl Directory {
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
            return Err(held!(
                "the directory has no file \"metadata\", so nothing in it is stable; check that --source is the \
                 changefeed's directory, or wait for TiCDC's first checkpoint"
            ));
        };
        let metadata = serde_json::from_slice::<Metadata>(&bytes);
        Ok(metadata.map_err(|error| held!("the file \"metadata\" is damaged or half written: {error}"))?.checkpoint)
    }

    /// The oldest first.
    pub fn lanes_of(&self, folded: &Table) -> Vec<Rc<Lane>> {
        self.lanes.borrow().get(folded).cloned().unwrap_or_default()
    }

    pub fn lanes(&self, is_wanted: impl Fn(&Lane) -> bool) -> Vec<Rc<Lane>> {
        self.lanes.borrow().values().flatten().filter(|lane| is_wanted(lane)).cloned().collect()
    }
}
