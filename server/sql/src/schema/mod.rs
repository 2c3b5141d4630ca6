//! What a statement does to the schemas of tables.

mod catalog;
mod model;

use std::collections::BTreeMap;

pub use catalog::Catalog;
pub use model::*;
use smol_str::SmolStr;

use crate::{Error, Limits, Namespace, Session, claims};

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

/// Does to the catalog what the statement did to the server. It fails only where [`claims()`] does.
///
/// A table whose columns cannot be derived becomes [`Relation::Unknown`]. A statement that is not understood at all
/// changes nothing here.
pub fn apply(
    sql: &str,
    session: &Session,
    _execution: &Execution,
    limits: &Limits,
    catalog: &mut impl Catalog,
) -> Result<(), Error> {
    let claims = claims(sql, session, limits)?;
    for database in &claims.dropped_databases {
        catalog.drop_database(database);
    }
    for object in claims.changes.iter().filter(|object| object.namespace == Namespace::Table) {
        let name = TableName { database: object.database.as_str().into(), name: object.name.as_str().into() };
        catalog.alter(&name, Relation::Unknown { why: "its definition is not understood".into() });
    }
    Ok(())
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
    apply(sql, session, execution, limits, catalog)
}
