//! Whose a name on the target is. The target may have tables that are not ours, and routes may lead two tables of the
//! source to one name.

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use ddlgate_change::{Table, printable};

use super::{Schemas, Work, run_patiently};
use crate::{
    Session, literal, qualified, quoted,
    sink::{ApplyError, Result, definition},
};

/// The target's names that DDLs of this process are about to use. One with an empty table name is a whole database.
#[derive(Default)]
pub(super) struct Arrivals(Mutex<HashSet<Table>>);

/// Keeps other DDLs from some names until it is dropped.
pub(super) struct Arriving<'a>(&'a Arrivals, Vec<Table>);

/// A table of the target that has a name which a copy needs.
pub(super) struct Occupant {
    pub definition: String,
    /// It has been the copy of the same table.
    pub is_ours: bool,
}

impl Arrivals {
    pub fn enter(&self, names: Vec<Table>) -> Result<Arriving<'_>> {
        let mut all = self.all();
        let meet = |one: &Table, other: &Table| {
            one.database == other.database && (one.name == other.name || one.name.is_empty() || other.name.is_empty())
        };
        if let Some(name) = names.iter().find(|name| all.iter().any(|other| meet(name, other))) {
            return Err(ApplyError::held(format!("another DDL is at work on the target's {name}; wait for it to end")));
        }
        all.extend(names.iter().cloned());
        Ok(Arriving(self, names))
    }

    fn all(&self) -> MutexGuard<'_, HashSet<Table>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        let mut all = self.0.all();
        for name in &self.1 {
            all.remove(name);
        }
    }
}

impl Work<'_> {
    /// The table that has this source table's name on the target, if there is one. It is a hold if that is a view, or
    /// the copy of another table.
    pub(super) async fn claim(self, session: &mut Session, table: &Table) -> Result<Option<Occupant>> {
        let name = self.route(table);
        let Some(text) = definition(session, &name).await? else { return Ok(None) };
        if !text.starts_with("CREATE TABLE") {
            return Err(ApplyError::held(format!(
                "the target has a view {name}; drop it, or choose another name with --route"
            )));
        }
        let (origins, tier) = (self.progress.table(Schemas::ORIGINS.0), self.progress.tier_id());
        let sql = format!("SELECT origin FROM {origins} WHERE tier = {tier} AND name = {}", literal(&qualified(&name)));
        match session.rows::<String>(&sql).await?.pop() {
            Some(origin) if origin != qualified(table) => Err(ApplyError::held(format!(
                "the target's {name} is the copy of {} and cannot take {table} too; give each a --route of its own, or \
                 drop that copy if it is stale",
                printable(&origin)
            ))),
            origin => Ok(Some(Occupant { definition: text, is_ours: origin.is_some() })),
        }
    }

    /// Notes that their names on the target stand for these tables of the source.
    pub(super) async fn record(self, session: &mut Session, tables: &[Table]) -> Result<()> {
        let (origins, tier) = (self.progress.table(Schemas::ORIGINS.0), self.progress.tier_id());
        for tables in tables.chunks(200) {
            let rows = tables.iter().map(|table| format!("({tier}, {})", self.origin_row(table)));
            session
                .run(&format!("REPLACE INTO {origins} (tier, name, origin) VALUES {}", Vec::from_iter(rows).join(", ")))
                .await?;
        }
        Ok(())
    }

    /// Forgets these tables of the source. A record that a crash leaves behind does no harm, since its table is gone.
    pub(super) async fn release(self, session: &mut Session, tables: &[&Table]) -> Result<()> {
        let (origins, tier) = (self.progress.table(Schemas::ORIGINS.0), self.progress.tier_id());
        for tables in tables.chunks(200) {
            let rows = Vec::from_iter(tables.iter().map(|table| format!("({})", self.origin_row(table)))).join(", ");
            session.run(&format!("DELETE FROM {origins} WHERE tier = {tier} AND (name, origin) IN ({rows})")).await?;
        }
        Ok(())
    }

    fn origin_row(self, table: &Table) -> String {
        format!("{}, {}", literal(&qualified(&self.route(table))), literal(&qualified(table)))
    }

    pub(super) async fn drop_database_if_empty(self, session: &mut Session, database: &str) -> Result<()> {
        // A table that is on its way into the database counts too.
        let Ok(_leaving) = self.arrivals.enter(vec![Table::new(database, "")]) else { return Ok(()) };
        let contents = [("tables", "table"), ("routines", "routine"), ("events", "event")].map(|(view, object)| {
            format!("EXISTS (SELECT 1 FROM information_schema.{view} WHERE {object}_schema = {})", literal(database))
        });
        if session.one::<bool>(&format!("SELECT {}", contents.join(" OR "))).await? {
            tracing::info!(database, "the source has dropped a database, in which the target has more than our tables");
            return Ok(());
        }
        run_patiently(session, &format!("DROP DATABASE IF EXISTS {}", quoted(database))).await
    }
}

/// `advice` is the next step if the table has rows.
pub(in crate::sink) async fn ensure_empty(session: &mut Session, name: &Table, advice: &str) -> Result<()> {
    if session.rows::<u8>(&format!("SELECT 1 FROM {} LIMIT 1", qualified(name))).await?.is_empty() {
        return Ok(());
    }
    Err(ApplyError::held(format!("the target has a table {name} with rows, which this tier did not make; {advice}")))
}

/// Runs `create`, or a plain CREATE DATABASE, only if the database is missing. So a user who may not create it can work
/// in it, and nothing waits for a lock on it.
pub(in crate::sink) async fn ensure_database(
    session: &mut Session,
    database: &str,
    create: Option<&String>,
) -> Result<()> {
    match session.run(&format!("SHOW CREATE DATABASE {}", quoted(database))).await.map_err(ApplyError::from) {
        Err(error) if error.is_missing() => {
            let plain = format!("CREATE DATABASE IF NOT EXISTS {}", quoted(database));
            run_patiently(session, create.unwrap_or(&plain)).await
        }
        // A user with privileges on some of its tables may not see its definition.
        Ok(()) | Err(ApplyError::Refused { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
