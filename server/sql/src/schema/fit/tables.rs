//! The rules by which every server refuses a table, and which the catalog has no need of once a statement has run.

use std::sync::Arc;

use super::{Fit, Judged, misfit, names};
use crate::ast::{AlterTable, Statement};
use crate::parser::definition::partition::{self, Operation};
use crate::parser::definition::{Edits, Part};
use crate::readings;
use crate::schema::context::Context;
use crate::schema::references::as_stored;
use crate::schema::table::{Storage, fold};
use crate::schema::{Catalog, ForeignKey, IndexPart, Relation, Table, TableName};

/// The table that a statement creates or alters.
pub(super) struct Subject {
    name: TableName,
    new_name: TableName,
    /// Without columns if the statement creates it.
    before: Table,
}

pub(super) fn has_foreign_keys(table: &Table) -> bool {
    Storage::of(&table.options).keeps_foreign_keys()
}

fn has_column(table: &Table, name: &str) -> bool {
    table.columns.iter().any(|column| fold(&column.name) == fold(name))
}

impl Subject {
    /// To be called before the statement is applied.
    pub fn of(statement: &Statement, context: &Context, catalog: &impl Catalog) -> Option<Self> {
        let (name, new_name) = match statement {
            Statement::CreateTable(create) => (&create.name, None),
            Statement::AlterTable(alter) => (&alter.name, alter.new_name()),
            Statement::Index(index) => (&index.table, None),
            _ => return None,
        };
        let (name, new_name) = (context.resolve(name), context.resolve(new_name.unwrap_or(name)));
        let before = match (statement, catalog.relation(&name)) {
            (Statement::CreateTable(create), Some(_)) if create.if_not_exists => return None,
            (Statement::CreateTable(_), _) => Table::default(),
            (_, Some(Relation::Table(table))) => table,
            _ => return None,
        };
        Some(Self { name, new_name, before })
    }

    /// To be called after that.
    pub fn judge(&self, statement: &Statement, context: &Context, catalog: &impl Catalog) -> Judged {
        let after = match catalog.relation(&self.new_name) {
            Some(Relation::Table(after)) => after,
            Some(Relation::Unknown { why }) => return Err(Fit::CannotBeJudged(format!("{}: {why}", self.name))),
            _ => return Ok(()),
        };
        if let Statement::AlterTable(alter) = statement {
            self.partitions(alter)?;
        }
        self.dropped_checks(&readings::edits(statement).unwrap_or_default())?;
        self.auto_increment(&after, context)?;
        // A key that only follows a rename is no new one.
        let is_new = |key: &&Arc<ForeignKey>| {
            self.name == self.new_name && !self.before.foreign_keys.iter().any(|old| old.name == key.name)
        };
        let is_checked = !context.is_off("foreign_key_checks") && !context.is_tidb();
        let mut new_keys = after.foreign_keys.iter().filter(is_new).filter(|_| is_checked);
        new_keys.try_for_each(|key| self.parent(key, &after, context, catalog))
    }

    fn partitions(&self, alter: &AlterTable) -> Judged {
        let (name, before) = (&self.name, &self.before);
        let Some(operation) = partition::operation(alter.body.clone()).filter(|_| before.known.partitioning) else {
            return Ok(());
        };
        if before.partition_scheme.is_none() {
            return misfit(format!("{name} has no partitions"));
        }
        let has = |wanted: &str| {
            let mut names = before.partitions.iter().flat_map(|one| [&one.name].into_iter().chain(&one.subpartitions));
            names.any(|name| fold(name) == fold(wanted))
        };
        // Subpartitions that were not listed have names of the server's.
        let lists_all = before.partition_scheme.as_ref().is_some_and(|scheme| scheme.subpartitioning.is_empty());
        let needed = match &operation {
            Operation::Drop { names, if_exists: false } | Operation::Reorganize { names, .. } => &names[..],
            Operation::Truncate(names) if lists_all => names,
            Operation::Exchange { name, .. } if lists_all => std::slice::from_ref(name),
            Operation::Add { partitions, if_not_exists: false } => {
                let taken = partitions.iter().find(|new| has(&new.name));
                return taken
                    .map_or(Ok(()), |new| misfit(format!("{name} would have a second partition {:?}", new.name)));
            }
            _ => &[],
        };
        needed.iter().find(|one| !has(one)).map_or(Ok(()), |one| misfit(format!("{name} has no partition {one:?}")))
    }

    /// DROP CONSTRAINT means a key if the table has one of that name, and otherwise a check.
    fn dropped_checks(&self, edits: &Edits) -> Judged {
        let Table { checks, indexes, foreign_keys, known, .. } = &self.before;
        let has = |wanted: &str| {
            let keys = indexes.iter().map(|index| &index.name).chain(foreign_keys.iter().map(|key| &key.name));
            keys.chain(checks.iter().map(|check| &check.name)).any(|name| fold(name) == fold(wanted))
        };
        let mut dropped =
            edits.drops.iter().filter(|one| known.checks && one.part == Part::Constraint && !one.optional);
        match dropped.find(|one| !has(&one.name)) {
            Some(one) => misfit(format!("{} has no constraint {:?}", self.name, one.name)),
            None => Ok(()),
        }
    }

    fn auto_increment(&self, after: &Table, context: &Context) -> Judged {
        let mut numbered = after.columns.iter().filter(|column| column.auto_increment);
        let Some(column) = numbered.next() else { return Ok(()) };
        if numbered.next().is_some() {
            return misfit(format!("{} would have two AUTO_INCREMENT columns", self.name));
        }
        let mut keyed = after.indexes.iter().flat_map(|index| &index.parts).filter_map(IndexPart::column);
        match context.is_tidb() || keyed.any(|name| fold(name) == fold(&column.name)) {
            true => Ok(()),
            false => {
                misfit(format!("the AUTO_INCREMENT column {:?} of {} would be in no index", column.name, self.name))
            }
        }
    }

    fn parent(&self, key: &ForeignKey, after: &Table, context: &Context, catalog: &impl Catalog) -> Judged {
        let name = &key.parent;
        let parent = match catalog.relation(name) {
            _ if *name == as_stored(&self.name, catalog) => after.clone(),
            Some(Relation::Table(parent)) => parent,
            None if names::would_know(name, context, catalog) => {
                return misfit(format!("a foreign key refers to {name}, and there is no such table"));
            }
            _ => return Ok(()),
        };
        match key.parent_columns.iter().find(|column| !has_column(&parent, column)) {
            Some(column) => misfit(format!("a foreign key refers to {name}, which has no column {column:?}")),
            None => Ok(()),
        }
    }
}
