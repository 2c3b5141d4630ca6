//! What the readers of a published topic share. Above all that is the tables that its lines have named, since the publisher
//! has a filter of its own.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, PoisonError, RwLock},
};

use ddlgate_change::{Filter, Table};

use crate::pipeline::topics::RecordName;

pub(in crate::pipeline::topics) struct Shared {
    /// The user's filter.
    pub(super) wanted: Filter,
    announced: Arc<RwLock<foldhash::HashSet<Table>>>,
    /// The number of the last line that the main reader has taken.
    pub(super) main_line: Cell<u64>,
    /// Lines below this number are dropped, since a transaction among them has lost some.
    pub(super) torn_before: Cell<u64>,
    /// A line is parsed only when it is due. One that fails then blocks its partition when it is read again.
    pub(super) unreadable: RefCell<Vec<(RecordName, String)>>,
}

impl Shared {
    pub fn new(wanted: Filter) -> Self {
        let (announced, main_line, torn_before, unreadable) = Default::default();
        Self { wanted, announced, main_line, torn_before, unreadable }
    }

    /// Admits a table of the user's from the first line on that names it.
    pub fn filter(&self) -> Filter {
        let announced = self.announced.clone();
        self.wanted.clone().only(move |table| announced.read().unwrap_or_else(PoisonError::into_inner).contains(table))
    }

    pub(super) fn add<'a>(&self, tables: impl IntoIterator<Item = &'a Table>) {
        self.announced.write().unwrap_or_else(PoisonError::into_inner).extend(tables.into_iter().cloned());
    }

    pub(super) fn why_unreadable(&self, name: impl Fn() -> RecordName) -> Option<String> {
        self.unreadable.borrow().iter().find(|(known, _)| *known == name()).map(|(_, why)| why.clone())
    }
}
