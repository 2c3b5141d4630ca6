//! Which definitions the DDLs of a stretch of the log changed, and where. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_binlog::event::Ddl;
use ddlgate_client::fold_case;
use ddlgate_sql::{Dialect, Namespace, ObjectName, Redefinition, Session, redefinition, shown_parents};

/// A database and a table in it. The database itself has an empty table name, and so sorts before its tables.
pub(in crate::producer) type Name = (String, String);

/// Each list of positions is ascending.
pub(super) struct Touches {
    dialect: Dialect,
    ignores_name_case: bool,
    of_name: BTreeMap<Name, Vec<u64>>,
    /// DDLs that may have renamed a table or its columns, which shows in its children's foreign keys.
    renames: BTreeMap<Name, Vec<u64>>,
    of_whole_database: BTreeMap<String, Vec<u64>>,
    of_everything: Vec<u64>,
    /// The tables whose last DDL spells out all that they are.
    created: BTreeSet<Name>,
}

impl Touches {
    pub fn new(dialect: Dialect, ignores_name_case: bool) -> Self {
        let (of_name, renames, of_whole_database, of_everything, created) = Default::default();
        Self { dialect, ignores_name_case, of_name, renames, of_whole_database, of_everything, created }
    }

    pub fn name(&self, database: &str, table: &str) -> Name {
        let fold = |name: &str| if self.ignores_name_case { fold_case(name) } else { name.to_owned() };
        (fold(database), fold(table))
    }

    pub fn note(&mut self, position: u64, Ddl { statement, flaw }: &Ddl) {
        let session = statement.session(self.dialect);
        let redefinition = redefinition(&statement.sql, &session);
        if redefinition == Redefinition::None {
            return;
        }
        let claims = ddlgate_change::claims_of(&statement.sql, &session);
        let Some(claims) = claims.filter(|claims| !claims.everything) else {
            return self.of_everything.push(position);
        };
        let is_whole = flaw.is_none() && redefinition == Redefinition::Whole;
        for name in self.tables_among(&claims.changes) {
            if redefinition == Redefinition::Renaming {
                self.renames.entry(name.clone()).or_default().push(position);
            }
            let _ = if is_whole { self.created.insert(name.clone()) } else { self.created.remove(&name) };
            self.of_name.entry(name).or_default().push(position);
        }
        for database in claims.changed_databases.iter().chain(&claims.dropped_databases) {
            self.of_name.entry(self.name(database, "")).or_default().push(position);
        }
        for database in &claims.dropped_databases {
            self.of_whole_database.entry(self.name(database, "").0).or_default().push(position);
        }
    }

    /// The parents of the foreign keys in a CREATE statement.
    pub fn parents_in(&self, database: &str, sql: &str) -> Vec<Name> {
        let parents = shown_parents(sql, &Session { dialect: self.dialect, database, sql_mode: "" });
        parents.iter().map(|(database, table)| self.name(database, table)).collect()
    }

    /// Every name that a DDL changed.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.of_name.keys()
    }

    pub fn was_just_created(&self, name: &Name) -> bool {
        self.created.contains(name)
    }

    pub fn may_be_renamed(&self, name: &Name) -> bool {
        self.renames.contains_key(name)
    }

    /// Whether a DDL above `after` and at or below `through` changed the definition.
    pub fn any_between(&self, name: &Name, parents: &[Name], after: u64, through: u64) -> bool {
        let own = [self.of_name.get(name), self.of_whole_database.get(&name.0), Some(&self.of_everything)];
        own.into_iter().chain(parents.iter().map(|parent| self.renames.get(parent))).flatten().any(|positions| {
            positions.get(positions.partition_point(|position| *position <= after)).is_some_and(|next| *next <= through)
        })
    }

    fn tables_among(&self, objects: &[ObjectName]) -> Vec<Name> {
        let tables = objects.iter().filter(|object| object.namespace == Namespace::Table);
        tables.map(|table| self.name(&table.database, &table.name)).collect()
    }
}
