//! Holds the log's table maps against the catalog, which is how the producer notices a change that was never logged.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use ddlgate_binlog::{
    event::Bytes,
    rows::{Plan, TableMap},
};
use ddlgate_change::SYSTEM_DATABASES;
use ddlgate_client::{Client, Gap, GapKind, Reason, Table, fold_case};
use ddlgate_mysql::charsets::CharsetDecoders;
use ddlgate_sql::Dialect;

use super::{refresh::phrase, reporter::Reporter};
use crate::error::Result;

/// A map begins with its table's id and its flags. Both change while the table stays the same.
const VOLATILE_BYTES: usize = 8;

/// The last map that each table had, so that only a new one costs a call. It does no I/O.
#[derive(Default)]
pub(super) struct SeenMaps {
    hasher: RandomState,
    hashes: HashSet<u64>,
    /// By the table's name in lower case.
    of_table: HashMap<Table, Vec<(Table, u64)>>,
}

impl SeenMaps {
    /// True for the first map of a table, for one that differs from the last, and for the first after a DDL.
    pub fn is_new(&mut self, map: &[u8]) -> bool {
        let hash = self.hasher.hash_one(map.get(VOLATILE_BYTES..));
        if self.hashes.contains(&hash) {
            return false;
        }
        let Ok((_, table)) = TableMap::identity(&mut Bytes(map)) else { return false };
        let spellings = self.of_table.entry(folded(&table)).or_default();
        for (_, former) in spellings.extract_if(.., |(name, _)| *name == table) {
            self.hashes.remove(&former);
        }
        spellings.push((table, hash));
        self.hashes.insert(hash)
    }

    /// `None` stands for all tables.
    pub fn forget(&mut self, tables: Option<&[Table]>) {
        let Some(tables) = tables else { return *self = Self::default() };
        for (_, hash) in tables.iter().filter_map(|table| self.of_table.remove(&folded(table))).flatten() {
            self.hashes.remove(&hash);
        }
    }
}

fn folded(table: &Table) -> Table {
    Table::new(fold_case(&table.database), fold_case(&table.name))
}

pub(super) struct MapChecker<'a> {
    pub client: &'a Client,
    pub feed: &'a str,
    pub dialect: Dialect,
    pub decoders: CharsetDecoders,
}

impl MapChecker<'_> {
    /// Takes the new maps of the transaction at a position. Every earlier DDL must be stable.
    ///
    /// Just before the transaction, a table that contradicts the catalog gets a gap, and one that the catalog lacks
    /// becomes unknown. Either is then read from the source. Returns the tables that lack only a character set.
    pub async fn check(&mut self, reporter: &mut Reporter, position: u64, maps: &[Vec<u8>]) -> Result<Vec<Table>> {
        let (mut unseen, mut contradicted, mut causes, mut incomplete) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // A map that cannot be decoded concerns only those who read its rows.
        for map in maps.iter().filter_map(|map| TableMap::decode(map, self.dialect).ok()) {
            if SYSTEM_DATABASES.contains(&map.table.database.as_str()) {
                continue;
            }
            match self.client.schema(self.feed, &map.table, reporter.watermark()).await {
                Ok(schema) => {
                    let plan = Plan::new(&schema, &mut self.decoders).await?;
                    if let Err(cause) = plan.fields(&map) {
                        causes.push(format!("{}: {cause}", map.table));
                        contradicted.push(map.table);
                    } else if plan.unreadable_text().is_some() {
                        incomplete.push(map.table);
                    }
                }
                Err(error) => match error.reason() {
                    Some(Reason::TableNotFound) => unseen.push(map.table),
                    // Another producer of the feed may lag, and a name may be one that no feed takes.
                    Some(Reason::SchemaUnknown | Reason::NotStable | Reason::InvalidField | Reason::LimitExceeded) => {}
                    _ => return Err(error.into()),
                },
            }
        }
        if !causes.is_empty() {
            let cause = phrase(format!("the log contradicts the schema of {}", causes.join("; ")));
            reporter
                .report_gap(position - 1, 0, &Gap::new(GapKind::SchemaContradicted, cause, Some(contradicted)), "")
                .await?;
        }
        reporter.report_unknown(position - 1, &unseen, "the log has rows of it, and no DDL that made it").await?;
        Ok(incomplete)
    }
}
