//! What a DDL has done to the readers of its tables, from the versions before and after it.

use std::sync::Arc;

use ddlgate_sql::{DdlKind, ddl_kind};

use crate::{
    DdlId, TableName,
    schema::compatibility::Evolution,
    state::{Ddl, State},
};

impl State {
    /// The DDLs of one position share their versions, so each answers for what all of them did to its tables.
    pub(crate) fn evolution(&self, id: DdlId, ddl: &Ddl) -> Evolution {
        let mut evolution = Evolution { is_incomplete: ddl.claims.not_understood, ..Evolution::default() };
        let (earlier, now, statement) = (id.position.previous(), id.position, ddl.statement.unpack());
        let kind = ddl_kind(&statement.sql, &statement.session(self.header().dialect));
        if matches!(kind, Some(DdlKind::TruncateTable | DdlKind::MaintainTable)) {
            return evolution;
        }
        if ddl.claims.drops_a_database() {
            let versions = self.index().versions_in_order.range(&(), (now, Arc::default())..);
            let mut names = versions.take_while(|(since, _)| *since == now).map(|(_, name)| name);
            let is_lost =
                |name: &TableName| self.table_at(name, earlier).is_some() && self.table_at(name, now).is_none();
            // One of its tables stands for all.
            names.find(|name| is_lost(name)).into_iter().for_each(|name| evolution.add_loss(name));
        }
        for name in ddl.claims.changed_tables() {
            match (self.table_at(name, earlier), self.table_at(name, now)) {
                (None, None) => {}
                (Some(_), None) => evolution.add_loss(name),
                // A table that appears at any statement but its CREATE was renamed, or is older than the feed.
                (None, Some(after)) => {
                    evolution.is_incomplete |= kind != Some(DdlKind::CreateTable) && self.known(after, now).is_err();
                }
                (Some(before), Some(after)) => match (self.known(before, earlier), self.known(after, now)) {
                    (Ok(old), Ok(new)) => {
                        evolution.add_change(name, [&self.table_of(old), &self.table_of(new)], before.uid == after.uid);
                    }
                    _ => evolution.is_incomplete = true,
                },
            }
        }
        evolution
    }
}
