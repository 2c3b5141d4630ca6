//! What each kind of statement does to the catalog.

use super::context::Context;
use super::table::{self, Setting, Storage, partitions};
use super::{Catalog, Relation, Table, TableName, databases, reconcile, references, sequence};
use crate::ast::{AlterClause, AlterTable, CreateTable, Name, Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser::definition::{self, Edits, Why};
use crate::parser::head::{Head, Object, Verb};

pub(super) struct Runner<'a, C> {
    pub context: &'a Context<'a>,
    pub catalog: &'a mut C,
    /// A CREATE describes what exists.
    pub imports: bool,
    /// The first table whose columns could not be derived, and why.
    pub failure: Option<(TableName, Why)>,
}

fn predates_the_feed() -> Relation {
    Relation::Unknown { why: "it is older than the feed, and has not been imported".into() }
}

impl<C: Catalog> Runner<'_, C> {
    pub fn run(&mut self, statement: &Statement) {
        match statement {
            Statement::CreateTable(create) => self.create_table(create),
            Statement::AlterTable(alter) => self.alter_table(alter),
            Statement::Index(index) => {
                let name = self.resolve(&index.table);
                self.edit(&name, &name, definition::index_statement(index));
            }
            Statement::RenameTables { pairs, if_exists } => {
                for (old, new) in pairs {
                    let old = self.resolve(old);
                    if self.expect(&old, *if_exists) {
                        references::rename_table(&old, &self.resolve(new), self.context, self.catalog);
                    }
                }
            }
            Statement::TruncateTable(name) => drop(self.expect(&self.resolve(name), false)),
            Statement::OptimizeTables(names) => names.iter().for_each(|name| self.optimize(&self.resolve(name))),
            Statement::Drop { object: Object::Program(_), .. } => {}
            Statement::Drop { object, names, .. } => {
                names.iter().for_each(|name| self.drop(*object, &self.resolve(name)))
            }
            Statement::RestoreTable { table, new_name } => {
                let dropped = self.resolve(table);
                let new = TableName { name: new_name.as_deref().unwrap_or(&dropped.name).into(), ..dropped.clone() };
                if !self.catalog.restore(&dropped, &new) {
                    let why = "it was restored from a table that the catalog does not have".into();
                    self.catalog.create(&new, Relation::Unknown { why }, None);
                }
            }
            Statement::ViewOrSequence { head, name, optional, if_not_exists, body } => {
                self.view_or_sequence(*head, &self.resolve(name), *optional || *if_not_exists, &body.tokens);
            }
            _ => databases::run(statement, self.context, self.catalog, self.imports),
        }
    }

    fn resolve(&self, name: &Name) -> TableName {
        self.context.resolve(name)
    }

    fn relation(&mut self, name: &TableName, table: Result<Table, Why>) -> Relation {
        table.map(Relation::Table).unwrap_or_else(|why| {
            let unknown = Relation::Unknown { why: why.to_string().into() };
            self.failure.get_or_insert((name.clone(), why));
            unknown
        })
    }

    /// Whether the table exists. The server ran the statement, so it does unless that has IF EXISTS.
    fn expect(&mut self, name: &TableName, if_exists: bool) -> bool {
        let missing = self.catalog.relation(name).is_none();
        if missing && !if_exists {
            self.catalog.alter(name, predates_the_feed());
        }
        !(missing && if_exists)
    }

    fn with_setting<T>(
        &self,
        name: &TableName,
        new_name: &TableName,
        has_rows: bool,
        work: impl FnOnce(&Setting) -> T,
    ) -> T {
        work(&Setting {
            context: self.context,
            name,
            parents_database: if self.context.is_mariadb() { &new_name.database } else { &name.database },
            inherited: &self.catalog.database(&name.database).unwrap_or_default(),
            session_collation: &self.catalog.database(self.context.session.database).unwrap_or_default(),
            ignores_name_case: self.catalog.ignores_name_case(),
            has_rows,
            describes: self.imports,
        })
    }

    fn create_table(&mut self, create: &CreateTable) {
        let name = self.resolve(&create.name);
        if create.if_not_exists && !self.imports {
            if self.catalog.relation(&name).is_some() && !(self.context.is_mysql() && self.context.has_surely_created())
            {
                return;
            }
            // MySQL logs the statement even if the table was there, and then its text need not fit that table.
            let was_free = || {
                self.context.has_surely_created() || self.context.has_every_name() || self.catalog.knows_as_free(&name)
            };
            if self.context.is_mysql() && !was_free() {
                let why = "its CREATE has IF NOT EXISTS, and the table may be older than the feed".into();
                return self.catalog.create(&name, Relation::Unknown { why }, None);
            }
        }
        match &create.definition {
            TableDefinition::Like { source, tail } => {
                let source = self.resolve(source);
                let table = definition::after_like(tail).and_then(|()| match self.catalog.relation(&source) {
                    Some(Relation::Table(table)) => self.with_setting(&name, &name, false, |at| table::like(table, at)),
                    _ => Err("it was created LIKE a table whose columns are not known".into()),
                });
                self.put(&name, table, Some(&source));
            }
            TableDefinition::Listed { elements, tail } => self.build(&name, definition::create_table(elements, tail)),
        }
    }

    fn build(&mut self, name: &TableName, edits: Result<Edits, Why>) {
        let has_rows = self.imports && self.catalog.last_known(name).is_some();
        let mut table = edits.and_then(|edits| self.with_setting(name, name, has_rows, |at| table::create(edits, at)));
        if let Ok(table) = &mut table {
            references::complete(table, 0, name, self.catalog);
        }
        self.put(name, table, None);
    }

    fn put(&mut self, name: &TableName, mut table: Result<Table, Why>, like: Option<&TableName>) {
        if !self.imports || matches!(self.catalog.relation(name), None | Some(Relation::View)) {
            let relation = self.relation(name, table);
            return self.catalog.create(name, relation, like);
        }
        if let (Ok(table), Some(known)) = (&mut table, self.catalog.last_known(name)) {
            reconcile::with_known(table, &known, self.context);
        }
        let relation = self.relation(name, table);
        self.catalog.alter(name, relation);
    }

    fn alter_table(&mut self, alter: &AlterTable) {
        let name = self.resolve(&alter.name);
        if !self.expect(&name, alter.if_exists) {
            return;
        }
        let new_name = alter.new_name().map_or_else(|| name.clone(), |new_name| self.resolve(new_name));
        let edits = definition::alter_table(&alter.clauses);
        let changes_partitions = edits.as_ref().is_ok_and(partitions::are_changed_by)
            || definition::partition::conversion(alter.body.clone()).is_some();
        self.edit(&name, &new_name, edits);
        if changes_partitions && let Some(Relation::Table(mut table)) = self.catalog.relation(&name) {
            partitions::operate(&mut table, &alter.body, self.context);
            self.catalog.alter(&name, Relation::Table(table));
        }
        for clause in &alter.clauses {
            if let AlterClause::TradePartition { lead, other } = clause {
                self.trade_partition(lead, &name, &self.resolve(other));
            }
        }
        if references::as_stored(&name, self.catalog) != references::as_stored(&new_name, self.catalog) {
            references::rename_table(&name, &new_name, self.context, self.catalog);
        }
    }

    fn trade_partition(&mut self, lead: &Cursor, name: &TableName, other: &TableName) {
        if !lead.is("CONVERT") {
            self.expect(other, false);
        } else if lead.ahead().at_end() {
            self.catalog.drop(other);
        } else if let Some(mut relation) = self.catalog.relation(name) {
            if let Relation::Table(table) = &mut relation {
                partitions::remove(table);
            }
            // The partition's rows move as they are, so the columns keep their ids and origin defaults.
            self.catalog.create(other, relation, Some(name));
        }
    }

    fn edit(&mut self, name: &TableName, new_name: &TableName, edits: Result<Edits, Why>) {
        self.expect(name, false);
        let old = match self.catalog.relation(name) {
            Some(Relation::Table(old)) => old,
            Some(Relation::View) if name == new_name => return self.catalog.alter(name, predates_the_feed()),
            _ => return,
        };
        let outcome =
            edits.and_then(|edits| self.with_setting(name, new_name, true, |at| table::alter(&old, edits, at)));
        let table = outcome.map(|mut outcome| {
            references::rename_columns(name, &outcome.renamed_columns, self.catalog);
            references::complete(&mut outcome.table, outcome.first_new_foreign_key, name, self.catalog);
            outcome.table
        });
        let relation = self.relation(name, table);
        self.catalog.alter(name, relation);
    }

    /// InnoDB does it as an ALTER without clauses, which is not always without effect.
    fn optimize(&mut self, name: &TableName) {
        let Some(Relation::Table(table)) = self.catalog.relation(name) else { return };
        if Storage::of(&table.options).is_innodb() && !table.options.sequence && !self.context.is_tidb() {
            self.edit(name, name, Ok(Edits { redefines: true, ..Edits::default() }));
        }
    }

    /// With IF EXISTS, a server logs the names that turned out to be of another kind too.
    fn drop(&mut self, object: Object, name: &TableName) {
        let of_that_kind = match (object, self.catalog.relation(name)) {
            (Object::Sequence, Some(Relation::Table(table))) => table.options.sequence,
            (Object::Sequence, Some(Relation::View)) => self.context.is_tidb(),
            (Object::Table, Some(Relation::View)) | (Object::View, Some(Relation::Table(_))) => false,
            _ => true,
        };
        if of_that_kind {
            self.catalog.drop(name);
        }
    }

    fn view_or_sequence(&mut self, head: Head, name: &TableName, optional: bool, body: &Cursor) {
        let existing = self.catalog.relation(name);
        let idle = optional && !self.imports && existing.is_some() == (head.verb == Verb::Create);
        // TiDB's sequences have no rows, so they are as good as views.
        let has_rows = head.object == Object::Sequence && self.context.is_mariadb();
        match head.verb {
            _ if idle => {}
            _ if !has_rows => self.catalog.create(name, Relation::View, None),
            Verb::Create => self.build(name, sequence::definition(body)),
            _ => self.edit(name, name, sequence::change(body)),
        }
    }
}
