//! What a statement does to the schemas of tables.

mod catalog;
pub(crate) mod charset;
pub mod compatibility;
pub(crate) mod context;
mod databases;
mod fit;
pub mod merging;
mod reconcile;
mod references;
mod sequence;
mod statements;
pub(crate) mod table;
pub(crate) mod types;
mod value;
pub mod widening;

use std::collections::BTreeMap;

pub use catalog::Catalog;
pub use charset::binary_label;
pub use fit::{Fit, check};
use smol_str::SmolStr;
pub(crate) use value::zone as time_zone;

use crate::ast::Statement;
use crate::cursor::Cursor;
pub use crate::model::*;
use crate::readings::Readings;
use crate::session::Syntax;
use crate::{Error, Limits, Namespace, Session, parser};
use context::Context;
use statements::Runner;

/// What decides a statement's effect, beyond how its text is read.
#[derive(Debug, Clone, Copy)]
pub struct Execution<'a> {
    /// Seconds since the Unix epoch, and nanoseconds.
    pub time: Option<(i64, i32)>,
    /// An offset such as "+02:00", or a name of the time zone database. Empty: UTC.
    pub time_zone: &'a str,
    /// Session variables by their lower-case names, with values as the server prints them.
    pub variables: &'a BTreeMap<SmolStr, SmolStr>,
}

/// Does to the catalog what the statement did to the server. It fails only where [`crate::claims()`] does.
///
/// A table whose columns cannot be derived becomes [`Relation::Unknown`]. A statement that is not understood at all
/// changes nothing here.
pub fn apply(
    sql: &str,
    session: &Session,
    execution: &Execution,
    limits: &Limits,
    catalog: &mut impl Catalog,
) -> Result<(), Error> {
    run(sql, &Context::new(session, execution), limits, catalog, false)
}

/// Takes a CREATE statement as a description of what exists: it replaces what the catalog knows, with or without IF
/// NOT EXISTS. A table that is already there is altered and not created, and its columns keep their ids and origin
/// defaults by name.
pub fn import(
    sql: &str,
    session: &Session,
    execution: &Execution,
    limits: &Limits,
    catalog: &mut impl Catalog,
) -> Result<(), Error> {
    run(sql, &Context::new(session, execution), limits, catalog, true)
}

/// Whether the statement is a CREATE DATABASE that is sure to have left an empty database.
pub fn creates_database(sql: &str, session: &Session, execution: &Execution, limits: &Limits) -> bool {
    match parser::parse(Cursor::new(sql, Syntax::of(session)), limits) {
        Ok(Statement::CreateDatabase { if_not_exists, .. }) => {
            !if_not_exists || Context::new(session, execution).has_surely_created()
        }
        _ => false,
    }
}

fn run(sql: &str, context: &Context, limits: &Limits, catalog: &mut impl Catalog, imports: bool) -> Result<(), Error> {
    // This refuses a name that is too long or has no database, before anything has changed.
    let readings = Readings::of(sql, context.session, limits)?;
    if let Some(statement) = readings.agreed() {
        Runner { context, catalog, imports, failure: None }.run(statement);
        return Ok(());
    }
    for table in readings.claims().changes.iter().filter(|object| object.namespace == Namespace::Table) {
        let name = TableName { database: table.database.as_str().into(), name: table.name.as_str().into() };
        let why = "its statement has SET STATEMENT sql_mode, and the log lacks the mode by which it was read".into();
        catalog.alter(&name, Relation::Unknown { why });
    }
    Ok(())
}
