//! A database that knows nothing of ddlgate. The upstream is one, and so is every target.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::TableName;

pub const DATABASES: [&str; 2] = ["d", "e"];

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    /// Follows from every statement that made or changed the table, in their order.
    pub stamp: u64,
    pub columns: Vec<String>,
    pub rows: BTreeSet<u64>,
}

#[derive(Debug, Clone)]
pub enum Ddl {
    CreateDatabase(&'static str),
    DropDatabase(&'static str),
    Create(TableName),
    CreateLike(TableName, TableName),
    Drop(TableName),
    Truncate(TableName),
    AddColumn(TableName),
    Rename(TableName, TableName),
    Swap(TableName, TableName),
    /// It changes the table, in words that the coordinator cannot read.
    Opaque(TableName),
}

impl Ddl {
    /// `id` is that of the statement, and names what it adds.
    pub fn sql(&self, id: u64) -> String {
        match self {
            Self::CreateDatabase(name) => format!("CREATE DATABASE {name}"),
            Self::DropDatabase(name) => format!("DROP DATABASE {name}"),
            Self::Create(table) => format!("CREATE TABLE {table} (c{id} INT)"),
            Self::CreateLike(table, source) => format!("CREATE TABLE {table} LIKE {source}"),
            Self::Drop(table) => format!("DROP TABLE {table}"),
            Self::Truncate(table) => format!("TRUNCATE {table}"),
            Self::AddColumn(table) => format!("ALTER TABLE {table} ADD c{id} INT"),
            Self::Rename(old, new) => format!("RENAME TABLE {old} TO {new}"),
            Self::Swap(a, b) => format!("RENAME TABLE {a} TO {0}.tmp, {b} TO {a}, {0}.tmp TO {b}", a.database),
            Self::Opaque(_) => format!("FROBNICATE {id}"),
        }
    }

    /// Whether it needs the table's lock.
    pub fn locks(&self, name: &TableName) -> bool {
        match self {
            Self::CreateDatabase(_) => false,
            Self::DropDatabase(database) => name.database == *database,
            Self::Rename(one, other) | Self::Swap(one, other) => one == name || other == name,
            Self::Create(table)
            | Self::CreateLike(table, _)
            | Self::Drop(table)
            | Self::Truncate(table)
            | Self::AddColumn(table)
            | Self::Opaque(table) => table == name,
        }
    }

    pub fn discards_rows(&self) -> bool {
        matches!(self, Self::DropDatabase(_) | Self::Drop(_) | Self::Truncate(_))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Database {
    /// Each with a stamp, which its new tables take in.
    databases: BTreeMap<String, u64>,
    pub tables: BTreeMap<TableName, Table>,
}

fn mix(stamp: u64, id: u64) -> u64 {
    (stamp.rotate_left(17) ^ id).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Database {
    /// `None` where a server would answer with an error. It may then have run in part.
    pub fn run(&mut self, ddl: &Ddl, id: u64) -> Option<()> {
        match ddl {
            Ddl::CreateDatabase(name) => self.databases.insert(name.to_string(), id).is_none().then_some(()),
            Ddl::DropDatabase(name) => {
                self.tables.retain(|table, _| table.database != *name);
                self.databases.remove(*name).map(drop)
            }
            Ddl::Create(name) => self.put(name, Table { stamp: id, columns: vec![format!("c{id}")], rows: [].into() }),
            Ddl::CreateLike(name, source) => {
                let source = self.tables.get(source)?.clone();
                self.put(name, Table { stamp: mix(source.stamp, id), rows: [].into(), ..source })
            }
            Ddl::Drop(name) => self.tables.remove(name).map(drop),
            Ddl::Truncate(name) => self.change(name, id).map(|table| table.rows.clear()),
            Ddl::AddColumn(name) => self.change(name, id).map(|table| table.columns.push(format!("c{id}"))),
            Ddl::Opaque(name) => self.change(name, id).map(|table| table.columns.push(format!("hidden{id}"))),
            Ddl::Rename(old, new) => self.tables.remove(old).and_then(|table| self.put(new, table)),
            Ddl::Swap(one, other) => {
                let (first, second) = (self.tables.remove(one)?, self.tables.remove(other)?);
                self.put(one, second).and(self.put(other, first))
            }
        }
    }

    fn put(&mut self, name: &TableName, table: Table) -> Option<()> {
        let stamp = mix(table.stamp, *self.databases.get(name.database.as_str())?);
        self.tables.insert(name.clone(), Table { stamp, ..table }).is_none().then_some(())
    }

    fn change(&mut self, name: &TableName, id: u64) -> Option<&mut Table> {
        let table = self.tables.get_mut(name)?;
        table.stamp = mix(table.stamp, id);
        Some(table)
    }

    pub fn stamp_of(&self, name: &TableName) -> Option<u64> {
        self.tables.get(name).map(|table| table.stamp)
    }
}
