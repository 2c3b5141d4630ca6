//! The statements that a DDL becomes on the target, and their session.

use std::{collections::HashSet, time::UNIX_EPOCH};

use ddlgate_change::{
    Fit, OldRows, SchemaChange, Statement, Table, TableChange, claims_of, for_parser, schema::Column,
};
use ddlgate_sql::{
    Dialect,
    schema::TableName,
    write::{self, Mirror, Plan, Source, Versions, rename_tables},
};

use super::{
    Work, catalog,
    steps::{Steps, name_of},
};
use crate::{
    Session, literal,
    sink::{ApplyError, Cause, Ddl, DdlSettings, Effect, Lookup, Result, Subject},
};

/// What the writer has to know beyond a statement's text.
pub(super) struct Circumstances<'a> {
    pub dialect: Dialect,
    pub tables: &'a [Versions],
    pub found: &'a write::Target,
    pub knows_time_zone: bool,
}

impl Work<'_> {
    pub(super) async fn write_ddl(self, session: &mut Session, change: &SchemaChange, steps: &Steps) -> Result<Ddl> {
        if change.fit == Fit::Replaced {
            return self.as_it_is(session, &change.statement).await;
        }
        if !steps.runs_statement {
            return Ok(self.renames(change, steps));
        }
        let (statement, dialect) = (&change.statement, for_parser(change.dialect));
        let versions = change.tables.iter().flat_map(|table| [&table.before, &table.after]).flatten();
        let mut tables: Vec<Table> = versions.map(|schema| self.route(&name_of(schema))).collect();
        tables.dedup();
        let claims = claims_of(&statement.sql, &statement.session(dialect)).unwrap_or_default();
        let databases = claims.changed_databases.iter().map(|name| self.route(&Table::new(name, "")).database);
        let databases: Vec<String> = databases.collect();

        let mut lookup = Lookup::new(session, self.target, false).await?;
        for database in &databases {
            lookup.add_database(session, database).await?;
        }
        for table in &tables {
            lookup.add_table(session, table).await?;
        }
        // MariaDB changes no column at either end of a foreign key, and MySQL does.
        if self.target.dialect == Dialect::MariaDb
            && dialect != Dialect::MariaDb
            && change.tables.iter().any(redefines_a_column)
        {
            lookup.add_children(session, &tables[0]).await?;
        }
        let knows_time_zone = knows_time_zone(session, &statement.time_zone).await?;
        let versions: Vec<Versions> = change.tables.iter().map(catalog::versions).collect();
        let around = Circumstances { dialect, tables: &versions, found: &lookup.found, knows_time_zone };
        let plan = match change.tables.iter().any(|table| table.rows == OldRows::Converted) && !knows_time_zone {
            true => Err(ApplyError::held(format!(
                "it converts values in the time zone {}, which the target does not know; load its zone tables",
                statement.time_zone.escape_debug()
            ))),
            false => self.write(statement, &around, &|table| self.route(table)),
        };
        let exchanges = ddlgate_sql::exchanged_partition(&statement.sql, &statement.session(dialect)).is_some();
        let effect = if exchanges { Effect::Exchange } else { Effect::Definitions };
        let settings = plan.as_ref().map(|plan| settings(statement, plan)).unwrap_or_default();
        Ok(Ddl { plan, subject: Subject { databases, tables, effect }, settings })
    }

    pub(super) fn write(
        self,
        statement: &Statement,
        around: &Circumstances,
        route: &(dyn Fn(&Table) -> Table + Sync),
    ) -> Result<Plan> {
        let variables = statement.variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let source = Source { variables: &variables, ..Source::new(statement.session(around.dialect)) };
        let time = statement.execute_time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let mirror = Mirror {
            tables: around.tables,
            route: &|name: TableName| catalog::table_name(route(&Table::new(name.database, name.name))),
            collations: &self.traits.collations,
            time: time.and_then(|time| Some((time.as_secs().try_into().ok()?, 0))),
            time_zone: &statement.time_zone,
            knows_time_zone: around.knows_time_zone,
        };
        write::for_copy(&statement.sql, &source, around.found, &mirror).map_err(|error| Cause::from(error).into())
    }

    /// One RENAME TABLE, in which a table whose new name is still in use first steps aside.
    fn renames(self, change: &SchemaChange, steps: &Steps) -> Ddl {
        let routed = steps.renamed.iter().map(|(old, new)| (self.route(old), self.route(new)));
        let moves: Vec<(Table, Table)> = routed.filter(|(old, new)| old != new).collect();
        let in_use: HashSet<&Table> = moves.iter().map(|(old, _)| old).collect();
        let (mut first, mut then) = (Vec::new(), Vec::new());
        for (number, (old, new)) in moves.iter().enumerate() {
            let aside = Table::new(&new.database, format!("ddlgate_{}_{number}", change.position));
            first.push((old.clone(), if in_use.contains(new) { aside.clone() } else { new.clone() }));
            then.extend(in_use.contains(new).then(|| (aside, new.clone())));
        }
        let parts = |table: Table| (table.database, table.name);
        let all = first.into_iter().chain(then).map(|(old, new)| (parts(old), parts(new)));
        let mut plan = Plan::default();
        plan.statements.extend((!moves.is_empty()).then(|| rename_tables(all)));
        let effect = if moves.len() > 1 { Effect::Renames } else { Effect::Definitions };
        let tables = moves.into_iter().flat_map(|(old, new)| [old, new]).collect();
        let settings = DdlSettings::default();
        Ddl { plan: Ok(plan), subject: Subject { tables, effect, ..Subject::default() }, settings }
    }

    /// An operator's statement, whose default database is the routed one.
    async fn as_it_is(self, session: &mut Session, statement: &Statement) -> Result<Ddl> {
        let database = self.route(&Table::new(&statement.database, "")).database;
        let mut lookup = Lookup::new(session, self.target, false).await?;
        lookup.add_database(session, &database).await?;
        let own = ddlgate_sql::Session { dialect: self.target.dialect, database: &database, sql_mode: "" };
        let claims = claims_of(&statement.sql, &own).unwrap_or_default();
        let tables = claims.changes.iter().map(|object| Table::new(&object.database, &object.name)).collect();
        let effect = match ddlgate_sql::renames(&statement.sql, &own) {
            Some(steps) if steps.len() > 1 => Effect::Renames,
            _ if ddlgate_sql::exchanged_partition(&statement.sql, &own).is_some() => Effect::Exchange,
            _ => Effect::Definitions,
        };
        let databases = [claims.changed_databases, claims.dropped_databases].concat();
        let mut plan = Plan::default();
        plan.statements.push(statement.sql.clone());
        let knows_zone = !statement.time_zone.is_empty() && knows_time_zone(session, &statement.time_zone).await?;
        let settings = DdlSettings {
            database: lookup.found.databases.pop().map(|(name, _)| name),
            time: statement.execute_time,
            time_zone: knows_zone.then(|| statement.time_zone.clone()),
            ..DdlSettings::default()
        };
        Ok(Ddl { plan: Ok(plan), subject: Subject { databases, tables, effect }, settings })
    }
}

pub(in crate::sink) fn settings(statement: &Statement, plan: &Plan) -> DdlSettings {
    DdlSettings {
        time: statement.execute_time,
        sql_mode: plan.sql_mode.clone(),
        optional: plan.settings.iter().map(|(name, value)| format!("{name} = {value}")).collect(),
        ..DdlSettings::default()
    }
}

async fn knows_time_zone(session: &mut Session, zone: &str) -> Result<bool> {
    let sql = format!("SELECT CONVERT_TZ('2020-01-01', '+00:00', {}) IS NOT NULL", literal(zone));
    Ok(zone.is_empty() || session.one(&sql).await?)
}

fn redefines_a_column(table: &TableChange) -> bool {
    let (Some(before), Some(after)) = (&table.before, &table.after) else { return false };
    let stored = |column: &Column| (column.r#type.clone(), column.collation.clone(), column.nullable);
    after.columns.iter().any(|new| before.columns.iter().any(|old| old.id == new.id && stored(old) != stored(new)))
}
