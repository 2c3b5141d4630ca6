//! Finding the database of the session that ran a DDL. A schema file has only the database of its own table, so in
//! `RENAME TABLE a TO attic.b` nothing says where `a` was.

use std::collections::BTreeMap;

use ddlgate_change::{Table, fold_case, same_name};
use ddlgate_mysql::{
    qualified,
    sink::{TargetTable, namesakes},
};
use ddlgate_ticdc::{Entry, action};

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
};

impl Context {
    /// Gives the history the database of each DDL up to `through` that leaves it open. One that cannot be decided holds
    /// the feed when it is registered, unless that has happened already.
    pub(super) async fn settle_databases(&self, through: u64, registered_through: u64) -> Result<()> {
        let entries = self.changefeed.directory.history.borrow().without_database(through);
        for entry in entries {
            match self.session_database(&entry).await {
                Err(fatal @ WorkError::Fatal(_)) => return Err(fatal),
                Err(error) if !error.is_outage() && entry.version <= registered_through => {
                    self.changefeed.directory.history.borrow_mut().settle(&entry.path, entry.version, None);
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
            candidates.retain(|table| more.iter().any(|other| same_name(&other.database, &table.database)));
        }
        let file = self.changefeed.directory.store.schema_head(&entry.path).await?;
        // Except for a view, the file's table has the columns of the table that the statement renames, copies or swaps.
        if candidates.len() > 1 && entry.action != action::CREATE_VIEW && others.is_empty() {
            let (wanted, mut alike) =
                (self.changefeed.directory.store.schema_file(&entry.path).await?.columns, Vec::new());
            for table in &candidates {
                let names = self.column_names(table, entry.version).await?;
                let is_alike = names.len() == wanted.len()
                    && names.iter().zip(&wanted).all(|(own, wanted)| same_name(own, &wanted.name));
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
            [only] if !same_name(&only.database, &file.schema) => only.database.clone(),
            [_] => file.schema.clone(),
            _ if only_creates && candidates.iter().any(|table| same_name(&table.database, &file.schema)) => {
                file.schema.clone()
            }
            [one, other, ..] => {
                return Err(WorkError::held(format!(
                    "{}: its Query names a table without the database, and both {} and {} fit. Put the database in the \
                     Query, and start the agent again",
                    entry.path,
                    qualified(one),
                    qualified(other)
                )));
            }
        };
        self.changefeed.directory.history.borrow_mut().settle(&entry.path, entry.version, Some((&file, &database)));
        Ok(database)
    }

    /// The tables of this name just before a version. Where no earlier file tells, a table predates the changefeed, and
    /// every seeded target has it.
    async fn tables_called(&self, name: &str, version: u64) -> Result<Vec<Table>> {
        let mut session = self.target.session().await?;
        let seeded = namesakes(&mut session, name).await?;
        self.target.give_back(session);
        let history = self.changefeed.directory.history.borrow();
        let in_files = history.names().filter(|table| table.name == fold_case(name));
        let latest = in_files.filter_map(|table| history.files_of(table, ..version).next_back());
        let mut tables: BTreeMap<_, _> =
            latest.map(|entry| (fold_case(&entry.table.database), entry.table.clone())).collect();
        for table in seeded.into_iter().filter(|table| !same_name(&table.database, &self.progress.database)) {
            tables.entry(fold_case(&table.database)).or_insert(table);
        }
        Ok(tables
            .into_values()
            .filter(|table| history.exists_before(&table.folded(), version) != Some(false))
            .collect())
    }

    /// Those that a table had just before a version.
    async fn column_names(&self, table: &Table, version: u64) -> Result<Vec<String>> {
        let latest = self.changefeed.directory.history.borrow().files_of(table, ..version).next_back().cloned();
        if let Some(entry) = latest {
            let file = self.changefeed.directory.store.schema_file(&entry.path).await?;
            return Ok(file.columns.into_iter().map(|column| column.name).collect());
        }
        let mut session = self.target.session().await?;
        let found = TargetTable::find(&mut session, self.target.dialect, table).await?;
        self.target.give_back(session);
        Ok(found.into_iter().flat_map(|table| table.columns).map(|column| column.name).collect())
    }
}
