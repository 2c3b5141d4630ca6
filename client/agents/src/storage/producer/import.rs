//! Telling the catalog about the tables that predate the changefeed, and so have no CREATE in it.

use std::{collections::BTreeMap, rc::Rc};

use ddlgate_change::same_name;
use ddlgate_client::{Error, Reason};
use ddlgate_mysql::{
    literal, qualified, quoted,
    sink::{TargetTable, definition},
};
use ddlgate_ticdc::{Column, Entry, SchemaFile, action};

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
};

/// The schema files that have not been compared with the catalog, by version and path.
#[derive(Default)]
pub(in crate::storage) struct Imports(BTreeMap<(u64, String), Rc<Entry>>);

impl Imports {
    pub fn watch(&mut self, entries: &[Rc<Entry>]) {
        use action::*;
        let has_table = |entry: &&Rc<Entry>| {
            let is_other = matches!(entry.action, CREATE_TABLE | CREATE_TABLES | DROP_TABLE | CREATE_VIEW | DROP_VIEW);
            !entry.table.name.is_empty() && !is_other
        };
        self.0
            .extend(entries.iter().filter(has_table).map(|entry| ((entry.version, entry.path.clone()), entry.clone())));
    }

    /// Oldest first, since the catalog derives the rest. A failure costs only projections, so it holds nothing back.
    pub async fn import_through(&mut self, context: &Context, watermark: u64) -> Result<()> {
        let later = self.0.split_off(&(watermark.saturating_add(1), String::new()));
        for (key, entry) in std::mem::replace(&mut self.0, later) {
            let is_first =
                context.changefeed.directory.history.borrow().files_of(&entry.table, ..entry.version).next().is_none();
            if !is_first && entry.statement.is_some() {
                continue;
            }
            match context.import(&entry).await {
                // The horizon has just moved.
                Err(WorkError::Fatal(crate::Error::Coordinator(error)))
                    if error.reason() == Some(Reason::Compacted) =>
                {
                    self.0.insert(key, entry);
                }
                Err(WorkError::Fatal(crate::Error::Coordinator(Error::Refused { message, .. }))) => {
                    tracing::warn!(cause = message, "the catalog did not take {:?}", entry.path);
                }
                Err(fatal @ WorkError::Fatal(_)) => return Err(fatal),
                Err(_) => drop(self.0.insert(key, entry)),
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

impl Context {
    async fn import(&self, entry: &Entry) -> Result<()> {
        let (feed, mut position) = (&self.options.feed, entry.version);
        let mut known = self.client.schema(feed, &entry.table, position).await;
        // A table's shape is written with its first rows, which may come long after its version.
        if known.as_ref().is_err_and(|error| error.reason() == Some(Reason::Compacted)) {
            position = self.horizon().await?;
            let next_ddl = self.changefeed.directory.history.borrow().next_ddl_of(&entry.table, entry.version);
            if next_ddl.is_none_or(|version| version > position) {
                known = self.client.schema(feed, &entry.table, position).await;
                if let Err(error) = &known
                    && error.reason() == Some(Reason::Compacted)
                {
                    return Err(error.clone().into());
                }
            }
        }
        match known {
            Err(error) if matches!(error.reason(), Some(Reason::SchemaUnknown | Reason::TableNotFound)) => {}
            // Also if that is history which the feed does not have.
            Ok(_) | Err(Error::Refused { .. }) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let file = self.changefeed.directory.store.schema_file(&entry.path).await?;
        if file.columns.is_empty() {
            return Ok(());
        }
        // The target's definition has the keys and generated columns, which the file lacks.
        let sql = self.definition_like(&file).await.ok().flatten().unwrap_or_else(|| create_table(&file));
        let statement = self.statement(&sql, &file.head.schema, entry.version, &entry.path);
        let repair = self.client.repair(feed, "the storage agent found a table that predates the feed");
        Ok(repair.set_schema(position, &[statement]).await.map(drop)?)
    }

    async fn definition_like(&self, file: &SchemaFile) -> Result<Option<String>> {
        let (mut session, name) = (self.target.session().await?, file.head.name());
        let table = TargetTable::find(&mut session, self.target.dialect, &name).await?;
        let sql = definition(&mut session, &name).await?;
        self.target.give_back(session);
        let is_alike = table.is_some_and(|table| {
            table.columns.len() == file.columns.len()
                && table.columns.iter().zip(&file.columns).all(|(own, wanted)| same_name(&own.name, &wanted.name))
        });
        Ok(sql.filter(|_| is_alike))
    }
}

fn create_table(file: &SchemaFile) -> String {
    let key = file.columns.iter().filter(|column| column.is_in_primary_key()).map(|column| quoted(&column.name));
    let key = Some(key.collect::<Vec<_>>().join(", ")).filter(|key| !key.is_empty());
    let parts = file.columns.iter().map(column_definition).chain(key.map(|key| format!("PRIMARY KEY ({key})")));
    format!("CREATE TABLE {} ({})", qualified(&file.head.name()), parts.collect::<Vec<_>>().join(", "))
}

fn column_definition(column: &Column) -> String {
    let bare_type = column.bare_type();
    let size: Vec<String> = match bare_type.as_str() {
        "ENUM" | "SET" if column.members.is_empty() => vec![literal("")],
        "ENUM" | "SET" => column.members.iter().map(|member| literal(member)).collect(),
        "VARCHAR" | "VARBINARY" if column.precision.is_none() => vec!["255".into()],
        "DECIMAL" | "CHAR" | "VARCHAR" | "BINARY" | "VARBINARY" | "BIT" | "DATETIME" | "TIMESTAMP" | "TIME" => {
            column.precision.iter().chain(&column.scale).cloned().collect()
        }
        _ => Vec::new(),
    };
    let size = if size.is_empty() { String::new() } else { format!("({})", size.join(",")) };
    let sign = if column.type_name.ends_with("UNSIGNED") { " UNSIGNED" } else { "" };
    let null = if column.is_nullable() { "NULL" } else { "NOT NULL" };
    format!("{} {bare_type}{size}{sign} {null}", quoted(&column.name))
}
