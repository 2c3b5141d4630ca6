//! The part of the catalog's later history that a correction of some tables can reach.

use std::{
    collections::BTreeSet,
    ops::Bound::{Excluded, Included, Unbounded},
};

use super::END;
use crate::{
    DdlId, Name, Position, TableName,
    claims::{Claims, Object, Queue},
    state::{Imported, State},
};

/// Names, and the DDLs and imports above a position that concern them. None of those concerns any other name, so
/// they can be derived again while all else stays.
#[derive(Default)]
pub(super) struct Dependents {
    pub names: BTreeSet<TableName>,
    pub ddls: BTreeSet<DdlId>,
    pub imports: BTreeSet<(Position, Imported)>,
}

impl State {
    /// `None` if one of their databases changes later, which concerns all of its tables.
    pub(super) fn dependents_of(&self, tables: Vec<TableName>, position: Position) -> Option<Dependents> {
        let (mut found, mut open) = (Dependents::default(), tables);
        let last = DdlId::last_at(self.stable_watermark());
        let later = |queue| {
            let ddls = self.index().ddl_queues.range(&queue, (Excluded(DdlId::last_at(position)), Unbounded));
            ddls.copied().take_while(move |id| *id <= last)
        };
        while let Some(name) = open.pop() {
            if !found.names.insert(name.clone()) {
                continue;
            }
            if self.database_versions(&name.database, END).next().is_some_and(|(since, _)| since > position) {
                return None;
            }
            let object = Object::Table(name.clone());
            for id in later(Queue::Changes(object.clone())).chain(later(Queue::Reads(object))) {
                if found.ddls.insert(id) {
                    open.extend(tables_in(&self.ddls[&id].claims));
                }
            }
            let first = self.version_at(&name, position).map_or(position, |(since, _)| since);
            let versions = self.versions.range((Included((name.clone(), first)), Included((name.clone(), END))));
            for ((_, since), version) in versions {
                open.extend(version.definition().into_iter().flat_map(|definition| self.parents_in(definition)));
                let unknown = self.imports.range((*since, Imported::Unknown(name.clone(), Name::default()))..);
                let is_of_name = |(at, what): &&(Position, Imported)| {
                    at == since && *at > position && matches!(what, Imported::Unknown(table, _) if *table == name)
                };
                found.imports.extend(unknown.map(|(key, _)| key).take_while(is_of_name).cloned());
                let key = (*since, Imported::Table(name.clone()));
                if let Some(import) = self.imports.get(&key).filter(|_| *since > position) {
                    open.extend(tables_in(&Claims::of(&import.statement, &[], self.header()).ok()?));
                    found.imports.insert(key);
                }
            }
            open.extend(self.children_of(&name));
        }
        Some(found)
    }
}

/// Those that it changes or reads.
pub(super) fn tables_in(claims: &Claims) -> impl Iterator<Item = TableName> {
    let read = claims.read_tables().filter_map(|object| match object {
        Object::Table(table) => Some(table),
        _ => None,
    });
    claims.changed_tables().chain(read).cloned()
}
