//! Whether a table had a trigger at some moment. The feed tells for a table that it saw created, and else the source.

use std::collections::HashMap;

use ddlgate_client::{Table, fold_case};
use ddlgate_mysql::{literal, quoted};
use ddlgate_sql::{Dialect, Namespace, Session, Token, is_definition, tokens, trigger_table};

use super::reach::Moment;
use crate::{error::Result, pipeline::feed::Feed};

/// What the feed's DDLs say of triggers.
#[derive(Default)]
pub(super) struct Triggers {
    read_through: u64,
    /// The last DDL that may have created any.
    last_unclear: u64,
    by_table: HashMap<Table, Vec<Trigger>>,
    /// The table of each that was not dropped, by its database and name.
    tables: HashMap<Table, Table>,
}

struct Trigger {
    name: String,
    created: u64,
    dropped: u64,
}

impl Triggers {
    /// `uid` is the table's, if the catalog knows it.
    pub async fn danger_of(
        &mut self,
        table: &Table,
        uid: Option<u64>,
        moment: &mut Moment<'_>,
    ) -> Result<Option<String>> {
        let shown = shown_by_source(&mut moment.dictionary().await?.session, table).await?;
        moment.until_the_feed_is_as_far().await?;
        let (feed, position) = (&*moment.feed, moment.position);
        self.read_on(feed).await?;
        let versions = match uid {
            Some(uid) => feed.client.table_history_by_uid(&feed.name, uid).await?,
            None => Vec::new(),
        };
        let since = versions.first().map_or(0, |first| first.schema_version);
        let names = versions
            .iter()
            .filter_map(|version| version.table.as_ref())
            .map(|name| Table::new(&name.database, &name.name));
        let logged = names.chain([table.clone()]).filter_map(|name| self.by_table.get(&name)).flatten();
        let logged: Vec<_> = logged.filter(|trigger| trigger.created >= since).collect();

        let then = logged.iter().find(|trigger| (trigger.created..trigger.dropped).contains(&position));
        let is_newer =
            |name: &&String| logged.iter().any(|trigger| trigger.name == fold_case(name) && trigger.created > position);
        if let Some(name) = then.map(|trigger| &trigger.name).or(shown.iter().find(|name| !is_newer(name))) {
            return Ok(Some(format!(", whose trigger {name:?} may write any table")));
        }
        let creation = versions.first().filter(|first| !first.imported).and_then(|first| first.statement.as_ref());
        let is_creation =
            creation.is_some_and(|statement| is_definition(&statement.sql, &feed.naming.session(statement)));
        if is_creation && since > self.last_unclear.max(feed.beginning) {
            return Ok(None);
        }
        let is_the_same = match uid {
            Some(_) => moment.uid_at(table, feed.stable).await? == uid,
            None => feed.changes.last_of(table) <= position,
        };
        if !is_the_same || feed.changes.last_of_triggers_in(&table.database) > position {
            return Ok(Some(", which may have had a trigger that a later DDL has dropped".into()));
        }
        let grants: Vec<String> = moment.dictionary().await?.session.rows("SHOW GRANTS").await?;
        let hidden =
            format!(", whose triggers the user may not see; GRANT TRIGGER ON {}.* cures that", quoted(&table.database));
        Ok((!shows_triggers(&grants, table)).then_some(hidden))
    }

    async fn read_on(&mut self, feed: &Feed) -> Result<()> {
        for ddl in feed.client.kept_ddls(&feed.name, self.read_through + 1).await? {
            let statement = ddl.statement.unwrap_or_default();
            self.read_through = ddl.position;
            let Some(claims) = feed.naming.claims(&statement).filter(|_| ddl.gap.is_none()) else {
                self.last_unclear = ddl.position;
                continue;
            };
            for changed in claims.changes.iter().filter(|object| object.namespace == Namespace::Trigger) {
                let key = feed.naming.table(&changed.database, &changed.name);
                let former = self.tables.remove(&key).and_then(|table| self.by_table.get_mut(&table));
                for trigger in former.into_iter().flatten().filter(|trigger| trigger.name == fold_case(&key.name)) {
                    trigger.dropped = trigger.dropped.min(ddl.position);
                }
                if let Some((database, name)) = trigger_table(&statement.sql, &feed.naming.session(&statement)) {
                    let (table, name) = (feed.naming.table(&database, &name), fold_case(&key.name));
                    self.by_table.entry(table.clone()).or_default().push(Trigger {
                        name,
                        created: ddl.position,
                        dropped: u64::MAX,
                    });
                    self.tables.insert(key, table);
                }
            }
        }
        Ok(())
    }
}

async fn shown_by_source(session: &mut ddlgate_mysql::Session, table: &Table) -> Result<Vec<String>> {
    let (database, name) = (literal(&table.database), literal(&table.name));
    let condition = format!("event_object_schema = {database} AND event_object_table = {name}");
    Ok(session.rows(&format!("SELECT trigger_name FROM information_schema.triggers WHERE {condition}")).await?)
}

/// To a user without the privilege, the server shows no trigger and no error.
pub(crate) fn shows_triggers(grants: &[String], table: &Table) -> bool {
    let is_about_them = |verb: &str, line: &String| {
        let words = tokens(line, &Session { dialect: Dialect::MySql, database: "", sql_mode: "" });
        let Some((privileges, object)) = words.iter().position(|word| word.is("ON")).map(|on| words.split_at(on))
        else {
            return false;
        };
        let covers = |word: &Token, name: &str| {
            word.is("*") || word.name.as_ref().is_some_and(|own| own.replace('\\', "") == name)
        };
        line.starts_with(verb)
            && privileges.iter().any(|word| word.is("TRIGGER") || word.is("ALL"))
            && matches!(object, [_, database, _, name, ..] if covers(database, &table.database) && covers(name, &table.name))
    };
    grants.iter().any(|line| is_about_them("GRANT", line)) && !grants.iter().any(|line| is_about_them("REVOKE", line))
}
