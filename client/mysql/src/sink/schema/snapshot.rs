//! The empty table into which a snapshot goes.

use ddlgate_change::{Snapshot, Statement, Table, for_parser};
use ddlgate_sql::write::{self, Plan};

use super::{
    Work, names, run_patiently,
    writing::{Circumstances, settings},
};
use crate::{
    Session, literal, qualified,
    sink::{ApplyError, Result},
};

const IF_IT_HAS_ROWS: &str = "empty it, or pass --no-snapshot if it was seeded with the source's rows";

/// A column's name, and all else that decides what it can hold.
type Column = (String, String);

impl Work<'_> {
    pub(super) async fn create(
        self,
        session: &mut Session,
        table: &Table,
        snapshot: &Snapshot,
        is_own: bool,
    ) -> Result<()> {
        self.refuse_progress([table].into_iter())?;
        let name = self.route(table);
        let _arriving = self.arrivals.enter(vec![name.clone()])?;
        let existing = self.claim(session, table).await?;
        if let Some(occupant) = existing.as_ref().filter(|_| !is_own) {
            names::ensure_empty(session, &name, IF_IT_HAS_ROWS).await?;
            // An earlier copy may have other keys and defaults than the source has now.
            if !occupant.is_ours && self.is_prepared(session, table, &occupant.definition, snapshot).await? {
                return self.record(session, std::slice::from_ref(table)).await;
            }
        }
        let plan = self.plan_for(table, &name, &snapshot.table, snapshot)?;
        let database = self.plan_for(&Table::new(&table.database, ""), &name, &snapshot.database, snapshot).ok();
        names::ensure_database(session, &name.database, database.as_ref().and_then(|plan| plan.statements.first()))
            .await?;
        self.record(session, std::slice::from_ref(table)).await?;
        if existing.is_some() {
            run_patiently(session, &format!("DROP TABLE IF EXISTS {}", qualified(&name))).await?;
        }
        self.run(session, &snapshot.table, &plan).await?;
        plan.notes.iter().for_each(|note| tracing::warn!(table = name.to_string(), "{note}"));
        if snapshot.may_defer_indexes { self.defer_indexes(session, table).await } else { Ok(()) }
    }

    /// The plan that makes `name` of a table's definition, or its database of a database's.
    fn plan_for(self, origin: &Table, name: &Table, definition: &Statement, snapshot: &Snapshot) -> Result<Plan> {
        let found = write::Target::new(self.target.dialect, &self.target.version);
        let around =
            Circumstances { dialect: for_parser(snapshot.dialect), tables: &[], found: &found, knows_time_zone: true };
        let own = self.route(origin);
        let route =
            |table: &Table| Some(self.route(table)).filter(|routed| *routed != own).unwrap_or_else(|| name.clone());
        self.write(&definition.clone().in_database(&origin.database), &around, &route)
    }

    async fn run(self, session: &mut Session, definition: &Statement, plan: &Plan) -> Result<()> {
        settings(definition, plan).apply(session, self.target.dialect, plan).await?;
        for sql in &plan.statements {
            run_patiently(session, sql).await?;
        }
        Ok(())
    }

    /// Whether an empty table can stay: it has the columns that ours would have, and neither its engine nor a trigger
    /// would spoil its rows. Where the target cannot make ours, a table that someone has made by hand is the way out.
    async fn is_prepared(
        self,
        session: &mut Session,
        table: &Table,
        definition: &str,
        snapshot: &Snapshot,
    ) -> Result<bool> {
        let name = self.route(table);
        let (database, own) = (literal(&name.database), literal(&name.name));
        let triggers = format!(
            "information_schema.triggers WHERE event_object_schema = {database} AND event_object_table = {own}"
        );
        let options = definition.rsplit("\n) ").next().unwrap_or_default();
        if !options.contains("ENGINE=InnoDB")
            || options.contains(" WITH SYSTEM VERSIONING")
            || session.one::<bool>(&format!("SELECT EXISTS (SELECT 1 FROM {triggers})")).await?
        {
            return Ok(false);
        }
        // Only the server can say what it would make of our definition.
        let checksum = crc32fast::hash(qualified(&name).as_bytes());
        let trial = Table::new(&self.progress.database, format!("trial_{}_{checksum:08x}", self.progress.tier_id()));
        let drop = format!("DROP TABLE IF EXISTS {}", qualified(&trial));
        session.run(&drop).await?;
        let made = match self.plan_for(table, &trial, &snapshot.table, snapshot) {
            Ok(plan) => self.run(session, &snapshot.table, &plan).await,
            Err(error) => Err(error),
        };
        self.target.set_up(session).await?;
        let wanted = columns(session, &trial).await?;
        session.run(&drop).await?;
        match made {
            Ok(()) => Ok(wanted == columns(session, &name).await?),
            Err(ApplyError::Held(_) | ApplyError::Refused { .. }) => Ok(true),
            Err(error) => Err(error),
        }
    }
}

async fn columns(session: &mut Session, table: &Table) -> Result<Vec<Column>> {
    let fields = "column_name, CONCAT_WS(' ', column_type, is_nullable, collation_name, extra)";
    let (database, name) = (literal(&table.database), literal(&table.name));
    let columns = format!("information_schema.columns WHERE table_schema = {database} AND table_name = {name}");
    Ok(session.rows(&format!("SELECT {fields} FROM {columns} ORDER BY ordinal_position")).await?)
}
