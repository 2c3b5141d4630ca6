//! What a statement does to the schemas of tables.

mod catalog;
mod charset;
mod context;
mod databases;
mod model;
mod reconcile;
mod references;
mod sequence;
mod statements;
mod table;
mod types;
mod value;

use std::collections::BTreeMap;

pub use catalog::Catalog;
pub use model::*;
use smol_str::SmolStr;

use crate::cursor::Cursor;
use crate::session::Syntax;
use crate::{Error, Limits, Session, parser, resolve};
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

fn run(sql: &str, context: &Context, limits: &Limits, catalog: &mut impl Catalog, imports: bool) -> Result<(), Error> {
    let statement = parser::parse(Cursor::new(sql, Syntax::of(context.session)), limits)?;
    // This refuses a name that is too long or has no database, before anything has changed.
    resolve::claims_of(&statement, context.session, limits)?;
    Runner { context, catalog, imports }.run(&statement);
    Ok(())
}
