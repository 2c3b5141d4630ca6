//! What the target has under the names that a statement uses. TiDB ignores their letter case, and the target may not.

use std::collections::{HashMap, hash_map::Entry};

use ddlgate_client::{Statement, Table};
use ddlgate_mysql::{Session, literal, quoted};
use ddlgate_sql::{Dialect, schema::TableName, write};
use mysql_async::Row;

use super::{Server, definition, text};
use crate::storage::{
    directory::{Head, action},
    names::{claims, fold, folded, same, tables_of},
    trouble::{Result, Trouble},
};

/// The target as the writer of statements has to know it.
pub(super) struct Found(pub write::Target);

impl Found {
    pub async fn look_up(session: &mut Session, server: Server, statement: &Statement, head: &Head) -> Result<Self> {
        let dialect = match server {
            Server::MariaDb => Dialect::MariaDb,
            Server::MySql => Dialect::MySql,
            Server::TiDb => Dialect::TiDb,
        };
        let mut found = Self(write::Target::new(dialect, &session.one::<String>("SELECT @@version").await?));
        let claims = claims(&statement.sql, &statement.database);
        let (changed, read) = (tables_of(&claims.changes), tables_of(&claims.reads));
        let of_tables = changed.iter().chain(&read).map(|table| &table.database);
        let own = claims.changed_databases.iter().chain(&claims.dropped_databases);
        found
            .add_databases(session, [&head.schema, &statement.database].into_iter().chain(own).chain(of_tables))
            .await?;

        let mut listings = HashMap::new();
        for table in &changed {
            // The file has the spelling under which the table was created, which saves a search.
            let is_own = folded(table) == folded(&head.name());
            let is_created = is_own && matches!(head.action, action::CREATE_TABLE | action::CREATE_TABLES);
            let table = if is_own { &head.name() } else { table };
            found.add_table(session, table, (!is_created).then_some(&mut listings)).await?;
        }
        for table in &read {
            match found.add_table(session, table, Some(&mut listings)).await {
                // If the statement needs this table after all, the target will say so.
                Ok(()) | Err(Trouble::Refused { .. }) => {}
                Err(trouble) => return Err(trouble),
            }
        }
        // This search opens every table of the database, so it is made only for a statement that may need it.
        let may_change_columns =
            matches!(head.action, action::MODIFY_COLUMN | action::TABLE_CHARSET | action::MULTI_CHANGE);
        if (server == Server::MariaDb && may_change_columns)
            || statement.sql.to_ascii_uppercase().contains("REFERENCES")
        {
            found.add_foreign_keys(session, &found.table(&head.name())).await?;
        }
        Ok(found)
    }

    /// The names of all foreign keys in a table's database, and the tables there whose keys lead to it.
    async fn add_foreign_keys(&mut self, session: &mut Session, table: &Table) -> Result<()> {
        let keys = "constraint_name, table_name, referenced_table_name FROM information_schema.referential_constraints";
        for key in session
            .rows::<Row>(&format!("SELECT {keys} WHERE constraint_schema = {}", literal(&table.database)))
            .await?
        {
            self.0.foreign_keys.push(text(&key, 0));
            if text(&key, 2) == table.name {
                self.add_table(session, &Table::new(&table.database, text(&key, 1)), None).await?;
            }
        }
        Ok(())
    }

    /// The target's spelling, or else the given one.
    pub fn database<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.databases.iter().map(|(own, _)| own.as_str()).find(|own| same(own, name)).unwrap_or(name)
    }

    /// The target's spelling, or else the given one.
    pub fn table(&self, table: &Table) -> Table {
        let mut tables = self.0.tables.iter().map(|(own, _)| own);
        let own = tables.find(|own| same(&own.name, &table.name) && same(&own.database, &table.database));
        Table::new(self.database(&table.database), own.map_or(&*table.name, |own| &own.name))
    }

    async fn add_databases(&mut self, session: &mut Session, names: impl Iterator<Item = &String>) -> Result<()> {
        let all = first_fields(session, "SHOW DATABASES").await?;
        for name in names {
            let is_known = self.0.databases.iter().any(|(own, _)| same(own, name));
            let own = all.iter().find(|own| *own == name).or_else(|| all.iter().find(|own| same(own, name)));
            if let Some(own) = own.filter(|_| !is_known) {
                // A user may see a database's name and yet not its definition.
                let row = session.one::<Row>(&format!("SHOW CREATE DATABASE {}", quoted(own))).await;
                let definition = match row.map_err(Trouble::from) {
                    Err(Trouble::Refused { .. }) => String::new(),
                    row => text(&row?, 1),
                };
                self.0.databases.push((own.clone(), definition));
            }
        }
        Ok(())
    }

    /// With `listings`, which keeps the names of each database's tables by their folded names, it also tries other
    /// spellings.
    async fn add_table(
        &mut self,
        session: &mut Session,
        table: &Table,
        listings: Option<&mut HashMap<String, HashMap<String, String>>>,
    ) -> Result<()> {
        let Some((database, _)) = self.0.databases.iter().find(|(own, _)| same(own, &table.database)) else {
            return Ok(());
        };
        let mut table = Table::new(database, &table.name);
        let mut text = definition(session, &table).await?;
        if let Some(listings) = listings.filter(|_| text.is_none()) {
            let listing = match listings.entry(database.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let names = first_fields(session, &format!("SHOW TABLES FROM {}", quoted(database))).await?;
                    new.insert(names.into_iter().map(|name| (fold(&name), name)).collect())
                }
            };
            if let Some(name) = listing.get(&fold(&table.name)) {
                table.name = name.clone();
                text = definition(session, &table).await?;
            }
        }
        let name = TableName { database: table.database.into(), name: table.name.into() };
        let is_new = self.0.tables.iter().all(|(known, _)| *known != name);
        self.0.tables.extend(text.filter(|_| is_new).map(|text| (name, text)));
        Ok(())
    }
}

async fn first_fields(session: &mut Session, sql: &str) -> Result<Vec<String>> {
    Ok(session.rows::<Row>(sql).await?.iter().map(|row| text(row, 0)).collect())
}

/// The target's tables of this name, in any letter case and in any database.
pub(in crate::storage) async fn namesakes(session: &mut Session, name: &str) -> Result<Vec<Table>> {
    let is_called = format!("LOWER(CONVERT(table_name USING utf8mb4)) = LOWER({})", literal(name));
    let sql = format!("SELECT table_schema, table_name FROM information_schema.tables WHERE {is_called}");
    let tables = session.rows::<Row>(&sql).await?.into_iter().map(|row| Table::new(text(&row, 0), text(&row, 1)));
    Ok(tables.filter(|table| same(&table.name, name)).collect())
}
