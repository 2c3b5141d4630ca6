//! A catalog without history.

use std::collections::BTreeMap;

use ddlgate_sql::schema::{self, Catalog, Collation, Execution, Relation, Table, TableName};
use ddlgate_sql::{Error, Session};
use smol_str::SmolStr;

use crate::support::LIMITS;

#[derive(Clone, Default)]
pub struct Memory {
    pub relations: BTreeMap<TableName, Relation>,
    pub variables: BTreeMap<SmolStr, SmolStr>,
    databases: BTreeMap<String, Collation>,
}

impl Memory {
    /// At 2020-09-13 12:26:40.5 UTC, two hours east of it.
    pub fn apply(&mut self, sql: &str, session: &Session) -> Result<(), Error> {
        let variables = &self.variables.clone();
        let execution = Execution { time: Some((1_600_000_000, 500_000_000)), time_zone: "+02:00", variables };
        schema::apply(sql, session, &execution, &LIMITS, self)
    }
}

impl Catalog for Memory {
    fn ignores_name_case(&self) -> bool {
        false
    }

    fn relation(&self, name: &TableName) -> Option<Relation> {
        self.relations.get(name).cloned()
    }

    fn knows_as_free(&self, name: &TableName) -> bool {
        self.database(&name.database).is_some_and(|collation| !collation.charset.is_empty())
    }

    fn knows_database_as_free(&self, _name: &str) -> bool {
        false
    }

    fn children_of(&self, parent: &TableName) -> Vec<TableName> {
        let is_child = |table: Table| table.foreign_keys.iter().any(|key| key.parent == *parent);
        self.relations.keys().filter(|name| self.last_known(name).is_some_and(is_child)).cloned().collect()
    }

    fn create(&mut self, name: &TableName, relation: Relation, _like: Option<&TableName>) {
        self.alter(name, relation);
    }

    fn alter(&mut self, name: &TableName, relation: Relation) {
        self.relations.insert(name.clone(), relation);
    }

    fn last_known(&self, name: &TableName) -> Option<Table> {
        if let Relation::Table(table) = self.relation(name)? { Some(table) } else { None }
    }

    fn rename(&mut self, old: &TableName, new: &TableName) {
        if let Some(relation) = self.relations.remove(old) {
            self.alter(new, relation);
        }
    }

    fn drop(&mut self, name: &TableName) {
        self.relations.remove(name);
    }

    fn restore(&mut self, _dropped: &TableName, _new: &TableName) -> bool {
        false
    }

    fn database(&self, name: &str) -> Option<Collation> {
        self.databases.get(name).cloned()
    }

    fn set_database(&mut self, name: &str, collation: Collation) {
        self.databases.insert(name.into(), collation);
    }

    fn drop_database(&mut self, name: &str) {
        self.databases.remove(name);
        self.relations.retain(|table, _| table.database != name);
    }

    fn restore_database(&mut self, _dropped: &str, _new: &str) {}
}
