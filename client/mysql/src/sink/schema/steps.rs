//! What a DDL asks of a copy, worked out from its tables alone.

use std::collections::HashSet;

use ddlgate_change::{Fit, OldRows, SchemaChange, Table, TableChange, claims_of, for_parser, schema::TableSchema};

use super::Work;
use crate::sink::{ApplyError, Result};

/// All names of tables are the source's.
#[derive(Default)]
pub(super) struct Steps {
    /// The tables that are dropped before anything else.
    pub dropped: Vec<Table>,
    /// The target's databases that go then, if they are empty.
    pub dropped_databases: Vec<String>,
    /// Old and new names, which all change at once.
    pub renamed: Vec<(Table, Table)>,
    /// Whether the statement itself has to be written for the target.
    pub runs_statement: bool,
    /// The names that are free after the DDL, or stand for another table.
    pub leaving: Vec<Table>,
    /// The names that it gives to a table.
    pub arriving: Vec<Table>,
    /// The tables that it reads, or changes and keeps.
    pub used: Vec<Table>,
}

pub(super) fn name_of(schema: &TableSchema) -> Table {
    Table::from_wire(schema.table.clone().unwrap_or_default())
}

impl Steps {
    pub fn of(change: &SchemaChange, work: Work) -> Result<Self> {
        let (sql, session) = (&change.statement.sql, change.statement.session(for_parser(change.dialect)));
        let claims = claims_of(sql, &session).unwrap_or_default();
        let creates = ddlgate_sql::is_definition(sql, &session);
        let only_moves = change.fit == Fit::Partial
            || ddlgate_sql::renames(sql, &session).is_some()
            || change.tables.iter().all(|table| table.after.is_none());
        let is_replaced = change.fit == Fit::Replaced;

        let mut steps = Self::default();
        let named = claims.reads.iter().chain(claims.changes.iter().filter(|_| is_replaced));
        steps.used.extend(named.map(|object| Table::new(&object.database, &object.name)));
        for TableChange { before, after, rows } in &change.tables {
            let keys = after.iter().flat_map(|schema| &schema.foreign_keys);
            steps.used.extend(keys.filter_map(|key| key.parent.clone()).map(Table::from_wire));
            let (before, mut after) = (before.as_deref().map(name_of), after.as_deref().map(name_of));
            // A snapshot brings these.
            after.take_if(|_| change.fit == Fit::Partial && (before.is_none() || *rows == OldRows::Changed));
            steps.used.extend(before.clone().filter(|_| after.is_some()));
            // This is an OR REPLACE. With IF NOT EXISTS the table keeps its rows, and nothing is to do.
            let is_made_anew = creates && !only_moves && *rows != OldRows::Same;
            steps.runs_statement |= !only_moves && (!creates || is_made_anew);
            if before == after && !is_made_anew {
                continue;
            }
            match (&before, &after) {
                _ if is_replaced => {}
                (Some(old), Some(new)) if only_moves => steps.renamed.push((old.clone(), new.clone())),
                (Some(old), _) if only_moves || is_made_anew => steps.dropped.push(old.clone()),
                _ => {}
            }
            steps.leaving.extend(before);
            steps.arriving.extend(after);
        }
        let kept = change.tables.iter().filter_map(|table| table.before.as_deref().map(name_of)).collect::<Vec<_>>();
        work.refuse_progress(kept.iter().chain(&steps.arriving))?;
        let mut taken = HashSet::new();
        if let Some(twice) =
            steps.arriving.iter().map(|table| work.route(table)).find(|name| !taken.insert(name.clone()))
        {
            return Err(ApplyError::held(format!(
                "two tables of the source would both be {twice} on the target; give each a --route of its own"
            )));
        }

        // A source that is a copy itself has a progress database of its own, which is nothing to the target.
        let routed = |database: &String| {
            Some(work.route(&Table::new(database, "")).database).filter(|database| !work.is_progress(database))
        };
        if !is_replaced {
            steps.dropped_databases.extend(claims.dropped_databases.iter().filter_map(routed));
            let is_on_database =
                claims.changed_databases.iter().chain(&claims.dropped_databases).any(|name| routed(name).is_some());
            steps.runs_statement |= is_on_database && (change.fit == Fit::Whole || creates);
        }
        Ok(steps)
    }
}
