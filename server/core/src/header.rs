//! The record of a feed's settings and counters, and how the feed compares names. It is part of the disk format.

use serde::{Deserialize, Serialize};

use crate::{Dialect, Epoch, Name, Position, TableName};

/// The one record that every feed has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub dialect: Dialect,
    pub ignore_name_case: bool,
    pub initial_watermark: Position,
    /// Changes when the feed is rewound, restored or made anew, so that agents drop what they have cached.
    pub incarnation: Name,
    pub last_epoch: Epoch,
    pub last_table_uid: u64,
    pub last_import: u64,
    pub last_rewind: Option<LastRewind>,
    pub compaction: Compaction,
    pub is_deleted: bool,
}

/// Lets a repeat of a rewind be told from a new one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastRewind {
    /// The incarnation that it ended.
    pub of: Name,
    pub to: Position,
}

impl Header {
    /// The spelling under which a database or table is compared.
    pub fn fold(&self, name: &str) -> Name {
        if self.ignore_name_case { lower_case(name) } else { name.into() }
    }

    pub fn fold_table(&self, table: &TableName) -> TableName {
        match self.ignore_name_case {
            true => TableName { database: lower_case(&table.database), name: lower_case(&table.name) },
            false => table.clone(),
        }
    }
}

/// How far compaction has got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Compaction {
    /// The horizon. Statements at or below it are gone, and schemas below it.
    pub through: Position,
    /// Up to here, a table may have been dropped and have left no trace.
    pub forgotten_through: Position,
    /// The last version whose predecessors are gone.
    pub swept: Option<(Position, TableName)>,
}

/// Lowers a name letter by letter, as the servers do. `str::to_lowercase` would treat a final sigma differently.
pub(crate) fn lower_case(name: &str) -> Name {
    ddlgate_sql::folded_letters(name).collect()
}
