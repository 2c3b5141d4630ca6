//! The catalog as one statement sees and changes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::END;
use crate::{
    DdlId, Dialect, Name, Position, TableName,
    claims::{Object, Queue, SQL_LIMITS},
    schema::{self, Catalog, Collation, Relation, Table},
    state::{Database, Header, Reference, Shape, State, TableState, Version},
};

/// The uids that tables had before their history was derived again, by the name and position at which each began.
pub(super) type FormerUids = BTreeMap<(TableName, Position), u64>;

/// The catalog as `ddlgate-sql` sees it while it applies one statement. No name that the statement reads or changes may
/// have a version above its position.
pub(super) struct Editor<'a> {
    pub state: &'a mut State,
    pub at: DdlId,
    /// The statement says what a table is, and not how it changed.
    pub is_import: bool,
    pub former_uids: &'a mut FormerUids,
}

impl State {
    /// Those of the latest version that was known.
    pub(crate) fn parents_of(&self, name: &TableName) -> BTreeSet<TableName> {
        let definition = self.table_at(name, END).and_then(|table| table.shape.last_known());
        definition.map(|definition| self.parents_in(definition)).unwrap_or_default()
    }

    /// The tables whose latest known version has a foreign key to this one.
    pub(super) fn children_of(&self, parent: &TableName) -> Vec<TableName> {
        let references = self.references.range((parent.clone(), TableName::default())..).map(|(key, _)| key);
        references.take_while(|(of, _)| of == parent).map(|(_, child)| child.clone()).collect()
    }

    /// Keeps the references in step with whatever `change` does to the versions of a name.
    pub(super) fn change_versions(&mut self, name: &TableName, change: impl FnOnce(&mut Self)) {
        let before = self.parents_of(name);
        change(self);
        let after = self.parents_of(name);
        for parent in before.difference(&after) {
            self.delete::<Reference>((parent.clone(), name.clone()));
        }
        for parent in after {
            self.put((parent, name.clone()), Reference);
        }
    }
}

impl Editor<'_> {
    fn fold(&self, name: &TableName) -> TableName {
        self.state.header().fold_table(name)
    }

    fn version(&self, name: &TableName) -> Option<&Version> {
        self.state.version_at(&self.fold(name), END).map(|(_, version)| version)
    }

    fn table(&self, name: &TableName) -> Option<&TableState> {
        self.version(name)?.table()
    }

    fn set(&mut self, name: &TableName, version: Version) {
        let key = (self.fold(name), self.at.position);
        self.state.change_versions(&key.0, |state| {
            state.delete::<Version>(key.clone());
            // A name that a swap only passes through has no history.
            let was_gone = state.version_at(&key.0, END).is_none_or(|(_, last)| *last == Version::Gone);
            if !(was_gone && version == Version::Gone) {
                state.put(key.clone(), version);
            }
        });
    }

    /// Gives a table a version here, as it is.
    pub fn touch(&mut self, name: &TableName) {
        if let Some(table) = self.table(name).cloned() {
            self.state.put((self.fold(name), self.at.position), Version::Table(table));
        }
    }

    fn new_uid(&mut self, name: &TableName) -> u64 {
        self.former_uids.remove(&(self.fold(name), self.at.position)).unwrap_or_else(|| {
            let uid = self.state.header().last_table_uid + 1;
            self.state.put((), Header { last_table_uid: uid, ..self.state.header().clone() });
            uid
        })
    }

    /// `derived_from` is the table whose definition the statement took for granted.
    fn store(&mut self, name: &TableName, relation: Relation, old: Option<TableState>, derived_from: Option<DdlId>) {
        let shape = match (relation, old.as_ref().map(|old| &old.shape)) {
            (Relation::View, _) => return self.set(name, Version::View),
            (Relation::Table(table), _) => Shape::Known(self.state.define(table, derived_from.unwrap_or(self.at))),
            // The first cause is the one to cure.
            (Relation::Unknown { .. }, Some(unknown @ Shape::Unknown { .. })) if !self.is_import => unknown.clone(),
            (Relation::Unknown { why }, old) => {
                let last_known = old.and_then(Shape::last_known).cloned().map(Box::new);
                Shape::Unknown { since: self.at.position, why, last_known }
            }
        };
        let uid = old.map_or_else(|| self.new_uid(name), |old| old.uid);
        self.set(name, Version::Table(TableState { uid, shape }));
    }

    fn described_at(&self, name: &TableName) -> Option<DdlId> {
        Some(self.table(name)?.shape.last_known()?.described_at)
    }

    /// The DDLs of a queue that come before this statement.
    fn earlier_in(&self, queue: &Queue) -> impl DoubleEndedIterator<Item = DdlId> + use<'_> {
        self.state.index().ddl_queues.range(queue, ..self.at).copied()
    }

    /// TiDB's FLASHBACK stands in the same queue and leaves tables, so there only the database's versions count.
    fn last_drop_of(&self, database: &Name) -> Option<DdlId> {
        if self.state.header().dialect != Dialect::TiDb {
            return self.earlier_in(&Queue::DropsDatabase(database.clone())).next_back();
        }
        let mut versions = self.state.database_versions(database, self.at.position);
        versions.find(|(_, collation)| collation.is_none()).map(|(position, _)| DdlId::first_at(position))
    }

    /// Of a database that was never dropped, only the first DDL can be the one that made it.
    fn creation_of(&self, database: &Name) -> Option<DdlId> {
        let first = self.earlier_in(&Queue::Changes(Object::Database(database.clone()))).next()?;
        let statement = self.state.ddls[&first].statement.unpack();
        let session = statement.session(self.state.header().dialect);
        schema::creates_database(&statement.sql, &session, &statement.execution(), &SQL_LIMITS).then_some(first)
    }

    fn is_all_understood_since(&self, since: DdlId) -> bool {
        self.earlier_in(&Queue::NotUnderstood).next_back().is_none_or(|last| last < since)
    }
}

impl Catalog for Editor<'_> {
    fn ignores_name_case(&self) -> bool {
        self.state.header().ignore_name_case
    }

    fn relation(&self, name: &TableName) -> Option<Relation> {
        match self.version(name)? {
            Version::Table(table) => Some(match &table.shape {
                Shape::Known(definition) => Relation::Table(self.state.table_of(definition)),
                Shape::Unknown { why, .. } => Relation::Unknown { why: why.clone() },
            }),
            Version::View => Some(Relation::View),
            Version::Dropped(_) | Version::Gone => None,
        }
    }

    fn knows_as_free(&self, name: &TableName) -> bool {
        let database = self.state.header().fold(&name.database);
        let seen_since = self.state.version_at(&self.fold(name), END).map(|(since, _)| DdlId::first_at(since));
        let emptied_at = || self.last_drop_of(&database).or_else(|| self.creation_of(&database));
        seen_since.or_else(emptied_at).is_some_and(|since| self.is_all_understood_since(since))
    }

    fn knows_database_as_free(&self, name: &str) -> bool {
        self.last_drop_of(&self.state.header().fold(name)).is_some_and(|since| self.is_all_understood_since(since))
    }

    fn children_of(&self, parent: &TableName) -> Vec<TableName> {
        self.state.children_of(&self.fold(parent))
    }

    fn create(&mut self, name: &TableName, relation: Relation, like: Option<&TableName>) {
        self.store(name, relation, None, like.and_then(|source| self.described_at(source)));
    }

    fn alter(&mut self, name: &TableName, relation: Relation) {
        let derived_from = self.described_at(name).filter(|_| !self.is_import);
        self.store(name, relation, self.table(name).cloned(), derived_from);
    }

    fn last_known(&self, name: &TableName) -> Option<Table> {
        Some(self.state.table_of(self.table(name)?.shape.last_known()?))
    }

    fn rename(&mut self, old: &TableName, new: &TableName) {
        if let Some(version) = self.version(old).filter(|version| version.exists()).cloned() {
            self.set(old, Version::Gone);
            self.set(new, version);
        }
    }

    fn drop(&mut self, name: &TableName) {
        match self.version(name).cloned() {
            Some(Version::Table(table)) => self.set(name, Version::Dropped(table)),
            Some(Version::View) => self.set(name, Version::Gone),
            Some(Version::Dropped(_) | Version::Gone) | None => {}
        }
    }

    fn restore(&mut self, dropped: &TableName, new: &TableName) -> bool {
        let Some(Version::Dropped(table)) = self.version(dropped).cloned() else { return false };
        self.set(dropped, Version::Gone);
        self.set(new, Version::Table(table));
        true
    }

    fn database(&self, name: &str) -> Option<Collation> {
        self.state.database_at(&self.state.header().fold(name), self.at.position).cloned()
    }

    fn set_database(&mut self, name: &str, collation: Collation) {
        self.state.put((self.state.header().fold(name), self.at.position), Database(Some(collation)));
    }

    fn drop_database(&mut self, name: &str) {
        let name = self.state.header().fold(name);
        // The names that it had before its last drop are gone already, however many they were.
        let since = self.last_drop_of(&name).map_or(Position::ZERO, |ddl| ddl.position);
        let versions = self.state.index().versions_by_database.range(&name, (since, Arc::default())..);
        for table in versions.map(|(_, table)| table.clone()).collect::<BTreeSet<_>>() {
            self.drop(&table);
        }
        self.state.put((name, self.at.position), Database(None));
    }

    fn restore_database(&mut self, dropped: &str, new: &str) {
        let dropped = self.state.header().fold(dropped);
        let mut versions = self.state.database_versions(&dropped, END).skip_while(|(_, state)| state.is_some());
        let Some((dropped_at, _)) = versions.next() else { return };
        let collation = versions.next().and_then(|(_, collation)| collation.cloned());
        drop(versions);
        if let Some(collation) = collation {
            self.set_database(new, collation);
        }
        for table in self.state.names_in(&dropped) {
            if self.state.version_at(&table, END).is_some_and(|(since, _)| since == dropped_at) {
                self.restore(&table, &TableName { database: Name::from(new), name: table.name.clone() });
            }
        }
    }
}
