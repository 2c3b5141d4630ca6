//! Every table's schema at every stable position.
//!
//! A DDL is read when it becomes stable, and what it did is stored as versions. So a newer parser cannot change
//! history, and the grammar is no part of the disk format.

mod definition;
mod dependents;
mod derive;
mod editor;
mod evolution;
mod import;
mod refresh;

use std::ops::Bound::{self, Excluded, Included, Unbounded};

pub use import::{ImportSchema, SetSchema};
pub use refresh::{RefreshSchema, ReportUnknownTables, SourceDefinition};

use crate::{
    DdlId, Name, Position, TableName,
    claims::Queue,
    schema::Collation,
    state::{Definition, Shape, State, TableState, Version},
};

const END: Position = Position(u64::MAX);

/// Names are folded.
impl State {
    /// What a name stands for after everything at or below a position, and since when.
    pub(crate) fn version_at(&self, name: &TableName, position: Position) -> Option<(Position, &Version)> {
        let through = (name.clone(), Position::ZERO)..=(name.clone(), position);
        self.versions.range(through).next_back().map(|((_, since), version)| (*since, version))
    }

    pub(crate) fn table_at(&self, name: &TableName, position: Position) -> Option<&TableState> {
        self.version_at(name, position)?.1.table()
    }

    pub(crate) fn next_version(&self, name: &TableName, after: Position) -> Option<Position> {
        let later = (Excluded((name.clone(), after)), Included((name.clone(), END)));
        self.versions.range(later).next().map(|((_, position), _)| *position)
    }

    /// Every name that ever had a version, in order.
    pub(crate) fn names(&self, from: Bound<TableName>) -> impl Iterator<Item = &TableName> {
        let first_name = |start| self.versions.range((start, Unbounded)).next().map(|((name, _), _)| name);
        let start = match from {
            Included(name) => Included((name, Position::ZERO)),
            Excluded(name) => Excluded((name, END)),
            Unbounded => Unbounded,
        };
        std::iter::successors(first_name(start), move |name| first_name(Excluded(((*name).clone(), END))))
    }

    fn names_in(&self, database: &Name) -> Vec<TableName> {
        let names = self.names(Included(TableName { database: database.clone(), name: Name::default() }));
        names.take_while(|name| name.database == *database).cloned().collect()
    }

    fn database_at(&self, name: &Name, position: Position) -> Option<&Collation> {
        self.database_versions(name, position).next()?.1
    }

    /// Newest first.
    fn database_versions(
        &self,
        name: &Name,
        through: Position,
    ) -> impl Iterator<Item = (Position, Option<&Collation>)> + use<'_> {
        let versions = self.databases.range((name.clone(), Position::ZERO)..=(name.clone(), through));
        versions.rev().map(|((_, position), database)| (*position, database.0.as_ref()))
    }

    /// The first statement that may have changed the table without the catalog knowing how.
    ///
    /// It is looked up and not stored, because it concerns every table, and because naming its tables undoes it.
    pub(crate) fn first_not_understood(&self, definition: &Definition) -> Option<DdlId> {
        let later = (Excluded(definition.described_at), Unbounded);
        self.index().ddl_queues.range(&Queue::NotUnderstood, later).next().copied()
    }

    /// The table's definition, or why it is unknown at this position.
    pub(crate) fn known<'a>(&self, table: &'a TableState, position: Position) -> Result<&'a Definition, String> {
        match &table.shape {
            Shape::Unknown { since, why, .. } => Err(format!("at position {since}, {why}")),
            Shape::Known(definition) => {
                match self.first_not_understood(definition).filter(|ddl| ddl.position <= position) {
                    Some(ddl) if self.ddls[&ddl].gap().is_some() => {
                        Err(format!("the gap at position {} may have changed any table", ddl.position))
                    }
                    Some(ddl) => Err(format!("the statement at position {} was not understood at all", ddl.position)),
                    None => Ok(definition),
                }
            }
        }
    }
}
