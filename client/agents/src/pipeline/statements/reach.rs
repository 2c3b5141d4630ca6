//! Whether a statement can reach one of the sink's tables: by its name, or through a view, a trigger, a stored function or a
//! foreign key.
//!
//! The catalog knows the tables of the statement's moment. For the rest the source is asked, whose answer holds for that
//! moment only if the feed has no DDL since that could have changed it.

use std::{collections::HashSet, time::Duration};

use ddlgate_binlog::{source::end_of_log, transaction::Logged};
use ddlgate_change::is_system;
use ddlgate_client::{Reason, Table, proto::Statement};
use ddlgate_mysql::{
    Database,
    dictionary::{Dictionary, GRANT, Shown},
};
use ddlgate_sql::is_definition;

use super::triggers::Triggers;
use crate::{error::Result, pipeline::feed::Feed};

const WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(in crate::pipeline) struct StatementScope {
    /// What was found harmless since the last DDL.
    harmless: HashSet<(Table, Use)>,
    ddls_passed: u64,
    triggers: Triggers,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Read,
    Write { changes_old_rows: bool, may_be_temporary: bool },
}

/// The statement's place, and whom to ask about it.
pub(super) struct Moment<'a> {
    pub feed: &'a mut Feed,
    /// The tables are as they were after this position.
    pub position: u64,
    source: &'a Database,
    dictionary: Option<Dictionary>,
}

impl StatementScope {
    /// A phrase that says how the statement may have changed one of the sink's tables.
    pub async fn of(
        &mut self,
        logged: &Logged,
        position: u64,
        feed: &mut Feed,
        source: &Database,
    ) -> Result<Option<String>> {
        let Some(writes) = &logged.writes else {
            return Ok(Some("one is not understood, and may write any table".into()));
        };
        if let Some(function) = &writes.stored_function {
            return Ok(Some(format!("one calls {function:?}, which may be a stored function that writes any table")));
        }
        if std::mem::replace(&mut self.ddls_passed, feed.order.ddls_passed) != self.ddls_passed {
            self.harmless.clear();
        }
        let write =
            Use::Write { changes_old_rows: writes.changes_old_rows, may_be_temporary: logged.may_use_temporary_tables };
        let moment = &mut Moment { feed, position, source, dictionary: None };
        for ((database, name), used) in
            writes.tables.iter().map(|name| (name, write)).chain(writes.reads.iter().map(|name| (name, Use::Read)))
        {
            let key = (moment.feed.naming.table(database, name), used);
            let danger = match used {
                Use::Write { .. } if writes.creates => moment.feed.filter.admits(&key.0).then(String::new),
                _ if self.harmless.contains(&key) => continue,
                Use::Read => danger_of_reading(&key.0, moment).await?,
                Use::Write { changes_old_rows, may_be_temporary } => {
                    self.danger_of_writing(&key.0, changes_old_rows, may_be_temporary, moment).await?
                }
            };
            if let Some(danger) = danger {
                let verb = if used == Use::Read { "reads" } else { "writes" };
                return Ok(Some(format!("one {verb} {}.{}{danger}", database.escape_debug(), name.escape_debug())));
            }
            if !writes.creates || used == Use::Read {
                self.harmless.insert(key);
            }
        }
        Ok(None)
    }

    async fn danger_of_writing(
        &mut self,
        table: &Table,
        changes_old_rows: bool,
        may_be_temporary: bool,
        moment: &mut Moment<'_>,
    ) -> Result<Option<String>> {
        let is_taken = moment.feed.filter.admits(table);
        if is_taken && !may_be_temporary {
            return Ok(Some(String::new()));
        }
        // The servers allow no trigger in the database mysql, and a user may well not see its tables.
        if table.database == "mysql" && !is_taken {
            let is_view = moment.dictionary().await?.show_table(table).await? == Shown::View;
            return Ok(is_view.then(|| ", which is a view".into()));
        }
        let uid = match moment.find(table).await? {
            Found::Nothing if may_be_temporary => return Ok(None),
            _ if is_taken => return Ok(Some(String::new())),
            Found::Nothing => return Ok(Some(", which neither the feed nor the source has".into())),
            Found::View => return Ok(Some(", which is a view".into())),
            Found::Unclear(why) => return Ok(Some(format!(", which may be a view: {why}"))),
            Found::Table(uid) => uid,
        };
        match self.triggers.danger_of(table, uid, moment).await? {
            None if changes_old_rows => danger_of_cascading(table, moment.feed).await,
            danger => Ok(danger),
        }
    }
}

async fn danger_of_cascading(table: &Table, Feed { catalog, filter, .. }: &mut Feed) -> Result<Option<String>> {
    catalog.learn_unknown().await?;
    if let Some(child) = catalog.descendants(table).iter().find(|child| filter.admits(child)) {
        return Ok(Some(format!(", from which foreign keys cascade to {child}")));
    }
    let unknown = catalog.unknown().find(|table| filter.admits(table));
    Ok(unknown.map(|table| format!(", from which a foreign key may cascade to the unknown table {table}")))
}

async fn danger_of_reading(table: &Table, moment: &mut Moment<'_>) -> Result<Option<String>> {
    if is_system(&table.database) {
        return Ok(None);
    }
    Ok(match moment.find(table).await? {
        Found::Table(_) | Found::Nothing => None,
        Found::View => Some(", a view that may call a stored function".into()),
        Found::Unclear(why) => Some(format!(", which may be a view that calls a stored function: {why}")),
    })
}

enum Found {
    /// With its id, if the catalog knows it.
    Table(Option<u64>),
    View,
    Nothing,
    Unclear(String),
}

impl Moment<'_> {
    pub async fn dictionary(&mut self) -> Result<&mut Dictionary> {
        let open = match self.dictionary.take() {
            Some(open) => open,
            None => Dictionary::open(self.source).await?,
        };
        Ok(self.dictionary.insert(open))
    }

    /// After this the feed has every DDL that the source's answers so far can reflect.
    pub async fn until_the_feed_is_as_far(&mut self) -> Result<()> {
        let end = end_of_log(&mut self.dictionary().await?.session).await?;
        while !self.feed.has_reached(&end) {
            self.feed.wait(WAIT).await?;
            // A server that has died may have lost that end.
            self.dictionary().await?.session.run("DO 0").await?;
        }
        Ok(())
    }

    pub async fn uid_at(&self, table: &Table, position: u64) -> Result<Option<u64>> {
        match self.feed.client.schema(&self.feed.name, table, position).await {
            Err(error) if error.reason() == Some(Reason::TableNotFound) => Ok(None),
            // A name that only a RENAME has brought into the catalog may be a view's.
            Err(error) if error.reason() == Some(Reason::SchemaUnknown) => {
                let versions = self.feed.client.table_history(&self.feed.name, table).await?;
                let uid = versions
                    .iter()
                    .rfind(|version| version.schema_version <= position)
                    .map(|version| version.table_uid);
                let creates =
                    |statement: &Statement| is_definition(&statement.sql, &self.feed.naming.session(statement));
                let was_created = versions
                    .iter()
                    .any(|version| Some(version.table_uid) == uid && version.statement.as_ref().is_some_and(creates));
                Ok(uid.filter(|_| was_created))
            }
            schema => Ok(Some(schema?.table_uid)),
        }
    }

    async fn find(&mut self, table: &Table) -> Result<Found> {
        if let Some(uid) = self.uid_at(table, self.position).await? {
            return Ok(Found::Table(Some(uid)));
        }
        let found = match self.dictionary().await?.show_table(table).await? {
            Shown::View => return Ok(Found::View),
            Shown::Denied => return Ok(Found::Unclear(format!("the user may not see it, which {GRANT} cures"))),
            Shown::Definition(_) => Found::Table(None),
            Shown::Absent => Found::Nothing,
            _ => return Ok(Found::Unclear("the source cannot open it now".into())),
        };
        self.until_the_feed_is_as_far().await?;
        let has_changed = self.feed.changes.last_of(table) > self.position;
        Ok(if has_changed { Found::Unclear("a later DDL has changed it".into()) } else { found })
    }
}
