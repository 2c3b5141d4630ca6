//! What the sink has of each table: all of its rows, a first part of them, or none that count.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ddlgate_client::Table;
use serde::{Deserialize, Serialize};

use super::{Snapshots, entries, key::Key};
use crate::error::Result;

const KIND: &str = "copy";

/// It is stored with the sink's progress, so its names are part of the format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Copy {
    /// It awaits a snapshot, and whatever the sink has under its name is somebody else's.
    Wanted,
    /// It awaits a snapshot, which replaces whatever the sink has under its name.
    Void,
    /// A snapshot has brought the rows up to this key.
    Through(Key),
    Complete,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    copy: Copy,
    /// The sink's own name for the table.
    route: (String, String),
}

pub(super) struct Copies {
    /// That of a table without an entry.
    default: Copy,
    takes_snapshots: bool,
    tables: HashMap<Table, Copy>,
    /// The names whose entries the sink has not been given.
    changed: BTreeSet<Table>,
    /// Goes up whenever a table comes to await a snapshot.
    pub revision: u64,
    /// Goes up with every change.
    pub changes: u64,
}

impl Copies {
    /// `route` gives the sink's name for a table. An entry that was stored with another says nothing of that one.
    pub fn load(
        snapshots: Snapshots,
        stores_tables: bool,
        stored: &BTreeMap<String, String>,
        route: impl Fn(&Table) -> Table,
    ) -> Result<Self> {
        let default = match snapshots {
            Snapshots::Off | Snapshots::Seeded => Copy::Complete,
            Snapshots::On if stores_tables => Copy::Wanted,
            // Such a sink may have been given a part of the table before a restart.
            Snapshots::On => Copy::Void,
        };
        let mut tables = HashMap::new();
        for ((database, name), Entry { copy, route: (to_database, to_name) }) in
            entries::read::<(String, String), Entry>(stored, KIND)?
        {
            let table = Table::new(database, name);
            if route(&table) == Table::new(to_database, to_name) {
                tables.insert(table, copy);
            }
        }
        Ok(Self {
            default,
            takes_snapshots: snapshots != Snapshots::Off,
            tables,
            changed: BTreeSet::new(),
            revision: 0,
            changes: 0,
        })
    }

    pub fn takes_snapshots(&self) -> bool {
        self.takes_snapshots
    }

    pub fn of(&self, table: &Table) -> &Copy {
        self.tables.get(table).unwrap_or(&self.default)
    }

    /// Whether the sink has the table, with some or all of its rows.
    pub fn has(&self, table: &Table) -> bool {
        matches!(self.of(table), Copy::Through(_) | Copy::Complete)
    }

    /// The uids of the complete ones among these tables.
    pub fn complete_among<'a>(&self, tables: impl Iterator<Item = (&'a Table, u64)>) -> HashSet<u64> {
        tables.filter(|(table, _)| *self.of(table) == Copy::Complete).map(|(_, uid)| uid).collect()
    }

    pub fn has_entry(&self, table: &Table) -> bool {
        self.tables.contains_key(table)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Table, &Copy)> {
        self.tables.iter()
    }

    /// `None` forgets the name. Without snapshots every table counts as complete, and nothing is noted.
    pub fn set(&mut self, table: &Table, copy: Option<Copy>) {
        if self.takes_snapshots && self.tables.get(table) != copy.as_ref() {
            self.revision += u64::from(self.has(table) && matches!(copy, None | Some(Copy::Wanted | Copy::Void)));
            self.changed.insert(table.clone());
            self.changes += 1;
            match copy {
                Some(copy) => self.tables.insert(table.clone(), copy),
                None => self.tables.remove(table),
            };
        }
    }

    /// Has the table snapshotted again. That is right at any moment, whatever has been applied to it.
    pub fn void(&mut self, table: &Table, why: &str) {
        if self.has(table) && self.takes_snapshots {
            tracing::info!("{table} will be snapshotted, since {why}");
            self.set(table, Some(Copy::Void));
        }
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Adds the entries that have changed since the last call.
    pub fn take_changes(&mut self, changes: &mut BTreeMap<String, String>, route: impl Fn(&Table) -> Table) {
        for table in std::mem::take(&mut self.changed) {
            let Table { database, name } = route(&table);
            let entry = self.tables.get(&table).map(|copy| Entry { copy: copy.clone(), route: (database, name) });
            entries::write(changes, KIND, &(&table.database, &table.name), entry.as_ref());
        }
    }
}
