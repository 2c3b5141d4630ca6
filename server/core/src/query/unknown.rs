//! The tables whose columns are unknown at the stable watermark.

use std::ops::Bound::{self, Unbounded};

use super::{Page, Paging};
use crate::{
    DdlId, Error, Feed, Name, Position, TableName,
    claims::Queue,
    limits,
    state::{CurrentTable, Shape, State},
};

/// A table that exists, and whose columns the catalog does not know.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnknownTable {
    /// Its name, folded as the feed says.
    pub name: TableName,
    /// The position from which it is unknown.
    pub since: Position,
    /// Why, as a phrase for a person.
    pub cause: Name,
}

impl Feed {
    /// One page of the unknown tables, and the stable watermark. The work follows the page, however many tables are
    /// known.
    pub fn list_unknown_tables(&self, paging: &Paging) -> Result<(Page<UnknownTable>, Position), Error> {
        Ok((self.state.page_of_unknown_tables(paging, paging.start(Unbounded)?), self.state.stable_watermark()))
    }
}

impl State {
    pub(super) fn first_unknown_tables(&self) -> Vec<UnknownTable> {
        self.page_of_unknown_tables(&Paging { size: limits::LISTED_UNKNOWN_TABLES, after: None }, Unbounded).items
    }

    pub(super) fn count_unknown_tables(&self) -> usize {
        self.index().current_tables.count_unknown(self.last_not_understood())
    }

    /// The last stable statement that may have changed any table.
    fn last_not_understood(&self) -> Option<DdlId> {
        let stable = ..=DdlId::last_at(self.stable_watermark());
        self.index().ddl_queues.range(&Queue::NotUnderstood, stable).next_back().copied()
    }

    fn page_of_unknown_tables(&self, paging: &Paging, start: Bound<CurrentTable>) -> Page<UnknownTable> {
        paging.fill(self.index().current_tables.unknown(self.last_not_understood(), start), |(_, name)| {
            let table = self.table_at(name, Position(u64::MAX)).expect("only tables are indexed");
            let (since, cause) = match &table.shape {
                Shape::Unknown { since, why, .. } => (*since, why.clone()),
                Shape::Known(definition) => {
                    let not_understood_ddl =
                        self.first_not_understood(definition).expect("the last doubt is later than its definition");
                    let not_understood =
                        Name::new_static("a statement was not understood at all, and may have changed it");
                    (
                        not_understood_ddl.position,
                        self.ddls[&not_understood_ddl].gap().map_or(not_understood, |gap| gap.cause.text.clone()),
                    )
                }
            };
            let bytes = name.database.len() + name.name.len() + cause.len();
            (UnknownTable { name: TableName::clone(name), since, cause }, bytes)
        })
    }
}
