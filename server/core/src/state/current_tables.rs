//! The tables that exist at the stable watermark, arranged so that the unknown ones are found without a scan.
//!
//! Only a name's last version counts here. So unlike the other indexes, this one follows a name and not one record.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{self, Unbounded},
    sync::Arc,
};

use super::{Edit, Shape, Version, footprint::of_tree};
use crate::{DdlId, Position, TableName};

pub(super) type Versions = BTreeMap<(TableName, Position), Version>;

/// A table, after the CREATE or import from which its definition is derived. `None`, which sorts first, if it has none.
pub(crate) type CurrentTable = (Option<DdlId>, Arc<TableName>);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct CurrentTables(BTreeSet<CurrentTable>);

impl CurrentTables {
    /// `share` gives the copy of a name that the other indexes hold.
    pub(super) fn of(versions: &Versions, share: impl Fn(&TableName) -> Arc<TableName>) -> Self {
        let mut later_name = None;
        let last_versions = versions.iter().rev().filter(|((name, _), _)| later_name.replace(name) != Some(name));
        Self(last_versions.filter_map(|((name, _), version)| Some((described_at(version)?, share(name)))).collect())
    }

    pub(super) fn edit(&mut self, edit: Edit, name: Arc<TableName>, last_version: &Version) {
        let Some(described_at) = described_at(last_version) else { return };
        match edit {
            Edit::Add => self.0.insert((described_at, name)),
            Edit::Remove => self.0.remove(&(described_at, name)),
        };
    }

    pub(super) fn memory_bytes(&self) -> usize {
        of_tree::<CurrentTable>(self.0.len())
    }

    /// Those without a definition, and then those whose definition is older than `not_understood_ddl`.
    pub fn unknown(
        &self,
        not_understood_ddl: Option<DdlId>,
        start: Bound<CurrentTable>,
    ) -> impl Iterator<Item = &CurrentTable> {
        self.0.range((start, Unbounded)).take_while(move |table| is_unknown(table, not_understood_ddl))
    }

    /// It counts from both ends and stops with the shorter side, since as a rule nearly all tables are on one of them.
    pub fn count_unknown(&self, not_understood_ddl: Option<DdlId>) -> usize {
        for (count, (from_first, from_last)) in self.0.iter().zip(self.0.iter().rev()).enumerate() {
            if !is_unknown(from_first, not_understood_ddl) {
                return count;
            }
            if is_unknown(from_last, not_understood_ddl) {
                return self.0.len() - count;
            }
        }
        0
    }
}

fn is_unknown((described_at, _): &CurrentTable, not_understood_ddl: Option<DdlId>) -> bool {
    described_at.is_none() || *described_at < not_understood_ddl
}

/// `None` if the version is no table.
fn described_at(version: &Version) -> Option<Option<DdlId>> {
    version.table().map(|table| match &table.shape {
        Shape::Known(definition) => Some(definition.described_at),
        Shape::Unknown { .. } => None,
    })
}
