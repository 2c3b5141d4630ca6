//! What the target has under the names that a statement uses.

use std::collections::{HashMap, hash_map::Entry};

use ddlgate_change::{Table, fold_case};
use ddlgate_sql::{Claims, schema::TableName, write};
use mysql_async::Row;

use super::{ApplyError, Result, Target, definition, same, text};
use crate::{Session, dictionary::LISTING_TIME, literal, quoted};

/// Collects what [`ddlgate_sql::write`] has to know of the target to write one statement.
///
/// Make one for each DDL, once its [`DdlRun`](super::DdlRun) has begun. Names that the target lacks are passed over.
pub struct Lookup {
    /// What has been found so far.
    pub found: write::Target,
    ignores_case: bool,
    /// The names of all databases.
    databases: Vec<String>,
    /// For each database that has been listed, the names of its tables by their folded names.
    listings: HashMap<String, HashMap<String, String>>,
}

impl Lookup {
    /// `ignores_case` says whether the source ignores the letter case of names. Its statements may then spell a name in
    /// another way than the target does, so other spellings are tried.
    pub async fn new(session: &mut Session, target: &Target, ignores_case: bool) -> Result<Self> {
        Ok(Self {
            found: write::Target::new(target.dialect, &session.one::<String>("SELECT @@version").await?),
            ignores_case,
            databases: first_fields(session, "SHOW DATABASES").await?,
            listings: HashMap::new(),
        })
    }

    /// Looks up all that a statement changes or reads. `created` is a table that the statement creates, for which no
    /// other spelling is sought, since that takes a listing of its database.
    pub async fn add_claims(&mut self, session: &mut Session, claims: &Claims, created: Option<&Table>) -> Result<()> {
        for database in claims.changed_databases.iter().chain(&claims.dropped_databases) {
            self.add_database(session, database).await?;
        }
        for object in &claims.changes {
            let table = Table::new(&object.database, &object.name);
            let created = created.filter(|created| self.is_same_table(&created.database, &created.name, &table));
            self.add(session, created.unwrap_or(&table), created.is_none()).await?;
        }
        for object in &claims.reads {
            match self.add_table(session, &Table::new(&object.database, &object.name)).await {
                // If the statement needs this table after all, the target will say so.
                Ok(()) | Err(ApplyError::Refused { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Looks up a database.
    pub async fn add_database(&mut self, session: &mut Session, name: &str) -> Result<()> {
        let exact = self.databases.iter().find(|own| *own == name);
        let own = exact.or_else(|| self.databases.iter().find(|own| self.is_same(own, name)));
        if let Some(own) = own.filter(|_| self.known_database(name).is_none()) {
            // A user may see a database's name and yet not its definition.
            let row = session.one::<Row>(&format!("SHOW CREATE DATABASE {}", quoted(own))).await;
            let definition = match row.map_err(ApplyError::from) {
                Err(ApplyError::Refused { .. }) => String::new(),
                row => text(&row?, 1),
            };
            self.found.databases.push((own.clone(), definition));
        }
        Ok(())
    }

    /// Looks up a table or a view, and its database.
    pub async fn add_table(&mut self, session: &mut Session, table: &Table) -> Result<()> {
        self.add(session, table, true).await
    }

    /// Looks up the names of all foreign keys in a table's database, and the tables there whose keys lead to it. The
    /// target opens every table of the database for this, so ask only for a statement that may need it.
    pub async fn add_foreign_keys(&mut self, session: &mut Session, table: &Table) -> Result<()> {
        let table = self.table(table);
        let keys = "constraint_name, table_name, referenced_table_name FROM information_schema.referential_constraints";
        let sql = format!("SELECT {keys} WHERE constraint_schema = {}", literal(&table.database));
        for key in session.rows::<Row>(&sql).await? {
            self.found.foreign_keys.push(text(&key, 0));
            if text(&key, 2) == table.name {
                self.add(session, &Table::new(&table.database, text(&key, 1)), false).await?;
            }
        }
        Ok(())
    }

    /// Looks up the tables of every database whose foreign keys lead to a table. The target opens all its tables for this.
    pub async fn add_children(&mut self, session: &mut Session, parent: &Table) -> Result<()> {
        let (database, name) = (literal(&parent.database), literal(&parent.name));
        let keys = "DISTINCT constraint_schema, table_name FROM information_schema.referential_constraints";
        let sql =
            format!("SELECT {keys} WHERE unique_constraint_schema = {database} AND referenced_table_name = {name}");
        for child in session.rows_within::<Row>(LISTING_TIME, &sql).await? {
            self.add(session, &Table::new(text(&child, 0), text(&child, 1)), false).await?;
        }
        Ok(())
    }

    /// The target's spelling of a database that has been found, or else the given one.
    pub fn database<'a>(&'a self, name: &'a str) -> &'a str {
        self.known_database(name).unwrap_or(name)
    }

    /// The target's spelling of a table that has been found, or else the given one.
    pub fn table(&self, table: &Table) -> Table {
        Table::new(self.database(&table.database), self.known_table(table).unwrap_or(&table.name))
    }

    fn is_same(&self, one: &str, other: &str) -> bool {
        if self.ignores_case { same(one, other) } else { one == other }
    }

    fn is_same_table(&self, database: &str, name: &str, table: &Table) -> bool {
        self.is_same(name, &table.name) && self.is_same(database, &table.database)
    }

    fn known_database(&self, name: &str) -> Option<&str> {
        self.found.databases.iter().map(|(own, _)| own.as_str()).find(|own| self.is_same(own, name))
    }

    fn known_table(&self, table: &Table) -> Option<&str> {
        let mut tables = self.found.tables.iter().map(|(own, _)| own);
        tables.find(|own| self.is_same_table(&own.database, &own.name, table)).map(|own| &*own.name)
    }

    async fn add(&mut self, session: &mut Session, table: &Table, tries_spellings: bool) -> Result<()> {
        self.add_database(session, &table.database).await?;
        let Some(database) = self.known_database(&table.database) else { return Ok(()) };
        if self.known_table(table).is_some() {
            return Ok(());
        }
        let mut table = Table::new(database, &table.name);
        let mut text = definition(session, &table).await?;
        if text.is_none() && tries_spellings && self.ignores_case {
            let listing = match self.listings.entry(table.database.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let names = first_fields(session, &format!("SHOW TABLES FROM {}", quoted(new.key()))).await?;
                    new.insert(names.into_iter().map(|name| (fold_case(&name), name)).collect())
                }
            };
            if let Some(name) = listing.get(&fold_case(&table.name)) {
                table.name = name.clone();
                text = definition(session, &table).await?;
            }
        }
        let name = TableName { database: table.database.into(), name: table.name.into() };
        self.found.tables.extend(text.map(|text| (name, text)));
        Ok(())
    }
}

async fn first_fields(session: &mut Session, sql: &str) -> Result<Vec<String>> {
    Ok(session.rows::<Row>(sql).await?.iter().map(|row| text(row, 0)).collect())
}

/// The target's tables of this name, in any letter case and in any database.
pub async fn namesakes(session: &mut Session, name: &str) -> Result<Vec<Table>> {
    let is_called = format!("LOWER(CONVERT(table_name USING utf8mb4)) = LOWER({})", literal(name));
    let sql = format!("SELECT table_schema, table_name FROM information_schema.tables WHERE {is_called}");
    let tables = session.rows::<Row>(&sql).await?.into_iter().map(|row| Table::new(text(&row, 0), text(&row, 1)));
    Ok(tables.filter(|table| same(&table.name, name)).collect())
}
