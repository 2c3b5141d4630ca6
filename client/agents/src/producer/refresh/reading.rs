//! Reads what a source shows for some names, in the form in which the coordinator takes it.

use std::collections::BTreeMap;

use ddlgate_client::{SourceDefinition, Table};
use ddlgate_mysql::{create_text, dictionary::Dictionary, quoted};

use crate::{
    definition::{self, Found},
    error::Result,
    producer::ddl::MOST_SQL_BYTES,
};

/// Well within the coordinator's limit on a request.
const SQL_BYTES_PER_BATCH: usize = 2 << 20;

/// What is to become of a definition.
pub(super) enum Wanted {
    IfUnknown,
    Replacement { gap_cause: String },
}

#[derive(Default)]
pub(super) struct Reading {
    /// Each has names and their definitions, and fits in one call.
    pub batches: Vec<(Vec<Table>, Vec<SourceDefinition>)>,
    /// A DDL holds these.
    pub locked: Vec<Table>,
    /// With the reason.
    pub unreadable: Vec<(Table, String)>,
}

/// An empty table name stands for the database itself.
pub(super) async fn read(dictionary: &mut Dictionary, wanted: &BTreeMap<Table, Wanted>) -> Result<Reading> {
    let (mut reading, mut bytes) = (Reading::default(), SQL_BYTES_PER_BATCH);
    for (table, wanted) in wanted {
        let sql = match definition::read(dictionary, &(table.database.clone(), table.name.clone())).await? {
            Some(Found::Definition(sql)) if sql.len() <= MOST_SQL_BYTES => Ok(sql.to_string()),
            Some(Found::Definition(_)) => Err("its definition is longer than a feed keeps".into()),
            Some(Found::Unreadable(why)) => Err(why),
            Some(Found::View) => Ok(create_text::view(&table.name)),
            Some(Found::Nothing) if table.name.is_empty() => continue,
            Some(Found::Nothing) => Ok(format!("DROP TABLE IF EXISTS {}", quoted(&table.name))),
            None => {
                reading.locked.push(table.clone());
                continue;
            }
        };
        let Ok(sql) = sql.map_err(|why| reading.unreadable.push((table.clone(), why))) else { continue };
        let mut definition = SourceDefinition::new(create_text::to_import(&table.database, &sql, &dictionary.version));
        if let Wanted::Replacement { gap_cause } = wanted {
            (definition.replaces, definition.gap_cause) = (true, gap_cause.clone());
        }
        if bytes >= SQL_BYTES_PER_BATCH {
            reading.batches.push(Default::default());
            bytes = 0;
        }
        bytes += sql.len();
        let (tables, definitions) = reading.batches.last_mut().expect("the first definition begins a batch");
        tables.push(table.clone());
        definitions.push(definition);
    }
    Ok(reading)
}
