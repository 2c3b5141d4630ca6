//! Finding the database of the session that ran a DDL. A schema file has only the database of its own table, so in
//! `RENAME TABLE a TO attic.b` nothing says where `a` was.

use std::collections::BTreeMap;

use ddlgate_client::Table;

use crate::storage::{
    context::Context,
    directory::{Entry, action},
    names::{fold, folded, qualified, same},
    sink::{TargetTable, namesakes},
    trouble::{Result, Trouble, held},
};

impl Context {
    /// Gives the history the database of each DDL up to `through` that leaves it open. One that cannot be decided holds
    /// the feed when it is registered, unless that has happened already.
    pub(super) async fn settle_databases(&self, through: u64, registered_through: u64) -> Result<()> {
        let entries = self.directory.history.borrow().without_database(through);
        for entry in entries {
            match self.session_database(&entry).await {
                Err(fatal @ Trouble::Fatal(_)) => return Err(fatal),
                Err(Trouble::Held(_)) if entry.version <= registered_through => {
                    self.directory.history.borrow_mut().settle(&entry.path, entry.version, None);
                }
                Ok(_) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// It is the one database that had all the tables that the statement names without one.
    pub(super) async fn session_database(&self, entry: &Entry) -> Result<String> {
        let Some((first, others)) = entry.unqualified.split_first() else { return Ok(entry.database.clone()) };
        let mut candidates = self.tables_called(first, entry.version).await?;
        for name in others {
            let more = self.tables_called(name, entry.version).await?;
            candidates.retain(|table| more.iter().any(|other| same(&other.database, &table.database)));
        }
        let file = self.directory.store.schema_head(&entry.path).await?;
        // Except for a view, the file's table has the columns of the table that the statement renames, copies or swaps.
        if candidates.len() > 1 && entry.action != action::CREATE_VIEW && others.is_empty() {
            let (wanted, mut alike) = (self.directory.store.schema_file(&entry.path).await?.columns, Vec::new());
            for table in &candidates {
                let names = self.column_names(table, entry.version).await?;
                let is_alike = names.len() == wanted.len()
                    && names.iter().zip(&wanted).all(|(own, wanted)| same(own, &wanted.name));
                alike.extend(is_alike.then(|| table.clone()));
            }
            if !alike.is_empty() {
                candidates = alike;
            }
        }
        // A CREATE moves no rows, and nearly always runs in the database of what it creates.
        let only_creates = matches!(entry.action, action::CREATE_TABLE | action::CREATE_TABLES | action::CREATE_VIEW);
        let database = match &candidates[..] {
            [] => file.schema.clone(),
            [only] if !same(&only.database, &file.schema) => only.database.clone(),
            [_] => file.schema.clone(),
            _ if only_creates && candidates.iter().any(|table| same(&table.database, &file.schema)) => {
                file.schema.clone()
            }
            [one, other, ..] => {
                return Err(held!(
                    "{}: its Query names a table without the database, and both {} and {} fit. Put the database in the \
                     Query, and start the agent again",
                    entry.path,
                    qualified(one),
                    qualified(other)
                ));
            }
        };
        self.directory.history.borrow_mut().settle(&entry.path, entry.version, Some((&file, &database)));
        Ok(database)
    }

    /// The tables of this name just before a version. Where no earlier file tells, a table predates the changefeed, and
    /// every seeded target has it.
    async fn tables_called(&self, name: &str, version: u64) -> Result<Vec<Table>> {
        let mut session = self.target.session().await?;
        let seeded = namesakes(&mut session, name).await?;
        self.target.give_back(session);
        let history = self.directory.history.borrow();
        let in_files = history.names().filter(|table| table.name == fold(name));
        let latest = in_files.filter_map(|table| history.files_of(table, ..version).next_back());
        let mut tables: BTreeMap<_, _> =
            latest.map(|entry| (fold(&entry.table.database), entry.table.clone())).collect();
        for table in seeded.into_iter().filter(|table| !same(&table.database, &self.progress.database)) {
            tables.entry(fold(&table.database)).or_insert(table);
        }
        Ok(tables.into_values().filter(|table| history.exists_before(&folded(table), version) != Some(false)).collect())
    }

    /// Those that a table had just before a version.
    async fn column_names(&self, table: &Table, version: u64) -> Result<Vec<String>> {
        let latest = self.directory.history.borrow().files_of(table, ..version).next_back().cloned();
        if let Some(entry) = latest {
            let file = self.directory.store.schema_file(&entry.path).await?;
            return Ok(file.columns.into_iter().map(|column| column.name).collect());
        }
        let mut session = self.target.session().await?;
        let found = TargetTable::find(&mut session, self.target.server, table).await?;
        self.target.give_back(session);
        Ok(found.into_iter().flat_map(|table| table.columns).map(|column| column.name).collect())
    }
}
