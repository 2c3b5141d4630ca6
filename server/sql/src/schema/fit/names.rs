//! Whether the tables, views and databases that a statement needs are there, and the names that it gives are free.

use std::collections::{HashMap, HashSet};

use super::{Fit, Judged, is_view, misfit};
use crate::ast::{AlterClause, AlterTable, CreateTable, Name, Statement, TableDefinition};
use crate::parser::head::{Head, Object, Verb};
use crate::schema::context::Context;
use crate::schema::references::as_stored;
use crate::schema::{Catalog, Relation, TableName};

/// The characters of a table's or a database's name, on every server.
const LONGEST_NAME: usize = 64;

struct Names<'a, C> {
    context: &'a Context<'a>,
    catalog: &'a C,
}

pub(super) fn judge(statement: &Statement, context: &Context, catalog: &impl Catalog) -> Judged {
    let names = Names { context, catalog };
    match statement {
        Statement::CreateTable(create) => names.create_table(create),
        Statement::AlterTable(alter) => names.alter_table(alter),
        Statement::Index(index) => names.table(&context.resolve(&index.table)),
        Statement::TruncateTable(name) => names.table(&context.resolve(name)),
        Statement::RenameTables { pairs, if_exists } => names.renames(pairs, *if_exists),
        Statement::Drop { object: Object::Program(_), .. } => Ok(()),
        Statement::Drop { object, names: dropped, if_exists } => names.drop(*object, dropped, *if_exists),
        Statement::ViewOrSequence { head, name, optional, if_not_exists, .. } => {
            names.view_or_sequence(*head, &context.resolve(name), *optional || *if_not_exists)
        }
        Statement::CreateDatabase { name, or_replace: false, if_not_exists: false, .. }
            if catalog.database(name).is_some() =>
        {
            misfit(format!("the database {name:?} exists already"))
        }
        Statement::CreateDatabase { name, .. } => short_enough(name),
        Statement::AlterDatabase { name, .. } => names.database(name.as_deref().unwrap_or(context.session.database)),
        Statement::DropDatabase { name, if_exists: false } => names.database(name),
        Statement::RewindTables(_)
        | Statement::RewindDatabase(_)
        | Statement::RestoreTable { .. }
        | Statement::RestoreDatabase { .. } => {
            Err(Fit::CannotBeJudged("only the server knows what it can still bring back".into()))
        }
        _ => Ok(()),
    }
}

fn short_enough(name: &str) -> Judged {
    match name.chars().count() > LONGEST_NAME {
        true => misfit(format!("the name {name:?} has more than {LONGEST_NAME} characters")),
        false => Ok(()),
    }
}

/// Whether the catalog would have the table if the server had it.
pub(super) fn would_know(name: &TableName, context: &Context, catalog: &impl Catalog) -> bool {
    let names = Names { context, catalog };
    // A database whose character set is known was created in the feed, or imported with its tables.
    let is_whole = catalog.database(&name.database).is_some_and(|collation| !collation.charset.is_empty());
    is_whole || catalog.knows_as_free(name) || names.would_know_database(&name.database)
}

impl<C: Catalog> Names<'_, C> {
    fn would_know_database(&self, name: &str) -> bool {
        self.context.has_every_name() || self.catalog.knows_database_as_free(name)
    }

    fn database(&self, name: &str) -> Judged {
        match self.catalog.database(name) {
            Some(_) => Ok(()),
            None if self.would_know_database(name) => misfit(format!("there is no database {name:?}")),
            None => Err(Fit::CannotBeJudged(format!("the database {name:?} may be older than the feed; import it"))),
        }
    }

    /// The verdict on a name that has to exist, and that the catalog lacks.
    fn missing(&self, what: &str, name: &TableName) -> Judged {
        match would_know(name, self.context, self.catalog) {
            true => misfit(format!("there is no {what} {name}")),
            false => Err(Fit::CannotBeJudged(format!("{name} may be older than the feed; import it"))),
        }
    }

    /// The same for a name with IF EXISTS, which is idle only if the server lacks it too.
    fn optional(&self, name: &TableName) -> Judged {
        if would_know(name, self.context, self.catalog) { Ok(()) } else { self.missing("table", name) }
    }

    fn table(&self, name: &TableName) -> Judged {
        match self.catalog.relation(name) {
            Some(Relation::Table(_)) => Ok(()),
            Some(Relation::Unknown { why }) => Err(Fit::CannotBeJudged(format!("{name} is unknown, since {why}"))),
            Some(Relation::View) => misfit(format!("{name} is a view")),
            None => self.missing("table", name),
        }
    }

    fn free(&self, name: &TableName) -> Judged {
        if self.catalog.relation(name).is_some() { misfit(format!("{name} exists already")) } else { self.place(name) }
    }

    /// Whether a table can have this name, if no other has it.
    fn place(&self, name: &TableName) -> Judged {
        short_enough(&name.name).and(self.database(&name.database))
    }

    fn create_table(&self, create: &CreateTable) -> Judged {
        let name = self.context.resolve(&create.name);
        match self.catalog.relation(&name) {
            Some(Relation::View) if create.if_not_exists => return Ok(()),
            Some(_) if create.if_not_exists => return self.table(&name),
            Some(Relation::Table(_) | Relation::Unknown { .. }) if create.or_replace => {}
            _ => self.free(&name)?,
        }
        match &create.definition {
            TableDefinition::Like { source, .. } => self.table(&self.context.resolve(source)),
            TableDefinition::Listed { .. } => Ok(()),
        }
    }

    fn alter_table(&self, alter: &AlterTable) -> Judged {
        let name = self.context.resolve(&alter.name);
        match self.catalog.relation(&name) {
            None if alter.if_exists => return self.optional(&name),
            // MariaDB takes a view for a table that is missing, or renames it.
            Some(Relation::View) if alter.if_exists || alter.new_name().is_some() => {
                return Err(Fit::CannotBeJudged(format!("{name} is a view")));
            }
            _ => self.table(&name)?,
        }
        let new_name = alter.new_name().map(|new| self.context.resolve(new));
        if let Some(new) = new_name.filter(|new| as_stored(new, self.catalog) != as_stored(&name, self.catalog)) {
            self.free(&new)?;
        }
        alter.clauses.iter().try_for_each(|clause| match clause {
            AlterClause::TradePartition { lead, other } if lead.is("CONVERT") && !lead.ahead().at_end() => {
                self.free(&self.context.resolve(other))
            }
            AlterClause::TradePartition { other, .. } => self.table(&self.context.resolve(other)),
            _ => Ok(()),
        })
    }

    /// Each step finds the names as the steps before it have left them.
    fn renames(&self, pairs: &[(Name, Name)], if_exists: bool) -> Judged {
        let mut is_taken = HashMap::new();
        for (old, new) in pairs {
            let [old, new] = [old, new].map(|name| as_stored(&self.context.resolve(name), self.catalog));
            match (is_taken.get(&old), self.catalog.relation(&old)) {
                (Some(true), _) | (None, Some(Relation::View)) => {}
                (Some(false), _) | (None, None) if if_exists => {
                    self.optional(&old)?;
                    continue;
                }
                (Some(false), _) => return misfit(format!("there is no table {old} any more")),
                (None, _) => self.table(&old)?,
            }
            match is_taken.get(&new) {
                Some(true) => return misfit(format!("{new} exists already")),
                Some(false) => {}
                None => self.free(&new)?,
            }
            is_taken.extend([(old, false), (new, true)]);
        }
        Ok(())
    }

    fn drop(&self, object: Object, names: &[Name], if_exists: bool) -> Judged {
        let names: Vec<_> = names.iter().map(|name| as_stored(&self.context.resolve(name), self.catalog)).collect();
        let all: HashSet<_> = names.iter().collect();
        for name in &names {
            let relation = self.catalog.relation(name);
            let is_of_that_kind = match (object, &relation) {
                (Object::Sequence, Some(Relation::Table(table))) => table.options.sequence,
                (Object::Sequence, _) => true,
                _ => is_view(&relation) == (object == Object::View),
            };
            match relation {
                None if if_exists => self.optional(name)?,
                None => self.missing(noun(object), name)?,
                Some(_) if !is_of_that_kind && if_exists => {}
                Some(_) if !is_of_that_kind => return misfit(format!("{name} is no {}", noun(object))),
                Some(_) => self.unreferenced(name, &all)?,
            }
        }
        Ok(())
    }

    fn unreferenced(&self, name: &TableName, dropped: &HashSet<&TableName>) -> Judged {
        let Some(Relation::Table(table)) = self.catalog.relation(name) else { return Ok(()) };
        let is_checked = !self.context.is_off("foreign_key_checks") && super::tables::has_foreign_keys(&table);
        match self.catalog.children_of(name).into_iter().find(|child| is_checked && !dropped.contains(child)) {
            Some(child) => misfit(format!("a foreign key of {child} refers to {name}")),
            None => Ok(()),
        }
    }

    fn view_or_sequence(&self, head: Head, name: &TableName, is_optional: bool) -> Judged {
        match (head.verb, self.catalog.relation(name)) {
            (Verb::Create, None) => self.place(name),
            (_, None) if is_optional => self.optional(name),
            (_, None) => self.missing(noun(head.object), name),
            (Verb::Create, Some(_)) if is_optional => Ok(()),
            (Verb::Create, Some(_)) if !head.or_replace => self.free(name),
            (_, Some(Relation::Table(_))) if head.object == Object::View => misfit(format!("{name} is no view")),
            (Verb::Alter, Some(Relation::Unknown { .. })) => self.table(name),
            (_, Some(_)) => Ok(()),
        }
    }
}

fn noun(object: Object) -> &'static str {
    match object {
        Object::View => "view",
        Object::Sequence => "sequence",
        _ => "table",
    }
}
