//! What a consumer is told of a DDL beside its text.

use std::sync::Arc;

use ddlgate_sql::{DdlKind, ddl_kind};

use crate::{Dialect, Name, Statement, TableName, claims::Claims};

/// A DDL's kind and what it changes. Names are folded as the feed says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DdlSummary {
    /// `None` for a gap, and for a statement whose leading words are not known.
    pub kind: Option<DdlKind>,
    claims: Arc<Claims>,
}

impl DdlSummary {
    pub(crate) fn of(statement: &Statement, claims: &Arc<Claims>, dialect: Dialect) -> Self {
        Self { kind: ddl_kind(&statement.sql, &statement.session(dialect)), claims: claims.clone() }
    }

    /// The tables, views and sequences that it changes, sorted.
    pub fn tables(&self) -> impl Iterator<Item = &TableName> {
        self.claims.changed_tables()
    }

    /// The databases that it creates, alters or drops, sorted.
    pub fn databases(&self) -> impl Iterator<Item = &Name> {
        self.claims.changed_databases()
    }

    /// Whether its tables are not known, so that it counts as changing everything.
    pub fn changes_all_tables(&self) -> bool {
        self.claims.not_understood
    }

    /// Whether it may throw away rows or columns.
    pub fn discards_data(&self) -> bool {
        self.claims.discards_data
    }

    /// What the DDL counts towards the size of a reply. As a rule its names are a part of its text, but a database's name
    /// is repeated for each table.
    pub(crate) fn bytes_with(&self, statement: &Statement) -> usize {
        let tables = self.tables().map(|table| table.database.len() + table.name.len());
        statement.bytes().max(tables.chain(self.databases().map(Name::len)).sum())
    }
}
