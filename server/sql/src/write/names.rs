//! The target's spelling of databases and tables. TiDB ignores the letter case of their names, and the target may not.

use smol_str::SmolStr;

use super::{Writer, commas, quoted, same};
use crate::Rename;
use crate::ast::Name;
use crate::schema::TableName;

pub(super) fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.database), quoted(&table.name))
}

/// One atomic RENAME TABLE of these steps, which every dialect takes.
pub fn rename_tables(steps: impl IntoIterator<Item = Rename>) -> String {
    let name = |(database, name): (String, String)| format!("{}.{}", quoted(&database), quoted(&name));
    format!("RENAME TABLE {}", commas(steps.into_iter().map(|(old, new)| format!("{} TO {}", name(old), name(new)))))
}

impl<'a> Writer<'a> {
    /// Whether the source takes the two for one name of a database or a table.
    pub(super) fn same_name(&self, one: &str, other: &str) -> bool {
        if self.context.is_tidb() { same(one, other) } else { one == other }
    }

    pub(super) fn same_table(&self, one: &TableName, other: &TableName) -> bool {
        self.same_name(&one.name, &other.name) && self.same_name(&one.database, &other.database)
    }

    /// With its definition.
    pub(super) fn find_database(&self, name: &str) -> Option<&'a (String, String)> {
        self.target.databases.iter().find(|(own, _)| self.same_name(own, name))
    }

    /// With its definition.
    pub(super) fn find_table(&self, name: &TableName) -> Option<&'a (TableName, String)> {
        self.target.tables.iter().find(|(own, _)| self.same_table(own, name))
    }

    pub(super) fn database_name<'n>(&self, name: &'n str) -> &'n str
    where
        'a: 'n,
    {
        self.find_database(name).map_or(name, |(own, _)| own)
    }

    /// For a name that the statement gives to a table, which keeps the statement's spelling.
    pub(super) fn new_name(&self, name: &Name) -> TableName {
        let name = self.name_at_source(name);
        match self.mirror {
            Some(mirror) => (mirror.route)(name),
            None => {
                let name = (self.route)(name);
                TableName { database: self.database_name(&name.database).into(), ..name }
            }
        }
    }

    pub(super) fn routed_database(&self, database: &str) -> SmolStr {
        self.new_name(&Name { database: Some(database.into()), name: "".into() }).database
    }

    pub(super) fn name_at_source(&self, name: &Name) -> TableName {
        self.context.resolve(name)
    }

    /// For a name that a table has already.
    pub(super) fn existing_name(&self, name: &Name) -> TableName {
        let name = self.new_name(name);
        self.find_table(&name).map_or(name, |(own, _)| own.clone())
    }

    /// The same as SQL.
    pub(super) fn existing(&self, name: &Name) -> String {
        qualified(&self.existing_name(name))
    }
}
