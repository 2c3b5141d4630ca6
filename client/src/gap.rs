//! Changes upstream for which the feed has no statement.

use ddlgate_proto::v1::{self as proto, GapKind};

use crate::Table;

/// A change upstream for which the feed has no statement. It is ordered as a DDL is, and has a DDL's key. A gated tier
/// waits there until an operator skips or replaces it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// How it came about.
    pub kind: GapKind,
    /// What happened, for a person. It must not quote a statement, which may hold a password.
    pub cause: String,
    /// The tables that it may have changed. `None`: any.
    pub tables: Option<Vec<Table>>,
}

impl Gap {
    /// Makes a gap on these tables, or with `None` on any.
    pub fn new(kind: GapKind, cause: impl Into<String>, tables: Option<Vec<Table>>) -> Self {
        Self { kind, cause: cause.into(), tables }
    }

    pub(crate) fn to_wire(&self) -> proto::Gap {
        let tables = self.tables.iter().flatten().map(Table::to_wire).collect();
        proto::Gap { kind: self.kind.into(), cause: self.cause.clone(), tables, all_tables: self.tables.is_none() }
    }
}

impl From<proto::Gap> for Gap {
    fn from(gap: proto::Gap) -> Self {
        let (kind, tables) = (gap.kind(), gap.tables.into_iter().map(|table| Table::new(table.database, table.name)));
        Self { kind, cause: gap.cause, tables: (!gap.all_tables).then(|| tables.collect()) }
    }
}
