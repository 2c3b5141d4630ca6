//! Derives a statement's claims, and gives each unqualified name its database.

use crate::ast::{
    AlterClause, AlterTable, CreateTable, IndexStatement, Mentions, Name, Program, Statement, TableDefinition,
};
use crate::parser::head::Object;
use crate::{Claims, Error, Limits, Namespace, ObjectName, Session};

pub(crate) fn claims_of(statement: &Statement, session: &Session, limits: &Limits) -> Result<Claims, Error> {
    let mut resolver =
        Resolver { claims: Claims::default(), session_database: session.database, name_bytes: limits.name_bytes };
    resolver.statement(statement)?;

    Ok(tidied(resolver.claims))
}

/// Of two readings of one statement, both of which are understood.
pub(crate) fn union(mut claims: Claims, other: Claims) -> Claims {
    claims.changes.extend(other.changes);
    claims.reads.extend(other.reads);
    claims.changed_databases.extend(other.changed_databases);
    claims.dropped_databases.extend(other.dropped_databases);
    claims.runs_beside_alter |= other.runs_beside_alter;
    tidied(claims)
}

fn tidied(mut claims: Claims) -> Claims {
    sort_and_dedup(&mut claims.changes);
    sort_and_dedup(&mut claims.reads);
    sort_and_dedup(&mut claims.changed_databases);
    sort_and_dedup(&mut claims.dropped_databases);
    claims.reads.retain(|name| claims.changes.binary_search(name).is_err());
    claims
}

fn sort_and_dedup<T: Ord>(names: &mut Vec<T>) {
    names.sort_unstable();
    names.dedup();
}

fn database_of<'a>(name: &'a Name, default_database: &'a str) -> &'a str {
    name.database.as_deref().unwrap_or(default_database)
}

struct Resolver<'a> {
    claims: Claims,
    session_database: &'a str,
    name_bytes: usize,
}

impl Resolver<'_> {
    fn statement(&mut self, statement: &Statement) -> Result<(), Error> {
        match statement {
            Statement::CreateTable(create) => self.create_table(create)?,
            Statement::AlterTable(alter) => self.alter_table(alter)?,
            Statement::RenameTables { pairs, .. } => {
                self.change(Namespace::Table, pairs.iter().flat_map(|(old, new)| [old, new]))?;
            }
            Statement::TruncateTable(table)
            | Statement::Index(IndexStatement { table, .. })
            | Statement::RestoreTable { table, new_name: None } => self.change(Namespace::Table, [table])?,
            // ANALYZE needs no lock that an ALTER holds. MariaDB logs the others even if they gave up waiting for it.
            Statement::MaintainTables(tables) | Statement::OptimizeTables(tables) => {
                self.change(Namespace::Table, tables)?;
                self.claims.runs_beside_alter = true;
            }
            Statement::RewindTables(tables) => self.change(Namespace::Table, tables)?,
            // The old name may belong to a live table by now, which stays as it is.
            Statement::RestoreTable { table, new_name: Some(new_name) } => {
                self.change(Namespace::Table, [&Name { database: table.database.clone(), name: new_name.clone() }])?;
                self.read(Namespace::Table, [table], self.session_database)?;
            }
            Statement::ViewOrSequence { name, if_not_exists, body, .. } => {
                self.change(Namespace::Table, [name])?;
                self.read(Namespace::Table, &body.mentions.tables, self.session_database)?;
                self.claims.runs_beside_alter = *if_not_exists;
            }
            Statement::Program(program) => self.program(program)?,
            // Only a loadable function can be dropped without a database, and that belongs to the server.
            Statement::Drop { object: Object::Program(Namespace::Function), names, .. }
                if names.iter().all(|name| database_of(name, self.session_database).is_empty()) => {}
            Statement::Drop { object: Object::Program(namespace), names, .. } => self.change(*namespace, names)?,
            Statement::Drop { names, .. } => self.change(Namespace::Table, names)?,
            Statement::CreateDatabase { name, or_replace: false, .. }
            | Statement::AlterDatabase { name: Some(name), .. } => {
                self.claims.changed_databases = vec![self.database(name)?];
            }
            Statement::AlterDatabase { name: None, .. } => {
                self.claims.changed_databases = vec![self.database(self.session_database)?]
            }
            // A restored database brings its tables back, and their rows have to wait for that.
            Statement::CreateDatabase { name, or_replace: true, .. }
            | Statement::RewindDatabase(name)
            | Statement::DropDatabase { name, .. }
            | Statement::RestoreDatabase { name, new_name: None } => {
                self.claims.dropped_databases = vec![self.database(name)?];
            }
            Statement::RestoreDatabase { name, new_name: Some(new_name) } => {
                self.claims.changed_databases = vec![self.database(name)?];
                self.claims.dropped_databases = vec![self.database(new_name)?];
            }
            Statement::Temporary | Statement::ServerObject => {}
            Statement::Unrecognised => self.claims.everything = true,
        }
        Ok(())
    }

    fn create_table(&mut self, create: &CreateTable) -> Result<(), Error> {
        self.change(Namespace::Table, [&create.name])?;
        self.claims.runs_beside_alter = create.if_not_exists;
        match &create.definition {
            TableDefinition::Like { source, .. } => self.read(Namespace::Table, [source], self.session_database),
            TableDefinition::Listed { elements, tail } => elements
                .iter()
                .chain([tail])
                .try_for_each(|passage| self.read_for_table(&passage.mentions, &create.name)),
        }
    }

    fn alter_table(&mut self, alter: &AlterTable) -> Result<(), Error> {
        let own_names = || [&alter.name].into_iter().chain(alter.new_name());
        self.change(Namespace::Table, own_names())?;
        for clause in &alter.clauses {
            match clause {
                AlterClause::RenameTo(_) => {}
                AlterClause::TradePartition { other, .. } => self.change(Namespace::Table, [other])?,
                AlterClause::MaintainPartitions => self.claims.runs_beside_alter = true,
                // If the table moves, MariaDB looks for a parent in the new database. Other servers may use the old.
                AlterClause::Other(passage) => {
                    own_names().try_for_each(|name| self.read_for_table(&passage.mentions, name))?
                }
            }
        }
        Ok(())
    }

    fn program(&mut self, program: &Program) -> Result<(), Error> {
        self.change(program.namespace, [&program.name].into_iter().chain(&program.new_name))?;
        let home = database_of(program.new_name.as_ref().unwrap_or(&program.name), self.session_database);
        self.read(program.namespace, &program.neighbour, home)?;
        self.read(Namespace::Table, program.mentions.tables.iter().chain(&program.mentions.parents), home)
    }

    fn read_for_table(&mut self, mentions: &Mentions, table: &Name) -> Result<(), Error> {
        self.read(Namespace::Table, &mentions.tables, self.session_database)?;
        self.read(Namespace::Table, &mentions.parents, database_of(table, self.session_database))
    }

    fn change<'n>(&mut self, namespace: Namespace, names: impl IntoIterator<Item = &'n Name<'n>>) -> Result<(), Error> {
        for name in names {
            self.claims.changes.push(self.object(namespace, name, self.session_database)?);
        }
        Ok(())
    }

    fn read<'n>(
        &mut self,
        namespace: Namespace,
        names: impl IntoIterator<Item = &'n Name<'n>>,
        default_database: &str,
    ) -> Result<(), Error> {
        // The server ran the statement, so what has no database was not a table after all.
        for name in names.into_iter().filter(|name| !database_of(name, default_database).is_empty()) {
            self.claims.reads.push(self.object(namespace, name, default_database)?);
        }
        Ok(())
    }

    fn object(&self, namespace: Namespace, name: &Name, default_database: &str) -> Result<ObjectName, Error> {
        let database = self.database(database_of(name, default_database))?;
        Ok(ObjectName { namespace, database, name: self.within_limit(&name.name)? })
    }

    fn database(&self, name: &str) -> Result<String, Error> {
        if name.is_empty() { Err(Error::NoDatabase) } else { self.within_limit(name) }
    }

    fn within_limit(&self, name: &str) -> Result<String, Error> {
        if name.len() > self.name_bytes { Err(Error::NameTooLong) } else { Ok(name.to_owned()) }
    }
}
