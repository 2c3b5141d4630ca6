//! Repairs by which an operator says what happened upstream: the tables of a DDL, the death of an ALTER, or a schema.

use std::sync::Arc;

use super::{Action, listed};
use crate::{
    AlterState, DdlId, Error, Key, Position, SetSchema, TableName,
    claims::Claims,
    state::{Ddl, State},
    validate,
};

impl State {
    /// Until now the DDL conflicted with all others, so in every tier it is either below the floor or before all that
    /// was released. No cursor can therefore be past it in the queues that it joins.
    pub(super) fn name_tables(&mut self, id: DdlId, tables: &[TableName]) -> Result<String, Error> {
        validate::tables("tables", tables)?;
        let ddl = self.stable_ddl(id)?;
        let mut claims = Claims::clone(&ddl.claims);
        claims.add_changes(tables, self.header());
        claims.not_understood = false;
        let subject = format!("{} ({})", Key::Ddl(id), ddl.preview());
        let summary = format!("Of {subject}, the tables are: {}.", listed(claims.changed_tables()));
        if claims == *ddl.claims {
            return Ok(summary);
        }
        if !ddl.claims.not_understood {
            return Err(Error::invalid("ddl.position", "holds a DDL whose tables are known already; check it"));
        }
        let claims = Arc::new(claims);
        self.correct_history(id.position.previous(), |state| state.put(id, Ddl { claims: claims.clone(), ..ddl }));
        self.orphan_overtaken(&claims, id.position);
        Ok(if tables.is_empty() { summary } else { summary + " Their schemas are unknown from there: import them." })
    }

    pub(super) fn abort_alter(&mut self, start: Position) -> Result<String, Error> {
        self.ensure_stable("start_position", start)?;
        let Some(alter) = self.alters.get(&start) else {
            self.ensure_event_kept("start_position", start)?;
            return Err(Error::invalid("start_position", "starts no ALTER; look it up with ListAlters"));
        };
        if matches!(alter.state, AlterState::Committed | AlterState::RolledBack) {
            return Err(Error::invalid("start_position", "starts an ALTER that has ended; skip its commit if need be"));
        }
        let sql = alter.statement.preview();
        self.orphan(start, self.stable_watermark());
        let tiers = listed(self.index().tiers_owing_abort(start));
        Ok(format!("The ALTER at {start} ({sql}) is an orphan. Tiers that owe its abort: {tiers}."))
    }
}

impl Action for SetSchema {
    fn name(&self) -> &'static str {
        "SetSchema"
    }

    fn summary(&self, position: &Position) -> String {
        format!("At {position}, the catalog takes: {}.", listed(self.statements.iter().map(|one| one.preview())))
    }
}
