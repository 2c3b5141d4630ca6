//! Compares which triggers a server has. The catalog keeps none, so the feed's DDLs say which there should be, and the
//! source says it of those that are older than the feed's history.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_binlog::GtidPosition;
use ddlgate_change::{Naming, fold_case, for_parser};
use ddlgate_client::{
    Client, DdlKind, Table,
    proto::{Ddl, GetStatusResponse, TableVersion},
};
use ddlgate_mysql::{Database, Session, dictionary::LISTING_TIME, literal};
use ddlgate_sql::{Namespace, is_definition, trigger_table};

use super::{
    Aspect, Difference, Omission, Options,
    position::{self, has_passed, has_passed_ddl},
};
use crate::{error::Result, pipeline::shows_triggers};

/// The triggers that one server shows.
pub(super) struct Listing {
    /// Each one's table, by its own database and its name in lower case.
    tables: BTreeMap<Table, Table>,
    /// The databases in which the user may not see them all.
    hidden: BTreeSet<String>,
}

impl Listing {
    pub async fn read(session: &mut Session, databases: &[String], naming: Naming) -> Result<Self> {
        let grants: Vec<String> = session.rows("SHOW GRANTS").await?;
        let hidden =
            databases.iter().filter(|name| !shows_triggers(&grants, &Table::new(*name, ""))).cloned().collect();
        let mut tables = BTreeMap::new();
        for database in databases {
            let sql = format!(
                "SELECT trigger_name, event_object_table FROM information_schema.triggers WHERE event_object_schema = {}",
                literal(database)
            );
            for (name, table) in session.rows_within::<(String, String)>(LISTING_TIME, &sql).await? {
                tables.insert(Table::new(database, fold_case(&name)), naming.table(database, &table));
            }
        }
        Ok(Self { tables, hidden })
    }

    /// `None` if it may be hidden.
    fn has(&self, trigger: &Table) -> Option<bool> {
        let is_listed = self.tables.contains_key(trigger);
        (is_listed || !self.hidden.contains(&trigger.database)).then_some(is_listed)
    }
}

pub(super) fn naming_of(feed: &GetStatusResponse) -> Naming {
    Naming { dialect: for_parser(feed.dialect()), ignores_case: feed.ignore_name_case }
}

/// One comparison of a server's listing with what it should have.
pub(super) struct Comparison<'a> {
    pub client: &'a Client,
    pub options: &'a Options,
    pub feed: &'a GetStatusResponse,
    pub databases: &'a [String],
    /// Where the server stood before and after it was read.
    pub positions: [&'a GtidPosition; 2],
}

#[derive(Default, PartialEq)]
pub(super) struct Findings {
    pub differences: Vec<(Table, Difference)>,
    pub omissions: Vec<Omission>,
}

impl Comparison<'_> {
    pub async fn run(&self, live: &Listing) -> Result<Findings> {
        let mut found = Findings::default();
        let whole = |what: String| Omission { table: None, what };
        if !live.hidden.is_empty() {
            let names = Vec::from_iter(live.hidden.iter().map(String::as_str)).join(", ");
            found.omissions.push(whole(format!("the triggers that the user may not see in {names}; grant it TRIGGER")));
        }
        if live.hidden.len() == self.databases.len() && live.tables.is_empty() {
            return Ok(found);
        }
        let is_source =
            self.options.source.as_ref().is_some_and(|it| it.to_string() == self.options.server.to_string());
        let source = match &self.options.source {
            _ if is_source => Ok(None),
            Some(source) => self.on_source(source).await.map(Some).map_err(|error| format!("{source}: {error}")),
            None => Err("give --source".into()),
        };
        let source = source.unwrap_or_else(|why| {
            found.omissions.push(whole(format!("the triggers that are older than the feed's history; {why}")));
            None
        });

        let ddls = self.client.kept_ddls(&self.options.feed, 0).await?;
        let (logged, [before, after]) = (self.by_trigger(&ddls), self.positions);
        let listed = live.tables.keys().chain(source.iter().flat_map(|source| source.tables.keys()));
        let triggers =
            BTreeSet::from_iter(listed.chain(logged.keys()).filter(|it| self.databases.contains(&it.database)));
        for trigger in triggers {
            let (Some(is_there), events) = (live.has(trigger), logged.get(trigger).map_or(&[][..], Vec::as_slice))
            else {
                continue;
            };
            let [last_before, last] =
                [before, after].map(|at| events.iter().rposition(|(ddl, _)| has_passed_ddl(at, ddl)));
            let differs_on = match (last.map(|last| &events[last]), live.tables.get(trigger)) {
                _ if last != last_before => None,
                (Some((_, None)), table) => table.cloned(),
                (Some((ddl, Some(table))), None) => self.name_now(table, ddl.position).await?,
                (Some(_), Some(_)) => None,
                // The feed has it only further on, so nothing says what the server should have here.
                (None, _) if !events.is_empty() => None,
                (None, Some(table)) if self.has_whole_history(table, &ddls).await? => Some(table.clone()),
                (None, table) => match source.as_ref().and_then(|source| Some((source, source.has(trigger)?))) {
                    Some((_, on_source)) if on_source == is_there => None,
                    Some((source, _)) => self.unless_changed_later(table.or(source.tables.get(trigger))).await?,
                    None => {
                        let what = format!("its trigger {}, which is older than the feed's history", trigger.name);
                        found.omissions.push(Omission { table: table.cloned(), what });
                        None
                    }
                },
            };
            let one = |is_had: bool| is_had.then(|| "one".to_owned());
            let (catalog, server) = (one(!is_there), one(is_there));
            let difference = Difference { aspect: Aspect::Trigger, subject: trigger.name.clone(), catalog, server };
            found.differences.extend(differs_on.map(|table| (table, difference)));
        }
        Ok(found)
    }

    /// It returns once the feed has each DDL that the listing shows.
    async fn on_source(&self, source: &Database) -> Result<Listing> {
        let (mut session, ..) = source.connect_to_any().await?;
        let listing = Listing::read(&mut session, self.databases, naming_of(self.feed)).await?;
        position::until_stable(self.client, self.options, &position::of_server(&mut session, self.feed).await?).await?;
        Ok(listing)
    }

    /// The DDLs of each trigger, oldest first. A CREATE has its table.
    fn by_trigger<'d>(&self, ddls: &'d [Ddl]) -> BTreeMap<Table, Vec<(&'d Ddl, Option<Table>)>> {
        let (naming, mut all) = (naming_of(self.feed), BTreeMap::<_, Vec<_>>::new());
        let of_programs =
            ddls.iter().filter(|ddl| ddl.summary.as_ref().is_some_and(|it| it.kind() == DdlKind::StoredProgram));
        for (ddl, statement) in of_programs.filter_map(|ddl| Some((ddl, ddl.statement.as_ref()?))) {
            let changes = naming.claims(statement).into_iter().flat_map(|claims| claims.changes);
            for trigger in changes.filter(|object| object.namespace == Namespace::Trigger) {
                let table = trigger_table(&statement.sql, &naming.session(statement));
                let table = table.map(|(database, name)| naming.table(&database, &name));
                all.entry(naming.table(&trigger.database, &fold_case(&trigger.name))).or_default().push((ddl, table));
            }
        }
        all
    }

    /// What the name stands for on the server.
    async fn version_now(&self, table: &Table) -> Result<Option<TableVersion>> {
        let history = self.client.table_history(&self.options.feed, table).await?;
        Ok(history.into_iter().rfind(|version| has_passed(self.positions[1], version)))
    }

    /// The server's name for the table that had this one at a position. `None` if it is dropped, with its triggers.
    async fn name_now(&self, table: &Table, position: u64) -> Result<Option<Table>> {
        let history = self.client.table_history(&self.options.feed, table).await?;
        let then = history.iter().rfind(|version| version.schema_version <= position);
        let Some(uid) = then.map(|version| version.table_uid).filter(|uid| *uid != 0) else { return Ok(None) };
        let history = self.client.table_history_by_uid(&self.options.feed, uid).await?;
        let last = history.into_iter().rfind(|version| has_passed(self.positions[1], version));
        let Some(name) = last.and_then(|version| version.table).map(Table::from_wire) else { return Ok(None) };
        Ok(self.version_now(&name).await?.is_some_and(|version| version.table_uid == uid).then_some(name))
    }

    /// Whether the feed has every DDL since the table was created.
    async fn has_whole_history(&self, table: &Table, ddls: &[Ddl]) -> Result<bool> {
        let Some(now) = self.version_now(table).await?.filter(|version| version.table_uid != 0) else {
            return Ok(false);
        };
        let history = self.client.table_history_by_uid(&self.options.feed, now.table_uid).await?;
        let Some(first) = history.first().filter(|first| !first.imported) else { return Ok(false) };
        let creates =
            first.statement.as_ref().is_some_and(|it| is_definition(&it.sql, &naming_of(self.feed).session(it)));
        let is_unclear =
            |ddl: &Ddl| ddl.gap.is_some() || ddl.summary.as_ref().is_some_and(|summary| summary.all_tables);
        Ok(creates && !ddls.iter().any(|ddl| ddl.position > first.schema_version && is_unclear(ddl)))
    }

    /// The source may have dropped or renamed a table that a server behind it still has.
    async fn unless_changed_later(&self, table: Option<&Table>) -> Result<Option<Table>> {
        let Some(table) = table else { return Ok(None) };
        let history = self.client.table_history(&self.options.feed, table).await?;
        Ok(history.last().is_none_or(|last| has_passed(self.positions[0], last)).then(|| table.clone()))
    }
}
