//! Checks of the filter at a start. A mistyped `--include` would move the tier past rows for good, so each name in it must
//! be one that exists. And a snapshot would pass over a table that the feed lacks.

use std::time::Duration;

use ddlgate_binlog::{GtidPosition, source::end_of_log};
use ddlgate_client::{Condition, ConditionKind, Table};
use ddlgate_mysql::{
    Database,
    dictionary::{Dictionary, Shown},
};
use tokio::time::Instant;

use super::{Options, feed::Feed};
use crate::{Error, conditions::PATIENCE, error::Result, shell};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// The subject of the condition.
const WAITING: &str = "--include";

/// Waits for a name that may yet be created. With an `end`, it fails once the feed has got there.
pub(super) async fn until_all_exist(
    options: &Options,
    feed: &mut Feed,
    source: &Database,
    end: Option<&GtidPosition>,
) -> Result<()> {
    for (pattern, name) in options.filter.exact_names() {
        let (name, mut warn_at) = (feed.naming.table(&name.database, &name.name), Instant::now());
        if is_in_the_feed(feed, &name).await? || is_on_the_source(source, &name).await? {
            continue;
        }
        let kind = if name.name.is_empty() { "database" } else { "table" };
        let problem = format!("--include {pattern:?} names no {kind} that the feed or the source has");
        let cure = "check its spelling. To go on before it is created, put a * after its name";
        let cause = format!("Nothing is delivered, since {problem}.");
        let waiting = Condition::new(ConditionKind::Other, cause, format!("Create it, or {cure}."));
        options.conditions.set(waiting.about(WAITING).needing_person_after(PATIENCE));
        while !is_in_the_feed(feed, &name).await? {
            if end.is_some_and(|end| feed.has_reached(end)) {
                return Err(Error::Config(format!("{problem}, so the tier was not moved; {cure}")));
            }
            if end.is_none() && Instant::now() >= warn_at {
                tracing::warn!("{problem}, so nothing is delivered until it is created; {cure}");
                warn_at = Instant::now() + WARN_EVERY;
            }
            if end.is_some() { feed.wait(LOOK_EVERY).await? } else { feed.listen(LOOK_EVERY).await? }
        }
    }
    options.conditions.clear(ConditionKind::Other, WAITING);
    Ok(())
}

/// Fails if the source has a table for the sink that the feed has never had, as when its producer imports nothing.
pub(super) async fn ensure_all_known(feed: &mut Feed, source: &Database) -> Result<()> {
    let (mut dictionary, mut strangers) = (Dictionary::open(source).await?, Vec::new());
    for database in dictionary.databases().await?.iter().filter(|name| feed.filter.admits_some_of(name)) {
        for name in dictionary.names_in(database).await? {
            let table = feed.naming.table(database, &name);
            let is_new =
                feed.catalog.uid(&table).is_none() && feed.changes.last_schema_of(&table) <= feed.catalog.position;
            if is_new
                && feed.filter.admits(&table)
                && matches!(dictionary.show_table(&table).await?, Shown::Definition(_))
            {
                strangers.push(table);
            }
        }
    }
    let end = end_of_log(&mut dictionary.session).await?;
    for table in strangers {
        feed.until_reached(&end, &mut dictionary.session).await?;
        if !is_in_the_feed(feed, &table).await? {
            return Err(Error::Config(format!(
                "the source has the table {table} and the feed does not, so it cannot be copied. Give its definition to \
                 `ddlgate schema import --feed {}`, use a feed whose producer has no --no-import, or leave it out with \
                 --exclude",
                shell::word(&feed.name)
            )));
        }
    }
    Ok(())
}

async fn is_in_the_feed(feed: &Feed, name: &Table) -> Result<bool> {
    Ok(match name.name.is_empty() {
        true => {
            feed.changes.has_named(&name.database)
                || !feed.client.tables(&feed.name, &name.database, 0).await?.is_empty()
        }
        false => !feed.client.table_history(&feed.name, name).await?.is_empty(),
    })
}

async fn is_on_the_source(source: &Database, name: &Table) -> Result<bool> {
    let mut dictionary = Dictionary::open(source).await?;
    let shown = match name.name.is_empty() {
        true => dictionary.show_database(&name.database).await?,
        false => dictionary.show_table(name).await?,
    };
    Ok(matches!(shown, Shown::Definition(_)))
}
